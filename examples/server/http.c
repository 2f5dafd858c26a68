/* A state and a timer for each of evhttp's connections. evhttp parses requests and writes
 * replies; while a request is being worked on or turned away, this file reads the socket. */
#include "http.h"

#include "clock.h"

#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define RETRY_AFTER "1"

enum {
    SLACK_BYTES = 65536, /* for the framing of a chunked body, or a pipelined request */
    LIBEVENT_READ = 4096,
    LINGER_MS = 5000,   /* for a client that was turned away to stop sending */
    DRAIN_IDLE_MS = 100 /* for a request that is already on its way */
};

enum state { ACCEPTED, IDLE, RECEIVING, WORKING, REPLYING, TURNED_AWAY };

struct connection {
    struct http *http;
    enum state state;
    bool unwelcome; /* it came when --max-connections were open */
    bool reading_more;
    struct bufferevent *socket;
    struct evhttp_connection *evcon;
    struct evhttp_request *request; /* while WORKING */
    struct event *timer;
    size_t held; /* bytes received and not yet given to the handler */
    struct head {
        size_t size, line; /* bytes so far: of the request's headers, and of their latest line */
        bool ended;
    } head;
    http_cb gone;
    void *gone_arg;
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

static void set_held(struct connection *conn, size_t held)
{
    conn->http->stats.buffered_bytes += (uint64_t)held - conn->held;
    conn->held = held;
}

static size_t unparsed(struct connection *conn)
{
    return evbuffer_get_length(bufferevent_get_input(conn->socket));
}

/* Past the spare connections, clients wait in the kernel's backlog. */
static void update_listener(struct http *http)
{
    if (!http->bound)
        return;
    struct evconnlistener *listener = evhttp_bound_socket_get_listener(http->bound);
    if (http->stats.connections < http->options->max_connections + HTTP_SPARE_CONNECTIONS)
        evconnlistener_enable(listener);
    else
        evconnlistener_disable(listener);
}

/* Counts the input from that offset on, as far as the blank line that ends the headers. */
static void count_head(struct connection *conn, size_t from)
{
    struct evbuffer *input = bufferevent_get_input(conn->socket);
    struct head *head = &conn->head;
    struct evbuffer_ptr at;
    char bytes[256];
    ev_ssize_t count;

    while (!head->ended && evbuffer_ptr_set(input, &at, from, EVBUFFER_PTR_SET) == 0 &&
           (count = evbuffer_copyout_from(input, &at, bytes, sizeof(bytes))) > 0) {
        for (ev_ssize_t i = 0; i < count && !head->ended; i++, from++, head->size++) {
            head->ended = bytes[i] == '\n' && !head->line;
            head->line = bytes[i] == '\n' ? 0 : head->line + (bytes[i] != '\r');
        }
    }
}

static void await_request(struct connection *conn)
{
    const struct options *options = conn->http->options;

    conn->head = (struct head){0};
    count_head(conn, 0);
    conn->state = conn->held ? RECEIVING : IDLE;
    if (conn->state == RECEIVING)
        start_timer(conn->timer, options->transfer_ms);
    else
        start_timer(conn->timer, conn->http->bound ? options->idle_ms : DRAIN_IDLE_MS);
}

/* ---- Turning a client away before its request is whole ---- */

static void discard_input(struct bufferevent *socket, void *arg)
{
    (void)arg;
    evbuffer_drain(bufferevent_get_input(socket), SIZE_MAX);
}

static void end_output(struct bufferevent *socket, void *arg)
{
    (void)arg;
    shutdown(bufferevent_getfd(socket), SHUT_WR);
}

static void on_hang_up(struct bufferevent *socket, short what, void *arg)
{
    struct connection *conn = arg;

    (void)socket, (void)what;
    conn->http->stats.hang_ups += conn->state == WORKING;
    evhttp_connection_free(conn->evcon);
}

/* evhttp cannot reply to half a request, so this does. Closing with unread input would reset
 * the connection and lose the reply, hence the lingering. */
static void turn_away(struct connection *conn, int status, const char *phrase, const char *cause,
                      uint64_t limit)
{
    struct evbuffer *output = bufferevent_get_output(conn->socket), *body = evbuffer_new();
    char text[128];

    snprintf(text, sizeof(text), "%s; the limit is %" PRIu64, cause, limit);
    const char *type = body ? conn->http->format(body, status, text) : HTTP_TEXT;
    conn->state = TURNED_AWAY;
    conn->http->stats.replies[status]++;
    set_held(conn, conn->held - unparsed(conn));
    discard_input(conn->socket, NULL);
    evbuffer_add_printf(output,
                        "HTTP/1.1 %d %s\r\nConnection: close\r\n%sContent-Type: %s"
                        "\r\nContent-Length: %zu\r\n\r\n",
                        status, phrase, status == 503 ? "Retry-After: " RETRY_AFTER "\r\n" : "",
                        type, body ? evbuffer_get_length(body) : 0);
    if (body) {
        evbuffer_add_buffer(output, body);
        evbuffer_free(body);
    }
    bufferevent_setcb(conn->socket, discard_input, end_output, on_hang_up, conn);
    bufferevent_enable(conn->socket, EV_READ | EV_WRITE);
    start_timer(conn->timer, LINGER_MS);
}

static int at_most(int count, uint64_t used, uint64_t limit)
{
    uint64_t left = limit > used ? limit - used : 0;

    return (uint64_t)count < left ? count : (int)left;
}

/* libevent 2.1 reads 4 KiB at a time, with three system calls each. This runs inside such a read,
 * while the buffer is open to additions, and takes what else has come and fits the limits. */
static void read_more(struct connection *conn)
{
    const struct http *http = conn->http;
    struct evbuffer *input = bufferevent_get_input(conn->socket);
    int fd = bufferevent_getfd(conn->socket), ready = 0;
    struct evbuffer_iovec room;

    if (ioctl(fd, FIONREAD, &ready))
        return;
    ready = at_most(ready, conn->held, http->options->max_body);
    ready = at_most(ready, http->stats.buffered_bytes, http->options->max_buffered);
    if (!ready || evbuffer_reserve_space(input, ready, &room, 1) != 1)
        return;
    ssize_t got = read(fd, room.iov_base, (size_t)ready);
    room.iov_len = got > 0 ? (size_t)got : 0;
    conn->reading_more = true;
    evbuffer_commit_space(input, &room, 1); /* calls on_input() */
    conn->reading_more = false;
}

/* Sees each read before evhttp does. */
static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *info, void *arg)
{
    struct connection *conn = arg;
    const struct options *options = conn->http->options;
    uint64_t overhead = options->max_headers + SLACK_BYTES;

    (void)input;
    if (!info->n_added || conn->state == TURNED_AWAY)
        return;
    set_held(conn, conn->held + info->n_added);
    if (conn->state == IDLE)
        await_request(conn);
    else if (conn->state == RECEIVING)
        count_head(conn, unparsed(conn) - info->n_added);
    if (conn->state != RECEIVING) {
        if (conn->held > SLACK_BYTES)
            bufferevent_disable(conn->socket, EV_READ);
    } else if (conn->head.size > options->max_headers) {
        turn_away(conn, 431, "Request Header Fields Too Large", "the headers have too many bytes",
                  options->max_headers);
    } else if (conn->held > options->max_body + overhead) {
        turn_away(conn, 413, "Request Entity Too Large", "the body has too many bytes",
                  options->max_body);
    } else if (conn->held > options->max_headers && /* so that /healthz always gets through */
               conn->http->stats.buffered_bytes > options->max_buffered + overhead) {
        turn_away(conn, 503, "Service Unavailable", "too many bytes of requests are buffered",
                  options->max_buffered);
    } else if (info->n_added >= LIBEVENT_READ && !conn->reading_more) {
        read_more(conn);
    }
}

