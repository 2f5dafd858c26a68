/* Tests of the stand-in driver under some options, and calls that they make on other threads. */
#ifndef TESTS_CUDA_MODES_H
#define TESTS_CUDA_MODES_H

#include <pthread.h>

#include "raw.h"

#define MODE(name, options)  \
    static void name(void);  \
    TEST_BARE(modes, name)   \
    {                        \
        driver_set(options); \
        raw_open(0);         \
        name();              \
        raw_close();         \
    }                        \
    static void name(void)

struct call {
    CUresult (*fn)(void *arg);
    void *arg;
    CUcontext context;
    pthread_t thread;
    CUresult result;
};

/* Starts fn on a thread that has the current context. */
struct call *call_aside(CUresult (*fn)(void *), void *arg);
/* Waits for it. */
CUresult result_of(struct call *call);

#endif
