/* Who waits for whom. A step follows the one before it in its chain; a read follows the buffer's
 * last write; a write follows that write and every read since. */
#include "sched/order.h"

#include "sched/park.h"

#define FEW_USES 16 /* so few are not worth passing over */

static void link_use(struct use *use, struct access *access, bool hold)
{
    struct evgpu_buf *buf = use->buf;
    struct history *history = buf_history(buf, use->part);
    const struct slab *slab = history->version->block.slab;

    access->spoiled = buf_spoil_mark(buf, use->part);
    use->history = history;
    buf->active++;
    if (use->writes) {
        history->writer = use->step;
        history->writes++;
        use->held = hold && buf_has_host_bytes(buf);
    }
    if (UNLIKELY(access->flags & ACCESS_DISCARDS) && use->part == WHOLE &&
        buf->flags & EVGPU_BUF_SHAREABLE)
        buf->flags |= BUF_UNWRITTEN; /* the uses of its parts come after this one */
    if (access->flags & ACCESS_STORES)
        buf->flags &= ~(unsigned)BUF_UNWRITTEN;
    use->writer = history->writer;
    use->write = history->writes;
    list_append(&history->uses, &use->link);
    if (UNLIKELY(slab && slab->state == SLAB_FAILED))
        evg_version_retry(history->version);
}

void evg_uses_link(struct step *step)
{
    const struct extras *extras = chain_of(step)->extras;
    struct use *uses = uses_of(step);

    if (UNLIKELY(step->type->accept))
        step->type->accept(step);
    for (uint32_t i = 0; i < step->task.access_count; i++)
        link_use(&uses[i], &step->task.accesses[i], extras && extras->holding);
}

static void drop_use(struct use *use)
{
    struct version *version = use->history->version;
    struct evgpu_buf *buf = version->buf;

    list_remove(&use->link);
    if (UNLIKELY(version != buf->current) && list_empty(&version->whole.uses))
        evg_version_destroy(version);
    buf_unclaim(buf);
}

void evg_uses_unlink(struct step *step)
{
    for (uint32_t i = 0; i < step->task.access_count; i++) {
        struct use *use = &uses_of(step)[i];
        struct history *history = use->history;

        history->version->buf->active--;
        if (use->writes && !write_has_ended(history, use->write))
            history->writes_ended = use->write;
        if (!use->held)
            drop_use(use);
    }
}

bool evg_uses_release_held(struct evgpu_chain *chain)
{
    struct step *step = chain->extras->holding;

    for (int units = TURN_UNITS; step && units > 0; units -= step_units(step), step = step->next) {
        for (uint32_t i = 0; i < step->task.access_count; i++) {
            struct use *use = &uses_of(step)[i];

            if (!use->held)
                continue;
            use->held = false;
            step_wake_parked(step);
            if (step->state == STEP_RETIRED)
                drop_use(use);
        }
    }
    chain->extras->holding = step;
    return !step;
}

/* True if earlier is no obstacle: it has ended, or can be waited for on the device. */
static inline bool can_follow(const struct step *step, struct step *earlier,
                              struct predecessors *predecessors)
{
    if (earlier->state == STEP_RETIRED || earlier == step)
        return true;
    if (earlier->task.chain == step->task.chain && earlier != chain_of(step)->last)
        return true; /* the step before this one follows it already */
    if (!predecessors || earlier->state != STEP_HANDED || earlier->dev != step->dev ||
        earlier->ends_on_host)
        return false;
    if (!earlier->after_uploads)
        predecessors->beyond_uploads = earlier;
    for (uint32_t i = 0; i < predecessors->count; i++) {
        if (predecessors->steps[i]->stream != earlier->stream)
            continue;
        if (predecessors->steps[i]->task.point < earlier->task.point)
            predecessors->steps[i] = earlier;
        return true;
    }
    if (predecessors->count == MAX_WAITS)
        return false;
    predecessors->steps[predecessors->count++] = earlier;
    return true;
}

static struct step *blocker_of_write(const struct use *use, struct predecessors *predecessors)
{
    for (struct list *link = use->link.prev; link != &use->history->uses; link = link->prev) {
        const struct use *earlier = CONTAINER_OF(link, struct use, link);

        if (earlier->held && earlier->step->task.chain != use->step->task.chain)
            return earlier->step;
        if (!can_follow(use->step, earlier->step, predecessors))
            return earlier->step;
        if (earlier->writes)
            break; /* that one has seen to all before it */
    }
    return NULL;
}

struct step *evg_find_blocker(struct step *step, struct predecessors *predecessors)
{
    struct step *previous = chain_of(step)->last;

    if (previous && !can_follow(step, previous, predecessors))
        return previous;
    for (uint32_t i = (uint32_t)step->task.first_use; i < step->task.access_count; i++) {
        const struct use *use = &uses_of(step)[i];
        struct step *blocker = NULL;

        if (use->writes)
            blocker = blocker_of_write(use, predecessors);
        else if (!write_has_ended(use->history, use->write) &&
                 !can_follow(step, use->writer, predecessors))
            blocker = use->writer;
        if (blocker) {
            step->task.first_use = i < FEW_USES ? 0 : i;
            return blocker;
        }
    }
    step->task.first_use = 0;
    return NULL;
}
