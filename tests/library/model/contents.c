/* The reference's bytes. A buffer that is not spoiled holds what it would if every step had run, so
 * the reference runs them all, and any step that did run must have seen those bytes.
 *
 * A spoiled buffer can be made sound without being written: by evgpu_buf_mark_valid(), or by a step
 * that declares more than it writes. Then only its untouched bytes are known, and they are zero. */
#include "reference.h"

#include <string.h>

/* What is known of whether a step ran. */
enum certainty { WAS_SKIPPED, MAY_HAVE_RUN, HAS_RUN };

/* A buffer's image, from some offset in the buffer on. */
static struct image view(const struct reference *reference, uint32_t slot, uint32_t offset)
{
    const struct contents *contents = &reference->slot[slot];
    const struct image *image = contents->image;

    offset += contents->shape.base;
    return (struct image){image->bytes + offset, image->known + offset,
                          .untouched = image->untouched + offset};
}

static bool is_free(const struct reference *reference, const struct image *image)
{
    for (const struct contents *at = reference->slot; at <= reference->slot + MAX_SLOTS; at++)
        if (at->image == image)
            return false;
    return true;
}

void refill(struct reference *reference, uint32_t slot, uint32_t salt)
{
    struct image to = view(reference, slot, 0);
    uint32_t size = reference->slot[slot].shape.size;

    pattern(to.bytes, size, salt);
    memset(to.known, true, size);
    memset(to.untouched, false, size);
}

void renew(struct reference *reference, uint32_t slot, const struct shape *shape, uint32_t salt)
{
    struct image *image = reference->image;

    reference->slot[slot].image = NULL;
    while (!is_free(reference, image))
        image++;
    reference->slot[slot] = (struct contents){*shape, image};
    image->was_spoiled = false;
    reference->surely_unwritten |= slot_parts(slot);
    reference->maybe_unwritten |= slot_parts(slot);
    if (!shape->blank) {
        refill(reference, slot, salt);
        return;
    }
    memset(image->bytes, 0, shape->size);
    memset(image->known, is_cleared(shape), shape->size);
    memset(image->untouched, is_cleared(shape), shape->size);
}

static void copy_bytes(struct image to, struct image from, size_t size)
{
    memcpy(to.bytes, from.bytes, size);
    memcpy(to.known, from.known, size);
}

void copy_contents(struct reference *reference, uint32_t to, uint32_t from)
{
    copy_bytes(view(reference, to, 0), view(reference, from, 0), reference->slot[to].shape.size);
}

void distrust(struct reference *reference, uint32_t parts)
{
    for (; parts; parts &= parts - 1) {
        uint32_t bit = (uint32_t)__builtin_ctz(parts), slot = slot_of_part(bit);
        struct use range = part_range(&reference->slot[slot].shape, bit);

        if (!range.size)
            continue;
        struct image to = view(reference, slot, range.offset);

        memset(to.bytes, 0, range.size);
        memcpy(to.known, to.untouched, range.size);
    }
}

static bool is_known(const struct reference *reference, const struct use *range)
{
    return !memchr(view(reference, range->slot, range->offset).known, false, range->size);
}

static void count_zeros(struct world *world, const struct use *range)
{
    world->tally->zeros_checked +=
        range->reads &&
        memchr(view(world->reference, range->slot, range->offset).untouched, true, range->size);
}

bool misread(struct entry *entry, const struct use *range)
{
    const struct reference *reference = entry->world->reference;

    if (!range->reads || !is_known(reference, range))
        return false;
    entry->world->tally->reads_checked++;
    count_zeros(entry->world, range);
    return entry->digest != digest(view(reference, range->slot, range->offset).bytes, range->size);
}

void judge_address(struct entry *entry)
{
    struct reference *reference = entry->world->reference;
    uint32_t parts = parts_of(reference, &(struct use){entry->slot, .size = entry->shape.size});

    if (from_pool(&entry->shape) && !entry->shape.frozen)
        REQUIRE(entry->world, entry,
                entry->status ? reference->maybe_unwritten & parts
                              : !(reference->surely_unwritten & parts),
                "it has %sbeen written, and its address gave %d", entry->status ? "" : "not ",
                entry->status);
    reference->slot[entry->slot].shape.exposed = entry->status == 0;
}

/* ---- Steps ---- */

/* Even a discard that is skipped may have given its buffer other memory. */
static void note_writes(struct reference *reference, const struct footprint *footprint,
                        enum certainty certainty)
{
    if (certainty != WAS_SKIPPED)
        reference->surely_unwritten &= ~footprint->stores;
    reference->maybe_unwritten |= footprint->discards;
    if (certainty != HAS_RUN)
        return;
    reference->surely_unwritten |= footprint->discards;
    reference->maybe_unwritten &= ~footprint->stores;
}

static void touch(struct image to, size_t size, enum certainty certainty)
{
    if (certainty != WAS_SKIPPED)
        memset(to.untouched, false, size);
}

