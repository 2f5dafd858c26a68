/* Waiting for the caller's own streams and events. */
#ifndef EVG_FOREIGN_H
#define EVG_FOREIGN_H

#include "exec/async/waiter.h"

struct foreign {
    void *handle;
    bool is_stream; /* else it is an event */
};

enum { FOREIGN_LISTENING = BE_PENDING + 1 };

/* One thread at a time, inside the device's context. Returns FOREIGN_LISTENING if the listener has
 * been added, or BE_PENDING if this must be called again later. Any other result ends the wait. */
struct be_result evg_foreign_listen(struct engine *engine, struct foreign foreign,
                                    struct listener *listener);
/* Inside the context. BE_PENDING, or how the work went. */
struct be_result evg_foreign_query(struct engine *engine, struct foreign foreign);
void evg_lookouts_free(struct engine *engine); /* blocks */

#endif
