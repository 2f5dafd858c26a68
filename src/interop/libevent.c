/* Binds a handle to a libevent loop, with nothing but the public calls. Loop only. */
#include "object/handle.h"

#include <event2/event.h>

struct attachment {
    struct evgpu *gpu;
    struct event *readable;
    int state;
    bool watching, dispatching;
};

static void follow_state(struct attachment *attachment)
{
    if (attachment->state == EVGPU_STATE_BUSY) {
        if (!attachment->watching)
            attachment->watching = event_add(attachment->readable, NULL) == 0;
        if (!attachment->watching)
            event_active(attachment->readable, EV_READ, 0); /* poll, rather than lose callbacks */
    } else if (attachment->state == EVGPU_STATE_CLOSED && !attachment->dispatching) {
        event_free(attachment->readable);
        free(attachment);
    } else {
        event_del(attachment->readable);
        attachment->watching = false;
    }
}

static void on_state(int state, void *arg)
{
    struct attachment *attachment = arg;

    attachment->state = state;
    follow_state(attachment);
}

static void on_readable(evutil_socket_t fd, short what, void *arg)
{
    struct attachment *attachment = arg;

    (void)fd, (void)what;
    attachment->dispatching = true;
    /* In a forked child the descriptor is the parent's too, and would never go quiet. */
    if (evgpu_dispatch(attachment->gpu) == EVGPU_ECLOSED && attachment->state == EVGPU_STATE_BUSY)
        attachment->state = EVGPU_STATE_IDLE;
    attachment->dispatching = false;
    if (attachment->state != EVGPU_STATE_BUSY || !attachment->watching)
        follow_state(attachment);
}

int evgpu_event_attach(struct evgpu *gpu, struct event_base *base)
{
    if (!gpu)
        return refuse_null("the handle");
    if (!base)
        return evg_fail(&gpu->loop.why, EVGPU_EINVAL, "the event base is NULL");

    struct attachment *attachment = calloc(1, sizeof *attachment);
    struct event *readable =
        attachment ? event_new(base, evgpu_fd(gpu), EV_READ | EV_PERSIST, on_readable, attachment)
                   : NULL;

    if (!readable) {
        free(attachment);
        return evg_fail(&gpu->loop.why, EVGPU_ENOMEM, "no memory for an event");
    }
    attachment->gpu = gpu;
    attachment->readable = readable;

    int status = evgpu_on_state(gpu, on_state, attachment);

    if (status) {
        event_free(readable);
        free(attachment);
    }
    return status;
}
