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

/* status: 0, EVGPU_ENOMEM, EVGPU_EDRIVER, EVGPU_ELOST, BE_PENDING from a query, or what the
 * caller's function in a BE_NATIVE command returned. code: the driver's own error code, for
 * code_name; 0 if the status is that function's. */
struct be_result {
    int status, code;
};

#define BE_OK ((struct be_result){0, 0})
#define BE_PENDING 1
#define BE_MAX_ARGS 256
/* Bytes of by-value arguments in one launch: what every device takes, and the most that any does.
 * Both are CUDA's limits. */
#define BE_BASIC_VALUE_BYTES 4096
#define BE_MAX_VALUE_BYTES 32764

/* The first member of each back end's own device struct. open fills in all but backend and policy,
 * which follow before any stream is made. Only holders and fault change after that. */
struct be_device {
    const struct backend *backend;
    struct spin_policy *policy; /* the handle's */
    char name[24];              /* "cuda:0" */
    char model[320];            /* a description for people to read */
    uint64_t memory;            /* bytes */
    size_t alignment;           /* of a device buffer in its slab: a power of two, at least 256 */
    int numa_node;   /* the host memory that is nearest to it; -1 if there is no such node */
    bool integrated; /* its memory comes out of the host's RAM */
    /* Its device memory is ordinary host memory, and its commands can use any of that, pinned or
     * not. */
    bool host_memory;
    /* It sees pinned and registered host memory at the host's own addresses. */
    bool reaches_pinned;
    /* It cannot pin memory that is already allocated, so every transfer goes through staging
     * memory. */
    bool stages_transfers;
    /* Each command needs a marker, since one may succeed although an earlier command failed. */
    bool marks_every_command;
    bool has_clusters, has_cooperative_launch;

    uint32_t compute_streams; /* by default */
    uint32_t max_entries;     /* the most commands, waits and markers to queue on a stream */
    uint32_t max_markers;     /* the most markers of steps to queue on a stream */
    uint32_t max_small_copy;  /* bytes; a copy up to this size stays on its kernel's stream */
    uint32_t wake_time;       /* nanoseconds that it costs to use one more stream */
    uint32_t max_blocks[3], max_threads[3];
    uint32_t max_value_bytes; /* of one launch's arguments, in all */
    /* A list of up to this many spans takes no more room in the driver's queue than MAX_COMMANDS
     * copies would: MAX_COMMANDS, or up to MAX_BATCH_SPANS where the driver has batch copies. */
    uint32_t max_spans;
    size_t max_pitch; /* the largest pitch of a 2-D copy; 0 if the device has none */

    atomic_uint holders; /* references, not counting the opener's: see be_hold() */
    /* NULL, or detail for the error message about a fault. The thread that meets the first fault
     * stores it before run returns, and the loop reads it once the device is lost. */
    const char *_Atomic fault;
};

/* A range of memory: a pool's slab, or what the caller wrapped. */
struct be_slab {
    struct be_device *owner;
    char *address; /* for device memory, NULL if the back end has no addresses */
    size_t size;
    bool host;
    void *handle;                    /* the back end's; NULL for wrapped memory */
    const struct segments *segments; /* in place of address; given only to synchronous back ends */
};

struct be_kernel {
    struct be_module *module;
    const char *name;
    void *handle;     /* the back end's; freed by module_free */
    evgpu_cpu_fn cpu; /* copied from its evgpu_kernel_desc */
    uint32_t max_threads, max_shared_bytes;
    int param_count; /* -1 if it is not known */
    /* module_load allocates this with malloc, and object/module.c frees it. A size or a kind of 0
     * means unknown. */
    struct evgpu_param *params;
    bool may_start_early; /* built for sm_90 or later, which EVGPU_LAUNCH_EARLY needs */
    bool has_signature; /* the module's desc has one, to fill in what module_load leaves unknown */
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
    const struct evgpu_span *list; /* NULL for a 2-D copy: count rows, a pitch apart */
    struct evgpu_span first_row;
    size_t dst_pitch, src_pitch;
};

/* Commands that run in order: launches, functions of the caller's, and copies and fills within the
 * device's memory. */
struct be_graph {
    size_t count;
    const struct be_command *commands;
    uint64_t weight;      /* of its commands together: see evg_command_weight() */
    void *_Atomic handle; /* the back end's; NULL until graph_new or graph_capture has succeeded */
    bool calls;           /* it holds functions of the caller's */
    /* Only for such a graph, and written by the thread that runs it. warm: a run has succeeded.
     * tried: a stream capture has been tried. */
    bool warm, tried;
};

