/* Commands that another thread queues on a timeline's stream, between the submitter's tasks. They
 * have no point, and that thread polls for their end. It is inside the device's context. */
#ifndef EVG_DIRECT_H
#define EVG_DIRECT_H

#include "exec/timeline.h"

struct direct {
    struct timeline *timeline;
    struct marker *marker;   /* NULL while the driver refuses one */
    struct be_result result; /* of queueing the commands, and later of running them */
    uint64_t queued_at;
    uint64_t nanoseconds; /* that they ran for, once they have ended, if they are timed */
};

/* False, with nothing done, if the submitter is feeding the stream just now. Otherwise the caller
 * polls until the end, even after a failure: some of the commands may have been queued. */
bool evg_direct_queue(struct direct *direct, struct timeline *timeline,
                      const struct be_command *commands, size_t count, bool timed);
/* Returns true, once, when the device has let go of the commands. */
bool evg_direct_poll(struct direct *direct);

#endif
