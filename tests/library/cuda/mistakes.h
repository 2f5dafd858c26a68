/* Tests of the stand-in driver that run in a child, which it may abort. */
#ifndef TESTS_CUDA_MISTAKES_H
#define TESTS_CUDA_MISTAKES_H

#include <signal.h>

#include "raw.h"

enum { SIZE = 4096 };

/* Made in the child before fn runs, with the device paused. Both blocks have SIZE bytes. */
extern CUstream one, two;
extern CUevent event;
extern CUdeviceptr memory;
extern uint32_t *host;

/* The child must end by that signal, or exit with 0, and have said those words. */
void ends(void (*fn)(void), int signal_number, const char *words);

/* For a child, where Criterion cannot report. */
#define must(condition) cu_gives((CUresult) !(condition), CUDA_SUCCESS)

/* Lifts the pause, and waits for both streams. */
void run_all(void);

#define CHILD_TEST(suite, name, signal_number, words) \
    static void name(void);                           \
    Test(suite, name)                                 \
    {                                                 \
        ends(name, signal_number, words);             \
    }                                                 \
    static void name(void)
#define CATCHES(name, words) CHILD_TEST(catches, name, SIGABRT, words)
#define ALLOWS(name) CHILD_TEST(allows, name, 0, "")

#endif
