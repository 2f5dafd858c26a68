/* Partitions the buffers of the first slots, asks after ranges of them, and keeps their groups.
 * Runs on the loop. */
#include "world.h"

void partition_buffer(struct world *world, struct rng *rng, uint32_t slot)
{
    struct shape shape = world->shape[slot];
    struct evgpu_buf *buf = world->buf[slot];
    uint32_t least = (shape.size + MAX_PARTS - 1) / MAX_PARTS;

    if (!shape.size || awaits_peek(world, slot))
        return;
    /* An unfinished write to another wrap would spoil or mend only some of the new parts. */
    if (shape.store && world->config.overlap_odds && evgpu_buf_status(buf) == EVGPU_EBUSY)
        return;
    shape.part_size = least + (one_in(rng, 2) ? 0 : below(rng, shape.size));
    bool held = buf == world->lent.buf || graphs_use(world, slot, false);
    int status = evgpu_buf_partition(buf, shape.part_size);

    if (status == EVGPU_EBUSY) {
        allow_busy(world, slot, held);
    } else if (world->shape[slot].part_size) {
        REQUIRE(world, NULL, status == EVGPU_EINVAL, "a second partition gave %d", status);
    } else if (succeeded(world, status, "evgpu_buf_partition()")) {
        REQUIRE(world, NULL, !held, "b%u was partitioned under a graph or an evbuffer", slot);
        put_buffer(world, ENTRY_PARTITION, slot, &shape, buf);
        world->tally->partitions++;
        for (int i = 0; i < MAX_GROUPS && one_in(rng, world->config.group_odds); i++)
            tend_group(world, rng, slot);
    }
}

static struct use pick_range(const struct world *world, struct rng *rng, uint32_t slot)
{
    uint32_t size = world->shape[slot].size, offset = below(rng, size);

    return (struct use){slot, offset, .size = one_in(rng, 2) ? 1 : 1 + below(rng, size - offset)};
}

/* ---- Status ---- */

/* Also where the order may be stricter than the parts need. */
static bool may_use(const struct step *step, uint32_t slot, uint32_t parts)
{
    const struct footprint *footprint = &step->footprint;

    for (const struct use *use = step->use; use < step->use + step->uses; use++)
        if (use->slot == slot && (use->group || (step->kind == STEP_LAUNCH && !step->blocks)))
            return true;
    return step->graph || (footprint->reads | footprint->writes | footprint->discards) & parts;
}

static bool may_be_busy(const struct world *world, uint32_t slot, uint32_t parts)
{
    const struct shape *shape = &world->shape[slot];

    /* The first use of a shareable buffer clears all its parts. */
    if (lent_parts(world) & parts || (shape->store && world->config.overlap_odds) ||
        shape->memory == MEMORY_SHAREABLE || world->episode->faulty)
        return true;
    for (const struct entry *at = world->journal; at < world->journal + world->entries; at++) {
        if (at->kind != ENTRY_CHAIN || (at->done_at && !interrupted(at->status)))
            continue;
        for (uint32_t i = 0; i < at->chain.count; i++)
            if (may_use(&at->chain.step[i], slot, parts))
                return true;
    }
    return false;
}

void probe_range(struct world *world, struct rng *rng, uint32_t slot)
{
    struct use range = pick_range(world, rng, slot);
    uint32_t parts = parts_touched(&world->shape[slot], &range);
    int status = evgpu_buf_range_status(world->buf[slot], range.offset, range.size);

    if (status == EVGPU_EBUSY) {
        allow_busy(world, slot, false);
        REQUIRE(world, NULL, may_be_busy(world, slot, parts),
                "(b%u, %u, %u) is busy, but only other parts are in use", slot, range.offset,
                range.size);
        return;
    }
    REQUIRE(world, NULL, !(lent_parts(world) & parts), "b%u is in an evbuffer, but not busy", slot);
    record_probe(world, range, status);
}

