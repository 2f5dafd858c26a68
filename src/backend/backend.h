/* What a kind of device has to offer: streams, markers, slabs and modules. A back end knows
 * nothing of chains, buffers or the loop, and keeps no queue of its own.
 *
 * Every entry may block, and none but check and code_name is called on the loop outside a public
 * call marked "Blocks". Calls on a device come between enter and leave, from several threads at
 * once, but one stream is fed by one thread at a time. */
#ifndef EVG_BACKEND_H
#define EVG_BACKEND_H

#include "backend/tuning.h"
#include "base/segments.h"
#include "base/status.h"

struct be_stream; /* each back end casts these to types of its own */
struct be_marker;

/* status: 0, EVGPU_ENOMEM, EVGPU_EDRIVER, EVGPU_ELOST, BE_PENDING from a query, or what a native
 * function returned. code: the driver's own number, for code_name; 0 for a native function. */
struct be_result {
    int status, code;
};

#define BE_OK ((struct be_result){0, 0})
#define BE_PENDING 1
#define BE_MAX_ARGS 256
/* Bytes of values that a launch takes on every device, and on the best. Both are CUDA's limits. */
#define BE_BASIC_VALUE_BYTES 4096
#define BE_MAX_VALUE_BYTES 32764

/* The first member of each back end's own device struct. open fills in all but backend and policy,
 * which follow before any stream is made. Only holders and fault change after that. */
struct be_device {
    const struct backend *backend;
    struct spin_policy *policy; /* the handle's */
    char name[24];              /* "cuda:0" */
    char model[320];            /* for people */
    uint64_t memory;            /* bytes */
    size_t alignment;           /* of a device buffer in its slab: a power of two, at least 256 */
    int numa_node;   /* the host memory that is nearest to it; -1 if there is no such node */
    bool integrated; /* its memory comes out of the host's RAM */
    /* Its memory is the host's, and its commands reach all of that, pinned or not. */
    bool host_memory;
    /* It sees pinned and registered host memory at the host's own addresses. */
    bool reaches_pinned;
    /* Memory that exists cannot be pinned for it, so every transfer goes through staging memory. */
    bool stages_transfers;
    /* Each command needs a marker, since one may succeed although an earlier command failed. */
    bool marks_every_command;
    bool has_clusters, has_cooperative_launch;

    uint32_t compute_streams; /* by default */
    uint32_t max_entries;     /* commands, waits and markers that a stream's queue is to hold */
    uint32_t max_small_copy;  /* bytes of a copy that is not worth a change of streams */
    uint32_t wake_time;       /* nanoseconds that it costs to use one more stream */
    uint32_t max_blocks[3], max_threads[3];
    uint32_t max_value_bytes; /* of one launch's arguments, in all */
    /* A list of up to this many spans takes no more room in the driver's queue than MAX_COMMANDS
     * copies would: MAX_COMMANDS, or up to MAX_BATCH_SPANS where the driver has batch copies. */
    uint32_t max_spans;
    size_t max_pitch; /* of rows that it copies in one call; 0 if it has no such call */

    atomic_uint holders; /* beside the one that opened it: see be_hold() */
    /* NULL, or what the back end can add to the sentence about a fault. The thread that meets the
     * first fault stores it before run returns, and the loop reads it once the device is lost. */
    const char *_Atomic fault;
};

/* A range of memory: a pool's slab, or what the caller wrapped. */
struct be_slab {
    struct be_device *owner;
    char *address; /* for device memory, NULL if the back end has no addresses */
    size_t size;
    bool host;
    void *handle;                    /* the back end's; NULL for wrapped memory */
    const struct segments *segments; /* in place of address; only synchronous back ends meet it */
};

struct be_kernel {
    struct be_module *module;
    const char *name;
    void *handle;     /* the back end's; freed by module_free */
    evgpu_cpu_fn cpu; /* as in its description */
    uint32_t max_threads, max_shared_bytes;
    int param_count; /* -1 if it is not known */
    /* From malloc, and freed for the back end. A size or a kind of 0 is not known. */
    struct evgpu_param *params;
    bool may_start_early; /* its code is for a GPU on which a kernel can wait for earlier ones */
    bool has_signature;   /* in its description, which fills in what module_load leaves unknown */
};

struct be_module {
    void *handle;
    uint32_t kernel_count;
    struct be_kernel *kernels;
};

/* Where an argument is. */
struct be_arg {
    const struct be_slab *slab; /* NULL for a value */
    size_t offset, size;
};

enum be_command_kind { BE_NOTHING, BE_COPY, BE_FILL, BE_LAUNCH, BE_NATIVE, BE_SPANS, BE_GRAPH };

/* What a BE_SPANS command copies. There is at least one span, none is empty, and no destination
 * overlaps another or a source. Offsets count from the start of the command's two arguments. */
struct be_spans {
    size_t count;
    const struct evgpu_span *list; /* NULL: rows, each a pitch further on than the one before */
    struct evgpu_span first_row;
    size_t dst_pitch, src_pitch;
};

