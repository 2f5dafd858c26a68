/* The set-up that the scenarios share: evgpu in a libevent loop, with calls that run the loop until
 * something has happened, so that a scenario reads from top to bottom. */
#ifndef BENCH_SCENE_H
#define BENCH_SCENE_H

#include "device/session.h"
#include "measure/meter.h"
#include "workloads/workloads.h"

#include <stdlib.h>

struct scene {
    const struct trial *trial;
    double *figures;
    struct session session;
    struct loop *loop;
    uint64_t in_flight, succeeded;
    int expected; /* the one status other than 0 that does not fail the trial */
    struct evgpu_buf **bufs;
    size_t buf_count;
    int timer;
    bool timer_rang;
};

/* A trial has a process to itself, and so one scene. */
extern struct scene scene;

void scene_open(const struct trial *trial, double *figures);
void scene_close(void);

/* The scene keeps these until it closes. */
struct evgpu_buf *scene_keep(struct evgpu_buf *buf);
struct evgpu_buf *scene_device_buf(size_t size);
struct evgpu_buf *scene_host_buf(enum memory kind, size_t size);

static inline void scene_check(int64_t status)
{
    session_check(&scene.session, status);
}

static inline struct evgpu_chain *scene_chain(void)
{
    return evgpu.chain_new(scene.session.dev);
}

struct evgpu_chain *scene_copy(struct evgpu_buf *dst, struct evgpu_buf *src);
struct evgpu_chain *scene_launch(void); /* of the trial's workload: empty, unless it is tracked */

/* Counts the chain in in_flight and, with 0, in succeeded. */
evgpu_id scene_submit(struct evgpu_chain *chain);
/* Submits the chain and waits for it alone. Gives the nanoseconds until its callback. */
uint64_t scene_time(struct evgpu_chain *chain);
void scene_turn(bool may_sleep); /* one turn of the loop */
void scene_drain(void);          /* until evgpu has nothing pending */
void scene_pause(double seconds);

/* Runs pass once untimed, and then until the trial's time is up. Each counts as that many chains,
 * which gives the usual figures; the latencies are those of whole passes. */
void scene_repeat(void (*pass)(void), uint64_t chains);

/* A new value at the start of each page, and a check that they are all there. */
void stamp_pages(void *memory, size_t size, uint32_t seed);
void check_pages(const void *memory, size_t size, uint32_t seed);

#endif
