// The block that a worker thread is running: its indices, its shared memory and its faults. A block
// never leaves its worker, so all of this is thread-local.
#ifndef EVGPU_EMULATOR_BLOCK_HPP
#define EVGPU_EMULATOR_BLOCK_HPP

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "context.hpp"
#include "vectors.hpp"

// Static, and their addresses are never taken, so no store of a kernel's can alias them and the
// compiler keeps them in registers across a block.
static __thread uint3 threadIdx, blockIdx;
static __thread dim3 blockDim, gridDim;
static constexpr int warpSize = 32;

namespace evgpu_emulator
{
constexpr unsigned MAX_THREADS = 1024;
constexpr size_t MAX_DYNAMIC_SHARED = 256 << 10; // more than any GPU has
constexpr size_t SHARED_ALIGNMENT = 256;

// Memory that lasts until its worker thread ends.
struct Allocation {
    Allocation *next;
    void *memory;
    void (*release)(void *memory);
};

struct Block {
    // Runs threads in order from `first` on. Gives false after the block's last, or true after one
    // that has waited: by then other fibers have taken the rest.
    bool (*run_threads)(void *const *args, uint3 first);
    void *const *args;
    uint32_t shared_bytes;
    bool faulted;
    sigjmp_buf *on_fault;
    // Set by the first wait in a block, so that a module without one has no scheduler in it.
    void (*finish)();
    void (*abandon)();
    void *dynamic_shared;
    char fault[240];
};

static __thread Block block;
// Whether the running CUDA thread has waited. In a kernel without a barrier the compiler can see
// that it stays false, which leaves a plain loop.
static __thread bool waited;

// Ends the block, from any of its threads.
[[noreturn]] __attribute__((noinline, cold, unused, format(printf, 1, 2))) static void
fault(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    (void)vsnprintf(block.fault, sizeof block.fault, format, args);
    va_end(args);
    block.faulted = true;
    if (block.abandon)
        block.abandon();
    siglongjmp(*block.on_fault, 1);
}

static inline unsigned thread_number()
{
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

static inline const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

[[noreturn]] static inline void assert_fail(const char *text, const char *file, unsigned line,
                                            const char *)
{
    fault("thread %u failed the assertion at %s:%u: %s", thread_number(), base_name(file), line,
          text);
}

static pthread_key_t allocations;
static bool have_allocations;

static void release_allocations(void *first)
{
    for (Allocation *allocation = (Allocation *)first, *next; allocation; allocation = next) {
        next = allocation->next;
        allocation->release(allocation->memory);
        free(allocation);
    }
}

// After dlclose(), a thread that ends must not call into this object.
__attribute__((destructor)) static void forget_allocations()
{
    if (__atomic_load_n(&have_allocations, __ATOMIC_ACQUIRE))
        pthread_key_delete(allocations);
}

__attribute__((noinline, unused)) static void *allocate(size_t size, void (*release)(void *) = free)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    Allocation *allocation = (Allocation *)malloc(sizeof *allocation);
    void *memory = nullptr;

    pthread_once(&once, [] {
        bool made = !pthread_key_create(&allocations, release_allocations);

        __atomic_store_n(&have_allocations, made, __ATOMIC_RELEASE);
    });
    if (allocation && have_allocations && !posix_memalign(&memory, SHARED_ALIGNMENT, size)) {
        *allocation = {(Allocation *)pthread_getspecific(allocations), memory, release};
        if (!pthread_setspecific(allocations, allocation))
            return memory;
    }
    free(memory);
    free(allocation);
    fault("no memory for %zu bytes of a block's state", size);
}

// A __shared__ variable becomes a thread-local reference to one of these two. The bytes are not
// thread-local themselves, since every thread of the program would then pay for them. They start
// as NaNs, so that a kernel which counts on zeros shows it.
__attribute__((noinline, unused)) static void *static_shared(size_t size)
{
    return memset(allocate(size), 0xff, size);
}

__attribute__((noinline, unused)) static void *dynamic_shared()
{
    if (!block.dynamic_shared) {
        block.dynamic_shared = static_shared(MAX_DYNAMIC_SHARED);
        note_usable(block.dynamic_shared, block.shared_bytes, MAX_DYNAMIC_SHARED);
    }
    return block.dynamic_shared;
}
} // namespace evgpu_emulator

[[noreturn]] static inline void __trap()
{
    evgpu_emulator::fault("thread %u called __trap()", evgpu_emulator::thread_number());
}

#endif
