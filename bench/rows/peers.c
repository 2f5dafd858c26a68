/* The rows of transfers between two processes on this machine. */
#include "rows/notation.h"

/* clang-format off */
#define OURS(text, ...) RUN(remote_run, text, UCX, .workload = SCENARIO, __VA_ARGS__)
/* Which settings suit a rival depends on the machine. "tuned" gives it our sizes of segments. */
#define RIVAL(name, program, how, ...)                                                          \
    RUN(transport_run, how, name, .workload = SCENARIO, .words = program " " how, __VA_ARGS__)
#define PERFTEST(how, ...) RIVAL(PERFTEST, "perftest", how, __VA_ARGS__)
#define NIXL(how, ...) RIVAL(NIXL, "nixl", how, __VA_ARGS__)
#define AGAINST_NIXL(...)                                                                       \
    {OURS(NULL, __VA_ARGS__), NIXL("write", __VA_ARGS__), NIXL("write tuned", __VA_ARGS__),     \
     NIXL("write tuned thread", __VA_ARGS__), NIXL("read tuned", __VA_ARGS__)}

#define BIG .size = 64 * MIB, .depth = 1
#define PAGES BIG, .steps = 4096
#define SMALL .size = 4 * KIB, .depth = 64

#define WAYS_ROW(name, place)                                                                   \
    {name, "64 MiB to another process: flat, and as 4,096 scattered pages", place,              \
     .shrinks = true, .set_up_seconds = 0.4,                                                    \
     .trials = {OURS("pages, TCP", PAGES), OURS("flat, shared", BIG, .way = SHARED_MEMORY),     \
                OURS("flat, TCP", BIG)},                                                        \
     .targets = {{"pages: at least 0.7 of the flat rate", RATE, OVER, AT_LEAST, 0.7,            \
                  .rivals = 1 << 2},                                                            \
                 {"shared memory: at least 1.5 times TCP", RATE, OVER, AT_LEAST, 1.5, .trial = 1}}}

static const struct row peers_rows[] = {
    {"peer-flat", "64 MiB to another process, over TCP", PLACE_CPU,
     .shrinks = true, .set_up_seconds = 0.4,
     .trials = {OURS(NULL, BIG), PERFTEST("sleep", BIG), PERFTEST("sleep tuned", BIG),
                PERFTEST("poll tuned", BIG)},
     .targets = {{"at least 0.85 of ucx_perftest, which sleeps too", RATE, OVER, AT_LEAST, 0.85,
                  .rivals = 1 << 1 | 1 << 2},
                 {"none: its rate over that of one that spins", RATE, OVER, REPORTED,
                  .rivals = 1 << 3}}},

    WAYS_ROW("peer-ways", PLACE_CPU),

    {"peer-rest", "A connection that is idle, and 64 sends that wait", PLACE_CPU, .most_rounds = 1,
     .trials = {OURS("idle, TCP", SMALL, .way = AT_REST, .seconds = 3),
                OURS("waiting, TCP", SMALL, .way = AT_REST | WAITING, .seconds = 3),
                OURS("waiting, shared", SMALL, .way = AT_REST | WAITING | SHARED_MEMORY,
                     .seconds = 3)},
     .targets = {{"under 0.5% of a core", CPU_PERCENT, WORST, UNDER, 0.5}}},

    {"nixl-pages", "4,096 scattered pages of 16 KiB, over TCP", PLACE_CPU,
     .shrinks = true, .most_rounds = 3, .set_up_seconds = 1, .trials = AGAINST_NIXL(PAGES),
     .targets = {{"at least 2 times NIXL", RATE, OVER, AT_LEAST, 2}}},

    {"nixl-small", "4 KiB with 64 in flight, over TCP", PLACE_CPU,
     .most_rounds = 3, .set_up_seconds = 1, .trials = AGAINST_NIXL(SMALL),
     .targets = {{"at least NIXL's rate", RATE, OVER, AT_LEAST, 1}}},

    {"nixl-rest", "NIXL with its progress thread, idle", PLACE_CPU, .most_rounds = 1,
     .set_up_seconds = 1, .trials = {NIXL("thread idle", SMALL)},
     .targets = {{"none: its share of a core", CPU_PERCENT, ALONE, REPORTED}}},

    WAYS_ROW("gpu-peer-ways", PLACE_GPU),
};
/* clang-format on */

PART(peers);
