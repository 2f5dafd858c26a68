/* The rows of graphs, of the batcher, of overload and of decoding. */
#include "rows/notation.h"

#include <evgpu/evgpu.h>

/* clang-format off */
#define MODEL .workload = LONG, .steps = 76

/* Full batches, one straight after another. */
#define CAPACITY                                                                                \
    (1e6 * BATCH_ITEMS / BATCH_KERNEL_US / (1 + (double)BATCH_ITEMS / BATCH_ITEMS_A_KERNEL))
#define OVERLOAD(name, times)                                                                   \
    TRIAL(name, .workload = BATCHED, .kernel_us = BATCH_KERNEL_US, .compute_streams = 1,        \
          .deadline_us = 60000, .rate = times * CAPACITY, .depth = DEPTH_WITH_DEADLINES,        \
          .seconds = 0.5)
#define OVERLOAD_ROW(name, place, times)                                                        \
    {name, "Batches of 4 ms and 0.1 ms an item, a 60 ms timeout, " #times " times capacity",    \
     place, .most_rounds = 3, .set_up_seconds = 0.1,                                            \
     .trials = {OVERLOAD(EVGPU, times), OVERLOAD(FIRST_COME, times),                            \
                OVERLOAD(FIXED_DELAY, times)},                                                  \
     .targets = {{"in time: at least 0.9 of capacity", GOODPUT, ALONE, AT_LEAST, 0.9,           \
                  .unit = CAPACITY},                                                            \
                 {"none: the same for first-come batching", GOODPUT, ALONE, REPORTED,           \
                  .trial = 1, .unit = CAPACITY},                                                \
                 {"none: the same with a fixed delay", GOODPUT, ALONE, REPORTED,                \
                  .trial = 2, .unit = CAPACITY}}}

/* Chains, or batches of one item, one straight after another. */
#define SINGLE_CAPACITY (1e6 / BATCH_KERNEL_US / (1 + 1.0 / BATCH_ITEMS_A_KERNEL))
#define SINGLES(text, times, ...)                                                               \
    VARIANT(text, EVGPU, .workload = BATCHED, .kernel_us = BATCH_KERNEL_US,                     \
            .compute_streams = 1, .deadline_us = 60000, .rate = times * SINGLE_CAPACITY,        \
            .depth = DEPTH_WITH_DEADLINES, .seconds = 0.5, .batch = 1, __VA_ARGS__)
#define KEEPS_SERVING(text, number)                                                             \
    {text, GOODPUT, ALONE, AT_LEAST, 0.9, .trial = number, .unit = SINGLE_CAPACITY}
#define CHAIN_OVERLOAD_ROW(name, place, times)                                                  \
    {name, "Plain chains of 4.1 ms, a 60 ms timeout, " #times " times capacity", place,         \
     .most_rounds = 3, .set_up_seconds = 0.1,                                                   \
     .trials = {SINGLES("a launch", times, .way = AS_CHAINS),                                   \
                SINGLES("4 KiB", times, .way = AS_CHAINS, .size = 4 * KIB),                     \
                SINGLES("512 KiB", times, .way = AS_CHAINS, .size = 512 * KIB),                 \
                SINGLES("uneven", times, .way = AS_CHAINS, .uneven = true)},                    \
     .targets = {KEEPS_SERVING("in time: at least 0.9 of capacity", 0),                         \
                 KEEPS_SERVING("at least 0.9 with 4 KiB up and down", 1),                       \
                 KEEPS_SERVING("at least 0.9 with 512 KiB", 2),                                 \
                 {"none: the same with kernels of 0.1 to 1.9 times that", GOODPUT, ALONE,       \
                  REPORTED, .trial = 3, .unit = SINGLE_CAPACITY}}}
#define KEYS_ROW(name, place)                                                                   \
    {name, "Batches of one item and 4.1 ms, a 60 ms timeout, 10 times capacity", place,         \
     .most_rounds = 3, .set_up_seconds = 0.1,                                                   \
     .trials = {SINGLES("500 keys", 10, .keys = 500), SINGLES("one key", 10, .keys = 1)},       \
     .targets = {KEEPS_SERVING("500 keys: at least 0.9 of capacity in time", 0),                \
                 KEEPS_SERVING("one key: at least 0.9 too", 1)}}

