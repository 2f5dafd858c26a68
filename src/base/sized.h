/* The caller's structs that start with their own size, which may be older or newer than ours. */
#ifndef EVG_SIZED_H
#define EVG_SIZED_H

#include "base/status.h"

/* Each gives a status, with a sentence. name is the struct's, and size is this library's for it.
 * The first copies from, which may be NULL, into a whole one. The second fills in as much of to as
 * its size says. */
int evg_read_sized(void *to, size_t size, const void *from, const char *name, struct why *why);
int evg_write_sized(void *to, const void *from, size_t size, const char *name, struct why *why);
bool evg_all_zero(const void *bytes, size_t size);

#endif
