/* The CPU as an open device. */
#ifndef EVG_CPU_DEVICE_H
#define EVG_CPU_DEVICE_H

#include "backend/backend.h"
#include "base/workers.h"

/* A GPU's usual limit, so that a program which works here works there. */
#define CPU_MAX_THREADS 1024

struct cpu_device {
    struct be_device base;
    uint32_t cores;
    struct workers crew; /* threads that help with the thread blocks of any big launch */
    /* Counts the submitters that are running a launch of several thread blocks, and the helpers
     * that they have posted. It is only a hint for recruit(), and orders no memory. */
    atomic_uint at_work;
    pthread_mutex_t fault_lock;
    char fault[512]; /* written once, under fault_lock; base.fault then points here */
};

static inline struct cpu_device *cpu_device_of(struct be_device *base)
{
    return CONTAINER_OF(base, struct cpu_device, base);
}

#endif
