/* One episode in progress: the handle, what has been made from it, and the journal.
 * Only the loop touches it, but for the clock and offloading. */
#ifndef MODEL_WORLD_H
#define MODEL_WORLD_H

#include "model.h"

#define LABEL "one of the model's"

enum { MAX_ENTRIES = 1024, MAX_BATCH_SLOTS = 3 };

struct device {
    struct evgpu_device *dev;
    struct evgpu_module *module;
    struct evgpu_stream *stream[MAX_STREAMS];
    struct evgpu_buf *ballast;
    void *event;             /* a CUDA event of the test's own */
    bool watchable;          /* its kernels can reach the witnesses */
    bool has_launch_options; /* a stand-in with clusters, whose kernels never do start early */
    bool lost;
    uint32_t lost_notices;
    uint64_t submitted, succeeded, failed, cancelled, timed_out;
};

/* A round has one batcher at most. */
struct batching {
    uint64_t suspect; /* see check_batcher_rests() */
    struct evgpu_batcher *batcher;
    struct evgpu_batcher_opts opts;
    bool freed;
    uint64_t resumed;                      /* items, so far */
    struct batch *newest[MAX_BATCH_SLOTS]; /* in each slot */
    struct evgpu_batcher_stats expected;
};

struct world {
    const struct episode *episode;
    struct config config;
    struct tally *tally;
    struct reference *reference;

    struct evgpu *gpu;
    struct device device[MAX_DEVICES];
    struct evgpu_buf *buf[MAX_SHARED];
    struct shape shape[MAX_SHARED];
    void *address[MAX_SHARED]; /* of those that are exposed */
    struct evgpu_buf *group[PARTED_SLOTS][MAX_GROUPS];
    struct loan *loans; /* memory that the library has, or had when a device was lost */
    uint32_t stores;    /* made so far */
    struct {
        struct evbuffer *output;
        struct evgpu_buf *buf;
        uint32_t size, digest, parts;
        struct extent extent; /* of those parts */
    } lent;
    struct {
        struct evgpu_module *module; /* whose variable the last shared slot has, or NULL */
        bool wanted;
    } variable;
    struct entry *graph[MAX_GRAPHS];
    struct step *async; /* those that have started in this round, the newest first */
    uint32_t async_held;
    struct batching batching;

    pthread_t loop;
    int epoll;
    int state;          /* as evgpu_on_state() last gave it */
    bool may_call_back; /* directly inside evgpu_dispatch() or evgpu_free() */
    bool in_callback;
    bool closing, closed; /* evgpu_free() was called; it has taken effect */
    bool refusing;        /* it is under way */
    bool awaiting_idle;
    uint32_t owed;        /* callbacks of any kind */
    uint32_t open_chains; /* those whose done is among them */
    uint32_t action, round_end, free_at;

    unsigned clock;                     /* any thread, by MIX_TICK() */
    _Atomic(struct entry *) offloading; /* relaxed; the chain whose offload began last */
    struct entry *journal;
    size_t entries;
};

extern const struct evgpu_module_desc mixers_module;

#define REQUIRE(world, entry, promise, ...) ((promise) ? (void)0 : fail(world, entry, __VA_ARGS__))

/* journal.c */
__attribute__((noreturn, format(printf, 3, 4))) void
fail(const struct world *world, const struct entry *entry, const char *format, ...);
void *allocate(size_t size);
struct entry *add_entry(struct world *world, enum entry_kind kind);
bool excused(const struct world *world, int status);
bool interrupted(int status);
bool crowded(const struct world *world, uint32_t device); /* it may answer EVGPU_EAGAIN */
bool succeeded(const struct world *world, int status, const char *call);
uint32_t enter_callback(struct world *world, const struct entry *entry);
void leave_callback(struct world *world, bool nests);
bool accept_id(struct entry *entry, evgpu_id id);
void enter_done(struct entry *entry, int status);

/* actions.c */
void act(struct world *world);

/* episode.c */
bool any_device_lost(struct world *world);
void dispatch(struct world *world);
void await_idle(struct world *world);
void free_handle(struct world *world);