#define LONE_ITEM_ROW(name, place)                                                              \
    {name, "One item on an idle device", place,                                                 \
     .trials = {VARIANT("item", EVGPU, .workload = BATCHED, .depth = 1),                        \
                VARIANT("chain", EVGPU, .depth = 1)},                                           \
     .targets = {{"p50 at most 5 us above its chain's alone", P50, MINUS, AT_MOST, 5}}}

/* Batches of 8, so that those of the shorter line are full too. */
#define WAITING(text, count)                                                                    \
    VARIANT(text, EVGPU, .workload = BATCHED, .depth = count, .keys = 1000, .batch = 8)

#define LIBRARY_WORK "150 library calls and 150 launches, as a graph and as a plain chain"
#define LIBRARY_TRIALS                                                                          \
    {SCENE(library_run, "graph", .steps = 150, .way = RECORDED),                                \
     SCENE(library_run, "chain", .steps = 150, .way = PLAIN)}

#define DECODING(text, sequences, pages, slots, ...)                                            \
    SCENE(decoding_run, text, .depth = sequences, .steps = pages, .way = slots, __VA_ARGS__)
#define KEPT_ROW(name, place)                                                                   \
    {name, "16 kept sequences, in steps of 2 ms", place, .most_rounds = 3,                      \
     .set_up_seconds = 0.1,                                                                     \
     .trials = {DECODING("two slots", 16, 8, 2, .kernel_us = 2000),                             \
                DECODING("one slot", 16, 8, 1, .kernel_us = 2000)},                             \
     .targets = {{"two slots: at least 16 in a batch", ITEMS_A_BATCH, ALONE, AT_LEAST, 16},     \
                 {"a step takes no longer than with one", NS_PER_CHAIN, OVER, AT_MOST, 1}}}
#define BETWEEN_STEPS_WORK "256 kept sequences of 64 pages, in steps of 2 ms"
#define BETWEEN_STEPS {DECODING(NULL, 256, 64, 2, .kernel_us = 2000, .seconds = 0.5)}
#define IDLE_SHARE {"the device is idle under 2% of the time", IDLE_PERCENT, ALONE, UNDER, 2}

