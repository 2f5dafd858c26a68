/* C++20 coroutines in a libevent loop. Twenty requests share a device that has room for only a few
 * at a time. The kernel is ../loops/squares.cu. */
#include <event2/event.h>
#include <evgpu/evgpu.hpp>

#include <cinttypes>
#include <cstdio>
#include <numeric>

using namespace std::chrono_literals;
extern "C" const evgpu_module_desc squares_module;

/* The least that a coroutine needs. Any library's task type does as well. */
struct detached {
    struct promise_type {
        // clang-format off
        detached get_return_object() { return {}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() { std::terminate(); }
        // clang-format on
    };
};

static int exit_status;

static void report(const std::exception &failure)
{
    std::fprintf(stderr, "coroutines: %s\n", failure.what());
    exit_status = 1;
}

static detached sum_squares(evg::device dev, evgpu_kernel *squares, uint32_t count)
{
    try {
        size_t bytes = count * sizeof(uint64_t);

        co_await dev.room(bytes, bytes); /* these take a std::stop_token too */

        evg::chain chain(dev);
        evg::buffer x = chain.scratch(EVGPU_BUF_DEVICE, bytes);
        evg::buffer host = chain.scratch(EVGPU_BUF_HOST, bytes);
        evgpu_grid grid = {.blocks = {(count + 255) / 256}, .threads = {256}};
        uint64_t sum = 0;

        chain.launch(squares, grid, {EVGPU_OUT(x), EVGPU_VALUE(count)});
        evgpu_copy(chain, host, x); /* the C calls take these objects */
        chain.offload({EVGPU_IN(host)}, [&] {
            auto values = host.as<const uint64_t>();

            sum = std::accumulate(values.begin(), values.end(), sum);
        });
        co_await chain.submit({}, 30s);
        std::printf("%u squares add up to %" PRIu64 "\n", count, sum);
    } catch (const std::exception &failure) { /* an evg::error, or whatever a step threw */
        report(failure);
    }
}

int main()
try {
    std::unique_ptr<event_base, void (*)(event_base *)> base(event_base_new(), event_base_free);
    evg::handle gpu;

    gpu.check(evgpu_event_attach(gpu, base.get()));

    evg::device dev = gpu.open(nullptr, {.device_limit = 512 << 10});
    evg::module kernels = dev.load(squares_module);

    for (uint32_t count = 1000; count <= 20000; count += 1000)
        sum_squares(dev, evgpu_module_kernel(kernels, "squares"), count);
    event_base_dispatch(base.get()); /* returns once nothing is pending */
    return exit_status;
} catch (const std::exception &failure) {
    report(failure);
    return 1;
}
