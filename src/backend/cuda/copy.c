/* Queues flat copies, 2-D copies and lists, each in the fewest driver calls. Runs on the thread
 * that feeds the stream. A peer GPU's memory comes here only once peer access is enabled, so the
 * calls that take no context work on it too. */
#include "backend/cuda/copy.h"

#include "backend/cuda/context.h"

#define CALL_REQUIRES_NEWER_DRIVER ((CUresult)36) /* toolkits before 13.0 lack its name */

static CUresult copy_span(CUstream stream, const struct be_command *command, struct evgpu_span span)
{
    const struct be_slab *to = command->where[0].slab, *from = command->where[1].slab;
    char *target = (char *)command->args[0] + span.dst_offset;
    const char *source = (const char *)command->args[1] + span.src_offset;

    if (from->host)
        return evg_cu.upload(device_pointer(target), source, span.size, stream);
    if (to->host)
        return evg_cu.download(target, device_pointer(source), span.size, stream);

    CUcontext target_context = cuda_device_of(to->owner)->context;
    CUcontext source_context = cuda_device_of(from->owner)->context;

    if (target_context == source_context)
        return evg_cu.copy(device_pointer(target), device_pointer(source), span.size, stream);
    return evg_cu.copy_peer(device_pointer(target), target_context, device_pointer(source),
                            source_context, span.size, stream);
}

CUDA_MEMCPY3D evg_cuda_span_box(const struct be_command *command, struct evgpu_span span)
{
    return (CUDA_MEMCPY3D){.dstMemoryType = CU_MEMORYTYPE_DEVICE,
                           .dstDevice = device_pointer(command->args[0]) + span.dst_offset,
                           .srcMemoryType = CU_MEMORYTYPE_DEVICE,
                           .srcDevice = device_pointer(command->args[1]) + span.src_offset,
                           .WidthInBytes = span.size,
                           .Height = 1,
                           .Depth = 1};
}

CUDA_MEMCPY3D evg_cuda_rows_box(const struct be_command *command)
{
    const struct be_spans *rows = command->spans;
    CUDA_MEMCPY3D box = evg_cuda_span_box(command, rows->first_row);

    box.dstPitch = rows->dst_pitch;
    box.srcPitch = rows->src_pitch;
    box.Height = box.dstHeight = box.srcHeight = rows->count;
    return box;
}

static CUresult transfer_rows(CUstream stream, const struct be_command *command)
{
    const struct be_spans *rows = command->spans;
    char *target = (char *)command->args[0] + rows->first_row.dst_offset;
    const char *source = (const char *)command->args[1] + rows->first_row.src_offset;
    bool upload = command->where[1].slab->host;

    /* Of each side's two addresses, the driver reads the one that its type names. */
    return evg_cu.copy_2d(
        &(CUDA_MEMCPY2D){.dstMemoryType = upload ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
                         .dstDevice = device_pointer(target),
                         .dstHost = target,
                         .dstPitch = rows->dst_pitch,
                         .srcMemoryType = upload ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
                         .srcDevice = device_pointer(source),
                         .srcHost = source,
                         .srcPitch = rows->src_pitch,
                         .WidthInBytes = rows->first_row.size,
                         .Height = rows->count},
        stream);
}

/* Within device memory cuMemcpy2DAsync() may refuse a pitch that cuMemAllocPitch() did not choose.
 * The 3-D call has no such clause. */
static CUresult copy_rows(CUstream stream, const struct be_command *command)
{
    if (command->where[0].slab->host || command->where[1].slab->host)
        return transfer_rows(stream, command);

    CUDA_MEMCPY3D box = evg_cuda_rows_box(command);

    return evg_cu.copy_3d(&box, stream);
}

static CUresult copy_batch(CUstream stream, const struct be_command *command, size_t first,
                           size_t count)
{
    CUdeviceptr targets[MAX_BATCH_SPANS], sources[MAX_BATCH_SPANS];
    size_t sizes[MAX_BATCH_SPANS], from_the_start = 0, refused;
    struct batch_attributes attributes = {.source_order = BATCH_IN_STREAM_ORDER};

    for (size_t i = 0; i < count; i++) {
        struct evgpu_span span = be_span_at(command->spans, first + i);

        targets[i] = device_pointer(command->args[0]) + span.dst_offset;
        sources[i] = device_pointer(command->args[1]) + span.src_offset;
        sizes[i] = span.size;
    }
    return evg_cu.copy_batch(targets, sources, sizes, count, &attributes, &from_the_start, 1,
                             &refused, stream);
}

static CUresult copy_list(const struct be_device *dev, CUstream stream,
                          const struct be_command *command)
{
    const struct be_spans *spans = command->spans;
    CUresult code = CUDA_SUCCESS;
    size_t queued = 0;

    while (dev->max_spans == MAX_BATCH_SPANS && spans->count - queued > 1 && !code) {
        size_t count = min_u64(spans->count - queued, MAX_BATCH_SPANS);

        code = copy_batch(stream, command, queued, count);
        if (!code)
            queued += count;
    }
    /* A driver may export a call that its kernel module or its platform lacks. */
    if (code == CUDA_ERROR_NOT_SUPPORTED || code == CALL_REQUIRES_NEWER_DRIVER)
        code = CUDA_SUCCESS;
    while (queued < spans->count && !code)
        code = copy_span(stream, command, be_span_at(spans, queued++));
    return code;
}

CUresult evg_cuda_copy(const struct be_device *dev, CUstream stream,
                       const struct be_command *command)
{
    if (command->kind == BE_COPY)
        return copy_span(stream, command, be_whole_span(command));
    return be_takes_rows(dev, command->spans) ? copy_rows(stream, command)
                                              : copy_list(dev, stream, command);
}
