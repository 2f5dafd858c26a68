/* The descriptor under level- and edge-triggered pollers, in each wait mode. These loops block
 * until they are woken, so a lost wake-up fails the test. */
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common.h"

enum { WAKE_UP_MS = 40000 };

static const uint32_t wait_modes[] = {EVGPU_WAIT_ADAPTIVE, EVGPU_WAIT_SLEEP, EVGPU_WAIT_SPIN};

static void watch(int poller, int fd, uint32_t trigger)
{
    struct epoll_event event = {.events = EPOLLIN | trigger, .data.fd = fd};

    cr_assert_eq(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event), 0);
}

static int poller_new(uint32_t trigger)
{
    int poller = epoll_create1(EPOLL_CLOEXEC);

    watch(poller, evgpu_fd(gpu), trigger);
    return poller;
}

/* One dispatch for each wake-up. Returns the descriptor that was ready. */
static int wake_up(int poller)
{
    struct epoll_event event;

    cr_assert_eq(epoll_wait(poller, &event, 1, WAKE_UP_MS), 1, "no wake-up came");
    if (event.data.fd == evgpu_fd(gpu))
        cr_assert_geq(evgpu_dispatch(gpu), 0);
    return event.data.fd;
}

struct relay {
    size_t left;
    struct evgpu_buf *on_device, *on_host;
    unsigned steps;
};

/* Each link is finished by another of the library's threads. */
static void next_link(int status, void *arg)
{
    struct relay *relay = arg;

    gives(status, 0);
    if (relay->left == 0)
        return;

    struct evgpu_chain *chain = chain_new();
    switch (relay->left-- % 4) {
    case 0:
        step_add(chain, relay->on_device, relay->on_device, 1, NULL);
        break;
    case 1:
        step_copy(chain, relay->on_host, relay->on_device);
        break;
    case 2:
        evgpu_offload(chain, NULL, 0, count_step, &relay->steps);
        break;
    default:
        evgpu_call(step_empty(chain), NULL, 0, count_step, &relay->steps);
    }
    cr_assert_gt(evgpu_submit(chain, next_link, relay), 0);
}

static void no_wake_up_is_lost(uint32_t wait, uint32_t trigger)
{
    size_t links = rounds(200, 40000);

    fixture_open(OPTS(.wait = wait, .dispatch_us = 20), NULL);
    int poller = poller_new(trigger);
    struct relay relay = {.on_device = device_words(SMALL, 0), .on_host = host_buf(SMALL)};
    for (int in_flight = 1; in_flight <= 64; in_flight *= 64) {
        relay.left = links;
        for (int i = 0; i < in_flight; i++)
            next_link(0, &relay);
        while (evgpu_pending(gpu) > 0)
            wake_up(poller);
    }
    cr_assert_eq(relay.steps, links);
    holds(relay.on_device, links / 2);
    close(poller);
}

TEST_BARE(level_triggered, loses_no_wake_up_when_adaptive)
{
    no_wake_up_is_lost(EVGPU_WAIT_ADAPTIVE, 0);
}

TEST_BARE(level_triggered, loses_no_wake_up_when_sleeping)
{
    no_wake_up_is_lost(EVGPU_WAIT_SLEEP, 0);
}

TEST_BARE(level_triggered, loses_no_wake_up_when_spinning)
{
    no_wake_up_is_lost(EVGPU_WAIT_SPIN, 0);
}

TEST_BARE(edge_triggered, loses_no_wake_up_when_adaptive)
{
    no_wake_up_is_lost(EVGPU_WAIT_ADAPTIVE, EPOLLET);
}

TEST_BARE(edge_triggered, loses_no_wake_up_when_sleeping)
{
    no_wake_up_is_lost(EVGPU_WAIT_SLEEP, EPOLLET);
}

TEST_BARE(edge_triggered, loses_no_wake_up_when_spinning)
{
    no_wake_up_is_lost(EVGPU_WAIT_SPIN, EPOLLET);
}

