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

#define PART(name) const struct part name##_part = {#name, name##_rows, COUNT_OF(name##_rows)}
/* clang-format on */

/* A row never gets as far as these without its device or its peer. */
#ifndef HAVE_CUDA
#define big_copy_run NULL
#define break_even_run NULL
#endif
#ifndef HAVE_LIBUV
#define libuv_bare_run NULL
#endif

#endif
