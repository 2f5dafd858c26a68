/* Builds a CUDA graph that holds functions of the caller's, by capturing all of its commands on a
 * private stream. Runs on the thread that calls those functions. */
#include "backend/cuda/capture.h"

#include "backend/cuda/context.h"
#include "backend/cuda/copy.h"

static CUresult count_nodes(CUstream stream, size_t *count)
{
    CUstreamCaptureStatus status;
    CUgraph graph = NULL;
    CUresult code = evg_cu.capture_info(stream, &status, NULL, &graph, NULL, NULL);

    if (!code && status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        code = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    return code ? code : evg_cu.graph_nodes(graph, NULL, count);
}

/* A function that adds no node has done its work outside the captured stream. Launching the graph
 * would not repeat that work, so the capture fails. */
static struct be_result capture_function(struct be_device *dev, CUstream stream,
                                         const struct be_command *command)
{
    size_t before = 0, after = 0;
    struct be_result result = evg_cuda_result(count_nodes(stream, &before));

    if (!result.status)
        result = dev->backend->run(dev, (struct be_stream *)stream, command);
    if (!result.status)
        result = evg_cuda_result(count_nodes(stream, &after));
    return result.status || after > before ? result : be_status(EVGPU_ENOTSUP);
}

/* A batch copy cannot be captured. */
static CUresult capture_list(CUstream stream, const struct be_command *command)
{
    CUresult code = CUDA_SUCCESS;

    for (size_t i = 0; i < command->spans->count && !code; i++) {
        CUDA_MEMCPY3D box = evg_cuda_span_box(command, be_span_at(command->spans, i));

        code = evg_cu.copy_3d(&box, stream);
    }
    return code;
}

static struct be_result capture_command(struct be_device *dev, CUstream stream,
                                        const struct be_command *command)
{
    if (command->kind == BE_NATIVE)
        return capture_function(dev, stream, command);
    if (command->kind == BE_SPANS && !be_takes_rows(dev, command->spans)) {
        *cuda_launched_slot(cuda_device_of(dev), stream) = NULL;
        return evg_cuda_result(capture_list(stream, command));
    }
    return dev->backend->run(dev, (struct be_stream *)stream, command);
}

/* *out may be set whatever the result. */
static struct be_result capture(struct be_device *dev, CUstream stream,
                                const struct be_graph *graph, CUgraph *out)
{
    struct be_result result =
        evg_cuda_result(evg_cu.capture_begin(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));

    if (result.status)
        return result;
    for (size_t i = 0; i < graph->count && !result.status; i++)
        result = capture_command(dev, stream, &graph->commands[i]);

    struct be_result ended = evg_cuda_result(evg_cu.capture_end(stream, out));

    return result.status ? result : ended;
}

/* Switches this thread from relaxed to thread-local capture mode for the capture. A call that the
 * graph would not repeat, such as an allocation or a synchronous copy, then invalidates the capture
 * and does not go unnoticed. */
static struct be_result capture_strictly(struct be_device *dev, CUstream stream,
                                         const struct be_graph *graph, CUgraph *out)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    struct be_result result = evg_cuda_result(evg_cu.exchange_capture_mode(&mode));

    if (result.status)
        return result;
    result = capture(dev, stream, graph, out);
    evg_cu.exchange_capture_mode(&mode);
    return result;
}

struct be_result evg_cuda_graph_capture(struct be_device *dev, struct be_graph *graph)
{
    CUstream stream = NULL;
    CUgraph captured = NULL;
    CUgraphExec executable = NULL;
    CUresult code = evg_cu.stream_create(&stream, CU_STREAM_NON_BLOCKING, 0);

    if (code)
        return evg_cuda_result(code);

    struct be_result result = capture_strictly(dev, stream, graph, &captured);

    evg_cu.stream_destroy(stream);
    if (!result.status)
        result = evg_cuda_result(evg_cu.graph_instantiate(&executable, captured, 0));
    if (captured)
        evg_cu.graph_destroy(captured);
    if (!result.status)
        graph->handle = executable;
    return result;
}
