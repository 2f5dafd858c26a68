/* What this process may use of the machine. */
#ifndef EVG_MACHINE_H
#define EVG_MACHINE_H

#include "base/base.h"

/* The calling thread's CPU affinity, lowered to the whole cores in its cgroup's quota. */
uint32_t evg_usable_cores(void);
/* Whole cores, at least 1, that the quotas of the groups in membership allow. membership is the
 * text of /proc/self/cgroup, and is overwritten; mount is where the hierarchies are. */
uint32_t evg_quota_cores(char *membership, const char *mount);
/* The tightest limit on memory of this process's cgroups, in bytes; UINT64_MAX if there is none. */
uint64_t evg_memory_quota(void);
/* The machine's RAM, lowered to that quota. */
uint64_t evg_machine_memory(void);
/* The NUMA node of the PCI device with an id such as "0000:3B:00.0"; -1 if it has none. */
int evg_pci_numa_node(const char *bus_id);

#endif
