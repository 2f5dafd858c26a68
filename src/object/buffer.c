/* Making and ending buffers and their versions. */
#include "object/buffer.h"

#include "object/group.h"
#include "object/room.h"
#include "object/wraps.h"

/* Limits on renaming, so that queued discards cannot take the memory that new buffers need. A
 * buffer may have MAX_OLD_VERSIONS old versions, or more if they fit in FEW_OLD_BYTES. All buffers'
 * old versions together may take a quarter of the pool's limit. */
#define MAX_OLD_VERSIONS 3
#define FEW_OLD_BYTES MIB
#define OLD_VERSIONS_DIVISOR 4

_Static_assert(sizeof(struct evgpu_buf) <= CELL_SIZE, "a buffer, or a version, takes one cell");

static struct pool *pool_of(const struct evgpu_buf *buf)
{
    return buf_on_host(buf) ? &buf->dev->host_pool : &buf->dev->device_pool;
}

static void init_history(struct history *history, struct version *version)
{
    *history = (struct history){.version = version};
    list_init(&history->uses);
}

static void init_version(struct version *version, struct evgpu_buf *buf)
{
    init_history(&version->whole, version);
    version->buf = buf;
    version->block = (struct block){0};
    version->tainted = false;
    version->marks = (struct marks){.of = &version->mark};
    atomic_init(&version->mark, 0);
}

/* Points the version's marks at its new block. */
static void locate_marks(struct version *version)
{
    const struct block *block = &version->block;
    struct parts *parts = version->buf->parts;

    if (!block->slab)
        return;
    version->marks.memory = (struct be_arg){&block->slab->be, block->offset, block->size};
    version->marks.part_size = block->size;
    if (parts)
        parts->marks.memory = version->marks.memory;
}

static struct evgpu_buf *new_buf(struct evgpu_device *dev, unsigned flags, size_t size)
{
    struct evgpu_buf *buf = cell_new(&dev->gpu->loop.cells);

    if (!buf) {
        evg_fail(device_why(dev), EVGPU_ENOMEM, "no memory for a buffer");
        return NULL;
    }
    buf->dev = dev;
    buf->size = size;
    buf->data = NULL;
    buf->flags = flags;
    buf->refs = 1;
    buf->claims = buf->active = buf->loans = 0;
    buf->label = NULL;
    buf->graphs = buf->graph_writes = 0;
    buf->parts = NULL;
    buf->old_versions = 0;
    buf->fallback = NULL;
    buf->current = &buf->first;
    buf->memory = (struct be_slab){.owner = dev->be, .size = size, .host = buf_on_host(buf)};
    buf->place.key = 0;
    list_init(&buf->in_slab);
    buf->release = (struct op){0};
    init_version(&buf->first, buf);
    dev->gpu->refs++;
    return buf;
}

static void free_buf(struct evgpu_buf *buf)
{
    struct evgpu *gpu = buf->dev->gpu;

    buf_forget(buf);
    handle_unref(gpu);
}

int evg_buf_new(struct evgpu_device *dev, unsigned flags, size_t size, struct evgpu_buf **out)
{
    _Alignas(POOL_GRAIN) static const char no_bytes[1];
    struct evgpu_buf *buf = new_buf(dev, flags, size);

    if (!buf)
        return EVGPU_ENOMEM;

    struct block *block = &buf->first.block;
    struct pool *pool = pool_of(buf);
    struct why *why = device_why(dev);
    int status =
        UNLIKELY(flags & EVGPU_BUF_SHAREABLE)     ? evg_pool_take_shareable(pool, size, block, why)
        : buf_on_host(buf) && buf_is_cleared(buf) ? evg_pool_take_zeros(pool, size, block, why)
                                                  : evg_pool_take(pool, size, block, why);

    if (status) {
        free_buf(buf);
        return status;
    }
    locate_marks(&buf->first);
    buf->first.whole.stale = buf_is_cleared_by_steps(buf) && block->dirty;
    atomic_init(&buf->first.mark, buf->first.whole.stale ? MARK_STALE : 0);
    if (buf_on_host(buf)) {
        buf->flags |= EVGPU_BUF_PINNED;
        buf->data = size ? block->slab->be.address + block->offset : (char *)no_bytes;
        buf->memory.address = buf->data;
        if (size)
            list_append(&block->slab->buffers, &buf->in_slab);
    }
    *out = buf;
    return 0;
}

