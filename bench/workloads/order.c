/* Scenarios of who goes first when there is more work than the device can take. */
#include "peers/catalog.h"
#include "workloads/scene.h"

#include <math.h>
#include <unistd.h>

/* ---- Long chains with a deadline ---- */

/* By hand, chains end in pairs. The deadline falls half way between the third and the fourth. */
enum { BURST = 16, AT_A_TIME = 2, CALIBRATIONS = 3 };
#define DEADLINE_IN_PAIRS 3.5

static struct evgpu_chain *long_chain(void)
{
    struct evgpu_chain *chain = scene_chain();

    for (unsigned i = 0; i < scene.trial->steps; i++)
        session_sleep(&scene.session, chain, scene.trial->kernel_us);
    return chain;
}

static uint64_t time_pair(void)
{
    uint64_t start = now_ns();

    for (int i = 0; i < AT_A_TIME; i++)
        scene_submit(long_chain());
    scene_drain();
    return now_ns() - start;
}

static void run_burst(uint64_t allowed_ns, unsigned at_a_time)
{
    uint64_t deadline = now_ns() + allowed_ns;

    for (int i = 0; i < BURST; i++) {
        uint64_t now;

        while (scene.in_flight >= at_a_time)
            scene_turn(true);
        now = now_ns();
        if (now < deadline)
            scene_check(evgpu_set_timeout(scene.session.gpu, scene_submit(long_chain()),
                                          (deadline - now) / 1000 + 1));
    }
    scene_drain();
}

/* A burst of long chains arrives with one deadline. IN_TIME is how many of a burst meet it. */
void deadline_run(const struct trial *trial, double *figures)
{
    bool by_hand = trial->peer == &peers[PEER_BY_HAND];
    double pair_ns = INFINITY;
    uint64_t end;
    unsigned bursts = 0;

    scene_open(trial, figures);
    scene.expected = EVGPU_ETIMEDOUT;
    for (int i = 0; i < CALIBRATIONS; i++)
        pair_ns = fmin(pair_ns, (double)time_pair());
    scene.succeeded = 0;
    end = now_ns() + ns_of(trial->seconds);
    do {
        run_burst((uint64_t)(DEADLINE_IN_PAIRS * pair_ns), by_hand ? AT_A_TIME : BURST);
        bursts++;
    } while (now_ns() < end);
    figures[IN_TIME] = (double)scene.succeeded / bursts;
    scene_close();
}

/* ---- An urgent request behind a flood ---- */

/* Each kind of flood keeps one queue full: the workers', the compute streams' or staging's. */
enum { OFFLOADS, LAUNCHES, UPLOADS, FLOOD_KINDS };
enum { URGENT = 100, URGENT_BYTES = 128 * KIB, PIECES_IN_FLIGHT = 2, LONE_UPLOADS = 5 };

struct flooder {
    unsigned kind;
    struct evgpu_buf *target;
};

static struct evgpu_buf *pageable, *urgent_target, *urgent_reply;
static bool flooding;

static int nap(void *const *args, void *arg)
{
    (void)arg;
    return *(const uint32_t *)args[0] ? usleep(*(const uint32_t *)args[0]) : 0;
}

static void flood(int status, void *arg)
{
    const struct flooder *flooder = arg;
    struct evgpu_chain *chain;

    scene_check(status);
    if (!flooding)
        return;
    chain = scene_chain();
    if (flooder->kind == OFFLOADS)
        evgpu_offload(chain, &EVGPU_VALUE(scene.trial->kernel_us), 1, nap, NULL);
    else if (flooder->kind == LAUNCHES)
        session_sleep(&scene.session, chain, scene.trial->kernel_us);
    else
        evgpu_copy(chain, flooder->target, pageable);
    scene_check(evgpu_submit(chain, flood, arg));
}

/* The pause keeps requests from falling in step with the flood. */
static void time_requests(struct histogram *latency)
{
    uint64_t end = now_ns() + ns_of(scene.trial->seconds / 2);

    do {
        struct evgpu_chain *chain;

        scene_pause(drand48() * scene.trial->kernel_us / 1e6);
        chain = scene_chain();
        evgpu_chain_set_priority(chain, URGENT);
        evgpu_offload(chain, &EVGPU_VALUE((uint32_t){0}), 1, nap, NULL);
        evgpu_copy_range(chain, urgent_target, 0, pageable, 0, URGENT_BYTES);
        session_launch(&scene.session, chain);
        evgpu_copy_range(chain, urgent_reply, 0, urgent_target, 0, evgpu_buf_size(urgent_reply));
        histogram_add(latency, scene_time(chain));
    } while (now_ns() < end);
}

/* A request of an offload, an upload, a launch and a download, alone and behind depth chains of
 * each kind. The work that can have begun is one offload, one kernel and two uploads of the flood.
 * SHARE_OF_ALLOWED is the p99 behind the flood, over that work plus the p99 alone. */
void urgent_run(const struct trial *trial, double *figures)
{
    struct flooder *flooders = must_calloc(trial->depth, FLOOD_KINDS * sizeof *flooders);
    static struct histogram alone, behind, upload;
    double begun_us;

    scene_open(trial, figures);
    pageable = scene_host_buf(PAGEABLE, trial->size);
    urgent_target = scene_device_buf(trial->size);
    urgent_reply = scene_host_buf(PINNED, 4 * KIB);
    for (int i = 0; i < LONE_UPLOADS; i++)
        histogram_add(&upload, scene_time(scene_copy(urgent_target, pageable)));
    scene_time(scene_copy(urgent_reply, scene_device_buf(4 * KIB)));
    begun_us = 2.0 * trial->kernel_us + PIECES_IN_FLIGHT * histogram_us(&upload, 0.5);
    time_requests(&alone);

    flooding = true;
    for (unsigned i = 0; i < trial->depth * FLOOD_KINDS; i++) {
        flooders[i].kind = i % FLOOD_KINDS;
        if (flooders[i].kind == UPLOADS)
            flooders[i].target = scene_device_buf(trial->size);
        flood(0, &flooders[i]);
    }
    scene_pause(trial->warmup);
    time_requests(&behind);
    flooding = false;

    figures[P50] = histogram_us(&behind, 0.5);
    figures[P99] = histogram_us(&behind, 0.99);
    figures[SHARE_OF_ALLOWED] = figures[P99] / (histogram_us(&alone, 0.99) + begun_us);
    scene_close();
    free(flooders);
}
