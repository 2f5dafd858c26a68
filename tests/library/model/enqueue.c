/* Enqueues, in chains and in graphs, and the reasons that failing functions give. An enqueue is a
 * fill: through the driver on CUDA, and by itself on the CPU. The functions run on the library's
 * threads. */
#include "world.h"

#include <evgpu/cuda_interop.h>

#include <string.h>

#define FALSE_ALARM "a reason for no failure"

enum { REASON_SIZE = 32 };

static bool gives_reason(const struct step *step)
{
    return step->kind != STEP_ASYNC && step->salt % 2;
}

static const char *reason_of(const struct step *step, char reason[REASON_SIZE])
{
    snprintf(reason, REASON_SIZE, "salt %u.", step->salt);
    return reason;
}

int function_result(const struct step *step)
{
    char reason[REASON_SIZE];

    if (step->fails)
        return gives_reason(step) ? evgpu_fail(STEP_FAILURE, reason_of(step, reason))
                                  : STEP_FAILURE;
    if (step->salt % 8 == 0)
        evgpu_fail(STEP_FAILURE, FALSE_ALARM);
    return 0;
}

void check_sentence(const struct entry *entry)
{
    const struct world *world = entry->world;
    const char *sentence = evgpu_last_error(world->gpu);
    const struct step *failed = entry->status == STEP_FAILURE ? first_to_fail(&entry->chain) : NULL;
    char reason[REASON_SIZE];

    if (world->episode->faulty)
        return;
    if (failed && failed->graph)
        failed = first_to_fail(&failed->graph->chain);
    REQUIRE(world, entry,
            !failed || (gives_reason(failed) ? strstr(sentence, reason_of(failed, reason)) != NULL
                                             : !strstr(sentence, FALSE_ALARM)),
            "its sentence does not have its own function's reason: %s", sentence);
    REQUIRE(world, entry,
            entry->status != EVGPU_EDEPEND || !world->config.labels || strstr(sentence, LABEL),
            "its sentence does not name the buffer: %s", sentence);
}

/* ---- The functions ---- */

static bool is_recorded(const struct step *step)
{
    return step->entry->kind == ENTRY_GRAPH;
}

static uint32_t bytes_to_fill(const struct step *step)
{
    return step->use->size - step->use->spared;
}

static bool refuses_capture(const struct step *step)
{
    return step->salt % 5 == 0;
}

static bool can_be_captured(const struct chain *recorded)
{
    for (const struct step *step = recorded->step; step < recorded->step + recorded->count; step++)
        if (step->kind == STEP_ENQUEUE &&
            (step->fails || refuses_capture(step) || !bytes_to_fill(step)))
            return false;
    return true;
}

static void note_call(struct step *step)
{
    struct entry *entry = step->entry;

    step->witness[0].runs++;
    step->witness[0].end = MIX_TICK(&entry->world->clock);
    REQUIRE(entry->world, entry,
            !is_recorded(step) || atomic_load_explicit(&entry->open_runs, memory_order_relaxed),
            "its function was called after the done of every run");
}

static int enqueue_on_cpu(void *const *args, void *arg)
{
    struct step *step = arg;

    step->witness[0].start = MIX_TICK(&step->entry->world->clock);
    if (bytes_to_fill(step))
        memset(args[0], (uint8_t)step->salt, bytes_to_fill(step));
    note_call(step);
    return function_result(step);
}

static int enqueue_on_cuda(struct CUstream_st *stream, void *const *args, void *arg)
{
    struct step *step = arg;
    struct world *world = step->entry->world;
    int status = driver_fill(args[0], (uint8_t)step->salt, bytes_to_fill(step), stream);

    note_call(step);
    if (!driver_is_capturing(stream)) {
        REQUIRE(world, step->entry,
                step->witness[0].runs == 1 || !can_be_captured(&step->entry->chain) ||
                    world->episode->faulty,
                "its function was called after the first run, and not for a capture");
        return status && !step->fails ? status : function_result(step);
    }
    REQUIRE(world, step->entry, is_recorded(step) && step->witness[0].runs > 1 && !step->captured,
            "a capture came too soon, or a second time");
    step->captured = true;
    __atomic_fetch_add(&world->tally->captures, 1, __ATOMIC_RELAXED);
    return refuses_capture(step) ? evgpu_fail(STEP_FAILURE, FALSE_ALARM) : status;
}

void add_enqueue(struct evgpu_chain *chain, struct step *step, const struct evgpu_arg *args,
                 size_t count)
{
    const struct entry *entry = step->entry;

    if (entry->world->config.backend[entry->chain.device] == BACKEND_CUDA && step->salt % 3 == 0)
        evgpu_cuda_enqueue(chain, args, count, enqueue_on_cuda, step);
    else
        evgpu_enqueue(chain, args, count, enqueue_on_cuda, enqueue_on_cpu, step);
}

void count_open_runs(const struct chain *chain, int change)
{
    for (const struct step *step = chain->step; step < chain->step + chain->count; step++)
        if (step->graph)
            atomic_fetch_add_explicit(&step->graph->open_runs, change, memory_order_relaxed);
}
