/* The CPU back end's own types. */
#ifndef EVG_CPU_H
#define EVG_CPU_H

#include "backend/backend.h"
#include "base/workers.h"

/* A GPU's usual limit, so that a program which works here works there. */
#define CPU_MAX_THREADS 1024

struct cpu_device {
    struct be_device base;
    uint32_t cores;
    struct workers crew; /* helps any stream with a big launch */
    pthread_mutex_t fault_lock;
    char fault[512]; /* written once, under fault_lock; base.fault then points here */
};

struct cpu_kernel {
    /* What recent launches cost. Any stream's thread writes these; they are only a hint. */
    _Atomic uint64_t block_time; /* 0: not known */
    atomic_uint quick_streak;
    bool is_pointer[BE_MAX_ARGS]; /* of each parameter, if the kernel has a signature */
};

struct cpu_module {
    struct cpu_device *dev;
    struct evgpu_cpu_runtime runtime;
    void *instance; /* NULL if the kernels can change no variable */
    struct cpu_kernel kernels[];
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

int evg_cpu_module_load(struct be_device *base, const struct evgpu_module_desc *desc,
                        struct be_module *module, struct why *why);
void evg_cpu_module_free(struct be_device *base, struct be_module *module);

void evg_cpu_help(struct job *job);
/* Returns 0, or what a faulting block returned. */
int evg_cpu_launch(struct cpu_device *dev, struct cpu_stream *stream,
                   const struct be_command *command);

#endif
