/* Finding a handle's wraps that overlap, in memory or in one file. A wrap is a buffer for memory or
 * a file range that the caller owns. A pool's buffer counts as one once the caller can know its
 * address, since its bytes can then be wrapped. */
#ifndef EVG_WRAPS_H
#define EVG_WRAPS_H

#include "object/buffer.h"

/* Call this once buf has its address or its file. If it overlaps other wraps, it and they get
 * BUF_OVERLAPS. */
void evg_wraps_add(struct evgpu_buf *buf);
void evg_wraps_remove(struct evgpu_buf *buf);

/* Another wrap, or one part of it, that overlaps a range. */
struct overlap {
    struct evgpu_buf *buf;
    uint32_t part;
    bool inside; /* all of it lies in the range */
};

typedef bool (*overlap_fn)(struct overlap overlap, void *arg);

/* Calls visit for each overlap of that part, which may be WHOLE. Stops and returns true if a call
 * does. */
bool evg_overlaps_visit(const struct evgpu_buf *buf, uint32_t part, overlap_fn visit, void *arg);
/* After a write to that part has failed or succeeded: spoils its overlaps, or mends those that lie
 * inside it. */
void evg_overlaps_spoil(const struct evgpu_buf *buf, uint32_t part);
void evg_overlaps_mend(const struct evgpu_buf *buf, uint32_t part);

enum overlap_state { OVERLAP_IN_USE, OVERLAP_LENT, OVERLAP_BEING_WRITTEN };

bool evg_overlap_is(enum overlap_state state, const struct evgpu_buf *buf, size_t offset,
                    size_t size);

/* Whether a copy's two buffers may overlap. If so, *starts gets where each begins, relative to the
 * lower of the two. */
static inline bool may_share_bytes(const struct evgpu_buf *dst, const struct evgpu_buf *src,
                                   struct evgpu_span *starts)
{
    if (dst != src &&
        (!(dst->flags & src->flags & BUF_OVERLAPS) || (dst->flags | src->flags) & BUF_FILE))
        return false;

    uintptr_t to = (uintptr_t)dst->memory.address, from = (uintptr_t)src->memory.address;

    *starts = (struct evgpu_span){to - min_u64(to, from), from - min_u64(to, from), 0};
    return true;
}

/* Whether any that overlaps the range is in that state. */
static inline bool overlap_is(enum overlap_state state, const struct evgpu_buf *buf, size_t offset,
                              size_t size)
{
    return UNLIKELY(buf->flags & BUF_OVERLAPS) && evg_overlap_is(state, buf, offset, size);
}

#endif
