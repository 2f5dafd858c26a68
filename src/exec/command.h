/* Giving commands to the back end. Runs on the thread that feeds the stream. */
#ifndef EVG_COMMAND_H
#define EVG_COMMAND_H

#include "exec/engine_loss.h"

/* Runs these in turn, up to the first that fails. */
struct be_result evg_commands_run(struct engine *engine, struct be_stream *stream,
                                  const struct be_command *commands, size_t count);

/* Loses the device if a command's failure means that, and returns the result to report. */
struct be_result evg_command_failed(struct engine *engine, const struct be_command *command,
                                    struct be_result result);

static inline struct be_result command_run(struct engine *engine, struct be_stream *stream,
                                           const struct be_command *command)
{
    struct be_result result = engine->dev->backend->run(engine->dev, stream, command);

    return UNLIKELY(result.status) ? evg_command_failed(engine, command, result) : result;
}

/* Zeroes the stale memory among the task's accesses that have ACCESS_CLEARS. */
struct be_result evg_task_clear(const struct timeline *timeline, const struct task *task);

/* Runs a graph that has no driver graph, command by command. It may capture one instead. */
struct be_result evg_graph_replay(const struct timeline *timeline,
                                  const struct be_command *command);

/* admitted is what task_admit() gave. Runs the task if that is BE_OK, and returns the result for
 * task_conclude(). */
static inline struct be_result task_run(const struct timeline *timeline, const struct task *task,
                                        struct be_result admitted)
{
    struct engine *engine = timeline->engine;
    const struct be_command *command = &task->command;

    if (engine_lost(engine))
        return (struct be_result){EVGPU_ELOST, 0};
    if (task->clears && !admitted.status)
        admitted = evg_task_clear(timeline, task);
    if (admitted.status || command->kind == BE_NOTHING)
        return admitted;
    if (UNLIKELY(command->kind == BE_GRAPH) && !command->graph->handle)
        return evg_graph_replay(timeline, command);
    return command_run(engine, timeline->stream, command);
}

/* Admits and runs a task that calls functions of the caller's. Any text that those give to
 * evgpu_fail() goes to its point's call_data. */
struct be_result evg_task_call(const struct timeline *timeline, struct task *task);

#endif
