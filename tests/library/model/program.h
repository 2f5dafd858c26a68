/* What the model check's parts share: a random program, and the journal of what became of it.
 * The loop writes everything but the witnesses, which belong to whichever thread runs the step. */
#ifndef MODEL_PROGRAM_H
#define MODEL_PROGRAM_H

#include "mix.h"

#include <evgpu/batch.h>
#include <evgpu/evgpu.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum {
    MAX_DEVICES = 2,
    MAX_STREAMS = 3,
    MAX_SHARED = 8, /* slots that hold the buffers which chains share */
    MAX_SCRATCH = 2,
    MAX_SLOTS = MAX_SHARED + MAX_SCRATCH,
    PARTED_SLOTS = 2, /* the first slots, whose buffers may be partitioned */
    MAX_PARTS = 4,
    ALL_PARTS = MAX_SLOTS + PARTED_SLOTS * (MAX_PARTS - 1),
    SCRATCH_PARTS = ((1 << MAX_SCRATCH) - 1) << MAX_SHARED,
    MAX_SPANS = 80, /* of a copy */
    MAX_GRAPHS = 2,
    MAX_GROUPS = 2, /* of one buffer */
    MAX_TURNS = 4,  /* batches that one item is in */
    VARIABLE_SIZE = 16,
    RANGE_ALIGNMENT = 256,      /* of a launch's ranges, which OpenCL needs */
    MAX_USES = MIX_BUFFERS + 1, /* the last may be hidden */
    MAX_STEPS = 16,
    STEP_FAILURE = 42, /* what a step that is meant to fail returns */
    NONE = -1
};

