/* At most MAX_STRANGERS connections may be unproven at a time; the rest wait in the listen backlog.
 * The oldest is dropped for a new one after FAIR_TIME, so that silent ones cannot shut a real peer
 * out. */
#include "ucx/acceptor.h"

#include <errno.h>
#include <sys/epoll.h>

#define MAX_STRANGERS 128
#define FAIR_TIME (250 * MILLISECOND)
#define ACCEPTS_IN_A_TURN 32

static struct connection *oldest_stranger(const struct acceptor *acceptor)
{
    return CONTAINER_OF(acceptor->strangers.next, struct connection, link);
}

static void judge(struct connection *connection, bool proven)
{
    struct acceptor *acceptor = connection->acceptor;

    list_remove(&connection->link);
    acceptor->stranger_count--;
    if (!acceptor->watching)
        hub_run_soon(acceptor->hub, &acceptor->chore);
    if (!proven)
        free(connection);
}

static void pause_until(struct acceptor *acceptor, uint64_t time)
{
    if (acceptor->watching)
        evg_hub_unwatch(acceptor->hub, acceptor->fd);
    acceptor->watching = false;
    evg_hub_set_timer(acceptor->hub, &acceptor->chore, time);
}

static void admit(struct acceptor *acceptor, int fd)
{
    struct connection *connection = acceptor->make(acceptor);

    if (!connection) {
        close(fd);
        return;
    }
    if (acceptor->stranger_count == MAX_STRANGERS)
        evg_connection_reject(oldest_stranger(acceptor));
    connection->judge = judge;
    connection->acceptor = acceptor;
    connection->accepted_at = acceptor->hub->now;
    list_append(&acceptor->strangers, &connection->link);
    acceptor->stranger_count++;
    evg_connection_accept(connection, fd);
}

/* Accepts a turn's worth of connections. Returns 0, or a time until which to stop accepting. */
static uint64_t accept_some(struct acceptor *acceptor)
{
    uint64_t now = acceptor->hub->now;

    for (int i = 0; i < ACCEPTS_IN_A_TURN; i++) {
        if (acceptor->stranger_count == MAX_STRANGERS &&
            oldest_stranger(acceptor)->accepted_at + FAIR_TIME > now)
            return oldest_stranger(acceptor)->accepted_at + FAIR_TIME;

        int fd = accept4(acceptor->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

        if (fd >= 0)
            admit(acceptor, fd);
        else if (errno == EAGAIN)
            break;
        else if (errno != ECONNABORTED && errno != EINTR)
            return now + FAIR_TIME; /* for lack of descriptors, say */
    }
    return 0;
}

static void serve(struct chore *chore)
{
    struct acceptor *acceptor = CONTAINER_OF(chore, struct acceptor, chore);
    uint64_t pause = accept_some(acceptor);

    if (!pause && !acceptor->watching)
        acceptor->watching = !evg_hub_watch(acceptor->hub, chore, acceptor->fd, EPOLLIN);
    if (pause || !acceptor->watching)
        pause_until(acceptor, pause ? pause : acceptor->hub->now + FAIR_TIME);
}

static void open_begin(struct mail *mail)
{
    serve(&CONTAINER_OF(mail, struct acceptor, begin)->chore);
}

static void open_close(struct mail *mail)
{
    struct acceptor *acceptor = CONTAINER_OF(mail, struct acceptor, close);

    pause_until(acceptor, NEVER);
    while (acceptor->stranger_count)
        evg_connection_reject(oldest_stranger(acceptor));
    evg_hub_forget(acceptor->hub, &acceptor->chore);
    close(acceptor->fd);
    post_to_loop(acceptor->hub, &acceptor->retired);
}

/* -1, with errno. */
static int listen_at(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), error;

    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    error = errno;
    close(fd);
    errno = error;
    return -1;
}

int evg_acceptor_open(struct acceptor *acceptor, const struct addrinfo *addresses)
{
    /* If an address is in use, do not try the name's next: clients would connect to this one
     * first. */
    while ((acceptor->fd = listen_at(addresses)) < 0)
        if (errno == EADDRINUSE || !(addresses = addresses->ai_next))
            return errno;
    chore_init(&acceptor->chore, serve);
    list_init(&acceptor->strangers);
    post_to_hub(acceptor->hub, &acceptor->begin, open_begin);
    return 0;
}

void evg_acceptor_close(struct acceptor *acceptor)
{
    shutdown(acceptor->fd, SHUT_RDWR);
    post_to_hub(acceptor->hub, &acceptor->close, open_close);
}
