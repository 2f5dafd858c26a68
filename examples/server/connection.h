/* What the files behind http.h share. http.c calls the two others, and replying.c calls
 * receiving.c. */
#ifndef CONNECTION_H
#define CONNECTION_H

#include "framing.h"
#include "http.h"

#include <event2/bufferevent.h>

#define RETRY_AFTER "1"

/* What a connection may hold each way, however full --max-buffered is. So a small request, such as
 * a health check, always gets through. */
enum { ALLOWANCE = 32768 };

enum state { ACCEPTED, IDLE, RECEIVING, WORKING, REPLYING, REFUSED, LINGERING };

struct connection {
    struct http *http;
    enum state state;
    bool unwelcome; /* it came when --max-connections were open */
    struct bufferevent *socket;
    struct evhttp_connection *evcon;
    struct event *timer; /* what it means depends on the state */

    /* receiving.c's */
    struct framing framing;
    size_t held; /* bytes received and not yet given to the handler */
    bool reading_more;

    /* While WORKING. */
    struct evhttp_request *request;
    http_cb gone;
    void *gone_arg;
    bool input_ended;
    bool probed;       /* the reply's first byte has been sent */
    bool streaming;    /* it is events, and the first has been sent */
    http_cb caught_up; /* not NULL while the client is behind with those */

    /* replying.c's */
    size_t promised;       /* bytes of a reply that the handler still has */
    size_t counted;        /* its share of stats.reply_bytes */
    size_t unread;         /* at the last look, with what the kernel has */
    uint64_t reply_end_us; /* by --transfer-ms */
    bool slow;
};

struct http {
    const struct options *options;
    struct evhttp *evhttp;
    struct evhttp_bound_socket *bound; /* NULL once draining */
    http_format format;
    http_handler handler;
    void *handler_arg;
    struct connection **by_fd; /* evhttp has no place for a pointer of ours */
    size_t fd_slots;
    uint64_t unwelcome; /* of stats.connections */
    bool keep_alive;
    http_cb drained;
    void *drained_arg;
    struct http_stats stats;
};

/* ---- receiving.c ---- */

void connection_on_input(struct evbuffer *input, const struct evbuffer_cb_info *info, void *conn);
void connection_set_held(struct connection *conn, size_t held);
void connection_await_request(struct connection *conn);
/* Refuses a request that is not whole, and closes. A limit of 0 is not mentioned. */
void connection_refuse(struct connection *conn, int status, const char *cause, uint64_t limit);
/* For the timer, when REFUSED. */
void connection_send_refusal(struct connection *conn);
/* These two are for WORKING. The first may free conn. written is for when the output is empty. */
void connection_check_client(struct connection *conn);
void connection_take_socket(struct connection *conn, bufferevent_data_cb written);

/* ---- replying.c ---- */

void connection_on_output(struct evbuffer *output, const struct evbuffer_cb_info *info, void *conn);
/* For the timer, when WORKING and when REPLYING. */
void connection_check_stream(struct connection *conn);
void connection_check_reader(struct connection *conn);

#endif