TEST_BARE(edge_triggered, wakes_for_what_calls_outside_dispatch_make_due)
{
    fixture_open(OPTS(.wait = EVGPU_WAIT_SLEEP), DEVICE_OPTS(.device_limit = MIB));
    int poller = poller_new(EPOLLET);
    struct evgpu_buf *all = device_buf(MIB);
    struct outcome *cancelled = when_room(1, 0), *timed_out = when_room(1, 0);
    struct outcome *room = when_room(1, 0), *released = outcome_once();

    cancel(cancelled);
    while (!cancelled->calls)
        wake_up(poller);
    gives(evgpu_set_timeout(gpu, timed_out->id, 2000), 0);
    while (!timed_out->calls)
        wake_up(poller);
    drop(all);
    while (!room->calls)
        wake_up(poller);
    drop(wrap(EVGPU_BUF_HOST, memory_new(SMALL), SMALL, released));
    while (!released->calls)
        wake_up(poller);
    close(poller);
}

TEST(polling, a_socket_is_served_while_a_kernel_runs)
{
    int poller = poller_new(0), sockets[2];
    struct gate *gate = gate_new();
    struct outcome *done = submit(step_gate(chain_new(), gate));
    char byte = 0;

    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
    watch(poller, sockets[0], 0);
    reach(gate);
    cr_assert_eq(write(sockets[1], "x", 1), 1);
    while (wake_up(poller) != sockets[0])
        continue;
    cr_assert_eq(read(sockets[0], &byte, 1), 1);
    cr_assert_eq(done->calls, 0);

    gate_open(gate);
    while (!done->calls)
        cr_assert_eq(wake_up(poller), evgpu_fd(gpu));
    succeeds(done);
    RUN_UNTIL(!readable(evgpu_fd(gpu), 10));
    close(sockets[0]);
    close(sockets[1]);
    close(poller);
}

TEST_BARE(polling, the_descriptor_falls_quiet_when_idle_in_each_wait_mode)
{
    for (size_t i = 0; i < COUNT(wait_modes); i++) {
        fixture_open(OPTS(.wait = wait_modes[i]), NULL);
        run(step_empty(chain_new()));
        RUN_UNTIL(!readable(evgpu_fd(gpu), 10));
        cr_assert_eq(evgpu_pending(gpu), 0);
        fixture_close();
    }
}

TEST_BARE(polling, the_sleeping_mode_never_wakes_the_loop_for_a_running_kernel)
{
    fixture_open(OPTS(.wait = EVGPU_WAIT_SLEEP), NULL);
    occupy(chain_new());
    gives(evgpu_dispatch(gpu), 0);
    cr_assert_not(readable(evgpu_fd(gpu), 20));
}

static uint64_t cpu_us(void)
{
    struct rusage usage;

    cr_assert_eq(getrusage(RUSAGE_SELF, &usage), 0);
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 + usage.ru_utime.tv_usec +
           usage.ru_stime.tv_usec;
}

static void sleep_on_device(int poller, uint32_t microseconds)
{
    struct evgpu_chain *chain = chain_new();

    test_launch_sleep(chain, module(), microseconds);
    struct outcome *done = submit(chain);
    while (!done->calls)
        wake_up(poller);
    succeeds(done);
}

/* The bound tells sleeping from spinning, and no more: the benchmark has the figure. */
TEST(polling, no_core_burns_during_a_sleeping_kernel_or_when_idle)
{
    needs_kernels_that_sleep();

    uint32_t span = rounds(300000, 2000000);
    int poller = poller_new(0);

    for (int i = 0; i < 100; i++)
        sleep_on_device(poller, 0); /* short waits, which teach the adaptive mode to spin */

    uint64_t before = cpu_us();
    sleep_on_device(poller, span);
    cr_assert_lt(cpu_us() - before, span / 10, "%d us of CPU", (int)(cpu_us() - before));

    before = cpu_us();
    for (uint64_t began = now_us(); now_us() - began < span;) {
        if (readable(evgpu_fd(gpu), (int)(span / 1000)))
            evgpu_dispatch(gpu);
    }
    cr_assert_lt(cpu_us() - before, span / 10, "%d us of CPU", (int)(cpu_us() - before));
    close(poller);
}
