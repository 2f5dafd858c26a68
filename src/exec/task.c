/* The rare paths of a task: failure, and the race between a cancel and the caller's function.
 * Runs on whichever thread runs the task. */
#include "exec/task.h"

void evg_task_fail(struct task *task, struct be_result result)
{
    task->result = result.status;
    task->code = result.code;
    chain_halt(task->chain, result.status);
    for (uint32_t i = 0; i < task->access_count; i++)
        if (task->accesses[i].flags & ACCESS_SPOILS)
            mark_change(task->accesses[i].marks, task->accesses[i].index, MARK_SECOND_HAND,
                        MARK_SPOILED);
}

struct be_result evg_task_begin_call(struct task *task)
{
    atomic_store(&task->chain->calling, true);
    return task_admit(task);
}

bool evg_task_end_call(struct task *task)
{
    atomic_store(&task->chain->calling, false);
    return atomic_load(&task->chain->halt) != 0;
}
