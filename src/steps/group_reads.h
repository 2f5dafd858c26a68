/* Turning a step's reads of groups into uses of parts. */
#ifndef EVG_GROUP_READS_H
#define EVG_GROUP_READS_H

#include "sched/chain.h"

/* For a chain that is being submitted, if its handle has groups. A failure becomes its mistake. */
void evg_expand_groups(struct evgpu_chain *chain);

#endif
