/* The rows of short chains: rate, latency, and what they cost the process. */
#include "rows/notation.h"

/* clang-format off */
#define CROWDED_ROW(name, work, ...)                                                            \
    {name, work, PLACE_CPU, .most_rounds = 3,                                                   \
     .trials = AGAINST_LIBUV(.depth = 1, __VA_ARGS__),                                          \
     .targets = {{"p50 no worse than libuv's", P50, OVER, AT_MOST, 1}}}

#define REST_ROW(name, place)                                                                   \
    {name, "After 20,000 quick chains: a 2 s sleeping kernel, or nothing", place,               \
     .most_rounds = 1,                                                                          \
     .trials = {SCENE(rest_run, "sleeping", .way = SLEEPING, .seconds = 2),                     \
                SCENE(rest_run, "idle", .way = IDLE, .seconds = 2)},                            \
     .targets = {{"sleeping: under 1% of a core", CPU_PERCENT, ALONE, UNDER, 1},                \
                 {"idle: under 1% of a core", CPU_PERCENT, ALONE, UNDER, 1, .trial = 1}}}

#define TIMER_ROW(name, place)                                                                  \
    {name, "A 1 ms timer, with 256 empty launches in flight", place, .most_rounds = 3,          \
     .trials = {VARIANT("storm", EVGPU, .depth = 256, .tick = TICK_LIBEVENT, .seconds = 0.5),   \
                VARIANT("idle", EVGPU, .depth = 0, .tick = TICK_LIBEVENT, .seconds = 0.5)},     \
     .targets = {{"p99 within 1000 us of the idle loop's", STALL_P99, MINUS, AT_MOST, 1000}}}

#define BANDWIDTH_ROW(name, work, kind)                                                         \
    {name, work, PLACE_GPU, .shrinks = true, .most_rounds = 3, .set_up_seconds = 0.3,           \
     .trials = AGAINST(CUDA_SYNC, .workload = kind, .size = 16 * MIB, .depth = 8),              \
     .targets = {{"at least 0.95 of raw pinned bandwidth", RATE, OVER, AT_LEAST, 0.95}}}

/* Big copies, since small ones may go on their kernel's stream. At this rate each takes 2 ms. */
#define PIPELINE(text, ...)                                                                     \
    VARIANT(text, EVGPU, .workload = TRANSFER, .size = MIB, .depth = 8,                         \
            .stand_in_options = "copy_mbps=524,kernel_us=2000", __VA_ARGS__)

#define NO_WORSE_ROW(name, work, place, ...)                                                    \
    {name, work, place, .trials = AWAITED_AGAINST(BASELINE, __VA_ARGS__),                       \
     .targets = {{"lateness: p50 at most 1.05 of the baseline's", P50, OVER, AT_MOST, 1.05},    \
                 {"CPU at most 1.05 of the baseline's", CPU_PER_CHAIN, OVER, AT_MOST, 1.05}}}

