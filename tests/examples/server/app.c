/* An application that uses what the thumbnail server leaves out of examples/server/server.h.
 * test_app.py drives it. */
#include "server.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *gate;

struct state {
    uint64_t reloads, visits, released;
};

struct job {
    struct request request;
    atomic_uint steps;
};

static int count_step(void *const *args, void *job)
{
    (void)args;
    ((struct job *)job)->steps++;
    return 0;
}

/* Lasts until the test has opened the FIFO. */
static int wait_at_gate(void *const *args, void *job)
{
    close(open(gate, O_RDONLY));
    return count_step(args, job);
}

static int refuse(void *const *args, void *arg)
{
    struct request *request = arg;

    (void)args;
    return request_refuse(request, 422, "%.*s", (int)evbuffer_get_length(request->body),
                          evbuffer_pullup(request->body, -1));
}

static void on_counted(struct request *request)
{
    evbuffer_add_printf(request->reply, "%u", ((struct job *)request)->steps);
    request_reply(request, "text/plain");
}

/* One chain for each letter of the query. */
static void on_request(struct request *request)
{
    for (const char *at = request->query; *at; at++) {
        struct evgpu_chain *chain = evgpu_chain_new(request->loop->device);
        evgpu_host_fn step = *at == 'g' ? wait_at_gate : *at == 'r' ? refuse : count_step;

        evgpu_offload(chain, NULL, 0, *at == 'x' ? NULL : step, request);
        request_await(request, evgpu_submit(chain, request_done, request), on_counted);
    }
}

static void wait_on_worker(struct request *request)
{
    struct evgpu_chain *chain = evgpu_chain_new(request->loop->device);
    bool gated = evbuffer_get_length(request->body) > 0;

    evgpu_offload(chain, NULL, 0, gated ? wait_at_gate : count_step, request);
    request_await(request, evgpu_submit(chain, request_done, request), on_counted);
}

/* The query is the size of its work. With a body, it waits at the gate. */
static void on_work(struct request *request)
{
    request_await_worker(request, strtoull(request->query, NULL, 10), wait_on_worker);
}

/* The query is the size of its reply. */
static void on_zeros(struct request *request)
{
    static const char kilobyte[1000];

    for (size_t left = strtoul(request->query, NULL, 10) / 1000; left; left--)
        evbuffer_add(request->reply, kilobyte, 1000);
    request_reply(request, "text/plain");
}

static void release(struct request *request)
{
    ((struct state *)request->loop->state)->released++;
}

static void visit(struct loop *loop, void *arg)
{
    (void)arg;
    ((struct state *)loop->state)->visits++;
}

static void reloaded(struct loop *loop, void *arg)
{
    (void)arg;
    ((struct state *)loop->state)->reloads++;
}

static void reload(struct loop *loop)
{
    if (loop_tour(loop, visit, reloaded, NULL) && loop_tour(loop, visit, visit, NULL))
        abort(); /* only one tour at a time */
}

static void sample(struct loop *loop, uint64_t *values)
{
    memcpy(values, loop->state, sizeof(struct state));
}

static const char *format_error(struct evbuffer *body, int status, const char *cause)
{
    evbuffer_add_printf(body, "<%d %s>", status, cause);
    return "text/x-error";
}

int main(int argc, char **argv)
{
    static const struct route routes[] = {
        {"/steps", sizeof(struct job), on_request, release, false},
        {"/work", sizeof(struct job), on_work, release, false},
        {"/zeros", sizeof(struct job), on_zeros, NULL, true},
        {0}};
    static const struct setting settings[] = {
        {"gate", "FIFO", NULL, "where steps wait", .text = &gate, .required = true}, {0}};
    static const struct preset presets[] = {{"max-body", "2K"}, {0}};
    static const struct series series[] = {{"tours_total", "part=\"done\"", "Tours."},
                                           {"tours_total", "part=\"visit\"", NULL},
                                           {"released_total", NULL, "Requests freed."},
                                           {0}};
    static const struct app app = {.name = "app",
                                   .summary = "For tests.",
                                   .routes = routes,
                                   .state_size = sizeof(struct state),
                                   .settings = settings,
                                   .presets = presets,
                                   .reload = reload,
                                   .series = series,
                                   .sample = sample,
                                   .format_error = format_error};

    return server_main(&app, argc, argv);
}
