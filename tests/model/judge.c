/* The serial reference. It goes through a round's journal in order once all of it has ended.
 *
 * Data: a buffer that is not spoiled holds what it would if every step had run, so the reference
 * runs them all, and any step that did run must have seen those bytes.
 * Spoil marks: where a cancel cut a chain is the library's choice and is not always seen, so the
 * reference keeps every set of marks that fits all that was seen. One must be left.
 * Time: a step must have started after the end of everything that it had to wait for. */
#include "world.h"

#include <stdlib.h>
#include <string.h>

enum { MARK_SETS = 1 << ALL_PARTS };

struct contents {
    struct shape shape;
    unsigned char *bytes, *known;
};

struct candidates {
    uint32_t count;
    uint16_t marks[MARK_SETS]; /* each has a bit for every spoiled part */
    uint64_t listed[MARK_SETS / 64];
};

struct reference {
    struct contents slot[MAX_SLOTS + 1]; /* the last is for the scratch of graphs */
    uint32_t written_at[ALL_PARTS], read_at[ALL_PARTS];
    struct candidates candidates[2], *now, *next;
    uint32_t ended_at[MAX_DEVICES], barrier_at[MAX_DEVICES];
};

/* A chain's cut is how many of its steps, reports included, came before the first that did not
 * succeed. These are the bounds that the witnesses and the reports put on it. */
struct evidence {
    uint32_t least, most;
    uint32_t failure; /* the step that was seen to fail, or the count of steps */
    bool misread;     /* done(0) read other bytes than the reference has */
};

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

struct reference *reference_new(uint32_t max_size)
{
    struct reference *reference = memset(allocate(sizeof *reference), 0, sizeof *reference);

    for (struct contents *at = reference->slot; at <= reference->slot + MAX_SLOTS; at++) {
        at->bytes = allocate(max_size);
        at->known = allocate(max_size);
    }
    reference->now = &reference->candidates[0];
    reference->next = &reference->candidates[1];
    add_candidate(reference->now, 0);
    return reference;
}

void reference_free(struct reference *reference)
{
    for (struct contents *at = reference->slot; at <= reference->slot + MAX_SLOTS; at++) {
        free(at->bytes);
        free(at->known);
    }
    free(reference);
}

