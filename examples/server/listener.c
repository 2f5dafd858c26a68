/* Listening sockets. With several, the kernel spreads new connections among them. */
#include "listener.h"

#include "http.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum { OTHER_DESCRIPTORS = 64 }; /* per loop: the driver's, evgpu's and libevent's own */

static int enable(int fd, int option)
{
    int on = 1;

    return setsockopt(fd, SOL_SOCKET, option, &on, sizeof(on));
}

static int read_port(int fd, uint64_t *port)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = {.v6 = {0}};
    socklen_t size = sizeof(address);

    if (getsockname(fd, &address.any, &size))
        return -1;
    *port = ntohs(address.any.sa_family == AF_INET6 ? address.v6.sin6_port : address.v4.sin_port);
    return 0;
}

int listener_open(struct options *options, bool first)
{
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM}, *address;
    char port[24];

    snprintf(port, sizeof(port), "%" PRIu64, options->port);
    if (getaddrinfo(options->bind, port, &hints, &address)) {
        warnx("--bind takes an IPv4 or IPv6 address, not \"%s\"", options->bind);
        return -1;
    }
    /* The first offers to share the port only once it is bound. Otherwise a second server on
     * the same port would start without complaint, and take half of the connections. */
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || enable(fd, SO_REUSEADDR) || (!first && enable(fd, SO_REUSEPORT)) ||
        bind(fd, address->ai_addr, address->ai_addrlen) ||
        (options->threads > 1 && enable(fd, SO_REUSEPORT)) || listen(fd, SOMAXCONN) ||
        read_port(fd, &options->port)) {
        warnx("cannot listen on %s port %s: %s", options->bind, port, strerror(errno));
        if (fd >= 0)
            close(fd);
        fd = -1;
    }
    freeaddrinfo(address);
    return fd;
}

bool listener_reserve_descriptors(const struct options *options)
{
    uint64_t needed =
        options->threads * (options->max_connections + HTTP_SPARE_CONNECTIONS + OTHER_DESCRIPTORS);
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    /* The limit is on descriptors' numbers, and those that were inherited have some. */
    for (uint64_t fd = 3; fd < needed && fd < limit.rlim_max; fd++)
        needed += fcntl((int)fd, F_GETFD) >= 0;
    if (needed <= limit.rlim_max) {
        limit.rlim_cur = limit.rlim_cur < needed ? needed : limit.rlim_cur;
        if (setrlimit(RLIMIT_NOFILE, &limit) == 0)
            return true;
    }
    warnx("--threads and --max-connections need %" PRIu64 " descriptors; the limit is %" PRIu64 "",
          needed, (uint64_t)limit.rlim_max);
    return false;
}
