/* The reference's spoil marks. Where a cancel cut a chain is the library's choice and is not always
 * seen, so the reference keeps every set of marks that fits all that was seen. One must be left. */
#include "reference.h"

static void add_candidate(struct candidates *list, uint32_t marks)
{
    if (list->listed[marks / 64] >> marks % 64 & 1)
        return;
    list->listed[marks / 64] |= (uint64_t)1 << marks % 64;
    list->marks[list->count++] = (uint16_t)marks;
}

static void advance_candidates(struct reference *reference)
{
    struct candidates *old = reference->now;

    reference->now = reference->next;
    reference->next = old;
    while (old->count)
        old->listed[old->marks[--old->count] / 64] = 0;
}

void begin_marks(struct reference *reference)
{
    reference->now = &reference->candidates[0];
    reference->next = &reference->candidates[1];
    add_candidate(reference->now, 0);
}

struct doubts find_doubts(const struct world *world)
{
    const struct candidates *now = world->reference->now;
    struct doubts doubts = {0, MARK_SETS - 1};

    if (world->episode->faulty)
        return (struct doubts){MARK_SETS - 1, 0};
    for (uint32_t i = 0; i < now->count; i++) {
        doubts.maybe |= now->marks[i];
        doubts.surely &= now->marks[i];
    }
    return doubts;
}

/* ---- Chains ---- */

struct evidence gather_evidence(struct entry *entry)
{
    const struct chain *chain = &entry->chain;
    struct evidence seen = {0, chain->count, chain->count, false};
    uint32_t worked = 0; /* the steps up to the last that does work */

    for (uint32_t i = 0; i < chain->count; i++) {
        const struct step *step = &chain->step[i];
        bool report = step->kind == STEP_NOTIFY || step->kind == STEP_RELEASE;

        for (uint32_t block = 0; block < step->blocks && !entry->world->episode->faulty; block++)
            REQUIRE(entry->world, entry, step->witness[block].runs == ran(step),
                    "block %u of step %u ran %u times", block, i, step->witness[block].runs);
        /* A device that is lost drops work that was queued on it. */
        if (ran(step) && !(step->kind == STEP_ENQUEUE && entry->world->episode->faulty))
            seen.least = later(seen.least, step->fails ? i : i + 1);
        if (ran(step) && step->fails)
            seen.failure = i;
        if (step->watched && (!ran(step) || step->fails) && i < seen.most)
            seen.most = i;
        if (report && step->status == 0)
            seen.least = later(seen.least, worked);
        if (report && step->status && (step->kind == STEP_RELEASE || !was_interrupted(entry)) &&
            !entry->world->episode->faulty) {
            REQUIRE(entry->world, entry, worked, "step %u reports a failure of no step", i);
            seen.most = worked - 1 < seen.most ? worked - 1 : seen.most;
        }
        worked = is_work(step) ? i + 1 : worked;
    }
    if (!chain->silent && entry->status == 0)
        seen.least = chain->count;
    return seen;
}

static uint32_t spoiled_from(const struct entry *entry, uint32_t cut)
{
    const struct chain *chain = &entry->chain;
    uint32_t parts = 0;

    for (const struct step *step = chain->step + cut; step < chain->step + chain->count; step++)
        parts |= step->footprint.writes | step->footprint.discards;
    return widen(entry->world->reference->overlapping, parts);
}

/* What the step would end with if nothing cancelled it. */
static int outcome(const struct step *step, uint32_t marks)
{
    if (marks & step->footprint.reads)
        return EVGPU_EDEPEND;
    return step->fails ? STEP_FAILURE : step->unreadable ? EVGPU_EIO : 0;
}

