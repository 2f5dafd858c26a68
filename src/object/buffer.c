/* Making and ending buffers and their versions. */
#include "object/buffer.h"

#include "object/room.h"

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
    atomic_init(&version->spoiled, false);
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
    buf->graphs = buf->graph_writes = 0;
    buf->parts = NULL;
    buf->current = &buf->first;
    buf->memory = (struct be_slab){.owner = dev->be, .size = size, .host = buf_on_host(buf)};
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
    int status = UNLIKELY(flags & EVGPU_BUF_SHAREABLE)
                     ? evg_pool_take_shareable(pool_of(buf), size, block, device_why(dev))
                     : evg_pool_take(pool_of(buf), size, block, device_why(dev));

    if (status) {
        free_buf(buf);
        return status;
    }
    if (buf_on_host(buf)) {
        buf->flags |= EVGPU_BUF_PINNED;
        buf->data = size ? block->slab->be.address + block->offset : (char *)no_bytes;
        buf->memory.address = buf->data;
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
    *out = buf;
    return 0;
}

int evg_buf_partition(struct evgpu_buf *buf, size_t part_size)
{
    size_t count = buf->size / part_size + (buf->size % part_size != 0);
    bool spoiled = atomic_load_explicit(&buf->current->spoiled, memory_order_relaxed);

    if (count > MAX_PARTS)
        return evg_fail(device_why(buf->dev), EVGPU_EINVAL,
                        "parts of %zu bytes would be %zu; the limit is %zu", part_size, count,
                        MAX_PARTS);

    struct parts *parts =
        malloc(sizeof *parts + count * (sizeof(struct history) + sizeof(atomic_bool)));

    if (!parts)
        return evg_fail(device_why(buf->dev), EVGPU_ENOMEM, "no memory for %zu parts", count);
    *parts = (struct parts){part_size, count, (atomic_bool *)(parts->history + count)};
    for (size_t i = 0; i < count; i++) {
        init_history(&parts->history[i], buf->current);
        atomic_init(&parts->spoiled[i], spoiled);
    }
    buf->parts = parts;
    return 0;
}

bool evg_buf_is_being_written(const struct evgpu_buf *buf, size_t offset, size_t size)
{
    struct part_range range = buf_parts_in(buf, offset, size);

    for (uint32_t i = 0; i < range.count && buf->active; i++) {
        const struct history *history = buf_history(buf, range.first + i);

        if (!write_has_ended(history, history->writes))
            return true;
    }
    return false;
}

int evg_check_sound(const struct evgpu_buf *buf, size_t offset, size_t size)
{
    static const char cause[] = IS_SPOILED;
    struct part_range range = buf_parts_in(buf, offset, size);

    for (uint32_t i = 0, part = range.first; i < range.count; i++, part++) {
        if (!atomic_load_explicit(buf_spoil_mark(buf, part), memory_order_relaxed))
            continue;
        if (part == WHOLE)
            return evg_fail(device_why(buf->dev), EVGPU_EDEPEND, "the buffer %s", cause);
        return evg_fail(device_why(buf->dev), EVGPU_EDEPEND, "part %u of the buffer %s", part,
                        cause);
    }
    return 0;
}

void evg_version_retry(struct version *version)
{
    if (!evg_pool_relocate(pool_of(version->buf), &version->block))
        evg_slab_regrow(version->block.slab);
}

void evg_version_destroy(struct version *version)
{
    struct evgpu_buf *buf = version->buf;

    evg_pool_give_back(pool_of(buf), &version->block, version->tainted);
    device_freed_room(buf->dev);
    if (version != &buf->first)
        cell_free(&buf->dev->gpu->loop.cells, version);
}

void evg_buf_destroy(struct evgpu_buf *buf)
{
    struct evgpu *gpu = buf->dev->gpu;

    if (forked(&gpu->loop.fork))
        return; /* the pools' locks may have been held by threads that this process lacks */
    if (UNLIKELY(buf->flags & BUF_VARIABLE)) {
        buf->release.done(0, buf->release.arg);
        return;
    }
    evg_version_destroy(buf->current);
    if (buf->release.done && !gpu->loop.closed) {
        pending_add(&gpu->loop);
        op_make_due(&gpu->loop, &buf->release);
        return;
    }
    if (buf->release.done)
        buf->release.done(release_status(buf), buf->release.arg);
    free_buf(buf);
}

void evg_buf_rename(struct evgpu_buf *buf)
{
    struct evgpu *gpu = buf->dev->gpu;

    if (buf_on_host(buf) || buf->flags & (BUF_WRAPPED | EVGPU_BUF_SHAREABLE) || buf->parts ||
        buf->graphs || list_empty(&buf->current->whole.uses) ||
        !pool_has_room(pool_of(buf), buf->size))
        return;

    struct version *version = cell_new(&gpu->loop.cells);
    struct why unheard;

    if (!version)
        return;
    init_version(version, buf);
    if (evg_pool_take(pool_of(buf), buf->size, &version->block, &unheard) == 0)
        buf->current = version;
    else
        cell_free(&gpu->loop.cells, version);
}
