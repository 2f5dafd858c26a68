/* Who frees what, and when: objects, callables and wrapped containers. And the argument macros. */
#include "fixture.hpp"

// clang-format off
template <class T> concept c_can_submit = requires(T chain) { evgpu_submit(chain, nullptr, nullptr); };
template <class T> concept c_can_unref = requires(T buf) { evgpu_buf_unref(buf); };
template <class T> concept c_can_unload = requires(T loaded) { evgpu_module_free(loaded); };
// clang-format on
static_assert(c_can_submit<evgpu_chain *> && !c_can_submit<evg::chain>);
static_assert(c_can_unref<evgpu_buf *> && !c_can_unref<evg::buffer>);
static_assert(c_can_unload<evgpu_module *> && !c_can_unload<evg::module>);

static int store_seven(void *const *args, void *)
{
    *static_cast<uint32_t *>(args[0]) = 7;
    return 0;
}

TEST(owning, the_argument_macros_work_as_in_c)
{
    evg::buffer x = dev.alloc(EVGPU_BUF_HOST, SMALL);
    evg::chain chain(dev);
    const uint32_t factor = 2, *pointer = &factor;
    struct evgpu_arg array[] = {EVGPU_INOUT(x), EVGPU_VALUE(*pointer)};
    auto multiply = [](void *const *args) {
        *static_cast<uint32_t *>(args[0]) *= *static_cast<uint32_t *>(args[1]);
    };

    evgpu_call(chain, &EVGPU_OUT(x), 1, store_seven, nullptr);
    chain.call(array, multiply);
    chain.offload(std::vector<evgpu_arg>(array, array + 2), multiply);
    chain.call({EVGPU_RANGE(EVGPU_ARG_READ | EVGPU_ARG_WRITE, x, 0, 4), EVGPU_VALUE(factor)},
               multiply);
    ends_with(chain.submit(), 0);
    cr_assert(x.as<uint32_t>()[0] == 56);
}

TEST(owning, a_buffer_lasts_until_its_last_copy_has_gone)
{
    evg::buffer x = dev.alloc(EVGPU_BUF_DEVICE, 1 << 20), copy = x;

    cr_assert(STATUS_OF(x.as<char>()) == EVGPU_EINVAL);
    x = {};
    cr_assert(STATUS_OF(dev.alloc(EVGPU_BUF_DEVICE, SMALL)) == EVGPU_EAGAIN);
    copy = x;
    cr_assert(STATUS_OF(dev.alloc(EVGPU_BUF_DEVICE, SMALL)) == 0);
    cr_assert(outcome::of([&] { gpu.open("abacus"); }).mentions("abacus"));
}

TEST(owning, a_wrapped_container_outlasts_a_cancel_until_the_device_lets_go)
{
    struct watched : std::vector<char> {
        std::shared_ptr<int> token;
    };
    auto token = std::make_shared<int>();
    gate *shut = gate_new();
    evg::chain chain(dev);

    chain.offload({EVGPU_IN(dev.wrap(watched{std::vector<char>(SMALL), token}))},
                  [shut] { gate_step(nullptr, shut); });

    evg::operation work = chain.submit();

    reach(shut);
    gpu.check(evgpu_cancel(gpu, work.id()));
    events->turn();
    cr_assert(token.use_count() == 2);
    gate_open(shut);
    drain();
    cr_assert(token.use_count() == 1);

    evg::chain writer(dev);

    evgpu_fill(writer, dev.wrap(std::string_view("text")), 0, 4, 0);
    cr_assert(outcome::of([&] { static_cast<void>(writer.submit()); }).mentions("read-only"));
}

TEST(owning, a_callable_is_destroyed_whatever_becomes_of_its_chain)
{
    enum { dropped, refused, awaited, released, abandoned, ways };
    auto token = std::make_shared<int>();

    for (int way = 0; way < ways; way++) {
        {
            evg::chain chain(dev);

            chain.call({}, [token, move_only = std::make_unique<int>(1)] { *token += *move_only; });
            if (way == refused) {
                evgpu_copy(chain, nullptr, nullptr);
                cr_assert(STATUS_OF(chain.submit()) == EVGPU_EINVAL);
            } else if (way == awaited) {
                ends_with(chain.submit(), 0);
            } else if (way == released) {
                gpu.check(evgpu_submit(chain.release(), nullptr, nullptr));
            } else if (way == abandoned) {
                static_cast<void>(chain.submit());
            }
        }
        drain();
        cr_assert(token.use_count() == 1, "way %d", way);
    }
    cr_assert(*token == 2);
}

