/* A connection's output. A reply counts against --max-buffered from when it is begun until the
 * kernel has taken it. When room is short, clients that read too slowly to finish within
 * --transfer-ms are dropped early, so that they do not keep it from the rest. Runs on the loop. */
#include "connection.h"

#include "clock.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <strings.h>
#include <sys/ioctl.h>

enum {
    CHECK_READER_MS = 500,
    STREAM_BACKLOG = 8192 /* bytes of events that may wait here, and about as many in the kernel */
};

/* ---- Room for replies ---- */

static size_t queued(const struct connection *conn)
{
    return evbuffer_get_length(bufferevent_get_output(conn->socket));
}

static size_t past_allowance(size_t bytes)
{
    return bytes > ALLOWANCE ? bytes - ALLOWANCE : 0;
}

static void recount(struct connection *conn)
{
    size_t counted = past_allowance(conn->promised + queued(conn));

    conn->http->stats.reply_bytes += (uint64_t)counted - conn->counted;
    conn->counted = counted;
}

void connection_on_output(struct evbuffer *output, const struct evbuffer_cb_info *info, void *conn)
{
    (void)output, (void)info;
    recount(conn);
}

static bool drop_slow_reader(struct http *http)
{
    const struct connection *largest = NULL;

    for (size_t fd = 0; fd < http->fd_slots; fd++) {
        const struct connection *conn = http->by_fd[fd];

        if (conn && conn->state == REPLYING && conn->slow &&
            conn->counted > (largest ? largest->counted : 0))
            largest = conn;
    }
    if (largest) {
        http->stats.readers_dropped++;
        evhttp_connection_free(largest->evcon);
    }
    return largest != NULL;
}

bool http_make_room(struct connection *conn, size_t size)
{
    struct http *http = conn->http;
    size_t wanted = past_allowance(size + queued(conn));

    for (uint64_t others; wanted > conn->counted;) {
        others = http->stats.reply_bytes - conn->counted;
        if (!others || others + wanted <= http->options->max_buffered)
            break;
        if (!drop_slow_reader(http))
            return false;
    }
    conn->promised = size;
    recount(conn);
    return true;
}

/* The kernel takes megabytes at once and then nothing for a while, so its queue has to count. */
static size_t unread(const struct connection *conn)
{
    int in_kernel = 0;

    ioctl(bufferevent_getfd(conn->socket), SIOCOUTQ, &in_kernel);
    return queued(conn) + (size_t)in_kernel;
}

void connection_check_reader(struct connection *conn)
{
    uint64_t now = now_us(),
             ms_left = conn->reply_end_us > now ? (conn->reply_end_us - now) / 1000 : 0;
    size_t before = conn->unread;

    if (!ms_left) {
        conn->http->stats.readers_dropped++;
        evhttp_connection_free(conn->evcon);
        return;
    }
    conn->unread = unread(conn);
    conn->slow = conn->unread >= before ||
                 (before - conn->unread) * ms_left / CHECK_READER_MS < queued(conn);
    start_timer(conn->timer, ms_left < CHECK_READER_MS ? ms_left : CHECK_READER_MS);
}

/* ---- Sending ---- */

static void add_headers(struct connection *conn, int status, const char *content_type)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(conn->request);

    evhttp_add_header(headers, "Content-Type", content_type);
    if (status == 503)
        evhttp_add_header(headers, "Retry-After", RETRY_AFTER);
    if (!conn->http->keep_alive)
        evhttp_add_header(headers, "Connection", "close");
    /* A body that nobody took is outside every limit by now. */
    evbuffer_drain(evhttp_request_get_input_buffer(conn->request), SIZE_MAX);
}

/* Once evhttp has queued the reply's head, whose first byte may have gone ahead. */
static void skip_probe(struct connection *conn)
{
    struct evbuffer *output = bufferevent_get_output(conn->socket);

    if (conn->probed) {
        evbuffer_unfreeze(output, 1);
        evbuffer_drain(output, 1);
    }
    conn->probed = false;
}

