/* The caller's structs that start with their own size, which may be older or newer than ours. */
#ifndef EVG_SIZED_H
#define EVG_SIZED_H

#include "base/status.h"

/* Both return 0, or a status with an error message. name is the struct's name, and size is its
 * sizeof in this library.
 *
 * evg_read_sized() copies from, which may be NULL, and zeroes the fields that it lacks.
 * evg_write_sized() fills in as many bytes of to as its size field says. */
int evg_read_sized(void *to, size_t size, const void *from, const char *name, struct why *why);
int evg_write_sized(void *to, const void *from, size_t size, const char *name, struct why *why);
bool evg_all_zero(const void *bytes, size_t size);

#endif
