/* evgpu_graph_new(): turns a chain into a graph. The graph gets its own copy of the steps'
 * commands, and one use for each buffer or part that says what the steps do to it together. */
#include "object/device_loss.h"
#include "object/graph.h"
#include "steps/accept.h"
#include "steps/add.h"

#include <stdio.h>

#define ALIGNMENT 16 /* that by-value arguments need; used for all the graph's memory */

/* A step's use, with its place in the order: twice the step's index, and one more for a write. */
struct placed_use {
    struct graph_use use;
    uint64_t place;
};

/* A status, with the rest of a sentence. */
static int check_step(const struct step *step, struct why *why)
{
    const struct evgpu_chain *chain = chain_of(step);
    uint8_t kind = step->task.command.kind;
    bool computes = kind == BE_LAUNCH || kind == BE_NATIVE;

    if (step->place != IN_PASSING && !computes && kind != BE_FILL &&
        !be_is_copy(&step->task.command))
        return evg_fail(why, EVGPU_EINVAL,
                        "a graph may hold only launches, enqueues, copies, fills and discards");
    for (uint32_t i = 0; i < step->task.access_count; i++) {
        const struct evgpu_buf *buf = uses_of(step)[i].buf;

        if (buf->flags & BUF_GROUP)
            return evg_fail(why, EVGPU_EINVAL,
                            "a group cannot be recorded; give it to each run as an argument");
        if (buf->dev != chain->dev ||
            (buf_on_host(buf) && !(computes && buf->flags & EVGPU_BUF_PINNED)))
            return evg_fail(why, EVGPU_EINVAL,
                            "a graph may use only device buffers of its own device, and in "
                            "launches and enqueues its pinned host buffers");
        if (buf_on_host(buf) && buf->flags & BUF_GRAPH_SCRATCH)
            return evg_fail(why, EVGPU_EINVAL, "a graph's scratch has to be device memory");
        if (buf_on_host(buf) && !chain->dev->be->reaches_pinned)
            return evg_fail(why, EVGPU_ENOTSUP, "%s cannot reach a host buffer in place",
                            chain->dev->be->name);
    }
    return 0;
}

static int check_steps(const struct evgpu_chain *chain)
{
    struct why cause;

    for (const struct step *step = chain->oldest; step; step = step->next) {
        int status = check_step(step, &cause);

        if (status) {
            evg_step_explain(step, cause.text);
            evg_chain_tell(chain, status);
            return status;
        }
    }
    return 0;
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

/* Puts the steps' uses in order, and returns how many there are. */
static size_t list_uses(const struct evgpu_chain *chain, struct placed_use *uses)
{
    size_t count = 0;

    for (const struct step *step = chain->oldest; step; step = step->next) {
        for (uint32_t i = 0; i < step->task.access_count; i++) {
            const struct use *use = &uses_of(step)[i];
            uint32_t flags = step->task.accesses[i].flags;

            uses[count++] = (struct placed_use){{use->buf, use->part, flags},
                                                2 * (uint64_t)step->index + !(flags & ACCESS_READ)};
        }
    }
    qsort(uses, count, sizeof *uses, by_buffer_and_place);
    return count;
}

static bool are_of_one_part(const struct graph_use *a, const struct graph_use *b)
{
    return a->buf == b->buf && a->part == b->part;
}

static int by_place_and_buffer(const void *left, const void *right)
{
    const struct placed_use *a = left, *b = right;
    int order = compare(a->place / 2, b->place / 2);

    return order ? order : by_buffer_and_place(left, right);
}

/* Lists the memory that each run has to clear, by the use that the fill must precede. That is
 * scratch, and memory that the graph has discarded, unless the use overwrites all of it. Returns
 * how many there are. */
static size_t list_fills(const struct placed_use *uses, size_t count, struct placed_use *fills)
{
    size_t listed = 0;
    bool stale = false;

    for (size_t i = 0; i < count; i++) {
        const struct graph_use *use = &uses[i].use;
        bool scratch = use->buf->flags & BUF_GRAPH_SCRATCH;

        /* Partitioned scratch is cleared all at once, at its WHOLE use. */
        if (!i || !are_of_one_part(&uses[i - 1].use, use))
            stale = scratch && use->part == WHOLE;
        bool last = i + 1 == count || !are_of_one_part(&uses[i + 1].use, use);

        if (buf_is_cleared(use->buf) &&
            ((stale && !(use->flags & ACCESS_COVERS)) ||
             (last && use->flags & ACCESS_DISCARDS && buf_parts_stale_together(use->buf))))
            fills[listed++] = uses[i];
        stale = use->flags & ACCESS_DISCARDS;
    }
    qsort(fills, listed, sizeof *fills, by_place_and_buffer);
    return listed;
}

/* Merges the uses into one for each buffer or part, at the start of the array, and returns how many
 * that leaves. A read counts only if no earlier step of the graph has written all of the memory.
 * Scratch is only held and not ordered, since nothing outside the graph can use it. */
static size_t merge_uses(struct placed_use *uses, size_t count)
{
    size_t merged = 0;

    for (size_t i = 0; i < count; i++) {
        struct graph_use use = uses[i].use, *last = merged ? &uses[merged - 1].use : NULL;

        if (use.buf->flags & BUF_GRAPH_SCRATCH)
            use = (struct graph_use){use.buf, WHOLE, ACCESS_SCRATCH};
        if (!last || !are_of_one_part(last, &use)) {
            uses[merged++].use = use;
            continue;
        }
        if (use.flags & ACCESS_DISCARDS)
            last->flags &= ~(uint32_t)ACCESS_STORES;
        use.flags &= ~(uint32_t)ACCESS_COVERS; /* a run covers it only if its first use does */
        last->flags |= use.flags & ~(last->flags & ACCESS_MENDS ? (uint32_t)ACCESS_READ : 0);
    }
    return merged;
}

/* The graph's one allocation is laid out twice: first with no memory, to measure it. */
struct layout {
    char *memory;
    size_t size;
    const struct placed_use *fills;
    size_t fill_count;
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
    } else if (from->kind == BE_NATIVE) {
        command.native = keep(layout, from->native, sizeof *from->native);
    } else if (from->kind == BE_SPANS) {
        struct be_spans spans = *from->spans;

        if (spans.list)
            spans.list = keep(layout, spans.list, spans.count * sizeof *spans.list);
        command.spans = keep(layout, &spans, sizeof spans);
    }
    return command;
}

