/* The scenario of a big copy: what it loses by being cut into pieces, and what it costs others. */
#include "device/cuda_driver.h"
#include "workloads/scene.h"

#include <evgpu/cuda_interop.h>
#include <math.h>

/* A piece, as evgpu's manual gives it: this long at the copy's rate, within these sizes. */
enum { PIECE_NS = 250000, SMALLEST_PIECE = MIB, LARGEST_PIECE = 16 * MIB };
enum { SMALL = 4 * KIB, BUSY_TURN_NS = 1000000, SAMPLES = 7, PIECES_BEFORE_CANCEL = 8 };

struct pair {
    struct evgpu_buf *host, *device;
};

static struct pair big, small;

static struct evgpu_chain *copy_of(const struct pair *pair)
{
    return scene.trial->way == UPWARD ? scene_copy(pair->device, pair->host)
                                      : scene_copy(pair->host, pair->device);
}

static int copy_uncut(CUstream stream, void *const *args, void *host)
{
    if (scene.trial->way == UPWARD)
        CUDA(cuMemcpyHtoDAsync, (CUdeviceptr)args[0], host, scene.trial->size, stream);
    else
        CUDA(cuMemcpyDtoHAsync, host, (CUdeviceptr)args[0], scene.trial->size, stream);
    return 0;
}

/* One call of the driver for all of it. */
static struct evgpu_chain *uncut_copy(void)
{
    struct evgpu_chain *chain = scene_chain();

    evgpu_cuda_enqueue(chain, &EVGPU_INOUT(big.device), 1, copy_uncut, evgpu_buf_data(big.host));
    return chain;
}

static uint64_t time_with_busy_loop(struct evgpu_chain *chain)
{
    uint64_t start = now_ns();

    scene_submit(chain);
    while (scene.in_flight) {
        for (uint64_t end = now_ns() + BUSY_TURN_NS; now_ns() < end;)
            continue;
        scene_turn(false);
    }
    return now_ns() - start;
}

/* Gives a piece's time, in microseconds. */
static double compare_rates(void)
{
    const double size = (double)scene.trial->size;
    uint64_t end = now_ns() + ns_of(scene.trial->seconds);
    uint64_t uncut = 0, paced = 0, uncut_busy = 0, paced_busy = 0;
    unsigned copies = 0;
    double rate;

    do {
        uncut += scene_time(uncut_copy());
        paced += scene_time(copy_of(&big));
        uncut_busy += time_with_busy_loop(uncut_copy());
        paced_busy += time_with_busy_loop(copy_of(&big));
        copies++;
    } while (now_ns() < end);
    rate = size * copies / (double)paced;
    scene.figures[BYTES_RATE] = rate * 1e9;
    scene.figures[RATE_KEPT] = (double)uncut / (double)paced;
    scene.figures[RATE_KEPT_BUSY] = (double)uncut_busy / (double)paced_busy;
    return fmin(fmax(rate * PIECE_NS, SMALLEST_PIECE), LARGEST_PIECE) / rate / 1e3;
}

/* The pause keeps small copies from falling in step with the pieces. */
static uint64_t time_small(double piece_us)
{
    scene_pause(piece_us * (1 + drand48()) / 1e6);
    return scene_time(copy_of(&small));
}

static void on_released(int status, void *released_at)
{
    (void)status;
    *(uint64_t *)released_at = now_ns();
}

static uint64_t time_cancel(double piece_us)
{
    struct evgpu_chain *chain = copy_of(&big);
    uint64_t cancelled_at, released_at = 0;
    evgpu_id id;

    evgpu_on_release(chain, on_released, &released_at);
    id = scene_submit(chain);
    scene_pause(
        piece_us *
        fmin(PIECES_BEFORE_CANCEL + drand48(), (double)scene.trial->size / LARGEST_PIECE / 2) /
        1e6);
    cancelled_at = now_ns();
    evgpu_cancel(scene.session.gpu, id);
    scene_drain();
    return released_at > cancelled_at ? released_at - cancelled_at : 0;
}

static void compare_waits(double piece_us)
{
    static struct histogram alone, behind, stopping;
    double alone_us;

    for (int i = 0; i < SAMPLES; i++)
        histogram_add(&alone, time_small(piece_us));
    alone_us = histogram_us(&alone, 0.5);

    scene_submit(copy_of(&big));
    do
        histogram_add(&behind, time_small(piece_us));
    while (scene.in_flight);
    scene.figures[P50] = histogram_us(&behind, 0.5);
    scene.figures[P99] = histogram_us(&behind, 0.99);
    scene.figures[PIECES_WAITED] = (scene.figures[P50] - alone_us) / piece_us;

    scene.expected = EVGPU_ECANCELED;
    for (int i = 0; i < SAMPLES; i++)
        histogram_add(&stopping, time_cancel(piece_us));
    scene.figures[PIECES_AFTER_CANCEL] = histogram_us(&stopping, 0.5) / piece_us;
}

/* Also touches every page, so that none of that is timed. */
static struct pair checked_pair(size_t size)
{
    struct pair pair = {scene_host_buf(scene.trial->memory, size), scene_device_buf(size)};
    void *bytes = evgpu_buf_data(pair.host);

    stamp_pages(bytes, size, 1);
    scene_time(scene_copy(pair.device, pair.host));
    stamp_pages(bytes, size, 0);
    scene_time(scene_copy(pair.host, pair.device));
    check_pages(bytes, size, 1);
    return pair;
}

/* RATE_KEPT is the rate of evgpu's copy over that of one driver call, and RATE_KEPT_BUSY the same
 * with each turn of the loop taking 1 ms. PIECES_WAITED is how much longer a small copy takes
 * beside it, and PIECES_AFTER_CANCEL how long it goes on after a cancel. */
void big_copy_run(const struct trial *trial, double *figures)
{
    scene_open(trial, figures);
    cuda_open(trial);
    big = checked_pair(trial->size);
    small = checked_pair(SMALL);
    compare_waits(compare_rates());
    scene_close();
    cuda_close();
}
