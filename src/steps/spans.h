/* What other steps that take a list share with evgpu_copy_list(). */
#ifndef EVG_SPANS_H
#define EVG_SPANS_H

#include "steps/add.h"

#define MAX_SPANS ((size_t)1 << 24)

enum side { DST, SRC }; /* the positions of a copy's arguments */

/* For qsort(). */
int evg_by_destination(const void *a, const void *b);
/* That none of a list in that order overlaps the next. */
bool evg_check_destinations(const struct step_title *title, const struct evgpu_span *list,
                            size_t count);
/* Counts the parts of buf that the spans touch on one side, in whose order they are. With a step,
 * it adds a use of each. */
size_t evg_use_parts(struct step *step, uint32_t *number, struct evgpu_buf *buf,
                     const struct be_spans *spans, enum side side);
/* count is above 0. Returns how many are left. */
size_t evg_merge_neighbours(struct evgpu_span *list, size_t count);

#endif
