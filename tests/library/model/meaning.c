/* What the contract says that a generated step does: its computation, its spans, and the parts
 * that it reads, writes and makes sound. Nothing here calls the library. */
#include "program.h"

uint32_t part_bit(uint32_t slot, uint32_t part)
{
    return part ? MAX_SLOTS + slot * (MAX_PARTS - 1) + part - 1 : slot;
}

uint32_t slot_parts(uint32_t slot)
{
    uint32_t parts = 1U << slot;

    for (uint32_t part = 1; part < MAX_PARTS && slot < PARTED_SLOTS; part++)
        parts |= 1U << part_bit(slot, part);
    return parts;
}

uint32_t slot_of_part(uint32_t bit)
{
    return bit < MAX_SLOTS ? bit : (bit - MAX_SLOTS) / (MAX_PARTS - 1);
}

struct use part_range(const struct shape *shape, uint32_t bit)
{
    uint32_t part = bit < MAX_SLOTS ? 0 : (bit - MAX_SLOTS) % (MAX_PARTS - 1) + 1;
    uint32_t size = shape->part_size ? shape->part_size : shape->size;
    uint32_t offset = smaller(part * size, shape->size);

    return (struct use){slot_of_part(bit), offset, .size = smaller(size, shape->size - offset)};
}

static uint32_t parts_in(const struct shape *shape, const struct use *range, bool wholly)
{
    uint32_t parts = 0;
    uint32_t end = range->offset + range->size;

    if (!shape->part_size)
        return (uint32_t)(!wholly || range->size == shape->size) << range->slot;
    for (uint32_t from = 0; from < shape->size; from += shape->part_size) {
        uint32_t to = from + shape->part_size < shape->size ? from + shape->part_size : shape->size;
        if (wholly ? range->offset <= from && end >= to : range->offset < to && end > from)
            parts |= 1U << part_bit(range->slot, from / shape->part_size);
    }
    return parts;
}

uint32_t parts_touched(const struct shape *shape, const struct use *range)
{
    return parts_in(shape, range, false);
}

struct extent extent_of(const struct shape *shape, const struct use *range)
{
    uint32_t from = shape->base + range->offset;

    return (struct extent){shape->store, from, from + range->size};
}

bool extents_overlap(struct extent a, struct extent b)
{
    return a.store && a.store == b.store && later(a.from, b.from) < smaller(a.to, b.to);
}

uint32_t parts_at(const struct shape *shape, uint32_t slot, struct extent extent, bool wholly)
{
    struct extent own = extent_of(shape, &(struct use){.size = shape->size});
    uint32_t from = later(own.from, extent.from), to = smaller(own.to, extent.to);

    if (!extents_overlap(own, extent))
        return 0;
    return parts_in(shape, &(struct use){slot, from - own.from, .size = to - from}, wholly);
}

struct mix_job step_job(const struct step *step)
{
    struct mix_job job = {.salt = step->salt, .blocks = step->blocks, .dawdle_us = step->dawdle_us};

    for (uint32_t i = 0; i < step->uses && !step->use[i].hidden; i++) {
        job.read[i] = step->use[i].reads ? step->use[i].size : 0;
        job.write[i] = step->use[i].writes ? step->use[i].size - step->use[i].spared : 0;
    }
    return job;
}

uint32_t step_spans(const struct step *step, struct evgpu_span spans[MAX_SPANS])
{
    const struct use *use = step->use;
    uint32_t count = step->kind == STEP_COPY ? 1 : step->rows;
    struct rng rng = {step->salt};

    for (uint32_t i = 0; i < count; i++)
        spans[i] = (struct evgpu_span){use[0].offset + i * step->pitch[0],
                                       use[1].offset + i * step->pitch[1], use->size};
    for (uint32_t i = 0; i < count && step->kind == STEP_LIST; i++) {
        struct evgpu_span span = spans[i];
        uint32_t other = step->salt % 2 ? below(&rng, i + 1) : i;

        if (one_in(&rng, 4))
            span.size = 1 + below(&rng, use->size);
        spans[i] = spans[other];
        spans[other] = span;
    }
    return count;
}

static void add_use(struct step *step, const struct shape *shapes, const struct use *use)
{
    struct footprint *footprint = &step->footprint;
    const struct shape *shape = &shapes[use->slot];
    uint32_t parts = parts_touched(shape, use);

    if (use->reads)
        footprint->reads |= use->group ? shape->group[use->group - 1].members : parts;
    if (!use->writes || (step->kind == STEP_LAUNCH && !step->blocks))
        return;
    *(step->kind == STEP_DISCARD ? &footprint->discards : &footprint->writes) |= parts;
    footprint->mends |= parts_in(shape, use, true);
    /* A kernel or a function runs even if its range is empty, and so has its memory cleared. */
    if (step->kind != STEP_DISCARD &&
        (use->size || (step->kind >= STEP_LAUNCH && step->kind <= STEP_ENQUEUE)))
        footprint->stores |= parts;
}

static void add_spans(struct step *step, const struct shape *shapes)
{
    struct evgpu_span spans[MAX_SPANS];
    uint32_t count = step_spans(step, spans);
    uint32_t to = step->use[0].slot;
    uint32_t from = step->use[1].slot;

    if (count == 0) /* like an empty copy */
        spans[count++] = (struct evgpu_span){0};
    for (const struct evgpu_span *at = spans; at < spans + count; at++) {
        add_use(step, shapes, &(struct use){to, at->dst_offset, at->size, .writes = true});
        add_use(step, shapes, &(struct use){from, at->src_offset, at->size, .reads = true});
        step->unreadable |=
            at->size && at->src_offset + at->size > shapes[from].size - shapes[from].missing;
    }
}

void trace_step(struct step *step, const struct shape *shapes)
{
    if (step->kind == STEP_GRAPH) {
        step->footprint = chain_footprint(&step->graph->chain);
        step->fails = first_to_fail(&step->graph->chain);
    }
    if (is_copy(step))
        add_spans(step, shapes);
    else
        for (const struct use *use = step->use; use < step->use + step->uses; use++)
            add_use(step, shapes, use);
}

const struct step *first_to_fail(const struct chain *chain)
{
    for (const struct step *step = chain->step; step < chain->step + chain->count; step++)
        if (step->fails)
            return step;
    return NULL;
}

struct footprint chain_footprint(const struct chain *chain)
{
    const uint32_t shared = ~(uint32_t)SCRATCH_PARTS;
    struct footprint all = {0};

    for (const struct step *step = chain->step; step < chain->step + chain->count; step++) {
        all.reads |= step->footprint.reads & shared & ~all.mends;
        all.writes |= step->footprint.writes & shared;
        all.discards |= step->footprint.discards & shared;
        all.mends |= step->footprint.mends & shared;
    }
    return all;
}
