/* A waiter is the one thing that hears of an end on an asynchronous device: a thread that sleeps in
 * the driver on the oldest of its markers. */
#ifndef EVG_WAITER_H
#define EVG_WAITER_H

#include "exec/async/marker.h"

/* NULL if there is no memory. */
struct waiter *evg_waiter_new(struct engine *engine, struct timeline *timeline);
/* Inside the device's context. It blocks, and accepts NULL. */
void evg_waiter_free(struct waiter *waiter);

/* One thread at a time marks and adds, inside the device's context. The first mark starts the
 * waiter's thread. After a failure *out is NULL. */
struct be_result evg_mark(struct waiter *waiter, struct be_stream *stream, enum be_marker_kind kind,
                          struct marker **out);

#endif
