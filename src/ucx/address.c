/* Reads addresses, and asks Linux about sockets. Any thread. */
#include "ucx/address.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SPACES " \t\r\n"

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

const char *evg_address_parse(const char *text, struct address *address)
{
    const char *host = text + strspn(text, SPACES), *colon = strrchr(host, ':');

    if (strstr(host, "://"))
        return "is a URL; write host:port";
    if (!colon || strchr(colon, ']'))
        return "has no port; write host:port or [IPv6]:port";

    size_t length = (size_t)(colon - host), digits = strspn(colon + 1, "0123456789");
    const char *rest = colon + 1 + digits;

    if (!digits || digits >= sizeof address->port || rest[strspn(rest, SPACES)] ||
        strtol(colon + 1, NULL, 10) > UINT16_MAX)
        return "has a port that is not a number from 0 to 65535";
    if (length >= 2 && host[0] == '[' && colon[-1] == ']') {
        host++;
        length -= 2;
    } else if (memchr(host, ':', length)) {
        return "needs brackets: write [IPv6]:port";
    }
    if (!length)
        return "has no host; write 127.0.0.1, or 0.0.0.0 to listen everywhere";
    if (length > MAX_HOST)
        return "has a host of more than 255 bytes";
    *address = (struct address){0};
    memcpy(address->host, host, length);
    (void)snprintf(address->port, sizeof address->port, "%u",
                   (uint16_t)strtol(colon + 1, NULL, 10));
    return NULL;
}

int evg_address_look_up(const struct address *address, bool numbers_only, struct addrinfo **out)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM,
                             .ai_flags = AI_NUMERICSERV | (numbers_only ? AI_NUMERICHOST : 0)};

    *out = NULL;
    return getaddrinfo(address->host, address->port, &hints, out);
}

/* An IPv6 socket shows an IPv4 connection as a mapped address. */
static union socket_address unmapped(const struct sockaddr *given)
{
    union socket_address address = {0};

    memcpy(&address, given, given->sa_family == AF_INET6 ? sizeof address.v6 : sizeof address.v4);
    if (given->sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&address.v6.sin6_addr))
        return address;
    return (union socket_address){.v4 = {.sin_family = AF_INET,
                                         .sin_port = address.v6.sin6_port,
                                         .sin_addr = {address.v6.sin6_addr.s6_addr32[3]}}};
}

static bool is_loopback(union socket_address address)
{
    if (address.any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&address.v6.sin6_addr);
    return ntohl(address.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool evg_address_is_loopback(const struct addrinfo *list)
{
    while (list && is_loopback(unmapped(list->ai_addr)))
        list = list->ai_next;
    return !list;
}

/* Its family is AF_UNSPEC if the socket has no such end. */
static union socket_address end_of(int fd, bool other_end)
{
    union socket_address address = {0};
    socklen_t size = sizeof address;

    (void)(other_end ? getpeername(fd, &address.any, &size) : getsockname(fd, &address.any, &size));
    return unmapped(&address.any);
}

void evg_socket_name(int fd, bool other_end, char text[ADDRESS_TEXT])
{
    union socket_address end = end_of(fd, other_end);
    struct address name = {"?", "?"};

    getnameinfo(&end.any, sizeof end, name.host, sizeof name.host, name.port, sizeof name.port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    (void)snprintf(text, ADDRESS_TEXT, end.any.sa_family == AF_INET6 ? "[%s]:%s" : "%s:%s",
                   name.host, name.port);
}

static bool has_address(const struct ifaddrs *candidate, union socket_address own)
{
    if (is_loopback(own))
        return candidate->ifa_flags & IFF_LOOPBACK;
    if (!candidate->ifa_addr || candidate->ifa_addr->sa_family != own.any.sa_family)
        return false;

    union socket_address its = unmapped(candidate->ifa_addr);

    return own.any.sa_family == AF_INET ? its.v4.sin_addr.s_addr == own.v4.sin_addr.s_addr
                                        : IN6_ARE_ADDR_EQUAL(&its.v6.sin6_addr, &own.v6.sin6_addr);
}

int evg_socket_interface(int fd, struct interface *interface)
{
    union socket_address own = end_of(fd, false);
    struct ifaddrs *all, *found;

    if (getifaddrs(&all))
        return errno;
    for (found = all; found && !has_address(found, own);)
        found = found->ifa_next;
    *interface = (struct interface){.ipv6 = own.any.sa_family == AF_INET6};
    if (found) /* "eth0:1" is an address of eth0 */
        memcpy(interface->name, found->ifa_name,
               min_u64(strcspn(found->ifa_name, ":"), IF_NAMESIZE - 1));
    freeifaddrs(all);
    return *interface->name ? 0 : EADDRNOTAVAIL;
}

static void fill_end(union socket_address end, __be16 *port, __be32 *words)
{
    *port = end.v4.sin_port; /* it has the same place in both families */
    if (end.any.sa_family == AF_INET6)
        memcpy(words, &end.v6.sin6_addr, sizeof end.v6.sin6_addr);
    else
        *words = end.v4.sin_addr.s_addr;
}

/* TCP has no SO_PEERCRED, so this looks the other end's socket up by its addresses. */
bool evg_socket_is_same_user(int fd)
{
    union socket_address other = end_of(fd, true);
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {{sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0},
                  {.sdiag_family = (uint8_t)other.any.sa_family,
                   .sdiag_protocol = IPPROTO_TCP,
                   .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer;
    int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);

    if (kernel < 0)
        return false;
    fill_end(other, &question.body.id.idiag_sport, question.body.id.idiag_src);
    fill_end(end_of(fd, false), &question.body.id.idiag_dport, question.body.id.idiag_dst);

    bool answered = send(kernel, &question, sizeof question, 0) == sizeof question &&
                    recv(kernel, &answer, sizeof answer, 0) == sizeof answer;

    close(kernel);
    /* A socket that has been closed has no inode, and Linux may then give root as its owner. */
    return answered && answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
           answer.body.idiag_state == TCP_ESTABLISHED && answer.body.idiag_inode &&
           answer.body.idiag_uid == geteuid();
}
