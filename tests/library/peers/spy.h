/* Stands between libevgpu-ucx and UCX, to watch, fail or falsify calls. Needs no test framework. */
#ifndef TESTS_PEERS_SPY_H
#define TESTS_PEERS_SPY_H

#include <stdatomic.h>
#include <stdbool.h>

#include "ucx/protocol.h"

struct spy {
    atomic_uint calls, calls_on_main_thread;
    atomic_uint fragments; /* sent */
    atomic_uint fail_at;   /* the call of that number fails, if it is one that can */
    atomic_bool failed;    /* it was */
    void (*_Atomic before_fragment)(void); /* runs on the hub's thread */
    atomic_bool drop_notes;
    /* Changes a fragment as it leaves. Its bytes are then zeros. */
    void (*_Atomic falsify)(struct fragment_header *header, size_t *size);
    /* Has UCX seem to take CUDA memory, by giving it the place where the stand-in keeps that. */
    atomic_bool pretend_cuda;
    atomic_uint cuda_requests;
};

extern struct spy spy;

#endif