/* Commands that run in turn: launches, functions, and copies, spans and fills within the device's
 * memory. */
struct be_graph {
    size_t count;
    const struct be_command *commands;
    uint64_t weight;      /* of its commands together: see evg_command_weight() */
    void *_Atomic handle; /* the back end's; NULL until graph_new or graph_capture has succeeded */
    bool calls;           /* it has functions */
    /* If so, its runners keep these: a run has succeeded; a capture has been tried. */
    bool warm, tried;
};

struct be_launch {
    struct be_kernel *kernel;
    struct evgpu_grid grid; /* no dimension is 0, but all of the cluster's if there is none */
};

struct be_native {
    evgpu_cuda_fn cuda;
    evgpu_host_fn cpu;
    void *arg;
};

/* One thing for a stream to do. The arguments of BE_COPY and BE_SPANS are the destination and the
 * source, and for BE_SPANS their sizes are the spans' total. That of BE_FILL is the destination.
 * None of those is empty, but a launch's may be. Unless the back end is synchronous, a copy has
 * this device's memory on one side, and on the other that too, a peer's, or host memory pinned for
 * it. */
struct be_command {
    uint8_t kind; /* enum be_command_kind */
    uint8_t byte; /* of a fill */
    uint16_t count;
    uint8_t entries;      /* that it takes of a driver's queue, once it has been given a stream */
    bool calls;           /* it is BE_NATIVE, or a graph that holds such a command */
    void **args;          /* the address of each argument's bytes, as the public header has it */
    struct be_arg *where; /* the same, as slab and offset */
    union {
        void *extra; /* whichever of these it has, for laying it out */
        struct be_launch *launch;
        struct be_native *native;
        const struct be_spans *spans;
        struct be_graph *graph; /* a back end is given only one that has a handle */
    };
};

/* A marker is CUDA's event: it stands for all that was on a stream when it was marked. It is marked
 * again only once no thread is in sync or query on it, but streams may still be waiting for it. */
enum be_marker_kind {
    BE_MARKER_PLAIN, /* for wait, query and sync */
    BE_MARKER_TIMED, /* also for elapsed */
    BE_MARKER_KINDS
};

/* The context and capture mode that enter replaced on its thread, for leave to restore. */
struct be_visit {
    void *context;
    int mode;
};

struct backend {
    const char *name;
    bool by_default;     /* tried, in the registry's order, when no name is given */
    bool numbered;       /* has names such as "cuda:1" */
    bool has_addresses;  /* device memory can be wrapped, and shown to host steps */
    bool pins_for_peers; /* host memory pinned for one of its devices is pinned for all */
    bool cuda_handles;   /* streams are CUstreams, markers are CUevents, and functions get those */
    /* A fault does not stop its other work. Then a query that fails says only that this marker's
     * own command has ended, and queries go on being answered. */
    bool survives_faults;

    /* How many devices could be opened: 0 if the machine has no such hardware, or else a status,
     * with a sentence. One that configure left out may lack it. */
    int (*count)(struct why *why);
    /* NULL, like all that follows, if configure left the back end out. Gives a status, with a
     * sentence. *absent: the machine has no such hardware, and nothing is broken. */
    int (*open)(uint32_t index, struct be_device **out, bool *absent, struct why *why);
    void (*close)(struct be_device *dev);
    /* Both optional. They make the device current on the calling thread, and undo that. */
    struct be_result (*enter)(struct be_device *dev, struct be_visit *visit);
    void (*leave)(const struct be_visit *visit);
    const char *(*code_name)(int code);
    /* Optional. Prepares copies between two of this back end's devices, and says whether dev's
     * streams can then copy to and from other's memory. Called outside enter and leave. */
    bool (*enable_peer)(struct be_device *dev, struct be_device *other);

    /* Above 0 is more urgent. */
    struct be_result (*stream_new)(struct be_device *dev, int priority, struct be_stream **out);
    void (*stream_free)(struct be_device *dev, struct be_stream *stream);

    /* Allocates a device slab; pins a host slab, which is mapped already and may be in use.
     * If the device stages its transfers, a host slab with no address is allocated, pinned. */
    struct be_result (*slab_new)(struct be_device *dev, struct be_slab *slab);
    void (*slab_free)(struct be_device *dev, struct be_slab *slab);

    /* module comes with each kernel's name, cpu and has_signature, and a param_count of -1. A
     * failure comes with a sentence, and module_free is called after it too. */
    struct be_result (*module_load)(struct be_device *dev, const struct evgpu_module_desc *desc,
                                    struct be_module *module, struct why *why);
    void (*module_free)(struct be_device *dev, struct be_module *module);
    /* Only with cuda_handles. EVGPU_EINVAL if the module has no variable of that name. */
    struct be_result (*module_variable)(const struct be_module *module, const char *name,
                                        void **address, size_t *size);
    /* Optional, and enters no driver. Refuses a launch that only this back end cannot do. It is
     * given no addresses yet: a buffer's slab is a placeholder, its offset is within the buffer. */
    int (*check)(const struct be_device *dev, const struct be_command *command, struct why *why);

