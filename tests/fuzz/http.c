/* The servers' check of framing, against evhttp itself: where it finds one whole request, evhttp
 * finds the same body, and the next request right after it. How the bytes are cut does not matter.
 */
#include "fuzz.h"

#include "server/framing.c"

#include <event2/event.h>
#include <event2/listener.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static struct {
    size_t requests, first_body;
    bool last_is_ours;
} seen;

static void on_request(struct evhttp_request *request, void *arg)
{
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);

    (void)arg;
    if (seen.requests++ == 0)
        seen.first_body = evbuffer_get_length(evhttp_request_get_input_buffer(request));
    seen.last_is_ours = strcmp(evhttp_request_get_uri(request), "/next") == 0 &&
                        evhttp_request_get_command(request) == EVHTTP_REQ_GET;
    /* evhttp closes after a request for a proxy, and after one that asks it to. */
    if (seen.requests == 1 && (evhttp_uri_get_host(uri) || evhttp_uri_get_scheme(uri)))
        seen.last_is_ours = true;
    evhttp_clear_headers(evhttp_request_get_input_headers(request));
    evhttp_add_header(evhttp_request_get_input_headers(request), "Connection",
                      seen.requests == 1 ? "keep-alive" : "close");
    evhttp_send_reply(request, 200, NULL, NULL);
}

/* Through a socket in a folder of its own. */
static void show_evhttp(const void *request, size_t size)
{
    static const char next[] = "GET /next HTTP/1.1\r\n\r\n";
    char folder[] = "/tmp/evgpu-fuzz-XXXXXX", reply[512];
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct event_base *base = event_base_new();
    struct evhttp *http = evhttp_new(base);
    int client = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);

    CHECK(mkdtemp(folder));
    snprintf(address.sun_path, sizeof address.sun_path, "%s/s", folder);
    CHECK(evhttp_bind_listener(
        http, evconnlistener_new_bind(base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE, 1,
                                      (struct sockaddr *)&address, sizeof address)));
    CHECK(connect(client, (struct sockaddr *)&address, sizeof address) == 0);
    unlink(address.sun_path);
    rmdir(folder);
    evhttp_set_allowed_methods(http, UINT16_MAX);
    evhttp_set_gencb(http, on_request, NULL);
    memset(&seen, 0, sizeof seen);
    CHECK(write(client, request, size) > 0 && write(client, next, sizeof next - 1) > 0);
    for (int turn = 0; read(client, reply, sizeof reply) != 0; turn++) {
        CHECK(turn < 100);
        event_base_loop(base, EVLOOP_NONBLOCK);
    }
    close(client);
    evhttp_free(http);
    event_base_free(base);
}

/* Gives it step bytes at a time. Returns the size of a whole request, which is then at the start of
 * input; else 0, or minus the status. */
static long frame(struct framing *framing, struct evbuffer *input, const uint8_t *bytes,
                  size_t size, size_t step)
{
    static const struct options options = {.max_headers = 256, .max_body = 256};

    for (size_t at = 0; at < size; at += step) {
        size_t count = size - at < step ? size - at : step;

        evbuffer_add(input, bytes + at, count);
        framing->unchecked += count;
        if (!framing_check(framing, input, &options))
            return -framing->status;
    }
    return framing->part == WHOLE ? (long)(evbuffer_get_length(input) - framing->unchecked) : 0;
}

static int check_framing(const uint8_t *bytes, size_t size)
{
    struct evbuffer *input = evbuffer_new(), *again = evbuffer_new();
    struct framing framing = {0};
    long whole = frame(&framing, input, bytes, size, size);

    CHECK(whole == frame(&(struct framing){0}, again, bytes, size, 1 + size % 3));
    if (whole > 0) {
        show_evhttp(evbuffer_pullup(input, whole), (size_t)whole);
        CHECK(seen.requests >= 1 && seen.requests <= 2 && seen.last_is_ours);
        CHECK(seen.first_body == framing.body_size);
    }
    evbuffer_free(input);
    evbuffer_free(again);
    return whole > 0;
}

static struct sample sample_framing(size_t index)
{
    const struct sample samples[] = {
        TEXT_SAMPLE("\r\nHEAD /a?b=c HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n"),
        TEXT_SAMPLE("POST / HTTP/1.0\nContent-Length: 12\nXontent-Length: 1\n\nGET / HTTP/1"),
        TEXT_SAMPLE("PUT http://a/ HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\na"),
        TEXT_SAMPLE("GET / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\nA\r\n0\r\n\r\n"
                    "abcde\r\n0\r\nA: b\r\n\r\n"),
        {0}};

    return samples[index];
}

const struct target framing_target = {"http-framing", check_framing, sample_framing, 10};
