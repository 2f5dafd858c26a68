/* co_await for chains, items and room: results, exceptions, stops, and destroyed coroutines. */
#include "fixture.hpp"

static task add_on_device(fixture &f, uint32_t value, uint32_t &result)
{
    evg::chain chain(f.dev);
    evg::buffer x = chain.scratch(EVGPU_BUF_DEVICE, SMALL);
    evg::buffer host = chain.scratch(EVGPU_BUF_HOST, SMALL);
    uint32_t count = 1;
    gate *none = nullptr;

    evgpu_copy_range(chain, x, 0, f.dev.wrap(std::vector<uint32_t>{value}), 0, 4);
    chain.launch(
        evgpu_module_kernel(f.kernels, "test_add"), test_one_thread,
        {EVGPU_OUT(x), EVGPU_IN(x), EVGPU_VALUE(count), EVGPU_VALUE(value), EVGPU_VALUE(none)});
    evgpu_copy(chain, host, x);
    co_await chain.submit();

    /* These would get the same memory, if the first chain had taken its scratch with it. */
    for (int i = 0; i < 3; i++) {
        evg::chain later(f.dev);

        evgpu_fill(later, later.scratch(EVGPU_BUF_HOST, SMALL), 0, SMALL, 0xff);
        co_await later.submit();
    }
    result = host.as<uint32_t>()[0];
}

TEST(chains, scratch_keeps_its_result_across_later_awaits)
{
    uint32_t a = 0, b = 0;
    task first = add_on_device(*this, 21, a), second = add_on_device(*this, 50, b);

    ends_with(first, 0);
    ends_with(second, 0);
    cr_assert(a == 42 && b == 100);
}

TEST(chains, one_that_has_ended_is_awaited_without_suspending)
{
    evg::chain chain(dev);

    chain.call({}, [] { return 7; });

    evg::operation work = chain.submit();

    drain();
    cr_assert(await(std::move(work))->status == 7);
}

TEST(chains, an_exception_in_each_kind_of_step_reaches_the_awaiter_and_spoils_its_output)
{
    for (int kind = 0; kind < 3; kind++) {
        evg::buffer x = dev.alloc(EVGPU_BUF_DEVICE, SMALL);
        evg::chain chain(dev), reader(dev);
        auto thrower = [kind] { throw oddity{10 + kind}; };
        bool went_on = false;

        if (kind == 0)
            chain.call({EVGPU_OUT(x)}, thrower);
        else if (kind == 1)
            chain.offload({EVGPU_OUT(x)}, thrower);
        else
            chain.enqueue({EVGPU_OUT(x)}, thrower, thrower);
        chain.call({}, [&] { went_on = true; });
        reader.call({EVGPU_IN(x)}, [] {});

        task writing = await(chain.submit());

        ends_with(reader.submit(), EVGPU_EDEPEND);
        cr_assert(finish(writing).oddity_number == 10 + kind);
        cr_assert(!went_on);
    }
}

TEST(chains, a_refusal_throws_at_once_with_its_sentence)
{
    evg::chain chain(dev);
    evg::buffer x = dev.alloc(EVGPU_BUF_DEVICE, SMALL);

    evgpu_fill(chain, x, 0, 2 * SMALL, 0);
    cr_assert(chain.scratch(EVGPU_BUF_HOST, SMALL).as<char>().size() == SMALL);

    outcome refusal = outcome::of([&] { static_cast<void>(chain.submit()); });

    cr_assert(refusal.status == EVGPU_EINVAL && refusal.mentions("step 1 (fill)"));
    cr_assert(outcome::of([&] { chain.call({}, [] {}); }).mentions("has been submitted"));
    cr_assert(STATUS_OF(evg::chain(dev).scratch(EVGPU_BUF_DEVICE, 1 << 20)) == EVGPU_EAGAIN);
}

TEST(chains, a_fault_is_thrown)
{
    evg::chain chain(dev);

    test_launch_fault(chain, kernels, nullptr);
    ends_with(chain.submit(), EVGPU_ELOST);
}

TEST(chains, a_timeout_is_thrown_even_if_it_has_run_out_already)
{
    gate *shut = gate_new();

    ends_with(gated(shut).submit({}, 1ms), EVGPU_ETIMEDOUT);
    ends_with(gated(shut).submit({}, -5s), EVGPU_ETIMEDOUT);

    task patient = await(gated(shut).submit({}, std::chrono::seconds::max()));

    ends_with(gated(shut).submit({}, 1ms), EVGPU_ETIMEDOUT);
    gate_open(shut);
    ends_with(patient, 0);
}

TEST(chains, any_call_that_gives_an_id_can_be_awaited)
{
    gate *shut = gate_new();
    task busy = await(gated(shut).submit());
    task idle =
        await(gpu.start([&](evgpu_cb done, void *arg) { return evgpu_when_idle(gpu, done, arg); }));

    reach(shut);
    cr_assert(idle->status == UNFINISHED);
    gate_open(shut);
    ends_with(idle, 0);
    cr_assert(busy->status == 0);
}

