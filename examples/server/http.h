/* evhttp, plus what a server needs and it lacks: strict framing, word of a client that hangs up,
 * limits on connections, time and buffered bytes, and a drain. All of it runs on one loop. */
#ifndef HTTP_H
#define HTTP_H

#include "options.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <stdarg.h>

struct http;
struct connection;

#define HTTP_TEXT "text/plain; charset=utf-8"

enum {
    HTTP_SPARE_CONNECTIONS = 64, /* accepted above the limit, to be told so */
    HTTP_MAX_CAUSE = 512         /* bytes of an error's sentence */
};

struct http_stats {
    uint64_t connections, buffered_bytes, reply_bytes; /* now */
    uint64_t hang_ups;        /* clients that left before their reply was ready */
    uint64_t readers_dropped; /* clients that were too slow to read it */
    uint64_t replies[600];    /* by status */
};

/* Gets each whole request, and replies to it once, now or later. */
typedef void (*http_handler)(struct connection *conn, struct evhttp_request *request, void *arg);
typedef void (*http_cb)(void *arg);
/* Writes an error's body, and returns its content type. */
typedef const char *(*http_format)(struct evbuffer *body, int status, const char *cause);

/* Takes listener, a listening and non-blocking socket, even if it fails. A NULL format gives errors
 * as a line of text. */
struct http *http_new(struct event_base *base, const struct options *options, int listener,
                      http_format format, http_handler handler, void *arg);
/* Only before the loop has run, or after the drain. */
void http_free(struct http *http);
const struct http_stats *http_stats(const struct http *http);
/* Call it a few times a second: it accepts again after descriptors ran out. */
void http_update_listener(struct http *http);

/* Moves the body out of the request. Its size counts against --max-buffered until it is freed. */
struct evbuffer *http_take_body(struct connection *conn, size_t *size);
void http_free_body(struct http *http, struct evbuffer *body, size_t size);

/* For a handler that replies later. If gone is called, the connection and the request are no
 * longer the handler's, and it must not reply. */
void http_on_gone(struct connection *conn, http_cb gone, void *arg);

/* Counts size bytes, which the handler has made and not yet sent, in place of the last size. What
 * is sent counts by itself, as it leaves, so it should be in small segments. False if that is more
 * than before and does not fit --max-buffered beside others' replies. Alone, any size does. */
bool http_make_room(struct connection *conn, size_t size);

/* After http_on_gone(): sends line, which ends with a newline, as a server-sent event. False if the
 * client is behind. Then caught_up gets gone's argument when it is not, or the client is dropped
 * after --transfer-ms. */
bool http_send_event(struct connection *conn, struct evbuffer *line, http_cb caught_up);

/* Sends what is in the request's output buffer. After events it is the last of them, and the status
 * is only counted. */
void http_reply(struct connection *conn, int status, const char *content_type);
/* Sends an error with this cause instead. */
void http_fail(struct connection *conn, int status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void http_vfail(struct connection *conn, int status, const char *format, va_list args)
    __attribute__((format(printf, 3, 0)));

/* The three stages of stopping. From now on each reply closes its connection. */
void http_end_keep_alive(struct http *http);
/* Stops listening, and calls drained when the last connection has closed. */
void http_drain(struct http *http, http_cb drained, void *arg);
/* Ends the drain: unanswered requests get 503, and the other connections are closed. */
void http_abandon(struct http *http);

#endif