    /* Queues command, or does it if the back end is synchronous. It is done with command when it
     * returns. A BE_SPANS command that fails may have queued some of its spans. */
    struct be_result (*run)(struct be_device *dev, struct be_stream *stream,
                            const struct be_command *command);

    /* Both optional, and both may wait for the whole device. graph_new builds and uploads a graph
     * of the driver's, and sets the handle. It gives EVGPU_ENOTSUP if that would gain nothing.
     * After any failure but a loss, the caller runs the graph's commands one by one. */
    struct be_result (*graph_new)(struct be_device *dev, struct be_graph *graph);
    void (*graph_free)(struct be_device *dev, struct be_graph *graph);
    /* Optional. graph_new for a graph with functions, on the thread that calls them. It calls each
     * at most once, and runs nothing. */
    struct be_result (*graph_capture)(struct be_device *dev, struct be_graph *graph);
    /* Optional. EVGPU_ELOST if the device has faulted. It needs no work to ask about. */
    struct be_result (*probe)(struct be_device *dev);

    /* The rest is NULL if run is synchronous. A synchronous device reaches all host memory, and
     * its own memory is host memory. */
    struct be_result (*marker_new)(struct be_device *dev, enum be_marker_kind kind,
                                   struct be_marker **out);
    void (*marker_free)(struct be_marker *marker);
    /* Records the marker, and sees to it that the stream's work starts with no further call. */
    struct be_result (*mark)(struct be_stream *stream, struct be_marker *marker);
    struct be_result (*wait)(struct be_stream *stream, struct be_marker *marker);
    /* For these three, any failure means that the device is lost. sync sleeps. */
    struct be_result (*sync)(struct be_marker *marker);
    struct be_result (*query)(struct be_marker *marker);
    /* Like query, for all that is on the stream; the fallback when marking fails. May block. */
    struct be_result (*stream_query)(struct be_stream *stream);
    /* The time taken by what was run between two finished markers of one stream. */
    struct be_result (*elapsed)(struct be_marker *start, struct be_marker *end,
                                uint64_t *nanoseconds);
};

/* A status that did not come from the driver. */
static inline struct be_result be_status(int status)
{
    return (struct be_result){status, 0};
}

static inline bool be_synchronous(const struct be_device *dev)
{
    return !dev->backend->mark;
}

/* NULL if the slab has no address. */
static inline void *be_address(const struct be_arg *where)
{
    return where->slab->address ? where->slab->address + where->offset : NULL;
}

static inline struct evgpu_span be_span_at(const struct be_spans *spans, size_t index)
{
    if (spans->list)
        return spans->list[index];
    return (struct evgpu_span){spans->first_row.dst_offset + index * spans->dst_pitch,
                               spans->first_row.src_offset + index * spans->src_pitch,
                               spans->first_row.size};
}

static inline bool be_is_copy(const struct be_command *command)
{
    return command->kind == BE_COPY || command->kind == BE_SPANS;
}

/* Whether running it may call a function of the caller's. A graph that is captured calls none. */
static inline bool be_may_call(const struct be_command *command)
{
    return command->calls && (command->kind == BE_NATIVE || !command->graph->handle);
}

/* What a BE_COPY command copies. */
static inline struct evgpu_span be_whole_span(const struct be_command *command)
{
    return (struct evgpu_span){0, 0, command->where[0].size};
}

/* Whether the device copies these as rows, in one call. Others it copies as a list. */
static inline bool be_takes_rows(const struct be_device *dev, const struct be_spans *spans)
{
    return !spans->list && spans->count > 1 && spans->src_pitch >= spans->first_row.size &&
           max_u64(spans->dst_pitch, spans->src_pitch) <= dev->max_pitch;
}

static inline bool be_is_pointer(struct evgpu_param param)
{
    return param.kind && !(param.kind & EVGPU_ARG_VALUE);
}

static inline uint64_t be_block_count(const struct evgpu_grid *grid)
{
    return (uint64_t)grid->blocks[0] * grid->blocks[1] * grid->blocks[2];
}

/* Keeps the device open until one more be_close(), for a thread that is left in the driver. */
static inline void be_hold(struct be_device *dev)
{
    atomic_fetch_add(&dev->holders, 1);
}

static inline void be_close(struct be_device *dev)
{
    if (atomic_fetch_sub(&dev->holders, 1) == 0)
        dev->backend->close(dev);
}

static inline struct be_result be_enter(struct be_device *dev, struct be_visit *visit)
{
    return dev->backend->enter ? dev->backend->enter(dev, visit) : BE_OK;
}

/* Follows every be_enter(), even one that failed. */
static inline void be_leave(const struct be_device *dev, const struct be_visit *visit)
{
    if (dev->backend->leave)
        dev->backend->leave(visit);
}

/* Writes "<device>: <what>: <the driver's word>" and returns the result's status. */
int evg_fail_backend(struct why *why, const struct be_device *dev, const char *what,
                     struct be_result result);

#endif
