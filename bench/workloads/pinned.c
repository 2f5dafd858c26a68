/* A server's pinned buffers, from the jemalloc arena or from the range allocator. Each request has
 * two, of a random size. Its reply then waits for a slow client: it takes the place of one of steps
 * earlier replies, chosen at random. */
#include "measure/interpose.h"
#include "workloads/scene.h"

#include <math.h>
#include <string.h>

enum { SMALLEST = 64, OCTAVES = 9, WARM_UP_TURNOVERS = 3 };

struct request {
    struct evgpu_buf *reply;
    uint64_t started;
    uint32_t number;
};

static struct evgpu_buf **replies;
static struct histogram latency;
static unsigned short seed[3];
static uint64_t served;
static bool serving;

/* From 64 bytes to 32 KiB, and as often in each octave. */
static size_t draw_size(void)
{
    return sizeof(uint32_t) * (size_t)(exp2(OCTAVES * erand48(seed)) * SMALLEST / sizeof(uint32_t));
}

static void keep(struct evgpu_buf *reply)
{
    struct evgpu_buf **place = &replies[(size_t)nrand48(seed) % scene.trial->steps];

    evgpu_buf_unref(*place);
    *place = reply;
    served++;
}

static void on_done(int status, void *arg);

static void start(struct request *request)
{
    struct trial work = {.workload = TRANSFER, .size = draw_size()};
    struct evgpu_chain *chain = scene_chain();
    struct evgpu_buf *body = evgpu_scratch(chain, EVGPU_BUF_HOST, work.size);

    if (!body)
        scene_check(evgpu_submit(chain, NULL, NULL));
    *request = (struct request){session_buf(&scene.session, EVGPU_BUF_HOST, work.size), now_ns(),
                                (uint32_t)served};
    *(uint32_t *)evgpu_buf_data(body) = request->number;
    scene.session.grid = work_grid(&work);
    session_transfer(&scene.session, chain, request->reply, body);
    scene_check(evgpu_submit(chain, on_done, request));
}

static void on_done(int status, void *arg)
{
    struct request *request = arg;

    scene_check(status);
    if (*(uint32_t *)evgpu_buf_data(request->reply) != MIX(request->number))
        trial_fail("wrong result: a request's download does not match its upload");
    histogram_add(&latency, now_ns() - request->started);
    keep(request->reply);
    if (serving)
        start(request);
}

/* With no requests in flight, only their buffers are taken and given back. */
static void serve_some(void)
{
    if (scene.trial->depth) {
        scene_turn(true);
        return;
    }
    for (int i = 0; i < 100; i++) {
        size_t size = draw_size();
        struct evgpu_buf *body = session_buf(&scene.session, EVGPU_BUF_HOST, size);

        keep(session_buf(&scene.session, EVGPU_BUF_HOST, size));
        evgpu_buf_unref(body);
    }
    scene_turn(false);
}

static void open_with_allocator(const struct trial *trial, double *figures)
{
    if (!interpose_has_jemalloc())
        trial_unavailable("this build is not linked with jemalloc");
    if (trial->way == RANGE_ALLOCATOR)
        interpose_hide_jemalloc();
    scene_open(trial, figures);

    const char *description = evgpu_device_describe(scene.session.dev);

    if (trial->way == JEMALLOC_ARENA && !strstr(description, "host pool: jemalloc"))
        trial_unavailable("the pool needs jemalloc 5.3 or later");
    if (trial->way == RANGE_ALLOCATOR && !strstr(description, "host pool: range allocator"))
        trial_fail("jemalloc could not be hidden from the pool");
}

/* POOLED_MIB is the pinned memory that the pool has at the end. */
void pinned_run(const struct trial *trial, double *figures)
{
    struct request *requests = must_calloc(trial->depth + 1, sizeof *requests);

    open_with_allocator(trial, figures);
    replies = must_calloc(trial->steps, sizeof(struct evgpu_buf *));
    serving = true;
    for (unsigned i = 0; i < trial->depth; i++)
        start(&requests[i]);
    while (served < (uint64_t)WARM_UP_TURNOVERS * trial->steps)
        serve_some();

    struct reading from = meter_read();
    uint64_t before = served, end = now_ns() + ns_of(trial->seconds);

    memset(&latency, 0, sizeof latency);
    while (served == before || now_ns() < end)
        serve_some();
    meter_report(&from, served - before, figures);
    if (latency.count) {
        figures[P50] = histogram_us(&latency, 0.5);
        figures[P99] = histogram_us(&latency, 0.99);
    }
    figures[POOLED_MIB] = (double)session_stats(&scene.session).host_pooled / MIB;

    serving = false;
    scene_drain();
    for (unsigned i = 0; i < trial->steps; i++)
        evgpu_buf_unref(replies[i]);
    free(replies);
    free(requests);
    scene_close();
}
