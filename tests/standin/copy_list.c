/* Copies and fills of many ranges in one operation: rows, and batches. */
#include <inttypes.h>

#include "driver.h"

enum { ALLOCATED_PITCH = 512 };

static enum op_kind direction(uintptr_t to, uintptr_t from)
{
    if (is_device_address(to) == is_device_address(from))
        return OP_COPY;
    return is_device_address(to) ? OP_UPLOAD : OP_DOWNLOAD;
}

/* One end of a copy of rows. */
struct side {
    CUmemorytype type;
    const void *host;
    CUdeviceptr device;
    size_t x, y, pitch;
};

/* Its first byte, or 0 if the driver refuses it. The gaps between rows must be in the same
 * allocation too. */
static uintptr_t first_byte(struct side side, size_t width, size_t rows)
{
    uintptr_t base = side.type == CU_MEMORYTYPE_HOST ? (uintptr_t)side.host : side.device;
    uintptr_t start = base + side.y * side.pitch + side.x;
    uintptr_t end = start + (rows - 1) * side.pitch + width;
    const struct block *block;

    if (side.type == CU_MEMORYTYPE_ARRAY)
        undefined("CUDA arrays are not modelled");
    if (!base || !side.type || side.type > CU_MEMORYTYPE_UNIFIED ||
        side.pitch > options.max_pitch ||
        ((side.pitch || rows > 1) && side.pitch < side.x + width) || end <= start)
        return 0;
    if (side.type != CU_MEMORYTYPE_UNIFIED &&
        is_device_address(base) != (side.type == CU_MEMORYTYPE_DEVICE))
        undefined("%#" PRIxPTR " is not of the memory type that the copy names", base);
    block = block_find(start, end);
    if (is_device_address(base) && (!block || start < block->start || end > block->end))
        undefined("%zu rows at %#" PRIxPTR " are not inside one live device allocation", rows,
                  start);
    return block && (start < block->start || end > block->end) ? 0 : start;
}

static CUresult keep_if_sound(CUresult status, struct op *op, struct op **out)
{
    if (status)
        op_free(op);
    *out = status ? NULL : op;
    return status;
}

/* An empty box gives no operation. */
CUresult copy_of_box(CUcontext context, const CUDA_MEMCPY3D *box, struct op **out)
{
    struct side target = {box->dstMemoryType, box->dstHost, box->dstDevice,
                          box->dstXInBytes,   box->dstY,    box->dstPitch};
    struct side source = {box->srcMemoryType, box->srcHost, box->srcDevice,
                          box->srcXInBytes,   box->srcY,    box->srcPitch};
    CUresult status = CUDA_SUCCESS;
    uintptr_t to, from;
    struct op *op;

    *out = NULL;
    if (box->srcLOD || box->dstLOD || box->reserved0 || box->reserved1)
        return CUDA_ERROR_INVALID_VALUE;
    if (!box->WidthInBytes || !box->Height || !box->Depth)
        return CUDA_SUCCESS;
    if (box->Depth > 1 || box->srcZ || box->dstZ)
        undefined("copies of more than one slice are not modelled");
    to = first_byte(target, box->WidthInBytes, box->Height);
    from = first_byte(source, box->WidthInBytes, box->Height);
    if (!to || !from || (box->srcHeight && box->srcHeight < box->srcY + box->Height) ||
        (box->dstHeight && box->dstHeight < box->dstY + box->Height))
        return CUDA_ERROR_INVALID_VALUE;
    op = copy_new(direction(to, from), box->Height);
    for (size_t row = 0; row < box->Height && !status; row++)
        status = copy_add(op, context, to + row * target.pitch, from + row * source.pitch,
                          box->WidthInBytes);
    return keep_if_sound(status, op, out);
}

CUresult fill_of_rows(CUcontext context, const CUDA_MEMSET_NODE_PARAMS *rows, struct op **out)
{
    size_t element = rows->elementSize, width = rows->width * element;
    struct side target = {CU_MEMORYTYPE_DEVICE, .device = rows->dst,
                          .pitch = rows->height > 1 ? rows->pitch : 0};
    CUresult status = CUDA_SUCCESS;
    struct op *op;

    if ((element != 1 && element != 2 && element != 4) || !width || !rows->height ||
        (rows->dst | target.pitch) % element || (uint64_t)rows->value >> 8 * element ||
        !first_byte(target, width, rows->height))
        return CUDA_ERROR_INVALID_VALUE;
    op = copy_new(OP_FILL, rows->height);
    op->copy.value = rows->value;
    op->copy.element = rows->elementSize;
    for (size_t row = 0; row < rows->height && !status; row++)
        status = copy_add(op, context, rows->dst + row * target.pitch, 0, width);
    return keep_if_sound(status, op, out);
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *box, CUstream stream)
{
    struct op *op;

    CALL(cuMemcpy3DAsync);
    stream = stream_resolve(stream);
    status = copy_of_box(stream->object.context, box, &op);
    return op ? copy_push(stream, op) : status;
}

