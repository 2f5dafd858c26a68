/* evgpu_graph_new(): turns a chain into a graph. The graph gets its own copy of the steps'
 * commands, and one use for each buffer or part that says what the steps do to it together. */
#include "object/graph.h"
#include "object/loss.h"
#include "sched/accept.h"
#include "steps/add.h"

#include <stdio.h>

#define ALIGNMENT 16 /* of values, and so of everything */

/* A step's use, with its place in the order. */
struct placed_use {
    struct graph_use use;
    uint64_t place;
};

static const char *why_not_recorded(const struct step *step)
{
    uint8_t kind = step->task.command.kind;

    if (step->place != IN_PASSING && kind != BE_LAUNCH && kind != BE_FILL &&
        !be_is_copy(&step->task.command))
        return "a graph may hold only launches, copies, fills and discards";
    for (uint32_t i = 0; i < step->task.access_count; i++) {
        const struct evgpu_buf *buf = uses_of(step)[i].buf;

        if (buf_on_host(buf) || buf->dev != chain_of(step)->dev)
            return "a graph may use only device buffers of its own device";
    }
    return NULL;
}

static int check(struct evgpu_chain *chain)
{
    struct why *why = device_why(chain->dev);
    const struct extras *extras = chain->extras;
    int status = evg_chain_check(chain);

    if (status)
        return status;
    if (chain->has_settings || (extras && extras->report_count))
        return evg_fail(why, EVGPU_EINVAL, "a graph's chain may have no %s",
                        chain->has_settings ? "setting but a label" : "notify and no on_release");
    for (const struct scratch *at = extras ? extras->scratch : NULL; at; at = at->next)
        if (at->buf->active || at->buf->loans || at->buf->graphs)
            return evg_fail(why, EVGPU_EINVAL, "the chain's scratch is in use elsewhere");
    for (const struct step *step = chain->oldest; step; step = step->next) {
        const char *cause = why_not_recorded(step);

        if (cause) {
            evg_step_explain(step, cause);
            evg_chain_tell(chain, EVGPU_EINVAL);
            return EVGPU_EINVAL;
        }
    }
    return 0;
}

static void mark_scratch(const struct evgpu_chain *chain, bool marked)
{
    for (struct scratch *at = chain->extras ? chain->extras->scratch : NULL; at; at = at->next)
        at->buf->flags = (at->buf->flags & ~(unsigned)BUF_GRAPH_SCRATCH) |
                         (marked ? (unsigned)BUF_GRAPH_SCRATCH : 0);
}

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* Scratch comes last, and a buffer's WHOLE before its parts. */
static int by_buffer_and_place(const void *left, const void *right)
{
    const struct placed_use *a = left, *b = right;
    int order =
        compare(a->use.buf->flags & BUF_GRAPH_SCRATCH, b->use.buf->flags & BUF_GRAPH_SCRATCH);

    if (!order)
        order = compare((uintptr_t)a->use.buf, (uintptr_t)b->use.buf);
    if (!order)
        order = compare((uint32_t)(a->use.part + 1), (uint32_t)(b->use.part + 1));
    return order ? order : compare(a->place, b->place);
}

/* Leaves one use for each buffer or part at the start of uses, and returns how many. A read counts
 * only if nothing has written all of it before. Scratch is only held: nothing else can see it. */
static size_t merge_uses(const struct evgpu_chain *chain, struct placed_use *uses)
{
    size_t count = 0, merged = 0;

    for (const struct step *step = chain->oldest; step; step = step->next) {
        for (uint32_t i = 0; i < step->task.access_count; i++) {
            const struct use *use = &uses_of(step)[i];
            bool scratch = use->buf->flags & BUF_GRAPH_SCRATCH;
            uint32_t flags = scratch ? ACCESS_SCRATCH : step->task.accesses[i].flags;

            uses[count++] = (struct placed_use){{use->buf, scratch ? WHOLE : use->part, flags},
                                                2 * (uint64_t)step->index + !(flags & ACCESS_READ)};
        }
    }
    qsort(uses, count, sizeof *uses, by_buffer_and_place);
    for (size_t i = 0; i < count; i++) {
        struct graph_use use = uses[i].use, *last = merged ? &uses[merged - 1].use : NULL;

        if (!last || last->buf != use.buf || last->part != use.part) {
            uses[merged++].use = use;
            continue;
        }
        if (use.flags & ACCESS_DISCARDS)
            last->flags &= ~(uint32_t)ACCESS_STORES;
        last->flags |= use.flags & ~(last->flags & ACCESS_MENDS ? (uint32_t)ACCESS_READ : 0);
    }
    return merged;
}

/* The graph's one allocation is laid out twice: first with no memory, to measure it. */
struct layout {
    char *memory;
    size_t size;
};

