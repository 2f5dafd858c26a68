/* The HTTP workload: an evhttp server on loopback that sends each body through the device, or
 * just echoes it, under load from wrk. */
#include "device/session.h"
#include "measure/meter.h"
#include "peers/catalog.h"
#include "workloads/workloads.h"
#include "workloads/wrk.h"

#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <evgpu/libevent.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

enum { BACKLOG_SIZE = 4096, CHECKED_REQUESTS = 8, CHECK_TIMEOUT_SECONDS = 120 };

struct exchange {
    struct exchange *next_free;
    struct server *server;
    struct evhttp_request *request;
    struct evgpu_buf *out;
    uint32_t first, last; /* what the result's ends must be */
};

struct server {
    const struct trial *trial;
    struct loop *loop;
    struct session session; /* not opened for the echo */
    struct evhttp *http;
    unsigned port;
    struct exchange *free_exchanges;
    uint64_t replies;
};

static void on_done(int status, void *arg)
{
    struct exchange *exchange = arg;
    struct server *server = exchange->server;
    struct evbuffer *body = evhttp_request_get_output_buffer(exchange->request);
    const uint32_t *words = evgpu_buf_data(exchange->out);

    session_check(&server->session, status);
    if (words[0] != exchange->first || words[work_words(server->trial) - 1] != exchange->last)
        trial_fail("wrong result: a request's download does not match its upload");
    session_check(&server->session,
                  evgpu_evbuffer_add(body, exchange->out, 0, server->trial->size));
    evhttp_send_reply(exchange->request, HTTP_OK, "OK", NULL);
    server->replies++;
    exchange->next_free = server->free_exchanges;
    server->free_exchanges = exchange;
}

static void start_chain(struct server *server, struct evhttp_request *request)
{
    size_t size = server->trial->size;
    uint32_t last = work_words(server->trial) - 1;
    struct evgpu_chain *chain = evgpu_chain_new(server->session.dev);
    struct evgpu_buf *in = evgpu_scratch(chain, EVGPU_BUF_HOST | EVGPU_BUF_UNCLEARED, size);
    struct evgpu_buf *out = evgpu_scratch(chain, EVGPU_BUF_HOST | EVGPU_BUF_UNCLEARED, size);
    struct exchange *exchange = server->free_exchanges;
    uint32_t *words;

    if (!in || !out)
        trial_fail("no room for another request's buffers: lower --depth or --size");
    if (exchange)
        server->free_exchanges = exchange->next_free;
    else
        exchange = must_calloc(1, sizeof *exchange);
    words = evgpu_buf_data(in);
    evbuffer_remove(evhttp_request_get_input_buffer(request), words, size);
    *exchange = (struct exchange){NULL, server, request, out, MIX(words[0]), MIX(words[last])};
    /* wrk sends one body over and over, so the right answer may be left from an earlier one. */
    ((uint32_t *)evgpu_buf_data(out))[0] = ~exchange->first;
    session_transfer(&server->session, chain, out, in);
    session_check(&server->session, evgpu_submit(chain, on_done, exchange));
}

static void on_request(struct evhttp_request *request, void *arg)
{
    struct server *server = arg;
    struct evbuffer *body = evhttp_request_get_input_buffer(request);

    if (evbuffer_get_length(body) != server->trial->size) {
        evhttp_send_error(request, HTTP_BADREQUEST, NULL);
    } else if (server->session.gpu) {
        start_chain(server, request);
    } else {
        evhttp_send_reply(request, HTTP_OK, "OK", body);
        server->replies++;
    }
}

static void listen_on_loopback(struct server *server)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    struct evconnlistener *listener = evconnlistener_new_bind(
        server->loop->native, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC,
        BACKLOG_SIZE, (struct sockaddr *)&address, sizeof address);
    int fd = listener ? evconnlistener_get_fd(listener) : -1;

    server->http = evhttp_new(server->loop->native);
    if (fd < 0 || !server->http || !evhttp_bind_listener(server->http, listener) ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) ||
        getsockname(fd, (struct sockaddr *)&address, &size))
        trial_fail("cannot listen on loopback");
    server->port = ntohs(address.sin_port);
    evhttp_set_max_body_size(server->http, (ev_ssize_t)server->trial->size);
    evhttp_set_gencb(server->http, on_request, server);
}

