/* The CPU back end's own types. */
#ifndef EVG_CPU_H
#define EVG_CPU_H

#include "backend/backend.h"
#include "base/workers.h"

struct cpu_device {
    struct be_device base;
    uint32_t cores;
    struct workers crew; /* helps any stream with a big launch */
};

/* What recent launches of a kernel cost. Any stream's thread writes it; it is only a hint. */
struct cpu_kernel {
    _Atomic uint64_t block_time; /* 0: not known */
    atomic_uint quick_streak;
};

struct cpu_helper {
    struct job job;
    struct cpu_stream *stream;
};

struct cpu_stream {
    uint32_t launches;
    /* The launch being spread. The stream's thread sets these before it posts a helper. */
    const struct be_command *command;
    uint64_t blocks, share;
    _Atomic uint64_t next_block;
    atomic_int fault;
    pthread_mutex_t lock; /* guards helping */
    pthread_cond_t helped;
    uint32_t helping;
    struct cpu_helper helpers[]; /* one fewer than the cores */
};

void evg_cpu_help(struct job *job);
/* Returns 0, or what a faulting block returned. */
int evg_cpu_launch(struct cpu_device *dev, struct cpu_stream *stream,
                   const struct be_command *command);

#endif
