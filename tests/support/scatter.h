/* A copy of rows or of a list between two buffers, checked against the same on the host. The
 * bytes between the spans have to stay as they were. */
#ifndef TESTS_SUPPORT_SCATTER_H
#define TESTS_SUPPORT_SCATTER_H

#include "harness.h"

struct scatter {
    struct evgpu_buf *dst, *src;
    char *target, *source; /* what each should hold */
};

/* Gives both, which may be one buffer, bytes of their own. Runs the loop. */
struct scatter scatter_new(struct evgpu_buf *dst, struct evgpu_buf *src);
/* Each adds one step, and returns chain. */
struct evgpu_chain *scatter_rows(struct evgpu_chain *chain, const struct scatter *scatter,
                                 size_t dst_pitch, size_t src_pitch, struct evgpu_span first_row,
                                 size_t rows);
/* Spans of 1 to 15 bytes at uneven places in the first 32 * count bytes, none next to another. */
struct evgpu_chain *scatter_list(struct evgpu_chain *chain, const struct scatter *scatter,
                                 size_t count);
/* Asserts that dst holds what it should. Runs the loop. */
void scatter_check(const struct scatter *scatter);

#endif
