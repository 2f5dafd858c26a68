/* Scenarios of who goes first when there is more work than the device can take. */
#include "peers/catalog.h"
#include "workloads/scene.h"

#include <math.h>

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