static inline uint32_t smaller(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static inline uint32_t later(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

struct rng {
    uint64_t state;
};

struct rng rng_new(uint64_t seed, uint64_t sequence);
uint32_t below(struct rng *rng, uint32_t bound);
bool one_in(struct rng *rng, uint32_t odds); /* never, if odds is 0 */

#define PICK(rng, ...)   \
    ((const uint32_t[]){ \
        __VA_ARGS__})[below(rng, sizeof((const uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t))]

enum backend { BACKEND_CPU, BACKEND_CUDA, BACKEND_OPENCL };

/* An episode is one handle's life. Odds of 0 turn a feature off, so that episodes differ in
 * kind and no rare path is always drowned by a common one. */
struct config {
    struct evgpu_opts opts;
    struct evgpu_device_opts device_opts[MAX_DEVICES];
    enum backend backend[MAX_DEVICES];
    uint32_t devices, shared, streams;
    uint32_t usual_size, max_size;
    uint32_t rounds, actions, window, max_steps;
    uint32_t cancel_odds, fail_odds, report_odds, host_odds, barrier_odds, dawdle_odds;
    uint32_t scratch_odds, discard_odds, borrow_odds, nested_odds, chore_odds;
    uint32_t priority_odds, file_odds, list_odds, part_odds, share_odds, async_odds;
    uint32_t variable_odds, graph_odds, item_odds, uncleared_odds, overlap_odds;
    uint32_t group_odds, enqueue_odds, keep_odds, pause_odds;
    bool tight, free_early;
    bool patient;  /* a chore waits until the handle is idle, when few calls give EVGPU_EBUSY */
    bool labels;   /* every buffer has one */
    bool in_place; /* kernels take pinned host buffers too */
    bool big;      /* its copies are staged in chunks, or cut into pieces */
};

enum memory {
    MEMORY_NONE,
    MEMORY_DEVICE,
    MEMORY_DEVICE_WRAPPED,
    MEMORY_SHAREABLE,
    MEMORY_IMPORTED,
    MEMORY_VARIABLE, /* a module's */
    MEMORY_HOST,
    MEMORY_PAGEABLE,
    MEMORY_PINNED,
    MEMORY_READONLY,
    MEMORY_EVBUFFER,
    MEMORY_FILE,
    MEMORY_FILE_READONLY
};

struct group {
    bool exists;
    uint32_t members; /* by part_bit() */
};

struct shape {
    enum memory memory;
    uint32_t device, size;
    bool blank;   /* nothing has been written to it yet */
    bool written; /* a step has written bytes since it was new or discarded */
    bool frozen, uncleared;
    bool exposed;       /* the test has its address */
    uint32_t part_size; /* 0: it is not partitioned */
    uint32_t missing;   /* bytes at the end, which a read-only file lacks */
    /* Memory or a file of the test's own is a store, and several buffers may wrap ranges of one.
     * This is its number, or 0, and where the buffer starts in it. */
    uint32_t store, base;
    struct group group[MAX_GROUPS];
};

/* Bytes of a store. */
struct extent {
    uint32_t store, from, to;
};

/* One whose address is known is as if wrapped. */
static inline bool from_pool(const struct shape *shape)
{
    return (shape->memory == MEMORY_DEVICE || shape->memory == MEMORY_SHAREABLE ||
            shape->memory == MEMORY_HOST) &&
           !shape->exposed;
}

static inline bool is_cleared(const struct shape *shape)
{
    return from_pool(shape) && !shape->uncleared;
}

static inline bool on_device(const struct shape *shape)
{
    return shape->memory >= MEMORY_DEVICE && shape->memory < MEMORY_HOST;
}

static inline bool addressable(const struct shape *shape)
{
    return shape->memory >= MEMORY_HOST && shape->memory <= MEMORY_READONLY;
}

static inline bool in_file(const struct shape *shape)
{
    return shape->memory >= MEMORY_FILE;
}

static inline bool writable(const struct shape *shape)
{
    return shape->memory == MEMORY_FILE ||
           (shape->memory != MEMORY_NONE && shape->memory < MEMORY_READONLY && !shape->frozen);
}

enum step_kind {
    STEP_COPY, /* use 0 from use 1 */
    STEP_ROWS, /* the same, where the uses are the first row */
    STEP_LIST, /* such rows, shuffled and some shortened */
    STEP_FILL,
    STEP_LAUNCH,
    STEP_CALL,
    STEP_OFFLOAD,
    STEP_ASYNC,
    STEP_ENQUEUE, /* a fill */
    STEP_FOREIGN, /* a wait for a CUDA event, or for the default stream */
    STEP_GRAPH,
    STEP_DISCARD,
    /* The rest do no work, and so are neither run nor skipped. */
    STEP_NOTIFY,
    STEP_RELEASE,
    STEP_STREAM,
    STEP_KINDS
};

struct use {
    uint32_t slot, offset, size;
    bool reads, writes, hidden;
    bool by_address; /* passed as EVGPU_ADDRESS(), and declared in a hidden argument */
    uint32_t spared; /* bytes at the end that it is declared to write, and leaves alone */
    uint32_t group;  /* 0, or 1 more than the number of the group that declares its read */
};

/* Sets of parts, by part_bit(). A buffer that is not partitioned is one part. */
struct footprint {
    uint32_t reads, writes, discards;
    uint32_t mends;  /* of those written or discarded, the ones that a single range covers */
    uint32_t stores; /* of those written, all but those of empty copies and fills */
};

/* Who finishes an async step. */
enum finisher {
    FINISH_IN_START,
    FINISH_ON_THREAD,
    FINISH_LATER,     /* a later move of the loop */
    FINISH_ON_CANCEL, /* the same, or on_cancel if that comes first */
    FINISH_GIVE_UP,   /* the same, but on_cancel leaves the work undone */
    FINISHERS
};

struct async {
    struct evgpu_completion *completion; /* NULL until start */
    void *const *args;
    uint32_t started_at;
    bool held; /* the loop has yet to finish it */
    bool threaded, told_of_cancel, told_of_close;
    pthread_t thread;
    struct step *next; /* among those that started in this round */
};

struct step {
    enum step_kind kind;
    struct use use[MAX_USES];
    uint32_t uses, salt, blocks, dawdle_us;
    uint32_t rows, pitch[2];
    enum finisher finisher;
    struct entry *graph;
    struct footprint footprint;
    bool fails, nests;
    bool unreadable; /* it copies from beyond the end of a file */
    bool watched;    /* its witnesses tell whether it ran */

    struct entry *entry;
    struct mix_witness witness[MIX_BLOCKS];
    int status;    /* of a report */
    bool captured; /* its function has been called under stream capture */
    struct async async;
};

static inline bool is_work(const struct step *step)
{
    return step->kind < STEP_NOTIFY;
}

static inline bool is_copy(const struct step *step)
{
    return step->kind <= STEP_LIST;
}

enum fate { FATE_SUBMIT, FATE_ABANDON, FATE_MALFORMED };

struct chain {
    enum fate fate;
    uint32_t device, flags, count, scratches;
    struct shape scratch[MAX_SCRATCH];
    int priority;
    int adopt;       /* the slot that takes over the first scratch buffer */
    struct use peek; /* what done(0) reads, if reads is set */
    bool silent, nests, measured;

    struct evgpu_buf *peeked;
    uint32_t peeked_store;
    uint64_t nanoseconds;
    struct step step[MAX_STEPS];
};

enum entry_kind {
    ENTRY_CHAIN,
    ENTRY_REFUSED,
    ENTRY_BUFFER, /* a slot got a new buffer */
    ENTRY_MEND,
    ENTRY_MEND_GROUP,
    ENTRY_ADDRESS,
    ENTRY_IMPORT, /* a slot got the memory of another */
    ENTRY_WRAP,   /* a slot got a range of another's store */
    ENTRY_PROBE,  /* the loop looked at a buffer that nothing was writing */
    ENTRY_PARTITION,
    ENTRY_GRAPH, /* a chain was recorded */
    ENTRY_ITEM,
    ENTRY_ROOM,
    ENTRY_IDLE,
    ENTRY_MODULE,
    ENTRY_KINDS
};

/* A batch, kept in the entry of its first item. */
struct batch {
    struct entry *first;
    uint32_t slot;
    int planned;     /* the status that its chain was built to give */
    int status;      /* that its items got */
    bool succeeded;  /* its steps have */
    bool delivering; /* an item has got its status */
};

struct item {
    uint64_t key, cost;
    struct batch *batch; /* its last; NULL while it waits */
    struct batch *earlier[MAX_TURNS - 1];
    uint32_t kept; /* so many times */
    struct evgpu_buf *results;
    uint32_t offset; /* of its own among them */
    bool paused;
    bool dropped; /* the batcher was freed, which may have cancelled it */
    struct batch led[MAX_TURNS];
};

/* One thing that the loop did. The journal's order is the serial order. */
struct entry {
    enum entry_kind kind;
    struct world *world;
    uint32_t slot, salt, digest;
    struct shape shape;
    struct use
        range;       /* what a probe, an import or a wrap concerns; reads: digest is of its bytes */
    uint32_t parts;  /* that a probe or a group's mending concerns */
    uint32_t vacant; /* the slots that held nothing when a wrap was made */
    struct item item;
    struct evgpu_graph *graph;
    atomic_int open_runs; /* relaxed; chains that have the graph, and have not had their done */

    evgpu_id id;
    int status;
    bool timed;
    uint32_t cancelled_at, done_at; /* by the witnesses' clock; 0: never */
    struct evgpu_module *module;
    struct chain chain;
};

/* What a run met, so that it can tell when it has checked nothing. */
struct tally {
    uint64_t episodes, devices_lost, chains, refused, steps[STEP_KINDS];
    uint64_t succeeded, failed, depended, cancelled, timed_out;
    uint64_t inputs_checked, reads_checked, zeros_checked;
    uint64_t unreadable, partitions, imports, overlaps, async_cancels, items_checked;
    uint64_t group_reads, addresses, captures, items_kept, items_paused;
};

/* dice.c */
void pattern(unsigned char *bytes, uint32_t size, uint32_t salt);
uint32_t digest(const unsigned char *bytes, uint32_t size);

/* settings.c */
void generate_config(struct rng *rng, struct config *config, uint32_t devices);
void make_big(struct rng *rng, struct config *config);
void generate_device(struct rng *rng, const struct config *config, struct evgpu_device_opts *opts);
struct shape generate_shape(struct rng *rng, const struct config *config);

/* generate.c. graphs has MAX_GRAPHS places, any of them NULL. */
int generate_priority(struct rng *rng, const struct config *config);
void generate_chain(struct rng *rng, const struct config *config, const struct shape *shared,
                    struct entry *const *graphs, struct chain *chain);
void generate_recording(struct rng *rng, const struct config *config, const struct shape *shared,
                        struct chain *chain);

/* meaning.c */
uint32_t part_bit(uint32_t slot, uint32_t part);
uint32_t slot_parts(uint32_t slot); /* all that a buffer there could have */
uint32_t slot_of_part(uint32_t bit);
struct use part_range(const struct shape *shape, uint32_t bit); /* empty if it has no such part */
uint32_t parts_touched(const struct shape *shape, const struct use *range);
struct extent extent_of(const struct shape *shape, const struct use *range);
bool extents_overlap(struct extent a, struct extent b);
/* The parts of the buffer in that slot that overlap the extent, or lie wholly in it. */
uint32_t parts_at(const struct shape *shape, uint32_t slot, struct extent extent, bool wholly);
struct mix_job step_job(const struct step *step);
uint32_t step_spans(const struct step *step, struct evgpu_span spans[MAX_SPANS]);
/* Sets its footprint, and whether it is unreadable, from the shapes of all slots. */
void trace_step(struct step *step, const struct shape *shapes);
/* The first of its steps that is meant to fail, or NULL. */
const struct step *first_to_fail(const struct chain *chain);
/* Of its shared buffers, taken as one step. */
struct footprint chain_footprint(const struct chain *chain);

/* print.c */
void print_config(FILE *out, const struct config *config);
void print_entry(FILE *out, const struct entry *entry, size_t index);

#endif
