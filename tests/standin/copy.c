/* Flat copies and fills. The bytes move when the stream comes to them, never during the call,
 * except that a call with pageable memory blocks until then. */
#include <inttypes.h>
#include <string.h>

#include "driver.h"

static CUcontext owner(uintptr_t address, size_t size)
{
    const struct block *block = block_find(address, address + 1);

    if (!block || block->kind != BLOCK_DEVICE || size > block->end - address)
        undefined("%zu bytes at %#" PRIxPTR " are not inside one live device allocation", size,
                  address);
    return block->context;
}

/* Where the bytes are, or NULL for host memory that is only partly in one pinned block. A NULL
 * context reaches every device. */
static void *bytes_for(struct op *op, CUcontext context, uintptr_t address, size_t size)
{
    const struct block *pin;

    if (is_device_address(address)) {
        CUcontext found = owner(address, size);

        if (context && !reaches(context, found))
            undefined("%#" PRIxPTR " is on device %d, which a stream of device %d cannot reach",
                      address, ordinal(found), ordinal(context));
        return device_bytes(address);
    }
    pin = block_find(address, address + size);
    if (pin && (address < pin->start || address + size > pin->end))
        return NULL;
    op->copy.pageable |= !pin || !(pin->portable || pin->context == context);
    return (void *)address;
}

/* With room for so many moves. */
struct op *copy_new(enum op_kind kind, size_t moves)
{
    struct op *op = op_new(kind, 2 * moves, moves * sizeof *op->copy.moves);

    op->copy.moves = (struct move *)(op->uses + 2 * moves);
    return op;
}

/* A fill and a flag have no source. */
CUresult copy_add(struct op *op, CUcontext context, uintptr_t to, uintptr_t from, size_t size)
{
    struct move *move = &op->copy.moves[op->copy.count++];

    *move = (struct move){bytes_for(op, context, to, size), NULL, size};
    op->copy.size += size;
    op->uses[op->use_count++] = (struct use){to, to + size, true, false};
    if (op->kind == OP_FILL || op->kind == OP_FLAG)
        return move->to ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    move->from = bytes_for(op, context, from, size);
    op->uses[op->use_count++] = (struct use){from, from + size, false, false};
    return move->to && move->from ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Takes op, whatever the result. */
CUresult copy_push(CUstream stream, struct op *op)
{
    bool blocks = op->copy.pageable && op->kind != OP_FLAG;
    struct point point;
    CUresult status;

    order_sort(op);
    order_check_itself(op);
    status = stream_push(stream, op, &point);
    if (status || !blocks)
        return status;
    counts[COUNT_pageable_copies]++;
    return point_await(point, stream->object.context, false);
}

/* On a worker, without the lock. */
void copy_run(const struct op *op)
{
    for (const struct move *move = op->copy.moves; move < op->copy.moves + op->copy.count; move++) {
        if (op->kind == OP_FLAG)
            __atomic_store_n((uint32_t *)move->to, op->copy.value, __ATOMIC_RELEASE);
        else if (op->kind != OP_FILL)
            memcpy(move->to, move->from, move->size);
        else if (op->copy.element <= 1)
            memset(move->to, (int)op->copy.value, move->size);
        else
            for (size_t at = 0; at < move->size; at += op->copy.element)
                memcpy((char *)move->to + at, &op->copy.value, op->copy.element);
    }
}

static CUresult push_one(struct op *op, CUstream stream, CUcontext context, uintptr_t to,
                         uintptr_t from, size_t size)
{
    CUresult status = copy_add(op, context, to, from, size);

    if (!status)
        return copy_push(stream, op);
    op_free(op);
    return status;
}

static CUresult transfer(enum op_kind kind, CUdeviceptr device, uintptr_t host, size_t size,
                         CUstream stream)
{
    bool up = kind == OP_UPLOAD;

    if (!size)
        return CUDA_SUCCESS;
    if (is_device_address(host))
        undefined("%#" PRIxPTR " is a device address, given as the host side of a copy", host);
    owner(device, size);
    return push_one(copy_new(kind, 1), stream, stream->object.context, up ? device : host,
                    up ? host : device, size);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
    CALL(cuMemcpyHtoDAsync);
    return transfer(OP_UPLOAD, to, (uintptr_t)from, size, stream_resolve(stream));
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
    CALL(cuMemcpyDtoHAsync);
    return transfer(OP_DOWNLOAD, from, (uintptr_t)to, size, stream_resolve(stream));
}

static CUresult on_devices(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream,
                           CUcontext context)
{
    CUcontext target = owner(to, size), source = owner(from, size);

    if (target != source && (reaches(target, source) || reaches(source, target)))
        counts[COUNT_peer_direct]++;
    else if (target != source)
        counts[COUNT_peer_staged]++;
    return push_one(copy_new(OP_COPY, 1), stream, context, to, from, size);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    CALL(cuMemcpyDtoDAsync);
    stream = stream_resolve(stream);
    return size ? on_devices(to, from, size, stream, stream->object.context) : CUDA_SUCCESS;
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext target, CUdeviceptr from, CUcontext source,
                           size_t size, CUstream stream)
{
    CALL(cuMemcpyPeerAsync);
    stream = stream_resolve(stream);
    if (!size)
        return CUDA_SUCCESS;
    if (owner(to, size) != target || owner(from, size) != source)
        undefined("cuMemcpyPeerAsync names a context that does not own the memory");
    if (target->fault || source->fault)
        return target->fault ? target->fault : source->fault;
    return on_devices(to, from, size, stream, NULL);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream)
{
    struct op *op;

    CALL(cuMemsetD8Async);
    stream = stream_resolve(stream);
    if (!size)
        return CUDA_SUCCESS;
    owner(to, size);
    op = copy_new(OP_FILL, 1);
    op->copy.value = byte;
    return push_one(op, stream, stream->object.context, to, 0, size);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr to, cuuint32_t value, unsigned flags)
{
    struct op *op;

    CALL(cuStreamWriteValue32);
    stream = stream_resolve(stream);
    if (flags || to % sizeof value || !block_find(to, to + 1))
        return CUDA_ERROR_INVALID_VALUE;
    op = copy_new(OP_FLAG, 1);
    op->copy.value = value;
    if (options.early[EARLY_WORD] && !is_device_address(to))
        __atomic_store_n((uint32_t *)to, value, __ATOMIC_RELEASE);
    return push_one(op, stream, stream->object.context, to, 0, sizeof value);
}
