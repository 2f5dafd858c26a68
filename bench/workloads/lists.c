/* Scenarios of copies with many spans. */
#include "config.h"

#include "peers/catalog.h"
#include "workloads/scene.h"
#ifdef HAVE_CUDA
#include "device/cuda_driver.h"
#endif

#include <string.h>

/* A frame of four bytes a pixel, whose rows are padded on the host. */
enum { ROWS = 1080, ROW_BYTES = 1920 * 4, PITCH = 8192, FRAME_BYTES = ROWS * ROW_BYTES };
enum { SPAN_BYTES = 16 };

static struct evgpu_buf *host, *device;
static struct evgpu_span *spans;
static size_t span_count;

static void upload(void)
{
    struct evgpu_chain *chain = scene_chain();

    if (scene.trial->way == LISTED)
        evgpu_copy_list(chain, device, host, spans, span_count);
    else if (scene.trial->way == STRIDED)
        evgpu_copy_2d(chain, device, ROW_BYTES, host, PITCH, spans, span_count);
    else
        evgpu_copy_range(chain, device, 0, host, 0, evgpu_buf_size(device));
    scene_time(chain);
}

static void open_host(size_t size)
{
    host = scene_host_buf(PINNED, size);
    work_pattern(evgpu_buf_data(host), (uint32_t)(size / sizeof(uint32_t)));
}

static void open_spans(size_t count, size_t size, size_t pitch)
{
    span_count = count;
    spans = must_calloc(count, sizeof *spans);
    for (size_t i = 0; i < count; i++)
        spans[i] = (struct evgpu_span){i * size, i * pitch, size};
    open_host(count * pitch);
    device = scene_device_buf(count * size);
}

static void check_and_close(void)
{
    const char *sent = evgpu_buf_data(host);
    char *fetched = must_calloc(1, evgpu_buf_size(device));

    session_fetch(&scene.session, device, fetched);
    for (const struct evgpu_span *span = spans; span < spans + span_count; span++)
        if (memcmp(fetched + span->dst_offset, sent + span->src_offset, span->size) != 0)
            trial_fail("wrong result: the span at byte %zu is not what was sent", span->dst_offset);
    free(fetched);
    free(spans);
    scene_close();
}

/* Uploads the frame, one at a time. */
void frame_run(const struct trial *trial, double *figures)
{
    scene_open(trial, figures);
    open_spans(ROWS, ROW_BYTES, trial->way == FLAT ? ROW_BYTES : PITCH);
    scene_repeat(upload, 1);
    figures[BYTES_RATE] = figures[RATE] * FRAME_BYTES;
    check_and_close();
}

static void shuffle(void)
{
    for (size_t i = span_count; i > 1; i--) {
        struct evgpu_span *other = &spans[(size_t)lrand48() % i], last = spans[i - 1];

        spans[i - 1] = *other;
        *other = last;
    }
}

/* Uploads depth tiny spans in a random order, so that checking them is what takes the time. Each
 * counts as a chain. The order is new each time, or a short list's would be learned by the
 * processor's branch predictor. */
static void shuffle_and_upload(void)
{
    shuffle();
    upload();
}

void list_run(const struct trial *trial, double *figures)
{
    scene_open(trial, figures);
    open_spans(trial->depth, SPAN_BYTES, 2 * SPAN_BYTES);
    scene_repeat(shuffle_and_upload, trial->depth);
    check_and_close();
}

#ifdef HAVE_CUDA
enum { GRAIN = 256, MOST_GRAINS = 64, SOURCE_PITCH = (MOST_GRAINS + 1) * GRAIN };

static CUstream stream;
static CUdeviceptr memory;

/* Gathers spans of random sizes from random places, so that no two can be joined and no 2-D copy
 * describes them. Gives their total size. */
static size_t scatter(size_t count)
{
    size_t total = 0;

    span_count = count;
    spans = must_calloc(count, sizeof *spans);
    for (size_t i = 0; i < count; i++)
        spans[i] =
            (struct evgpu_span){0, i * SOURCE_PITCH, (1 + (size_t)lrand48() % MOST_GRAINS) * GRAIN};
    shuffle();
    for (size_t i = 0; i < count; total += spans[i++].size)
        spans[i].dst_offset = total;
    return total;
}

/* The pool pins a new slab later, and only a chain that uses it waits for that. */
static void await_pinning(void)
{
    struct evgpu_chain *chain = scene_chain();

    evgpu_copy_range(chain, device, 0, host, 0, 1);
    scene_time(chain);
}

static void upload_by_hand(void)
{
    const char *source = evgpu_buf_data(host);

    for (const struct evgpu_span *span = spans; span < spans + span_count; span++)
        CUDA(cuMemcpyHtoDAsync, memory + span->dst_offset, source + span->src_offset, span->size,
             stream);
    CUDA(cuStreamSynchronize, stream);
}

/* Uploads depth such spans, one list at a time. A flat copy has as many bytes. */
void irregular_run(const struct trial *trial, double *figures)
{
    size_t total = scatter(trial->depth);
    void *address;

    scene_open(trial, figures);
    cuda_open(trial);
    CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CUDA(cuMemAlloc, &memory, total);
    address = (void *)(uintptr_t)memory; /* NOLINT(performance-no-int-to-ptr) */
    scene_check(
        evgpu_buf_wrap(scene.session.dev, EVGPU_BUF_DEVICE, address, total, NULL, NULL, &device));
    scene_keep(device);
    open_host(span_count * SOURCE_PITCH);
    if (trial->way == FLAT) {
        spans[0] = (struct evgpu_span){0, 0, total};
        span_count = 1;
    }
    await_pinning();
    scene_repeat(trial->peer == &peers[PEER_BY_HAND] ? upload_by_hand : upload, 1);
    figures[BYTES_RATE] = figures[RATE] * (double)total;
    check_and_close();
    CUDA(cuMemFree, memory);
    CUDA(cuStreamDestroy, stream);
    cuda_close();
}
#endif
