/* The futex calls behind an eventcount. Any thread. */
#include "base/eventcount.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

void evg_eventcount_wait(struct eventcount *count, unsigned ticket)
{
    syscall(SYS_futex, &count->word, FUTEX_WAIT_PRIVATE, ticket, NULL, NULL, 0);
}

void evg_eventcount_wake_sleepers(struct eventcount *count, unsigned seen)
{
    /* If this compare-and-swap fails, another publisher is making the futex call. */
    if (atomic_compare_exchange_strong(&count->word, &seen, seen + 1))
        syscall(SYS_futex, &count->word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}
