/* Asio as the loop, and operations as Asio's own. The only file here that parses its headers. */
#include <utility> /* which Asio 1.22 forgets */

#include <asio.hpp>

#include "fixture.hpp"

struct in_asio : loop {
    asio::io_context io;

    void attach(const evg::handle &gpu) override
    {
        evg::attach(gpu, io.get_executor());
    }
    void turn() override
    {
        io.run_one_for(1ms);
    }
};

std::unique_ptr<loop> asio_loop()
{
    return std::make_unique<in_asio>();
}

struct asio_fixture : fixture {
    asio::io_context &io;

    asio_fixture() : fixture(asio_loop()), io(static_cast<in_asio &>(*events).io)
    {
    }
};

static outcome outcome_of(const std::exception_ptr &failure)
{
    return outcome::of([&] {
        if (failure)
            std::rethrow_exception(failure);
    });
}

/* The manual's example, which sends a filled buffer to a socket. */
#include "asio.inc"

Test(asio, the_manual_s_coroutines_take_turns_at_the_room_and_run_ends_with_the_handle)
{
    asio_fixture f;
    asio::local::stream_protocol::socket ours(f.io), theirs(f.io);
    evg::buffer hog = f.dev.alloc(EVGPU_BUF_DEVICE, (1 << 20) - SMALL);
    int left = 3;

    asio::local::connect_pair(ours, theirs);
    for (uint8_t byte = 1; byte <= 3; byte++) {
        asio::co_spawn(f.io, send_filled(f.dev, ours, byte, SMALL),
                       [&](std::exception_ptr failure) {
                           cr_assert(!failure, "%s", outcome_of(failure).what.c_str());
                           if (!--left)
                               f.gpu.reset();
                       });
    }
    f.io.run_for(30s);
    cr_assert(f.io.stopped() && left == 0);

    std::string got(3 * SMALL, 0);

    asio::read(theirs, asio::buffer(got));
    cr_assert(got == std::string(SMALL, 1) + std::string(SMALL, 2) + std::string(SMALL, 3));
}

static asio::awaitable<void> await_in_asio(evg::operation work)
{
    co_await evg::async_wait(std::move(work), asio::use_awaitable);
}

Test(asio, an_awaitable_gets_a_step_s_exception_and_passes_on_its_cancellation)
{
    asio_fixture f;
    evg::chain chain(f.dev);
    asio::cancellation_signal signal;
    gate *shut = gate_new();
    outcome thrown, cancelled;

    chain.offload({}, [] { throw oddity{4}; });
    asio::co_spawn(f.io, await_in_asio(chain.submit()),
                   [&](std::exception_ptr failure) { thrown = outcome_of(failure); });
    asio::co_spawn(f.io, await_in_asio(f.gated(shut).submit()),
                   asio::bind_cancellation_slot(signal.slot(), [&](std::exception_ptr failure) {
                       cancelled = outcome_of(failure);
                   }));
    f.reach(shut);
    f.run_until([&] { return thrown.status != UNFINISHED; });
    cr_assert(thrown.oddity_number == 4 && cancelled.status == UNFINISHED);
    signal.emit(asio::cancellation_type::terminal);
    f.run_until([&] { return cancelled.status != UNFINISHED; });
    cr_assert(cancelled.status == EVGPU_ECANCELED);
}

Test(asio, a_handler_never_runs_inside_the_call_and_its_exception_comes_out_of_run)
{
    asio_fixture f;
    auto thrower = asio::bind_executor(f.io, [](std::exception_ptr) { throw oddity{9}; });
    evg::operation ended = f.dev.room(0, 0);

    f.drain();
    evg::async_wait(std::move(ended), thrower);
    evg::async_wait(f.dev.room(0, 0), thrower);
    for (int i = 0; i < 2; i++)
        cr_assert(outcome::of([&] { f.io.run_for(30s); }).oddity_number == 9);
    cr_assert(f.finish(f.dev.room(0, 0)).status == 0);
    cr_assert(STATUS_OF(evg::attach(f.gpu, f.io.get_executor())) == EVGPU_EBUSY);
}

static asio::awaitable<void> count_on_device(evg::device dev, int &count)
{
    for (int i = 0; i < 50; i++) {
        evg::chain chain(dev);

        evgpu_fill(chain, chain.scratch(EVGPU_BUF_DEVICE, SMALL), 0, SMALL, 1);
        chain.call({}, [&count] { count++; });
        co_await evg::async_wait(chain.submit(), asio::use_awaitable);
    }
}

Test(asio, a_strand_that_several_threads_run_is_a_loop)
{
    asio::io_context io;
    asio::any_io_executor strand = asio::make_strand(io);
    evg::handle gpu;
    int count = 0, left = 4;

    evg::attach(gpu, strand);

    evg::device dev = gpu.open();

    for (int i = left; i > 0; i--) {
        asio::co_spawn(strand, count_on_device(dev, count), [&](std::exception_ptr) {
            if (!--left)
                gpu.reset();
        });
    }

    std::thread second([&] { io.run_for(30s); });

    io.run_for(30s);
    second.join();
    cr_assert(count == 200);
}