/* ---- A connection's life ---- */

static void forget(struct connection *conn)
{
    struct http *http = conn->http;

    set_held(conn, 0);
    http->unwelcome -= conn->unwelcome;
    http->stats.connections--;
    bufferevent_decref(conn->socket);
    event_free(conn->timer);
    free(conn);
    update_listener(http);
    if (http->drained && !http->stats.connections)
        http->drained(http->drained_arg);
}

/* Every close comes through here, whether evhttp or this file began it. */
static void on_close(struct evhttp_connection *evcon, void *arg)
{
    struct connection *conn = arg;

    (void)evcon;
    if (conn->gone)
        conn->gone(conn->gone_arg);
    evbuffer_remove_cb(bufferevent_get_input(conn->socket), on_input, conn);
    conn->http->by_fd[bufferevent_getfd(conn->socket)] = NULL;
    forget(conn);
}

static bool make_slot(struct http *http, size_t fd)
{
    if (fd < http->fd_slots)
        return true;
    size_t slots = 2 * fd + 1;
    struct connection **table = realloc(http->by_fd, slots * sizeof(struct connection *));
    if (!table)
        return false;
    while (http->fd_slots < slots)
        table[http->fd_slots++] = NULL;
    http->by_fd = table;
    return true;
}

/* libevent 2.1 has no hook for a new connection, but makes it the argument of the socket's
 * callbacks. That is NULL if it has already given up on it. */
