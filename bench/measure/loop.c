/* Timers, bells and the stall-measuring tick on any loop. Timers are timerfds, so that they cost
 * the same and are as precise in every loop. */
#include "measure/loop.h"

#include "measure/program.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

int loop_watch(struct loop *loop, int fd, loop_fn fn, void *arg)
{
    struct watch *watch;

    if (fd < 0)
        trial_fail("cannot make a descriptor: %s", strerror(errno));
    if (loop->watch_count == LOOP_WATCHES)
        trial_fail("more than %d descriptors to watch", LOOP_WATCHES);
    watch = &loop->watches[loop->watch_count++];
    *watch = (struct watch){fd, fn, arg, NULL};
    watch->handle = loop->ops->watch(loop->native, watch);
    return fd;
}

int loop_timer(struct loop *loop, loop_fn fn, void *arg)
{
    return loop_watch(loop, timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), fn, arg);
}

int loop_bell(struct loop *loop, loop_fn fn, void *arg)
{
    return loop_watch(loop, eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), fn, arg);
}

void timer_set(int timer, uint64_t due_ns)
{
    struct itimerspec when = {
        .it_value = {(time_t)(due_ns / 1000000000), (long)(due_ns % 1000000000)}};

    if (timerfd_settime(timer, TFD_TIMER_ABSTIME, &when, NULL))
        trial_fail("timerfd_settime: %s", strerror(errno));
}

void bell_ring(int bell)
{
    eventfd_write(bell, 1);
}

void bell_hush(int bell)
{
    eventfd_t rings;

    eventfd_read(bell, &rings);
}

static void record_stall(struct loop *loop, uint64_t now)
{
    if (loop->recording && loop->tick_due)
        histogram_add(&loop->stalls, now > loop->tick_due ? now - loop->tick_due : 0);
}

void loop_tick(void *arg)
{
    struct loop *loop = arg;
    uint64_t now = now_ns();

    record_stall(loop, now);
    loop->tick_due = now + (uint64_t)TICK_US * 1000;
    if (loop->tick == TICK_LIBEVENT)
        loop->ops->set_tick(loop);
    else
        timer_set(loop->tick_fd, loop->tick_due);
}

void loop_report_stalls(struct loop *loop, double *figures)
{
    uint64_t now = now_ns();

    if (now > loop->tick_due)
        record_stall(loop, now);
    loop->recording = false;
    figures[STALL_P99] = histogram_us(&loop->stalls, 0.99);
    figures[STALL_WORST] = histogram_us(&loop->stalls, 1);
}

struct loop *loop_new(const struct loop_ops *ops, const struct trial *trial)
{
    struct loop *loop = must_calloc(1, sizeof *loop);

    loop->ops = ops ? ops : program.loop;
    loop->tick = trial->tick;
    loop->native = loop->ops->open(trial);
    if (trial->tick == TICK_TIMERFD)
        loop->tick_fd = loop_timer(loop, loop_tick, loop);
    return loop;
}

void loop_run(struct loop *loop)
{
    loop->tick_due = 0;
    if (loop->tick != TICK_NONE)
        loop_tick(loop);
    loop->ops->run(loop->native);
}

void loop_stop(struct loop *loop)
{
    loop->ops->stop(loop->native);
}

void loop_free(struct loop *loop)
{
    for (unsigned i = 0; i < loop->watch_count; i++) {
        loop->ops->unwatch(loop->watches[i].handle);
        close(loop->watches[i].fd);
    }
    loop->ops->close(loop->native);
    free(loop);
}