/* Adds every way in which the chain can have ended from these marks. */
static void follow_marks(const struct entry *entry, const struct evidence *seen, uint32_t marks)
{
    struct reference *reference = entry->world->reference;
    const struct chain *chain = &entry->chain;

    for (uint32_t cut = 0; cut <= seen->most; cut++) {
        const struct step *step = &chain->step[cut];
        bool last = cut == chain->count;
        int status = last ? 0 : outcome(step, marks);
        bool natural = (last || status) && (chain->silent || status == entry->status) &&
                       (status != STEP_FAILURE || seen->failure == cut || !step->watched);
        bool fits = cut >= seen->least && (seen->failure != cut || status != EVGPU_EDEPEND) &&
                    (!seen->misread || marks & parts_of(reference, &chain->peek));

        if (fits && (natural || was_interrupted(entry)))
            add_candidate(reference->next, marks | spoiled_from(entry, cut));
        if (last || status)
            return;
        marks &= ~widen(reference->inside, step->footprint.mends);
    }
}

void judge_marks(struct entry *entry, const struct evidence *seen)
{
    struct world *world = entry->world;
    struct reference *reference = world->reference;
    const struct chain *chain = &entry->chain;

    REQUIRE(world, entry, seen->least <= seen->most,
            "step %u is seen to have succeeded, and also to have failed or been skipped",
            seen->most);
    if (world->episode->faulty) { /* any buffer may be spoiled, unless this chain mended it */
        uint32_t marks = MARK_SETS - 1;
        for (const struct step *step = chain->step; step < chain->step + chain->count; step++)
            marks &= ~step->footprint.mends;
        REQUIRE(world, entry, !seen->misread || marks & parts_of(reference, &chain->peek),
                "done read wrong data");
        REQUIRE(world, entry,
                !entry->status || entry->status == STEP_FAILURE || entry->status == EVGPU_EDEPEND ||
                    was_interrupted(entry) || excused(world, entry->status),
                "it ended with %d", entry->status);
        return;
    }
    for (uint32_t i = 0; i < reference->now->count; i++)
        follow_marks(entry, seen, reference->now->marks[i]);
    REQUIRE(world, entry, reference->next->count,
            "no serial run ends like this%s; spoiled parts: %#x, one of %u possible sets",
            seen->misread ? " (done read the wrong data)" : "", reference->now->marks[0],
            reference->now->count);
    advance_candidates(reference);
}

/* ---- What the loop did to a buffer itself ---- */

void judge_status(struct entry *entry, uint32_t parts)
{
    struct reference *reference = entry->world->reference;

    if (entry->world->episode->faulty)
        return;
    for (uint32_t i = 0; i < reference->now->count; i++)
        if (entry->status == (reference->now->marks[i] & parts ? EVGPU_EDEPEND : 0))
            add_candidate(reference->next, reference->now->marks[i]);
    REQUIRE(entry->world, entry, reference->next->count,
            "no serial run gives the buffer this status");
    advance_candidates(reference);
}

void mend_marks(struct reference *reference, uint32_t parts)
{
    for (uint32_t i = 0; i < reference->now->count; i++)
        add_candidate(reference->next, reference->now->marks[i] & ~parts);
    advance_candidates(reference);
}

void doubt_marks(struct reference *reference, uint32_t parts)
{
    for (uint32_t i = reference->now->count; i-- > 0;)
        add_candidate(reference->now, reference->now->marks[i] | parts);
}

void spread_marks(struct reference *reference, uint32_t parts)
{
    for (uint32_t i = 0; i < reference->now->count; i++) {
        uint32_t marks = reference->now->marks[i];
        add_candidate(reference->next, marks & parts ? marks | parts : marks);
    }
    advance_candidates(reference);
}

void adopt_marks(struct reference *reference, uint32_t slot)
{
    for (uint32_t i = 0; i < reference->now->count; i++) {
        uint32_t marks = reference->now->marks[i];
        add_candidate(reference->next, (marks & ~slot_parts(slot)) | (marks >> MAX_SHARED & 1)
                                                                         << slot);
    }
    advance_candidates(reference);
}
