/* A request's life: admission, its stages and turns, its deadline, and its client leaving. The
 * reply and the freeing are separate, because done waits for a running offload and a deadline must
 * not. Runs on the loop, but for request_refuse(). */
#include "request.h"

#include "clock.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { REFUSED = 1 }; /* a step's status, from request_refuse() */

/* Work of fewer bytes takes a millisecond or two, and has no line. Each line is for work several
 * times as big as the last one's, and has workers of its own. */
enum { SMALL_WORK = 65536, WORK_GROWTH = 8 };

struct life {
    struct ticket ticket; /* first, for the cast */
    turn_fn turn;         /* NULL when the turn is for a worker */
    struct requests *requests;
    const struct route *route;
    struct connection *conn; /* these two are valid until the request is over */
    struct evhttp_request *message;
    size_t body_size;
    uint64_t start_us, deadline_ms;
    struct event *timer;
    stage_fn next, caught_up;
    evgpu_id *ids; /* all that the latest stage awaited; those that have ended are harmless */
    size_t id_count, id_room, pending;
    /* A step writes these two, and the loop reads them in that step's done. */
    int refusal;
    char cause[HTTP_MAX_CAUSE + 1];
    alignas(max_align_t) char request[]; /* the application's struct */
};

static struct life *life_of(const struct request *request)
{
    return (struct life *)((const char *)request - offsetof(struct life, request));
}

/* ---- Ending ---- */

/* Marks the request as over, and ends its work as timed out or as cancelled. */
static void end_work(struct request *request, bool late)
{
    struct life *life = life_of(request);

    request->over = true;
    evtimer_del(life->timer);
    life->ticket.abandoned = true;
    if (life->ticket.left)
        event_active(life->requests->turns, 0, 0);
    for (size_t i = 0; i < life->id_count; i++) {
        if (late)
            evgpu_set_timeout(request->loop->gpu, life->ids[i], 0);
        else
            evgpu_cancel(request->loop->gpu, life->ids[i]);
    }
}

static bool count_reply(struct request *request)
{
    if (!request->over &&
        !http_make_room(life_of(request)->conn, evbuffer_get_length(request->reply)))
        request_fail(request, 503, "too many bytes of replies are unread; the limit is %" PRIu64,
                     request->loop->options->max_buffered);
    return !request->over;
}

void request_reply(struct request *request, const char *content_type)
{
    struct life *life = life_of(request);

    if (!count_reply(request))
        return;
    evbuffer_add_buffer(evhttp_request_get_output_buffer(life->message), request->reply);
    http_reply(life->conn, 200, content_type);
    end_work(request, false);
}

static void on_caught_up(void *request)
{
    life_of(request)->caught_up(request);
}

bool request_send_event(struct request *request, stage_fn caught_up)
{
    struct life *life = life_of(request);

    life->caught_up = caught_up;
    return request->over || http_send_event(life->conn, request->reply, on_caught_up);
}

void request_fail(struct request *request, int http_status, const char *format, ...)
{
    va_list args;

    if (request->over)
        return;
    va_start(args, format);
    http_vfail(life_of(request)->conn, http_status, format, args);
    va_end(args);
    end_work(request, http_status == 504);
}

void request_fail_with(struct request *request, int status)
{
    const char *cause = evgpu_last_error(request->loop->gpu);

    if (status == REFUSED && life_of(request)->refusal)
        request_fail(request, life_of(request)->refusal, "%s", life_of(request)->cause);
    else if (status == EVGPU_ETIMEDOUT)
        request_fail(request, 504, "the deadline of %" PRIu64 " ms has passed",
                     life_of(request)->deadline_ms);
    else if (status == EVGPU_ELOST)
        request_fail(request, 503, "the device is lost: %s", cause);
    else if (status == EVGPU_EAGAIN || status == EVGPU_ENOMEM)
        request_fail(request, 503, "there is no room now: %s", cause);
    else
        request_fail(request, 500, "%s", cause);
}

int request_refuse(struct request *request, int http_status, const char *format, ...)
{
    struct life *life = life_of(request);
    va_list args;

    life->refusal = http_status;
    va_start(args, format);
    vsnprintf(life->cause, sizeof(life->cause), format, args);
    va_end(args);
    return REFUSED;
}

static void on_client_gone(void *arg)
{
    end_work(arg, false);
}

static void on_deadline(evutil_socket_t fd, short what, void *arg)
{
    (void)fd, (void)what;
    request_fail_with(arg, EVGPU_ETIMEDOUT);
}

static void end_turn(struct life *life, uint64_t cost, bool succeeded)
{
    if (!life->ticket.running)
        return;
    line_end(&life->ticket, cost, succeeded, now_us());
    if (life->requests->waiting)
        event_active(life->requests->turns, 0, 0);
}

static void free_life(struct life *life)
{
    struct request *request = (struct request *)life->request;

    end_turn(life, life->ticket.running, false);
    if (request->body)
        http_free_body(life->requests->http, request->body, life->body_size);
    if (request->reply)
        evbuffer_free(request->reply);
    if (life->timer)
        event_free(life->timer);
    free(life->ids);
    free(life);
}

/* ---- Stages ---- */

/* A cancel can lose the race with success, so work that succeeded may belong to a request that is
 * over. */
static void run_stage(struct request *request, stage_fn stage)
{
    struct life *life = life_of(request);

    life->id_count = 0;
    if (!request->over)
        stage(request);
    if (life->pending)
        return;
    request_fail(request, 500, "the server made no reply");
    if (life->route->release)
        life->route->release(request);
    life->requests->in_progress--;
    free_life(life);
}

