/* The rows of a server under real load: long chains, big copies, floods and bursts. */
#include "rows/notation.h"

#include <evgpu/evgpu.h>

/* clang-format off */
/* Kernels that sleep do not compete, so it is the streams that make the device a bottleneck. */
#define LONG_CHAINS .workload = SCENARIO, .steps = 400, .kernel_us = 100, .compute_streams = 2
#define DEADLINE_ROW(name, place)                                                               \
    {name, "16 chains of 400 launches, with one deadline", place,                               \
     .shrinks = true, .most_rounds = 3, .set_up_seconds = 0.3,                                  \
     .trials = {RUN(deadline_run, NULL, EVGPU, LONG_CHAINS),                                    \
                RUN(deadline_run, "two at a time", BY_HAND, LONG_CHAINS)},                      \
     .targets = {{"in time: at least 0.9 of feeding them by hand", IN_TIME, OVER, AT_LEAST, 0.9}}}

#define BIG_COPY(text, direction, kind)                                                         \
    SCENE(big_copy_run, text, .way = direction, .memory = kind, .size = 512 * MIB,              \
          .stand_in_options = "copy_mbps=4000,sticky_copies=1")
#define BIG_COPY_ROW(name, place)                                                               \
    {name, "4 KiB behind 512 MiB: the worst of up and down, pinned and pageable", place,        \
     .shrinks = true, .most_rounds = 3, .set_up_seconds = 1.5,                                  \
     .trials = {BIG_COPY("pinned, up", UPWARD, PINNED),                                         \
                BIG_COPY("pinned, down", DOWNWARD, PINNED),                                     \
                BIG_COPY("pageable, up", UPWARD, PAGEABLE),                                     \
                BIG_COPY("pageable, down", DOWNWARD, PAGEABLE)},                                \
     .targets = {{"it waits at most 2.5 pieces", PIECES_WAITED, WORST, AT_MOST, 2.5},           \
                 {"the big one keeps at least 0.95 of its uncut rate",                          \
                  RATE_KEPT, WORST, AT_LEAST, 0.95},                                            \
                 {"at least 0.95 while the loop is busy", RATE_KEPT_BUSY, WORST, AT_LEAST, 0.95}, \
                 {"a cancel stops it within 2.5 pieces",                                        \
                  PIECES_AFTER_CANCEL, WORST, AT_MOST, 2.5}}}

#define SMALL_COPIES(text, kind)                                                                \
    VARIANT(text, EVGPU, .workload = TRANSFER, .memory = kind, .size = 4 * KIB, .depth = 64)
#define EVBUFFER_ROW(name, place)                                                               \
    {name, "4 KiB up, launch and down, 64 in flight", place,                                    \
     .trials = {SMALL_COPIES("evbuffer", EVBUFFER), SMALL_COPIES("pageable", PAGEABLE),         \
                SMALL_COPIES("pinned", PINNED)},                                                \
     .targets = {{"from an evbuffer: at least 0.7 of the pinned rate", RATE, OVER, AT_LEAST,    \
                  0.7, .rivals = 1 << 2},                                                       \
                 {"pageable both ways: at least 0.7", RATE, OVER, AT_LEAST, 0.7, .trial = 1}}}

#define URGENT_ROW(name, place)                                                                 \
    {name, "An urgent request behind a flood of offloads, launches and uploads", place,         \
     .most_rounds = 3, .set_up_seconds = 0.2,                                                   \
     .trials = {SCENE(urgent_run, NULL, .depth = 192, .size = 256 * KIB, .kernel_us = 1000,     \
                      .stand_in_options = "copy_mbps=1000,sticky_copies=1", .seconds = 1)},     \
     .targets = {{"p99 at most 1 times the idle p99 plus the work begun",                       \
                  SHARE_OF_ALLOWED, ALONE, AT_MOST, 1}}}

#define ALL_DUE(text, cause) SCENE(all_due_run, text, .way = cause, .depth = 1000000)
#define ALL_DUE_ROW(name, place, seconds, ...)                                                  \
    {name, "A million chains become due at once: the worst of the causes", place,               \
     .shrinks = true, .most_rounds = 3, .set_up_seconds = seconds,                              \
     .trials = {ALL_DUE("barrier", BARRIER_LIFTS), ALL_DUE("writer", WRITER_ENDS),              \
                ALL_DUE("offloads", OFFLOADS_END), ALL_DUE("timeouts", TIME_RUNS_OUT),          \
                __VA_ARGS__},                                                                   \
     .targets = {{"p99.9 of dispatches under 1000 us of CPU", DISPATCH_P999, WORST, UNDER, 1000}}}

#define POOL_ROW(name, place)                                                                   \
    {name, "24 MiB survive a burst of 750, under a limit of 768", place, .most_rounds = 1,      \
     .trials = {SCENE(pool_run, NULL, .size = MIB, .depth = 750, .device_limit = 768 * MIB,     \
                      .stand_in_options = "memory=1G", .seconds = 2.5)},                        \
     .targets = {{"the pool keeps under 384 MiB", POOLED_MIB, ALONE, UNDER, 384},               \
                 {"at least 400 MiB of granted room works", ROOM_MIB, ALONE, AT_LEAST, 400}}}

