/* Linked into each twin, with --wrap=nanosleep. TWIN_MODULE names its module. */
#include "twin.h"

#include <errno.h>
#include <time.h>

#ifndef TWIN_MODULE
#define TWIN_MODULE kernels_module
#endif

extern const struct evgpu_module_desc TWIN_MODULE;
struct twin_exports standin_twin = {.module = &TWIN_MODULE};

int __real_nanosleep(const struct timespec *span, struct timespec *left);
int __wrap_nanosleep(const struct timespec *span, struct timespec *left);

/* A fault elsewhere on the device ends a kernel at its next __nanosleep(). */
int __wrap_nanosleep(const struct timespec *span, struct timespec *left)
{
    int result = __real_nanosleep(span, left);

    if (!standin_twin.lost())
        return result;
    errno = ECANCELED;
    return -1;
}
