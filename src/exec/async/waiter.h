/* On an asynchronous device, only a waiter notices completions. It is a thread that sleeps in the
 * driver on the oldest of its markers. */
#ifndef EVG_WAITER_H
#define EVG_WAITER_H

#include "exec/async/marker.h"

/* NULL if there is no memory. */
struct waiter *evg_waiter_new(struct engine *engine, struct timeline *timeline);
/* Inside the device's context. It blocks, and accepts NULL. */
void evg_waiter_free(struct waiter *waiter);

/* Records a marker on the stream. One thread at a time may call this and evg_waiter_add(), inside
 * the device's context. The first call starts the waiter's thread. After a failure *out is NULL. */
struct be_result evg_mark(struct waiter *waiter, struct be_stream *stream, enum be_marker_kind kind,
                          struct marker **out);

#endif
