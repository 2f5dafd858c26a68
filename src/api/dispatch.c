/* One turn of the loop: take in what the other threads have published, move chains along, run
 * callbacks, and stop in time. */
#include "api/api.h"

#include "base/clock.h"

/* Reading the clock and waking a submitter each cost as much as a light callback does, so they are
 * done once for a batch. The batch is one item until items have proved light. */
#define LARGEST_BATCH 64
#define LIGHT_BATCH (16 * MICROSECOND)
/* While there is work in hand. Each look takes cache lines from the threads that publish. */
#define NEWS_INTERVAL (16 * MICROSECOND)

static bool has_work(const struct evgpu *gpu)
{
    return gpu->first_due || !list_empty(&gpu->woken);
}

static bool has_news(void *arg)
{
    struct evgpu *gpu = arg;

    return evg_streams_have_news(gpu) || mailbox_has_mail(&gpu->mailbox) ||
           atomic_load(&gpu->alarm_rang);
}

static bool in_flight(const struct evgpu *gpu)
{
    return !list_empty(&gpu->busy_streams) || gpu->host_steps;
}

/* Timeouts last: work that has ended in time is not to be failed because the loop was late. */
static void take_news(struct evgpu *gpu)
{
    if (mailbox_has_mail(&gpu->mailbox))
        mailbox_open_all(&gpu->mailbox);
    evg_collect(gpu);
    if (UNLIKELY(atomic_load(&gpu->alarm_rang)))
        evg_timeouts_expire(gpu);
}

/* False in the child of a callback that has forked. */
static bool do_batch(struct evgpu *gpu, unsigned size)
{
    while (size--) {
        if (!list_empty(&gpu->woken)) {
            advance_first(&gpu->woken);
        } else if (gpu->first_due) {
            struct op *op = op_take_due(gpu);

            op->type->deliver(gpu, op);
            if (UNLIKELY(forked(&gpu->fork)))
                return false;
        } else {
            break;
        }
    }
    return true;
}

/* Returns whether it stopped with something left to do. */
static bool work_until(struct evgpu *gpu, uint64_t deadline)
{
    unsigned batch = 1;

    for (uint64_t news_due = 0;;) {
        uint64_t before = gpu->now;

        if (before >= news_due || !has_work(gpu)) {
            take_news(gpu);
            news_due = before + NEWS_INTERVAL;
        }
        if (!do_batch(gpu, batch))
            return false;
        gpu->now = clock_now();

        bool light = gpu->now - before <= LIGHT_BATCH, late = gpu->now >= deadline;

        evg_flush(gpu, light && !late && has_work(gpu));
        if (late)
            return has_work(gpu) || has_news(gpu);
        batch = light ? (unsigned)min_u64(2 * (uint64_t)batch, LARGEST_BATCH) : batch / 4 + 1;
        if (has_work(gpu) || has_news(gpu))
            continue;
        if (!in_flight(gpu) || !evg_spin(&gpu->spinner, has_news, gpu))
            return false;
    }
}

int evg_run(struct evgpu *gpu)
{
    struct doorbell *bell = &gpu->mailbox.bell;

    gpu->dispatching = true;
    gpu->submitted = false;
    gpu->callbacks = 0;
    doorbell_disarm(bell);
    gpu->now = clock_now();

    bool unfinished = work_until(gpu, gpu->now + gpu->dispatch_time);

    gpu->dispatching = false;
    if (UNLIKELY(forked(&gpu->fork)))
        return evg_refuse_closed(gpu); /* the descriptor is the parent's too */
    /* Going round through the poller gives sockets and timers their turn. */
    if (unfinished || (gpu->policy.mode == EVGPU_WAIT_SPIN && in_flight(gpu))) {
        evg_doorbell_write(bell);
    } else {
        evg_timeouts_rest(gpu);
        evg_doorbell_arm(bell);
        if (has_news(gpu))
            doorbell_ring(bell);
    }
    evg_tell_state(gpu);
    return gpu->callbacks;
}
