/* The main thread starts the loops and then only keeps the time while they stop. It never
 * waits for the device, so the process exits on time whatever state that is in. */
#include "server.h"

#include "clock.h"
#include "listener.h"
#include "loop.h"
#include "metrics.h"

#include <err.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum { EXIT_USAGE = 2, EXIT_DEVICE_LOST = 3, EXIT_DRAIN_CUT_SHORT = 4 };
enum { ABANDON_MS = 1000 }; /* for the last replies to leave */

/* Before any thread exists, so that all inherit the mask, the driver's too. */
static int catch_signals(const struct app *app)
{
    sigset_t caught;

    signal(SIGPIPE, SIG_IGN);
    sigemptyset(&caught);
    sigaddset(&caught, SIGTERM);
    sigaddset(&caught, SIGINT);
    if (app->reload)
        sigaddset(&caught, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &caught, NULL);
    return signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
}

/* Sleeps until a loop has news, a signal comes or the time is up. True for a signal to stop. */
static bool sleep_for(struct server *server, int signals, int64_t ms)
{
    struct pollfd fds[] = {{.fd = signals, .events = POLLIN},
                           {.fd = server->news, .events = POLLIN}};
    struct signalfd_siginfo info;
    eventfd_t count;

    poll(fds, 2, (int)ms);
    eventfd_read(server->news, &count);
    if (read(signals, &info, sizeof(info)) <= 0)
        return false;
    if (info.ssi_signo != SIGHUP)
        return true;
    server->reload = true;
    loop_wake(server->loops[0]);
    return false;
}

/* A phase lasts until the loops have ended, its time is up, or one more signal comes. */
static void run_phase(struct server *server, int signals, enum phase phase, uint64_t ms)
{
    int64_t end = (int64_t)(now_us() / 1000 + ms), left;

    server->phase = (int)phase;
    for (size_t i = 0; i < server->options.threads; i++)
        loop_wake(server->loops[i]);
    while (server->running && (left = end - (int64_t)(now_us() / 1000)) > 0)
        if (sleep_for(server, signals, left))
            return;
}

static int serve(struct server *server, pthread_t *threads, int signals)
{
    const struct options *options = &server->options;

    server->running = (unsigned)options->threads;
    for (size_t i = 0; i < options->threads; i++) {
        int error = pthread_create(&threads[i], NULL, loop_run, server->loops[i]);

        if (error) {
            warnx("cannot start a thread: %s", strerror(error));
            _exit(EXIT_FAILURE);
        }
    }
    while (!server->lost && !sleep_for(server, signals, -1))
        continue;

    run_phase(server, signals, GRACE, options->grace_ms);
    run_phase(server, signals, DRAINING, options->drain_ms);
    int status = server->running ? EXIT_DRAIN_CUT_SHORT : EXIT_SUCCESS;
    if (status) {
        warnx("the drain was cut short");
        run_phase(server, signals, ABANDONING, ABANDON_MS);
    }
    if (server->lost)
        status = EXIT_DEVICE_LOST;
    if (server->running) {
        /* Not exit(): the driver's own handlers might wait for the device as well. */
        warnx("the device is still busy; leaving without it");
        _exit(status);
    }
    for (size_t i = 0; i < options->threads; i++)
        pthread_join(threads[i], NULL);
    return status;
}

static bool make_loops(struct server *server)
{
    struct options *options = &server->options;

    for (size_t i = 0; i < options->threads; i++) {
        int listener = listener_open(options, i == 0);

        server->loops[i] = listener < 0 ? NULL : loop_new(server, i, listener);
        if (!server->loops[i])
            return false;
    }
    const struct evgpu_device *device = server->loops[0]->device;
    bool v6 = strchr(options->bind, ':');
    printf("device %s: %s\nlistening on http://%s%s%s:%" PRIu64 "\n", evgpu_device_name(device),
           evgpu_device_describe(device), v6 ? "[" : "", options->bind, v6 ? "]" : "",
           options->port);
    fflush(stdout);
    return true;
}

int server_main(const struct app *app, int argc, char **argv)
{
    struct server server = {.app = app, .tour_lock = PTHREAD_MUTEX_INITIALIZER};
    enum parse_result parsed = options_parse(&server.options, app, argc, argv);
    int status = EXIT_FAILURE;

    if (parsed != OPTIONS_OK)
        return parsed == OPTIONS_HELP ? EXIT_SUCCESS : EXIT_USAGE;
    int signals = catch_signals(app);
    if (!listener_reserve_descriptors(&server.options))
        return EXIT_FAILURE;

    size_t count = server.options.threads;
    pthread_t *threads = calloc(count, sizeof(*threads));
    server.loops = calloc(count, sizeof(struct loop *));
    server.news = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    server.metrics = metrics_new(app, count);
    if (signals < 0 || !threads || !server.loops || server.news < 0 || !server.metrics)
        warn("cannot start");
    else if (make_loops(&server))
        status = serve(&server, threads, signals);

    for (size_t i = 0; server.loops && i < count; i++)
        loop_free(server.loops[i]);
    free(server.loops);
    free(threads);
    metrics_free(server.metrics);
    return status;
}
