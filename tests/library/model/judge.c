/* Takes the reference through a round's journal, and keeps track of what each slot holds. */
#include "reference.h"

#include <stdlib.h>
#include <string.h>

struct reference *reference_new(uint32_t max_size)
{
    struct reference *reference = memset(allocate(sizeof *reference), 0, sizeof *reference);

    for (struct image *at = reference->image; at < reference->image + IMAGES; at++)
        *at =
            (struct image){allocate(max_size), allocate(max_size), .untouched = allocate(max_size)};
    begin_marks(reference);
    return reference;
}

void reference_free(struct reference *reference)
{
    for (struct image *at = reference->image; at < reference->image + IMAGES; at++) {
        free(at->bytes);
        free(at->known);
        free(at->untouched);
    }
    free(reference);
}

static uint32_t all_parts(const struct reference *reference, uint32_t slot)
{
    return parts_of(reference,
                    &(struct use){.slot = slot, .size = reference->slot[slot].shape.size});
}

/* After any change to a shared slot's shape. */
static void find_overlaps(struct reference *reference)
{
    for (uint32_t bit = 0; bit < ALL_PARTS; bit++) {
        const struct shape *shape = &reference->slot[slot_of_part(bit)].shape;
        struct use range = part_range(shape, bit);
        struct extent extent = extent_of(shape, &range);

        reference->overlapping[bit] = reference->inside[bit] = 0;
        for (uint32_t slot = 0; slot < MAX_SHARED; slot++) {
            const struct shape *other = &reference->slot[slot].shape;

            reference->overlapping[bit] |= parts_at(other, slot, extent, false);
            reference->inside[bit] |= parts_at(other, slot, extent, true);
        }
    }
}

/* The library forgets a wrap's marks along with the wrap, but its memory may be wrapped again. */
static void vacate(struct world *world, uint32_t slot)
{
    struct reference *reference = world->reference;

    if (reference->slot[slot].shape.store)
        distrust(reference, find_doubts(world).maybe & slot_parts(slot));
    reference->slot[slot] = (struct contents){0};
    forget_times(reference, slot);
}

static void judge_chain(struct entry *entry)
{
    struct world *world = entry->world;
    struct reference *reference = world->reference;
    const struct chain *chain = &entry->chain;
    struct evidence seen = gather_evidence(entry);

    for (uint32_t i = 0; i < chain->scratches; i++) {
        renew(reference, MAX_SHARED + i, &chain->scratch[i], 0);
        forget_times(reference, MAX_SHARED + i);
    }
    judge_time(entry, &seen);
    replay_chain(entry, &seen, find_doubts(world));
    seen.misread = chain->peeked && entry->status == 0 && misread(entry, &chain->peek);
    judge_marks(entry, &seen);

    uint32_t spoiled = find_doubts(world).maybe;

    for (uint32_t slot = 0; slot < MAX_SHARED; slot++)
        if (reference->slot[slot].image && spoiled & slot_parts(slot))
            reference->slot[slot].image->was_spoiled = true;
    if (chain->adopt != NONE) {
        vacate(world, chain->adopt);
        reference->slot[chain->adopt] = reference->slot[MAX_SHARED];
        reference->slot[MAX_SHARED].image = NULL;
        reference->written_at[chain->adopt] = reference->written_at[MAX_SHARED];
        reference->read_at[chain->adopt] = reference->read_at[MAX_SHARED];
        reference->surely_unwritten &= ~slot_parts(chain->adopt);
        reference->maybe_unwritten |= slot_parts(chain->adopt);
        adopt_marks(reference, chain->adopt);
        find_overlaps(reference);
    }
    mend_marks(reference, SCRATCH_PARTS);
}

static void judge_probe(struct entry *entry)
{
    REQUIRE(entry->world, entry, entry->status || !misread(entry, &entry->range),
            "it held the wrong data");
    judge_status(entry, entry->parts);
}

static void judge_new_buffer(struct entry *entry)
{
    struct reference *reference = entry->world->reference;

    vacate(entry->world, entry->slot);
    renew(reference, entry->slot, &entry->shape, entry->salt);
    if (entry->kind == ENTRY_IMPORT)
        copy_contents(reference, entry->slot, entry->range.slot);
    mend_marks(reference, slot_parts(entry->slot));
    find_overlaps(reference);
}

/* Whether it starts out spoiled depends on when earlier writes fail. If it is sound, its bytes are
 * checked as any others are. */
static void judge_new_wrap(struct entry *entry)
{
    struct reference *reference = entry->world->reference;
    struct image *image = reference->slot[entry->range.slot].image;

    for (uint32_t slot = 0; slot < MAX_SHARED; slot++)
        if (slot == entry->slot || entry->vacant >> slot & 1) {
            vacate(entry->world, slot);
            mend_marks(reference, slot_parts(slot));
        }
    reference->slot[entry->slot] = (struct contents){entry->shape, image};
    if (image->was_spoiled)
        doubt_marks(reference, all_parts(reference, entry->slot));
    find_overlaps(reference);
}

static void judge_mend(struct entry *entry)
{
    struct reference *reference = entry->world->reference;
    const struct shape *shape = &reference->slot[entry->slot].shape;
    uint32_t parts = slot_parts(entry->slot);
    struct extent extent = extent_of(shape, &(struct use){.size = shape->size});

    if (entry->shape.blank)
        distrust(reference, find_doubts(entry->world).maybe & parts);
    else
        refill(reference, entry->slot, entry->salt);
    for (uint32_t slot = 0; slot < MAX_SHARED; slot++)
        parts |= parts_at(&reference->slot[slot].shape, slot, extent, true);
    mend_marks(reference, parts);
}

static void judge_group_mend(struct entry *entry)
{
    struct reference *reference = entry->world->reference;

    distrust(reference, find_doubts(entry->world).maybe & entry->parts);
    mend_marks(reference, widen(reference->inside, entry->parts));
}

static void spread(uint32_t *set, uint32_t slot)
{
    *set = *set >> slot & 1 ? *set | slot_parts(slot) : *set & ~slot_parts(slot);
}

/* Each part starts as spoiled, and as written, as the buffer was. */
static void judge_partition(struct entry *entry)
{
    struct reference *reference = entry->world->reference;

    reference->slot[entry->slot].shape = entry->shape;
    spread(&reference->surely_unwritten, entry->slot);
    spread(&reference->maybe_unwritten, entry->slot);
    spread_marks(reference, all_parts(reference, entry->slot));
    find_overlaps(reference);
}

static void judge_refusal(struct entry *entry)
{
    for (uint32_t i = 0; i < entry->chain.count; i++)
        REQUIRE(entry->world, entry, !ran(&entry->chain.step[i]), "step %u of a refused chain ran",
                i);
}

void judge_journal(struct world *world)
{
    static void (*const judges[ENTRY_KINDS])(struct entry * entry) = {
        [ENTRY_CHAIN] = judge_chain,           [ENTRY_REFUSED] = judge_refusal,
        [ENTRY_BUFFER] = judge_new_buffer,     [ENTRY_MEND] = judge_mend,
        [ENTRY_IMPORT] = judge_new_buffer,     [ENTRY_WRAP] = judge_new_wrap,
        [ENTRY_PROBE] = judge_probe,           [ENTRY_PARTITION] = judge_partition,
        [ENTRY_MEND_GROUP] = judge_group_mend, [ENTRY_ADDRESS] = judge_address};

    for (struct entry *entry = world->journal; entry < world->journal + world->entries; entry++)
        if (judges[entry->kind])
            judges[entry->kind](entry);
}