#define PINNED_BUFFERS(text, allocator, in_flight)                                              \
    SCENE(pinned_run, text, .way = allocator, .depth = in_flight, .steps = 16384)
#define JEMALLOC_ROW(name, place)                                                               \
    {name, "Requests with pinned buffers of 64 B to 32 KiB, with jemalloc over without", place, \
     .shrinks = true, .set_up_seconds = 0.3,                                                    \
     .trials = {PINNED_BUFFERS("jemalloc", JEMALLOC_ARENA, 256),                                \
                PINNED_BUFFERS("without", RANGE_ALLOCATOR, 256),                                \
                PINNED_BUFFERS("buffers alone, jemalloc", JEMALLOC_ARENA, 0),                   \
                PINNED_BUFFERS("buffers alone, without", RANGE_ALLOCATOR, 0)},                  \
     .targets = {{"none: requests a second", RATE, OVER, REPORTED, .rivals = 1 << 1},           \
                 {"none: p99", P99, OVER, REPORTED, .rivals = 1 << 1},                          \
                 {"none: pinned memory", POOLED_MIB, OVER, REPORTED, .rivals = 1 << 1},         \
                 {"none: buffers a second, with no chains", RATE, OVER, REPORTED, .trial = 2}}}

#define CONTAINER_ROW(name, place)                                                              \
    {name, "A container of 512 MiB", place, .most_rounds = 1,                                   \
     .trials = {SCENE(container_run, NULL, .size = 512 * MIB)},                                 \
     .targets = {{"default limits on RAM under 512 MiB", LIMITS_MIB, ALONE, UNDER, 512}}}

#define CLEARING(text, flags, bytes) SCENE(clearing_run, text, .way = (flags), .size = bytes)
#define CLEARING_TRIALS(flags)                                                                  \
    {CLEARING("4 KiB", flags, 4 * KIB),                                                         \
     CLEARING("4 KiB, uncleared", flags | EVGPU_BUF_UNCLEARED, 4 * KIB),                        \
     CLEARING("16 MiB", flags, 16 * MIB),                                                       \
     CLEARING("16 MiB, uncleared", flags | EVGPU_BUF_UNCLEARED, 16 * MIB)}
#define CLEARING_COSTS                                                                          \
    {"none: 4 KiB, p50 over an uncleared one's", P50, OVER, REPORTED, .rivals = 1 << 1},        \
    {"none: the same for 16 MiB", P50, OVER, REPORTED, .trial = 2}
#define CLEARING_ROWS(prefix, place)                                                            \
    {prefix "clear-device", "A kernel on new device scratch, one at a time", place,             \
     .most_rounds = 3, .trials = CLEARING_TRIALS(EVGPU_BUF_DEVICE), .targets = {CLEARING_COSTS}}, \
    {prefix "clear-host", "A download into new host scratch, one at a time", place,             \
     .most_rounds = 3, .trials = CLEARING_TRIALS(EVGPU_BUF_HOST),                               \
     .targets = {CLEARING_COSTS,                                                                \
                 {"16 MiB keep the loop at most 50 us longer", SUBMIT_US, MINUS, AT_MOST, 50,   \
                  .trial = 2}}}

static const struct row load_rows[] = {
    DEADLINE_ROW("deadline", PLACE_CPU),
    URGENT_ROW("urgent", PLACE_CPU),
    ALL_DUE_ROW("all-due", PLACE_CPU, 0.7, ALL_DUE("loss", DEVICE_IS_LOST)),
    JEMALLOC_ROW("jemalloc", PLACE_CPU),
    CONTAINER_ROW("container", PLACE_CPU),
    CLEARING_ROWS("", PLACE_CPU),

    BIG_COPY_ROW("big-copy", PLACE_STAND_IN),
    EVBUFFER_ROW("evbuffer", PLACE_STAND_IN),
    URGENT_ROW("stand-in-urgent", PLACE_STAND_IN),
    POOL_ROW("pool", PLACE_STAND_IN),

    {"idle-loss", "The device faults while the handle is idle", PLACE_STAND_IN, .most_rounds = 1,
     .trials = {SCENE(idle_loss_run, NULL, .seconds = 3)},
     .targets = {{"the notice comes within 2000 ms", NOTICE_MS, ALONE, AT_MOST, 2000}}},

    DEADLINE_ROW("gpu-deadline", PLACE_GPU),
    BIG_COPY_ROW("gpu-big-copy", PLACE_GPU),
    EVBUFFER_ROW("gpu-evbuffer", PLACE_GPU),
    URGENT_ROW("gpu-urgent", PLACE_GPU),
    ALL_DUE_ROW("gpu-all-due", PLACE_GPU, 4),
    POOL_ROW("gpu-pool", PLACE_GPU),
    JEMALLOC_ROW("gpu-jemalloc", PLACE_GPU),
    CONTAINER_ROW("gpu-container", PLACE_GPU),
    CLEARING_ROWS("gpu-", PLACE_GPU),
};
/* clang-format on */

PART(load);
