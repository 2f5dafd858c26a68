/* The limit: one worker behind a bare ring, with no dependencies, status or allocation. Each
 * side spins briefly if it has a core to itself, and is woken only if it said that it sleeps. */
#include "peers/host_work.h"

#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SPIN_NS = 30000, TURN_NS = 200000, SPINS_PER_CLOCK = 64, TURNS_PER_CLOCK = 16 };

struct ring {
    struct host_work *host;
    struct job **slots;
    uint64_t mask;
    bool spin;
    int bell;
    pthread_t thread;
    /* The loop's own. */
    _Alignas(64) uint64_t written, delivered;
    bool delivering;
    /* Each flag and the count that its sleeper waits for pair by sequential consistency. */
    _Alignas(64) _Atomic uint64_t submitted;
    atomic_bool closing;
    _Alignas(64) _Atomic uint64_t finished;
    _Alignas(64) atomic_int worker_sleeps;
    _Alignas(64) atomic_int loop_sleeps;
};

static bool spin_until_past(const struct ring *ring, _Atomic uint64_t *count, uint64_t seen)
{
    uint64_t deadline = 0;

    for (unsigned spins = 1; atomic_load(count) == seen; spins++) {
        if (!ring->spin)
            return false;
        if (spins % SPINS_PER_CLOCK)
            continue;
        if (!deadline)
            deadline = now_ns() + SPIN_NS;
        else if (now_ns() > deadline)
            return false;
    }
    return true;
}

static bool claim(atomic_int *sleeps)
{
    return atomic_load(sleeps) && atomic_exchange(sleeps, 0);
}

static void *worker(void *arg)
{
    struct ring *ring = arg;
    uint64_t done = 0;

    while (!atomic_load(&ring->closing)) {
        if (spin_until_past(ring, &ring->submitted, done)) {
            for (uint64_t end = atomic_load(&ring->submitted); done < end; done++)
                host_work_run(ring->host, ring->slots[done & ring->mask]);
            atomic_store(&ring->finished, done);
            if (claim(&ring->loop_sleeps))
                bell_ring(ring->bell);
            continue;
        }
        atomic_store(&ring->worker_sleeps, 1);
        if (atomic_load(&ring->submitted) == done && !atomic_load(&ring->closing))
            syscall(SYS_futex, &ring->worker_sleeps, FUTEX_WAIT_PRIVATE, 1, NULL, NULL, 0);
        atomic_store(&ring->worker_sleeps, 0);
    }
    return NULL;
}

static void publish(struct ring *ring)
{
    atomic_store(&ring->submitted, ring->written);
    if (claim(&ring->worker_sleeps))
        syscall(SYS_futex, &ring->worker_sleeps, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static void deliver(struct ring *ring)
{
    enum { BATCH = 64 };
    uint64_t end = atomic_load(&ring->finished);

    ring->delivering = true;
    while (ring->delivered < end) {
        job_done(ring->slots[ring->delivered++ & ring->mask]);
        if (ring->spin && ring->delivered % BATCH == 0)
            publish(ring);
    }
    ring->delivering = false;
    publish(ring);
}

/* Returning with the bell still rung gives the timers a turn and comes straight back. */
static void on_bell(void *arg)
{
    struct ring *ring = arg;
    uint64_t deadline = now_ns() + TURN_NS;

    for (unsigned turns = 1; ring->delivered < ring->written; turns++) {
        if (!spin_until_past(ring, &ring->finished, ring->delivered))
            break;
        deliver(ring);
        if (turns % TURNS_PER_CLOCK == 0 && now_ns() > deadline)
            return;
    }
    bell_hush(ring->bell);
    atomic_store(&ring->loop_sleeps, 1);
    if (atomic_load(&ring->finished) != ring->delivered && claim(&ring->loop_sleeps))
        bell_ring(ring->bell);
}

static void *peer_open(const struct bench *bench)
{
    struct ring *ring = aligned_alloc(_Alignof(struct ring), sizeof *ring);

    if (!ring)
        trial_fail("out of memory");
    memset(ring, 0, sizeof *ring);
    while (ring->mask < bench->trial->depth)
        ring->mask = ring->mask * 2 + 1;
    ring->slots = must_calloc(ring->mask + 1, sizeof(struct job *));
    ring->host = host_work_new(bench);
    ring->spin = usable_cpus() > 1 + bench->trial->busy;
    ring->bell = loop_bell(bench->loop, on_bell, ring);
    atomic_store(&ring->loop_sleeps, 1);
    if (pthread_create(&ring->thread, NULL, worker, ring))
        trial_fail("cannot start a thread");
    return ring;
}

static void peer_submit(void *self, struct job *job)
{
    struct ring *ring = self;

    ring->slots[ring->written++ & ring->mask] = job;
    if (!ring->delivering)
        publish(ring);
}

static void peer_fetch(void *self, struct job *job, void *into)
{
    host_work_fetch(((struct ring *)self)->host, job, into);
}

static void peer_close(void *self)
{
    struct ring *ring = self;

    atomic_store(&ring->closing, true);
    publish(ring);
    pthread_join(ring->thread, NULL);
    host_work_free(ring->host);
    free(ring->slots);
    free(ring);
}

const struct peer_ops ring_peer = {NULL, peer_open, peer_submit, peer_fetch, peer_close};
