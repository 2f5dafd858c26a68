/* One thread of the server: its device, its routes, and its part in stopping. Main builds a loop
 * and then hands it to its thread, since a handle belongs to one thread at a time. */
#include "loop.h"

#include "clock.h"
#include "health.h"
#include "metrics.h"
#include "request.h"

#include <err.h>
#include <evgpu/libevent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { TICK_MS = 250 }; /* between checks for a hang, and between samples for /metrics */

struct thread {
    struct loop loop; /* first, for the casts */
    struct server *server;
    struct requests requests;
    struct health health;
    int phase; /* the last that this loop acted on */
    bool opened, hung, drained;
    int wake_fd;
    struct event *wake, *tick;
    /* This loop's tour. It writes these before the tour leaves, and the others only read them. */
    struct tour {
        loop_fn visit, done; /* done is NULL between tours */
        void *arg;
    } tour;
    /* Under server->tour_lock. */
    struct thread *visitors, *next_visitor; /* the loops whose tours wait here */
    bool stopped;
};

static void publish(struct thread *thread)
{
    struct loop *loop = &thread->loop;
    struct sample sample = {.device_lost = evgpu_device_status(loop->device) != 0,
                            .device_hung = thread->hung,
                            .in_progress = thread->requests.in_progress,
                            .waiting = thread->requests.waiting,
                            .http = *http_stats(thread->requests.http)};

    snprintf(sample.device_name, sizeof(sample.device_name), "%s", evgpu_device_name(loop->device));
    health_device_stats(&thread->health, &sample.device);
    if (thread->server->app->sample)
        thread->server->app->sample(loop, sample.app);
    metrics_publish(thread->server->metrics, loop->index, &sample);
}

static void on_tick(evutil_socket_t fd, short what, void *arg)
{
    struct thread *thread = arg;
    struct server *server = thread->server;
    uint64_t limit_ms = server->options.deadline_ms;

    if (server->app->longest_chain_ms && server->app->longest_chain_ms < limit_ms)
        limit_ms = server->app->longest_chain_ms;
    bool hung =
        health_is_hung(&thread->health, limit_ms + server->options.hang_ms, thread->loop.loading);

    (void)fd, (void)what;
    if (hung && !thread->hung && server->hung++ == 0)
        warnx("the device has hung");
    if (!hung && thread->hung && --server->hung == 0 && !server->lost)
        warnx("the device works again");
    thread->hung = hung;
    http_update_listener(thread->requests.http);
    publish(thread);
}

/* ---- Routes ---- */

static void serve_health(const struct server *server, struct connection *conn,
                         struct evbuffer *output)
{
    if (server->lost) {
        http_fail(conn, 503, "the device is lost");
    } else if (server->hung) {
        http_fail(conn, 503, "the device has hung");
    } else if (server->phase != SERVING) {
        http_fail(conn, 503, "the server is stopping");
    } else {
        evbuffer_add_printf(output, "ok\n");
        http_reply(conn, 200, HTTP_TEXT);
    }
}

static void refuse_path(const struct app *app, struct connection *conn)
{
    char paths[HTTP_MAX_CAUSE] = "";

    for (const struct route *route = app->routes; route->path; route++)
        snprintf(paths + strlen(paths), sizeof(paths) - strlen(paths), "%s, ", route->path);
    http_fail(conn, 404, "no such path; there are %s/healthz and /metrics", paths);
}

