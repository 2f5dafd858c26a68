/* A job as the CPU peers run it: the device is plain memory, and one thread does it all. */
#ifndef BENCH_HOST_WORK_H
#define BENCH_HOST_WORK_H

#include "device/work.h"
#include "peers/peer.h"

struct host_work {
    struct trial trial;
    struct job *jobs;
    uint32_t **device; /* for each job */
    _Alignas(64) uint32_t counter;
};

struct host_work *host_work_new(const struct bench *bench);
void host_work_run(struct host_work *work, const struct job *job);
void host_work_fetch(const struct host_work *work, const struct job *job, void *into);
void host_work_free(struct host_work *work);
/* The size of thread pool that does best. */
unsigned host_work_threads(const struct trial *trial);

#endif
