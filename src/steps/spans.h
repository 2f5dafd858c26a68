/* The parts of evgpu_copy_list() that other steps with a list use too. */
#ifndef EVG_SPANS_H
#define EVG_SPANS_H

#include "steps/add.h"

#define MAX_SPANS ((size_t)1 << 24)

enum side { DST, SRC }; /* the positions of a copy's arguments */

/* For qsort(). */
int evg_by_destination(const void *a, const void *b);
/* Checks that no destination overlaps the next, in a list that is sorted by destination. */
bool evg_check_destinations(const struct step_title *title, const struct evgpu_span *list,
                            size_t count);
/* Counts the parts of buf that the spans touch on that side, by which they must be sorted. If step
 * is not NULL, it also adds a use of each. */
size_t evg_use_parts(struct step *step, uint32_t *number, struct evgpu_buf *buf,
                     const struct be_spans *spans, enum side side);
/* Merges spans that are adjacent on both sides, and returns how many are left. count is above 0. */
size_t evg_merge_neighbours(struct evgpu_span *list, size_t count);

#endif