static void replay_mix(struct entry *entry, const struct step *step, enum certainty certainty)
{
    struct world *world = entry->world;
    struct mix_job job = step_job(step);
    mix_bytes buffer[MIX_BUFFERS] = {0};
    const struct use *end = step->use;
    bool known = true;

    for (; end < step->use + step->uses && !end->hidden; end++) {
        buffer[end - step->use] = view(world->reference, end->slot, end->offset).bytes;
        known &= !end->reads || is_known(world->reference, end);
    }
    for (uint32_t block = 0; block < step->blocks; block++) {
        uint32_t expected = mix_block(&job, buffer, block);
        REQUIRE(world, entry,
                !known || !step->witness[block].runs || was_abandoned(entry) ||
                    step->witness[block].digest == expected,
                "step %td saw the wrong data", step - entry->chain.step);
    }
    world->tally->inputs_checked += known && ran(step) && step->uses;
    for (const struct use *use = step->use; use < end && step->blocks; use++) {
        struct image to = view(world->reference, use->slot, use->offset);

        if (known && ran(step))
            count_zeros(world, use);
        memset(to.known, known, job.write[use - step->use]);
        touch(to, job.write[use - step->use], certainty);
    }
}

static void replay_copy(struct reference *reference, const struct step *step,
                        enum certainty certainty)
{
    struct evgpu_span spans[MAX_SPANS];

    for (uint32_t i = step_spans(step, spans); i-- > 0;) {
        struct image to = view(reference, step->use[0].slot, spans[i].dst_offset);

        copy_bytes(to, view(reference, step->use[1].slot, spans[i].src_offset), spans[i].size);
        touch(to, spans[i].size, certainty);
    }
}

/* A wrap keeps its bytes. */
static void replay_discard(struct reference *reference, const struct use *use,
                           enum certainty certainty)
{
    const struct shape *shape = &reference->slot[use->slot].shape;
    struct image to = view(reference, use->slot, use->offset);

    if (!from_pool(shape))
        return;
    memset(to.bytes, 0, use->size);
    memset(to.known, is_cleared(shape), use->size);
    if (certainty == HAS_RUN)
        memset(to.untouched, is_cleared(shape), use->size);
}

static void replay_step(struct entry *entry, const struct step *step, enum certainty certainty)
{
    struct reference *reference = entry->world->reference;
    const struct use *use = step->use;

    note_writes(reference, &step->footprint, certainty);
    if (is_copy(step)) {
        replay_copy(reference, step, certainty);
    } else if (step->kind == STEP_FILL || step->kind == STEP_ENQUEUE) {
        struct image to = view(reference, use->slot, use->offset);

        memset(to.bytes, (uint8_t)step->salt, use->size - use->spared);
        memset(to.known, true, use->size - use->spared);
        touch(to, use->size - use->spared, certainty);
    } else if (step->kind == STEP_DISCARD) {
        replay_discard(reference, use, certainty);
    } else {
        replay_mix(entry, step, certainty);
    }
}

/* A graph is the plain chain that was recorded, with a scratch buffer that is new each time. */
static void replay_graph(struct entry *entry, const struct step *run, enum certainty certainty)
{
    struct reference *reference = entry->world->reference;
    const struct chain *recorded = &run->graph->chain;

    reference->slot[MAX_SLOTS] = reference->slot[MAX_SHARED];
    if (recorded->scratches)
        renew(reference, MAX_SHARED, recorded->scratch, 0);
    for (uint32_t i = 0; i < recorded->count; i++)
        replay_step(entry, &recorded->step[i], certainty);
    reference->slot[MAX_SHARED] = reference->slot[MAX_SLOTS];
    reference->slot[MAX_SLOTS].image = NULL;
    /* Nothing says whether a hidden write, or the recorded steps, count as the last. */
    reference->surely_unwritten &= ~(run->footprint.stores | SCRATCH_PARTS);
    reference->maybe_unwritten |= SCRATCH_PARTS;
}

void replay_chain(struct entry *entry, const struct evidence *seen, struct doubts doubts)
{
    struct reference *reference = entry->world->reference;
    bool skipped = false;

    for (uint32_t i = 0; i < entry->chain.count; i++) {
        const struct step *step = &entry->chain.step[i];
        const struct footprint *footprint = &step->footprint;

        skipped |= !was_abandoned(entry) && (i > seen->most || (step->watched && !ran(step)) ||
                                             doubts.surely & footprint->reads);
        enum certainty certainty = skipped ? WAS_SKIPPED : i < seen->least ? HAS_RUN : MAY_HAVE_RUN;

        if (!is_copy(step) && step->kind != STEP_FILL)
            distrust(reference, doubts.maybe & footprint->mends & ~footprint->reads);
        if (step->kind == STEP_GRAPH)
            replay_graph(entry, step, certainty);
        else if (is_work(step))
            replay_step(entry, step, certainty);
        doubts.maybe &= ~footprint->mends;
        doubts.surely &= ~widen(reference->inside, footprint->mends);
    }
}
