/* Scenarios of how evgpu treats the loop: with far too much to do, and with nothing. */
#include "measure/stand_in.h"
#include "workloads/scene.h"

#include <event2/event.h>
#include <math.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

enum { QUIET_US = 20000 };

static sem_t gate;
static atomic_uint offloads_run;

static int wait_at_gate(void *const *args, void *arg)
{
    (void)args, (void)arg;
    return sem_wait(&gate);
}

static int count_offload(void *const *args, void *arg)
{
    (void)args, (void)arg;
    atomic_fetch_add_explicit(&offloads_run, 1, memory_order_relaxed);
    return 0;
}

static int fault(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    (void)grid, (void)block, (void)args;
    return 1;
}

static void add_fault(struct evgpu_chain *chain, struct evgpu_buf *awaited)
{
    static const struct evgpu_kernel_desc kernel = {.name = "fault", .cpu = fault};
    struct evgpu_module_desc desc = {.size = sizeof desc, .kernel_count = 1, .kernels = &kernel};
    struct evgpu_module *module = NULL;

    scene_check(evgpu_module_load(scene.session.dev, &desc, &module));
    scene.session.launches++;
    evgpu_launch(chain, evgpu_module_kernel(module, kernel.name), &scene.session.grid,
                 &EVGPU_OUT(awaited), 1);
}

static void submit_gate(struct evgpu_buf *awaited)
{
    struct evgpu_chain *chain = scene_chain();

    if (sem_init(&gate, 0, 0))
        trial_fail("cannot make a semaphore");
    evgpu_offload(chain, &EVGPU_OUT(awaited), 1, wait_at_gate, NULL);
    if (scene.trial->way == BARRIER_LIFTS)
        evgpu_chain_set_flags(chain, EVGPU_CHAIN_BEFORE_ALL);
    if (scene.trial->way == DEVICE_IS_LOST)
        add_fault(chain, awaited);
    scene_submit(chain);
}

static void submit_waiter(struct evgpu_buf *awaited)
{
    struct evgpu_arg use = EVGPU_RANGE(EVGPU_ARG_READ | EVGPU_ARG_HIDDEN, awaited, 0, EVGPU_TO_END);
    struct evgpu_chain *chain = scene_chain();
    evgpu_id id;

    if (scene.trial->way == OFFLOADS_END) {
        evgpu_offload(chain, NULL, 0, count_offload, NULL);
    } else {
        scene.session.launches++;
        evgpu_launch(chain, scene.session.kernels[KERNEL_EMPTY], &scene.session.grid, &use, 1);
    }
    id = scene_submit(chain);
    if (scene.trial->way == TIME_RUNS_OUT)
        scene_check(evgpu_set_timeout(scene.session.gpu, id, 1));
}

static void stay_away_while_offloads_run(void)
{
    unsigned seen;

    do {
        seen = atomic_load(&offloads_run);
        usleep(QUIET_US);
    } while (seen != atomic_load(&offloads_run));
}

static void time_turn(struct histogram *turns)
{
    uint64_t before = thread_cpu_ns();

    scene_turn(true);
    histogram_add(turns, thread_cpu_ns() - before);
}

/* Depth chains become due at once. DISPATCH_P999 is the loop thread's processor time for one turn
 * from then on, and STALL_WORST the most. */
void all_due_run(const struct trial *trial, double *figures)
{
    static struct histogram turns;
    struct evgpu_buf *awaited;
    struct reading start;

    scene_open(trial, figures);
    scene.expected = trial->way == TIME_RUNS_OUT    ? EVGPU_ETIMEDOUT
                     : trial->way == DEVICE_IS_LOST ? EVGPU_ELOST
                                                    : 0;
    awaited = scene_device_buf(sizeof(uint32_t));
    submit_gate(awaited);
    for (unsigned i = 0; i < trial->depth; i++)
        submit_waiter(awaited);

    start = meter_read();
    while (trial->way == TIME_RUNS_OUT && scene.in_flight > 1)
        time_turn(&turns);
    sem_post(&gate);
    if (trial->way == OFFLOADS_END)
        stay_away_while_offloads_run();
    while (evgpu_pending(scene.session.gpu) > 0)
        time_turn(&turns);
    meter_report(&start, trial->depth, figures);
    figures[DISPATCH_P999] = histogram_us(&turns, 0.999);
    figures[STALL_WORST] = histogram_us(&turns, 1);
    if (scene.expected && scene.succeeded > 1)
        trial_fail("wrong result: chains succeeded that should have failed");
    scene_close();
}

static void on_lost(int status, void *base)
{
    if (status == EVGPU_ELOST)
        event_base_loopbreak(base);
}

/* On a base with no other event, the loop must end though the handle is attached. Then the
 * stand-in faults, and NOTICE_MS is how long a running loop takes to hear, or infinity. */
void idle_loss_run(const struct trial *trial, double *figures)
{
    struct timeval limit = {(time_t)trial->seconds, (suseconds_t)(fmod(trial->seconds, 1) * 1e6)};
    struct loop *loop = loop_new(NULL, trial);
    struct session session;
    uint64_t start;

    session_open(&session, trial, loop);
    evgpu_device_on_lost(session.dev, on_lost, loop->native);
    if (event_base_dispatch(loop->native) != 1)
        trial_fail("wrong result: an idle loop did not end for want of events");
    start = now_ns();
    stand_in_set("fault=all");
    event_base_loopexit(loop->native, &limit);
    event_base_dispatch(loop->native);
    figures[NOTICE_MS] =
        event_base_got_break(loop->native) ? (double)(now_ns() - start) / 1e6 : INFINITY;
    session_close(&session);
    loop_free(loop);
}
