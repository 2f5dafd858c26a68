/* Who waits for whom. A step follows the one before it in its chain; a read follows the buffer's
 * last write; a write follows that write and every read since. */
#include "sched/chain.h"

static void link_use(struct use *use, struct access *access, bool hold)
{
    struct evgpu_buf *buf = use->buf;
    struct version *version = buf->current;

    use->version = version;
    access->spoiled = &version->spoiled;
    buf->active++;
    if (use->writes) {
        version->writer = use->step;
        version->writes++;
        use->held = hold && buf_has_host_bytes(buf);
    }
    use->writer = version->writer;
    use->write = version->writes;
    list_append(&version->uses, &use->link);
    if (UNLIKELY(version->block.slab && version->block.slab->state == SLAB_FAILED))
        evg_slab_regrow(version->block.slab);
}

void evg_uses_link(struct step *step)
{
    const struct extras *extras = chain_of(step)->extras;
    struct use *uses = uses_of(step);

    if (step->kind == STEP_DISCARD)
        evg_buf_rename(uses[0].buf);
    for (uint16_t i = 0; i < step->task.access_count; i++)
        link_use(&uses[i], &step->task.accesses[i], extras && extras->first);
}

static void drop_use(struct use *use)
{
    struct version *version = use->version;
    struct evgpu_buf *buf = version->buf;

    list_remove(&use->link);
    if (UNLIKELY(version != buf->current) && list_empty(&version->uses))
        evg_version_destroy(version);
    buf_unref(buf);
}

void evg_uses_unlink(struct step *step)
{
    for (uint16_t i = 0; i < step->task.access_count; i++) {
        struct use *use = &uses_of(step)[i];
        struct version *version = use->version;

        version->buf->active--;
        if (use->writes && !write_has_ended(version, use->write))
            version->writes_ended = use->write;
        if (!use->held)
            drop_use(use);
    }
}

void evg_uses_release_held(struct evgpu_chain *chain)
{
    for (struct step *step = chain->extras->first; step; step = step->next) {
        for (uint16_t i = 0; i < step->task.access_count; i++) {
            struct use *use = &uses_of(step)[i];

            if (!use->held)
                continue;
            use->held = false;
            step_wake_parked(step);
            if (step->state == STEP_RETIRED)
                drop_use(use);
        }
    }
}

/* True if earlier is no obstacle: it has ended, or can be waited for on the device. */
static inline bool can_follow(const struct step *step, struct step *earlier,
                              struct predecessors *predecessors)
{
    if (earlier->state == STEP_RETIRED || earlier == step)
        return true;
    if (earlier->task.fate == step->task.fate && earlier != chain_of(step)->last)
        return true; /* the step before this one follows it already */
    if (!predecessors || earlier->state != STEP_HANDED || earlier->dev != step->dev)
        return false;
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
    for (struct list *link = use->link.prev; link != &use->version->uses; link = link->prev) {
        const struct use *earlier = CONTAINER_OF(link, struct use, link);

        if (earlier->held && earlier->step->task.fate != use->step->task.fate)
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
    for (uint16_t i = 0; i < step->task.access_count; i++) {
        const struct use *use = &uses_of(step)[i];
        struct step *blocker = NULL;

        if (use->writes)
            blocker = blocker_of_write(use, predecessors);
        else if (!write_has_ended(use->version, use->write) &&
                 !can_follow(step, use->writer, predecessors))
            blocker = use->writer;
        if (blocker)
            return blocker;
    }
    return NULL;
}
