/* Keeps waiting items in order, and picks each batch. Adding an item and taking one each cost
 * O(log keys), however many wait. */
#include "batch/queue.h"

#define MAX_PASSED_OVER (4 * TURN_UNITS) /* in one try at a batch */

_Static_assert(sizeof(struct item) <= CELL_SIZE && sizeof(struct key_queue) <= CELL_SIZE,
               "each takes one cell");

void evg_waiting_init(struct waiting *waiting)
{
    line_init(&waiting->due[ON_TIME]);
    line_init(&waiting->due[LATE]);
    list_init(&waiting->young);
}

static struct key_queue *queue_for(struct waiting *waiting, uint64_t key)
{
    if (waiting->recent && waiting->recent->node.key == key)
        return waiting->recent;

    struct tree_node *node = evg_tree_floor(&waiting->queues, key);

    if (node && node->key == key)
        return waiting->recent = CONTAINER_OF(node, struct key_queue, node);

    struct key_queue *queue = cell_new(waiting->cells);

    if (!queue)
        return NULL;
    *queue = (struct key_queue){0};
    line_init(&queue->lines[ON_TIME]);
    line_init(&queue->lines[LATE]);
    evg_tree_add(&waiting->queues, &queue->node, key);
    return waiting->recent = queue;
}

/* After any change to the queue: moves it to its places in the due lines, or frees it if it is
 * empty. */
static void update(struct waiting *waiting, struct key_queue *queue)
{
    bool due =
        queue->old_count || queue->count >= waiting->max_items || queue->cost >= waiting->max_cost;

    for (enum standing standing = ON_TIME; standing < STANDINGS; standing++) {
        const union ticket *first = due ? line_first(&queue->lines[standing]) : NULL;
        union ticket *ticket = &queue->tickets[standing];
        uint64_t rank = first ? first->rank & ~RANK_IN_TREE : 0;

        if (rank == (ticket->rank & ~RANK_IN_TREE))
            continue;
        if (ticket->rank)
            line_leave(&waiting->due[standing], ticket);
        ticket->rank = rank;
        if (rank)
            line_join(&waiting->due[standing], ticket);
    }
    if (queue->count)
        return;
    evg_tree_remove(&waiting->queues, &queue->node);
    waiting->recent = NULL;
    cell_free(waiting->cells, queue);
}

/* Inserts by age: an item that has been paused may be older than those in the list. */
static void add_young(struct waiting *waiting, struct item *item)
{
    struct list *before = waiting->young.prev;

    while (before != &waiting->young &&
           CONTAINER_OF(before, struct item, young)->added_at > item->added_at)
        before = before->prev;
    list_prepend(before, &item->young);
}

bool evg_waiting_add(struct waiting *waiting, struct item *item)
{
    struct key_queue *queue = queue_for(waiting, item->key);

    if (!queue)
        return false;
    item->queue = queue;
    item->standing = ON_TIME;
    item->timed = false;
    line_join(&queue->lines[ON_TIME], &item->ticket);
    list_init(&item->young);
    if (waiting->delay && !item->kept)
        add_young(waiting, item);
    else
        queue->old_count++;
    queue->count++;
    queue->cost += item->cost;
    waiting->count++;
    update(waiting, queue);
    return true;
}

/* It has left its line already. */
static void uncount(struct waiting *waiting, struct item *item)
{
    struct key_queue *queue = item->queue;

    queue->old_count -= list_empty(&item->young);
    list_remove(&item->young);
    queue->count--;
    queue->timed_count -= item->timed;
    queue->cost -= item->cost;
    waiting->count--;
    item->queue = NULL;
}

void evg_waiting_remove(struct waiting *waiting, struct item *item)
{
    struct key_queue *queue = item->queue;

    line_leave(&queue->lines[item->standing], &item->ticket);
    uncount(waiting, item);
    update(waiting, queue);
}

void evg_waiting_set_cost(struct waiting *waiting, struct item *item, uint64_t cost)
{
    item->queue->cost = item->queue->cost - item->cost + cost;
    item->cost = cost;
    update(waiting, item->queue);
}

static void set_standing(struct item *item, enum standing standing)
{
    line_leave(&item->queue->lines[item->standing], &item->ticket);
    item->standing = standing;
    line_join(&item->queue->lines[standing], &item->ticket);
}

void evg_waiting_reconsider(struct waiting *waiting, struct item *item)
{
    uint64_t *patience = &item->queue->patience;

    if (item->kept)
        return;
    if (!item->queue->timed_count)
        *patience = 0;
    item->queue->timed_count += !item->timed;
    item->timed = true;
    *patience = max_u64(*patience - *patience / 8, item->op.timeout.key - item->added_at);
    if (item->standing == ON_TIME)
        return;
    set_standing(item, ON_TIME);
    update(waiting, item->queue);
}

struct item *evg_waiting_any(const struct waiting *waiting)
{
    if (!waiting->queues.root)
        return NULL;

    const struct line *lines = CONTAINER_OF(waiting->queues.root, struct key_queue, node)->lines;

    return item_at(&line_first(&lines[line_empty(&lines[ON_TIME]) ? LATE : ON_TIME])->link);
}

