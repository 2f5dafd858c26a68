/* Graphs whose nodes lie in a straight line. A node is an operation, made when it is added and
 * never changed. An executable graph is the nodes that its graph had, and a launch is one
 * operation that runs them in turn. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { GRAPH_MAGIC = 0x47726170, EXEC_MAGIC = 0x45786563 };

struct CUgraph_st {
    struct object object; /* its context is that of its nodes, or NULL */
    CUgraph next;
    size_t holders; /* the caller, executable graphs, and launches that have not ended */
    struct op *first, *last;
    size_t count;
    size_t sound;     /* nodes before the first whose memory or module has gone */
    const char *gone; /* which of the two */
};

struct CUgraphExec_st {
    struct object object;
    struct op *launch; /* each launch is a copy of it */
    struct point last; /* the end of its latest launch or upload */
    struct point upload;
    bool uploaded;
};

static CUgraph graphs;
static struct object *dead_graphs, *dead_execs;

static void *revive(struct object **dead, size_t size)
{
    struct object *object = *dead ? *dead : zeroed_object(size);

    *dead = object->next_dead;
    counts[COUNT_graphs]++;
    return memset(object, 0, size);
}

CUgraph graph_new(void)
{
    CUgraph graph = revive(&dead_graphs, sizeof *graph);

    graph->object.magic = GRAPH_MAGIC;
    graph->holders = 1;
    graph->sound = SIZE_MAX;
    graph->next = graphs;
    return graphs = graph;
}

void graph_release(CUgraph graph)
{
    CUgraph *link = &graphs;

    if (--graph->holders)
        return;
    while (*link != graph)
        link = &(*link)->next;
    *link = graph->next;
    while (graph->first) {
        struct op *node = graph->first;

        graph->first = node->next;
        op_free(node);
    }
    graph->object.next_dead = dead_graphs;
    dead_graphs = &graph->object;
}

struct op *graph_first(CUgraph graph)
{
    return graph->first;
}

static bool uses_memory(const struct op *node, uintptr_t start, uintptr_t end)
{
    for (const struct use *use = node->uses; use < node->uses + node->use_count; use++)
        if (use->start < end && start < use->end)
            return true;
    return false;
}

/* Freeing what a graph uses is allowed. Running it afterwards is not. */
static void lose(uintptr_t start, uintptr_t end, CUmodule module)
{
    for (CUgraph graph = graphs; graph; graph = graph->next) {
        size_t i = 0;

        for (const struct op *node = graph->first; node && i < graph->sound;
             node = node->next, i++) {
            if (uses_memory(node, start, end) ||
                (node->kind == OP_KERNEL && node->kernel.module == module)) {
                graph->sound = i;
                graph->gone = module ? "a module that was unloaded" : "memory that was freed";
            }
        }
    }
}

void graphs_lose_memory(uintptr_t start, uintptr_t end)
{
    lose(start, end, NULL);
}

void graphs_lose_module(CUmodule module)
{
    lose(0, 0, module);
}

static void check_graph(CUgraph graph)
{
    if (!graph || graph->object.magic != GRAPH_MAGIC)
        undefined("%p is no graph, or one that was destroyed", (void *)graph);
}

static void check_sound(CUgraph graph, size_t count)
{
    if (graph->sound < count)
        undefined("node %zu of a graph uses %s", graph->sound, graph->gone);
}

CUresult cuGraphCreate(CUgraph *out, unsigned flags)
{
    CALL(cuGraphCreate);
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    *out = graph_new();
    return CUDA_SUCCESS;
}

void graph_destroy(CUgraph graph)
{
    check_graph(graph);
    graph->object.magic = 0;
    counts[COUNT_graphs]--;
    graph_release(graph);
}

CUresult cuGraphDestroy(CUgraph graph)
{
    CALL(cuGraphDestroy);
    if (!graph)
        return CUDA_ERROR_INVALID_VALUE;
    graph_destroy(graph);
    return status;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    CALL(cuGraphGetNodes);
    if (!graph || !count)
        return CUDA_ERROR_INVALID_VALUE;
    check_graph(graph);
    if (nodes)
        undefined("listing a graph's nodes is not modelled");
    *count = graph->count;
    return CUDA_SUCCESS;
}

void graph_append(CUgraph graph, CUcontext context, struct op *node)
{
    if (graph->count && graph->object.context != context)
        undefined("a graph with nodes on two devices is not modelled");
    object_init(&graph->object, GRAPH_MAGIC, context);
    *(graph->count++ ? &graph->last->next : &graph->first) = node;
    graph->last = node;
}

