/* Scenarios of copies with many spans. */
#include "workloads/scene.h"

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
        evgpu_copy_range(chain, device, 0, host, 0, FRAME_BYTES);
    scene_time(chain);
}

static void open_spans(size_t count, size_t size, size_t pitch)
{
    span_count = count;
    spans = must_calloc(count, sizeof *spans);
    for (size_t i = 0; i < count; i++)
        spans[i] = (struct evgpu_span){i * size, i * pitch, size};
    host = scene_host_buf(PINNED, count * pitch);
    device = scene_device_buf(count * size);
    work_pattern(evgpu_buf_data(host), (uint32_t)(count * pitch / sizeof(uint32_t)));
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

/* Uploads depth tiny spans in a random order, so that checking them is what takes the time. Each
 * counts as a chain. The order is new each time, or a short list's would be learned by the
 * processor's branch predictor. */
static void shuffle_and_upload(void)
{
    for (size_t i = span_count; i > 1; i--) {
        struct evgpu_span *other = &spans[(size_t)lrand48() % i], last = spans[i - 1];

        spans[i - 1] = *other;
        *other = last;
    }
    upload();
}

void list_run(const struct trial *trial, double *figures)
{
    scene_open(trial, figures);
    open_spans(trial->depth, SPAN_BYTES, 2 * SPAN_BYTES);
    scene_repeat(shuffle_and_upload, trial->depth);
    check_and_close();
}