struct be_launch {
    struct be_kernel *kernel;
    struct evgpu_grid grid; /* no dimension is 0, except that cluster is all 0 if there is none */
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
    uint8_t entries;      /* how many it takes in the driver's queue; set when it is placed */
    bool calls;           /* it is BE_NATIVE, or a graph that holds such a command */
    void **args;          /* the address of each argument's bytes, as the public header has it */
    struct be_arg *where; /* the same, as slab and offset */
    union {
        void *extra; /* whichever pointer is in use, for step_add() to set */
        struct be_launch *launch;
        struct be_native *native;
        const struct be_spans *spans;
        struct be_graph *graph; /* a back end is given only one that has a handle */
    };
};

/* A marker is a CUDA event, and to mark it is cuEventRecord(): it stands for all that was on the
 * stream at that time. It is recorded again only once no thread is in sync or query on it, but
 * streams may still be waiting for it. */
enum be_marker_kind {
    BE_MARKER_PLAIN, /* for wait, query and sync */
    BE_MARKER_TIMED, /* also for elapsed, as the end */
    BE_MARKER_START, /* only for elapsed, as the start */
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
    /* A fault does not stop the device's other work. So a query that fails says only that this
     * marker's own command has ended, and later queries still get answers. */
    bool survives_faults;

    /* Returns how many devices could be opened, which is 0 if the machine has no such hardware; or
     * a status, with an error message. May be NULL if configure left the back end out. */
    int (*count)(struct why *why);
    /* NULL, like all that follows, if configure left the back end out. Gives a status, with an
     * error message. *absent: the machine has no such hardware, and nothing is broken. */
    int (*open)(uint32_t index, struct be_device **out, bool *absent, struct why *why);
    void (*close)(struct be_device *dev);
    /* Both optional. They make the device current on the calling thread, and undo that. */
    struct be_result (*enter)(struct be_device *dev, struct be_visit *visit);
    void (*leave)(const struct be_visit *visit);
    const char *(*code_name)(int code);
    /* Optional. Enables peer access between two of this back end's devices, and returns whether
     * dev's streams can then copy to and from other's memory. Called outside enter and leave. */
    bool (*enable_peer)(struct be_device *dev, struct be_device *other);

    /* Above 0 is more urgent. */
    struct be_result (*stream_new)(struct be_device *dev, int priority, struct be_stream **out);
    void (*stream_free)(struct be_device *dev, struct be_stream *stream);

    /* Allocates a device slab, or pins a host slab, which is mapped already and may be in use. With
     * stages_transfers, a host slab that has no address is allocated as pinned memory. */
    struct be_result (*slab_new)(struct be_device *dev, struct be_slab *slab);
    void (*slab_free)(struct be_device *dev, struct be_slab *slab);

    /* module comes with each kernel's name, cpu and has_signature, and a param_count of -1. A
     * failure comes with an error message, and module_free is called after it too. */
    struct be_result (*module_load)(struct be_device *dev, const struct evgpu_module_desc *desc,
                                    struct be_module *module, struct why *why);
    void (*module_free)(struct be_device *dev, struct be_module *module);
    /* Only with cuda_handles. EVGPU_EINVAL if the module has no variable of that name. */
    struct be_result (*module_variable)(const struct be_module *module, const char *name,
                                        void **address, size_t *size);
    /* Optional, and makes no driver call. Refuses a launch that breaks a limit of this back end's
     * own. The arguments have no addresses yet: a buffer's slab is a placeholder, and its offset is
     * within the buffer. */
    int (*check)(const struct be_device *dev, const struct be_command *command, struct why *why);

    /* Queues command, or does it if the back end is synchronous. It is done with command when it
     * returns. A BE_SPANS command that fails may have queued some of its spans. */
    struct be_result (*run)(struct be_device *dev, struct be_stream *stream,
                            const struct be_command *command);

    /* Both optional, and both may wait for the whole device. graph_new builds and uploads a driver
     * graph (a CUgraphExec), and sets graph->handle. It gives EVGPU_ENOTSUP if that would gain
     * nothing. After any failure but a loss, the engine replays the graph: it runs the commands one
     * by one. */
    struct be_result (*graph_new)(struct be_device *dev, struct be_graph *graph);
    void (*graph_free)(struct be_device *dev, struct be_graph *graph);
    /* Optional. Like graph_new, but by stream capture, for a graph with functions of the caller's.
     * It runs on the thread that calls those, calls each at most once, and launches nothing. */
    struct be_result (*graph_capture)(struct be_device *dev, struct be_graph *graph);
    /* Optional. Gives EVGPU_ELOST if the device has faulted, even if nothing is queued on it. */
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

/* Whether the device can do these spans as one 2-D copy. If not, it copies them as a list. */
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

/* Keeps the device open until one more be_close(), for a thread that may be stuck in the driver. */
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

/* Writes "<device>: <what>: <the driver's error name>" and returns the result's status. */
int evg_fail_backend(struct why *why, const struct be_device *dev, const char *what,
                     struct be_result result);

#endif
