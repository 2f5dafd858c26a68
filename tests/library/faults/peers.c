/* Sweeps faults over short programs of the model check of peers, as sweep.c does over the others.
 * It adds the calls on sockets, and UCX's own. */
#include "inject.h"

#include "model/peers.h"
#include "peers/spy.h"
#include "standin/standin.h"

#include <dirent.h>
#include <errno.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MOVES = 12, MAX_TRIES = 50, RUN_SECONDS = 180 };

static const char usage[] =
    "usage: peers FAULT once|for-good SEED FIRST STRIDE DEVICE DEVICE\n"
    "FAULT is memory, system, thread, ucx (only once), or on the stand-in driver or driver-lost.\n";

static const struct fault {
    const char *name;
    enum resource resource;
    int driver_code;
} faults[] = {{"memory", RESOURCE_MEMORY, 0}, {"system", RESOURCE_SYSTEM, 0},
              {"thread", RESOURCE_THREAD, 0}, {"ucx", RESOURCE_NONE, 0},
              {"driver", RESOURCE_NONE, 2},   {"driver-lost", RESOURCE_NONE, 700}};

#define FAILING(type, name, parameters, arguments, may_fail)                               \
    type __real_##name parameters;                                                         \
    type __wrap_##name parameters;                                                         \
    type __wrap_##name parameters                                                          \
    {                                                                                      \
        return (may_fail) && inject_fails(RESOURCE_SYSTEM) ? -1 : __real_##name arguments; \
    }

FAILING(int, socket, (int family, int type, int protocol), (family, type, protocol), true)
FAILING(int, bind, (int fd, const void *to, socklen_t size), (fd, to, size), true)
FAILING(int, listen, (int fd, int backlog), (fd, backlog), true)
FAILING(int, connect, (int fd, const void *to, socklen_t size), (fd, to, size), true)
FAILING(int, accept4, (int fd, void *from, void *size, int flags), (fd, from, size, flags), true)
FAILING(ssize_t, sendmsg, (int fd, const void *message, int flags), (fd, message, flags), true)
FAILING(ssize_t, recv, (int fd, void *to, size_t size, int flags), (fd, to, size, flags), true)
FAILING(int, getifaddrs, (struct ifaddrs * *out), (out), true)
FAILING(int, epoll_create1, (int flags), (flags), true)
FAILING(int, epoll_ctl, (int poller, int what, int fd, void *event), (poller, what, fd, event),
        what == EPOLL_CTL_ADD)

static long count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    long count = 0;

    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

/* Returns whether the run met a fault. */
static bool run_once(const struct peer_episode *episode, const struct fault *fault, bool for_good,
                     uint64_t nth, struct peer_tally *tally)
{
    uint64_t driver_faults = fault->driver_code ? standin()->count("failures") : 0;
    long descriptors = count_descriptors(), mapped = inject_holdings().mapped_bytes;
    char options[256];

    snprintf(options, sizeof options,
             "fail_on=cuMemcpyHtoDAsync+cuMemcpyDtoHAsync+cuMemcpyBatchAsync+cuEventRecord+"
             "cuEventCreate+cuMemHostRegister,fail_with=%d,fail_for_good=%d,fail_at=%" PRIu64,
             fault->driver_code, for_good, nth);
    if (fault->driver_code)
        standin()->set(options);
    spy.calls = 0;
    spy.failed = false;
    spy.fail_at = strcmp(fault->name, "ucx") == 0 ? (unsigned)nth : 0;
    inject_arm(fault->resource, nth, for_good);
    alarm(RUN_SECONDS);
    run_peer_episode(episode, tally);

    bool met = inject_disarm() || spy.failed;
    struct holdings left = inject_holdings();

    if (fault->driver_code) {
        met = standin()->count("failures") > driver_faults;
        standin()->set("fail_at=0,fault=none");
    }
    if (left.blocks || left.threads || left.mapped_bytes != mapped ||
        count_descriptors() != descriptors) {
        fprintf(stderr,
                "FAILED at call %" PRIu64 ": %ld blocks, %ld threads, %ld mapped bytes and %ld "
                "descriptors were left behind\n",
                nth, left.blocks, left.threads, left.mapped_bytes - mapped,
                count_descriptors() - descriptors);
        inject_describe_blocks();
        exit(1);
    }
    return met;
}

int main(int argc, char **argv)
{
    const struct fault *fault = NULL;

    for (size_t i = 0; argc == 8 && i < sizeof faults / sizeof *faults; i++)
        fault = strcmp(argv[1], faults[i].name) == 0 ? &faults[i] : fault;
    if (!fault || (fault->driver_code && !standin())) {
        fputs(usage, stderr);
        return 2;
    }

    struct peer_episode episode = {strtoull(argv[3], NULL, 10), {argv[6], argv[7]}, MOVES, true};
    uint64_t nth = strtoull(argv[4], NULL, 10), runs = 0, tries = 0;
    struct peer_tally tally = {0};

    inject_init();
    /* It takes a program that mostly succeeds. Libraries also open what they keep for good. */
    for (episode.seed -= 2; tally.succeeded < MOVES / 2; run_peer_episode(&episode, &tally)) {
        tally = (struct peer_tally){0};
        episode.seed += 2;
        alarm(RUN_SECONDS);
        if (++tries > MAX_TRIES)
            return 1;
    }
    for (; run_once(&episode, fault, strcmp(argv[2], "for-good") == 0, nth, &tally); runs++)
        nth += strtoull(argv[5], NULL, 10);
    printf("%" PRIu64 " runs met a fault; %" PRIu64 " transfers, of which %" PRIu64 " succeeded\n",
           runs, tally.transfers, tally.succeeded);
    return runs == 0; /* then the calls are not being caught */
}