uint64_t evg_waiting_age(struct waiting *waiting, uint64_t now)
{
    for (int i = 0; !list_empty(&waiting->young); i++) {
        struct item *item = CONTAINER_OF(waiting->young.next, struct item, young);

        if (item->added_at + waiting->delay > now || i == TURN_UNITS)
            return item->added_at + waiting->delay;
        list_remove(&item->young);
        item->queue->old_count++;
        update(waiting, item->queue);
    }
    return NEVER;
}

/* What the queue's next batch will cost, if its items are like the average. */
static uint64_t likely_cost(const struct waiting *waiting, const struct key_queue *queue)
{
    __extension__ unsigned __int128 cost =
        queue->cost * min_u64(queue->count, waiting->max_items) / queue->count;

    return cost < waiting->max_cost ? (uint64_t)cost : waiting->max_cost;
}

void evg_waiting_learn(struct waiting *waiting, uint64_t key, uint64_t cost, struct interval ran)
{
    uint64_t length = ran.end - ran.start;

    evg_estimate_learn(waiting->estimates, work_of(hash_pair(waiting->name, key), cost), ran,
                       length);
    evg_estimate_learn(waiting->estimates, work_of(waiting->name, cost), ran, length);
}

/* The time to allow for such a batch, with a margin. A key that seldom runs has no estimate, so
 * that of all the batcher's keys is used. That is capped at half the items' timeout, so that the
 * newest items always count as on time. */
static uint64_t allow(const struct waiting *waiting, const struct key_queue *queue, uint64_t cost,
                      uint64_t now)
{
    uint64_t time = evg_estimate_by_size(waiting->estimates,
                                         hash_pair(waiting->name, queue->node.key), cost, now);

    if (!time)
        time = min_u64(evg_estimate_by_size(waiting->estimates, waiting->name, cost, now),
                       queue->patience / 2);
    return time + time / 3;
}

/* If a batch of that cost would outlast even a new item's timeout, halves *cost until it would not,
 * and returns true. Does nothing if any item has no timeout, since that one fits any batch. */
static bool shrink(const struct waiting *waiting, const struct key_queue *queue, uint64_t now,
                   uint64_t *cost)
{
    uint64_t least = (uint64_t)(queue->cost / queue->count);

    for (uint64_t smaller = *cost; queue->timed_count == queue->count && smaller >= least;
         smaller /= 2) {
        if (allow(waiting, queue, smaller, now) > queue->patience - queue->patience / 8)
            continue;

        bool shrunk = smaller < *cost;

        *cost = smaller;
        return shrunk;
    }
    return false;
}

/* Moves items from one of the queue's lines to the list. An item whose deadline is before ends_at
 * becomes LATE instead. Returns how many did. */
static int pick(const struct waiting *waiting, struct line *line, uint64_t ends_at,
                uint64_t max_cost, struct taken *taken, struct list *items)
{
    int passed = 0;

    while (taken->count < waiting->max_items && passed < MAX_PASSED_OVER && !line_empty(line)) {
        struct item *item = item_at(&line_first(line)->link);

        if (item->timed && item->op.timeout.key < ends_at) {
            set_standing(item, LATE);
            passed++;
            continue;
        }
        if (taken->count && (taken->cost >= max_cost || item->cost > max_cost - taken->cost))
            break;
        line_leave(line, &item->ticket);
        list_append(items, &item->ticket.link);
        taken->count++;
        taken->cost += item->cost;
    }
    return passed;
}

static struct key_queue *first_due(const struct waiting *waiting, enum standing standing)
{
    return CONTAINER_OF(line_first(&waiting->due[standing]) - standing, struct key_queue, tickets);
}

/* Whether another key has an item of higher priority than the first that was picked. Age does not
 * count: the key keeps the turn of the items that it has just passed over. Otherwise a key with
 * slow batches would never get a turn. */
static bool is_outranked(struct waiting *waiting, struct key_queue *queue, const struct list *items)
{
    line_leave(&waiting->due[ON_TIME], &queue->tickets[ON_TIME]);
    queue->tickets[ON_TIME].rank = 0;

    const union ticket *other = line_first(&waiting->due[ON_TIME]);

    return other && rank_priority(other->rank) > rank_priority(item_at(items->next)->ticket.rank);
}

struct taken evg_waiting_take(struct waiting *waiting, uint64_t now, struct list *items)
{
    enum standing standing = line_empty(&waiting->due[ON_TIME]) ? LATE : ON_TIME;
    struct key_queue *queue = first_due(waiting, standing);
    struct line *line = &queue->lines[standing];
    struct taken taken = {.key = queue->node.key};
    uint64_t cost = likely_cost(waiting, queue);
    uint64_t max_cost = shrink(waiting, queue, now, &cost) ? cost : waiting->max_cost;
    uint64_t ends_at = standing == ON_TIME ? now + allow(waiting, queue, cost, now) : 0;
    int passed = pick(waiting, line, ends_at, max_cost, &taken, items);

    taken.unfinished = passed && (passed == MAX_PASSED_OVER || !taken.count ||
                                  is_outranked(waiting, queue, items));
    while (taken.unfinished && !list_empty(items)) {
        struct item *item = item_at(items->prev);

        list_remove(&item->ticket.link);
        line_join(line, &item->ticket);
    }
    LIST_EACH (link, items) {
        uncount(waiting, item_at(link));
    }
    update(waiting, queue);
    return taken;
}