#define SAME(field) .field = rows->field

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *rows, CUstream stream)
{
    const CUDA_MEMCPY3D box = {SAME(srcXInBytes),  SAME(srcY),      SAME(srcMemoryType),
                               SAME(srcHost),      SAME(srcDevice), SAME(srcPitch),
                               SAME(dstXInBytes),  SAME(dstY),      SAME(dstMemoryType),
                               SAME(dstHost),      SAME(dstDevice), SAME(dstPitch),
                               SAME(WidthInBytes), SAME(Height),    .Depth = 1};
    struct op *op;

    CALL(cuMemcpy2DAsync);
    stream = stream_resolve(stream);
    status = copy_of_box(stream->object.context, &box, &op);
    /* cuda.h: within a device it "may fail for pitches not computed by cuMemAllocPitch()". */
    if (op && op->kind == OP_COPY && is_device_address(op->uses->start) && !options.any_pitch &&
        (rows->srcPitch | rows->dstPitch) % ALLOCATED_PITCH)
        return keep_if_sound(CUDA_ERROR_INVALID_VALUE, op, &op);
    return op ? copy_push(stream, op) : status;
}

#if CUDA_VERSION >= 12080

static bool attributes_are_sound(const CUmemcpyAttributes *attributes, const size_t *firsts,
                                 size_t attribute_count, size_t count)
{
    if (!attributes || !firsts || !attribute_count || firsts[0])
        return false;
    for (size_t i = 0; i < attribute_count; i++) {
        CUmemcpySrcAccessOrder order = attributes[i].srcAccessOrder;

        if (firsts[i] >= count || (i && firsts[i] <= firsts[i - 1]) ||
            order < CU_MEMCPY_SRC_ACCESS_ORDER_STREAM || order > CU_MEMCPY_SRC_ACCESS_ORDER_ANY ||
            attributes[i].flags & ~(unsigned)CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE)
            return false;
        if (order != CU_MEMCPY_SRC_ACCESS_ORDER_STREAM)
            undefined("a batch whose sources are read out of stream order is not modelled");
    }
    return true;
}

static bool is_registered(uintptr_t address)
{
    const struct block *block = block_find(address, address + 1);

    return block && block->kind == BLOCK_REGISTERED;
}

/* The form of driver 12.8, which can say which copy it refused. */
static CUresult batch_v1(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                         CUmemcpyAttributes *attributes, size_t *firsts, size_t attribute_count,
                         size_t *refused, CUstream stream)
{
    struct op *op;

    CALL(cuMemcpyBatchAsync);
    *refused = SIZE_MAX;
    stream = stream_resolve(stream);
    if (!to || !from || !sizes || stream == stream->object.context->legacy ||
        !attributes_are_sound(attributes, firsts, attribute_count, count))
        return CUDA_ERROR_INVALID_VALUE;
    if (stream->capture)
        return capture_ruin(stream->capture);
    if (!options.host_pointers && (is_registered(to[0]) || is_registered(from[0]))) {
        device_fault(stream->object.context);
        return CUDA_SUCCESS;
    }
    op = copy_new(direction(to[0], from[0]), count);
    for (size_t i = 0; i < count; i++) {
        if (!sizes[i] || copy_add(op, stream->object.context, to[i], from[i], sizes[i])) {
            *refused = i;
            return keep_if_sound(CUDA_ERROR_INVALID_VALUE, op, &op);
        }
    }
    return copy_push(stream, op);
}

static CUresult batch_v2(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                         CUmemcpyAttributes *attributes, size_t *firsts, size_t attribute_count,
                         CUstream stream)
{
    return batch_v1(to, from, sizes, count, attributes, firsts, attribute_count, &(size_t){0},
                    stream);
}

/* From 13.0 on, the header turns the plain name into the _v2 one. */
#undef cuMemcpyBatchAsync
EXPORT_SINCE(12080, cuMemcpyBatchAsync, batch_v1);
EXPORT_SINCE(13000, cuMemcpyBatchAsync_v2, batch_v2);

#endif