static void adopt(struct connection *conn)
{
    struct http *http = conn->http;
    int fd = bufferevent_getfd(conn->socket), on = 1;
    void *evcon;

    bufferevent_getcb(conn->socket, NULL, NULL, NULL, &evcon);
    if (!evcon || !make_slot(http, (size_t)fd) ||
        !evbuffer_add_cb(bufferevent_get_input(conn->socket), on_input, conn)) {
        if (evcon)
            evhttp_connection_free(evcon);
        forget(conn);
        return;
    }
    conn->evcon = evcon;
    http->by_fd[fd] = conn;
    evhttp_connection_set_closecb(evcon, on_close, conn);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    if (conn->unwelcome)
        turn_away(conn, 503, "Service Unavailable", "too many connections",
                  http->options->max_connections);
    else
        await_request(conn);
}

static void on_timer(evutil_socket_t fd, short what, void *arg)
{
    struct connection *conn = arg;

    (void)fd, (void)what;
    if (conn->state == ACCEPTED)
        adopt(conn);
    else if (conn->state == RECEIVING)
        turn_away(conn, 408, "Request Timeout", "the request took too many milliseconds to arrive",
                  conn->http->options->transfer_ms);
    else
        evhttp_connection_free(conn->evcon);
}

static struct bufferevent *on_accept(struct event_base *base, void *arg)
{
    struct http *http = arg;
    struct connection *conn = calloc(1, sizeof(*conn));

    if (!conn)
        return NULL;
    conn->timer = evtimer_new(base, on_timer, conn);
    conn->socket = conn->timer ? bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE) : NULL;
    if (!conn->socket) {
        if (conn->timer)
            event_free(conn->timer);
        free(conn);
        return NULL;
    }
    bufferevent_incref(conn->socket);
    conn->http = http;
    conn->state = ACCEPTED;
    conn->unwelcome = http->stats.connections - http->unwelcome >= http->options->max_connections;
    http->unwelcome += conn->unwelcome;
    http->stats.connections++;
    update_listener(http);
    event_active(conn->timer, EV_TIMEOUT, 0); /* adopt() then precedes the first read */
    return conn->socket;
}

/* ---- Requests and replies ---- */

static void on_request(struct evhttp_request *request, void *arg)
{
    struct http *http = arg;
    struct evhttp_connection *evcon = evhttp_request_get_connection(request);
    size_t fd = (size_t)bufferevent_getfd(evhttp_connection_get_bufferevent(evcon));
    struct connection *conn = fd < http->fd_slots ? http->by_fd[fd] : NULL;

    if (!conn) { /* on_accept() had no memory for it */
        evhttp_send_error(request, 503, NULL);
        return;
    }
    conn->state = WORKING;
    conn->request = request;
    evtimer_del(conn->timer);
    set_held(conn, unparsed(conn));
    if (evbuffer_get_length(evhttp_request_get_input_buffer(request)) > http->options->max_body)
        http_fail(conn, 413, "the body has too many bytes; the limit is %" PRIu64,
                  http->options->max_body);
    else
        http->handler(conn, request, http->handler_arg);
}

struct evbuffer *http_take_body(struct connection *conn, size_t *size)
{
    struct evbuffer *body = evbuffer_new();

    if (body) {
        evbuffer_add_buffer(body, evhttp_request_get_input_buffer(conn->request));
        *size = evbuffer_get_length(body);
        conn->http->stats.buffered_bytes += *size;
    }
    return body;
}

void http_free_body(struct http *http, struct evbuffer *body, size_t size)
{
    http->stats.buffered_bytes -= size;
    evbuffer_free(body);
}

/* evhttp stops reading once it has a request, so it would not see the client leave. It puts
 * its own callbacks back when the reply starts. */
void http_on_gone(struct connection *conn, http_cb gone, void *arg)
{
    conn->gone = gone;
    conn->gone_arg = arg;
    bufferevent_setcb(conn->socket, NULL, NULL, on_hang_up, conn);
    bufferevent_enable(conn->socket, EV_READ);
}

static void on_reply_sent(struct evhttp_request *request, void *arg)
{
    (void)request;
    await_request(arg);
}

