/* Builds a CUDA graph that holds no function: explicit nodes in a straight line, the shape that the
 * driver launches in constant time. Nothing is updated later. Runs on a worker, since
 * instantiating and destroying may wait for the whole GPU. */
#include "backend/cuda/graph.h"

#include "backend/cuda/context.h"
#include "backend/cuda/copy.h"
#include "backend/cuda/launch.h"
#include "backend/cuda/params.h"

struct builder {
    struct cuda_device *dev;
    CUgraph graph;
    CUgraphNode last; /* what the next node depends on; NULL before the first */
};

static const CUgraphNode *dependencies(const struct builder *builder)
{
    return builder->last ? &builder->last : NULL;
}

static CUresult add_launch(struct builder *builder, const struct be_command *command)
{
    const struct evgpu_grid *grid = &command->launch->grid;
    void *params[BE_MAX_ARGS];
    CUDA_KERNEL_NODE_PARAMS_v2 launch = {.func = command->launch->kernel->handle,
                                         .gridDimX = grid->blocks[0],
                                         .gridDimY = grid->blocks[1],
                                         .gridDimZ = grid->blocks[2],
                                         .blockDimX = grid->threads[0],
                                         .blockDimY = grid->threads[1],
                                         .blockDimZ = grid->threads[2],
                                         .sharedMemBytes = grid->shared_bytes,
                                         .kernelParams = cuda_params(command, params)};
    CUgraphNode node = NULL;
    CUresult code = evg_cu.graph_add_kernel(&node, builder->graph, dependencies(builder),
                                            builder->last != NULL, &launch);

    builder->last = node;
    return code ? code : evg_cuda_set_attributes(node, command->launch);
}

static CUresult add_fill(struct builder *builder, const struct be_command *command)
{
    CUDA_MEMSET_NODE_PARAMS fill = {.dst = device_pointer(command->args[0]),
                                    .value = command->byte,
                                    .elementSize = 1,
                                    .width = command->where[0].size,
                                    .height = 1};
    CUgraphNode node = NULL;
    CUresult code = evg_cu.graph_add_fill(&node, builder->graph, dependencies(builder),
                                          builder->last != NULL, &fill, builder->dev->context);

    builder->last = node;
    return code;
}

static CUresult add_copy(struct builder *builder, CUDA_MEMCPY3D box)
{
    CUgraphNode node = NULL;
    CUresult code = evg_cu.graph_add_copy(&node, builder->graph, dependencies(builder),
                                          builder->last != NULL, &box, builder->dev->context);

    builder->last = node;
    return code;
}

/* The driver has no graph node for a batch copy, so each span of a list gets a node. */
static CUresult add_spans(struct builder *builder, const struct be_command *command)
{
    CUresult code = CUDA_SUCCESS;

    if (be_takes_rows(&builder->dev->base, command->spans))
        return add_copy(builder, evg_cuda_rows_box(command));
    for (size_t i = 0; i < command->spans->count && !code; i++)
        code = add_copy(builder, evg_cuda_span_box(command, be_span_at(command->spans, i)));
    return code;
}

static CUresult add_command(struct builder *builder, const struct be_command *command)
{
    switch (command->kind) {
    case BE_LAUNCH:
        return add_launch(builder, command);
    case BE_FILL:
        return add_fill(builder, command);
    case BE_COPY:
        return add_copy(builder, evg_cuda_span_box(command, be_whole_span(command)));
    case BE_SPANS:
        return add_spans(builder, command);
    default:
        INVARIANT(command->kind == BE_NOTHING);
        return CUDA_SUCCESS;
    }
}

static bool pays(const struct be_device *dev, const struct be_graph *graph)
{
    size_t nodes = 0, listed = 0;

    for (size_t i = 0; i < graph->count; i++) {
        const struct be_command *command = &graph->commands[i];

        if (command->kind == BE_SPANS && !be_takes_rows(dev, command->spans))
            listed += command->spans->count;
        else
            nodes += command->kind != BE_NOTHING;
    }
    return nodes + listed >= MIN_GRAPH_NODES && listed <= MAX_GRAPH_SPANS;
}

/* Polls, since cuStreamSynchronize() spins, and a fault may never wake a thread that sleeps. */
static CUresult wait_for(CUstream stream)
{
    uint64_t began = clock_now();
    CUresult code;

    while ((code = evg_cu.stream_query(stream)) == CUDA_ERROR_NOT_READY)
        clock_sleep(clock_backoff(clock_now() - began));
    return code;
}

/* Uploads the graph now, so that its first launch need not. It waits for that, since the driver
 * does not order a launch after an upload on another stream. The stream is temporary, since the
 * device's own streams use up the GPU's hardware queues. */
static CUresult upload(CUgraphExec executable)
{
    CUstream stream = NULL;
    CUresult code = evg_cu.stream_create(&stream, CU_STREAM_NON_BLOCKING, 0);

    if (code)
        return code;
    code = evg_cu.graph_upload(executable, stream);
    if (!code)
        code = wait_for(stream);
    evg_cu.stream_destroy(stream);
    return code;
}

struct be_result evg_cuda_graph_new(struct be_device *dev, struct be_graph *graph)
{
    struct builder builder = {.dev = cuda_device_of(dev)};
    CUgraphExec executable = NULL;

    if (!pays(dev, graph))
        return (struct be_result){EVGPU_ENOTSUP, 0};

    CUresult code = evg_cu.graph_create(&builder.graph, 0);

    if (code)
        return evg_cuda_result(code);
    for (size_t i = 0; i < graph->count && !code; i++)
        code = add_command(&builder, &graph->commands[i]);
    if (!code)
        code = evg_cu.graph_instantiate(&executable, builder.graph, 0);
    evg_cu.graph_destroy(builder.graph);
    if (code)
        return evg_cuda_result(code);

    code = upload(executable);
    if (code)
        evg_cu.graph_exec_destroy(executable);
    else
        graph->handle = executable;
    return evg_cuda_result(code);
}

void evg_cuda_graph_free(struct be_device *dev, struct be_graph *graph)
{
    (void)dev;
    if (graph->handle)
        evg_cu.graph_exec_destroy(graph->handle);
    graph->handle = NULL;
}
