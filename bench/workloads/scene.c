/* Opens a scene, submits its chains and runs its loop. */
#include "workloads/scene.h"

#include <event2/event.h>
#include <inttypes.h>

enum { PAGE_WORDS = 1024 };

struct scene scene;

static void on_timer(void *unused)
{
    (void)unused;
    timer_set(scene.timer, 0);
    scene.timer_rang = true;
}

void scene_open(const struct trial *trial, double *figures)
{
    scene = (struct scene){.trial = trial, .figures = figures, .loop = loop_new(NULL, trial)};
    scene.timer = loop_timer(scene.loop, on_timer, NULL);
    session_open(&scene.session, trial, scene.loop);
}

void scene_close(void)
{
    uint32_t counted = 0;

    scene_drain();
    if (scene.session.counter) {
        session_fetch(&scene.session, scene.session.counter, &counted);
        if (counted != (uint32_t)scene.session.launches)
            trial_fail("wrong result: the buffer counts %" PRIu32 " launches of %" PRIu64, counted,
                       scene.session.launches);
    }
    while (scene.buf_count)
        evgpu.buf_unref(scene.bufs[--scene.buf_count]);
    free(scene.bufs);
    scene.session.may_skip |= scene.expected != 0;
    session_close(&scene.session);
    loop_free(scene.loop);
}

struct evgpu_buf *scene_keep(struct evgpu_buf *buf)
{
    struct evgpu_buf **bufs = reallocarray(scene.bufs, scene.buf_count + 1, sizeof *bufs);

    if (!bufs)
        trial_fail("out of memory");
    scene.bufs = bufs;
    return bufs[scene.buf_count++] = buf;
}

struct evgpu_buf *scene_device_buf(size_t size)
{
    return scene_keep(session_buf(&scene.session, EVGPU_BUF_DEVICE, size));
}

struct evgpu_buf *scene_host_buf(enum memory kind, size_t size)
{
    return scene_keep(session_host_buf(&scene.session, kind, size));
}

struct evgpu_chain *scene_copy(struct evgpu_buf *dst, struct evgpu_buf *src)
{
    struct evgpu_chain *chain = scene_chain();

    evgpu.copy(chain, dst, src);
    return chain;
}

struct evgpu_chain *scene_launch(void)
{
    struct evgpu_chain *chain = scene_chain();

    session_launch(&scene.session, chain);
    return chain;
}

static void on_done(int status, void *ended_at)
{
    if (status != scene.expected)
        scene_check(status);
    scene.in_flight--;
    scene.succeeded += status == 0;
    if (ended_at)
        *(uint64_t *)ended_at = now_ns();
}

static evgpu_id submit(struct evgpu_chain *chain, uint64_t *ended_at)
{
    evgpu_id id = evgpu.submit(chain, on_done, ended_at);

    scene_check(id);
    scene.in_flight++;
    return id;
}

evgpu_id scene_submit(struct evgpu_chain *chain)
{
    return submit(chain, NULL);
}

uint64_t scene_time(struct evgpu_chain *chain)
{
    uint64_t start = now_ns();
    uint64_t ended_at = 0;

    submit(chain, &ended_at);
    while (!ended_at)
        scene_turn(true);
    return ended_at - start;
}

void scene_turn(bool may_sleep)
{
    if (event_base_loop(scene.loop->native, EVLOOP_ONCE | (may_sleep ? 0 : EVLOOP_NONBLOCK)))
        trial_fail("the event loop ended early");
}

void scene_drain(void)
{
    while (evgpu.pending(scene.session.gpu) > 0)
        scene_turn(true);
}

void scene_pause(double seconds)
{
    scene.timer_rang = false;
    timer_set(scene.timer, now_ns() + ns_of(seconds));
    while (!scene.timer_rang)
        scene_turn(true);
}

void scene_repeat(void (*pass)(void), uint64_t chains)
{
    static struct histogram latency;
    struct reading start;
    uint64_t now, end;

    pass();
    start = meter_read();
    now = now_ns();
    end = now + ns_of(scene.trial->seconds);
    do {
        uint64_t before = now;

        pass();
        now = now_ns();
        histogram_add(&latency, now - before);
    } while (now < end);
    meter_report(&start, latency.count * chains, scene.figures);
    scene.figures[P50] = histogram_us(&latency, 0.5);
    scene.figures[P99] = histogram_us(&latency, 0.99);
}

void stamp_pages(void *memory, size_t size, uint32_t seed)
{
    for (size_t i = 0; i < size / sizeof seed; i += PAGE_WORDS)
        ((uint32_t *)memory)[i] = seed + (uint32_t)i;
}

void check_pages(const void *memory, size_t size, uint32_t seed)
{
    for (size_t i = 0; i < size / sizeof seed; i += PAGE_WORDS)
        if (((const uint32_t *)memory)[i] != seed + (uint32_t)i)
            trial_fail("wrong result: byte %zu is not what was sent", i * sizeof seed);
}