/* ---- Stopping ---- */

TEST(stop, before_the_submit_nothing_begins)
{
    std::stop_source source;
    gate *counter = counter_new();

    source.request_stop();
    cr_assert(STATUS_OF(gated(counter).submit(source.get_token())) == EVGPU_ECANCELED);
    cr_assert(STATUS_OF(dev.room(0, 0, source.get_token())) == EVGPU_ECANCELED);
    drain();
    cr_assert(gate_entered(counter) == 0);
}

TEST(stop, between_the_submit_and_the_await)
{
    std::stop_source source;
    evg::operation work = gated(gate_new()).submit(source.get_token());

    source.request_stop();
    ends_with(std::move(work), EVGPU_ECANCELED);
}

TEST(stop, from_another_thread_resumes_on_the_loop_while_the_kernel_runs)
{
    std::stop_source source;
    gate *shut = gate_new();
    task waiting = await(gated(shut).submit(source.get_token()));

    reach(shut);
    std::thread([&] { source.request_stop(); }).join();
    cr_assert(waiting->status == UNFINISHED);
    ends_with(waiting, EVGPU_ECANCELED);
    cr_assert(gate_left(shut) == 0);
}

TEST(stop, on_the_loop_no_callable_begins_and_no_success_is_told_afterwards)
{
    for (bool more_steps : {false, true}) {
        std::stop_source source;
        evg::chain chain(dev);
        bool went_on = false;

        chain.call({}, [&] { source.request_stop(); });
        if (more_steps)
            chain.call({}, [&] { went_on = true; });
        ends_with(chain.submit(source.get_token()), EVGPU_ECANCELED);
        cr_assert(!went_on);
    }
}

TEST(stop, after_the_end_or_the_handle_does_nothing)
{
    std::stop_source source;
    evg::operation work = gated(counter_new()).submit(source.get_token());

    drain();
    gpu.reset();
    source.request_stop();
    cr_assert(await(std::move(work))->status == 0);
}

static task offload_into_frame(fixture &f, std::stop_token stop, gate *shut)
{
    std::vector<int> local(64);
    evg::chain chain(f.dev);

    chain.offload({}, [&] {
        gate_step(nullptr, shut);
        local[63]++;
    });
    co_await chain.submit(stop);
}

TEST(stop, races_with_the_end_the_coroutine_s_destruction_and_the_handle_s)
{
    gate *counter = counter_new();

    for (int round = 0; round < 200; round++) {
        std::stop_source source;
        std::jthread stopper([&] { source.request_stop(); });
        task racing = offload_into_frame(*this, source.get_token(), counter);

        if (round == 199)
            gpu.reset();
        if (round % 2)
            cr_assert(finish(racing).status == 0 || racing->status == EVGPU_ECANCELED);
    }
}

/* ---- Destroying a suspended coroutine ---- */

TEST(destroy, cancels_the_chain)
{
    gate *shut = gate_new();
    evg::chain chain = gated(shut);
    bool went_on = false;

    evgpu_call(
        chain, nullptr, 0, [](void *const *, void *flag) { return +(*(bool *)flag = true); },
        &went_on);

    task doomed = await(chain.submit());

    reach(shut);
    doomed.frame.reset();
    gate_open(shut);
    drain();
    cr_assert(!went_on);
}

/* The gate opens only once the destruction has begun. */
TEST(destroy, waits_for_a_callable_that_runs_off_the_loop)
{
    gate *shut = gate_new(), *destroying = gate_new();
    task doomed = offload_into_frame(*this, {}, shut);

    reach(shut);

    std::jthread opener([&] {
        gate_step(nullptr, destroying);
        gate_open(shut);
    });

    gate_open(destroying);
    doomed.frame.reset();
    cr_assert(gate_left(shut) == 1);
}

TEST(destroy, from_the_chain_s_own_call)
{
    evg::chain chain(dev);
    std::optional<task> doomed;

    chain.call({}, [&] { doomed.reset(); });
    doomed = await(chain.submit());
    drain();
    cr_assert(!doomed);
}

/* ---- Room ---- */

static task take_room(evg::device dev, std::stop_token stop)
{
    co_await dev.room(1 << 20, 0, stop);

    evg::chain chain(dev);

    evgpu_fill(chain, chain.scratch(EVGPU_BUF_DEVICE, 1 << 20), 0, SMALL, 1);
    co_await chain.submit();
}

TEST(room, each_waiter_finds_it_and_those_that_left_hold_up_nobody)
{
    evg::buffer hog = dev.alloc(EVGPU_BUF_DEVICE, SMALL);
    std::stop_source source;
    task stopped = take_room(dev, source.get_token()), destroyed = take_room(dev, {});
    task first = take_room(dev, {}), second = take_room(dev, {});

    source.request_stop();
    destroyed.frame.reset();
    ends_with(stopped, EVGPU_ECANCELED);
    cr_assert(first->status == UNFINISHED);
    hog = {};
    ends_with(first, 0);
    ends_with(second, 0);
    cr_assert(STATUS_OF(dev.room(2 << 20, 0)) == EVGPU_ENOMEM);
}

