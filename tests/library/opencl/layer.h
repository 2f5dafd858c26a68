/* Controls of the tests' OpenCL layer, which the loader puts between the library and the real
 * runtime: see layer.c. */
#ifndef TESTS_OPENCL_LAYER_H
#define TESTS_OPENCL_LAYER_H

#include <stdatomic.h>
#include <stdbool.h>

enum { DOOM_ON_REQUEST = 1, DOOM_AT_ONCE, DOOM_AT_NEXT_LAUNCH };

struct layer {
    /* Set by a test. All but the first two are for the next launch only. */
    atomic_bool pose_as_nvidia;
    atomic_bool pose_as_gpu; /* one with memory of its own; $LAYER_POSE_AS_GPU sets it too */
    atomic_int refuse_with;  /* an OpenCL error, for the call to return */
    atomic_int doom;         /* the command is queued, never runs, and fails at this time */
    atomic_int spared;       /* no doom until there have been so many launches */

    atomic_int
        refuse_copy; /* above 0: the copy, read or write of that number from now is refused */

    /* Has the runtime itself fail the doomed command. */
    void (*fail)(void);

    atomic_bool loaded;
    atomic_int references; /* held on contexts, queues, buffers, programs, kernels and events */
    atomic_int commands, launches, sub_buffers, user_events, mapped, whole_buffer_commands;
    atomic_int rect_commands, primings;
    /* What is reported to cost dear on NVIDIA's runtime: a transfer with host memory that is not a
     * mapped CL_MEM_ALLOC_HOST_PTR buffer blocks, and a wait for a command that runs spins. */
    atomic_int unpinned_transfers, spinning_waits;
};

#endif
