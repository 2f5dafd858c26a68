/* The libevent form of a loop. */
#include "measure/loop.h"

#include <event2/event.h>

static struct event *tick_event; /* only a trial with one loop has it */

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
    if (tick_event && event_get_base(tick_event) == native) {
        event_free(tick_event);
        tick_event = NULL;
    }
    event_base_free(native);
}

static void on_tick(evutil_socket_t fd, short what, void *loop)
{
    (void)fd;
    (void)what;
    loop_tick(loop);
}

static void libevent_set_tick(struct loop *loop)
{
    static const struct timeval period = {0, TICK_US};

    if (!tick_event && !(tick_event = evtimer_new(loop->native, on_tick, loop)))
        trial_fail("cannot make a timer");
    event_base_update_cache_time(loop->native);
    evtimer_add(tick_event, &period);
}

const struct loop_ops libevent_loop = {libevent_open,    libevent_watch, libevent_unwatch,
                                       libevent_run,     libevent_stop,  libevent_close,
                                       libevent_set_tick};
