/* What the example servers share: HTTP with limits, listeners, options, /healthz, /metrics,
 * hang-ups, deadlines and stopping. An application fills in a struct app and calls server_main().
 * This header is all that it includes. */
#ifndef SERVER_H
#define SERVER_H

#include "options.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <evgpu/evgpu.h>
#include <stdatomic.h>
#include <stdbool.h>

/* ---- Loops ---- */

/* One thread of the server. Only that thread uses it, once all are open. */
struct loop {
    const struct options *options;
    size_t index;
    struct event_base *base;
    struct evgpu *gpu;
    struct evgpu_device *device;
    void *state; /* the application's: app.state_size bytes, zero at first */
    /* The application sets these two, if it needs them. */
    uint64_t round; /* see request_await_turns() */
    bool loading;   /* it has a chain that may take any time, which /healthz does not hold against
                       the device */
};

typedef void (*loop_fn)(struct loop *loop, void *arg);

/* Calls visit on each other loop's thread in turn, and then done on this one's, never inside this
 * call. Until then this loop keeps its handle, so the others may import its frozen buffers. Loops
 * that have stopped are left out. Returns false, and calls nothing, if this loop has stopped or
 * its last tour is not done. */
bool loop_tour(struct loop *loop, loop_fn visit, loop_fn done, void *arg);

/* ---- Requests ----
 * A request goes through stages, which run on its loop. Each stage replies, fails, or awaits work
 * and names the next. The server frees the request when nothing is awaited any more, so it always
 * outlives its offloads.
 *
 * If awaited work fails, the deadline passes or the client leaves, the server replies at once,
 * cancels the rest, and runs no further stage. */

/* The first member of the application's own struct. */
struct request {
    struct loop *loop;
    const char *query;     /* after the "?", or "". Valid in the first stage only */
    struct evbuffer *body; /* a worker may use these two while the loop awaits it */
    struct evbuffer *reply;
    atomic_bool over; /* set by the loop when it has replied or the client has left */
};

typedef void (*stage_fn)(struct request *request);

/* id is what a submit returned, an error too, and its done must call request_done(). A stage may
 * await any number. next runs inside the last one's done, if they all succeeded. */
void request_await(struct request *request, evgpu_id id, stage_fn next);
void request_done(int status, void *request);

/* Sends request->reply with status 200, or 503 if replies have no room. These three do nothing once
 * the request is over. */
void request_reply(struct request *request, const char *content_type);
void request_fail(struct request *request, int http_status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* For a status that evgpu has just returned: replies 500, 503 or 504, with its sentence. It also
 * takes request_refuse()'s. */
void request_fail_with(struct request *request, int status);
/* request_fail() for a host step, on any thread: the step returns what this does. Steps that may
 * refuse one request must not run at the same time. */
int request_refuse(struct request *request, int http_status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* For a POST: sends request->reply, which is one line with its newline, as a server-sent event.
 * request_reply() or a failure then makes the last event. Returns false while the client is behind,
 * so make no more for now: caught_up is called when it has read them, and is no stage. A client
 * that stays behind for --transfer-ms is dropped. Does nothing once the request is over. */
bool request_send_event(struct request *request, stage_fn caught_up);

/* In the first stage: a deadline other than --deadline-ms. */
void request_set_deadline(struct request *request, uint64_t ms);

/* ---- Turns ----
 * Big requests wait in line, so that evgpu's queues stay short for small ones. line.h has the
 * order. A stage may await one of these two, and then nothing else. */

/* For a request whose offloads take about as long as parsing this many bytes: runs next when a
 * worker is free for work of that size. That may be inside this call. */
void request_await_worker(struct request *request, uint64_t bytes, stage_fn next);

/* Awaits the request's next pieces of work until their cost reaches room, and returns that cost. */
typedef uint64_t (*turn_fn)(struct request *request, uint64_t room);
/* For a request of many pieces, which cost this much together: calls turn until it has awaited them
 * all. The pieces of all such requests that have not ended cost about loop->round. */
void request_await_turns(struct request *request, uint64_t cost, turn_fn turn);

/* Work of this cost, or of these bytes, has succeeded, and the next in line may start. It counts
 * request->reply as request_reply() would. What is left is ended when the request is freed. */
void request_end_turn(struct request *request, uint64_t cost);

/* ---- The application ---- */

struct route {
    const char *path;
    size_t request_size; /* of the struct that starts with a struct request; the rest is zero */
    stage_fn first;
    stage_fn release; /* frees what the stages left in it, however it ended; may be NULL */
    bool get;         /* it takes GET and HEAD, and not POST */
};

/* One series of /metrics. A row whose help is NULL continues the family above it. */
struct series {
    const char *name;  /* without the prefix. One that ends in _total is a counter */
    const char *label; /* such as kind="short", or NULL */
    const char *help;
};

/* Each list ends with a row of zeros. All but the first four members may be left out. */
struct app {
    const char *name;    /* the prefix of its metrics */
    const char *summary; /* for --help */
    const struct route *routes;
    size_t state_size;

    const struct setting *settings; /* its own options */
    const struct preset *presets;   /* its own defaults for the shared ones */
    /* If a request is many short chains: /healthz takes this for the deadline, where it is less. */
    uint64_t longest_chain_ms;

    /* On the main thread, before serving, so it may block. If it returns false it has said why on
     * stderr. It comes for each loop in order, with its device open and nothing else on its base:
     * event_base_dispatch() runs what it has submitted. It may use first, which is loop 0. */
    bool (*open)(struct loop *loop, struct loop *first);
    /* For each loop that was given to open, even if that failed: on the thread that has the loop,
     * just before its evgpu_free(). */
    void (*stop)(struct loop *loop);

    /* SIGHUP, on loop 0. Without it, that signal ends the process. */
    void (*reload)(struct loop *loop);

    /* On each loop, a few times a second: sets values[i] for series[i]. */
    const struct series *series;
    void (*sample)(struct loop *loop, uint64_t *values);

    /* Writes the body of every error, and returns its content type. By default that is the cause
     * as a line of text. A long cause is cut, at the end of a UTF-8 character. */
    const char *(*format_error)(struct evbuffer *body, int http_status, const char *cause);
};

/* Serves until a signal or the loss of the device. Returns the exit status. */
int server_main(const struct app *app, int argc, char **argv);

#endif
