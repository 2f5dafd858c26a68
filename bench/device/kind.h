/* What a device's name says. */
#ifndef BENCH_KIND_H
#define BENCH_KIND_H

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { ON_CPU = 1, ON_CUDA = 2, ON_OPENCL = 4 };

static inline unsigned device_kind(const char *name)
{
    if (!strncasecmp(name, "cuda", strlen("cuda")))
        return ON_CUDA;
    return strncasecmp(name, "opencl", strlen("opencl")) ? ON_CPU : ON_OPENCL;
}

/* The 1 of "cuda:1". */
static inline unsigned device_ordinal(const char *name)
{
    const char *colon = strchr(name, ':');

    return colon ? (unsigned)strtoul(colon + 1, NULL, 10) : 0;
}

#endif
