/* Replaces, inspects, lends and shares the buffers in the shared slots. Runs on the loop. */
#include "world.h"

#include <event2/buffer.h>
#include <evgpu/cuda_interop.h>
#include <evgpu/libevent.h>

#include <stdlib.h>
#include <string.h>

void drop_buffer(struct world *world, uint32_t slot)
{
    struct evgpu_buf *buf = world->buf[slot];

    free_graphs(world, (int)slot);
    drop_groups(world, slot);
    world->buf[slot] = NULL;
    world->shape[slot] = (struct shape){.memory = MEMORY_NONE};
    evgpu_buf_unref(buf);
}

struct entry *put_buffer(struct world *world, enum entry_kind kind, uint32_t slot,
                         const struct shape *shape, struct evgpu_buf *buf)
{
    struct entry *entry = add_entry(world, kind);

    entry->slot = slot;
    entry->shape = world->shape[slot] = *shape;
    world->buf[slot] = buf;
    if (world->config.labels)
        evgpu_buf_set_label(buf, LABEL);
    return entry;
}

/* The same module gives the same buffer, whose bytes and spoil mark outlast its references. */
static void replace_variable(struct world *world, uint32_t slot)
{
    struct evgpu_module *module = world->device[0].module;
    struct evgpu_buf *old = world->buf[slot];
    struct evgpu_buf *buf = NULL;
    bool same = module == world->variable.module;

    if (same && world->episode->faulty)
        return;
    if (same)
        evgpu_buf_unref(old);
    else
        drop_buffer(world, slot);
    if (!succeeded(world, evgpu_cuda_module_buf(module, "mix_variable", &buf), "a module's buffer"))
        return;
    REQUIRE(world, NULL, evgpu_buf_size(buf) == VARIABLE_SIZE && (!same || buf == old),
            "the variable's buffer is another, or of another size");
    world->variable.module = module;
    if (!same)
        put_buffer(world, ENTRY_BUFFER, slot,
                   &(struct shape){MEMORY_VARIABLE, 0, VARIABLE_SIZE, .blank = true}, buf);
}

static bool is_for_variable(const struct world *world, uint32_t slot)
{
    return world->variable.wanted && slot == world->config.shared - 1;
}

/* False if no other slot has a store to wrap again. */
static bool overlap_buffer(struct world *world, struct rng *rng, uint32_t slot)
{
    uint32_t other = below(rng, MAX_SHARED), vacant = 0;
    struct evgpu_buf *buf = NULL;
    struct shape shape;

    for (uint32_t tries = 0; !world->shape[other].store; other = (other + 1) % MAX_SHARED)
        if (++tries == MAX_SHARED)
            return false;
    if (!succeeded(world, wrap_again(world, rng, other, &shape, &buf), "wrapping memory again"))
        return true;
    for (uint32_t i = 0; i < MAX_SHARED; i++)
        vacant |= (uint32_t)!world->buf[i] << i;

    struct entry *entry = put_buffer(world, ENTRY_WRAP, slot, &shape, buf);

    entry->range.slot = other;
    entry->vacant = vacant;
    world->tally->overlaps++;
    return true;
}

/* The old one goes first, so that the new one would get its block if that were freed early. */
void replace_buffer(struct world *world, struct rng *rng, uint32_t slot)
{
    struct shape shape = generate_shape(rng, &world->config);
    uint32_t salt = below(rng, UINT32_MAX);
    struct evgpu_buf *buf = NULL;

    if (is_for_variable(world, slot)) {
        replace_variable(world, slot);
        return;
    }
    drop_buffer(world, slot);
    if (!one_in(rng, world->config.overlap_odds) || !overlap_buffer(world, rng, slot)) {
        int status = make_buffer(world, &shape, salt, &buf);

        if (status == EVGPU_EAGAIN || !succeeded(world, status, "making a buffer"))
            return;
        put_buffer(world, ENTRY_BUFFER, slot, &shape, buf)->salt = salt;
    }
    if (slot < PARTED_SLOTS && one_in(rng, world->config.part_odds))
        partition_buffer(world, rng, slot);
}

/* NULL unless the loop can read them. */
static const unsigned char *bytes_of(const struct world *world, uint32_t slot)
{
    const struct shape *shape = &world->shape[slot];

    if (shape->exposed && world->config.backend[shape->device] == BACKEND_CPU && !world->closing)
        return world->address[slot];
    return addressable(shape) ? evgpu_buf_data(world->buf[slot]) : NULL;
}