static const struct row basics_rows[] = {
    {"server-round-trip", "One in flight, from a socket's callback and back through the poller",
     PLACE_CPU, .with_other_peers = true,
     .trials = AGAINST_ANY_LIBUV(.depth = 1, .from_socket = true),
     .targets = {{"p50 no worse than libuv's", P50, OVER, AT_MOST, 1},
                 {"p99 no worse than libuv's", P99, OVER, AT_MOST, 1},
                 {"no epoll_ctl", EPOLL_CTLS, ALONE, NEVER_ABOVE, 0}}},

    {"round-trip", "One in flight, from the last one's callback", PLACE_CPU,
     .trials = AGAINST_ANY_LIBUV(.depth = 1),
     .targets = {{"p50 at most 0.15 of libuv's", P50, OVER, AT_MOST, 0.15},
                 {"p99 at most 0.5 of libuv's", P99, OVER, AT_MOST, 0.5}}},

    CROWDED_ROW("one-core", "The same, pinned to one core", .cpus = 1),
    CROWDED_ROW("busy", "The same, on two cores beside a busy process", .cpus = 2, .busy = 1),
    CROWDED_ROW("one-core-busy", "The same, on one core beside a busy process",
                .cpus = 1, .busy = 1),

    {"bare-rate", "Empty launches, 256 in flight, in a bare resubmitting loop", PLACE_CPU,
     .trials = {RUN(bare_run, NULL, EVGPU, .depth = 256),
                RUN(libuv_bare_run, "1 thread", LIBUV, .depth = 256, .threads = 1),
                RUN(libuv_bare_run, "4 threads", LIBUV, .depth = 256, .threads = 4),
                RUN(libuv_bare_run, "one core", LIBUV, .depth = 256, .threads = 1, .cpus = 1)},
     .targets = {{"at least the rate of libuv at its best", RATE, OVER, AT_LEAST, 1}}},

    {"rate", "Empty launches, 256 in flight", PLACE_CPU, .with_other_peers = true,
     .trials = AGAINST_ANY_LIBUV(.depth = 256),
     .targets = {{"at least the rate of libuv at its best", RATE, OVER, AT_LEAST, 1}}},

    {"tracked", "256 in flight on one read-write buffer", PLACE_CPU, .most_rounds = 3,
     .trials = AGAINST(STARPU, .workload = TRACKED, .depth = 256),
     .targets = {{"at least 10 times StarPU's rate", RATE, OVER, AT_LEAST, 10}}},

    REST_ROW("rest", PLACE_CPU),

    {"steady", "Empty launches, 256 in flight, after the warm-up", PLACE_CPU,
     .trials = {TRIAL(EVGPU, .depth = 256, .count_calls = true)},
     .targets = {{"no malloc", MALLOCS, ALONE, NEVER_ABOVE, 0},
                 {"under 0.05 system calls per chain", SYSCALLS_PER_CHAIN, ALONE, UNDER, 0.05}}},

    {"backlog", "From 10,000 to 1,000,000 pending chains", PLACE_CPU,
     .shrinks = true, .most_rounds = 3, .set_up_seconds = 0.4,
     .trials = {RUN(backlog_run, "1,000,000", EVGPU, .depth = 1000000),
                RUN(backlog_run, "10,000", EVGPU, .depth = 10000)},
     .targets = {{"time per chain within 2 times", NS_PER_CHAIN, OVER, AT_MOST, 2},
                 {"at most 512 bytes per chain", BYTES_PER_CHAIN, ALONE, AT_MOST, 512}}},

    TIMER_ROW("timer", PLACE_CPU),

    {"http", "HTTP, 4 KiB up, launch and down, on 64 connections", PLACE_CPU,
     .trials = {RUN(http_run, NULL, EVGPU, .workload = HTTP, .size = 4 * KIB, .depth = 64,
                    .seconds = 1),
                RUN(http_run, NULL, ECHO, .workload = HTTP, .size = 4 * KIB, .depth = 64,
                    .seconds = 1)},
     .targets = {{"at least 0.8 of the echo's rate", RATE, OVER, AT_LEAST, 0.8}}},

    REST_ROW("stand-in-rest", PLACE_STAND_IN),
    TIMER_ROW("stand-in-timer", PLACE_STAND_IN),

    {"pipeline", "1 MiB up, launch and down, of 2 ms each, 8 in flight", PLACE_STAND_IN,
     .most_rounds = 3,
     .trials = {PIPELINE("own streams", .one_stream = false),
                PIPELINE("one stream", .one_stream = true)},
     .targets = {{"at least 2.7 times one stream", RATE, OVER, AT_LEAST, 2.7},
                 {"at least 0.9 of one stage's rate", RATE, ALONE, AT_LEAST, 0.9, .unit = 500}}},

    {"gpu-server-round-trip", "One in flight, from a socket's callback", PLACE_GPU,
     .trials = AGAINST(CUDA_HOSTFUNC, .depth = 1, .from_socket = true),
     .targets = {{"p50 no worse than a host function's", P50, OVER, AT_MOST, 1},
                 {"no epoll_ctl", EPOLL_CTLS, ALONE, NEVER_ABOVE, 0}}},

    {"gpu-round-trip", "One in flight, from the last one's callback", PLACE_GPU,
     .with_other_peers = true,
     .trials = AGAINST(CUDA_HOSTFUNC, .depth = 1),
     .targets = {{"p50 at most 0.6 of a host function's", P50, OVER, AT_MOST, 0.6}}},

    {"gpu-rate", "Empty launches, 256 in flight", PLACE_GPU, .with_other_peers = true,
     .trials = AGAINST(CUDA_HOSTFUNC, .depth = 256),
     .targets = {{"at least twice a host function's rate", RATE, OVER, AT_LEAST, 2}}},

    BANDWIDTH_ROW("gpu-upload", "Uploads of 16 MiB, 8 in flight", UPLOAD),
    BANDWIDTH_ROW("gpu-download", "Downloads of 16 MiB, 8 in flight", DOWNLOAD),
    REST_ROW("gpu-rest", PLACE_GPU),
    TIMER_ROW("gpu-timer", PLACE_GPU),

    {"opencl-round-trip", "One in flight", PLACE_OPENCL, .most_rounds = 3,
     .trials = AGAINST(OPENCL_CALLBACK, .depth = 1),
     .targets = {{"p50 at most 1.5 of an event callback's", P50, OVER, AT_MOST, 1.5}}},
};

/* Two builds of one library differ by a few percent from run to run, hence the bounds. */
static const struct row baseline_rows[] = {
    {"baseline-rate", "Empty launches, 256 in flight", PLACE_CPU,
     .trials = AGAINST(BASELINE, .depth = 256),
     .targets = {{"at least 0.95 of the baseline's rate", RATE, OVER, AT_LEAST, 0.95}}},

    {"baseline-round-trip", "One in flight, from the last one's callback", PLACE_CPU,
     .trials = AGAINST(BASELINE, .depth = 1),
     .targets = {{"p50 at most 1.05 of the baseline's", P50, OVER, AT_MOST, 1.05}}},

    {"baseline-server", "One in flight, from a socket's callback", PLACE_CPU,
     .trials = AGAINST(BASELINE, .depth = 1, .from_socket = true),
     .targets = {{"p50 at most 1.05 of the baseline's", P50, OVER, AT_MOST, 1.05}}},

    KERNEL_ROWS(NO_WORSE_ROW, "baseline-", PLACE_STAND_IN),
};
/* clang-format on */

PART(basics);
PART(baseline);