static int release_status(const struct evgpu_buf *buf)
{
    return buf->first.tainted ? EVGPU_ELOST : 0;
}

static void deliver_release(struct loop *loop, struct op *op)
{
    struct evgpu_buf *buf = CONTAINER_OF(op, struct evgpu_buf, release);

    if (release_status(buf))
        evg_fail(&loop->why, EVGPU_ELOST, "a device faulted while it was using this memory");
    pending_remove(loop);
    run_callback(loop, op->done, release_status(buf), op->arg, "release", NULL);
    free_buf(buf);
}

int evg_buf_wrap(struct evgpu_device *dev, unsigned flags, void *memory, size_t size,
                 evgpu_cb release, void *arg, struct evgpu_buf **out)
{
    static const struct op_type release_type = {.deliver = deliver_release};
    struct evgpu_buf *buf = new_buf(dev, flags, size);

    if (!buf)
        return EVGPU_ENOMEM;
    buf->flags |= BUF_WRAPPED;
    buf->memory.address = memory;
    buf->data = buf_on_host(buf) ? memory : NULL;
    buf->release = (struct op){.type = &release_type, .done = release, .arg = arg};
    if (memory)
        evg_wraps_add(buf);
    *out = buf;
    return 0;
}

int evg_buf_partition(struct evgpu_buf *buf, size_t part_size)
{
    size_t count = buf->size / part_size + (buf->size % part_size != 0);
    unsigned mark = buf_mark(buf, WHOLE);

    if (count > MAX_PARTS)
        return evg_fail(device_why(buf->dev), EVGPU_EINVAL,
                        "parts of %zu bytes would be %zu; the limit is %zu", part_size, count,
                        MAX_PARTS);

    struct parts *parts =
        malloc(sizeof *parts + count * (sizeof(struct history) + sizeof(atomic_uchar)));

    if (!parts)
        return evg_fail(device_why(buf->dev), EVGPU_ENOMEM, "no memory for %zu parts", count);
    *parts = (struct parts){
        .size = part_size,
        .count = count,
        .marks = {(atomic_uchar *)(parts->history + count), buf->current->marks.memory, part_size}};
    for (size_t i = 0; i < count; i++) {
        init_history(&parts->history[i], buf->current);
        parts->history[i].written = buf->current->whole.written;
        atomic_init(&parts->marks.of[i], (unsigned char)mark);
    }
    if (mark & MARK_STALE && buf->flags & EVGPU_BUF_SHAREABLE)
        buf->flags |= BUF_PARTS_STALE;
    buf->parts = parts;
    return 0;
}

bool evg_buf_is_being_written(const struct evgpu_buf *buf, size_t offset, size_t size)
{
    struct part_range range = buf_parts_in(buf, offset, size);

    for (uint32_t i = 0; i < range.count && (buf->active || buf->flags & BUF_OVERLAPS); i++) {
        const struct history *history = buf_history(buf, range.first + i);
        struct evgpu_span span = buf_part_span(buf, range.first + i);

        if (!write_has_ended(history, history->writes) ||
            overlap_is(OVERLAP_BEING_WRITTEN, buf, span.src_offset, span.size))
            return true;
    }
    return false;
}

int evg_check_sound(const struct evgpu_buf *buf, size_t offset, size_t size)
{
    static const char cause[] = IS_SPOILED;
    struct part_range range = buf_parts_in(buf, offset, size);

    for (uint32_t i = 0, part = range.first; i < range.count; i++, part++) {
        if (!(buf_mark(buf, part) & MARK_SPOILED))
            continue;
        if (part == WHOLE)
            return evg_fail(device_why(buf->dev), EVGPU_EDEPEND, "the buffer%s %s", buf_label(buf),
                            cause);
        return evg_fail(device_why(buf->dev), EVGPU_EDEPEND, "part %u of the buffer%s %s", part,
                        buf_label(buf), cause);
    }
    return 0;
}

