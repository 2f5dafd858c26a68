/* What evgpu_event_attach() does to the poller, to an idle handle, and in a forked child. */
#include <event2/event.h>
#include <evgpu/libevent.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"
#include "standin/standin.h"

static unsigned epoll_changes;
static struct event_base *base;

/* libevent calls this one. */
int epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event)
{
    epoll_changes++;
    return (int)syscall(SYS_epoll_ctl, epoll, operation, fd, event);
}

static void attach(void)
{
    base = event_base_new();
    gives(evgpu_event_attach(gpu, base), 0);
}

static void free_both(void)
{
    gates_open_all();
    if (gpu)
        free_handle();
    cr_assert_eq(event_base_get_num_events(base, EVENT_BASE_COUNT_ADDED), 0);
    event_base_free(base);
}

static void stop_loop(struct outcome *outcome)
{
    (void)outcome;
    event_base_loopbreak(base);
}

TEST(attachment, a_request_changes_nothing_in_the_poller)
{
    attach();
    cr_assert_gt(epoll_changes, 0, "libevent's calls are not seen");
    epoll_changes = 0;
    for (int i = 0; i < 100; i++) {
        struct outcome *done = submit(step_empty(chain_new()));

        while (!done->calls)
            cr_assert_eq(event_base_loop(base, EVLOOP_ONCE), 0);
    }
    cr_assert_eq(event_base_dispatch(base), 1);
    cr_assert_eq(epoll_changes, 0);
    free_both();
}

static void outlast_the_dispatch(struct outcome *outcome)
{
    (void)outcome;
    readable(-1, 2);
}

TEST_BARE(attachment, a_turn_of_the_loop_has_one_dispatch)
{
    struct outcome *waits[6];

    gives(evgpu_new(OPTS(.dispatch_us = 1), &gpu), 0);
    attach();
    for (size_t i = 0; i < COUNT(waits); i++)
        (waits[i] = when_idle())->then = outlast_the_dispatch;
    for (size_t i = 0; i < COUNT(waits); i++) {
        /* EVLOOP_NONBLOCK alone would go on while anything is ready. */
        while (!waits[i]->calls)
            event_base_loop(base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
        cr_assert(i + 1 == COUNT(waits) || !waits[i + 1]->calls, "callback %zu came early", i + 1);
    }
    free_both();
}

TEST(attachment, the_loss_of_an_idle_device_is_heard_by_a_running_loop)
{
    skip_unless(target_is_standin(), "needs a fault that no chain meets");
    attach();

    struct outcome *lost = on_lost();

    lost->then = stop_loop;
    cr_assert_eq(event_base_dispatch(base), 1, "the notice keeps no loop alive");
    standin()->set("fault=0");
    device_buf(64 * MIB); /* the pool's growth meets the fault */
    cr_assert_eq(evgpu_pending(gpu), 0);
    event_base_loop(base, EVLOOP_NO_EXIT_ON_EMPTY);
    cr_assert(lost->calls == 1 && lost->status == EVGPU_ELOST);
    free_both();
}

TEST(attachment, removing_the_state_hook_ends_it)
{
    attach();

    struct gate *gate = gate_new();
    struct outcome *done = submit(step_gate(chain_new(), gate));

    gives(evgpu_on_state(gpu, NULL, NULL), 0);
    cr_assert_eq(event_base_dispatch(base), 1);
    gate_open(gate);
    WAIT_UNTIL(readable(evgpu_fd(gpu), 0));
    event_base_loop(base, EVLOOP_NONBLOCK | EVLOOP_NO_EXIT_ON_EMPTY | EVLOOP_ONCE);
    cr_assert_eq(done->calls, 0);
    event_base_free(base);

    attach();
    cr_assert_eq(event_base_dispatch(base), 1);
    cr_assert_eq(done->calls, 1);
    free_both();
}

static void remove_hook(struct outcome *outcome)
{
    gives(evgpu_on_state(gpu, NULL, NULL), 0);
    if (outcome->arg)
        gives(evgpu_event_attach(gpu, outcome->arg), 0);
}

TEST(attachment, so_does_removing_it_in_a_callback_which_may_attach_anew)
{
    struct event_base *next = event_base_new();
    struct gate *gate = gate_new();
    struct outcome *slow = submit(step_host_gate(chain_new(), gate)), *quick = submit(chain_new());

    attach();
    quick->then = remove_hook;
    quick->arg = next;
    cr_assert_eq(event_base_dispatch(base), 1);
    cr_assert(quick->calls == 1 && slow->calls == 0);
    event_base_free(base);
    base = next;
    gate_open(gate);
    cr_assert_eq(event_base_dispatch(base), 1);
    cr_assert_eq(slow->calls, 1);
    free_both();
}

/* The child runs body, which says whether all went well, while the parent's chain is pending. */
static void parent_still_hears_after(bool (*body)(void))
{
    struct gate *gate = gate_new();
    struct outcome *done = submit(step_host_gate(chain_new(), gate));
    int status;

    attach();
    reach(gate);

    pid_t child = fork();

    if (child == 0) {
        alarm(40);
        _exit(body() ? 0 : 1);
    }
    cr_assert(waitpid(child, &status, 0) == child && status == 0, "the child ended with %#x",
              status);
    gate_open(gate);
    cr_assert_eq(event_base_dispatch(base), 1);
    cr_assert_eq(done->calls, 1);
    free_both();
}

static bool free_and_then_use_the_base(void)
{
    unsigned before = epoll_changes;

    evgpu_free(gpu);
    return epoll_changes == before && event_reinit(base) == 0 && event_base_dispatch(base) == 1;
}

TEST(attachment, a_forked_child_may_free_the_handle_and_its_loop_then_ends)
{
    parent_still_hears_after(free_and_then_use_the_base);
}

static bool run_the_loop_while_the_descriptor_is_readable(void)
{
    const uint64_t one = 1;

    return event_reinit(base) == 0 && write(evgpu_fd(gpu), &one, sizeof(one)) > 0 &&
           event_base_dispatch(base) == 1 && readable(evgpu_fd(gpu), 0) &&
           event_base_loop(base, EVLOOP_NONBLOCK | EVLOOP_NO_EXIT_ON_EMPTY) == 0;
}

TEST(attachment, in_a_forked_child_s_loop_it_ends_itself_when_it_fires)
{
    parent_still_hears_after(run_the_loop_while_the_descriptor_is_readable);
}
