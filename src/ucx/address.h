/* Addresses as users write them, and what Linux knows of a socket's two ends. Any thread. */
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
/* Whether every address in the list is a loopback address. */
bool evg_address_is_loopback(const struct addrinfo *list);
/* "host:port" for the socket's own end, or for the other. */
void evg_socket_name(int fd, bool other_end, char text[ADDRESS_TEXT]);

/* Both take a connected socket. evg_socket_interface() gives 0 or an errno value.
 * evg_socket_is_same_user() needs the other end to be on this machine and to have been accepted,
 * and returns false if it cannot tell. */
int evg_socket_interface(int fd, struct interface *interface);
bool evg_socket_is_same_user(int fd);

#endif
