/* A connection's input. This file sees each read before evhttp does, and has the socket to itself
 * while a request is being worked on or refused. Runs on the loop. */
#include "connection.h"

#include "clock.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    SLACK_BYTES = 65536, /* for the framing of a chunked body */
    LIBEVENT_READ = 4096,
    LINGER_MS = 5000,    /* for a client that was refused to stop sending */
    DRAIN_IDLE_MS = 100, /* for a request that is already on its way */
    CHECK_CLIENT_MS = 20
};

void connection_set_held(struct connection *conn, size_t held)
{
    conn->http->stats.buffered_bytes += (uint64_t)held - conn->held;
    conn->held = held;
}

static void on_error(struct bufferevent *socket, short what, void *arg)
{
    struct connection *conn = arg;

    (void)socket, (void)what;
    conn->http->stats.hang_ups += conn->state == WORKING;
    evhttp_connection_free(conn->evcon);
}

/* ---- Refusing a request before it is whole ---- */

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

/* The reply comes from the timer, since evhttp may be about to set the socket's callbacks. */
void connection_refuse(struct connection *conn, int status, const char *cause, uint64_t limit)
{
    conn->framing.status = status;
    conn->framing.cause = cause;
    conn->framing.limit = limit;
    conn->state = REFUSED;
    connection_set_held(conn,
                        conn->held - evbuffer_get_length(bufferevent_get_input(conn->socket)));
    discard_input(conn->socket, NULL);
    event_active(conn->timer, EV_TIMEOUT, 0);
}

/* evhttp cannot reply to half a request, so this does. Closing with unread input would reset
 * the connection and lose the reply, hence the lingering. */
void connection_send_refusal(struct connection *conn)
{
    const struct framing *refusal = &conn->framing;
    struct evbuffer *output = bufferevent_get_output(conn->socket), *body = evbuffer_new();
    char text[HTTP_MAX_CAUSE];

    snprintf(text, sizeof(text), refusal->limit ? "%s; the limit is %" PRIu64 : "%s",
             refusal->cause, refusal->limit);
    const char *type = body ? conn->http->format(body, refusal->status, text) : HTTP_TEXT;
    conn->state = LINGERING;
    conn->http->stats.replies[refusal->status]++;
    evbuffer_add_printf(output,
                        "HTTP/1.1 %d Refused\r\nConnection: close\r\n%sContent-Type: %s"
                        "\r\nContent-Length: %zu\r\n\r\n",
                        refusal->status,
                        refusal->status == 503 ? "Retry-After: " RETRY_AFTER "\r\n" : "", type,
                        body ? evbuffer_get_length(body) : 0);
    if (body && !refusal->is_head)
        evbuffer_add_buffer(output, body);
    if (body)
        evbuffer_free(body);
    /* Written at once, or a client that has closed its sending half would be closed on first. */
    evbuffer_unfreeze(output, 1);
    evbuffer_write(output, bufferevent_getfd(conn->socket));
    bufferevent_setcb(conn->socket, discard_input, end_output, on_error, conn);
    bufferevent_enable(conn->socket, EV_READ | EV_WRITE);
    start_timer(conn->timer, LINGER_MS);
}

/* ---- Watching the client while its request is worked on ---- */

/* A close comes behind all that the client has sent, so its next requests are read meanwhile, as
 * long as they leave room for other clients'. */
static void watch_client(struct connection *conn)
{
    const struct http *http = conn->http;
    bool room =
        conn->held <= ALLOWANCE || (conn->held <= http->options->max_body + ALLOWANCE &&
                                    http->stats.buffered_bytes < http->options->max_buffered / 2);

    if (room && !conn->input_ended) {
        bufferevent_enable(conn->socket, EV_READ);
    } else {
        bufferevent_disable(conn->socket, EV_READ);
        start_timer(conn->timer, CHECK_CLIENT_MS);
    }
}

static bool socket_has(const struct connection *conn, short events)
{
    struct pollfd socket = {.fd = bufferevent_getfd(conn->socket), .events = events};

    return poll(&socket, 1, 0) > 0;
}

/* A client that has left looks like one that has closed only its sending half, until it is sent
 * something: then its kernel resets the connection. Every reply starts with an H, so that goes
 * ahead. In a stream, the next event does the same. */
void connection_check_client(struct connection *conn)
{
    conn->input_ended |= socket_has(conn, POLLRDHUP);
    if (conn->input_ended && !conn->probed && !conn->streaming &&
        !evbuffer_get_length(bufferevent_get_output(conn->socket)))
        conn->probed = send(bufferevent_getfd(conn->socket), "H", 1, 0) == 1;
    if (socket_has(conn, 0)) /* an error or a hang-up */
        on_error(conn->socket, 0, conn);
    else
        watch_client(conn);
}

static void on_end_of_input(struct bufferevent *socket, short what, void *conn)
{
    if (what & BEV_EVENT_EOF)
        connection_check_client(conn);
    else
        on_error(socket, what, conn);
}

/* evhttp stops reading once it has a request, so it would not see the client leave. It puts
 * its own callbacks back whenever it is given something to send. */
void connection_take_socket(struct connection *conn, bufferevent_data_cb written)
{
    bufferevent_setcb(conn->socket, NULL, written, on_end_of_input, conn);
}

void http_on_gone(struct connection *conn, http_cb gone, void *arg)
{
    conn->gone = gone;
    conn->gone_arg = arg;
    conn->input_ended = false;
    connection_take_socket(conn, NULL);
    watch_client(conn);
}

/* ---- A request's arrival ---- */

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
    evbuffer_commit_space(input, &room, 1); /* calls connection_on_input() */
    conn->reading_more = false;
}

static void check_request(struct connection *conn)
{
    const struct options *options = conn->http->options;
    struct evbuffer *input = bufferevent_get_input(conn->socket);
    struct framing *framing = &conn->framing;
    size_t before = evbuffer_get_length(input);
    bool sound = framing_check(framing, input, options);

    connection_set_held(conn, conn->held - (before - evbuffer_get_length(input)));
    if (!sound) {
        connection_refuse(conn, framing->status, framing->cause, framing->limit);
    } else if (conn->state == IDLE && conn->held) {
        conn->state = RECEIVING;
        start_timer(conn->timer, options->transfer_ms);
    }
}

void connection_await_request(struct connection *conn)
{
    conn->state = IDLE;
    conn->framing = (struct framing){.unchecked = conn->held};
    start_timer(conn->timer, conn->http->bound ? conn->http->options->idle_ms : DRAIN_IDLE_MS);
    check_request(conn);
}

void connection_on_input(struct evbuffer *input, const struct evbuffer_cb_info *info, void *arg)
{
    struct connection *conn = arg;
    const struct options *options = conn->http->options;
    size_t added = info->n_added;

    if (added && conn->state == REFUSED)
        evbuffer_drain(input, SIZE_MAX);
    if (!added || conn->state == REFUSED || conn->state == LINGERING)
        return;
    connection_set_held(conn, conn->held + added);
    if (conn->state == WORKING)
        watch_client(conn);
    if (conn->state != IDLE && conn->state != RECEIVING)
        return;
    conn->framing.unchecked += added;
    check_request(conn);
    if (conn->state != RECEIVING)
        return;
    if (conn->held > ALLOWANCE && conn->http->stats.buffered_bytes >
                                      options->max_buffered + options->max_headers + SLACK_BYTES)
        connection_refuse(conn, 503, "too many bytes of requests are buffered",
                          options->max_buffered);
    else if (added >= LIBEVENT_READ && !conn->reading_more && conn->framing.part != WHOLE)
        read_more(conn);
}
