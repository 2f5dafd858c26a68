/* evgpu_launch_graph(): one run of a graph. It is a stream step. But a graph that has to be
 * replayed, is too long for the driver's queue and has no function becomes a flow. */
#include "object/graph.h"
#include "steps/args.h"
#include "steps/enqueue.h"
#include "steps/flow_step.h"
#include "steps/pace.h"

static struct evgpu_graph *graph_of(const struct step *step)
{
    return CONTAINER_OF(step->task.command.graph, struct evgpu_graph, be);
}

static const char *label_of(const struct step *step)
{
    return *graph_of(step)->label ? graph_of(step)->label : NULL;
}

static struct list *prepare(struct step *step)
{
    return evg_graph_prepare(graph_of(step)) ? NULL : &graph_of(step)->waiting;
}

/* A graph with functions stays a stream step however long it is, since only the library thread may
 * call those. That thread blocks in the driver if the queue fills up. */
static bool fits(struct step *step, const struct evgpu_stream *stream)
{
    if (evg_fits_stream(step, stream))
        return true;
    step->task.command.entries = MAX_COMMANDS;
    return step->task.command.calls;
}

static void count_work(const struct step *step, struct evgpu_device_stats *stats)
{
    stats->launches += graph_of(step)->launches;
    stats->bytes_copied += graph_of(step)->bytes_copied;
}

static void drop(struct step *step)
{
    evg_graph_unref(graph_of(step));
}

void evgpu_launch_graph(struct evgpu_chain *chain, struct evgpu_graph *graph,
                        const struct evgpu_arg *args, size_t count)
{
    static const struct step_type type = {.name = "graph",
                                          .subject = label_of,
                                          .prepare = prepare,
                                          .fits = fits,
                                          .board = evg_call_board,
                                          .alight = evg_call_alight,
                                          FLOW_STEP_FUNCTIONS,
                                          .count = count_work,
                                          .drop = drop};
    const struct step_title title = {chain, type.name, NULL};
    struct step_shape shape = {
        .place = ON_STREAM, .command = BE_GRAPH, .type = &type, .size = sizeof(struct flow_step)};

    if (!can_add(&title))
        return;
    if (!graph || graph->dev != chain->dev) {
        evg_mistake(&title, EVGPU_EINVAL, "the graph %s",
                    graph ? "was recorded on another device" : "is NULL");
        return;
    }
    if (!evg_check_args(&title, args, count, FOR_NOBODY, &shape) ||
        (graph->be.calls && !evg_expect_calls(&title)))
        return;

    size_t own_uses = graph->state == GRAPH_RECORDED ? graph->use_count : graph->ordered_count;

    shape.uses += own_uses;
    if (!evg_check_use_count(&title, shape.uses))
        return;

    struct step *step = step_add(chain, &shape);

    if (!step)
        return;

    uint32_t number = evg_step_take_args(step, args, count, FOR_NOBODY);

    for (const struct graph_use *use = graph->uses; own_uses--; use++)
        step_set_use(step, number++, use->buf, use->part, use->flags);
    graph->refs++;
    step->task.command.graph = &graph->be;
    step->task.command.calls = graph->be.calls;
    step_set_work(step, (uintptr_t)graph, 1);
    flow_step_init(step, ROUTE_STREAM, true);
    evg_step_choose_stream(step);
}
