/* The items that wait for a batch: a queue for each key, and lines of the queues that are due. */
#ifndef EVG_BATCH_QUEUE_H
#define EVG_BATCH_QUEUE_H

#include "base/estimate.h"
#include "loop/loop.h"

/* An item that would time out before its batch ended is late, and is passed over while any that is
 * on time is due. */
enum standing { ON_TIME, LATE, STANDINGS };

struct item {
    struct op op;
    union ticket ticket;     /* in its queue's line, among the paused, or in its batch's list */
    struct key_queue *queue; /* NULL while it is not in one */
    uint64_t key, cost, added_at;
    bool kept;         /* it has been in a batch, so is due at once and never late */
    struct list young; /* in waiting->young, until it is as old as the delay */
    enum standing standing;
    bool timed; /* it is counted in its queue's timed_count */
    /* These are run.c's. */
    struct evgpu_batcher *batcher;
    struct slot *slot; /* NULL until it is in its last batch */
    struct list stays; /* one for each unfinished batch that has kept it */
    bool paused;
    bool leaving, delivering; /* it is counted in the batcher's leaving_due, or its delivering */
};

struct key_queue {
    struct tree_node node; /* by key */
    struct line lines[STANDINGS];
    /* The queue's places in waiting->due. Each has the rank of the first item in the matching line,
     * or 0 while the queue is not in that due line. */
    union ticket tickets[STANDINGS];
    size_t count, old_count, timed_count; /* items: all, past the delay, with a timeout */
    uint64_t patience; /* about the longest timeout that its items have lately been given, or 0 */
    __extension__ unsigned __int128 cost;
};

struct waiting {
    struct cells *cells;
    struct estimates *estimates;
    uint64_t name; /* the batcher's key in estimates */
    uint32_t max_items;
    uint64_t max_cost, delay;
    size_t count;
    struct tree queues;
    struct key_queue *recent; /* NULL, or the last that was looked up */
    struct line due[STANDINGS];
    struct list young; /* oldest first */
};

/* What evg_waiting_take() found. */
struct taken {
    uint64_t key, cost;
    size_t count;
    bool unfinished; /* it passed over some items, and took none: try again */
};

/* After the limits have been set. */
void evg_waiting_init(struct waiting *waiting);
/* item must have its rank, key, cost and added_at. False if there is no memory. */
bool evg_waiting_add(struct waiting *waiting, struct item *item);
void evg_waiting_remove(struct waiting *waiting, struct item *item);
void evg_waiting_set_cost(struct waiting *waiting, struct item *item, uint64_t cost);
/* The item has a new deadline, so may be on time again. */
void evg_waiting_reconsider(struct waiting *waiting, struct item *item);
/* Any item that waits, or NULL. */
struct item *evg_waiting_any(const struct waiting *waiting);
/* Makes a turn's worth of items due by their age. Returns when the next one will be, or NEVER. */
uint64_t evg_waiting_age(struct waiting *waiting, uint64_t now);
/* A batch of that key and cost has succeeded. */
void evg_waiting_learn(struct waiting *waiting, uint64_t key, uint64_t cost, struct interval ran);
/* Moves the next batch's items to the list. waiting_has_due() must be true. */
struct taken evg_waiting_take(struct waiting *waiting, uint64_t now, struct list *items);

static inline bool waiting_has_due(const struct waiting *waiting)
{
    return !line_empty(&waiting->due[ON_TIME]) || !line_empty(&waiting->due[LATE]);
}

/* Of the most urgent item that is due. */
static inline int waiting_priority(const struct waiting *waiting)
{
    int priority = -MAX_PRIORITY;

    for (enum standing standing = ON_TIME; standing < STANDINGS; standing++) {
        const union ticket *first = line_first(&waiting->due[standing]);

        if (first && rank_priority(first->rank) > priority)
            priority = rank_priority(first->rank);
    }
    return priority;
}

static inline struct item *item_at(const struct list *link)
{
    return CONTAINER_OF(link, struct item, ticket.link);
}

#endif
