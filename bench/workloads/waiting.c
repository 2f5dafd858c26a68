/* Scenarios of one kernel at a time: how late the loop hears of its end, and for how much CPU. */
#include "device/cuda_driver.h"
#include "peers/catalog.h"
#include "workloads/scene.h"

#include <evgpu/cuda_interop.h>
#include <inttypes.h>

/* The caller's own. */
static CUfunction kernel;
static CUstream stream;
static CUevent event;

static void launch_by_hand(uint32_t us)
{
    CUDA(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&us}, NULL);
}

static void sleep_in_the_driver(uint32_t us)
{
    launch_by_hand(us);
    CUDA(cuEventRecord, event, stream);
    CUDA(cuEventSynchronize, event);
}

static void await_a_chain(uint32_t us)
{
    struct evgpu_chain *chain = scene_chain();

    if (scene.trial->way == OUR_KERNEL) {
        session_sleep(&scene.session, chain, us);
    } else if (scene.trial->way == CALLERS_STREAM) {
        launch_by_hand(us);
        evgpu_cuda_wait_stream(chain, stream);
    } else {
        launch_by_hand(us);
        CUDA(cuEventRecord, event, stream);
        evgpu_cuda_wait_event(chain, event);
    }
    scene_time(chain);
}

/* Every trial draws the same lengths, from 0.1 to 1.9 times their mean. */
static uint32_t next_length_us(const struct trial *trial)
{
    static unsigned short seed[3] = {0, 0, 1};

    if (!trial->kernel_us)
        return (uint32_t)(trial->seconds * 1e6);
    return trial->uneven ? (uint32_t)(trial->kernel_us * (0.1 + 1.8 * erand48(seed)))
                         : trial->kernel_us;
}

static void run_for(double seconds, void (*run)(uint32_t us), struct histogram *lateness)
{
    uint64_t now = now_ns(), end = now + ns_of(seconds);

    do {
        uint32_t us = next_length_us(scene.trial);
        uint64_t due = now + us * UINT64_C(1000);

        run(us);
        now = now_ns();
        /* A GPU's clock may tick in steps of 32 us, and run a little fast. */
        if (now + us * UINT64_C(10) + 32000 < due)
            trial_fail("wrong result: a sleep of %" PRIu32 " us ended %" PRIu64 " us early", us,
                       (due - now) / 1000);
        histogram_add(lateness, now > due ? now - due : 0);
    } while (now < end);
}

/* The latencies are what each took beyond its kernel's length. With no length, one kernel takes
 * the trial's whole time. */
void waiting_run(const struct trial *trial, double *figures)
{
    static struct histogram warming, lateness;
    bool by_hand = trial->peer == &peers[PEER_BY_HAND];
    void (*run)(uint32_t us) = by_hand ? sleep_in_the_driver : await_a_chain;
    struct reading start;

    scene_open(trial, figures);
    cuda_open(trial);
    kernel = cuda_kernel(KERNEL_SLEEP);
    CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    /* Callers make their events for ordering, so sleeping on one would spin. */
    CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING | (by_hand ? CU_EVENT_BLOCKING_SYNC : 0));
    if (trial->kernel_us)
        run_for(trial->warmup, run, &warming);
    else
        run(0);

    start = meter_read();
    run_for(trial->kernel_us ? trial->seconds : 0, run, &lateness);
    meter_report(&start, lateness.count, figures);
    figures[P50] = histogram_us(&lateness, 0.5);
    figures[P99] = histogram_us(&lateness, 0.99);

    scene_close();
    CUDA(cuEventDestroy, event);
    CUDA(cuStreamDestroy, stream);
    cuda_close();
}
