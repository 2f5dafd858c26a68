/* A line: a queue in order of rank, the most urgent first and among equals the oldest.
 *
 * Nearly all who join have the default priority and belong at one end, so those go in a list. The
 * rest go in a tree. Joining cannot fail, and no call takes more than O(log n). */
#ifndef EVG_LINE_H
#define EVG_LINE_H

#include "base/list.h"
#include "base/tree.h"

#define MAX_PRIORITY 100

/* A rank is one word, and the lower goes first. From the top bit down: 8 bits of priority,
 * inverted; RANK_LATE; a serial number; and RANK_IN_TREE, which is set while the ticket is in a
 * line's tree.
 *
 * RANK_LATE marks work that would miss its deadline. Such work is "passed over": it goes behind all
 * other work of its priority. The youngest of it has the best chance, so its serial number is
 * inverted too. */
#define RANK_SHIFT 56
#define RANK_LATE ((uint64_t)1 << 55)
#define RANK_IN_TREE ((uint64_t)1)

/* A place in a line. While it is in none, link may be used for any other list. */
union ticket {
    struct {
        struct list link;
        uint64_t rank;
    };
    struct tree_node node;
};

_Static_assert(offsetof(union ticket, rank) == offsetof(union ticket, node.key), "rank is the key");

struct line {
    struct list list;
    struct tree tree;
};

static inline uint64_t rank_of(int priority, uint64_t serial)
{
    return (uint64_t)(MAX_PRIORITY + 1 - priority) << RANK_SHIFT | serial << 1;
}

static inline int rank_priority(uint64_t rank)
{
    return MAX_PRIORITY + 1 - (int)(rank >> RANK_SHIFT);
}

/* These two clear and set RANK_LATE. Both clear RANK_IN_TREE. */
static inline uint64_t rank_on_time(uint64_t rank)
{
    return (rank & RANK_LATE ? rank ^ (2 * RANK_LATE - 1) : rank) & ~RANK_IN_TREE;
}

static inline uint64_t rank_late(uint64_t rank)
{
    return rank_on_time(rank) ^ (2 * RANK_LATE - 2);
}

static inline uint64_t rank_serial(uint64_t rank)
{
    return (rank_on_time(rank) & (RANK_LATE - 1)) >> 1;
}

static inline uint64_t rank_with_priority(uint64_t rank, int priority)
{
    return rank_of(priority, rank_serial(rank));
}

static inline void line_init(struct line *line)
{
    list_init(&line->list);
    line->tree.root = NULL;
}

static inline bool line_empty(const struct line *line)
{
    return list_empty(&line->list) && !line->tree.root;
}

static inline union ticket *ticket_of(const struct list *link)
{
    return CONTAINER_OF(link, union ticket, link);
}

/* NULL if the line is empty. */
static inline union ticket *line_first(const struct line *line)
{
    union ticket *listed = list_empty(&line->list) ? NULL : ticket_of(line->list.next);

    if (LIKELY(!line->tree.root))
        return listed;

    union ticket *first = CONTAINER_OF(evg_tree_first(&line->tree), union ticket, node);

    return listed && listed->rank < first->rank ? listed : first;
}

/* Whether nobody in the line outranks that rank. */
static inline bool line_lets_pass(const struct line *line, uint64_t rank)
{
    return LIKELY(line_empty(line)) || rank <= line_first(line)->rank;
}

/* Tickets of the default priority and the same rank stay in the order in which they joined. */
static inline void line_join(struct line *line, union ticket *ticket)
{
    struct list *list = &line->list;
    bool ordinary = rank_priority(ticket->rank) == 0 && !(ticket->rank & RANK_LATE);

    if (LIKELY(ordinary && (list_empty(list) || ticket->rank >= ticket_of(list->prev)->rank)))
        list_append(list, &ticket->link);
    else if (ordinary && ticket->rank < ticket_of(list->next)->rank)
        list_prepend(list, &ticket->link);
    else
        evg_tree_add(&line->tree, &ticket->node, ticket->rank | RANK_IN_TREE);
}

static inline bool ticket_in_tree(const union ticket *ticket)
{
    return ticket->rank & RANK_IN_TREE;
}

static inline void line_leave(struct line *line, union ticket *ticket)
{
    if (LIKELY(!ticket_in_tree(ticket))) {
        list_remove(&ticket->link);
        return;
    }

    uint64_t rank = ticket->rank & ~RANK_IN_TREE;

    evg_tree_remove(&line->tree, &ticket->node);
    list_init(&ticket->link);
    ticket->rank = rank;
}

#endif
