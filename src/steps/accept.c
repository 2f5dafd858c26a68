/* Takes a chain whole or not at all. All that can fail comes first; nothing afterwards can. */
#include "steps/accept.h"

#include "loop/op.h"
#include "object/device_loss.h"
#include "object/wraps.h"
#include "sched/advance.h"
#include "sched/barrier.h"
#include "sched/deliver.h"
#include "sched/hand_over.h"
#include "steps/clear.h"
#include "steps/group_reads.h"

#include <limits.h>

static int refuse_use(const struct use *use, int status, const char *verb, const char *rest)
{
    struct why cause;

    evg_fail(&cause, status, "it %s a buffer%s that %s", verb, buf_label(use->buf), rest);
    evg_step_explain(use->step, cause.text);
    evg_chain_tell(chain_of(use->step), status);
    return status;
}

static bool is_lent(const struct evgpu_buf *buf, uint32_t part)
{
    struct evgpu_span span = buf_part_span(buf, part);

    return buf_history(buf, part)->loans ||
           overlap_is(OVERLAP_LENT, buf, span.src_offset, span.size);
}

/* Checks what may have changed since the step was added. Sets *holds if it writes a host buffer. */
static int check_uses(const struct step *step, bool *holds)
{
    for (uint32_t i = 0; i < step->task.access_count; i++) {
        const struct use *use = &uses_of(step)[i];
        struct evgpu_buf *buf = use->buf;

        if (UNLIKELY(use->writes && (buf->loans || buf->flags & BUF_OVERLAPS)) &&
            is_lent(buf, use->part))
            return refuse_use(use, EVGPU_EBUSY, "writes", "an evbuffer still has");
        if (UNLIKELY(buf->flags & EVGPU_BUF_READONLY) &&
            step->task.accesses[i].flags & (ACCESS_WRITE | ACCESS_MUTABLE))
            return refuse_use(use, EVGPU_EINVAL, use->writes ? "writes" : "passes",
                              use->writes ? "has been frozen"
                                          : "has been frozen for a pointer that is not const");
        if (UNLIKELY(buf->flags & BUF_GRAPH_SCRATCH) &&
            !(step->task.accesses[i].flags & ACCESS_SCRATCH))
            return refuse_use(use, EVGPU_EINVAL, "uses", "is a graph's scratch");
        if (!buf_on_host(buf) && device_is_lost(buf->dev))
            return evg_explain_loss(buf->dev, device_why(buf->dev));
        *holds |= use->writes && buf_has_host_bytes(buf);
    }
    return 0;
}

static inline int check(struct evgpu_chain *chain, evgpu_cb done)
{
    int status = device_check(chain->dev);
    bool holds = false;

    if (status)
        return status;
    for (struct step *step = chain->oldest; step && chain->has_uses && !chain->mistake;
         step = step->next) {
        status = check_uses(step, &holds);
        if (status)
            return status;
    }
    if (holds && done && evg_chain_extras(chain))
        chain->extras->holding = chain->oldest;
    if (UNLIKELY(chain->mistake))
        evg_chain_tell(chain, chain->mistake);
    return chain->mistake;
}

int evg_chain_check(struct evgpu_chain *chain)
{
    return check(chain, NULL);
}

static inline void enrol(struct evgpu_chain *chain)
{
    struct evgpu_device *dev = chain->dev;
    uint64_t rank = rank_of(chain->priority, ++dev->gpu->schedule.serial);

    if (chain->last)
        chain->last->task.awaited = true;
    chain_begin(chain, rank);
    for (struct step *step = chain->oldest; step && chain->has_uses; step = step->next) {
        if (UNLIKELY(step->type->accept))
            step->type->accept(step);
        evg_plan_clearing(step);
        evg_uses_link(step);
    }
    if (chain->extras)
        evg_chain_drop_streams(chain);
    if (chain_label(chain) && UNLIKELY(dev->gpu->loop.profiled))
        chain->extras->range = evg_nvtx_start(chain_label(chain));
    chain->pending = true;
    dev->stats.chains_submitted++;
    dev->stats.steps_waiting += chain->step_count;
    chains_add(chain);
}

evgpu_id evg_chain_accept(struct evgpu_chain *chain, evgpu_cb done, void *arg)
{
    struct evgpu_device *dev = chain->dev;
    struct evgpu *gpu = dev->gpu;

    if (UNLIKELY(gpu->group_count))
        evg_expand_groups(chain);

    evgpu_id id = check(chain, done);

    chain->op = (struct op){.type = &evg_chain_type, .done = done, .arg = arg};
    if (LIKELY(!id) && UNLIKELY(dev->chains.count >= dev->chains.limit))
        id = evg_fail(&gpu->loop.why, EVGPU_EAGAIN, "%s holds %u chains, which is its max_chains",
                      dev->be->name, dev->chains.limit);
    if (LIKELY(!id))
        id = op_begin(&gpu->loop, &chain->op);
    if (UNLIKELY(id < 0)) {
        dev->stats.chains_refused++;
        evg_chain_abandon(chain);
        return id;
    }
    enrol(chain);
    chain->arriving = true;
    if (!chain->barred)
        evg_chain_advance(chain, INT_MAX);
    chain->arriving = false;
    if (UNLIKELY(chain->more))
        loop_wake(&gpu->loop);
    else if (!gpu->loop.dispatching)
        evg_flush(gpu);
    return id;
}