/* buffers.c */
void drop_buffer(struct world *world, uint32_t slot);
void replace_buffer(struct world *world, struct rng *rng, uint32_t slot);
void probe_buffer(struct world *world, struct rng *rng, uint32_t slot);
void lend_buffer(struct world *world, struct rng *rng, uint32_t slot);
void take_back_buffer(struct world *world);
uint32_t
lent_parts(const struct world *world); /* those that an evbuffer keeps from being written */
void share_buffer(struct world *world, struct rng *rng, uint32_t slot);
void expose_buffer(struct world *world, uint32_t slot);
struct entry *put_buffer(struct world *world, enum entry_kind kind, uint32_t slot,
                         const struct shape *shape, struct evgpu_buf *buf);
struct entry *record_probe(struct world *world, struct use range, int status);
void allow_busy(struct world *world, uint32_t slot, bool has_cause);
bool awaits_peek(const struct world *world, uint32_t slot);

/* parts.c. The second and third take a buffer that is partitioned. */
void partition_buffer(struct world *world, struct rng *rng, uint32_t slot);
void probe_range(struct world *world, struct rng *rng, uint32_t slot);
void tend_group(struct world *world, struct rng *rng, uint32_t slot);
void leave_groups(struct world *world, struct rng *rng, const struct chain *chain);
void drop_groups(struct world *world, uint32_t slot);
void show_members(struct world *world, bool shown); /* empties every group, or restores it */

/* sources.c. make_buffer() may change the shape, and gives EVGPU_EAGAIN for want of room. */
int make_buffer(struct world *world, struct shape *shape, uint32_t salt, struct evgpu_buf **out);
unsigned pool_flags(const struct shape *shape);

/* stores.c. The first two are as make_buffer(), and choose the shape's store. */
int wrap_new_store(struct world *world, struct shape *shape, uint32_t salt, struct evgpu_buf **out);
/* Any range of the store that the buffer in that slot wraps. */
int wrap_again(struct world *world, struct rng *rng, uint32_t slot, struct shape *shape,
               struct evgpu_buf **out);
void read_file(const struct world *world, const struct evgpu_buf *buf, unsigned char *bytes);
void write_file(const struct world *world, const struct evgpu_buf *buf, uint32_t salt);
void close_loans(struct world *world);

/* submit.c */
void submit_chain(struct entry *entry);
void run_mix(struct step *step, void *const *args); /* any thread */
void record_graph(struct world *world, struct rng *rng);
void free_graphs(struct world *world, int slot); /* those that use it, or with NONE, all */
bool graphs_use(const struct world *world, uint32_t slot, bool writing);

/* enqueue.c */
void add_enqueue(struct evgpu_chain *chain, struct step *step, const struct evgpu_arg *args,
                 size_t count);
int function_result(const struct step *step);   /* of a call, an offload or an enqueue */
void check_sentence(const struct entry *entry); /* at done */
void count_open_runs(const struct chain *chain, int change);

/* async.c */
void add_async(struct evgpu_chain *chain, struct step *step, const struct evgpu_arg *args,
               size_t count);
void finish_async(struct world *world, uint32_t choice); /* one of those that the loop holds */
void check_async_was_told(const struct entry *entry);    /* at done */
void end_async_round(struct world *world);

/* batches.c */
void add_item(struct world *world, struct rng *rng);
void pause_item(struct world *world, struct entry *entry, bool paused);
bool resume_item(struct world *world); /* false if none is paused */
void free_batcher(struct world *world);
void check_batcher_rests(struct world *world); /* when the descriptor is quiet */
void end_batching_round(struct world *world);

/* driver.c: what the model asks of the CUDA driver itself. A status is 0 or EVGPU_EDRIVER. */
int driver_fill(void *address, uint8_t byte, size_t size, void *stream);
bool driver_is_capturing(void *stream);
int driver_lend(const char *device, const struct shape *shape, void **memory);
void driver_take_back(const char *device, const struct shape *shape, void *memory);
void *driver_event_new(const char *device);
void driver_event_free(const char *device, void *event);

/* judge.c */
struct reference *reference_new(uint32_t max_size);
void reference_free(struct reference *reference);
void judge_journal(struct world *world);

#endif
