/* The Criterion harness. TEST() gives a body a handle on the device under test and a hang guard;
 * afterwards it frees what the helpers here made, and checks that each callback came exactly once
 * and that no memory, descriptor or thread was left behind. */
#ifndef TESTS_SUPPORT_HARNESS_H
#define TESTS_SUPPORT_HARNESS_H

#include <criterion/criterion.h>
#include <evgpu/evgpu.h>
#include <stdbool.h>
#include <stdio.h>

#include "gate.h"
#include "kernels.h"
#include "random.h"
#include "target.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* ---- The fixture. Each thread may have one. ---- */

extern _Thread_local struct evgpu *gpu;
extern _Thread_local struct evgpu_device *dev;

#define HARNESS_TEST(suite, name, opening)   \
    static void suite##_##name##_body(void); \
    Test(suite, name)                        \
    {                                        \
        harness_begin();                     \
        opening;                             \
        suite##_##name##_body();             \
        harness_end();                       \
    }                                        \
    static void suite##_##name##_body(void)

/* With gpu and dev open, with default options. */
#define TEST(suite, name) HARNESS_TEST(suite, name, fixture_open(NULL, NULL))
/* The same with fields of struct evgpu_device_opts: TEST_WITH(a, b, .max_chains = 4). */
#define TEST_WITH(suite, name, ...) \
    HARNESS_TEST(suite, name, fixture_open(NULL, DEVICE_OPTS(__VA_ARGS__)))
/* For a test in which a stream of the caller's own must not hold up the others. */
#define TEST_32_QUEUES(suite, name) \
    HARNESS_TEST(suite, name, (target_ask_for_queues(), fixture_open(NULL, NULL)))
/* With nothing open. */
#define TEST_BARE(suite, name) HARNESS_TEST(suite, name, (void)0)

#define OPTS(...) (&(struct evgpu_opts){.size = sizeof(struct evgpu_opts), __VA_ARGS__})
#define DEVICE_OPTS(...) \
    (&(struct evgpu_device_opts){.size = sizeof(struct evgpu_device_opts), __VA_ARGS__})

void harness_begin(void);
void harness_end(void);
/* Ends the test as skipped, unless the condition holds. */
void skip_unless(bool condition, const char *why);
/* With EVGPU_TORTURE=1, EVGPU_TORTURE_PERCENT of thorough, if that is more than quick. */
size_t rounds(size_t quick, size_t thorough);
int count_descriptors(void);
/* Other than the main one, with a name that starts so. */
int count_threads(const char *prefix);
bool read_text(const char *path, char *text, size_t size);

void fixture_open(const struct evgpu_opts *opts, const struct evgpu_device_opts *device_opts);
/* Opens all gates, frees the handle unless gpu is NULL, checks and frees outcomes, and drops
 * buffers. The fixture may then be opened again. */
void fixture_close(void);
/* Frees the handle alone, and sets gpu to NULL. */
void free_handle(void);
/* One more device on the handle. NULL: of the kind under test. Assign it to dev to have the
 * helpers below use it. */
struct evgpu_device *open_device(const char *name, const struct evgpu_device_opts *opts);

/* dev's test kernels and its nth stream (from 0 to 7), made at first use. */
struct evgpu_module *module(void);
struct evgpu_kernel *kernel(const char *name);
struct evgpu_stream *stream(unsigned n);
struct evgpu_device_stats stats(void);

/* ---- Outcomes: what a callback was told. The fixture owns them. ---- */

struct outcome {
    evgpu_id id;
    int calls, status;
    int calls_owed;     /* checked at the end */
    unsigned turn;      /* 1 for the fixture's first callback, and so on */
    char sentence[512]; /* evgpu_last_error() during the callback */
    /* If set, runs inside the callback. */
    void (*then)(struct outcome *outcome);
    void *arg;
};

struct outcome *outcome_once(void);  /* has to be called exactly once */
struct outcome *outcome_never(void); /* must not be called */
void record(int status, void *outcome);
/* Asserts that id is above 0 and that the callback did not come inside the call. */
struct outcome *accepted(struct outcome *outcome, evgpu_id id);

struct outcome *submit(struct evgpu_chain *chain);
struct outcome *notify(struct evgpu_chain *chain);
struct outcome *on_release(struct evgpu_chain *chain);
struct outcome *on_lost(void);
struct outcome *when_idle(void);
struct outcome *when_room(uint64_t device_bytes, uint64_t host_bytes);
void cancel(const struct outcome *outcome); /* asserts that it took */

/* ---- Running the loop. Dispatch runs only when the descriptor is readable. ---- */

uint64_t now_us(void);
bool readable(int fd, int wait_ms);
/* Waits at most 1 ms for the descriptor, and dispatches if it is readable. */
void turn(void);
/* Fails the test once the wait that began then has become a hang: after 40 seconds, or
 * $EVGPU_HANG_SECONDS. */
void hang_guard(uint64_t began, const char *what, const char *file, int line);