static uint32_t later(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

static uint32_t latest(const uint32_t times[ALL_PARTS], uint32_t parts)
{
    uint32_t time = 0;

    for (; parts; parts &= parts - 1)
        time = later(time, times[__builtin_ctz(parts)]);
    return time;
}

static void raise_times(uint32_t times[ALL_PARTS], uint32_t parts, uint32_t time)
{
    for (; parts; parts &= parts - 1)
        times[__builtin_ctz(parts)] = later(times[__builtin_ctz(parts)], time);
}

static void forget_times(struct reference *reference, uint32_t slot)
{
    for (uint32_t parts = slot_parts(slot); parts; parts &= parts - 1)
        reference->written_at[__builtin_ctz(parts)] = reference->read_at[__builtin_ctz(parts)] = 0;
}

static uint32_t parts_of(const struct reference *reference, const struct use *range)
{
    return parts_touched(&reference->slot[range->slot].shape, range);
}

static bool is_known(const struct contents *contents, uint32_t offset, uint32_t size)
{
    return !memchr(contents->known + offset, false, size);
}

static bool ran(const struct step *step)
{
    return step->watched && step->witness[0].runs;
}

static bool was_interrupted(const struct entry *entry)
{
    if (entry->chain.silent)
        return entry->cancelled_at || entry->timed || entry->world->closed;
    return interrupted(entry->status);
}

/* Nothing waits for what a lost device was still running, so such a step may see anything. */
static bool was_abandoned(const struct entry *entry)
{
    return (entry->status || entry->chain.silent) && any_device_lost(entry->world);
}

/* ---- Data ---- */

static void renew(struct contents *contents, const struct shape *shape, uint32_t salt)
{
    contents->shape = *shape;
    if (!shape->blank)
        pattern(contents->bytes, shape->size, salt);
    memset(contents->known, !shape->blank, shape->size);
}

static void swap(struct contents *a, struct contents *b)
{
    struct contents old = *a;

    *a = *b;
    *b = old;
}

static void replay_mix(struct entry *entry, const struct step *step)
{
    struct contents *slot = entry->world->reference->slot;
    struct mix_job job = step_job(step);
    mix_bytes buffer[MIX_BUFFERS] = {0};
    const struct use *end = step->use;
    bool known = true;

    for (; end < step->use + step->uses && !end->hidden; end++) {
        buffer[end - step->use] = slot[end->slot].bytes + end->offset;
        known &= !end->reads || is_known(&slot[end->slot], end->offset, end->size);
    }
    for (uint32_t block = 0; block < step->blocks; block++) {
        uint32_t expected = mix_block(&job, buffer, block);
        REQUIRE(entry->world, entry,
                !known || !step->witness[block].runs || was_abandoned(entry) ||
                    step->witness[block].digest == expected,
                "step %td saw the wrong data", step - entry->chain.step);
    }
    entry->world->tally->inputs_checked += known && ran(step) && step->uses;
    for (const struct use *use = step->use; use < end; use++)
        if (use->writes && step->blocks)
            memset(slot[use->slot].known + use->offset, known, use->size);
}

static void replay_step(struct entry *entry, const struct step *step)
{
    struct contents *slot = entry->world->reference->slot;
    const struct use *use = step->use;
    struct contents *to = &slot[use[0].slot];
    struct contents *from = &slot[use[1].slot];

    if (is_copy(step)) {
        struct evgpu_span spans[MAX_SPANS];

        for (uint32_t i = step_spans(step, spans); i-- > 0;) {
            const struct evgpu_span *at = &spans[i];
            memcpy(to->bytes + at->dst_offset, from->bytes + at->src_offset, at->size);
            memcpy(to->known + at->dst_offset, from->known + at->src_offset, at->size);
        }
    } else if (step->kind == STEP_FILL || step->kind == STEP_ENQUEUE) {
        memset(to->bytes + use->offset, (uint8_t)step->salt, use->size);
        memset(to->known + use->offset, true, use->size);
    } else if (step->kind == STEP_DISCARD) {
        memset(to->known, false, use->size);
    } else {
        replay_mix(entry, step);
    }
}

/* A graph is the plain chain that was recorded, with a scratch buffer that is new each time. */
static void replay_graph(struct entry *entry, const struct chain *recorded)
{
    struct contents *slot = entry->world->reference->slot;

    swap(&slot[MAX_SHARED], &slot[MAX_SLOTS]);
    if (recorded->scratches)
        renew(&slot[MAX_SHARED], recorded->scratch, 0);
    for (uint32_t i = 0; i < recorded->count; i++)
        replay_step(entry, &recorded->step[i]);
    swap(&slot[MAX_SHARED], &slot[MAX_SLOTS]);
}

/* Whether the loop's own reading of a range differs from the reference. */
static bool misread(struct entry *entry, const struct use *range)
{
    struct contents *contents = &entry->world->reference->slot[range->slot];

    if (!range->reads || !is_known(contents, range->offset, range->size))
        return false;
    entry->world->tally->reads_checked++;
    return entry->digest != digest(contents->bytes + range->offset, range->size);
}

/* ---- Spoil marks ---- */

static struct evidence gather_evidence(struct entry *entry)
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

static uint32_t spoil_from(const struct chain *chain, uint32_t cut, uint32_t marks)
{
    for (const struct step *step = chain->step + cut; step < chain->step + chain->count; step++)
        marks |= step->footprint.writes | step->footprint.discards;
    return marks;
}

/* What the step would end with if nothing cancelled it. */
static int outcome(const struct step *step, uint32_t marks)
{
    if (marks & step->footprint.reads)
        return EVGPU_EDEPEND;
    return step->fails ? STEP_FAILURE : step->unreadable ? EVGPU_EIO : 0;
}

static uint32_t without_scratch(const struct chain *chain, uint32_t marks)
{
    if (chain->adopt != NONE)
        marks = (marks & ~slot_parts(chain->adopt)) | (marks >> MAX_SHARED & 1) << chain->adopt;
    return marks & ~(((1U << MAX_SCRATCH) - 1) << MAX_SHARED);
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
                       (status != STEP_FAILURE || seen->failure == cut);
        bool fits = cut >= seen->least && (seen->failure != cut || status != EVGPU_EDEPEND) &&
                    (!seen->misread || marks & parts_of(reference, &chain->peek));

        if (fits && (natural || was_interrupted(entry)))
            add_candidate(reference->next, without_scratch(chain, spoil_from(chain, cut, marks)));
        if (last || status)
            return;
        marks &= ~step->footprint.mends;
    }
}

