/* What the tests of <evgpu/evgpu.hpp> share: a handle in a loop of either kind, and a coroutine
 * type that a test can destroy. */
#ifndef TESTS_CXX_FIXTURE_HPP
#define TESTS_CXX_FIXTURE_HPP

#include <criterion/criterion.h>
#include <event2/event.h>
#include <evgpu/evgpu.hpp>

#include <atomic>
#include <cstring>
#include <thread>

extern "C" {
#include "support/kernels.h"
#include "support/target.h"
}

using namespace std::chrono_literals;

constexpr size_t SMALL = 256;
constexpr int OTHER_EXCEPTION = 1, UNFINISHED = 2;

struct loop {
    virtual ~loop() = default;
    virtual void attach(const evg::handle &gpu) = 0;
    /* Waits at most 1 ms. It dispatches only if the handle's descriptor is readable. */
    virtual void turn() = 0;
};

std::unique_ptr<loop> asio_loop();

inline std::unique_ptr<loop> libevent_loop()
{
    struct libevent : loop {
        event_base *base = event_base_new();
        event *tick = evtimer_new(
            base, [](evutil_socket_t, short, void *) {}, nullptr);

        ~libevent() override
        {
            event_free(tick);
            event_base_free(base);
        }
        void attach(const evg::handle &gpu) override
        {
            gpu.check(evgpu_event_attach(gpu, base));
        }
        void turn() override
        {
            timeval millisecond = {0, 1000};

            evtimer_add(tick, &millisecond);
            event_base_loop(base, EVLOOP_ONCE);
        }
    };
    return std::make_unique<libevent>();
}

/* Not derived from std::exception, so that only the very object can pass for it. */
struct oddity {
    int number;
};

struct outcome {
    int status = UNFINISHED; /* 0, an evg::error's, or OTHER_EXCEPTION */
    std::string what;
    int oddity_number = 0;

    template <class F> static outcome of(F &&fn)
    try {
        fn();
        return {0};
    } catch (const evg::error &error) {
        return {error.status(), error.what()};
    } catch (const std::exception &other) {
        return {OTHER_EXCEPTION, other.what()};
    } catch (const oddity &odd) {
        return {OTHER_EXCEPTION, "", odd.number};
    }
    bool mentions(const char *words) const
    {
        return what.find(words) != what.npos;
    }
};

#define STATUS_OF(...) (outcome::of([&] { static_cast<void>(__VA_ARGS__); }).status)

/* Starts at once, and owns its frame. */
struct task {
    struct promise_type {
        outcome result;

        // clang-format off
        task get_return_object() { return {{this, destroy}}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void return_void() { result = {0}; }
        void unhandled_exception() { result = outcome::of([] { throw; }); }
        // clang-format on
    };
    static void destroy(promise_type *promise)
    {
        std::coroutine_handle<promise_type>::from_promise(*promise).destroy();
    }
    const outcome *operator->() const
    {
        return &frame->result;
    }

    std::unique_ptr<promise_type, void (*)(promise_type *)> frame;
};

inline task await(evg::operation work)
{
    co_await work;
}

struct fixture {
    std::unique_ptr<loop> events;
    evg::handle gpu;
    evg::device dev;
    evg::module kernels;

    explicit fixture(std::unique_ptr<loop> kind = libevent_loop()) : events(std::move(kind))
    {
        target_prepare();
        events->attach(gpu);
        dev = gpu.open(nullptr, {.device_limit = 1 << 20});
        kernels = dev.load(*test_module_desc());
    }
    ~fixture()
    {
        cr_expect(gates_open_all());
    }

    template <class F> void run_until(F &&condition)
    {
        auto deadline = std::chrono::steady_clock::now() + 30s;

        for (; !condition(); events->turn())
            cr_assert(std::chrono::steady_clock::now() < deadline, "it hangs");
    }
    const outcome &finish(const task &coroutine)
    {
        run_until([&] { return coroutine->status != UNFINISHED; });
        return coroutine.frame->result;
    }
    outcome finish(evg::operation work)
    {
        return finish(await(std::move(work)));
    }
    void drain()
    {
        run_until([&] { return !evgpu_pending(gpu); });
    }
    void reach(const gate *shut)
    {
        run_until([&] { return gate_entered(shut) > 0; });
    }
    /* A chain whose kernel runs until the gate opens. */
    evg::chain gated(gate *shut) const
    {
        evg::chain chain(dev);

        test_launch_gate(chain, kernels, shut, nullptr, 0);
        return chain;
    }
};

#define ends_with(awaited, expected)                                                    \
    do {                                                                                \
        outcome got_ = finish(awaited);                                                 \
        cr_assert(got_.status == (expected), "%d: %s", got_.status, got_.what.c_str()); \
    } while (0)

#define FIXTURE_TEST_(name)     \
    struct name : fixture {     \
        using fixture::fixture; \
        void body();            \
    }
/* The body is a member of a fixture, and runs once in each kind of loop. */
#define TEST(suite, name)             \
    FIXTURE_TEST_(name);              \
    Test(suite##_in_libevent, name)   \
    {                                 \
        name(libevent_loop()).body(); \
    }                                 \
    Test(suite##_in_asio, name)       \
    {                                 \
        name(asio_loop()).body();     \
    }                                 \
    void name::body()

#endif
