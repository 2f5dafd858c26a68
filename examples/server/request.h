/* The loop's side of request.c. The application's is in server.h. */
#ifndef REQUEST_H
#define REQUEST_H

#include "http.h"
#include "server.h"

/* What the requests of one loop share. */
struct requests {
    struct loop *loop;
    struct http *http;
    uint64_t in_progress;
};

/* Admits the request and runs its first stage, or replies 503. */
void request_start(struct requests *requests, const struct route *route, struct connection *conn,
                   struct evhttp_request *message);

#endif
