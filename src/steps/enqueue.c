/* evgpu_enqueue() and evgpu_cuda_enqueue(): a function of the caller's, as a step on a stream. */
#include "steps/enqueue.h"

#include "sched/failure.h"
#include "steps/args.h"

bool evg_expect_calls(const struct step_title *title)
{
    struct evgpu_device *dev = title->chain->dev;

    /* The chain needs extras, for its link in schedule.lingering. */
    return evg_chain_extras(title->chain) &&
           (forked(&device_loop(dev)->fork) || engine_expect_calls(&dev->engine) == 0 ||
            evg_mistake(title, EVGPU_ENOMEM, "cannot start the thread that calls it"));
}

bool evg_call_board(struct step *step, struct evgpu_stream *stream)
{
    if (!step_calls_in_turn(step))
        return true;
    stream->last_call = stream->handed + 1;

    struct call_data *call = &point_data(stream->timeline, stream->last_call)->call;

    call->slow = step_calls_slowly(step);
    step->dev->streams.slow_calls += call->slow;
    return true;
}

int evg_call_alight(struct step *step)
{
    struct call_data *call = &point_data(step->stream->timeline, step->task.point)->call;

    if (!step->task.command.calls)
        return 0;
    step->dev->streams.slow_calls -= call->slow;
    evg_note_reason(step, call->reason);
    call->reason = NULL;
    return 0;
}

static const struct step_type enqueue_type = {
    .name = "enqueue", .board = evg_call_board, .alight = evg_call_alight};

/* form is the address of native's cuda or cpu function, whichever this device calls. */
static void add(const struct step_title *title, const struct evgpu_arg *args, size_t count,
                struct be_native native, uintptr_t form)
{
    struct step_shape shape = {
        .place = ON_STREAM, .command = BE_NATIVE, .type = &enqueue_type, .extra = sizeof native};
    struct step *step =
        evg_expect_calls(title) ? evg_step_add_function(title, &shape, args, count, form) : NULL;

    if (!step)
        return;
    *step->task.command.native = native;
    /* One function often serves every layer of a model, so its first argument's size is in the
     * key. */
    step_set_work(step, form, shape.args ? step->task.command.where[0].size : 1);
    evg_step_choose_stream(step);
}

void evgpu_enqueue(struct evgpu_chain *chain, const struct evgpu_arg *args, size_t count,
                   evgpu_cuda_fn cuda, evgpu_host_fn cpu, void *arg)
{
    const struct step_title title = {chain, enqueue_type.name, NULL};

    if (!can_add(&title))
        return;

    const struct be_device *be = chain->dev->be;
    uintptr_t form = be->backend->cuda_handles ? (uintptr_t)cuda
                     : be_synchronous(be)      ? (uintptr_t)cpu
                                               : 0;

    if (form)
        add(&title, args, count, (struct be_native){cuda, cpu, arg}, form);
    else
        evg_mistake(&title, EVGPU_ENOTSUP, "the function has no form for %s", be->name);
}

void evgpu_cuda_enqueue(struct evgpu_chain *chain, const struct evgpu_arg *args, size_t count,
                        evgpu_cuda_fn fn, void *arg)
{
    const struct step_title title = {chain, enqueue_type.name, NULL};

    if (speaks_cuda(&title))
        add(&title, args, count, (struct be_native){fn, NULL, arg}, (uintptr_t)fn);
}
