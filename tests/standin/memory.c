/* Device memory and pinned host memory. Device addresses lie in a span that the host cannot
 * touch; their bytes are in a second span just above it, with an unmapped page after each
 * allocation. An address is not used again until the whole span has been gone through. */
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

#define SPAN ((uintptr_t)32 << 30)

enum { ALIGNMENT = 256, POISON = 0xa5, POISONED_BYTES = 256 << 10 };

static char *span;
static uintptr_t next_offset;
static void *blocks;
static size_t variables; /* how many of them are borrowed */

static uintptr_t round_up(uintptr_t value, uintptr_t unit)
{
    return (value + unit - 1) / unit * unit;
}

static uintptr_t page_size(void)
{
    return (uintptr_t)sysconf(_SC_PAGESIZE);
}

bool is_device_address(uintptr_t address)
{
    return span && address - (uintptr_t)span < SPAN;
}

void *device_bytes(uint64_t address)
{
    if (!is_device_address(address))
        undefined("%#" PRIx64 " is no device address", address);

    const struct block *block = variables ? block_find(address, address + 1) : NULL;

    if (block && block->borrowed)
        return block->borrowed + (address - block->start);
    return span + SPAN + (address - (uintptr_t)span);
}

static int compare(const void *left, const void *right)
{
    const struct block *a = left, *b = right;

    return (a->start >= b->end) - (a->end <= b->start);
}

const struct block *block_find(uintptr_t start, uintptr_t end)
{
    struct block key = {.start = start, .end = end};
    struct block **found = tfind(&key, &blocks, compare);

    return found ? *found : NULL;
}

static void block_add(struct block block)
{
    struct block *kept = zeroed(sizeof *kept);
    uint64_t size = block.end - block.start;

    *kept = block;
    kept->context = current_context();
    if (!tsearch(kept, &blocks, compare))
        undefined("no memory for its own books");
    if (block.kind == BLOCK_DEVICE) {
        kept->context->allocated += size;
        counts[COUNT_allocations]++;
        counts[COUNT_device_bytes] += size;
    } else {
        counts[COUNT_pins]++;
        counts[COUNT_pinned_bytes] += size;
        if (counts[COUNT_pinned_peak] < counts[COUNT_pinned_bytes])
            counts[COUNT_pinned_peak] = counts[COUNT_pinned_bytes];
    }
}

/* Returns the block's size, once nothing but a faulted device's kernel can be using it. */
static size_t block_remove(const struct block *block, const char *call)
{
    size_t size = block->end - block->start;

    order_check_unused(block->start, block->end, call);
    graphs_lose_memory(block->start, block->end);
    if (block->kind == BLOCK_DEVICE) {
        block->context->allocated -= size;
        counts[COUNT_allocations]--;
        counts[COUNT_device_bytes] -= size;
    } else {
        counts[COUNT_pins]--;
        counts[COUNT_pinned_bytes] -= size;
    }
    tdelete(block, &blocks, compare);
    free((void *)block);
    for (size_t i = 0; i < MAX_GPUS; i++)
        if (devices[i].fault)
            workers_await_copies(&devices[i]);
    if (options.free_waits)
        device_drain(current_context());
    return size;
}

static bool kernel_outlives_fault(void)
{
    for (const struct queue *queue = busy_queues; queue; queue = queue->next_busy)
        if (queue->context->fault)
            return true;
    return false;
}

static void *map(void *place, size_t size, int access)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (place ? MAP_FIXED : 0);
    void *memory = mmap(place, size, access, flags, -1, 0);

    return memory == MAP_FAILED ? NULL : memory;
}

/* Whole pages in the span, or 0. */
static uintptr_t find_room(size_t size)
{
    const struct block *taken;
    int laps = 0;

    if (!span && !(span = map(NULL, 2 * SPAN, PROT_NONE)))
        undefined("cannot reserve %" PRIuPTR " bytes of address space", 2 * SPAN);
    while (laps < 2) {
        uintptr_t start = (uintptr_t)span + next_offset;

        if (size > SPAN - next_offset) {
            next_offset = 0;
            laps++;
        } else if ((taken = block_find(start, start + size))) {
            next_offset = round_up(taken->end, page_size()) + page_size() - (uintptr_t)span;
        } else {
            next_offset += size;
            return start;
        }
    }
    return 0;
}

/* Real memory is not cleared. Poisoning all of a large block would take too long. */
static void poison(void *bytes, size_t size)
{
    memset(bytes, POISON, size < POISONED_BYTES ? size : POISONED_BYTES);
}

static uint64_t room_on(CUcontext context)
{
    return options.memory > context->allocated ? options.memory - context->allocated : 0;
}