/* ---- Items ---- */

struct request {
    uint32_t question;
    evg::buffer answers;
    size_t index;
};
using requests = std::span<request *const>;

static task ask(const evg::batcher<request> &batcher, uint32_t question, std::stop_token stop = {})
{
    request mine = {question};

    co_await batcher.add(mine, stop);

    request again = {question + 100};

    co_await batcher.add(again, stop);
    cr_assert(mine.answers.as<uint32_t>()[mine.index] == question + 1);
    cr_assert(again.answers.as<uint32_t>()[again.index] == question + 101);
}

TEST(items, share_a_batch_without_those_that_left_and_keep_their_results)
{
    std::vector<size_t> sizes;
    evg::batcher<request> batcher(dev, [&](evg::chain &chain, requests items, const evgpu_batch &) {
        evg::buffer host = chain.scratch(EVGPU_BUF_HOST, 4 * items.size());
        evg::buffer x = chain.scratch(EVGPU_BUF_DEVICE, 4 * items.size());

        for (size_t i = 0; i < items.size(); i++) {
            host.as<uint32_t>()[i] = items[i]->question;
            *items[i] = {0, host, i};
        }
        evgpu_copy(chain, x, host);
        test_launch_add(chain, kernels, x, x, 1, nullptr);
        evgpu_copy(chain, host, x);
        sizes.push_back(items.size());
    });
    std::stop_source source;
    task a = ask(batcher, 1), stopped = ask(batcher, 2, source.get_token());
    task destroyed = ask(batcher, 3), b = ask(batcher, 4);

    std::thread([&] { source.request_stop(); }).join();
    destroyed.frame.reset();
    ends_with(stopped, EVGPU_ECANCELED);
    ends_with(a, 0);
    ends_with(b, 0);
    cr_assert((sizes == std::vector<size_t>{2, 2}));
}

TEST(items, each_gets_what_its_own_batch_s_build_or_step_threw)
{
    auto build = [](evg::chain &chain, requests, const evgpu_batch &batch) {
        if (batch.key == 1)
            throw oddity{1};
        if (batch.key)
            chain.offload({}, [key = batch.key] { throw oddity{static_cast<int>(key)}; });
    };
    evg::batcher<request> batcher(dev, build);
    request any = {};
    std::vector<task> tasks;

    for (uint64_t i = 0; i < 8; i++)
        tasks.push_back(await(batcher.add(any, {}, evg::forever, {.key = i % 4})));
    for (int i = 0; i < 8; i++) {
        ends_with(tasks[size_t(i)], i % 4 ? OTHER_EXCEPTION : 0);
        cr_assert(tasks[size_t(i)]->oddity_number == i % 4);
    }
}

TEST(items, a_batch_without_room_holds_back_the_next)
{
    gate *shut = gate_new();
    auto build = [&](evg::chain &chain, requests, const evgpu_batch &) {
        test_launch_set(chain, kernels, chain.scratch(EVGPU_BUF_DEVICE, 1 << 20), 1, shut);
    };
    evg::batcher<request> batcher(dev, build, {.max_items = 1});
    request any = {};
    task first = await(batcher.add(any)), second = await(batcher.add(any));
    task third = await(batcher.add(any));

    ends_with(second, EVGPU_EAGAIN);
    gate_open(shut);
    ends_with(first, 0);
    ends_with(third, 0);
}

TEST(items, a_kept_one_gets_what_an_earlier_batch_threw_and_a_paused_one_waits)
{
    gate *shut = gate_new();
    int batches = 0;
    auto build = [&](evg::chain &chain, requests, const evgpu_batch &batch) {
        if (batches++)
            return;
        gpu.check(evgpu_batch_keep(&batch, 0, 1));
        chain.offload({}, [shut] {
            gate_step(nullptr, shut);
            throw oddity{1};
        });
    };
    evg::batcher<request> batcher(dev, build);
    request any = {};
    evg::operation paused = batcher.add(any);
    task kept = await(batcher.add(any));

    gpu.check(evgpu_batcher_pause(batcher, paused.id(), 1));
    run_until([&] { return batches == 2; });
    gate_open(shut);
    cr_assert(finish(kept).oddity_number == 1);
    cr_assert(!paused.await_ready());
    gpu.check(evgpu_batcher_pause(batcher, paused.id(), 0));
    ends_with(std::move(paused), 0);
}

TEST(items, build_may_destroy_its_batcher)
{
    std::optional<evg::batcher<request>> batcher;
    auto build = [&, kept = std::vector<int>{5}](evg::chain &chain, requests, const evgpu_batch &) {
        batcher.reset();
        chain.call({}, [status = kept[0]] { return status; });
    };
    request any = {};

    batcher.emplace(dev, build, evgpu_batcher_opts{.max_items = 1});

    task built = await(batcher->add(any)), waiting = await(batcher->add(any));

    ends_with(built, 5);
    ends_with(waiting, EVGPU_ECANCELED);
}