/* ---- Groups ---- */

static void probe_group(struct world *world, struct rng *rng, uint32_t slot, uint32_t index)
{
    struct evgpu_buf *group = world->group[slot][index];
    uint32_t members = world->shape[slot].group[index].members;
    int status = evgpu_buf_status(group);

    if (status == EVGPU_EBUSY) {
        allow_busy(world, slot, false);
        return;
    }
    record_probe(world, (struct use){.slot = slot}, status)->parts = members;
    if (status != EVGPU_EDEPEND || one_in(rng, 2))
        return;

    struct entry *entry = add_entry(world, ENTRY_MEND_GROUP);

    entry->slot = slot;
    entry->parts = members;
    entry->status = evgpu_buf_mark_valid(group);
    world->shape[slot].written = false;
    REQUIRE(world, entry, entry->status == 0, "an idle group could not be marked valid");
}

static void change_group(struct world *world, struct rng *rng, uint32_t slot, uint32_t index)
{
    struct evgpu_buf *group = world->group[slot][index];
    uint32_t *members = &world->shape[slot].group[index].members;
    struct use range = pick_range(world, rng, slot);
    uint32_t parts = parts_touched(&world->shape[slot], &range);

    if (*members && one_in(rng, 3)) {
        if (succeeded(world, evgpu_group_remove(group, range.offset, range.size), "a removal"))
            *members &= ~parts;
    } else if (succeeded(world, evgpu_group_add(group, range.offset, range.size), "an addition")) {
        *members |= parts;
    }
}

/* Some of the parts that the chain has just read by way of a group, while that is unfinished. */
void leave_groups(struct world *world, struct rng *rng, const struct chain *chain)
{
    for (const struct step *step = chain->step; step < chain->step + chain->count; step++)
        for (const struct use *use = step->use; use < step->use + step->uses; use++) {
            if (!use->group)
                continue;
            struct evgpu_buf *group = world->group[use->slot][use->group - 1];
            struct shape *shape = &world->shape[use->slot];

            if (group && one_in(rng, 4) &&
                succeeded(world, evgpu_group_remove(group, use->offset, use->size), "a removal"))
                shape->group[use->group - 1].members &= ~parts_touched(shape, use);
        }
}

static void drop_group(struct world *world, uint32_t slot, uint32_t index)
{
    evgpu_buf_unref(world->group[slot][index]);
    world->group[slot][index] = NULL;
    world->shape[slot].group[index] = (struct group){0};
}

void drop_groups(struct world *world, uint32_t slot)
{
    for (uint32_t index = 0; index < MAX_GROUPS && slot < PARTED_SLOTS; index++)
        drop_group(world, slot, index);
}

void tend_group(struct world *world, struct rng *rng, uint32_t slot)
{
    uint32_t index = below(rng, MAX_GROUPS);
    struct evgpu_buf **group = &world->group[slot][index];

    if (*group && one_in(rng, 4)) {
        probe_group(world, rng, slot, index);
        return;
    }
    if (one_in(rng, 10))
        drop_group(world, slot, index);
    if (!*group && !succeeded(world, evgpu_group_new(world->buf[slot], group), "a new group"))
        return;
    world->shape[slot].group[index].exists = true;
    change_group(world, rng, slot, index);
}

void show_members(struct world *world, bool shown)
{
    for (uint32_t slot = 0; slot < PARTED_SLOTS; slot++)
        for (uint32_t index = 0; index < MAX_GROUPS; index++)
            for (uint32_t parts = world->shape[slot].group[index].members; parts;
                 parts &= parts - 1) {
                struct use part = part_range(&world->shape[slot], (uint32_t)__builtin_ctz(parts));

                succeeded(world,
                          (shown ? evgpu_group_add : evgpu_group_remove)(world->group[slot][index],
                                                                         part.offset, part.size),
                          "changing a group");
            }
}
