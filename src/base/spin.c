/* Adaptive spinning. Runs on the thread that waits. */
#include "base/spin.h"

#include "base/clock.h"

#include <sched.h>

#define SPIN_LIMIT (30 * MICROSECOND) /* about twice what a sleep and a wake-up cost */
#define PROBE_LIMIT (120 * MICROSECOND)
#define PREEMPTED (100 * MICROSECOND) /* a gap this long means that another thread had the core */
#define LONGEST_RETREAT (100 * MILLISECOND)
#define MAX_SKIPS 511

static void relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static bool poll_until(uint64_t *now, uint64_t end, bool (*ready)(void *), void *arg)
{
    do {
        if (ready(arg))
            return true;
        relax();
        *now = clock_now();
    } while (*now < end);
    return false;
}

static bool spin_always(bool (*ready)(void *), void *arg)
{
    uint64_t now = clock_now();

    if (poll_until(&now, now + SPIN_LIMIT / 4, ready, arg))
        return true;
    sched_yield(); /* the thread that we wait for may need this core */
    return poll_until(&now, now + SPIN_LIMIT, ready, arg);
}

static bool take_core(struct spinner *spinner)
{
    struct spin_policy *policy = spinner->policy;

    if (spinner->uncounted ||
        atomic_fetch_add_explicit(&policy->spinning, 1, memory_order_relaxed) + 1 < policy->cores)
        return true;
    atomic_fetch_sub_explicit(&policy->spinning, 1, memory_order_relaxed);
    return false;
}

/* Once two threads have both stopped spinning, each waits for the other to wake up, which may take
 * longer than a spin. So the first spin after a pause is a long one. If that succeeds, the thread
 * raises invitations, and the others try again too. */
static bool spin_adaptively(struct spinner *spinner, bool (*ready)(void *), void *arg)
{
    struct spin_policy *policy = spinner->policy;
    unsigned invitations = atomic_load_explicit(&policy->invitations, memory_order_relaxed);

    if (spinner->skip && spinner->invitations == invitations) {
        spinner->skip--;
        return false;
    }

    bool probing = spinner->missed && !spinner->skip;
    uint64_t start = clock_now(), now = start,
             limit = (probing ? PROBE_LIMIT : SPIN_LIMIT) + spinner->patience;

    spinner->invitations = invitations;
    if (start < spinner->resume_at || !take_core(spinner))
        return false;
    spinner->missed = !poll_until(&now, start + limit, ready, arg);
    if (!spinner->uncounted)
        atomic_fetch_sub_explicit(&policy->spinning, 1, memory_order_relaxed);
    if (spinner->missed) {
        spinner->skip = spinner->penalty;
        spinner->penalty = (uint32_t)min_u64(2 * spinner->penalty + 1, MAX_SKIPS);
        if (now - start > limit + PREEMPTED)
            spinner->resume_at = now + min_u64(16 * (now - start), LONGEST_RETREAT);
        return false;
    }
    spinner->skip = 0;
    if (probing)
        spinner->invitations =
            atomic_fetch_add_explicit(&policy->invitations, 1, memory_order_relaxed) + 1;
    else
        spinner->penalty -= (spinner->penalty + 7) / 8;
    return true;
}

bool evg_spin(struct spinner *spinner, bool (*ready)(void *arg), void *arg)
{
    const struct spin_policy *policy = spinner->policy;

    if (policy->mode == EVGPU_WAIT_SPIN)
        return spin_always(ready, arg);
    if (policy->mode == EVGPU_WAIT_SLEEP || policy->cores < 2)
        return false;
    return spin_adaptively(spinner, ready, arg);
}
