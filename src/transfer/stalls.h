/* Keeping a file or a mapping that has stalled from holding up the other flows. */
#ifndef EVG_STALLS_H
#define EVG_STALLS_H

#include "transfer/flow.h"

/* The function of the pacer's stall_check job. */
void evg_check_stalls(struct job *job);
/* Blocks. Once the pacer's threads have stopped. */
void evg_spares_free(struct pacer *pacer);

#endif