/* Takes node. A real driver would run one that depends on nothing beside the others. */
static CUresult add(CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t after_count,
                    CUcontext context, struct op *node)
{
    check_graph(graph);
    if (!out || (after_count && !after) || (after_count == 2 && after[0] == after[1])) {
        op_free(node);
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (after_count != (graph->count > 0) || (after_count && *after != (CUgraphNode)graph->last))
        undefined(
            "node %zu does not depend on just the one before: only a straight line is modelled",
            graph->count);
    graph_append(graph, context, node);
    *out = (CUgraphNode)node;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *after,
                              size_t after_count, const CUDA_KERNEL_NODE_PARAMS *params)
{
    struct op *node;

    CALL(cuGraphAddKernelNode);
    status = params && params->func ? kernel_of_params(params, &node) : CUDA_ERROR_INVALID_VALUE;
    return status ? status : add(out, graph, after, after_count, current_context(), node);
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *after,
                              size_t after_count, const CUDA_MEMCPY3D *box, CUcontext context)
{
    struct op *node;

    CALL(cuGraphAddMemcpyNode);
    if (!box || !context || copy_of_box(context, box, &node) || !node)
        return CUDA_ERROR_INVALID_VALUE;
    order_sort(node);
    order_check_itself(node);
    return add(out, graph, after, after_count, context, node);
}

CUresult cuGraphAddMemsetNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *after,
                              size_t after_count, const CUDA_MEMSET_NODE_PARAMS *rows,
                              CUcontext context)
{
    struct op *node;

    CALL(cuGraphAddMemsetNode);
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    status = rows ? fill_of_rows(context, rows, &node) : CUDA_ERROR_INVALID_VALUE;
    return status ? status : add(out, graph, after, after_count, context, node);
}

static struct op *launch_new(CUgraph graph, size_t count, size_t use_count)
{
    struct op *op = op_new(OP_GRAPH, use_count, 0);

    op->graph.source = graph;
    op->graph.count = count;
    graph->holders++;
    return op;
}

static void add_uses(struct op *op, const struct op *from)
{
    memcpy(op->uses + op->use_count, from->uses, from->use_count * sizeof *op->uses);
    op->use_count += from->use_count;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, unsigned long long flags)
{
    size_t use_count = 0;
    CUgraphExec exec;

    CALL(cuGraphInstantiateWithFlags);
    check_graph(graph);
    if (flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) /* only cuGraphInstantiateWithParams has it */
        return CUDA_ERROR_INVALID_VALUE;
    if (flags & ~(unsigned long long)CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY)
        undefined("instantiating with flags %#llx, is not modelled", flags);
    if (graph->count && graph->object.context != current_context())
        return CUDA_ERROR_INVALID_VALUE;
    check_sound(graph, graph->count);
    for (const struct op *node = graph->first; node; node = node->next)
        use_count += node->use_count;
    exec = revive(&dead_execs, sizeof *exec);
    object_init(&exec->object, EXEC_MAGIC, current_context());
    exec->launch = launch_new(graph, graph->count, use_count);
    for (const struct op *node = graph->first; node; node = node->next)
        add_uses(exec->launch, node);
    order_sort(exec->launch);
    *out = exec;
    return CUDA_SUCCESS;
}

/* Makes the stream wait for the latest launch or upload, wherever that was. */
static CUresult take_turn(CUgraphExec exec, CUstream stream)
{
    struct op *wait;

    object_check(exec, EXEC_MAGIC, "executable graph");
    check_sound(exec->launch->graph.source, exec->launch->graph.count);
    if (stream->object.context != exec->object.context)
        return CUDA_ERROR_INVALID_VALUE;
    if (stream->capture)
        return capture_ruin(stream->capture);
    if (exec->last.queue == stream->queue || point_passed(exec->last))
        return CUDA_SUCCESS;
    wait = op_new(OP_WAIT, 0, 0);
    wait->wait = exec->last;
    return stream_push(stream, wait, &(struct point){0});
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream stream)
{
    CALL(cuGraphUpload);
    stream = stream_resolve(stream);
    status = take_turn(exec, stream);
    if (status)
        return status;
    exec->uploaded = true;
    status = stream_push(stream, op_new(OP_WAIT, 0, 0), &exec->last);
    exec->upload = exec->last;
    return status;
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream)
{
    struct op *op;

    CALL(cuGraphLaunch);
    stream = stream_resolve(stream);
    status = take_turn(exec, stream);
    if (status)
        return status;
    /* cuda.h orders a launch behind earlier launches, and says nothing of uploads. */
    if (!order_follows(stream->queue, exec->upload))
        undefined("missing wait: a graph is launched while another stream may be uploading it");
    exec->upload = (struct point){0};
    counts[COUNT_cold_graphs] += !exec->uploaded;
    exec->uploaded = true;
    op = launch_new(exec->launch->graph.source, exec->launch->graph.count, exec->launch->use_count);
    add_uses(op, exec->launch);
    return stream_push(stream, op, &exec->last);
}

/* A launch in flight goes on. */
CUresult cuGraphExecDestroy(CUgraphExec exec)
{
    CALL(cuGraphExecDestroy);
    object_check(exec, EXEC_MAGIC, "executable graph");
    op_free(exec->launch);
    exec->object = (struct object){.next_dead = dead_execs};
    dead_execs = &exec->object;
    counts[COUNT_graphs]--;
    if (options.free_waits)
        device_drain(current_context());
    return status;
}
