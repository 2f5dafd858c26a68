/* Runs seeded random programs against the library and judges them by a serial reference.
 * A broken promise prints the journal and ends the process with status 1. */
#ifndef MODEL_H
#define MODEL_H

#include "program.h"

struct episode {
    uint64_t seed;
    const char *device_names[MAX_DEVICES]; /* an episode opens the first, or both */
    uint32_t devices;
    int wait; /* EVGPU_WAIT_*, or NONE to let the seed choose */
    bool big; /* every episode has big buffers, and not only one in a hundred */
    /* Calls are being made to fail: any step may end for want of memory, driver or device. */
    bool faulty;
    /* So are those that make a CUDA context current, without which nothing in it can be freed. */
    bool contexts_fail;
    void (*adjust)(struct config *config); /* may be NULL */
};

void run_episode(const struct episode *episode, struct tally *tally);

#endif