TEST(owning, a_chain_keeps_all_of_its_callables_until_it_ends)
{
    auto ran = std::make_shared<std::atomic<int>>();
    evg::chain chain = gated(gate_new());

    for (int i = 0; i < 50; i++) {
        chain.call({}, [ran] { ++*ran; });
        chain.offload({}, [ran] { ++*ran; });
        chain.enqueue(
            {}, [ran] { ++*ran; }, [ran] { ++*ran; });
    }

    task run = await(chain.submit());

    cr_assert(ran.use_count() == 201);
    gates_open_all();
    ends_with(run, 0);
    cr_assert(*ran == 150);
    run_until([&] { return ran.use_count() == 1; });
}

TEST(owning, a_chain_takes_no_callable_once_its_handle_is_freed)
{
    evg::chain chain(dev);

    chain.call({}, [] {});
    gpu.reset();
    cr_assert(STATUS_OF(chain.call({}, [] {})) == EVGPU_ECLOSED);
}

TEST(owning, a_graph_keeps_its_callables_for_its_last_run_and_tells_what_they_threw)
{
    auto token = std::make_shared<int>();
    evg::chain recording(dev), chain = gated(gate_new());
    auto thrower = [token] { throw std::runtime_error("no such tensor"); };

    recording.enqueue({}, std::move(thrower), nullptr);
    if (target_is_cpu()) {
        cr_assert(STATUS_OF(recording.record()) == EVGPU_ENOTSUP);
        recording = evg::chain(dev);
        recording.enqueue({}, nullptr, [token] { throw std::runtime_error("no such tensor"); });
    }
    evgpu_launch_graph(chain, recording.record(), nullptr, 0);
    drain();
    cr_assert(token.use_count() == 2);

    task run = await(chain.submit());

    gates_open_all();
    ends_with(run, evg::step_threw);
    cr_assert(run->mentions("no such tensor"), "%s", run->what.c_str());
    run_until([&] { return token.use_count() == 1; });
}

static task hold_everything(fixture &f, int &retried)
{
    evg::module second = f.dev.load(*test_module_desc());
    evg::stream stream = f.dev.new_stream();
    evg::buffer hog = f.dev.alloc(EVGPU_BUF_DEVICE, SMALL);

    try {
        co_await f.dev.room(1 << 20, 0);
    } catch (const evg::error &) {
        retried = STATUS_OF(f.dev.room(0, 0));
        throw;
    }
}

TEST(owning, the_handle_may_go_first)
{
    int retried = 0;
    task waiting = hold_everything(*this, retried);
    evg::buffer host = dev.alloc(EVGPU_BUF_HOST, SMALL);
    evg::stream stream = dev.new_stream();
    evg::batcher<int> batcher(dev, [](auto &&...) {});
    evg::chain unsubmitted(dev), recording(dev);
    auto token = std::make_shared<int>();

    test_launch_empty(recording, kernels);
    unsubmitted.call({}, [token] {});
    host.as<char>()[0] = 3;

    evg::graph graph = recording.record();

    gpu.reset();
    cr_assert(waiting->status == EVGPU_ECANCELED && retried == EVGPU_ECLOSED);
    cr_assert(!dev && !kernels && !stream && !graph && !batcher);
    cr_assert(host.as<char>()[0] == 3);
    cr_assert(STATUS_OF(unsubmitted.submit()) == EVGPU_ECLOSED);
    cr_assert(token.use_count() == 1);
    cr_assert(STATUS_OF(evg::chain(dev)) == EVGPU_ECLOSED);
    cr_assert(STATUS_OF(dev.alloc(EVGPU_BUF_HOST, 1)) == EVGPU_ECLOSED);
    cr_assert(STATUS_OF(batcher.add(retried)) == EVGPU_ECLOSED);
}

static task free_handle_when_resumed(fixture &f)
{
    co_await f.dev.room(0, 0);
    f.gpu.reset();
}

TEST(owning, a_coroutine_may_free_the_handle)
{
    int retried = 0;
    task freeing = free_handle_when_resumed(*this), waiting = hold_everything(*this, retried);

    ends_with(freeing, 0);
    ends_with(waiting, EVGPU_ECANCELED);
}
