// Lets the threads of a block wait for each other, all on one worker.
//
// A block starts as a plain loop on the worker's own stack. A thread that waits keeps the stack
// that it is on, and the loop goes on from the next thread on a new one. Once every thread waits
// or has returned, release() sees whose wait is over. So a thread that has returned holds nobody
// up, and if no wait is over, none ever will be.
#ifndef EVGPU_EMULATOR_FIBERS_HPP
#define EVGPU_EMULATOR_FIBERS_HPP

#include <sys/mman.h>

#include "block.hpp"

namespace evgpu_emulator
{
constexpr size_t STACK_BYTES = 256 << 10; // evgpu-compile refuses a frame of more than half this
constexpr size_t GUARD_BYTES = 64 << 10;  // the largest page
// A guard costs two of the 65,530 mappings that Linux allows a process, so later stacks get none.
constexpr int MAX_GUARDS = 4096;

// What a thread waits in. Lanes meet only in the same kind of call.
enum Wait : uint8_t { RETURNED, SYNCTHREADS, ACTIVEMASK, SYNCWARP, SHUFFLE, VOTE, MATCH, REDUCE };

struct Fiber {
    Context context;
    const char *site; // "NUMBER FILE:LINE"
    uint32_t mask;    // the lanes that it waits for; on release, those that came
    Wait wait;
    uint64_t offer;
};

struct Scheduler {
    Fiber *running, **next, **end; // the last two are within `ready`
    unsigned threads, started;
    uint3 first_unstarted;
    unsigned stacks_used, stacks_made;
    int guards;
    unsigned offers_set; // at the last __syncthreads()
    char *mapping;
    Context home; // the worker's own stack, once its thread has returned
    bool by_library;
    unsigned stacks_ready;          // how many have a context in `idle`
    void *home_kept;                // for AddressSanitizer
    Stack *on, stacks[MAX_THREADS]; // stacks[0] is the worker's own; `on` is the newest
    // Of each stack while it is not in use. makecontext() would map a new shadow stack each time.
    Context idle[MAX_THREADS];
    Fiber *ready[MAX_THREADS];
    uint64_t offers[MAX_THREADS]; // of the lanes that were last released
    Fiber fibers[MAX_THREADS];    // by thread number; all RETURNED between blocks
};

static __thread Scheduler *scheduler;
static int guards_made;

constexpr size_t STACK_STRIDE = GUARD_BYTES + STACK_BYTES;
constexpr size_t MAPPING_BYTES = MAX_THREADS * STACK_STRIDE;

static inline void free_scheduler(void *memory)
{
    Scheduler *s = (Scheduler *)memory;

    __atomic_fetch_sub(&guards_made, s->guards, __ATOMIC_RELAXED);
    if (s->mapping)
        munmap(s->mapping, MAPPING_BYTES);
    free(s);
}

// Only the pages that are touched take memory: as a rule one a thread.
__attribute__((noinline, cold, unused)) static void make_stack(Scheduler &s)
{
    if (!s.mapping) {
        void *mapping = mmap(nullptr, MAPPING_BYTES, PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);

        if (mapping == MAP_FAILED)
            fault("no address space for the stacks of a block's threads");
        madvise(mapping, MAPPING_BYTES, MADV_NOHUGEPAGE);
        s.mapping = (char *)mapping;
    }

    char *start = s.mapping + s.stacks_made * STACK_STRIDE;
    size_t guard = __atomic_load_n(&guards_made, __ATOMIC_RELAXED) < MAX_GUARDS ? GUARD_BYTES : 0;

    if (mprotect(start + guard, STACK_STRIDE - guard, PROT_READ | PROT_WRITE))
        fault("no memory for the stack of thread %u", s.started);
    s.guards += guard != 0;
    __atomic_fetch_add(&guards_made, guard != 0, __ATOMIC_RELAXED);
    // Staggered, or the tops of all stacks would compete for a few sets of the cache and the TLB.
    size_t stagger = s.stacks_made % 16 * 4096 + s.stacks_made * 7 % 64 * 64;

    s.stacks[s.stacks_made++] = {start + GUARD_BYTES, STACK_BYTES - stagger};
}

static inline const char *place_of(const Fiber &fiber)
{
    return base_name(strchr(fiber.site, ' ') + 1);
}

static inline bool same_site(const Fiber &a, const Fiber &b)
{
    return a.site == b.site || !strcmp(a.site, b.site);
}

[[noreturn]] static inline void deadlock(const Scheduler &s, const Fiber &one, const Fiber &other)
{
    fault("a barrier can never be met: thread %d waits at %s for thread %d, which waits at %s%s",
          (int)(&one - s.fibers), place_of(one), (int)(&other - s.fibers), place_of(other),
          one.wait == other.wait && one.wait != SYNCTHREADS ? " with another mask" : "");
}

// The lanes of a warp that are in the same call as `self`.
static inline uint32_t lanes_with(const Fiber *warp, const Fiber &self)
{
    uint32_t lanes = 0;

    for (unsigned lane = 0; lane < 32; lane++)
        if (warp[lane].wait == self.wait &&
            (self.wait == ACTIVEMASK ? same_site(warp[lane], self) : warp[lane].mask == self.mask))
            lanes |= 1U << lane;
    return lanes;
}

static inline void release_lanes(Scheduler &s, Fiber *warp, uint32_t lanes)
{
    for (uint32_t left = lanes; left; left &= left - 1) {
        Fiber *fiber = &warp[__builtin_ctz(left)];

        s.offers[fiber - s.fibers] = fiber->offer;
        fiber->mask = lanes;
        fiber->wait = RETURNED; // until it waits again
        *s.end++ = fiber;
    }
}

// Nothing outside a warp can end a wait for its lanes, so one that cannot move is deadlocked.
static inline void release_warp(Scheduler &s, Fiber *warp)
{
    uint32_t live = 0, masked = 0, asking = 0;
    Fiber **before = s.end;
    const Fiber *stuck = nullptr, *absent = nullptr;

    for (unsigned lane = 0; lane < 32; lane++) {
        live |= (uint32_t)(warp[lane].wait != RETURNED) << lane;
        masked |= (uint32_t)(warp[lane].wait > ACTIVEMASK) << lane;
        asking |= (uint32_t)(warp[lane].wait == ACTIVEMASK) << lane;
    }
    while (masked) {
        const Fiber &first = warp[__builtin_ctz(masked)];
        uint32_t came = lanes_with(warp, first), missing = first.mask & live & ~came;

        masked &= ~came;
        if (missing) {
            stuck = &first;
            absent = &warp[__builtin_ctz(missing)];
        } else {
            release_lanes(s, warp, came);
        }
    }
    if (s.end != before)
        return; // lanes in __activemask() wait for these, which may yet join them
    if (stuck && !asking)
        deadlock(s, *stuck, *absent);
    while (asking) {
        uint32_t came = lanes_with(warp, warp[__builtin_ctz(asking)]);

        asking &= ~came;
        release_lanes(s, warp, came);
    }
}

// Fills `ready`, which stays empty only if all threads have returned.
static inline void release(Scheduler &s)
{
    Fiber **end = s.ready;
    const Fiber *stray = nullptr;
    unsigned offers_set = 0, waits = 0;

    for (Fiber *fiber = s.fibers, *last = fiber + s.threads; fiber != last; fiber++) {
        if (fiber->wait == RETURNED)
            continue;
        waits |= fiber->wait;
        offers_set += fiber->offer != 0;
        *end++ = fiber;
        if (fiber->site != s.ready[0]->site && !stray && !same_site(*fiber, *s.ready[0]))
            stray = fiber;
    }
    s.next = s.end = s.ready;
    if (waits > SYNCTHREADS) {
        for (unsigned first = 0; first < s.threads; first += 32)
            release_warp(s, &s.fibers[first]);
        return;
    }
    if (stray)
        deadlock(s, *s.ready[0], *stray);
    s.end = end;
    s.offers_set = offers_set;
}

static void fiber_main();

__attribute__((noinline, unused)) static const Context &refill(Scheduler &s)
{
    if (s.started < s.threads) {
        if (s.stacks_used == s.stacks_made)
            make_stack(s);

        Context &idle = s.idle[s.stacks_used];

        s.on = &s.stacks[s.stacks_used++];
        if (s.stacks_ready < s.stacks_used) {
            s.stacks_ready++;
            context_init(idle, *s.on, fiber_main, s.by_library);
            note_stack(idle, *s.on);
        }
        return idle;
    }
    release(s);
    if (s.next == s.end)
        return s.home;
    s.running = *s.next++;
    return s.running->context;
}

static inline const Context &next_context(Scheduler &s)
{
    if (__builtin_expect(s.next == s.end, 0))
        return refill(s);
    s.running = *s.next++;
    return s.running->context;
}

static __thread bool on_fiber; // and not on the worker's own stack; kept for AddressSanitizer only

static inline void yield(Scheduler &s, Context &self)
{
    const Context &next = next_context(s);

    if (&next == &self)
        return;
#ifdef EVGPU_ASAN
    void *own, **kept = self.stack == s.stacks ? &s.home_kept : &own;

    note_leaving(kept, next);
    context_swap(&self, &next, s.by_library);
    note_arrival(*kept);
    on_fiber = self.stack != s.stacks;
#else
    context_swap(&self, &next, s.by_library);
#endif
}

// It never returns, so a sanitizer must keep no record of its frame.
#ifdef __clang__
__attribute__((disable_sanitizer_instrumentation))
#endif
__attribute__((no_sanitize("address", "thread"), unused)) static void
fiber_main()
{
    Scheduler &s = *scheduler;
    Context &idle = s.idle[s.stacks_used - 1];

    for (;;) {
        note_arrival(nullptr, s.stacks_used == 2 ? &s.stacks[0] : nullptr);
        on_fiber = true;
        if (block.run_threads(block.args, s.first_unstarted))
            s.running->wait = RETURNED;
        else
            s.started = s.threads;

        const Context &next = next_context(s);

        note_leaving(nullptr, next);
        context_swap(&idle, &next, s.by_library);
    }
}

// On the worker's own stack, when its thread has returned.
static inline void finish_block()
{
    Scheduler &s = *scheduler;

    s.running->wait = RETURNED;
    yield(s, s.home);
}

// Just before a fault jumps back to the worker's own stack.
static inline void abandon_block()
{
    Scheduler &s = *scheduler;

    for (unsigned i = 0; i < s.threads; i++)
        s.fibers[i].wait = RETURNED;
    s.stacks_ready = 1;
    for (unsigned i = !on_fiber; i < s.stacks_used; i++)
        note_usable(s.stacks[i].bottom, s.stacks[i].size, s.stacks[i].size);
    if (on_fiber)
        note_leaving(nullptr, s.home);
}

// Just after.
static inline void recover_from_fault()
{
    if (on_fiber)
        note_arrival(scheduler->home_kept);
    on_fiber = false;
}

static inline void start_scheduling()
{
    if (!scheduler) {
        scheduler = (Scheduler *)allocate(sizeof(Scheduler), free_scheduler);
        memset(scheduler, 0, sizeof(Scheduler));
        scheduler->stacks_made = scheduler->stacks_ready = 1;
        scheduler->by_library = needs_swapcontext();
        note_stack(scheduler->home, scheduler->stacks[0]);
    }

    Scheduler &s = *scheduler;

    s.threads = blockDim.x * blockDim.y * blockDim.z;
    s.next = s.end = s.ready;
    s.on = s.stacks;
    s.stacks_used = 1;
    block.finish = finish_block;
    block.abandon = abandon_block;
}

// At a thread's first wait.
__attribute__((noinline, unused)) static void enrol()
{
    if (!block.finish)
        start_scheduling();

    Scheduler &s = *scheduler;
    unsigned number = thread_number(), x = threadIdx.x + 1, y = threadIdx.y, z = threadIdx.z;

    if (x == blockDim.x)
        x = 0, y++;
    if (y == blockDim.y)
        y = 0, z++;
    s.first_unstarted = {x, y, z};
    s.started = number + 1;
    s.running = &s.fibers[number];
    note_stack(s.running->context, *s.on);
}

static inline void park(Scheduler &s, Wait wait, const char *site, uint32_t mask, uint64_t offer)
{
    Fiber &self = *s.running;

    self.site = site;
    self.mask = mask;
    self.wait = wait;
    self.offer = offer;
    yield(s, self.context);
}

// Returns when the wait is over, with scheduler->running as this thread.
static inline void wait_in(Wait wait, const char *site, uint32_t mask, uint64_t offer)
{
    const unsigned x = threadIdx.x, y = threadIdx.y, z = threadIdx.z;

    if (!waited)
        enrol();
    park(*scheduler, wait, site, mask, offer);
    threadIdx = {x, y, z};
    waited = true;
}
} // namespace evgpu_emulator

#endif
