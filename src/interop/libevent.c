/* Binds a handle to a libevent loop. Loop only.
 *
 * Two events watch the eventfd. The watcher is always added, so that a wake-up is noticed even when
 * nothing is pending, and the epoll registration never changes. It is marked as internal to
 * libevent, and so keeps no loop alive. The dispatcher is added while work is pending, and does
 * keep the loop alive. Only the dispatcher dispatches, since EVLOOP_ONCE does not count an internal
 * event's callback. */
#include "object/handle.h"

#include <event2/event.h>
#include <event2/event_struct.h>
#include <stdlib.h>

#define BY_WATCHER EV_TIMEOUT /* what the watcher activates the dispatcher with */

struct attachment {
    struct evgpu *gpu; /* NULL once the handle is closed or its hook removed */
    struct event *dispatcher;
    struct event *watcher;
    bool dispatcher_added;
    bool dispatching;
    bool dispatched; /* the dispatcher has run in this turn, and the watcher has yet to */
};

static void destroy(struct attachment *attachment)
{
    event_free(attachment->dispatcher);
    if (attachment->watcher)
        event_free(attachment->watcher);
    free(attachment);
}

static void keep_loop_alive(struct attachment *attachment)
{
    if (!attachment->dispatcher_added)
        attachment->dispatcher_added = event_add(attachment->dispatcher, NULL) == 0;
    if (!attachment->dispatcher_added) /* poll, rather than lose callbacks */
        event_active(attachment->dispatcher, BY_WATCHER, 0);
}

static void let_loop_end(struct attachment *attachment)
{
    event_del(attachment->dispatcher);
    attachment->dispatcher_added = false;
}

/* Until a forked child calls event_reinit(), it uses its parent's epoll instance. Deleting the
 * eventfd's last event there would stop the parent's wake-ups. So in a child the watcher stays, and
 * end_in_child() deletes it later. */
static void on_state(int state, void *arg)
{
    struct attachment *attachment = arg;
    bool in_child = forked(&attachment->gpu->loop.fork);

    if (state == EVGPU_STATE_CLOSED)
        attachment->gpu = NULL;
    if (state == EVGPU_STATE_BUSY && !in_child)
        keep_loop_alive(attachment);
    else if (in_child || state == EVGPU_STATE_IDLE || attachment->dispatching)
        let_loop_end(attachment);
    else
        destroy(attachment);
}

/* In a forked child, deletes the events and returns true. They watch the parent's eventfd, and
 * would fire for ever. Deleting is safe now: the child is running the loop, so it has an epoll
 * instance of its own. */
static bool end_in_child(struct attachment *attachment)
{
    if (!attachment->gpu) {
        destroy(attachment);
        return true;
    }
    if (!forked(&attachment->gpu->loop.fork))
        return false;
    let_loop_end(attachment);
    event_del(attachment->watcher);
    return true;
}

static void dispatch(evutil_socket_t fd, short what, void *arg)
{
    struct attachment *attachment = arg;

    (void)fd;
    if (end_in_child(attachment))
        return;

    struct evgpu *gpu = attachment->gpu;

    attachment->dispatched = !(what & BY_WATCHER);
    attachment->dispatching = true;
    gpu->refs++; /* a callback may free the handle */
    evgpu_dispatch(gpu);
    attachment->dispatching = false;
    if (UNLIKELY(forked(&gpu->loop.fork)))
        let_loop_end(attachment);
    else if (!attachment->gpu)
        destroy(attachment);
    else if (gpu->loop.pending)
        keep_loop_alive(attachment);
    handle_unref(gpu);
}

/* The poller activates both events, in either order. */
static void watch(evutil_socket_t fd, short what, void *arg)
{
    struct attachment *attachment = arg;

    (void)fd, (void)what;
    if (attachment->dispatched)
        attachment->dispatched = false;
    else if (!end_in_child(attachment))
        event_active(attachment->dispatcher, BY_WATCHER, 0);
}

static struct attachment *new_attachment(struct evgpu *gpu, struct event_base *base)
{
    struct attachment *attachment = calloc(1, sizeof *attachment);
    int fd = evgpu_fd(gpu);

    if (!attachment)
        return NULL;
    attachment->gpu = gpu;
    attachment->dispatcher = event_new(base, fd, EV_READ | EV_PERSIST, dispatch, attachment);
    if (!attachment->dispatcher) {
        free(attachment);
        return NULL;
    }
    attachment->watcher = event_new(base, fd, EV_READ | EV_PERSIST, watch, attachment);
    if (attachment->watcher)
        attachment->watcher->ev_evcallback.evcb_flags |= EVLIST_INTERNAL;
    if (attachment->watcher && event_add(attachment->watcher, NULL) == 0)
        return attachment;
    destroy(attachment);
    return NULL;
}

int evgpu_event_attach(struct evgpu *gpu, struct event_base *base)
{
    if (!gpu)
        return refuse_null("the handle");
    if (!base)
        return evg_fail(&gpu->loop.why, EVGPU_EINVAL, "the event base is NULL");

    int status = evg_check_hook_free(&gpu->loop);

    if (status)
        return status;

    struct attachment *attachment = new_attachment(gpu, base);

    if (!attachment)
        return evg_fail(&gpu->loop.why, EVGPU_ENOMEM,
                        "libevent cannot watch the handle's descriptor");
    evg_set_hook(&gpu->loop,
                 (struct state_hook){.fn = on_state, .arg = attachment, .attached = true});
    return 0;
}
