/* The host's pages behind a slab: mapping, pinning and unmapping them. */
#ifndef EVG_PAGES_H
#define EVG_PAGES_H

#include "backend/backend.h"

/* Gives a host slab its address, on its device's NUMA node. It touches no page, so the loop may
 * call it. False if there is no memory. */
bool evg_pages_map(struct be_slab *slab);
/* Pins a host slab; for one with no address, see slab_new in struct backend. Blocks. Call it
 * between be_enter() and be_leave(). */
struct be_result evg_pages_pin(struct be_slab *slab);
/* Blocks. Returns the pages of a slab in host memory to the OS, and leaves it mapped. */
void evg_pages_discard(const struct be_slab *slab);
/* Blocks. Does nothing to a slab that evg_pages_map() has not mapped. */
void evg_pages_unmap(struct be_slab *slab);

#endif
