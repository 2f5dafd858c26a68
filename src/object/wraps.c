/* Wraps are kept in one tree for each power of two of their size. So a search for overlaps need
 * look only at the wraps that start in the range, or before it by less than their tree's greatest
 * size. */
#include "object/wraps.h"

#define FD_SHIFT 44 /* the fd is in the key only to make searches faster */
#define FD_MASK 0x7ffff

struct search {
    const struct evgpu_buf *buf;
    uint64_t start, end; /* addresses, or offsets in the file */
    overlap_fn visit;
    void *arg;
};

static uint64_t start_of(const struct evgpu_buf *buf)
{
    return buf->flags & BUF_FILE ? buf->file.offset : (uintptr_t)buf->memory.address;
}

static int fd_of(const struct evgpu_buf *buf)
{
    return buf->flags & BUF_FILE ? buf->file.fd : -1;
}

/* Never 0. */
static uint64_t key_of(const struct evgpu_buf *buf, uint64_t start)
{
    return buf->flags & BUF_FILE ? ((uint64_t)(buf->file.fd & FD_MASK) << FD_SHIFT) + start + 1
                                 : start;
}

static bool visit_parts(struct tree_node *node, void *arg)
{
    const struct search *search = arg;
    struct evgpu_buf *other = CONTAINER_OF(node, struct evgpu_buf, place);
    uint64_t base = start_of(other);
    uint64_t start = max_u64(base, search->start), end = min_u64(base + other->size, search->end);

    if (other == search->buf || fd_of(other) != fd_of(search->buf) || start >= end)
        return false;

    struct part_range range = buf_parts_in(other, start - base, end - start);

    for (uint32_t i = 0; i < range.count; i++) {
        struct evgpu_span span = buf_part_span(other, range.first + i);
        bool inside = base + span.src_offset >= start && base + span.src_offset + span.size <= end;

        if (search->visit((struct overlap){other, range.first + i, inside}, search->arg))
            return true;
    }
    return false;
}

static bool visit_range(const struct evgpu_buf *buf, size_t offset, size_t size, overlap_fn visit,
                        void *arg)
{
    const struct wraps *wraps = &buf->dev->gpu->wraps;
    struct search search = {buf, start_of(buf) + offset, start_of(buf) + offset + size, visit, arg};
    uint64_t key = key_of(buf, search.start);

    for (uint64_t sizes = size ? wraps->sizes : 0; sizes; sizes &= sizes - 1) {
        int power = __builtin_ctzll(sizes);
        uint64_t reach = ((uint64_t)2 << power) - 1;

        if (evg_tree_visit(&wraps->by_size[power], key - min_u64(key, reach), key + size - 1,
                           visit_parts, &search))
            return true;
    }
    return false;
}

bool evg_overlaps_visit(const struct evgpu_buf *buf, uint32_t part, overlap_fn visit, void *arg)
{
    struct evgpu_span span = buf_part_span(buf, part);

    return visit_range(buf, span.src_offset, span.size, visit, arg);
}

static bool spoil(struct overlap overlap, void *unused)
{
    (void)unused;
    if (!(buf_mark(overlap.buf, overlap.part) & MARK_SPOILED))
        buf_change_mark(overlap.buf, overlap.part, 0, MARK_SPOILED | MARK_SECOND_HAND);
    return false;
}

void evg_overlaps_spoil(const struct evgpu_buf *buf, uint32_t part)
{
    evg_overlaps_visit(buf, part, spoil, NULL);
}

static bool mend(struct overlap overlap, void *unused)
{
    (void)unused;
    if (overlap.inside)
        buf_change_mark(overlap.buf, overlap.part, MARK_SPOILED | MARK_SECOND_HAND, 0);
    return false;
}

void evg_overlaps_mend(const struct evgpu_buf *buf, uint32_t part)
{
    evg_overlaps_visit(buf, part, mend, NULL);
}

static bool is_in_state(struct overlap overlap, void *state)
{
    const struct history *history = buf_history(overlap.buf, overlap.part);

    switch (*(enum overlap_state *)state) {
    case OVERLAP_IN_USE:
        return overlap.buf->active || history->loans;
    case OVERLAP_LENT:
        return history->loans;
    default:
        return !write_has_ended(history, history->writes);
    }
}

bool evg_overlap_is(enum overlap_state state, const struct evgpu_buf *buf, size_t offset,
                    size_t size)
{
    return visit_range(buf, offset, size, is_in_state, &state);
}

static void flag_overlap(struct evgpu_buf *buf)
{
    if (buf->flags & BUF_OVERLAPS)
        return;
    buf->flags |= BUF_OVERLAPS;

    struct part_range range = buf_parts_in(buf, 0, buf->size);

    for (uint32_t i = 0; i < range.count && buf->active; i++) {
        const struct history *history = buf_history(buf, range.first + i);

        buf->dev->gpu->wraps.writes += history->writes - history->writes_ended;
    }
}

/* Called for each overlap of a new wrap. The new wrap is spoiled if a write to the other failed.
 *
 * A twin is a wrap of exactly the same bytes. If it has BUF_OVERLAPS, all other overlaps have been
 * flagged already and the search stops. So many wraps of one array cost no more each than one
 * does. */
static bool meet(struct overlap overlap, void *arg)
{
    struct evgpu_buf *buf = arg, *other = overlap.buf;
    unsigned mark = buf_mark(other, overlap.part) & (MARK_SPOILED | MARK_SECOND_HAND);
    bool is_twin = overlap.inside && overlap.part == WHOLE && other->size == buf->size &&
                   other->flags & BUF_OVERLAPS;

    if (mark == MARK_SPOILED || (mark && is_twin))
        spoil((struct overlap){buf, WHOLE, true}, NULL);
    flag_overlap(buf);
    flag_overlap(other);
    return is_twin;
}

static void insert(struct evgpu_buf *buf)
{
    struct wraps *wraps = &buf->dev->gpu->wraps;

    evg_tree_add(&wraps->by_size[log2_floor(buf->size)], &buf->place, key_of(buf, start_of(buf)));
    wraps->sizes |= (uint64_t)1 << log2_floor(buf->size);
}

/* A pool's host buffers join the trees only when a wrap falls in their slab. Few ever do, and
 * keeping them all there would double what it costs to make one. */
static void insert_slab_under(const struct evgpu_buf *wrap)
{
    LIST_EACH (link, &wrap->dev->gpu->devices) {
        const struct evgpu_device *dev = CONTAINER_OF(link, struct evgpu_device, link);
        struct slab *slab = slab_set_find(&dev->host_pool.slabs, (uintptr_t)wrap->data);

        for (struct list *first; slab && (first = list_shift(&slab->buffers));)
            insert(CONTAINER_OF(first, struct evgpu_buf, in_slab));
    }
}

void evg_wraps_add(struct evgpu_buf *buf)
{
    if (!buf->size)
        return;
    if (buf->data)
        insert_slab_under(buf);
    visit_range(buf, 0, buf->size, meet, buf);
    insert(buf);
}

void evg_wraps_remove(struct evgpu_buf *buf)
{
    struct wraps *wraps = &buf->dev->gpu->wraps;

    list_remove(&buf->in_slab);
    if (!buf->place.key)
        return;

    unsigned power = log2_floor(buf->size);

    evg_tree_remove(&wraps->by_size[power], &buf->place);
    if (!wraps->by_size[power].root)
        wraps->sizes &= ~((uint64_t)1 << power);
}
