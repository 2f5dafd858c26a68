/* The shorthand that the tables of rows are written in. */
#ifndef BENCH_NOTATION_H
#define BENCH_NOTATION_H

#include "config.h"

#include "peers/catalog.h"
#include "rows/rows.h"
#include "workloads/workloads.h"

/* Rows and targets leave their last fields at 0. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

/* clang-format off */
/* A workload under the harness, on a peer. */
#define VARIANT(text, name, ...)                                                                \
    {text, {.run = harness_run, .peer = &peers[PEER_##name], __VA_ARGS__}}
#define TRIAL(name, ...) VARIANT(NULL, name, __VA_ARGS__)
#define AGAINST(name, ...) {TRIAL(EVGPU, __VA_ARGS__), TRIAL(name, __VA_ARGS__)}
/* Which size of pool suits libuv depends on the machine, so it gets both. */
#define AGAINST_LIBUV(...)                                                                      \
    {TRIAL(EVGPU, __VA_ARGS__),                                                                 \
     VARIANT("1 thread", LIBUV, .threads = 1, __VA_ARGS__),                                     \
     VARIANT("4 threads", LIBUV, .threads = 4, __VA_ARGS__)}
/* Its loop and its worker share a mutex and sleep often, so they may do better on one core. */
#define AGAINST_ANY_LIBUV(...)                                                                  \
    {TRIAL(EVGPU, __VA_ARGS__),                                                                 \
     VARIANT("1 thread", LIBUV, .threads = 1, __VA_ARGS__),                                     \
     VARIANT("4 threads", LIBUV, .threads = 4, __VA_ARGS__),                                    \
     VARIANT("one core", LIBUV, .threads = 1, .cpus = 1, __VA_ARGS__)}

/* A trial that another function runs. */
#define RUN(function, text, name, ...)                                                          \
    {text, {.run = function, .peer = &peers[PEER_##name], __VA_ARGS__}}
#define SCENE(function, text, ...) RUN(function, text, EVGPU, .workload = SCENARIO, __VA_ARGS__)

/* One kernel at a time, in three rows that another macro makes. */
#define KERNEL_ROWS(ROW, prefix, place)                                                         \
    ROW(prefix "steady-kernels", "Kernels of 1 ms, one at a time", place,                       \
        .kernel_us = 1000, .seconds = 0.5),                                                     \
    ROW(prefix "uneven-kernels", "Kernels of 0.1 to 1.9 ms, one at a time", place,              \
        .kernel_us = 1000, .uneven = true, .seconds = 0.5),                                     \
    ROW(prefix "long-kernel", "One kernel of 2 s", place, .seconds = 2)
#define AWAITED_AGAINST(name, ...)                                                              \
    {SCENE(waiting_run, NULL, __VA_ARGS__),                                                     \
     RUN(waiting_run, NULL, name, .workload = SCENARIO, __VA_ARGS__)}

#define PART(name) const struct part name##_part = {#name, name##_rows, COUNT_OF(name##_rows)}
/* clang-format on */

/* A row never gets as far as these without its device or its peer. */
#ifndef HAVE_CUDA
#define big_copy_run NULL
#define break_even_run NULL
#define unattended_run NULL
#define cancel_run NULL
#define irregular_run NULL
#define library_run NULL
#define waiting_run NULL
#endif
#ifndef HAVE_LIBUV
#define libuv_bare_run NULL
#endif

#endif