static void judge_marks(struct entry *entry, const struct evidence *seen)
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

/* ---- Time ---- */

static void judge_report(const struct entry *entry, const struct step *step, uint32_t ended_at)
{
    const struct chain *chain = &entry->chain;
    const struct world *world = entry->world;
    uint32_t at = step->witness[0].start;
    ptrdiff_t index = step - chain->step;
    bool last = step->kind == STEP_RELEASE;
    bool early = step->kind == STEP_NOTIFY && step->status && was_interrupted(entry);

    for (const struct step *next = step; next < chain->step + chain->count; next++)
        last &= !is_work(next);
    REQUIRE(world, entry, at > ended_at || early,
            "step %td reported before the steps so far had ended", index);
    if (chain->silent)
        return;
    if (last)
        REQUIRE(world, entry, at > entry->done_at, "the last release, %td, preceded done", index);
    else if (step->kind == STEP_NOTIFY || !was_interrupted(entry))
        REQUIRE(world, entry, at < entry->done_at, "step %td reported after done", index);
    REQUIRE(world, entry, !step->status || step->status == entry->status || was_interrupted(entry),
            "step %td reported another failure than done did", index);
}

/* Returns the earliest that the step can have ended, if it ran. */
static uint32_t judge_step_time(const struct entry *entry, const struct step *step, uint32_t floor)
{
    const struct reference *reference = entry->world->reference;
    const struct footprint *footprint = &step->footprint;
    bool may_outlast_done = step->kind == STEP_LAUNCH || entry->chain.silent ||
                            (step->kind == STEP_ASYNC && was_interrupted(entry));

    floor = later(floor, latest(reference->written_at, footprint->reads | footprint->writes));
    floor = later(floor, latest(reference->read_at, footprint->writes));
    uint32_t end = floor;
    for (const struct mix_witness *at = step->witness; at < step->witness + MIX_BLOCKS; at++) {
        REQUIRE(entry->world, entry, !at->start || at->start > floor,
                "step %td started before %u, which it had to wait for", step - entry->chain.step,
                floor);
        REQUIRE(entry->world, entry, may_outlast_done || at->end < entry->done_at,
                "the function of step %td was running after done", step - entry->chain.step);
        end = later(end, at->end);
    }
    return end;
}

/* The buffer may have other memory from the submit on, however the chain ends. */
static void note_discard(struct reference *reference, const struct step *step)
{
    const struct shape *shape = &reference->slot[step->use[0].slot].shape;

    if (step->kind == STEP_DISCARD && shape->memory == MEMORY_DEVICE && !shape->part_size)
        forget_times(reference, step->use[0].slot);
}

static void judge_time(const struct entry *entry, const struct evidence *seen)
{
    struct reference *reference = entry->world->reference;
    const struct chain *chain = &entry->chain;
    uint32_t floor = reference->barrier_at[chain->device];
    uint32_t end = 0;

    if (chain->flags & EVGPU_CHAIN_AFTER_ALL)
        floor = reference->ended_at[chain->device];
    for (uint32_t i = 0; i < chain->count; i++) {
        const struct step *step = &chain->step[i];

        if (step->kind == STEP_NOTIFY || step->kind == STEP_RELEASE) {
            judge_report(entry, step, end);
        } else if (is_work(step) && (i < seen->least || (ran(step) && step->fails))) {
            floor = end = judge_step_time(entry, step, floor);
            raise_times(reference->read_at, step->footprint.reads, end);
            raise_times(reference->written_at, step->footprint.writes, end);
        }
        note_discard(reference, step);
    }
    REQUIRE(entry->world, entry, chain->silent || entry->done_at > end || was_interrupted(entry),
            "done came before the steps had ended");
    reference->ended_at[chain->device] = later(reference->ended_at[chain->device], end);
    if (chain->flags & EVGPU_CHAIN_BEFORE_ALL)
        reference->barrier_at[chain->device] = later(reference->barrier_at[chain->device], end);
    if (chain->peeked && entry->status == 0)
        raise_times(reference->read_at, parts_of(reference, &chain->peek), entry->done_at);
}

