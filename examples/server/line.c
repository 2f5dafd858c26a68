/* Lines are no longer than --max-requests, so each choice looks at every ticket. */
#include "line.h"

#include <stddef.h>

enum { MEMORY = 4 }; /* the pace is that of the last few times the capacity */

void line_init(struct line *line, uint64_t capacity, bool whole)
{
    *line = (struct line){.capacity = capacity, .whole = whole};
    TAILQ_INIT(&line->tickets);
}

void line_join(struct line *line, struct ticket *ticket, uint64_t cost, uint64_t deadline_us)
{
    ticket->line = line;
    ticket->left = cost;
    ticket->deadline_us = deadline_us;
    ticket->begun = false;
    TAILQ_INSERT_TAIL(&line->tickets, ticket, link);
}

void line_leave(struct ticket *ticket)
{
    TAILQ_REMOVE(&ticket->line->tickets, ticket, link);
    ticket->left = 0;
}

/* How long it would take, if it went next and kept the line to itself. By Little's law, load_us
 * over cost is the time for a unit of a whole request's cost, or else for a round of pieces. */
static double us_needed(const struct line *line, const struct ticket *ticket)
{
    double pace = line->cost > 0 ? line->load_us / line->cost : 0, left = (double)ticket->left;

    return pace * (line->whole ? left : 1 + left / (double)line->capacity);
}

struct ticket *line_next(struct line *line, uint64_t now_us)
{
    struct ticket *ticket, *oldest = NULL, *smallest = NULL, *least_late = NULL;
    double most_spare = 0;

    TAILQ_FOREACH(ticket, &line->tickets, link)
    {
        if (ticket->abandoned)
            return ticket;

        double needed = us_needed(line, ticket);
        double spare = (double)ticket->deadline_us - (double)now_us - needed;

        /* To begin, it needs the time twice over, since it may get only half of the turns. */
        if (spare >= (ticket->begun ? 0 : needed)) {
            oldest = oldest ? oldest : ticket;
            smallest = smallest && smallest->left <= ticket->left ? smallest : ticket;
        } else if (!least_late || spare > most_spare) {
            least_late = ticket;
            most_spare = spare;
        }
    }
    line->side = oldest == smallest ? 0 : line->lead > 0 ? -1 : 1;
    if (!line_room(line))
        return NULL;
    return !oldest ? least_late : line->side > 0 ? smallest : oldest;
}

uint64_t line_room(const struct line *line)
{
    return line->capacity > line->load ? line->capacity - line->load : 0;
}

static void set_load(struct line *line, uint64_t load, uint64_t now_us)
{
    line->load_us += (double)line->load * (double)(now_us - line->changed_us);
    line->changed_us = now_us;
    line->load = load;
}

void line_start(struct ticket *ticket, uint64_t cost, uint64_t now_us)
{
    struct line *line = ticket->line;

    ticket->begun = true;
    ticket->left -= cost;
    ticket->running += cost;
    line->lead = line->side ? line->lead + line->side * (int64_t)cost : 0;
    set_load(line, line->load + (line->whole ? 1 : cost), now_us);
}

void line_end(struct ticket *ticket, uint64_t cost, bool succeeded, uint64_t now_us)
{
    struct line *line = ticket->line;
    uint64_t load = line->whole ? 1 : cost;
    double kept = 1 / (1 + (double)load / (double)(MEMORY * line->capacity));

    ticket->running -= cost;
    set_load(line, line->load - load, now_us);
    if (succeeded) {
        line->load_us *= kept;
        line->cost = (line->cost + (double)cost) * kept;
    }
}
