/* Timers, bells and the stall-measuring tick on any loop, and the libevent form of a loop.
 * Timers are timerfds, so that they cost the same and are as precise in every loop. */
#include "measure/loop.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { TICK_US = 1000 };

static void *libevent_open(const struct trial *trial)
{
    struct event_config *config = event_config_new();
    struct event_base *base;

    if (!config)
        trial_fail("out of memory");
    /* A default base reads a coarse clock, whose steps would hide a late millisecond. */
    if (trial->tick == TICK_LIBEVENT)
        event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER);
    base = event_base_new_with_config(config);
    event_config_free(config);
    if (!base)
        trial_fail("cannot make an event base");
    return base;
}

static void on_readable(evutil_socket_t fd, short what, void *arg)
{
    struct watch *watch = arg;

    (void)fd;
    (void)what;
    watch->fn(watch->arg);
}

void *libevent_watch(void *native, struct watch *watch)
{
    struct event *event = event_new(native, watch->fd, EV_READ | EV_PERSIST, on_readable, watch);

    if (!event || event_add(event, NULL))
        trial_fail("cannot add an event");
    return event;
}

void libevent_unwatch(void *handle)
{
    event_free(handle);
}

void libevent_run(void *native)
{
    if (event_base_loop(native, EVLOOP_NO_EXIT_ON_EMPTY))
        trial_fail("the event loop ended early");
}

void libevent_stop(void *native)
{
    event_base_loopbreak(native);
}

void libevent_close(void *native)
{
    event_base_free(native);
}

static const struct loop_ops libevent_loop = {libevent_open, libevent_watch, libevent_unwatch,
                                              libevent_run,  libevent_stop,  libevent_close};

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

static void on_tick(void *arg)
{
    static const struct timeval period = {0, TICK_US};
    struct loop *loop = arg;
    uint64_t now = now_ns();

    record_stall(loop, now);
    loop->tick_due = now + (uint64_t)TICK_US * 1000;
    if (loop->tick_event) {
        event_base_update_cache_time(loop->native);
        evtimer_add(loop->tick_event, &period);
    } else {
        timer_set(loop->tick_fd, loop->tick_due);
    }
}

static void on_libevent_tick(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    on_tick(arg);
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

    loop->ops = ops ? ops : &libevent_loop;
    loop->native = loop->ops->open(trial);
    if (trial->tick == TICK_TIMERFD)
        loop->tick_fd = loop_timer(loop, on_tick, loop);
    if (trial->tick == TICK_LIBEVENT) {
        loop->tick_event = evtimer_new(loop->native, on_libevent_tick, loop);
        if (!loop->tick_event)
            trial_fail("cannot make a timer");
    }
    return loop;
}

void loop_run(struct loop *loop)
{
    loop->tick_due = 0;
    if (loop->tick_fd || loop->tick_event)
        on_tick(loop);
    loop->ops->run(loop->native);
}

void loop_stop(struct loop *loop)
{
    loop->ops->stop(loop->native);
}

void loop_free(struct loop *loop)
{
    if (loop->tick_event)
        event_free(loop->tick_event);
    for (unsigned i = 0; i < loop->watch_count; i++) {
        loop->ops->unwatch(loop->watches[i].handle);
        close(loop->watches[i].fd);
    }
    loop->ops->close(loop->native);
    free(loop);
}
