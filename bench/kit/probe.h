/* Probes ask a CUDA driver what its documentation leaves open, and print "question: answer"
 * lines and verdicts. They use the driver alone, with the calls and flags that evgpu uses. Each has
 * a process to itself. */
#ifndef BENCH_KIT_PROBE_H
#define BENCH_KIT_PROBE_H

#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#include "support/gate.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define LOAD(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)

enum { SLEEPING_EVENT = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING, PAGE = 4096 };
/* A record of a sleeping event blocks once its stream has 56, and then nobody opens the gate. */
enum { RECORDS_BEHIND_A_GATE = 48 };
enum { REGISTER_FLAGS = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP };

/* Fewer rounds and less patience, to try the probes out. */
extern bool quick;

void probe_wake(void);
void probe_marks(void);
void probe_order(void);
void probe_fault(void);
void probe_capture(void);
void probe_depth(void);
void probe_waits(void);
void probe_edges(void);
void probe_queues(void);
void probe_urgent(void);
void probe_copies(void);
void probe_numa(void);
void probe_graphs(void);

/* Ends the probe if a call that it relies on fails. */
#define must(call) must_succeed(call, #call)
void must_succeed(CUresult code, const char *call);
const char *code_name(CUresult code);

const char *yes_or_no(bool fact);
/* Prints "agrees: " or "DISAGREES: " and the assumption. The second makes the exit status 3. */
void assume(bool holds, const char *format, ...) __attribute__((format(printf, 2, 3)));

uint64_t now_ns(void);
double us_since(uint64_t began_ns);
double cpu_us(clockid_t clock);
/* Sorts them. */
double median(double *values, size_t count);
void nap_us(unsigned microseconds);
/* How long something may take before it counts as blocked. */
uint64_t patience_ns(void);
/* Whether *flag was set within that time. */
bool comes(const uint32_t *flag, uint64_t nanoseconds);

CUstream new_stream(void);
CUstream new_urgent_stream(void);
CUevent new_event(unsigned flags);
void *new_pages(size_t size);
/* Zeroes and registers them. */
void *pin(void *pages, size_t size);
void *new_pinned(size_t size);
/* cuStreamWriteValue32 to pinned memory. */
CUresult write_word(CUstream stream, uint32_t *word, uint32_t value);
CUdeviceptr new_device(size_t size);

CUresult cuFuncLoad_if_there(CUfunction function);
CUfunction test_kernel(const char *name);
CUresult launch_sleep(CUstream stream, uint32_t microseconds);
/* A straight line of so many kernels that do nothing. */
CUgraph new_graph(size_t kernels);
/* Each returns once the kernel is at its gate. The second faults when that is opened. */
struct gate *hold(CUstream stream);
struct gate *hold_then_fault(CUstream stream);

/* A call on a thread of its own, with the context current. */
struct task {
    CUresult (*fn)(void *arg);
    void *arg;
    pthread_t thread;
    CUresult result; /* these two are valid once ended is set */
    uint64_t ended_ns;
    uint32_t started, ended;
};

void task_start(struct task *task, CUresult (*fn)(void *arg), void *arg);
CUresult task_join(struct task *task);
CUresult wait_for_event(void *event);
/* Whether it passes before the patience is spent. */
bool event_passes(CUevent event);

#endif
