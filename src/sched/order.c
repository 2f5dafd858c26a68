/* Who waits for whom. A step follows the one before it in its chain; a read follows the buffer's
 * last write; a write follows that write and every read since. Wraps that overlap are ordered as
 * if they were one buffer, and a write to a part also follows the reads of its groups. */
#include "sched/order.h"

#include "object/group.h"
#include "object/wraps.h"
#include "sched/park.h"

#define FEW_USES 16 /* with a blocker this early, the next search starts from 0 */

static void link_use(struct use *use, struct access *access, bool hold)
{
    struct evgpu_buf *buf = use->buf;
    struct history *history = buf_history(buf, use->part);
    const struct slab *slab = history->version->block.slab;
    struct access marks = buf_access(buf, use->part);

    *access = (struct access){marks.marks, marks.index, access->flags};
    use->history = history;
    buf->active++;
    if (use->writes) {
        history->writer = use->step;
        history->writes++;
        use->held = hold && buf_has_host_bytes(buf);
        buf->dev->gpu->wraps.writes += !!(buf->flags & BUF_OVERLAPS);
    }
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

/* The part that a linked use is of, or WHOLE. */
static uint32_t part_of(const struct use *use, const struct access *access)
{
    return use->history == &use->history->version->whole ? WHOLE : access->index;
}

/* Spreads the write's outcome to the marks of overlapping wraps. Runners know nothing of overlaps,
 * so steps on those wraps wait on the host until the loop has done this. */
static void end_write_to_overlap(const struct use *use, const struct access *access)
{
    const struct evgpu_buf *buf = use->history->version->buf;

    buf->dev->gpu->wraps.writes--;
    if (use->step->task.result && access->flags & ACCESS_SPOILS)
        evg_overlaps_spoil(buf, part_of(use, access));
    else if (!use->step->task.result && access->flags & ACCESS_MENDS)
        evg_overlaps_mend(buf, part_of(use, access));
}

static void end_write(const struct use *use)
{
    const struct task *task = &use->step->task;
    const struct access *access = &task->accesses[use - uses_of(use->step)];
    struct history *history = use->history;
    const struct evgpu_buf *buf = history->version->buf;

    history->writes_ended = use->write;
    if (access->flags & (ACCESS_STORES | ACCESS_DISCARDS) && !task->result)
        history->written = access->flags & ACCESS_STORES;
    if (UNLIKELY(buf->flags & BUF_OVERLAPS) && history->version == buf->current)
        end_write_to_overlap(use, access);
}

/* A step gets no wait for a predecessor that has already finished on another stream, and so may be
 * retired before it. Writes still have to end in order, so this ends the earlier ones first. */
static void end_writes_up_to(const struct use *last)
{
    const struct history *history = last->history;

    for (const struct list *link = history->writes_ended + 1 == last->write ? &last->link
                                                                            : history->uses.next;
         !write_has_ended(history, last->write); link = link->next) {
        const struct use *use = CONTAINER_OF(link, struct use, link);

        if (use->writes && !write_has_ended(history, use->write))
            end_write(use);
    }
}

void evg_uses_unlink(struct step *step)
{
    for (uint32_t i = 0; i < step->task.access_count; i++) {
        struct use *use = &uses_of(step)[i];

        use->history->version->buf->active--;
        if (use->writes)
            end_writes_up_to(use);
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
        return true; /* the chain's previous step is ordered after it already */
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
            break; /* that write is ordered after all earlier uses */
    }
    return NULL;
}

static bool comes_before(const struct step *a, const struct step *b)
{
    if (a->task.chain == b->task.chain)
        return a->index < b->index;
    return rank_serial(chain_of(a)->ticket.rank) < rank_serial(chain_of(b)->ticket.rank);
}

/* The last use in the history that comes before the step, or else the list's head. It searches from
 * both ends, since a step usually looks when it is the newest, and again when it is nearly the
 * oldest. */
static const struct list *last_before(const struct history *history, const struct step *step)
{
    const struct list *head = &history->uses;

    for (const struct list *back = head->prev, *front = head->next; back != head;
         back = back->prev, front = front->next) {
        if (comes_before(CONTAINER_OF(back, struct use, link)->step, step))
            return back;
        if (!comes_before(CONTAINER_OF(front, struct use, link)->step, step))
            return front->prev;
    }
    return head;
}

static uint64_t serial_of(const struct list *link)
{
    return rank_serial(chain_of(CONTAINER_OF(link, struct use, link)->step)->ticket.rank);
}

uint64_t evg_oldest_user(const struct evgpu_buf *group)
{
    const struct list *uses = &group->current->whole.uses;

    return list_empty(uses) ? NEVER : serial_of(uses->next);
}

bool evg_part_in_use(const struct evgpu_buf *buf, uint32_t part)
{
    LIST_EACH (link, &buf_history(buf, part)->uses) {
        if (CONTAINER_OF(link, struct use, link)->step->state != STEP_RETIRED)
            return true;
    }
    for (const struct member *member = members_of(buf, part); member; member = member->next)
        if (member->group->buf->active &&
            evg_oldest_user(member->group->buf) <= member->last_reader)
            return true;
    return false;
}

/* For a step that writes a part: finds an earlier read of any group that has the part as a
 * member. */
static struct step *blocker_in_groups(const struct step *step, const struct member *member,
                                      struct predecessors *predecessors)
{
    for (; member; member = member->next) {
        const struct history *history = &member->group->buf->current->whole;

        for (const struct list *link = last_before(history, step); link != &history->uses;
             link = link->prev) {
            struct step *reader = CONTAINER_OF(link, struct use, link)->step;

            if (serial_of(link) <= member->last_reader && !can_follow(step, reader, predecessors))
                return reader;
        }
    }
    return NULL;
}

struct overlap_search {
    const struct use *use;
    struct predecessors *predecessors;
    struct step *blocker;
};

static bool finds_blocker(struct overlap overlap, void *arg)
{
    struct overlap_search *search = arg;
    const struct use *use = search->use;
    const struct history *history = buf_history(overlap.buf, overlap.part);

    if (!use->writes && write_has_ended(history, history->writes))
        return false;
    for (const struct list *link = last_before(history, use->step); link != &history->uses;
         link = link->prev) {
        const struct use *earlier = CONTAINER_OF(link, struct use, link);
        bool blocks;

        if (earlier->writes)
            blocks = earlier->step->state != STEP_RETIRED ||
                     (use->writes && earlier->held &&
                      earlier->step->task.chain != use->step->task.chain);
        else
            blocks = use->writes && !can_follow(use->step, earlier->step, search->predecessors);
        if (blocks)
            search->blocker = earlier->step;
        if (blocks || earlier->writes)
            break;
    }
    if (use->writes && !search->blocker)
        search->blocker = blocker_in_groups(use->step, members_of(overlap.buf, overlap.part),
                                            search->predecessors);
    return search->blocker;
}

static struct step *blocker_in_overlaps(const struct use *use, const struct access *access,
                                        struct predecessors *predecessors)
{
    const struct evgpu_buf *buf = use->history->version->buf;
    struct overlap_search search = {use, predecessors, NULL};

    if (use->writes || (access->flags & ACCESS_READ && buf->dev->gpu->wraps.writes))
        evg_overlaps_visit(buf, part_of(use, access), finds_blocker, &search);
    return search.blocker;
}

struct step *evg_find_blocker(struct step *step, struct predecessors *predecessors)
{
    struct step *previous = chain_of(step)->last;

    if (previous && !can_follow(step, previous, predecessors))
        return previous;
    for (uint32_t i = (uint32_t)step->task.first_use; i < step->task.access_count; i++) {
        const struct use *use = &uses_of(step)[i];
        const struct evgpu_buf *buf = use->history->version->buf;
        struct step *blocker = NULL;

        if (use->writes)
            blocker = blocker_of_write(use, predecessors);
        else if (!write_has_ended(use->history, use->write) &&
                 !can_follow(step, use->writer, predecessors))
            blocker = use->writer;
        if (!blocker && use->writes && UNLIKELY(buf->parts))
            blocker = blocker_in_groups(step, members_of(buf, step->task.accesses[i].index),
                                        predecessors);
        if (!blocker && UNLIKELY(buf->flags & BUF_OVERLAPS))
            blocker = blocker_in_overlaps(use, &step->task.accesses[i], predecessors);
        if (blocker) {
            step->task.first_use = i < FEW_USES ? 0 : i;
            return blocker;
        }
    }
    step->task.first_use = 0;
    return NULL;
}