static const struct row batching_rows[] = {
    OVERLOAD_ROW("overload-3", PLACE_CPU, 3),
    OVERLOAD_ROW("overload-10", PLACE_CPU, 10),
    CHAIN_OVERLOAD_ROW("chain-overload-4", PLACE_CPU, 4),
    CHAIN_OVERLOAD_ROW("chain-overload-10", PLACE_CPU, 10),
    KEYS_ROW("overload-keys", PLACE_CPU),
    LONE_ITEM_ROW("lone-item", PLACE_CPU),

    {"item-cost", "Empty batches of 32, 256 items in flight", PLACE_CPU,
     .trials = {VARIANT("items", EVGPU, .workload = BATCHED, .depth = 256),
                VARIANT("chains", EVGPU, .depth = 256)},
     .targets = {{"an item's time no more than an empty chain's", NS_PER_CHAIN, OVER, AT_MOST, 1}}},

    {"item-backlog", "From 10,000 to 1,000,000 waiting items, over 1,000 keys", PLACE_CPU,
     .shrinks = true, .most_rounds = 3, .set_up_seconds = 0.4,
     .trials = {WAITING("1,000,000", 1000000), WAITING("10,000", 10000)},
     .targets = {{"time per item within 3 times", NS_PER_CHAIN, OVER, AT_MOST, 3}}},

    {"groups", "Empty steps of 256 sequences, from 8 to 512 pages each", PLACE_CPU,
     .most_rounds = 3, .set_up_seconds = 0.1,
     .trials = {DECODING("512 pages", 256, 512, 2, .wait = EVGPU_WAIT_SLEEP),
                DECODING("8 pages", 256, 8, 2, .wait = EVGPU_WAIT_SLEEP)},
     .targets = {{"the loop's time for a step under 1.5 times", SUBMIT_US, OVER, UNDER, 1.5}}},
    KEPT_ROW("kept", PLACE_CPU),

    {"decoding", BETWEEN_STEPS_WORK, PLACE_STAND_IN, .most_rounds = 3, .set_up_seconds = 0.1,
     .trials = BETWEEN_STEPS,
     .targets = {IDLE_SHARE,
                 {"at most 6 driver calls a step", DRIVER_CALLS_PER_CHAIN, ALONE, AT_MOST, 6},
                 {"none: those without queries", CALLS_WITHOUT_QUERIES, ALONE, REPORTED}}},

    {"graph", "76 launches of 7 arguments, as a graph and as a plain chain", PLACE_STAND_IN,
     .most_rounds = 3,
     .trials = {TRIAL(GRAPH, MODEL, .depth = 4), TRIAL(EVGPU, MODEL, .depth = 4)},
     .targets = {{"at most 4 driver calls a run", DRIVER_CALLS_PER_CHAIN, ALONE, AT_MOST, 4},
                 {"the loop's time at most 0.1 of the chain's", SUBMIT_US, OVER, AT_MOST, 0.1}}},

    {"library-graph", LIBRARY_WORK, PLACE_STAND_IN, .most_rounds = 3, .trials = LIBRARY_TRIALS,
     .targets = {{"at most 4 driver calls a run", DRIVER_CALLS_PER_CHAIN, ALONE, AT_MOST, 4},
                 {"none: those without queries", CALLS_WITHOUT_QUERIES, ALONE, REPORTED},
                 {"none: the plain chain's", DRIVER_CALLS_PER_CHAIN, ALONE, REPORTED, .trial = 1}}},

    {"gpu-library-graph", LIBRARY_WORK, PLACE_GPU, .most_rounds = 3, .trials = LIBRARY_TRIALS,
     .targets = {{"none: the graph's rate over the plain chain's", RATE, OVER, REPORTED}}},

    {"gpu-graph", "76 empty launches of 7 arguments as a graph, 16 in flight", PLACE_GPU,
     .trials = {TRIAL(GRAPH, MODEL, .depth = 16), TRIAL(EVGPU, MODEL, .depth = 16),
                TRIAL(CUDA_GRAPH, MODEL, .depth = 16),
                VARIANT("four streams", GRAPH, MODEL, .depth = 16, .compute_streams = 4)},
     .targets = {{"at least 3 times the plain chain's rate", RATE, OVER, AT_LEAST, 3,
                  .rivals = 1 << 1},
                 {"at least 0.9 of hand-written cuGraphLaunch", RATE, OVER, AT_LEAST, 0.9,
                  .rivals = 1 << 2},
                 {"none: the same with as many streams as that has", RATE, OVER, REPORTED,
                  .trial = 3, .rivals = 1 << 2}}},

    {"gpu-break-even", "From 1 to 32 empty launches, by hand", PLACE_GPU, .most_rounds = 3,
     .trials = {RUN(break_even_run, NULL, CUDA_GRAPH, .workload = SCENARIO, .steps = 32,
                    .seconds = 2)},
     .targets = {{"none: the length from which a graph pays", GRAPH_PAYS_FROM, ALONE, REPORTED}}},

    KEPT_ROW("gpu-kept", PLACE_GPU),
    {"gpu-decoding", BETWEEN_STEPS_WORK, PLACE_GPU, .most_rounds = 3, .set_up_seconds = 0.1,
     .trials = BETWEEN_STEPS, .targets = {IDLE_SHARE}},

    OVERLOAD_ROW("gpu-overload-3", PLACE_GPU, 3),
    OVERLOAD_ROW("gpu-overload-10", PLACE_GPU, 10),
    CHAIN_OVERLOAD_ROW("gpu-chain-overload-4", PLACE_GPU, 4),
    CHAIN_OVERLOAD_ROW("gpu-chain-overload-10", PLACE_GPU, 10),
    KEYS_ROW("gpu-overload-keys", PLACE_GPU),
    LONE_ITEM_ROW("gpu-lone-item", PLACE_GPU),
};
/* clang-format on */

PART(batching);
