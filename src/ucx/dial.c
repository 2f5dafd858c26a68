/* The connecting end, until it has a socket. */
#include "ucx/dial.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

static void open_looked_up(struct mail *mail)
{
    struct dial *dial = CONTAINER_OF(mail, struct dial, looked_up);

    dial->looking_up = false;
    dial->next = dial->addresses = dial->found;
    hub_run_soon(dial->hub, dial->chore);
}

/* On a worker. */
static void look_up(struct job *job)
{
    struct dial *dial = CONTAINER_OF(job, struct dial, lookup);

    dial->code = evg_address_look_up(&dial->address, false, &dial->found);
    post_to_hub(dial->hub, &dial->looked_up, open_looked_up);
}

void evg_dial_start(struct dial *dial, uint64_t deadline)
{
    dial->fd = -1;
    dial->deadline = deadline;
    dial->next = dial->addresses;
    dial->lookup.run = look_up;
    if (!dial->addresses)
        dial->error = evg_workers_post(&dial->hub->lookups, &dial->lookup, 0);
    dial->looking_up = !dial->addresses && !dial->error;
}

static void end_attempt(struct dial *dial, int error)
{
    if (dial->fd >= 0) {
        evg_hub_unwatch(dial->hub, dial->fd);
        close(dial->fd);
    }
    dial->fd = -1;
    dial->error = error;
}

void evg_dial_stop(struct dial *dial)
{
    end_attempt(dial, dial->error);
    if (dial->looking_up && evg_workers_cancel(&dial->hub->lookups, &dial->lookup))
        dial->looking_up = false;
    if (dial->addresses)
        freeaddrinfo(dial->addresses);
    dial->next = dial->addresses = NULL;
}

/* The time that is left is divided among the remaining addresses, so a dead one cannot use it
 * all. */
static void begin_attempt(struct dial *dial)
{
    const struct addrinfo *address = dial->next;
    uint64_t now = dial->hub->now, count = 1;

    dial->next = address->ai_next;
    for (const struct addrinfo *later = dial->next; later; later = later->ai_next)
        count++;
    dial->attempt_ends = now + (max_u64(dial->deadline, now) - now) / count;
    dial->fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    bool begun = dial->fd >= 0 && (connect(dial->fd, address->ai_addr, address->ai_addrlen) == 0 ||
                                   errno == EINPROGRESS);
    int error = begun ? evg_hub_watch(dial->hub, dial->chore, dial->fd, EPOLLOUT) : errno;

    if (error)
        end_attempt(dial, error);
}

/* 0, EINPROGRESS, or why the attempt has failed. */
static int check_attempt(const struct dial *dial)
{
    int error = 0;
    socklen_t size = sizeof error;

    if (poll(&(struct pollfd){dial->fd, POLLOUT, 0}, 1, 0) != 1)
        return dial->hub->now < dial->attempt_ends ? EINPROGRESS : ETIMEDOUT;
    return getsockopt(dial->fd, SOL_SOCKET, SO_ERROR, &error, &size) ? errno : error;
}

static int fail(struct dial *dial, int status, const char *what, const char *why)
{
    dial->status = status;
    (void)snprintf(dial->cause, sizeof dial->cause, "%s%s", what, why);
    return -1;
}

static int wait_until(struct dial *dial, uint64_t time)
{
    evg_hub_set_timer(dial->hub, dial->chore, time);
    return -1;
}

int evg_dial_advance(struct dial *dial)
{
    char text[64];

    if (dial->looking_up)
        return dial->hub->now < dial->deadline
                   ? wait_until(dial, dial->deadline)
                   : fail(dial, EVGPU_EPEER, "cannot be found: ", "no answer within silence_ms");
    if (dial->code)
        return fail(dial, EVGPU_EPEER, "cannot be found: ", gai_strerror(dial->code));
    if (dial->loopback_only && !evg_address_is_loopback(dial->addresses))
        return fail(dial, EVGPU_EINVAL, NOT_LOOPBACK, "");
    while (dial->fd >= 0 || dial->next) {
        if (dial->fd < 0) {
            begin_attempt(dial);
            continue;
        }

        int error = check_attempt(dial), fd = dial->fd;

        if (error == EINPROGRESS)
            return wait_until(dial, dial->attempt_ends);
        if (!error) {
            evg_hub_unwatch(dial->hub, fd);
            dial->fd = -1;
            return fd;
        }
        end_attempt(dial, error);
    }
    return fail(dial, EVGPU_EPEER,
                "cannot be reached: ", strerror_r(dial->error, text, sizeof text));
}