static void *keep(struct layout *layout, const void *from, size_t size)
{
    char *to = layout->memory ? layout->memory + layout->size : NULL;

    layout->size += round_up(size, ALIGNMENT);
    return to && from ? memcpy(to, from, size) : to;
}

static struct be_command keep_command(struct layout *layout, const struct be_command *from)
{
    struct be_command command = *from;

    command.where = keep(layout, from->where, from->count * sizeof *from->where);
    command.args = keep(layout, NULL, from->count * sizeof *from->args);
    for (uint16_t i = 0; i < from->count; i++) {
        void *value = from->where[i].slab ? NULL : keep(layout, from->args[i], from->where[i].size);

        if (command.args)
            command.args[i] = value;
    }
    if (from->kind == BE_LAUNCH) {
        command.launch = keep(layout, from->launch, sizeof *from->launch);
    } else if (from->kind == BE_SPANS) {
        struct be_spans spans = *from->spans;

        if (spans.list)
            spans.list = keep(layout, spans.list, spans.count * sizeof *spans.list);
        command.spans = keep(layout, &spans, sizeof spans);
    }
    return command;
}

static struct evgpu_graph *lay_out(struct layout *layout, const struct evgpu_chain *chain,
                                   size_t use_count)
{
    struct evgpu_graph graph = {.dev = chain->dev, .refs = 1, .use_count = use_count};
    struct evgpu_graph *place = keep(layout, NULL, sizeof graph);

    graph.uses = keep(layout, NULL, use_count * sizeof *graph.uses);
    graph.be.commands = graph.commands =
        keep(layout, NULL, chain->step_count * sizeof *graph.commands);
    for (const struct step *step = chain->oldest; step; step = step->next) {
        if (step->place != ON_STREAM)
            continue;

        struct be_command command = keep_command(layout, &step->task.command);

        if (place)
            graph.commands[graph.be.count++] = command;
        graph.be.weight += evg_command_weight(chain->dev->be, &step->task.command);
        graph.launches += command.kind == BE_LAUNCH;
        graph.bytes_copied += be_is_copy(&command) ? step->task.command.where[0].size : 0;
    }
    if (chain_label(chain))
        (void)snprintf(graph.label, sizeof graph.label, "%s", chain_label(chain));
    return place ? memcpy(place, &graph, sizeof graph) : NULL;
}

/* Each run writes turn, an empty buffer that it never spoils, and so follows the run before. */
static struct evgpu_graph *record(const struct evgpu_chain *chain, struct evgpu_buf *turn)
{
    struct layout layout = {0};
    size_t count = 1;

    for (const struct step *step = chain->oldest; step; step = step->next)
        count += step->task.access_count;

    struct placed_use *uses = malloc(count * sizeof *uses);

    if (!uses)
        return NULL;
    count = merge_uses(chain, uses);
    lay_out(&layout, chain, count + 1);
    layout = (struct layout){.memory = malloc(layout.size)};

    struct evgpu_graph *graph = layout.memory ? lay_out(&layout, chain, count + 1) : NULL;
    size_t kept = 0;

    for (size_t i = 0; graph && i <= count; i++) {
        if (!graph->ordered_count && (i == count || uses[i].use.buf->flags & BUF_GRAPH_SCRATCH)) {
            graph->uses[kept++] = (struct graph_use){turn, WHOLE, ACCESS_WRITE};
            graph->ordered_count = kept;
        }
        if (i < count)
            graph->uses[kept++] = uses[i].use;
    }
    free(uses);
    return graph;
}

static int make_graph(struct evgpu_chain *chain, struct evgpu_graph **out)
{
    struct evgpu_buf *turn;
    int status = check(chain);

    if (!status)
        status = evg_buf_new(chain->dev, EVGPU_BUF_DEVICE, 0, &turn);
    if (status)
        return status;
    mark_scratch(chain, true);
    *out = record(chain, turn);
    if (*out)
        evg_graph_start(*out);
    else
        mark_scratch(chain, false);
    buf_unref(turn);
    return *out ? 0 : evg_fail(device_why(chain->dev), EVGPU_ENOMEM, "no memory for a graph");
}

int evgpu_graph_new(struct evgpu_chain *chain, struct evgpu_graph **out)
{
    if (out)
        *out = NULL;
    if (!chain)
        return EVGPU_ENOMEM; /* the evgpu_chain_new() that gave NULL has left the sentence */

    int status = out ? make_graph(chain, out)
                     : evg_fail(device_why(chain->dev), EVGPU_EINVAL, "out is NULL");

    evg_chain_abandon(chain);
    return status;
}

void evgpu_graph_free(struct evgpu_graph *graph)
{
    if (graph && !forked(&device_loop(graph->dev)->fork))
        evg_graph_unref(graph);
}
