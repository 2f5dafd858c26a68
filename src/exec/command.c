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