void evg_version_retry(struct version *version)
{
    struct evgpu *gpu = version->buf->dev->gpu;

    /* Wake the chains that are parked on this slab for a fallback, since the version may move. */
    if (!list_empty(&version->block.slab->waiting)) {
        list_splice(&gpu->schedule.woken, &version->block.slab->waiting);
        loop_wake(&gpu->loop);
    }
    /* A block on fresh pages has no clearing planned, so it must not move to memory that is
     * dirty. */
    if ((version->block.dirty || !buf_is_cleared(version->buf)) &&
        evg_pool_relocate(pool_of(version->buf), &version->block))
        locate_marks(version);
    else
        evg_slab_regrow(version->block.slab);
}

/* The fallback version is being destroyed. If the current version's slab is not ready, no step has
 * used it yet, so the two swap blocks. Thus a discard never fails a chain that could have waited
 * for the old memory. */
static void fall_back(struct evgpu_buf *buf, struct version *old)
{
    struct block unready = buf->current->block;

    buf->fallback = NULL;
    if (unready.slab->state == SLAB_READY)
        return;
    list_splice(&buf->dev->gpu->schedule.woken, &unready.slab->waiting);
    if (old->tainted)
        return;
    buf->current->block = old->block;
    old->block = unready;
    locate_marks(buf->current);
}

void evg_version_destroy(struct version *version)
{
    struct evgpu_buf *buf = version->buf;

    if (version != buf->current) {
        buf->old_versions--;
        buf->dev->old_version_bytes -= buf->size;
        if (version == buf->fallback)
            fall_back(buf, version);
    }
    evg_pool_give_back(pool_of(buf), &version->block, version->tainted);
    device_freed_room(buf->dev);
    if (version != &buf->first)
        cell_free(&buf->dev->gpu->loop.cells, version);
}

/* NOLINTNEXTLINE(misc-no-recursion): a group lets go of its buffer, which is no group */
void evg_buf_destroy(struct evgpu_buf *buf)
{
    struct evgpu *gpu = buf->dev->gpu;

    if (forked(&gpu->loop.fork))
        return; /* the pools' locks may have been held by threads that this process lacks */
    if (UNLIKELY(buf->flags & BUF_VARIABLE)) {
        buf->release.done(0, buf->release.arg);
        return;
    }
    evg_wraps_remove(buf);
    if (UNLIKELY(buf->flags & BUF_GROUP)) {
        struct evgpu_buf *of = evg_group_close(buf->group);

        if (--of->refs == 0 && !of->claims)
            evg_buf_destroy(of);
    }
    evg_version_destroy(buf->current);
    if (buf->release.done && !gpu->loop.closed) {
        pending_add(&gpu->loop);
        op_keep_pace(&gpu->loop, &buf->release);
        return;
    }
    if (buf->release.done)
        buf->release.done(release_status(buf), buf->release.arg);
    free_buf(buf);
}

static bool can_spare_version(const struct evgpu_buf *buf)
{
    const struct pool *pool = pool_of(buf);
    uint64_t taken = buf->dev->old_version_bytes;

    return (buf->old_versions < MAX_OLD_VERSIONS ||
            (buf->old_versions + 1) * buf->size <= FEW_OLD_BYTES) &&
           pool_has_room(pool, buf->size) &&
           (!taken || taken + buf->size <= pool_limit(pool) / OLD_VERSIONS_DIVISOR);
}

void evg_buf_rename(struct evgpu_buf *buf)
{
    struct evgpu *gpu = buf->dev->gpu;

    if (buf_on_host(buf) || buf->flags & (BUF_WRAPPED | BUF_EXPOSED | EVGPU_BUF_SHAREABLE) ||
        buf->parts || buf->graphs || list_empty(&buf->current->whole.uses) ||
        (buf->size && (buf->current->block.slab->state != SLAB_READY || !can_spare_version(buf))))
        return;

    struct version *version = cell_new(&gpu->loop.cells);
    struct why unheard;

    if (!version)
        return;
    init_version(version, buf);
    if (evg_pool_take(pool_of(buf), buf->size, &version->block, &unheard)) {
        cell_free(&gpu->loop.cells, version);
        return;
    }
    locate_marks(version);
    atomic_init(&version->mark, buf_is_cleared(buf) ? MARK_STALE : 0);
    buf->fallback = buf->size ? buf->current : NULL;
    buf->current = version;
    buf->old_versions++;
    buf->dev->old_version_bytes += buf->size;
}
