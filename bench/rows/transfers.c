/* The rows of files, strided and listed copies, parts, shared weights and asynchronous calls. */
#include "rows/notation.h"

/* clang-format off */
#define FILE_COPY(text, name, direction, count)                                                 \
    RUN(file_run, text, name, .workload = SCENARIO, .way = direction, .size = 256 * MIB,        \
        .threads = count)
/* How many threads suit the hand-written copy depends on the machine, so it gets two numbers. */
#define FILE_ROW(name, work, place, direction, few_text, few, many_text, many)                  \
    {name, work, place, .shrinks = true, .most_rounds = 3, .set_up_seconds = 0.6,               \
     .trials = {FILE_COPY(NULL, EVGPU, direction, 0),                                           \
                FILE_COPY(few_text, BY_HAND, direction, few),                                   \
                FILE_COPY(many_text, BY_HAND, direction, many)},                                \
     .targets = {{"at least 0.9 of a hand-written threaded copy", RATE, OVER, AT_LEAST, 0.9},   \
                 {"memory grows by under 0.1 of the file", MEMORY_GROWTH, ALONE, UNDER, 0.1}}}
#define FILE_ROWS(prefix, place)                                                                \
    FILE_ROW(prefix "file-read", "A file of 256 MiB to the device", place, UPWARD,              \
             "2 threads", 2, "8 threads", 8),                                                   \
    FILE_ROW(prefix "file-write", "256 MiB from the device to a file", place, DOWNWARD,         \
             "1 thread", 1, "4 threads", 4)

#define FRAME_ROW(name, place, ...)                                                             \
    {name, "Uploads of a padded 1080p frame", place, .most_rounds = 3,                          \
     .trials = {SCENE(frame_run, "2-D", .way = STRIDED), SCENE(frame_run, "list", .way = LISTED), \
                SCENE(frame_run, "flat", .way = FLAT)},                                         \
     .targets = {{"2-D: within 1.5 times a flat copy's time", P50, OVER, AT_MOST, 1.5,          \
                  .rivals = 1 << 2},                                                            \
                 {"a list of rows: the same", P50, OVER, AT_MOST, 1.5, .trial = 1},             \
                 __VA_ARGS__}}

#define IRREGULAR(text, name, how)                                                              \
    RUN(irregular_run, text, name, .workload = SCENARIO, .way = how, .depth = 1024)
#define IRREGULAR_ROW(name, place, ...)                                                         \
    {name, "Uploads of 1,024 scattered spans of 256 bytes to 16 KiB", place, .most_rounds = 3,  \
     .trials = {IRREGULAR("list", EVGPU, LISTED), IRREGULAR("a call each", BY_HAND, LISTED),    \
                IRREGULAR("flat", EVGPU, FLAT)},                                                \
     .targets = {{"no slower than a call for each span", P50, OVER, AT_MOST, 1,                 \
                  .rivals = 1 << 1},                                                            \
                 {"none: its time over a flat copy's", P50, OVER, REPORTED, .rivals = 1 << 2},  \
                 __VA_ARGS__}}

static const struct row transfers_rows[] = {
    FILE_ROWS("", PLACE_CPU),
    FRAME_ROW("frame", PLACE_CPU),

    {"list", "From 1,000 to 100,000 spans in a random order", PLACE_CPU,
     .shrinks = true, .most_rounds = 3,
     .trials = {SCENE(list_run, "100,000", .way = LISTED, .depth = 100000),
                SCENE(list_run, "1,000", .way = LISTED, .depth = 1000)},
     .targets = {{"time per span within 2.5 times", NS_PER_CHAIN, OVER, AT_MOST, 2.5}}},

    {"parts", "Steps on 3 parts of a buffer, from 1,000 to 100,000 parts", PLACE_CPU,
     .shrinks = true, .most_rounds = 3,
     .trials = {SCENE(parts_run, "100,000", .depth = 100000),
                SCENE(parts_run, "1,000", .depth = 1000)},
     .targets = {{"time per step within 2 times", NS_PER_CHAIN, OVER, AT_MOST, 2},
                 {"under 100 bytes per idle part", BYTES_PER_PART, ALONE, UNDER, 100}}},

    {"weights", "Four loop threads import and read 256 MiB", PLACE_CPU,
     .shrinks = true, .most_rounds = 1,
     .trials = {SCENE(weights_run, NULL, .size = 256 * MIB, .threads = 4)},
     .targets = {{"one copy: under 1.1 times its size", WEIGHT_COPIES, ALONE, UNDER, 1.1}}},

    {"async", "100,000 asynchronous calls pending", PLACE_CPU, .shrinks = true, .most_rounds = 1,
     .trials = {SCENE(async_run, NULL, .depth = 100000, .seconds = 1)},
     .targets = {{"no thread", NEW_THREADS, ALONE, NEVER_ABOVE, 0},
                 {"under 1% of a core", CPU_PERCENT, ALONE, UNDER, 1}}},

    FILE_ROWS("stand-in-", PLACE_STAND_IN),
    FRAME_ROW("stand-in-frame", PLACE_STAND_IN,
              {"2-D: under 10 driver calls", DRIVER_CALLS_PER_CHAIN, ALONE, UNDER, 10},
              {"a list: under 10 driver calls", DRIVER_CALLS_PER_CHAIN, ALONE, UNDER, 10,
               .trial = 1}),
    IRREGULAR_ROW("irregular-list", PLACE_STAND_IN,
                  {"under 10 calls without queries", CALLS_WITHOUT_QUERIES, ALONE, UNDER, 10}),

    FILE_ROWS("gpu-", PLACE_GPU),
    FRAME_ROW("gpu-frame", PLACE_GPU),
    IRREGULAR_ROW("gpu-irregular-list", PLACE_GPU),
};
/* clang-format on */

PART(transfers);