CUresult cuMemGetInfo(size_t *room, size_t *total)
{
    CALL(cuMemGetInfo);
    *room = room_on(current_context());
    *total = options.memory;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *out, size_t size)
{
    size_t mapped = round_up(size, page_size());
    uintptr_t start;

    CALL(cuMemAlloc);
    if (!size)
        return CUDA_ERROR_INVALID_VALUE;
    if (size > room_on(current_context()) || !(start = find_room(mapped + page_size())) ||
        !map(device_bytes(start), mapped, PROT_READ | PROT_WRITE))
        return CUDA_ERROR_OUT_OF_MEMORY;
    start += mapped - round_up(size, ALIGNMENT);
    poison(device_bytes(start), size);
    block_add((struct block){.start = start, .end = start + size, .kind = BLOCK_DEVICE});
    *out = start;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address)
{
    const struct block *block;
    size_t size;

    CALL(cuMemFree);
    if (!address)
        return status;
    block = block_find(address, address + 1);
    if (!block || block->kind != BLOCK_DEVICE || block->borrowed || block->start != address)
        undefined("cuMemFree of %#llx, which is not the start of a live allocation", address);
    size = round_up(block_remove(block, "cuMemFree"), page_size());
    if (!kernel_outlives_fault())
        map(device_bytes(address - address % page_size()), size, PROT_NONE);
    return status;
}

uintptr_t block_borrow(void *bytes, size_t size)
{
    uintptr_t start = find_room(round_up(size, page_size()) + page_size());

    if (!start)
        undefined("no address is left for a module's variable");
    block_add((struct block){
        .start = start, .end = start + size, .kind = BLOCK_DEVICE, .borrowed = bytes});
    variables++;
    return start;
}

void block_return(uintptr_t address)
{
    block_remove(block_find(address, address + 1), "cuModuleUnload");
    variables--;
}

static bool may_pin(size_t size)
{
    return !options.pin_limit || counts[COUNT_pinned_bytes] + size <= options.pin_limit;
}

CUresult cuMemHostAlloc(void **out, size_t size, unsigned flags)
{
    void *memory;

    CALL(cuMemHostAlloc);
    if (flags & ~(unsigned)(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP |
                            CU_MEMHOSTALLOC_WRITECOMBINED))
        return CUDA_ERROR_INVALID_VALUE;
    if (!size)
        return CUDA_SUCCESS; /* without setting *out, as the real one has been seen to */
    if (!may_pin(size) || !(memory = map(NULL, size, PROT_READ | PROT_WRITE)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (block_find((uintptr_t)memory, (uintptr_t)memory + size))
        undefined("memory at %p was unmapped while it was still registered", memory);
    poison(memory, size);
    block_add((struct block){(uintptr_t)memory, (uintptr_t)memory + size, NULL, BLOCK_HOST,
                             flags & CU_MEMHOSTALLOC_PORTABLE, NULL});
    *out = memory;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory)
{
    const struct block *block;
    size_t size;

    CALL(cuMemFreeHost);
    if (!memory)
        return status;
    block = block_find((uintptr_t)memory, (uintptr_t)memory + 1);
    if (!block || block->kind != BLOCK_HOST || block->start != (uintptr_t)memory)
        undefined("cuMemFreeHost of %p, which cuMemHostAlloc did not give", memory);
    size = block_remove(block, "cuMemFreeHost");
    if (!kernel_outlives_fault())
        munmap(memory, size);
    return status;
}

static bool is_mapped(char *memory, size_t size)
{
    size_t lead = (uintptr_t)memory % page_size();

    return !msync(memory - lead, lead + size, MS_ASYNC);
}

CUresult cuMemHostRegister(void *memory, size_t size, unsigned flags)
{
    uintptr_t start = (uintptr_t)memory;

    CALL(cuMemHostRegister);
    if (flags & ~(unsigned)(CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
                            CU_MEMHOSTREGISTER_READ_ONLY) ||
        !size || is_device_address(start) || !is_mapped(memory, size))
        return CUDA_ERROR_INVALID_VALUE;
    if (block_find(start, start + size))
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    if (!may_pin(size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    block_add((struct block){start, start + size, NULL, BLOCK_REGISTERED,
                             flags & CU_MEMHOSTREGISTER_PORTABLE, NULL});
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *memory)
{
    const struct block *block;

    CALL(cuMemHostUnregister);
    block = block_find((uintptr_t)memory, (uintptr_t)memory + 1);
    if (!block)
        return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    if (block->kind != BLOCK_REGISTERED || block->start != (uintptr_t)memory)
        return CUDA_ERROR_INVALID_VALUE;
    if (!is_mapped(memory, block->end - block->start))
        undefined("memory at %p was unmapped while it was still registered", memory);
    block_remove(block, "cuMemHostUnregister");
    return status;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *out, void *memory, unsigned flags)
{
    const struct block *block;

    CALL(cuMemHostGetDevicePointer);
    block = block_find((uintptr_t)memory, (uintptr_t)memory + 1);
    if (flags || !block || block->kind == BLOCK_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    *out = (uintptr_t)memory;
    return CUDA_SUCCESS;
}
