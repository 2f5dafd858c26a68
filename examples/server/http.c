/* A state and a timer for each of evhttp's connections, from the accept to the close, and the
 * drain. Runs on the loop. */
#include "connection.h"

#include "clock.h"

#include <err.h>
#include <event2/listener.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* ---- Accepting ---- */

/* Past the spare connections, clients wait in the kernel's backlog. */
void http_update_listener(struct http *http)
{
    if (!http->bound)
        return;
    struct evconnlistener *listener = evhttp_bound_socket_get_listener(http->bound);
    if (http->stats.connections < http->options->max_connections + HTTP_SPARE_CONNECTIONS)
        evconnlistener_enable(listener);
    else
        evconnlistener_disable(listener);
}

/* Without a descriptor for the next client the listener stays readable, and would spin the loop. */
static void on_accept_error(struct evconnlistener *listener, void *arg)
{
    static _Atomic uint64_t warned_minute = UINT64_MAX;
    uint64_t minute = now_us() / 60000000;

    (void)arg;
    if (atomic_exchange(&warned_minute, minute) != minute)
        warn("cannot accept connections for now");
    evconnlistener_disable(listener);
}

/* ---- A connection's life ---- */

static void forget(struct connection *conn)
{
    struct http *http = conn->http;

    connection_set_held(conn, 0);
    http->stats.reply_bytes -= conn->counted;
    evbuffer_remove_cb(bufferevent_get_input(conn->socket), connection_on_input, conn);
    evbuffer_remove_cb(bufferevent_get_output(conn->socket), connection_on_output, conn);
    http->unwelcome -= conn->unwelcome;
    http->stats.connections--;
    bufferevent_decref(conn->socket);
    event_free(conn->timer);
    free(conn);
    http_update_listener(http);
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
        !evbuffer_add_cb(bufferevent_get_input(conn->socket), connection_on_input, conn) ||
        !evbuffer_add_cb(bufferevent_get_output(conn->socket), connection_on_output, conn)) {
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
        connection_refuse(conn, 503, "too many connections", http->options->max_connections);
    else
        connection_await_request(conn);
}

static void on_timer(evutil_socket_t fd, short what, void *arg)
{
    struct connection *conn = arg;

    (void)fd, (void)what;
    if (conn->state == ACCEPTED)
        adopt(conn);
    else if (conn->state == RECEIVING)
        connection_refuse(conn, 408, "the request took too many milliseconds to arrive",
                          conn->http->options->transfer_ms);
    else if (conn->state == REFUSED)
        connection_send_refusal(conn);
    else if (conn->state == WORKING)
        connection_check_stream(conn);
    else if (conn->state == REPLYING)
        connection_check_reader(conn);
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
    http_update_listener(http);
    event_active(conn->timer, EV_TIMEOUT, 0); /* adopt() then precedes the first read */
    return conn->socket;
}

/* ---- Requests ---- */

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
    connection_set_held(conn, conn->framing.unchecked);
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
    evconnlistener_set_error_cb(acceptor, on_accept_error);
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
            connection_await_request(http->by_fd[fd]);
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
