/* The loop's side of request.c. The application's is in server.h. */
#ifndef REQUEST_H
#define REQUEST_H

#include "http.h"
#include "line.h"
#include "server.h"

enum { WORKER_LINES = 3 }; /* by the size of the work; the smallest needs none */

/* What the requests of one loop share. */
struct requests {
    struct loop *loop;
    struct http *http;
    uint64_t in_progress, waiting;
    struct line lines[1 + WORKER_LINES]; /* the first is request_await_turns()'s */
    struct event *turns;                 /* active when a line may move */
};

/* Set loop first. The caller frees turns, after the handle. */
bool requests_init(struct requests *requests);

/* Admits the request and runs its first stage, or replies 503. */
void request_start(struct requests *requests, const struct route *route, struct connection *conn,
                   struct evhttp_request *message);

#endif