static void start_stream(struct connection *conn)
{
    struct evkeyvalq *asked = evhttp_request_get_input_headers(conn->request);
    struct evkeyvalq *headers = evhttp_request_get_output_headers(conn->request);
    const char *wish;
    int backlog = STREAM_BACKLOG;

    /* HTTP/1.0 has no chunks, so a close ends the stream. evhttp would say that it is empty. */
    while ((wish = evhttp_find_header(asked, "Connection")) && !strncasecmp(wish, "keep-alive", 10))
        evhttp_remove_header(asked, "Connection");
    /* Or the kernel would take megabytes, and hide a client that has stopped reading. */
    setsockopt(bufferevent_getfd(conn->socket), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &backlog,
               sizeof(backlog));
    add_headers(conn, 200, "text/event-stream; charset=utf-8");
    evhttp_add_header(headers, "Cache-Control", "no-cache");
    evhttp_add_header(headers, "X-Accel-Buffering", "no"); /* for nginx */
    evhttp_send_reply_start(conn->request, 200, NULL);
    skip_probe(conn);
    conn->streaming = true;
}

static void send_event(struct evhttp_request *request, struct evbuffer *line)
{
    evbuffer_prepend(line, "data: ", 6);
    evbuffer_add(line, "\n", 1);
    evhttp_send_reply_chunk(request, line);
}

static void on_events_sent(struct bufferevent *socket, void *arg)
{
    struct connection *conn = arg;
    http_cb caught_up = conn->caught_up;

    (void)socket;
    conn->caught_up = NULL;
    if (caught_up)
        caught_up(conn->gone_arg);
}

void connection_check_stream(struct connection *conn)
{
    uint64_t now = now_us();

    if (conn->caught_up && now >= conn->reply_end_us) {
        conn->http->stats.readers_dropped++;
        evhttp_connection_free(conn->evcon);
        return;
    }
    if (conn->caught_up)
        start_timer(conn->timer, (conn->reply_end_us - now) / 1000 + 1);
    connection_check_client(conn);
}

bool http_send_event(struct connection *conn, struct evbuffer *line, http_cb caught_up)
{
    if (!conn->streaming)
        start_stream(conn);
    send_event(conn->request, line);
    connection_take_socket(conn, on_events_sent);
    if (queued(conn) > STREAM_BACKLOG && !conn->caught_up) {
        conn->caught_up = caught_up;
        conn->reply_end_us = now_us() + conn->http->options->transfer_ms * 1000;
        start_timer(conn->timer, 0);
    }
    return !conn->caught_up;
}

static void on_reply_sent(struct evhttp_request *request, void *conn)
{
    (void)request;
    connection_await_request(conn);
}

void http_reply(struct connection *conn, int status, const char *content_type)
{
    struct evhttp_request *request = conn->request;
    struct evbuffer *body = evhttp_request_get_output_buffer(request);
    uint64_t ms = conn->http->options->transfer_ms;

    conn->state = REPLYING;
    conn->gone = conn->caught_up = NULL;
    conn->promised = 0;
    conn->http->stats.replies[status]++;
    evhttp_request_set_on_complete_cb(request, on_reply_sent, conn);
    if (conn->streaming) {
        send_event(request, body);
        evhttp_send_reply_end(request);
    } else {
        add_headers(conn, status, content_type);
        if (conn->framing.is_head)
            evbuffer_drain(body, SIZE_MAX);
        evhttp_send_reply(request, status, NULL, NULL);
        skip_probe(conn);
    }
    conn->request = NULL;
    /* evhttp would give up at the end of the input. If the client has left, a write fails. */
    bufferevent_disable(conn->socket, EV_READ);
    conn->streaming = conn->slow = false;
    conn->unread = queued(conn);
    conn->reply_end_us = now_us() + ms * 1000;
    start_timer(conn->timer, ms < CHECK_READER_MS ? ms : CHECK_READER_MS);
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
