/* Giving a run of commands to the back end. Runs on the thread that feeds the stream. */
#include "exec/command.h"

struct be_result evg_command_failed(struct engine *engine, const struct be_command *command,
                                    struct be_result result)
{
    for (int i = 0; i < 2 && be_is_copy(command); i++)
        if (!command->where[i].slab->host && command->where[i].slab->owner != engine->dev)
            return evg_engine_note_shared(engine, result);
    return engine_note(engine, result);
}

struct be_result evg_commands_run(struct engine *engine, struct be_stream *stream,
                                  const struct be_command *commands, size_t count)
{
    struct be_result result = BE_OK;

    for (size_t i = 0; i < count && !result.status; i++) {
        if (engine_lost(engine))
            return (struct be_result){EVGPU_ELOST, 0};
        result = command_run(engine, stream, &commands[i]);
    }
    return result;
}

/* A graph with functions is captured on the run after its first successful one. By then, libraries
 * such as cuBLAS have loaded and tuned their kernels. If the capture fails, the graph is always
 * replayed. */
struct be_result evg_graph_replay(const struct timeline *timeline, const struct be_command *command)
{
    struct engine *engine = timeline->engine;
    const struct backend *backend = engine->dev->backend;
    struct be_graph *graph = command->graph;

    if (graph->warm && !graph->tried && backend->graph_capture) {
        graph->tried = true;
        engine_note(engine, backend->graph_capture(engine->dev, graph));
        evg_forget_reason();
        if (graph->handle)
            return command_run(engine, timeline->stream, command);
    }

    struct be_result result =
        evg_commands_run(engine, timeline->stream, graph->commands, graph->count);

    graph->warm |= graph->calls && !result.status;
    return result;
}

struct be_result evg_task_call(const struct timeline *timeline, struct task *task)
{
    evg_listen_for_reason(&point_data(timeline, task->point)->call.reason);

    struct be_result result = task_run(timeline, task, evg_task_begin_call(task));

    if (evg_task_end_call(task))
        evg_engine_nudge(timeline->engine);
    evg_listen_for_reason(NULL);
    return result;
}

static bool needs_clearing(const struct access *access)
{
    return access->flags & ACCESS_CLEARS && mark_get(access->marks, access->index) & MARK_STALE;
}

/* Neighbouring parts get one fill. */
struct be_result evg_task_clear(const struct timeline *timeline, const struct task *task)
{
    const struct access *end = task->accesses + task->access_count;

    for (const struct access *first = task->accesses, *next; first < end; first = next) {
        next = first + 1;
        if (!needs_clearing(first))
            continue;

        const struct marks *marks = first->marks;

        while (next < end && next->marks == marks && next->index == next[-1].index + 1 &&
               needs_clearing(next))
            next++;

        size_t offset = first->index * marks->part_size, count = (size_t)(next - first);
        struct be_arg where = {marks->memory.slab, marks->memory.offset + offset,
                               min_u64(count * marks->part_size, marks->memory.size - offset)};
        void *address = be_address(&where);
        struct be_result result = command_run(
            timeline->engine, timeline->stream,
            &(struct be_command){.kind = BE_FILL, .count = 1, .args = &address, .where = &where});

        if (result.status)
            return result;
        for (size_t i = 0; i < count; i++)
            mark_change(marks, first->index + i, MARK_STALE, 0);
    }
    return BE_OK;
}
