/* A dispatch takes in what the other threads have published, moves chains along, and runs
 * callbacks. Each of those gets a bounded turn and resumes where it stopped, so however much has
 * become due at once, none starves another and the dispatch ends in time. */
#include "api/dispatch.h"

#include "loop/timeout.h"
#include "sched/advance.h"
#include "sched/collect.h"
#include "sched/hand_over.h"

/* Reading the clock costs a third of a cheap callback. So while callbacks are cheap it is read only
 * after this many, and this many can overrun the time limit. */
#define CLOCK_STRIDE 4
#define LIGHT_STRIDE (4 * MICROSECOND)
/* How often a busy dispatch checks for completions and mail. Each check takes cache lines from the
 * threads that publish those. */
#define NEWS_INTERVAL (16 * MICROSECOND)
/* How often a busy dispatch flushes steps to the submitters. Each flush may cost a wake-up, and on
 * a GPU an event. */
#define FLUSH_INTERVAL (32 * MICROSECOND)

static bool has_work(const struct evgpu *gpu)
{
    return loop_has_due(&gpu->loop) || has_woken(gpu) || gpu->schedule.may_refill;
}

static bool has_news(void *arg)
{
    struct evgpu *gpu = arg;

    return evg_streams_have_news(gpu) || mailbox_has_mail(&gpu->loop.mailbox) ||
           atomic_load(&gpu->loop.timeouts.rang);
}

static bool in_flight(const struct evgpu *gpu)
{
    return !list_empty(&gpu->schedule.busy_streams) || gpu->schedule.worker_steps;
}

/* Takes in mail, completions and timeouts, and returns whether any are left. A timeout waits until
 * the completions before its deadline have been taken in: work that ended in time must not fail
 * because the loop was late. */
static bool take_news(struct evgpu *gpu)
{
    struct loop *loop = &gpu->loop;
    struct mailbox *box = &loop->mailbox;
    bool had_batch = mailbox_has_batch(box);

    if (mailbox_has_mail(box))
        mailbox_open(box, TURN_UNITS, loop->now);

    uint64_t heard_until = evg_collect(gpu);

    if (UNLIKELY(had_batch || mailbox_has_batch(box)))
        heard_until =
            min_u64(heard_until, mailbox_has_batch(box) ? box->heard_until : box->taken_at);
    if (LIKELY(!atomic_load(&loop->timeouts.rang)))
        return heard_until != NEVER;
    evg_timeouts_expire(loop, heard_until);
    return true;
}

/* One turn of callbacks, which ends early at a slow one or at the deadline. *stride is how many to
 * run before reading the clock. Returns false in the child, if a callback has forked. */
static bool run_callbacks(struct loop *loop, unsigned *stride, uint64_t deadline)
{
    for (unsigned done = 0;;) {
        uint64_t before = loop->now;

        for (unsigned i = 0; i < *stride && loop_has_due(loop); i++, done++) {
            struct op *op = op_take_due(loop);

            op->type->deliver(loop, op);
            if (UNLIKELY(forked(&loop->fork)))
                return false;
        }
        loop->now = clock_now();

        bool light = loop->now - before <= LIGHT_STRIDE;

        *stride = light ? CLOCK_STRIDE : 1;
        if (!light || done >= TURN_UNITS || loop->now >= deadline || !loop_has_due(loop))
            return true;
    }
}

/* Returns whether it stopped with something left to do. */
static bool work_until(struct evgpu *gpu, uint64_t deadline)
{
    struct loop *loop = &gpu->loop;
    unsigned stride = 1;
    bool backlog = false;

    for (uint64_t news_due = 0, flushed_at = loop->now;;) {
        if (loop->now >= news_due || backlog || !has_work(gpu)) {
            backlog = take_news(gpu);
            news_due = loop->now + NEWS_INTERVAL;
        }
        if (has_woken(gpu))
            evg_advance_woken(gpu);
        if (gpu->schedule.may_refill)
            evg_refill(gpu);
        if (!run_callbacks(loop, &stride, deadline))
            return false;
        /* A chain that a done has submitted may have been waiting for that done to return. */
        if (has_woken(gpu))
            evg_advance_woken(gpu);

        bool late = loop->now >= deadline, more = backlog || has_work(gpu);

        if (late || !more || loop->now >= flushed_at + FLUSH_INTERVAL) {
            evg_flush(gpu);
            flushed_at = loop->now;
        }
        if (late)
            return more || has_news(gpu);
        if (more || has_news(gpu))
            continue;
        if (!in_flight(gpu) || !evg_spin(&gpu->spinner, has_news, gpu))
            return false;
    }
}

int evg_dispatch(struct evgpu *gpu)
{
    struct loop *loop = &gpu->loop;
    struct doorbell *bell = &loop->mailbox.bell;

    loop->dispatching = true;
    loop->callbacks = 0;
    doorbell_disarm(bell);
    loop->now = clock_now();

    bool unfinished = work_until(gpu, loop->now + gpu->dispatch_time);

    loop->dispatching = false;
    if (UNLIKELY(forked(&loop->fork)))
        return evg_refuse_closed(loop); /* the eventfd is the parent's too, so leave it alone */
    /* Returning to the event loop with the eventfd readable gives sockets and timers their turn. */
    if (unfinished || (gpu->policy.mode == EVGPU_WAIT_SPIN && in_flight(gpu))) {
        evg_doorbell_write(bell);
    } else {
        evg_timeouts_rest(loop);
        evg_doorbell_arm(bell);
        if (has_news(gpu))
            doorbell_ring(bell);
    }
    evg_tell_state(loop);
    return loop->callbacks;
}