void http_reply(struct connection *conn, int status, const char *content_type)
{
    struct evhttp_request *request = conn->request;
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);

    conn->state = REPLYING;
    conn->request = NULL;
    conn->gone = NULL;
    conn->http->stats.replies[status]++;
    start_timer(conn->timer, conn->http->options->transfer_ms);
    evhttp_add_header(headers, "Content-Type", content_type);
    if (status == 503)
        evhttp_add_header(headers, "Retry-After", RETRY_AFTER);
    if (!conn->http->keep_alive)
        evhttp_add_header(headers, "Connection", "close");
    /* A body that nobody took is outside every limit by now. */
    evbuffer_drain(evhttp_request_get_input_buffer(request), SIZE_MAX);
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
        evbuffer_drain(evhttp_request_get_output_buffer(request), SIZE_MAX);
    evhttp_request_set_on_complete_cb(request, on_reply_sent, conn);
    evhttp_send_reply(request, status, NULL, NULL);
}

void http_vfail(struct connection *conn, int status, const char *format, va_list args)
{
    struct evbuffer *output = evhttp_request_get_output_buffer(conn->request);
    char cause[HTTP_MAX_CAUSE + 1];

    if (vsnprintf(cause, sizeof(cause), format, args) >= HTTP_MAX_CAUSE) {
        size_t end = HTTP_MAX_CAUSE - 1;

        while (end && (cause[end] & 0xc0) == 0x80) /* inside a UTF-8 character */
            end--;
        cause[end] = '\0';
    }
    evbuffer_drain(output, SIZE_MAX);
    http_reply(conn, status, conn->http->format(output, status, cause));
}

void http_fail(struct connection *conn, int status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    http_vfail(conn, status, format, args);
    va_end(args);
}

static const char *format_text(struct evbuffer *body, int status, const char *cause)
{
    (void)status;
    evbuffer_add_printf(body, "%s\n", cause);
    return HTTP_TEXT;
}

/* ---- The server ---- */

struct http *http_new(struct event_base *base, const struct options *options, int listener,
                      http_format format, http_handler handler, void *arg)
{
    struct evconnlistener *acceptor = evconnlistener_new(
        base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, listener);
    if (!acceptor) {
        close(listener);
        return NULL;
    }
    struct http *http = calloc(1, sizeof(*http));
    if (http)
        http->evhttp = evhttp_new(base);
    if (http && http->evhttp)
        http->bound = evhttp_bind_listener(http->evhttp, acceptor);
    if (!http || !http->bound) {
        evconnlistener_free(acceptor);
        http_free(http);
        return NULL;
    }
    http->options = options;
    http->format = format ? format : format_text;
    http->handler = handler;
    http->handler_arg = arg;
    http->keep_alive = true;
    /* The limits are on_input()'s and on_timer()'s, which name the cause. This one is for headers
     * that came whole behind an earlier request, and for a chunked body's trailers. */
    evhttp_set_max_headers_size(http->evhttp, (ev_ssize_t)options->max_headers);
    evhttp_set_allowed_methods(http->evhttp, UINT16_MAX);
    evhttp_set_bevcb(http->evhttp, on_accept, http);
    evhttp_set_gencb(http->evhttp, on_request, http);
    return http;
}

void http_free(struct http *http)
{
    if (!http)
        return;
    if (http->evhttp)
        evhttp_free(http->evhttp);
    free(http->by_fd);
    free(http);
}

const struct http_stats *http_stats(const struct http *http)
{
    return &http->stats;
}

void http_end_keep_alive(struct http *http)
{
    http->keep_alive = false;
}

void http_drain(struct http *http, http_cb drained, void *arg)
{
    evhttp_del_accept_socket(http->evhttp, http->bound);
    http->bound = NULL;
    http->drained = drained;
    http->drained_arg = arg;
    for (size_t fd = 0; fd < http->fd_slots; fd++)
        if (http->by_fd[fd] && http->by_fd[fd]->state == IDLE)
            await_request(http->by_fd[fd]);
    if (!http->stats.connections)
        drained(arg);
}

void http_abandon(struct http *http)
{
    for (size_t fd = 0; fd < http->fd_slots; fd++) {
        struct connection *conn = http->by_fd[fd];

        if (conn && conn->gone) {
            conn->gone(conn->gone_arg);
            http_fail(conn, 503, "the server stopped before the reply was ready");
        } else if (conn) {
            evhttp_connection_free(conn->evcon);
        }
    }
}
