/* Loads a library inside a trial, so that the tool starts without it. */
#ifndef BENCH_RUNTIME_H
#define BENCH_RUNTIME_H

#include "measure/trial.h"

#include <dlfcn.h>
#include <string.h>

/* For lists of calls. A name goes through the header's macros first: cuMemAlloc is its _v2. */
#define RUNTIME_STRING(name) #name
#define RUNTIME_DECLARE(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */

static inline void *runtime_open(const char *file)
{
    void *library = dlopen(file, RTLD_NOW);

    if (!library)
        trial_fail("%s", dlerror());
    return library;
}

static inline void runtime_find(void *library, const char *name, void *slot)
{
    void *address = dlsym(library, name);

    if (!address)
        trial_fail("%s", dlerror());
    memcpy(slot, &address, sizeof address);
}

#endif
