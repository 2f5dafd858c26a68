/* Addresses as users write them, and what the kernel knows of a socket's two ends. Any thread. */
#ifndef EVG_UCX_ADDRESS_H
#define EVG_UCX_ADDRESS_H

#include "base/base.h"

#include <net/if.h>
#include <netdb.h>

#define MAX_HOST 255
#define ADDRESS_TEXT (MAX_HOST + sizeof "[]:65535")

struct address {
    char host[MAX_HOST + 1], port[sizeof "65535"];
};

/* Where UCX may open ports. */
struct interface {
    char name[IF_NAMESIZE]; /* empty: nowhere */
    bool ipv6;
};

/* NULL, or what is wrong, as the end of a sentence that starts with the text. */
const char *evg_address_parse(const char *text, struct address *address);
/* As getaddrinfo(). It blocks, unless only numbers are to be read. */
int evg_address_look_up(const struct address *address, bool numbers_only, struct addrinfo **out);
/* Whether all in the list are. */
bool evg_address_is_loopback(const struct addrinfo *list);
/* "host:port" for the socket's own end, or for the other. */
void evg_socket_name(int fd, bool other_end, char text[ADDRESS_TEXT]);

/* These two take a connected socket. The first gives 0 or an errno value. The second needs the
 * other end to be on this machine and to have been accepted, and says no if it cannot tell. */
int evg_socket_interface(int fd, struct interface *interface);
bool evg_socket_is_same_user(int fd);

#endif
