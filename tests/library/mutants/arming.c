/* News that comes between the loop's last look and its arming of the doorbell rings nothing, so
 * the loop has to look again. The gap is nanoseconds wide but for the read() that quiets the
 * descriptor; this program replaces that call, to have an offload end exactly there. */
#include <sys/uio.h>

#include "support/harness.h"

static _Thread_local struct gate *ends_in_the_gap, *next_on_the_worker;

/* Under another name, because a fortified build defines read() inline. */
__attribute__((visibility("default"))) ssize_t read_in_the_gap(int fd, void *bytes,
                                                               size_t size) __asm__("read");

ssize_t read_in_the_gap(int fd, void *bytes, size_t size)
{
    if (ends_in_the_gap && fd == evgpu_fd(gpu)) {
        gate_open(ends_in_the_gap);
        ends_in_the_gap = NULL;
        WAIT_UNTIL(gate_entered(next_on_the_worker));
    }
    return readv(fd, &(struct iovec){bytes, size}, 1);
}

TEST_BARE(doorbell, rings_for_news_that_came_just_before_it_was_armed)
{
    struct gate *first = gate_new(), *second = gate_new();

    fixture_open(OPTS(.wait = EVGPU_WAIT_SLEEP, .worker_threads = 1), NULL);
    struct outcome *done = submit(step_host_gate(chain_new(), first));
    submit(step_host_gate(chain_new(), second));
    reach(first);

    ends_in_the_gap = first;
    next_on_the_worker = second;
    gives(evgpu_dispatch(gpu), 0);
    cr_assert_null(ends_in_the_gap, "the dispatch did not read its descriptor");
    cr_assert(readable(evgpu_fd(gpu), 0), "the wake-up was lost");
    succeeds(done);
}
