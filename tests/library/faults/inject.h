/* Makes the library's own calls fail. The linker's --wrap sends them here, and so leaves alone
 * those of the C library and the drivers. Also counts what the library has not given back. */
#ifndef FAULTS_INJECT_H
#define FAULTS_INJECT_H

#include <stdbool.h>
#include <stdint.h>

enum resource {
    RESOURCE_NONE,
    RESOURCE_MEMORY, /* malloc, calloc, realloc, strdup, strndup, asprintf; libevent's too */
    RESOURCE_SYSTEM, /* mmap, madvise, eventfd, open, read, write, pread, pwrite, poll, futex */
    RESOURCE_THREAD, /* pthread_create */
    RESOURCE_LOADER, /* dlopen */
    RESOURCE_OPENCL
};

struct holdings {
    long blocks, mapped_bytes, threads, opencl_objects;
};

void inject_init(void);
/* The nth such call from now fails, and with for_good all later ones too. */
void inject_arm(enum resource resource, uint64_t nth, bool for_good);
/* Returns whether any did. */
bool inject_disarm(void);
struct holdings inject_holdings(void);
/* Under AddressSanitizer, prints where each of the blocks was allocated. */
void inject_describe_blocks(void);

/* opencl.c */
void inject_into_opencl(void); /* once the library has loaded it, and while no handle exists */
long inject_opencl_objects(void);
/* For it: counts a call, and says whether it is to fail. */
bool inject_fails(enum resource resource);

#endif
