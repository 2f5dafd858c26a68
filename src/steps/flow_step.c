/* Hands a step to a pacer as a flow, and retires it when that ends. Like any host step it starts
 * once its predecessors have ended, and its successors wait on the host. */
#include "steps/flow_step.h"

#include "object/device_loss.h"
#include "sched/failure.h"
#include "sched/overload.h"
#include "sched/place.h"
#include "sched/retire.h"
#include "steps/pace.h"

/* On whichever thread ended the flow. */
static void post_ended(struct flow *flow)
{
    struct flow_step *own = CONTAINER_OF(flow, struct flow_step, flow);

    own->ran = (struct interval){flow->started_at, clock_now()};
    mailbox_post(&device_loop(own->dev)->mailbox, &own->ended);
}

static void open_ended(struct mail *mail)
{
    struct flow_step *own = CONTAINER_OF(mail, struct flow_step, ended);
    struct step *step = &own->step;
    const struct flow *flow = &own->flow;

    step->dev->gpu->schedule.worker_steps--;
    evg_count_big_copy(step, -1);
    if (own->stream)
        own->stream->flows--;
    if (flow->timed)
        chain_of(step)->extras->measured += flow->nanoseconds;
    if (flow->result.status == EVGPU_ELOST && flow->begun)
        evg_step_taint(step);
    device_is_lost(own->dev);
    if (own->relay_dev)
        device_is_lost(own->relay_dev);
    task_conclude(&step->task, flow->result);
    evg_step_return(step, own->ran);
}

/* False if a pacer's thread cannot be started. */
static bool find_channels(struct flow_step *own)
{
    struct flow *flow = &own->flow;

    flow->channel = flow->relay = NULL;
    flow->link = flow->route == ROUTE_UP ? LINK_STAGED_UP : LINK_STAGED_DOWN;
    own->stream = NULL;
    if (flow->route == ROUTE_HOST)
        return true;
    if (evg_pacer_start(&own->dev->pacer) ||
        (own->relay_dev && evg_pacer_start(&own->relay_dev->pacer)))
        return false;
    if (own->relay_dev)
        flow->relay = &own->relay_dev->streams.transfer[UP]->channel;
    if (flow->route != ROUTE_STREAM) {
        flow->channel = &own->dev->streams.transfer[flow->route == ROUTE_UP ? UP : DOWN]->channel;
        return true;
    }
    own->stream = evg_place_flow(&own->step);
    own->stream->flows++;
    flow->channel = &own->stream->channel;
    flow->link = (uint8_t)evg_link_of(&own->step);
    return true;
}

void evg_flow_step_start(struct step *step)
{
    struct flow_step *own = flow_step_of(step);
    struct evgpu_chain *chain = chain_of(step);
    struct flow *flow = &own->flow;
    struct be_result admitted = task_admit(&step->task);

    if (!admitted.status && !find_channels(own))
        admitted.status = EVGPU_ENOMEM;
    if (admitted.status) {
        task_conclude(&step->task, admitted);
        evg_step_retire(step);
        return;
    }
    flow->command = &step->task.command;
    flow->halt = &chain->status.halt;
    flow->packed = NULL;
    flow->latest = evg_latest_start(step);
    flow->ended = post_ended;
    flow->rest = evg_whole_stretch(flow->command);
    flow->timed = own->measured && chain->extras && chain->extras->measure;
    own->ended.open = open_ended;
    step->dev->gpu->schedule.worker_steps++;
    evg_count_big_copy(step, 1);
    evg_flow_start(&own->dev->pacer, flow, chain_rank(chain));
}

void evg_flow_step_recall(struct step *step)
{
    evg_flow_recall(&flow_step_of(step)->flow);
}

void evg_flow_step_promote(struct step *step)
{
    evg_flow_rerank(&flow_step_of(step)->flow, chain_priority(chain_of(step)),
                    evg_latest_start(step));
}