static bool remember(struct life *life, evgpu_id id)
{
    if (life->id_count == life->id_room) {
        evgpu_id *ids = reallocarray(life->ids, 2 * life->id_room + 2, sizeof(*ids));

        if (!ids)
            return false;
        life->ids = ids;
        life->id_room = 2 * life->id_room + 2;
    }
    life->ids[life->id_count++] = id;
    return true;
}

void request_await(struct request *request, evgpu_id id, stage_fn next)
{
    struct life *life = life_of(request);
    uint64_t now = now_us(), deadline = life->start_us + life->deadline_ms * 1000;

    if (id < 0) {
        request_fail_with(request, (int)id);
        return;
    }
    life->pending++;
    life->next = next;
    if (!remember(life, id))
        request_fail(request, 503, "out of memory");
    if (request->over)
        evgpu_cancel(request->loop->gpu, id);
    else /* evgpu is told as well as the timer, since a batcher plans by timeouts */
        evgpu_set_timeout(request->loop->gpu, id, deadline > now ? deadline - now : 0);
}

void request_done(int status, void *request)
{
    struct life *life = life_of(request);

    if (status)
        request_fail_with(request, status);
    if (--life->pending == 0)
        run_stage(request, life->next);
}

/* ---- Turns ---- */

static void join(struct life *life, struct line *line, uint64_t cost)
{
    end_turn(life, life->ticket.running, false);
    line_join(line, &life->ticket, cost, life->start_us + life->deadline_ms * 1000);
    life->pending++;
    life->requests->waiting++;
    event_active(life->requests->turns, 0, 0);
}

void request_await_worker(struct request *request, uint64_t bytes, stage_fn next)
{
    struct life *life = life_of(request);
    size_t line = 0;

    for (uint64_t least = SMALL_WORK; bytes >= least && line < WORKER_LINES; least *= WORK_GROWTH)
        line++;
    if (!line) {
        next(request);
        return;
    }
    life->turn = NULL;
    life->next = next;
    join(life, &life->requests->lines[line], bytes);
}

void request_await_turns(struct request *request, uint64_t cost, turn_fn turn)
{
    struct life *life = life_of(request);

    life->turn = turn;
    join(life, &life->requests->lines[0], cost);
}

void request_end_turn(struct request *request, uint64_t cost)
{
    if (!life_of(request)->ticket.running)
        return;
    end_turn(life_of(request), cost, true);
    count_reply(request);
}

static void give_turn(struct life *life)
{
    struct request *request = (struct request *)life->request;
    struct ticket *ticket = &life->ticket;

    if (!request->over)
        line_start(ticket, life->turn ? life->turn(request, line_room(ticket->line)) : ticket->left,
                   now_us());
    if (ticket->left && !request->over)
        return;
    line_leave(ticket);
    life->requests->waiting--;
    request_done(0, request);
}

/* An event of its own, so that no request's stage runs inside another's. */
static void on_turns(evutil_socket_t fd, short what, void *arg)
{
    struct requests *requests = arg;

    (void)fd, (void)what;
    for (struct line *line = requests->lines; line <= requests->lines + WORKER_LINES; line++)
        for (struct ticket *ticket; (ticket = line_next(line, now_us()));)
            give_turn((struct life *)ticket);
}

/* ---- Starting ---- */

bool requests_init(struct requests *requests)
{
    const struct loop *loop = requests->loop;

    line_init(&requests->lines[0], loop->round, false);
    for (size_t i = 1; i <= WORKER_LINES; i++)
        line_init(&requests->lines[i], loop->options->workers, true);
    requests->turns = event_new(loop->base, -1, 0, on_turns, requests);
    return requests->turns != NULL;
}

void request_set_deadline(struct request *request, uint64_t ms)
{
    struct life *life = life_of(request);

    life->deadline_ms = ms;
    if (!request->over)
        start_timer(life->timer, ms);
}

static struct life *life_new(struct requests *requests, const struct route *route,
                             struct connection *conn)
{
    struct life *life = calloc(1, sizeof(*life) + route->request_size);

    if (!life)
        return NULL;
    struct request *request = (struct request *)life->request;
    life->requests = requests;
    life->route = route;
    life->conn = conn;
    life->timer = evtimer_new(requests->loop->base, on_deadline, request);
    request->loop = requests->loop;
    request->reply = evbuffer_new();
    request->body = http_take_body(conn, &life->body_size);
    if (life->timer && request->reply && request->body)
        return life;
    free_life(life);
    return NULL;
}

void request_start(struct requests *requests, const struct route *route, struct connection *conn,
                   struct evhttp_request *message)
{
    const struct options *options = requests->loop->options;
    const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(message));

    if (requests->in_progress >= options->max_requests) {
        http_fail(conn, 503, "too many requests are in progress; the limit is %" PRIu64,
                  options->max_requests);
        return;
    }
    struct life *life = life_new(requests, route, conn);
    if (!life) {
        http_fail(conn, 503, "out of memory");
        return;
    }
    struct request *request = (struct request *)life->request;
    request->query = query ? query : "";
    life->message = message;
    life->start_us = now_us();
    requests->in_progress++;
    request_set_deadline(request, options->deadline_ms);
    http_on_gone(conn, on_client_gone, request);
    run_stage(request, route->first);
}