static void on_request(struct connection *conn, struct evhttp_request *message, void *arg)
{
    struct thread *thread = arg;
    struct server *server = thread->server;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(message));
    struct evbuffer *output = evhttp_request_get_output_buffer(message);
    const struct route *route = server->app->routes;

    path = path ? path : "";
    while (route->path && strcmp(path, route->path) != 0)
        route++;
    bool health = strcmp(path, "/healthz") == 0;
    bool post = route->path && !route->get;
    unsigned methods = post ? EVHTTP_REQ_POST : EVHTTP_REQ_GET | EVHTTP_REQ_HEAD;
    const char *allow = post ? "POST" : "GET, HEAD";

    if (!route->path && !health && strcmp(path, "/metrics") != 0) {
        refuse_path(server->app, conn);
    } else if (!(methods & evhttp_request_get_command(message))) {
        evhttp_add_header(evhttp_request_get_output_headers(message), "Allow", allow);
        http_fail(conn, 405, "%s takes %s", path, allow);
    } else if (route->path) {
        request_start(&thread->requests, route, conn, message);
    } else if (health) {
        serve_health(server, conn, output);
    } else {
        publish(thread);
        metrics_print(server->metrics, output);
        http_reply(conn, 200, "text/plain; version=0.0.4; charset=utf-8");
    }
}

/* ---- Tours ---- */

/* Hands owner's tour to the next loop after from that still runs: at the latest, to owner. */
static void pass_tour(struct thread *owner, const struct thread *from)
{
    struct server *server = owner->server;
    size_t index = from->loop.index;
    struct thread *to;

    pthread_mutex_lock(&server->tour_lock);
    do
        to = (struct thread *)server->loops[++index % server->options.threads];
    while (to->stopped);
    owner->next_visitor = to->visitors;
    to->visitors = owner;
    pthread_mutex_unlock(&server->tour_lock);
    loop_wake(&to->loop);
}

bool loop_tour(struct loop *loop, loop_fn visit, loop_fn done, void *arg)
{
    struct thread *thread = (struct thread *)loop;

    if (thread->drained || thread->tour.done)
        return false;
    thread->tour = (struct tour){visit, done, arg};
    pass_tour(thread, thread);
    return true;
}

static void receive_tours(struct thread *thread, bool stopping)
{
    pthread_mutex_lock(&thread->server->tour_lock);
    struct thread *owner = thread->visitors;
    thread->visitors = NULL;
    thread->stopped = stopping;
    pthread_mutex_unlock(&thread->server->tour_lock);

    for (struct thread *next; owner; owner = next) {
        struct tour tour = owner->tour;

        next = owner->next_visitor;
        if (owner == thread) {
            thread->tour.done = NULL;
            tour.done(&thread->loop, tour.arg);
        } else {
            tour.visit(&thread->loop, tour.arg);
            pass_tour(owner, thread);
        }
    }
}

/* ---- Stopping ---- */

/* A fault ends the use of the GPU for the whole process, so only a new process recovers. */
static void on_device_lost(int status, void *arg)
{
    struct thread *thread = arg;

    (void)status;
    if (!atomic_exchange(&thread->server->lost, true))
        warnx("the device is lost: %s", evgpu_last_error(thread->loop.gpu));
    eventfd_write(thread->server->news, 1);
}

static void on_drained(void *arg)
{
    struct thread *thread = arg;

    thread->drained = true;
    loop_wake(&thread->loop);
}

static void on_wake(evutil_socket_t fd, short what, void *arg)
{
    struct thread *thread = arg;
    struct server *server = thread->server;
    eventfd_t count;

    (void)what;
    eventfd_read(fd, &count);
    receive_tours(thread, false);
    while (thread->phase < server->phase) {
        thread->phase++;
        if (thread->phase == GRACE)
            http_end_keep_alive(thread->requests.http);
        else if (thread->phase == DRAINING)
            http_drain(thread->requests.http, on_drained, thread);
        else
            http_abandon(thread->requests.http);
    }
    if (thread->loop.index == 0 && atomic_exchange(&server->reload, false) &&
        thread->phase == SERVING)
        server->app->reload(&thread->loop);
    if (thread->drained && !thread->tour.done)
        event_base_loopexit(thread->loop.base, NULL);
}

void loop_wake(struct loop *loop)
{
    eventfd_write(((struct thread *)loop)->wake_fd, 1);
}

/* Also ends the work of clients that left. */
static void free_handle(struct thread *thread)
{
    thread->drained = true;
    if (thread->opened && thread->loop.gpu && thread->server->app->stop)
        thread->server->app->stop(&thread->loop);
    evgpu_free(thread->loop.gpu);
    thread->loop.gpu = NULL;
}

