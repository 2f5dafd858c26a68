/* Plain driver calls, for the tests that play another CUDA user in the process. */
#ifndef TESTS_CUDA_RAW_H
#define TESTS_CUDA_RAW_H

#include <cuda.h>

#include "standin/standin.h"
#include "support/harness.h"

#define cu_gives(call, code) cu_gives_at(call, code, #call, __FILE__, __LINE__)
#define cu(call) cu_gives(call, CUDA_SUCCESS)
void cu_gives_at(CUresult got, CUresult code, const char *what, const char *file, int line);

/* Makes a device's primary context current, with the test kernels loaded. */
void raw_open(int ordinal);
/* Waits for and frees everything that the calls below made. */
void raw_close(void);

CUstream raw_stream(void);
CUevent raw_event(unsigned flags);
CUdeviceptr raw_device(size_t size);
uint32_t *raw_pinned(size_t size);
CUfunction raw_function(const char *name);
/* As the test kernels of the same names. Any thread with the context current. */
CUresult raw_gate(CUstream stream, struct gate *gate);
CUresult raw_set(CUstream stream, CUdeviceptr out, size_t size, uint32_t value, struct gate *gate);
CUresult raw_add(CUstream stream, CUdeviceptr out, CUdeviceptr in, size_t size, uint32_t value);

/* The stand-in's controls. Both skip the test on a real driver. */
void driver_set(const char *options);
uint64_t driver_count(const char *name);
/* From now, the nth call of that name gives code. */
void driver_fail(const char *name, int nth, int code);
/* All calls but queries of events, whose number depends on who is faster. */
uint64_t calls_but_polls(void);
/* The fewest of those that any of so many runs takes. The watchdog may look in on some. */
uint64_t fewest_calls_of_a_run(struct evgpu_graph *graph, int runs);

/* A TEST() that needs them, and is skipped before it is owed any callback. */
#define STANDIN_TEST(suite, name) \
    HARNESS_TEST(suite, name, (driver_set(""), fixture_open(NULL, NULL)))

/* Runs fn in a child process. Gives its wait status, and in said what it wrote to stderr. */
int in_child(void (*fn)(void), char said[static 512]);

#endif
