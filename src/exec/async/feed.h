/* Queueing work on an asynchronous device's stream. Callers are inside the device's context. */
#ifndef EVG_FEED_H
#define EVG_FEED_H

#include "exec/async/waiter.h"

/* On a submitter. Whether the stream has room for another marker, and every point that the task
 * waits for has a marker yet. */
bool evg_can_issue(const struct timeline *timeline, const struct task *task);
/* On the submitter that has the timeline. The loop may free the task before this returns. */
void evg_issue(struct timeline *timeline, struct task *task);

/* Commands that another thread queues between the submitter's tasks. They have no point. */
struct interjection {
    const struct be_command *commands;
    size_t count;
    bool timed;
    struct be_result result; /* of queueing them. After a failure some may be running */
};

enum interjected {
    STREAM_TAKEN,   /* nothing was queued, since a submitter is feeding the stream now */
    LISTENER_ADDED, /* it will be called when the device is done with the commands */
    ALREADY_ENDED   /* the driver refused a marker, so this thread has waited for the stream */
};

enum interjected evg_interject(struct timeline *timeline, struct interjection *work,
                               struct listener *listener);

#endif