struct entry *record_probe(struct world *world, struct use range, int status)
{
    struct entry *entry = add_entry(world, ENTRY_PROBE);
    const struct shape *shape = &world->shape[range.slot];
    const unsigned char *memory = bytes_of(world, range.slot);

    entry->slot = range.slot;
    entry->status = status;
    entry->parts = parts_touched(shape, &range);
    range.reads = status == 0 && (memory || (in_file(shape) && !shape->missing));
    entry->range = range;
    if (range.reads && memory) {
        entry->digest = digest(memory + range.offset, range.size);
    } else if (range.reads) {
        unsigned char *bytes = allocate(shape->size);

        read_file(world, world->buf[range.slot], bytes);
        entry->digest = digest(bytes + range.offset, range.size);
        free(bytes);
    }
    return entry;
}

static struct use whole(const struct world *world, uint32_t slot)
{
    return (struct use){.slot = slot, .size = world->shape[slot].size};
}

uint32_t lent_parts(const struct world *world)
{
    uint32_t parts = 0;

    for (uint32_t slot = 0; slot < MAX_SHARED && world->lent.buf; slot++)
        parts |= world->buf[slot] == world->lent.buf
                     ? world->lent.parts
                     : parts_at(&world->shape[slot], slot, world->lent.extent, false);
    return parts;
}

void allow_busy(struct world *world, uint32_t slot, bool has_cause)
{
    REQUIRE(world, NULL,
            has_cause || lent_parts(world) & slot_parts(slot) || world->in_callback ||
                (!world->closed && evgpu_pending(world->gpu)),
            "b%u is busy, but nothing is pending", slot);
}

bool awaits_peek(const struct world *world, uint32_t slot)
{
    uint32_t store = world->shape[slot].store;

    for (const struct entry *at = world->journal; at < world->journal + world->entries; at++)
        if (at->kind == ENTRY_CHAIN && !at->done_at &&
            (at->chain.peeked == world->buf[slot] || (store && at->chain.peeked_store == store)))
            return true;
    return false;
}

void probe_buffer(struct world *world, struct rng *rng, uint32_t slot)
{
    struct evgpu_buf *buf = world->buf[slot];
    struct shape *shape = &world->shape[slot];

    if (!buf)
        return;
    int status = evgpu_buf_status(buf);

    if (status == EVGPU_EBUSY) {
        allow_busy(world, slot, false);
        return;
    }
    REQUIRE(world, NULL, !(lent_parts(world) & slot_parts(slot)),
            "b%u is in an evbuffer, but not busy", slot);
    record_probe(world, whole(world, slot), status);
    if (status != EVGPU_EDEPEND || one_in(rng, 3) || awaits_peek(world, slot))
        return;

    struct entry *entry = add_entry(world, ENTRY_MEND);
    entry->slot = slot;
    entry->salt = below(rng, UINT32_MAX);
    shape->blank = on_device(shape);
    shape->written = false;
    entry->shape = *shape;
    entry->shape.blank |= !writable(shape) || one_in(rng, 3); /* it is left as it is */
    if (!entry->shape.blank && in_file(shape))
        write_file(world, buf, entry->salt);
    else if (!entry->shape.blank)
        pattern(evgpu_buf_data(buf), shape->size, entry->salt);
    entry->status = evgpu_buf_mark_valid(buf);
    REQUIRE(world, entry, entry->status == 0, "an idle buffer could not be marked valid");
}

void take_back_buffer(struct world *world)
{
    struct evbuffer *output = world->lent.output;

    if (!output)
        return;
    REQUIRE(world, NULL,
            digest(evbuffer_pullup(output, -1), world->lent.size) == world->lent.digest,
            "bytes changed while an evbuffer held them");
    world->lent.output = NULL;
    world->lent.buf = NULL;
    evbuffer_free(output);
}

