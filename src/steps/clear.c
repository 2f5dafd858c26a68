/* New or discarded memory is stale: it still has another buffer's bytes. A copy or a fill of all of
 * it ends that for nothing. Any other first use needs a fill before it:
 *
 *   - A write on one of the buffer's own streams has the memory to itself, so its runner clears it.
 *   - Reads may run side by side, and other writes have no such stream. Their fill is a write of
 *     its own, in a chain of the library's that nothing cancels and no statistic counts.
 *
 * Either way it is the runner's mark that decides, so a write that was skipped leaves it stale. */
#include "steps/clear.h"

#include "sched/advance.h"
#include "sched/order.h"
#include "steps/accept.h"
#include "steps/add.h"

/* ---- Chains that the library makes, to hold one fill ---- */

static void end_own_chain(struct loop *loop, struct op *op)
{
    struct evgpu_chain *chain = CONTAINER_OF(op, struct evgpu_chain, op);

    evg_chain_free_overflow(chain, SIZE_MAX);
    chain_destroy(chain);
    pending_remove(loop);
}

/* It goes on the upload stream, where it never has to wait for a kernel. */
static struct step *new_fill(struct evgpu_buf *buf, size_t parts)
{
    static const struct step_type type = {.name = "clear"};
    struct evgpu_chain *chain = chain_new(buf->dev);
    struct step *step = chain ? step_add(chain, &(struct step_shape){.place = ON_STREAM,
                                                                     .type = &type,
                                                                     .uses = parts + !!buf->parts})
                              : NULL;

    if (!step) {
        if (chain)
            evg_chain_abandon(chain);
        return NULL;
    }
    step->role = ROLE_UPLOAD;
    step->task.clears = step->task.awaited = true;
    step_set_size(step, &type, buf->parts ? parts * buf->parts->size : buf->size);
    if (buf->parts)
        step_set_use(step, (uint32_t)parts, buf, WHOLE, 0);
    return step;
}

static void add_part(struct step *fill, uint32_t *number, struct evgpu_buf *buf, uint32_t part)
{
    step_set_use(fill, (*number)++, buf, part, ACCESS_WRITE | ACCESS_CLEARS);
}

static void start_fill(struct step *fill, const struct evgpu_chain *for_chain)
{
    static const struct op_type type = {.deliver = end_own_chain};
    struct evgpu_chain *chain = chain_of(fill);

    for (uint32_t i = 0; i < fill->task.access_count; i++)
        buf_history(uses_of(fill)[i].buf, uses_of(fill)[i].part)->stale = false;
    chain->op = (struct op){.type = &type};
    chain->own = true;
    chain_begin(chain, for_chain->ticket.rank);
    evg_uses_link(fill);
    pending_add(device_loop(chain->dev));
    evg_chain_advance(chain, TURN_UNITS);
}

/* ---- Deciding ---- */

/* Whether the memory may still be stale when this use runs. With no write pending, the mark says
 * so. A pending write, other than a discard, will either clear the memory or spoil it. That is
 * enough for a read, which fails on spoiled memory, but not for a write that would remove the spoil
 * mark. */
static bool may_be_stale(const struct use *use, uint32_t flags)
{
    const struct history *history = buf_history(use->buf, use->part);

    if (history->stale)
        return true;
    if (write_has_ended(history, history->writes))
        return buf_mark(use->buf, use->part) & MARK_STALE;
    /* Do not read the mark: a runner may be changing it, and one submit needs one answer. */
    return !(flags & ACCESS_READ) && (history->discarded || !history->written);
}

static bool needs_own_fill(const struct step *step, uint32_t use)
{
    uint32_t flags = step->task.accesses[use].flags;

    return flags & ACCESS_TRUSTS && may_be_stale(&uses_of(step)[use], flags);
}

/* One fill for the uses from first on that are of the same buffer. Returns the use after those. */
static uint32_t clear_for_uses(struct step *step, uint32_t first)
{
    const struct use *uses = uses_of(step);
    struct evgpu_buf *buf = uses[first].buf;
    uint32_t end = first, count = 0, number = 0;

    for (; end < step->task.access_count && uses[end].buf == buf; end++)
        count += needs_own_fill(step, end);

    struct step *fill = new_fill(buf, count);

    if (!fill) {
        chain_halt(step->task.chain, EVGPU_ENOMEM);
        return end;
    }
    for (uint32_t i = first; i < end && number < count; i++)
        if (needs_own_fill(step, i))
            add_part(fill, &number, buf, uses[i].part);
    start_fill(fill, chain_of(step));
    return end;
}

static void clear_all_parts(struct step *step, struct evgpu_buf *buf)
{
    struct step *fill = new_fill(buf, buf->parts->count);

    if (!fill) {
        chain_halt(step->task.chain, EVGPU_ENOMEM);
        return;
    }
    for (uint32_t number = 0; number < buf->parts->count;)
        add_part(fill, &number, buf, number);
    buf->flags &= ~(unsigned)BUF_PARTS_STALE;
    start_fill(fill, chain_of(step));
}

/* Flags each access with who clears its memory. Returns whether any got ACCESS_TRUSTS. */
static bool choose_clearers(struct step *step)
{
    bool runs = step->place == ON_STREAM || step->place == ON_HOST, trusts = false;

    for (uint32_t i = 0; i < step->task.access_count; i++) {
        const struct use *use = &uses_of(step)[i];
        uint32_t *flags = &step->task.accesses[i].flags;

        if (!buf_is_cleared_by_steps(use->buf) || !(*flags & (ACCESS_READ | ACCESS_WRITE)))
            continue;
        if (*flags & ACCESS_DISCARDS && !(runs && buf_parts_stale_together(use->buf)))
            *flags |= ACCESS_STALES;
        if (runs && UNLIKELY(use->buf->flags & BUF_PARTS_STALE))
            clear_all_parts(step, use->buf);
        if (!runs || *flags & ACCESS_COVERS)
            continue;
        if (use->writes && step->place == ON_STREAM && !step->may_leave_stream &&
            step->dev == use->buf->dev) {
            *flags |= ACCESS_CLEARS;
            step->task.clears = true;
            if (buf_history(use->buf, use->part)->stale &&
                step->task.command.entries < MAX_COMMANDS)
                step->task.command.entries++;
        } else {
            *flags |= ACCESS_TRUSTS;
            trusts = true;
        }
    }
    return trusts;
}

void evg_plan_clearing(struct step *step)
{
    if (choose_clearers(step))
        for (uint32_t i = 0; i < step->task.access_count;)
            i = UNLIKELY(needs_own_fill(step, i)) ? clear_for_uses(step, i) : i + 1;
    for (uint32_t i = 0; i < step->task.access_count; i++) {
        const struct use *use = &uses_of(step)[i];
        uint32_t flags = step->task.accesses[i].flags;

        if (flags & ACCESS_STORES) {
            buf_history(use->buf, use->part)->stale = false;
        } else if (flags & ACCESS_STALES) {
            buf_history(use->buf, use->part)->stale = true;
            buf_history(use->buf, use->part)->discarded = true;
            if (buf_parts_stale_together(use->buf))
                use->buf->flags |= BUF_PARTS_STALE;
        } else if (use->writes && may_be_stale(use, ACCESS_READ)) {
            /* This write stores no byte, so a later read must not count on it to clear the
             * memory. */
            buf_history(use->buf, use->part)->stale = true;
        }
    }
}
