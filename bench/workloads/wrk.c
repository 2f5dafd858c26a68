/* Starts wrk with a script that posts the trial's body, and reads its figures back. */
#include "workloads/wrk.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MARK "figures:"

struct output {
    struct loop *loop;
    int fd;
    size_t length;
    char text[4096];
};

static int make_script(const struct trial *trial)
{
    int fd = memfd_create("wrk-script", 0);

    if (fd < 0 || dprintf(fd,
                          "wrk.method = 'POST'\n"
                          "wrk.body = string.rep('x', %zu)\n"
                          "function done(summary, latency)\n"
                          "  local e = summary.errors\n"
                          "  print('" MARK "', summary.requests / summary.duration * 1e6,\n"
                          "    latency:percentile(50), latency:percentile(99),\n"
                          "    latency:percentile(99.9),\n"
                          "    e.connect + e.read + e.write + e.status)\n"
                          "end\n",
                          trial->size) < 0)
        trial_fail("cannot write wrk's script: %s", strerror(errno));
    return fd;
}

static pid_t spawn(const struct trial *trial, unsigned port, int script, int output)
{
    char connections[32], duration[32], script_path[32], url[32];
    char *argv[] = {"wrk", "-t1", connections, duration, "--timeout=10s", script_path, url, NULL};
    posix_spawn_file_actions_t actions;
    pid_t child = 0;
    int error;

    snprintf(connections, sizeof connections, "-c%u", trial->depth);
    snprintf(duration, sizeof duration, "-d%.0fs", ceil(trial->seconds));
    snprintf(script_path, sizeof script_path, "-s/proc/self/fd/%d", script);
    snprintf(url, sizeof url, "http://127.0.0.1:%u/", port);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    error = posix_spawnp(&child, argv[0], &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error == ENOENT)
        trial_unavailable("wrk is not installed");
    if (error)
        trial_fail("cannot start wrk: %s", strerror(error));
    return child;
}

static void on_output(void *arg)
{
    struct output *output = arg;
    ssize_t length =
        read(output->fd, output->text + output->length, sizeof output->text - 1 - output->length);

    if (length > 0)
        output->length += (size_t)length;
    else
        loop_stop(output->loop);
}

static void parse(char *text, struct wrk_result *result)
{
    char *at = strstr(text, MARK);
    double errors;

    if (!at)
        trial_fail("wrk gave no figures: %s", text);
    result->rate = strtod(at + strlen(MARK), &at);
    result->p50 = strtod(at, &at);
    result->p99 = strtod(at, &at);
    result->p999 = strtod(at, &at);
    errors = strtod(at, &at);
    if (errors > 0)
        trial_fail("wrk saw %.0f requests fail", errors);
}

void wrk_run(const struct trial *trial, struct loop *loop, unsigned port, struct wrk_result *result)
{
    struct output output = {.loop = loop};
    int script = make_script(trial);
    int ends[2];
    struct watch watch = {-1, on_output, &output, NULL};
    pid_t child;

    if (pipe2(ends, O_CLOEXEC))
        trial_fail("pipe: %s", strerror(errno));
    child = spawn(trial, port, script, ends[1]);
    close(ends[1]);
    close(script);

    watch.fd = output.fd = ends[0];
    watch.handle = libevent_watch(loop->native, &watch);
    loop_run(loop);
    libevent_unwatch(watch.handle);
    close(ends[0]);
    waitpid(child, NULL, 0);
    parse(output.text, result);
}