/* ---- The journal ---- */

static void judge_chain(struct entry *entry)
{
    struct reference *reference = entry->world->reference;
    struct contents *slot = reference->slot;
    const struct chain *chain = &entry->chain;
    struct evidence seen = gather_evidence(entry);

    for (uint32_t i = 0; i < chain->scratches; i++) {
        renew(&slot[MAX_SHARED + i], &chain->scratch[i], 0);
        forget_times(reference, MAX_SHARED + i);
    }
    if (!was_abandoned(entry))
        judge_time(entry, &seen);
    else
        for (uint32_t i = 0; i < chain->count; i++)
            note_discard(reference, &chain->step[i]);
    for (const struct step *step = chain->step; step < chain->step + chain->count; step++)
        if (step->kind == STEP_GRAPH)
            replay_graph(entry, &step->graph->chain);
        else if (is_work(step))
            replay_step(entry, step);
    seen.misread = chain->peeked && entry->status == 0 && misread(entry, &chain->peek);
    judge_marks(entry, &seen);
    if (chain->adopt != NONE) {
        swap(&slot[chain->adopt], &slot[MAX_SHARED]);
        forget_times(reference, chain->adopt);
        reference->written_at[chain->adopt] = reference->written_at[MAX_SHARED];
        reference->read_at[chain->adopt] = reference->read_at[MAX_SHARED];
    }
}

static void judge_probe(struct entry *entry)
{
    struct world *world = entry->world;
    struct reference *reference = world->reference;
    uint32_t parts = parts_of(reference, &entry->range);

    REQUIRE(world, entry, entry->status || !misread(entry, &entry->range),
            "it held the wrong data");
    if (world->episode->faulty)
        return;
    for (uint32_t i = 0; i < reference->now->count; i++)
        if (entry->status == (reference->now->marks[i] & parts ? EVGPU_EDEPEND : 0))
            add_candidate(reference->next, reference->now->marks[i]);
    REQUIRE(world, entry, reference->next->count, "no serial run gives the buffer this status");
    advance_candidates(reference);
}

static void judge_refill(struct entry *entry)
{
    struct reference *reference = entry->world->reference;
    struct contents *contents = &reference->slot[entry->slot];

    renew(contents, &entry->shape, entry->salt);
    forget_times(reference, entry->slot);
    if (entry->kind == ENTRY_IMPORT) {
        memcpy(contents->bytes, reference->slot[entry->range.slot].bytes, entry->shape.size);
        memcpy(contents->known, reference->slot[entry->range.slot].known, entry->shape.size);
    }
    for (uint32_t i = 0; i < reference->now->count; i++)
        add_candidate(reference->next, reference->now->marks[i] & ~slot_parts(entry->slot));
    advance_candidates(reference);
}

/* Each part starts as spoiled as the buffer was. */
static void judge_partition(struct entry *entry)
{
    struct reference *reference = entry->world->reference;

    reference->slot[entry->slot].shape = entry->shape;
    uint32_t parts =
        parts_of(reference, &(struct use){.slot = entry->slot, .size = entry->shape.size});
    for (uint32_t i = 0; i < reference->now->count; i++) {
        uint32_t marks = reference->now->marks[i];
        add_candidate(reference->next, marks & parts ? marks | parts : marks);
    }
    advance_candidates(reference);
}

void judge_journal(struct world *world)
{
    for (struct entry *entry = world->journal; entry < world->journal + world->entries; entry++) {
        const struct chain *chain = &entry->chain;

        if (entry->kind == ENTRY_CHAIN)
            judge_chain(entry);
        else if (entry->kind == ENTRY_PROBE)
            judge_probe(entry);
        else if (entry->kind == ENTRY_PARTITION)
            judge_partition(entry);
        else if (entry->kind >= ENTRY_BUFFER && entry->kind <= ENTRY_IMPORT)
            judge_refill(entry);
        for (uint32_t i = 0; entry->kind == ENTRY_REFUSED && i < chain->count; i++)
            REQUIRE(world, entry, !ran(&chain->step[i]), "step %u of a refused chain ran", i);
    }
}