struct check {
    struct server *server;
    uint32_t *expected;
};

static void on_checked_reply(struct evhttp_request *reply, void *arg)
{
    struct check *check = arg;
    size_t size = check->server->trial->size;
    struct evbuffer *body = reply ? evhttp_request_get_input_buffer(reply) : NULL;

    if (!body || evhttp_request_get_response_code(reply) != HTTP_OK)
        trial_fail("the server did not answer with 200");
    if (evbuffer_get_length(body) != size ||
        memcmp(evbuffer_pullup(body, -1), check->expected, size) != 0)
        trial_fail("wrong result: a reply's body is not what the kernel makes of the request's");
    loop_stop(check->server->loop);
}

/* Reading replies would slow wrk, and with it both servers alike. So whole bodies are checked
 * by a client of our own, before and after. */
static void check_replies(struct server *server)
{
    uint32_t words = work_words(server->trial);
    struct check check = {server, must_calloc(words, sizeof(uint32_t))};
    struct evhttp_connection *connection =
        evhttp_connection_base_new(server->loop->native, NULL, "127.0.0.1", (uint16_t)server->port);

    if (!connection)
        trial_fail("cannot connect to the server");
    evhttp_connection_set_timeout(connection, CHECK_TIMEOUT_SECONDS);
    work_pattern(check.expected, words);
    for (int i = 0; i < CHECKED_REQUESTS; i++) {
        struct evhttp_request *request = evhttp_request_new(on_checked_reply, &check);

        if (!request)
            trial_fail("out of memory");
        evhttp_add_header(evhttp_request_get_output_headers(request), "Host", "127.0.0.1");
        evbuffer_add(evhttp_request_get_output_buffer(request), check.expected,
                     server->trial->size);
        if (server->session.gpu)
            work_mix(check.expected, words);
        if (evhttp_make_request(connection, request, EVHTTP_REQ_POST, "/"))
            trial_fail("cannot send a request");
        loop_run(server->loop);
    }
    evhttp_connection_free(connection);
    free(check.expected);
}

static void on_idle(int status, void *loop)
{
    (void)status;
    loop_stop(loop);
}

static void close_server(struct server *server)
{
    if (server->session.gpu) {
        session_check(&server->session,
                      evgpu_when_idle(server->session.gpu, on_idle, server->loop));
        loop_run(server->loop);
    }
    evhttp_free(server->http);
    if (server->session.gpu)
        session_close(&server->session);
    while (server->free_exchanges) {
        struct exchange *exchange = server->free_exchanges;

        server->free_exchanges = exchange->next_free;
        free(exchange);
    }
    loop_free(server->loop);
}

void http_run(const struct trial *trial, double *figures)
{
    struct server server = {.trial = trial, .loop = loop_new(NULL, trial)};
    struct wrk_result result;
    struct reading start;

    if (trial->peer == &peers[PEER_EVGPU])
        session_open(&server.session, trial, server.loop);
    listen_on_loopback(&server);
    check_replies(&server);

    server.replies = 0;
    server.loop->recording = true;
    start = meter_read();
    wrk_run(trial, server.loop, server.port, &result);
    meter_report(&start, server.replies, figures);
    loop_report_stalls(server.loop, figures);
    figures[RATE] = result.rate;
    figures[BYTES_RATE] = result.rate * (double)trial->size;
    figures[P50] = result.p50;
    figures[P99] = result.p99;
    figures[P999] = result.p999;
    figures[PEAK_BYTES] = peak_resident_bytes();

    check_replies(&server);
    close_server(&server);
}
