/* The reference's times: a step must have started after the end of everything that it had to wait
 * for, and each callback must have come in its turn. */
#include "reference.h"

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

void forget_times(struct reference *reference, uint32_t slot)
{
    for (uint32_t parts = slot_parts(slot); parts; parts &= parts - 1)
        reference->written_at[__builtin_ctz(parts)] = reference->read_at[__builtin_ctz(parts)] = 0;
}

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
    uint32_t reads = widen(reference->overlapping, footprint->reads);
    uint32_t writes = widen(reference->overlapping, footprint->writes);

    floor = later(floor, latest(reference->written_at, reads | writes));
    floor = later(floor, latest(reference->read_at, writes));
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

    if (step->kind == STEP_DISCARD && shape->memory == MEMORY_DEVICE && !shape->part_size &&
        !shape->exposed)
        forget_times(reference, step->use[0].slot);
}

void judge_time(const struct entry *entry, const struct evidence *seen)
{
    struct reference *reference = entry->world->reference;
    const struct chain *chain = &entry->chain;
    uint32_t floor = reference->barrier_at[chain->device];
    uint32_t end = 0;

    if (was_abandoned(entry)) {
        for (uint32_t i = 0; i < chain->count; i++)
            note_discard(reference, &chain->step[i]);
        return;
    }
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
