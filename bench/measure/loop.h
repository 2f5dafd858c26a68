/* The little that the harness needs of an event loop. In evgpu-bench it is libevent's for every
 * peer but libuv, which runs in its own. */
#ifndef BENCH_LOOP_H
#define BENCH_LOOP_H

#include "measure/histogram.h"
#include "measure/trial.h"

#include <time.h>

enum { LOOP_WATCHES = 8, TICK_US = 1000 };

struct loop;

typedef void (*loop_fn)(void *arg);

struct watch {
    int fd;
    loop_fn fn;
    void *arg;
    void *handle; /* the loop's own */
};

struct loop_ops {
    void *(*open)(const struct trial *trial);
    void *(*watch)(void *native, struct watch *watch); /* level-triggered; gives the handle */
    void (*unwatch)(void *handle);
    void (*run)(void *native);
    void (*stop)(void *native);
    void (*close)(void *native);
    void (*set_tick)(struct loop *loop); /* for TICK_LIBEVENT: calls loop_tick() in TICK_US */
};

struct loop {
    const struct loop_ops *ops;
    void *native; /* an event_base, or a uv_loop_t */
    struct watch watches[LOOP_WATCHES];
    unsigned watch_count;
    /* The tick, and how late it was while recording. */
    enum tick tick;
    int tick_fd;
    uint64_t tick_due;
    bool recording;
    struct histogram stalls;
};

extern const struct loop_ops libevent_loop;
/* For a peer that makes its event_base another way. */
void *libevent_watch(void *native, struct watch *watch);
void libevent_unwatch(void *handle);
void libevent_run(void *native);
void libevent_stop(void *native);
void libevent_close(void *native);

static inline uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline uint64_t ns_of(double seconds)
{
    return (uint64_t)(seconds * 1e9);
}

/* NULL ops: the program's. */
struct loop *loop_new(const struct loop_ops *ops, const struct trial *trial);
void loop_free(struct loop *loop);
void loop_run(struct loop *loop);
void loop_stop(struct loop *loop);
void loop_tick(void *loop);
/* Ends the recording of stalls, counting a tick that is overdue, and writes their figures. */
void loop_report_stalls(struct loop *loop, double *figures);

/* Takes the descriptor, and gives it. fn runs on every turn while it is readable. */
int loop_watch(struct loop *loop, int fd, loop_fn fn, void *arg);
/* Both give a descriptor that the loop owns. fn runs on every turn until the timer has been set
 * again, or the bell hushed. */
int loop_timer(struct loop *loop, loop_fn fn, void *arg);
int loop_bell(struct loop *loop, loop_fn fn, void *arg);
void timer_set(int timer, uint64_t due_ns); /* 0: never */
void bell_ring(int bell);                   /* any thread */
void bell_hush(int bell);

#endif
