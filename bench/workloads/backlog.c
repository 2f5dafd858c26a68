/* Scenarios of one-step chains: with no harness, with a deep backlog, and with nothing to do. */
#include "workloads/scene.h"

#include <inttypes.h>

enum { BURST_CHAINS = 20000, BURST_DEPTH = 16 };

static uint64_t left_to_submit, ended;

static void resubmit(int status, void *unused)
{
    (void)unused;
    scene_check(status);
    ended++;
    if (left_to_submit) {
        left_to_submit--;
        scene_check(evgpu_submit(scene_launch(), resubmit, NULL));
    }
}

static void start_chains(unsigned depth, uint64_t more)
{
    left_to_submit = more;
    for (unsigned i = 0; i < depth; i++)
        scene_check(evgpu_submit(scene_launch(), resubmit, NULL));
}

/* Empty launches that resubmit from their callbacks, as libuv_bare_run() has libuv's do. */
void bare_run(const struct trial *trial, double *figures)
{
    struct reading start;

    scene_open(trial, figures);
    start_chains(trial->depth, UINT64_MAX);
    scene_pause(trial->warmup);
    ended = 0;
    start = meter_read();
    scene_pause(trial->seconds);
    meter_report(&start, ended, figures);
    left_to_submit = 0;
    scene_close();
}

static double resident_before;

/* The first backlog shows the memory. */
static void fill_and_drain(void)
{
    start_chains(scene.trial->depth, 0);
    scene_drain();
    if (resident_before > 0)
        scene.figures[BYTES_PER_CHAIN] =
            (peak_resident_bytes() - resident_before) / scene.trial->depth;
    resident_before = 0;
}

/* Submits depth chains before dispatching any, and drains them, over and over. */
void backlog_run(const struct trial *trial, double *figures)
{
    scene_open(trial, figures);
    scene_time(scene_launch());
    resident_before = resident_bytes();
    scene_repeat(fill_and_drain, trial->depth);
    scene_close();
}

/* The processor time that goes by during one sleeping kernel, or with none. A burst comes first,
 * so that whatever spins after quick work is caught doing it. */
void rest_run(const struct trial *trial, double *figures)
{
    uint32_t us = (uint32_t)(trial->seconds * 1e6);
    struct reading start;

    scene_open(trial, figures);
    start_chains(BURST_DEPTH, BURST_CHAINS - BURST_DEPTH);
    scene_drain();

    start = meter_read();
    if (trial->way == SLEEPING) {
        struct evgpu_chain *chain = scene_chain();

        session_sleep(&scene.session, chain, us);
        scene_time(chain);
    } else {
        scene_pause(trial->seconds);
    }
    meter_report(&start, 1, figures);
    if (figures[NS_PER_CHAIN] < us * 990.0)
        trial_fail("wrong result: a sleep of %" PRIu32 " us ended after %.0f", us,
                   figures[NS_PER_CHAIN] / 1e3);
    scene_close();
}
