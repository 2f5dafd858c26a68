/* The order in which big requests get their turns. Half of the work goes to the request with the
 * least left, so that small ones pass, and half to the oldest, so that none starves. One that is
 * unlikely to meet its deadline waits while another could. So in overload some requests fail and
 * the rest are finished, where sharing the time among them all would finish none. */
#ifndef LINE_H
#define LINE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct ticket {
    TAILQ_ENTRY(ticket) link;
    struct line *line;
    uint64_t left, running; /* cost that has not started, and that has started and not ended */
    uint64_t deadline_us;
    bool begun;
    bool abandoned; /* set by its owner: it is next, even with no room */
};

struct line {
    TAILQ_HEAD(, ticket) tickets; /* the oldest first */
    bool whole;                   /* each request has one turn, and a load of 1 whatever its cost */
    uint64_t capacity, load;      /* otherwise its load is the cost that it has running */
    int64_t lead;                 /* cost given to the smallest, less that given to the oldest */
    int side;                     /* which of those line_next() chose: 1, -1, or 0 for both */
    /* Recent load times its duration, and the cost that ended meanwhile. */
    double load_us, cost;
    uint64_t changed_us;
};

void line_init(struct line *line, uint64_t capacity, bool whole);
/* cost is above 0. */
void line_join(struct line *line, struct ticket *ticket, uint64_t cost, uint64_t deadline_us);
void line_leave(struct ticket *ticket);

/* Whose turn it is, or NULL. It then starts work of about line_room(), or leaves. */
struct ticket *line_next(struct line *line, uint64_t now_us);
uint64_t line_room(const struct line *line);
void line_start(struct ticket *ticket, uint64_t cost, uint64_t now_us);
void line_end(struct ticket *ticket, uint64_t cost, bool succeeded, uint64_t now_us);

#endif