void *loop_run(void *loop)
{
    struct thread *thread = loop;

    event_base_dispatch(thread->loop.base);
    receive_tours(thread, true);
    free_handle(thread); /* it blocks on a hung device; main keeps the time */
    thread->server->running--;
    eventfd_write(thread->server->news, 1);
    return NULL;
}

/* ---- Starting ---- */

static bool open_device(struct thread *thread)
{
    struct loop *loop = &thread->loop;
    const struct options *options = loop->options;
    struct evgpu_opts opts = {.size = sizeof(opts),
                              .worker_threads = (1 + WORKER_LINES) * (uint32_t)options->workers};
    struct evgpu_device_opts device_opts = {
        .size = sizeof(device_opts),
        .compute_streams = (uint32_t)options->compute_streams,
        .stream_depth = (uint32_t)options->stream_depth,
        /* Cancelled chains count until the device lets go of them, so allow for some. */
        .max_chains = (uint32_t)(4 * options->max_requests + 256),
        .device_limit = options->max_memory,
        .host_limit = options->max_memory};

    if (evgpu_new(&opts, &loop->gpu) || evgpu_event_attach(loop->gpu, loop->base) ||
        evgpu_device_open(loop->gpu, options->device, &device_opts, &loop->device)) {
        warnx("%s", evgpu_last_error(loop->gpu));
        return false;
    }
    evgpu_device_on_lost(loop->device, on_device_lost, thread);
    thread->health.device = loop->device;
    return true;
}

static bool open_app(struct thread *thread)
{
    const struct server *server = thread->server;
    struct loop *loop = &thread->loop;

    thread->opened = true;
    return !server->app->open || server->app->open(loop, loop->index ? server->loops[0] : loop);
}

/* Takes listener. */
static bool add_events(struct thread *thread, int listener)
{
    struct loop *loop = &thread->loop;

    thread->requests.loop = loop;
    thread->requests.http = http_new(loop->base, loop->options, listener,
                                     thread->server->app->format_error, on_request, thread);
    thread->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!thread->requests.http || thread->wake_fd < 0 || !requests_init(&thread->requests))
        return false;
    thread->wake = event_new(loop->base, thread->wake_fd, EV_READ | EV_PERSIST, on_wake, thread);
    thread->tick = event_new(loop->base, -1, EV_PERSIST, on_tick, thread);
    return thread->wake && thread->tick && event_add(thread->wake, NULL) == 0 &&
           start_timer(thread->tick, TICK_MS) == 0;
}

struct loop *loop_new(struct server *server, size_t index, int listener)
{
    struct thread *thread = malloc(sizeof(*thread));
    void *state = calloc(1, server->app->state_size + 1);
    struct event_base *base = thread && state ? event_base_new() : NULL;

    if (!base) {
        warn("cannot make a loop");
        close(listener);
        free(thread);
        free(state);
        return NULL;
    }
    *thread = (struct thread){
        .loop = {.options = &server->options, .index = index, .base = base, .state = state},
        .server = server,
        .wake_fd = -1};
    if (!open_device(thread) || !open_app(thread)) {
        close(listener);
    } else if (!add_events(thread, listener)) {
        warn("cannot make a loop");
    } else {
        publish(thread);
        return &thread->loop;
    }
    loop_free(&thread->loop);
    return NULL;
}

void loop_free(struct loop *loop)
{
    struct thread *thread = (struct thread *)loop;

    if (!loop)
        return;
    free_handle(thread); /* before what its callbacks use, and before the base */
    http_free(thread->requests.http);
    if (thread->requests.turns)
        event_free(thread->requests.turns);
    if (thread->tick)
        event_free(thread->tick);
    if (thread->wake)
        event_free(thread->wake);
    if (thread->wake_fd >= 0)
        close(thread->wake_fd);
    event_base_free(loop->base);
    free(loop->state);
    free(thread);
}
