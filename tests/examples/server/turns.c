/* The order of examples/server/line.h, on a simulated device that does one unit of cost a
 * microsecond. */
#include "line.h"

#include <criterion/criterion.h>

enum { BATCH = 100, ROUND = 4 * BATCH, MAX_CLIENTS = 2000 };

static struct client {
    struct ticket ticket; /* first, for the cast */
    uint64_t arrives, cost, ended;
} clients[MAX_CLIENTS];

/* Serves the clients, which are in order of arrival. Returns how many ended in time. */
static size_t serve(size_t count, uint64_t patience, bool whole)
{
    struct {
        struct client *client;
        uint64_t cost;
    } queue[ROUND];
    size_t arrived = 0, first = 0, end = 0, in_time = 0;
    struct line line;

    line_init(&line, whole ? 1 : ROUND, whole);
    for (uint64_t now = 0; arrived < count || first < end;) {
        if (first < end) {
            struct client *client = queue[first % ROUND].client;
            uint64_t cost = queue[first++ % ROUND].cost;

            now += cost;
            line_end(&client->ticket, cost, now <= client->ticket.deadline_us, now);
            if (!client->ticket.left && !client->ticket.running &&
                now <= client->ticket.deadline_us) {
                client->ended = now;
                in_time++;
            }
        } else if (now < clients[arrived].arrives) {
            now = clients[arrived].arrives;
        }
        for (; arrived < count && clients[arrived].arrives <= now; arrived++)
            line_join(&line, &clients[arrived].ticket, clients[arrived].cost,
                      clients[arrived].arrives + patience);
        for (size_t i = 0; i < arrived; i++)
            clients[i].ticket.abandoned = now > clients[i].ticket.deadline_us;
        for (struct ticket *ticket; (ticket = line_next(&line, now));) {
            if (!ticket->abandoned) {
                queue[end % ROUND].client = (struct client *)ticket;
                queue[end % ROUND].cost = whole || ticket->left < BATCH ? ticket->left : BATCH;
                line_start(ticket, queue[end++ % ROUND].cost, now);
            }
            if (ticket->abandoned || !ticket->left)
                line_leave(ticket);
        }
    }
    return in_time;
}

Test(turns, of_a_burst_as_many_end_as_there_is_time_for)
{
    for (size_t i = 0; i < 12; i++)
        clients[i].cost = 2000;
    cr_assert_eq(serve(12, 6 * 2000 + ROUND, false), 6);
}

/* First come, first served would begin each with too little time left, and finish none. */
Test(turns, lasting_overload_leaves_the_device_to_requests_that_end)
{
    for (uint64_t overload = 2; overload <= 10; overload += 8) {
        for (uint64_t patience = 3000; patience <= 48000; patience *= 4) {
            for (int whole = 0; whole < 2; whole++) {
                for (size_t i = 0; i < 1000; i++)
                    clients[i] = (struct client){.arrives = i * 2000 / overload, .cost = 2000};
                size_t in_time = serve(1000, patience, whole);

                cr_assert_geq(in_time, 900 / overload, "%zu at %d times, with %d us", in_time,
                              (int)overload, (int)patience);
            }
        }
    }
}

Test(turns, a_small_request_waits_two_rounds_at_most_whenever_it_comes)
{
    for (size_t i = 0; i < 16; i++)
        clients[i].cost = 5000 + 300 * (i % 5);
    for (size_t i = 16; i < 56; i++)
        clients[i] = (struct client){.arrives = (i - 15) * 2000, .cost = BATCH / 2};
    cr_assert_eq(serve(56, UINT32_MAX, false), 56);
    for (size_t i = 16; i < 56; i++)
        cr_assert_leq(clients[i].ended - clients[i].arrives, 2 * (uint64_t)ROUND);
}

Test(turns, small_requests_that_fill_the_device_leave_half_of_it_to_a_big_one)
{
    clients[0].cost = 20000;
    for (size_t i = 1; i < MAX_CLIENTS; i++)
        clients[i] = (struct client){.arrives = i * BATCH / 2, .cost = BATCH};
    serve(MAX_CLIENTS, UINT32_MAX, false);
    cr_assert(clients[0].ended > 0 && clients[0].ended <= 2 * 20000 + ROUND);
}