static void add_command(struct layout *layout, struct evgpu_graph *graph,
                        const struct be_command *from)
{
    struct be_command command = keep_command(layout, from);

    if (graph->commands)
        graph->commands[graph->be.count++] = command;
    graph->be.weight += evg_command_weight(graph->dev->be, from);
    graph->be.calls |= from->calls;
    graph->launches += from->kind == BE_LAUNCH;
    graph->bytes_copied += be_is_copy(from) ? from->where[0].size : 0;
}

/* Adds the fills from first on that come before the step, and returns the next one. */
static size_t add_fills(struct layout *layout, struct evgpu_graph *graph, size_t first,
                        const struct step *step)
{
    const struct placed_use *fills = layout->fills;

    while (first < layout->fill_count && fills[first].place / 2 == step->index) {
        struct evgpu_buf *buf = fills[first].use.buf;
        struct evgpu_span span = buf_part_span(buf, fills[first].use.part);
        struct be_arg where = {&buf->memory, span.dst_offset, span.size};

        while (++first < layout->fill_count && fills[first].place / 2 == step->index &&
               fills[first].use.buf == buf && fills[first - 1].use.part != WHOLE &&
               fills[first].use.part == fills[first - 1].use.part + 1)
            where.size += buf_part_span(buf, fills[first].use.part).size;
        add_command(layout, graph,
                    &(struct be_command){.kind = BE_FILL, .count = 1, .where = &where});
    }
    return first;
}

static struct evgpu_graph *lay_out(struct layout *layout, const struct evgpu_chain *chain,
                                   size_t use_count)
{
    struct evgpu_graph graph = {.dev = chain->dev, .refs = 1, .use_count = use_count};
    struct evgpu_graph *place = keep(layout, NULL, sizeof graph);
    size_t fill = 0;

    graph.uses = keep(layout, NULL, use_count * sizeof *graph.uses);
    graph.be.commands = graph.commands =
        keep(layout, NULL, (chain->step_count + layout->fill_count) * sizeof *graph.commands);
    for (const struct step *step = chain->oldest; step; step = step->next) {
        fill = add_fills(layout, &graph, fill, step);
        if (step->place == ON_STREAM)
            add_command(layout, &graph, &step->task.command);
    }
    if (chain_label(chain))
        (void)snprintf(graph.label, sizeof graph.label, "%s", chain_label(chain));
    return place ? memcpy(place, &graph, sizeof graph) : NULL;
}

/* turn is an empty buffer that each run writes and never spoils. That orders the graph's runs. */
static struct evgpu_graph *record(const struct evgpu_chain *chain, struct evgpu_buf *turn)
{
    size_t count = 1;

    for (const struct step *step = chain->oldest; step; step = step->next)
        count += step->task.access_count;

    struct placed_use *uses = malloc(2 * count * sizeof *uses);

    if (!uses)
        return NULL;

    struct placed_use *fills = uses + count;

    count = list_uses(chain, uses);

    struct layout layout = {.fills = fills, .fill_count = list_fills(uses, count, fills)};

    count = merge_uses(uses, count);
    lay_out(&layout, chain, count + 1);
    layout.memory = malloc(layout.size);
    layout.size = 0;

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
    status = check_steps(chain);
    *out = status ? NULL : record(chain, turn);
    if (*out)
        evg_graph_start(*out);
    else
        mark_scratch(chain, false);
    buf_unref(turn);
    return *out || status ? status
                          : evg_fail(device_why(chain->dev), EVGPU_ENOMEM, "no memory for a graph");
}

int evgpu_graph_new(struct evgpu_chain *chain, struct evgpu_graph **out)
{
    if (out)
        *out = NULL;
    if (!chain)
        return EVGPU_ENOMEM; /* evgpu_chain_new() has set the error message */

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
