/* The rows of what drives a CUDA device: its driver calls, its threads and its waits. */
#include "rows/notation.h"

/* clang-format off */
#define SMALL_REQUESTS(text, ...)                                                               \
    VARIANT(text, EVGPU, .workload = TRANSFER, .size = 4 * KIB, __VA_ARGS__)

/* A stream's thread starts with its first work, and how many compute streams get any varies from
 * run to run. So the two trials that are compared have only one. */
#define THREADS(text, ...) SMALL_REQUESTS(text, .depth = 64, .count_threads = true, __VA_ARGS__)
#define THREADS_ROW(name, place)                                                                \
    {name, "4 KiB up, launch and down, 64 in flight", place, .most_rounds = 1,                  \
     .trials = {THREADS("8 unused streams", .compute_streams = 1, .unused_streams = 8),         \
                THREADS("one compute stream", .compute_streams = 1),                            \
                THREADS("the default streams", .compute_streams = 0)},                          \
     .targets = {{"at most 9 threads", EVGPU_THREADS, ALONE, AT_MOST, 9, .trial = 2},           \
                 {"no more with 8 unused streams", EVGPU_THREADS, MINUS, AT_MOST, 0}}}

#define AHEAD_ROW(name, place)                                                                  \
    {name, "A chain of 300 launches: empty ones with the loop away, and 1 ms ones cancelled",   \
     place, .most_rounds = 3, .set_up_seconds = 0.3,                                            \
     .trials = {SCENE(unattended_run, "empty", .steps = 300),                                   \
                SCENE(cancel_run, "1 ms", .steps = 300, .kernel_us = 1000)},                    \
     .targets = {{"at least 300 run without the loop", UNATTENDED, ALONE, AT_LEAST, 300},       \
                 {"none: the same for the first chain", FIRST_UNATTENDED, ALONE, REPORTED},     \
                 {"at most 70 run after a cancel", RUN_AFTER_CANCEL, ALONE, AT_MOST, 70,        \
                  .trial = 1}}}

#define AWAITED(text, whose)                                                                    \
    SCENE(waiting_run, text, .way = whose, .kernel_us = 10000, .uneven = true, .seconds = 0.5)
#define CALLERS_ROW(name, place)                                                                \
    {name, "Awaiting the caller's kernels of 1 to 19 ms", place, .most_rounds = 3,              \
     .trials = {AWAITED("stream", CALLERS_STREAM), AWAITED("event", CALLERS_EVENT),             \
                AWAITED("our kernel", OUR_KERNEL)},                                             \
     .targets = {{"a stream: p50 at most 50 us later than a chain of ours",                     \
                  P50, MINUS, AT_MOST, 50, .rivals = 1 << 2},                                   \
                 {"an event: the same", P50, MINUS, AT_MOST, 50, .trial = 1},                   \
                 {"a stream: at most 1.25 times that chain's CPU",                              \
                  CPU_PER_CHAIN, OVER, AT_MOST, 1.25, .rivals = 1 << 2},                        \
                 {"an event: the same CPU", CPU_PER_CHAIN, OVER, AT_MOST, 1.25, .trial = 1}}}

#define LATENESS_ROW(name, work, place, ...)                                                    \
    {name, work, place, .most_rounds = 3, .trials = AWAITED_AGAINST(BY_HAND, __VA_ARGS__),      \
     .targets = {{"none: us that p50 is later than a sleep in the driver", P50, MINUS, REPORTED}, \
                 {"none: its CPU over that sleep's", CPU_PER_CHAIN, OVER, REPORTED}}}

static const struct row engine_rows[] = {
    {"driver-calls", "4 KiB up, launch and down", PLACE_STAND_IN, .most_rounds = 3,
     .trials = {SMALL_REQUESTS("64 in flight", .depth = 64),
                SMALL_REQUESTS("one in flight", .depth = 1)},
     .targets = {{"64 in flight: at most 5 calls without queries",
                  CALLS_WITHOUT_QUERIES, ALONE, AT_MOST, 5},
                 {"one in flight: at most 5.5",
                  CALLS_WITHOUT_QUERIES, ALONE, AT_MOST, 5.5, .trial = 1},
                 {"64 in flight: at most 10 with queries",
                  DRIVER_CALLS_PER_CHAIN, ALONE, AT_MOST, 10}}},

    {"chain-calls", "A chain of 300 empty launches, one in flight", PLACE_STAND_IN,
     .most_rounds = 3,
     .trials = {TRIAL(EVGPU, .workload = LONG, .steps = 300, .depth = 1)},
     .targets = {{"at most 320 calls without queries",
                  CALLS_WITHOUT_QUERIES, ALONE, AT_MOST, 320}}},

    AHEAD_ROW("ahead", PLACE_STAND_IN),
    THREADS_ROW("threads", PLACE_STAND_IN),
    CALLERS_ROW("callers-work", PLACE_STAND_IN),
    KERNEL_ROWS(LATENESS_ROW, "", PLACE_STAND_IN),

    AHEAD_ROW("gpu-ahead", PLACE_GPU),
    THREADS_ROW("gpu-threads", PLACE_GPU),
    CALLERS_ROW("gpu-callers-work", PLACE_GPU),
    KERNEL_ROWS(LATENESS_ROW, "gpu-", PLACE_GPU),
};
/* clang-format on */

PART(engine);
