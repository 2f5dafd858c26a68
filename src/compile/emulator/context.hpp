// Switching between stacks on one thread: by hand on x86-64 and AArch64, where swapcontext() would
// cost 30 times as much for its system call. Only the C library can switch a shadow stack, though,
// so a thread that has one uses swapcontext() too.
//
// ThreadSanitizer is told nothing. To it a block is one thread, so it finds races between blocks.
#ifndef EVGPU_EMULATOR_CONTEXT_HPP
#define EVGPU_EMULATOR_CONTEXT_HPP

#include <stddef.h>
#include <stdint.h>
#include <ucontext.h>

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

#if defined(__LP64__) && (defined(__x86_64__) || defined(__aarch64__))
#define EVGPU_SWAP_BY_HAND 1
#endif

namespace evgpu_emulator
{
struct Stack {
    const void *bottom;
    size_t size;
};

struct Context {
    void *sp, *pc;      // with swapcontext(), sp is a ucontext_t on the waiting stack
    void *frame, *base; // the two registers that a compiler may keep for itself
#ifdef EVGPU_ASAN
    const Stack *stack;
#endif
};

// For the calling thread. A processor that has no shadow stacks takes each instruction as a no-op.
static inline bool needs_swapcontext()
{
#if defined(EVGPU_UCONTEXT) || !defined(EVGPU_SWAP_BY_HAND)
    return true;
#elif defined(__x86_64__)
    uint64_t shadow_stack = 0;

    asm volatile("rdsspq %0" : "+r"(shadow_stack));
    return shadow_stack != 0;
#else
    register uint64_t is_off asm("x16") = 1;

    asm volatile("hint #40" : "+r"(is_off)); // chkfeat
    return !is_off;
#endif
}

// Switching to it then calls entry, which must not return.
static inline void context_init(Context &context, const Stack &stack, void (*entry)(),
                                bool by_library)
{
    void **top = (void **)((const char *)stack.bottom + stack.size);

    if (by_library) {
        ucontext_t *registers = (ucontext_t *)top - 1;

        context.sp = registers;
        getcontext(registers);
        registers->uc_stack = {};
        registers->uc_stack.ss_sp = const_cast<void *>(stack.bottom);
        registers->uc_stack.ss_size = stack.size - sizeof *registers;
        registers->uc_link = nullptr;
        makecontext(registers, entry, 0);
        return;
    }
#ifdef __x86_64__
    *--top = nullptr; // as after a call, with a null return address for debuggers to stop at
#endif
    context.sp = top;
    context.frame = context.base = nullptr;
    context.pc = (void *)entry;
}

// AddressSanitizer would move `registers` off the stack, to memory that it frees when a fiber ends.
__attribute__((noinline, cold, unused, no_sanitize("address", "thread"))) static void
swap_by_library(Context *from, const Context *to)
{
    ucontext_t registers;

    registers.uc_stack = {};
    from->sp = &registers;
    swapcontext(&registers, (ucontext_t *)to->sp);
}

// clang-format off
#define EVGPU_TEN(p) p "0", p "1", p "2", p "3", p "4", p "5", p "6", p "7", p "8", p "9"
#ifdef __AVX512F__
#define EVGPU_AVX512 "xmm16", "xmm17", "xmm18", "xmm19", EVGPU_TEN("xmm2"), "xmm30", "xmm31", \
    "k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7",
#else
#define EVGPU_AVX512
#endif
#ifdef __APX_F__
#define EVGPU_APX "r16", "r17", "r18", "r19", EVGPU_TEN("r2"), "r30", "r31",
#else
#define EVGPU_APX
#endif
#ifdef __ARM_FEATURE_SVE
#define EVGPU_SVE EVGPU_TEN("p"), "p10", "p11", "p12", "p13", "p14", "p15",
#else
#define EVGPU_SVE
#endif

// Inline and with every other register given up, so that the compiler saves only those in use and
// no return is mispredicted. That takes half the time of a function that saves them all.
// Each jump lands on an instruction that branch protection allows.
__attribute__((always_inline)) static inline void context_swap(Context *from, const Context *to,
                                                               bool by_library)
{
    if (__builtin_expect(by_library, 0))
        return swap_by_library(from, to);
#if !defined(EVGPU_SWAP_BY_HAND)
#elif defined(__x86_64__)
    asm volatile("lea 1f(%%rip), %%rax\n\t"
                 "mov %%rsp, (%0); mov %%rax, 8(%0); mov %%rbp, 16(%0); mov %%rbx, 24(%0)\n\t"
                 "mov (%1), %%rsp; mov 16(%1), %%rbp; mov 24(%1), %%rbx; jmp *8(%1)\n"
                 "1: endbr64"
                 : "+D"(from), "+S"(to)
                 :
                 : "rax", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
                   EVGPU_TEN("xmm"), "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15",
                   "st", "st(1)", "st(2)", "st(3)", "st(4)", "st(5)", "st(6)", "st(7)",
                   EVGPU_AVX512 EVGPU_APX "memory", "cc");
#else
    register Context *x0 asm("x0") = from;
    register const Context *x1 asm("x1") = to;

    asm volatile("mov x2, sp; adr x3, 1f; stp x2, x3, [%0]; stp x29, x19, [%0, #16]\n\t"
                 "ldp x2, x16, [%1]; ldp x29, x19, [%1, #16]; mov sp, x2; mov x30, xzr; br x16\n"
                 "1: hint #34" // bti c
                 : "+r"(x0), "+r"(x1)
                 :
                 : "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13",
                   "x14", "x15", "x16", "x17", "x18", "x20", "x21", "x22", "x23", "x24", "x25",
                   "x26", "x27", "x28", "x30",
                   EVGPU_TEN("v"), EVGPU_TEN("v1"), EVGPU_TEN("v2"), "v30", "v31",
                   EVGPU_SVE "memory", "cc");
#endif
}
// clang-format on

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
