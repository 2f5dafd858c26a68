/* Which rows of the targets a command line names. */
#ifndef BENCH_CHOICE_H
#define BENCH_CHOICE_H

#include "rows/rows.h"

extern const char *const place_names[PLACES];
extern const struct part *const parts[];
extern const unsigned part_count;

/* A word is a row, a place, a part, or a place and a part with a hyphen. No word means every row,
 * but those against a baseline only if there is one. Gives an array to free, ended by NULL. */
const struct row **choose_rows(char *const *words, int count, bool has_baseline);

#endif