void lend_buffer(struct world *world, struct rng *rng, uint32_t slot)
{
    const struct shape *shape = &world->shape[slot];
    struct use range = whole(world, slot);

    take_back_buffer(world);
    if (!addressable(shape) || shape->size == 0)
        return;
    struct evbuffer *output = evbuffer_new();
    if (!output)
        return;
    if (shape->part_size) {
        range.offset = below(rng, shape->size);
        range.size = 1 + below(rng, shape->size - range.offset);
    }
    int status = evgpu_evbuffer_add(output, world->buf[slot], range.offset, range.size);

    if (status != EVGPU_EBUSY && !excused(world, status))
        record_probe(world, range, status);
    if (status) {
        evbuffer_free(output);
        return;
    }
    world->lent.output = output;
    world->lent.buf = world->buf[slot];
    world->lent.size = range.size;
    world->lent.parts = parts_touched(shape, &range);
    world->lent.digest = digest(evbuffer_pullup(output, -1), range.size);

    struct use first = part_range(shape, (uint32_t)__builtin_ctz(world->lent.parts));
    struct use last = part_range(shape, 31 - (uint32_t)__builtin_clz(world->lent.parts));

    world->lent.extent = extent_of(shape, &first);
    world->lent.extent.to = extent_of(shape, &last).to;
}

/* The reference judges whether it had been written. */
void expose_buffer(struct world *world, uint32_t slot)
{
    struct shape *shape = &world->shape[slot];
    void *address;

    if (!on_device(shape) || !shape->size)
        return;
    int status = evgpu_buf_address(world->buf[slot], &address);

    if (world->config.backend[shape->device] == BACKEND_OPENCL) {
        REQUIRE(world, NULL, status == EVGPU_ENOTSUP, "an address on OpenCL gave %d", status);
        return;
    }
    REQUIRE(world, NULL,
            status == 0 || (status == EVGPU_EBUSY && from_pool(shape) && !shape->frozen),
            "the address of b%u gave %d", slot, status);
    REQUIRE(world, NULL, !shape->exposed || address == world->address[slot], "b%u has moved", slot);
    if (status &&
        (evgpu_buf_status(world->buf[slot]) == EVGPU_EBUSY || graphs_use(world, slot, false)))
        return;

    struct entry *entry = add_entry(world, ENTRY_ADDRESS);

    entry->slot = slot;
    entry->status = status;
    entry->shape = *shape;
    shape->exposed = status == 0;
    world->address[slot] = address;
    world->tally->addresses += status == 0;
}

static void freeze(struct world *world, uint32_t slot)
{
    struct shape *shape = &world->shape[slot];
    int status = evgpu_buf_freeze(world->buf[slot]);

    if (status == EVGPU_EBUSY) {
        allow_busy(world, slot, graphs_use(world, slot, false));
    } else if (status == EVGPU_EINVAL) {
        REQUIRE(world, NULL, !shape->written, "b%u has been written, but cannot be frozen", slot);
    } else if (status == EVGPU_EDEPEND || succeeded(world, status, "evgpu_buf_freeze()")) {
        REQUIRE(world, NULL, !graphs_use(world, slot, true), "a graph writes b%u", slot);
        record_probe(world, whole(world, slot), status);
        shape->frozen = status == 0;
        shape->blank &= !shape->frozen;
    }
}

/* Freezes it, and then gives another slot its memory. */
void share_buffer(struct world *world, struct rng *rng, uint32_t slot)
{
    const struct shape *from = &world->shape[slot];
    struct shape shape = {MEMORY_IMPORTED, below(rng, world->config.devices), from->size,
                          .frozen = true};
    struct evgpu_device *dev = world->device[shape.device].dev;
    uint32_t other = below(rng, world->config.shared);
    struct evgpu_buf *buf = NULL;

    if (!from->frozen)
        freeze(world, slot);
    if (!from->frozen || other == slot || is_for_variable(world, other))
        return;
    int status = evgpu_buf_import(dev, world->buf[slot], &buf);

    if (world->config.backend[shape.device] == BACKEND_OPENCL ||
        strcmp(evgpu_device_name(dev), evgpu_device_name(world->device[from->device].dev)) != 0) {
        REQUIRE(world, NULL,
                status == EVGPU_ENOTSUP || status == EVGPU_EINVAL || excused(world, status),
                "an import that cannot work gave %d", status);
    } else if (succeeded(world, status, "evgpu_buf_import()")) {
        drop_buffer(world, other);
        put_buffer(world, ENTRY_IMPORT, other, &shape, buf)->range = whole(world, slot);
        world->tally->imports++;
    }
}
