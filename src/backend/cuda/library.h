/* Finds the CUDA driver's library. It needs none of CUDA's headers. Any thread. */
#ifndef EVG_CUDA_LIBRARY_H
#define EVG_CUDA_LIBRARY_H

#include "backend/backend.h"

#include <dlfcn.h>
#include <string.h>

#define CUDA_LIBRARY "libcuda.so.1"

/* NULL comes with an error message. *absent: there is no such file, rather than a broken one. The
 * library is never closed: its threads and exit handlers outlive any use of it. */
static inline void *cuda_library(bool *absent, struct why *why)
{
    void *library = dlopen(CUDA_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): per thread in glibc */
    const char *error = library ? NULL : dlerror();

    /* dlerror() starts with the bare name only if the file was not found. Otherwise it starts with
     * the file's path, or with the name of a missing dependency. */
    *absent = error && strncmp(error, CUDA_LIBRARY ":", sizeof CUDA_LIBRARY) == 0;
    if (!library)
        evg_fail(why, EVGPU_ENODEV, "cannot load the CUDA driver: %s",
                 error ? error : CUDA_LIBRARY);
    return library;
}

#endif
