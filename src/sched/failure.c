/* Finds the cause of a step's failure, while its uses are still linked. */
#include "sched/failure.h"

#include "object/device_loss.h"

static const struct evgpu_device *lost_device_of(const struct step *step)
{
    for (uint32_t i = 0; i < step->task.access_count; i++) {
        struct evgpu_buf *buf = version_of(step, i)->buf;

        if (!buf_on_host(buf) && engine_lost(&buf->dev->engine))
            return buf->dev;
    }
    return engine_lost(&step->dev->engine) ? step->dev : NULL;
}

static const struct slab *refused_slab_of(const struct step *step)
{
    for (uint32_t i = 0; i < step->task.access_count; i++) {
        const struct slab *slab = version_of(step, i)->block.slab;

        if (slab && slab->state == SLAB_FAILED && slab->outcome.status == step->task.result)
            return slab;
    }
    return NULL;
}

/* The message numbers the step's buffers from 1. Each buffer has exactly one WHOLE use, before the
 * uses of its parts, so those are counted. */
static void describe_spoiled(const struct step *step, uint32_t use, struct why *why)
{
    static const char cause[] = IS_SPOILED;
    const struct history *history = uses_of(step)[use].history;
    uint32_t number = 0;

    for (uint32_t i = 0; i <= use; i++)
        number += uses_of(step)[i].history == &version_of(step, i)->whole &&
                  !(step->task.accesses[i].flags & ACCESS_IMPLIED);
    if (history == &history->version->whole)
        evg_fail(why, 0, "its buffer %u%s %s", number, buf_label(history->version->buf), cause);
    else
        evg_fail(why, 0, "part %td of its buffer %u%s %s",
                 history - history->version->buf->parts->history, number,
                 buf_label(history->version->buf), cause);
}

static void describe(const struct step *step, struct why *why)
{
    const struct task *task = &step->task;
    const struct evgpu_device *lost = task->result == EVGPU_ELOST ? lost_device_of(step) : NULL;
    const struct slab *slab = refused_slab_of(step);

    if (lost)
        evg_explain_loss(lost, why);
    else if (slab)
        evg_fail_backend(why, slab->be.owner,
                         slab->be.host ? "cannot pin more host memory"
                                       : "cannot get more device memory",
                         slab->outcome);
    else if (task->result == EVGPU_EDEPEND && task->code)
        describe_spoiled(step, (uint32_t)task->code - 1, why);
    else if (step->type->explain && step->type->explain(step, why))
        return;
    else if (task->code || task->result == EVGPU_ENOMEM)
        evg_fail_backend(why, step->dev->be, "cannot run it",
                         (struct be_result){task->result, task->code});
    else
        evg_fail(why, 0, "its function returned %d", task->result);
}

void evg_note_failure(struct step *step)
{
    struct evgpu_chain *chain = chain_of(step);
    struct why cause;

    if (chain->extras)
        chain->extras->sound_steps = (uint32_t)min_u64(chain->extras->sound_steps, step->index);
    if (chain->explained || chain->op.verdict)
        return;
    describe(step, &cause);
    evg_step_explain(step, cause.text);
}

void evg_note_reason(struct step *step, char *reason)
{
    const struct evgpu_chain *chain = chain_of(step);
    struct why cause;

    if (reason && step->task.result && !step->dev->loss.seen && !chain->explained &&
        !chain->op.verdict) {
        evg_fail(&cause, 0, "its function returned %d: %s", step->task.result, reason);
        evg_step_explain(step, cause.text);
    }
    free(reason);
}

void evg_step_taint(struct step *step)
{
    for (uint32_t i = 0; i < step->task.access_count; i++)
        version_of(step, i)->tainted = true;
}