#define RUN_UNTIL(condition)                               \
    for (uint64_t began_ = now_us(); !(condition); turn()) \
    hang_guard(began_, #condition, __FILE__, __LINE__)
/* The same without dispatching. */
#define WAIT_UNTIL(condition)                                       \
    for (uint64_t began_ = now_us(); !(condition); readable(-1, 1)) \
    hang_guard(began_, #condition, __FILE__, __LINE__)

/* Runs until nothing is pending. */
void drain(void);
/* Gives what must not happen the chance to: call it before asserting that something still waits. */
void settle(void);

/* Runs until the outcome is called, and asserts its status. */
#define ends_with(outcome, status) ends_with_at(outcome, status, __FILE__, __LINE__)
#define succeeds(outcome) ends_with(outcome, 0)
#define run(chain) succeeds(submit(chain))
/* Runs until somebody is at the gate. */
#define reach(gate) RUN_UNTIL(gate_entered(gate) > 0)
/* Settles, and asserts that the outcome has not been called. */
#define still_waits(outcome) still_waits_at(outcome, #outcome, __FILE__, __LINE__)
/* Asserts a call's status. */
#define gives(call, status) gives_at(call, status, "", #call, __FILE__, __LINE__)
/* The same, and that evgpu_last_error() has one of the words in "this|that", in either case. */
#define fails(call, status, words) gives_at(call, status, words, #call, __FILE__, __LINE__)
/* The same of evgpu_submit(), and that done is never called. */
#define refused(chain, status, words) \
    fails(evgpu_submit(chain, record, outcome_never()), status, words)
#define mentions(sentence, words) mentions_at(sentence, words, __FILE__, __LINE__)

void ends_with_at(struct outcome *outcome, int status, const char *file, int line);
void still_waits_at(const struct outcome *outcome, const char *what, const char *file, int line);
void gives_at(int64_t got, int status, const char *words, const char *what, const char *file,
              int line);
void mentions_at(const char *sentence, const char *words, const char *file, int line);

/* ---- Buffers of dev. The fixture drops those that are left at the end. ---- */

struct evgpu_buf *device_buf(size_t size);
struct evgpu_buf *host_buf(size_t size);
struct evgpu_buf *pool_buf(unsigned flags, size_t size);
/* With value in every word. The first runs the loop until it is there. */
struct evgpu_buf *device_words(size_t size, uint32_t value);
struct evgpu_buf *host_words(size_t size, uint32_t value);
/* release may be NULL. */
struct evgpu_buf *wrap(unsigned flags, void *memory, size_t size, struct outcome *release);
/* Hands a reference to the fixture, which drop() lets go of early. */
struct evgpu_buf *keep(struct evgpu_buf *buf);
void drop(struct evgpu_buf *buf);
/* Zeroed memory that lasts until the fixture closes. */
void *memory_new(size_t size);

/* Asserts that every word is value: of a host buffer as it is, of any other by a download. */
#define holds(buf, value) holds_at(buf, value, #buf, __FILE__, __LINE__)
void holds_at(struct evgpu_buf *buf, uint32_t value, const char *what, const char *file, int line);
/* Runs a download into a new host buffer, and gives its bytes. */
void *fetch(struct evgpu_buf *buf);

/* Bytes that depend on the seed and on their place. */
void pattern_write(void *memory, size_t size, uint64_t seed);
bool pattern_found(const void *memory, size_t size, uint64_t seed);

/* ---- Chains on dev. Those that return a chain leave it to be submitted. ---- */

struct evgpu_chain *chain_new(void);
/* With its compute steps on stream(n). */
struct evgpu_chain *chain_on(unsigned n);
/* With all of its steps there. */
struct evgpu_chain *chain_all_on(unsigned n);

/* Each adds one step, as kernels.h describes, and returns chain. */
struct evgpu_chain *step_empty(struct evgpu_chain *chain);
struct evgpu_chain *step_gate(struct evgpu_chain *chain, struct gate *gate);
struct evgpu_chain *step_hold(struct evgpu_chain *chain, struct evgpu_arg held, struct gate *gate);
struct evgpu_chain *step_set(struct evgpu_chain *chain, struct evgpu_buf *out, uint32_t value,
                             struct gate *gate);
struct evgpu_chain *step_add(struct evgpu_chain *chain, struct evgpu_buf *out, struct evgpu_buf *in,
                             uint32_t value, struct gate *gate);
struct evgpu_chain *step_mix(struct evgpu_chain *chain, struct evgpu_buf *out, struct evgpu_buf *in,
                             uint32_t value, struct gate *gate);
struct evgpu_chain *step_fault(struct evgpu_chain *chain, struct gate *gate);
struct evgpu_chain *step_copy(struct evgpu_chain *chain, struct evgpu_buf *dst,
                              struct evgpu_buf *src);
/* An offload that waits at the gate. */
struct evgpu_chain *step_host_gate(struct evgpu_chain *chain, struct gate *gate);
/* A call that returns status. */
struct evgpu_chain *step_return(struct evgpu_chain *chain, int status);

#endif
