/* Listening sockets: one for each loop, all on the same port. */
#ifndef LISTENER_H
#define LISTENER_H

#include "options.h"

#include <stdbool.h>

/* Returns a non-blocking socket, or prints why not and returns -1. The first sets
 * options->port, in case that was 0. */
int listener_open(struct options *options, bool first);

/* Raises the limit on descriptors to what --max-connections needs, or prints why it cannot. */
bool listener_reserve_descriptors(const struct options *options);

#endif
