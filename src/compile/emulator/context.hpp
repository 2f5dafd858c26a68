// Switching between stacks on one thread: by hand on x86-64 and AArch64, where swapcontext() would
// cost 30 times as much for its system call.
//
// ThreadSanitizer is told nothing. To it a block is one thread, so it finds races between blocks.
#ifndef EVGPU_EMULATOR_CONTEXT_HPP
#define EVGPU_EMULATOR_CONTEXT_HPP

#include <stddef.h>
#include <stdint.h>

#if defined(__SANITIZE_ADDRESS__)
#define EVGPU_ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define EVGPU_ASAN 1
#endif
#endif

#ifdef EVGPU_ASAN
#include <sanitizer/asan_interface.h>
#endif

#if defined(EVGPU_UCONTEXT) || !defined(__LP64__) || !(defined(__x86_64__) || defined(__aarch64__))
#define EVGPU_UCONTEXT 1
#include <ucontext.h>
#elif defined(__x86_64__)
// Six registers, and above them the return address.
#define EVGPU_FRAME_WORDS 8
#define EVGPU_RETURN_WORD 6
asm(R"(
    .pushsection .text
    .p2align 4
    .type evgpu_swap_stacks, @function
evgpu_swap_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .size evgpu_swap_stacks, . - evgpu_swap_stacks
    .popsection
)");
#else
// x19 to x30, of which the last is the return address, and d8 to d15.
#define EVGPU_FRAME_WORDS 20
#define EVGPU_RETURN_WORD 11
asm(R"(
    .pushsection .text
    .p2align 4
    .type evgpu_swap_stacks, %function
evgpu_swap_stacks:
    stp x19, x20, [sp, #-160]!; stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32]
    stp x25, x26, [sp, #48]; stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80]
    stp d8, d9, [sp, #96]; stp d10, d11, [sp, #112]
    stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    ldp d14, d15, [sp, #144]; ldp d12, d13, [sp, #128]
    ldp d10, d11, [sp, #112]; ldp d8, d9, [sp, #96]
    ldp x29, x30, [sp, #80]; ldp x27, x28, [sp, #64]; ldp x25, x26, [sp, #48]
    ldp x23, x24, [sp, #32]; ldp x21, x22, [sp, #16]; ldp x19, x20, [sp], #160
    ret
    .size evgpu_swap_stacks, . - evgpu_swap_stacks
    .popsection
)");
#endif

#ifndef EVGPU_UCONTEXT
extern "C" __attribute__((visibility("hidden"))) void evgpu_swap_stacks(void **save, void *resume);
#endif

namespace evgpu_emulator
{
struct Stack {
    const void *bottom;
    size_t size;
};

struct Context {
#ifdef EVGPU_UCONTEXT
    ucontext_t registers;
#else
    void *sp;
#endif
#ifdef EVGPU_ASAN
    const Stack *stack;
#endif
};

// Switching to it then calls entry, which must not return.
static inline void context_init(Context &context, const Stack &stack, void (*entry)())
{
#ifdef EVGPU_UCONTEXT
    getcontext(&context.registers);
    context.registers.uc_stack = {};
    context.registers.uc_stack.ss_sp = const_cast<void *>(stack.bottom);
    context.registers.uc_stack.ss_size = stack.size;
    context.registers.uc_link = nullptr;
    makecontext(&context.registers, entry, 0);
#else
    void **frame = (void **)((const char *)stack.bottom + stack.size) - EVGPU_FRAME_WORDS;

    for (int i = 0; i < EVGPU_FRAME_WORDS; i++)
        frame[i] = nullptr;
    frame[EVGPU_RETURN_WORD] = (void *)entry;
    context.sp = frame;
#endif
}

static inline void context_swap(Context &from, const Context &to)
{
#ifdef EVGPU_UCONTEXT
    swapcontext(&from.registers, &to.registers);
#else
    evgpu_swap_stacks(&from.sp, to.sp);
#endif
}

// What AddressSanitizer has to be told. `kept` is null when leaving a stack for good.
#ifdef EVGPU_ASAN
static inline void note_stack(Context &context, const Stack &stack)
{
    context.stack = &stack;
}

static inline void note_leaving(void **kept, const Context &to)
{
    __sanitizer_start_switch_fiber(kept, to.stack->bottom, to.stack->size);
}

static inline void note_arrival(void *kept, Stack *from = nullptr)
{
    __sanitizer_finish_switch_fiber(kept, from ? &from->bottom : nullptr,
                                    from ? &from->size : nullptr);
}

// Makes the first `usable` of `size` bytes addressable, and the rest not.
static inline void note_usable(const void *bytes, size_t usable, size_t size)
{
    __asan_unpoison_memory_region(bytes, usable);
    __asan_poison_memory_region((const char *)bytes + usable, size - usable);
}
#else
static inline void note_stack(Context &, const Stack &)
{
}

static inline void note_leaving(void **, const Context &)
{
}

static inline void note_arrival(void *, Stack * = nullptr)
{
}

static inline void note_usable(const void *, size_t, size_t)
{
}
#endif
} // namespace evgpu_emulator

#endif
