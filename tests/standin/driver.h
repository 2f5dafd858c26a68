/* The stand-in driver's insides. One lock guards everything here; it is dropped only to sleep
 * and to run an operation's body. */
#ifndef STANDIN_DRIVER_H
#define STANDIN_DRIVER_H

#include <cuda.h>
#include <evgpu/evgpu.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "calls.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { MAX_GPUS = 8, MAX_THREADS = 1024, SHARED_DEFAULT = 48 << 10, SHARED_OPT_IN = 99 << 10 };

/* Those before OP_RECORD are work for the device; the rest only order it. */
enum op_kind {
    OP_UPLOAD,
    OP_DOWNLOAD,
    OP_KERNEL,
    OP_COPY,
    OP_FILL,
    OP_FLAG,
    OP_GRAPH,
    OP_HOST,
    OP_RECORD,
    OP_WAIT,
    OP_KINDS
};

/* ---- options.c ---- */

enum { ORDER_PROMPT, ORDER_LATE, ORDER_EAGER, ORDER_FIFO };
enum { EARLY_WORD, EARLY_EVENT, EARLY_KINDS };
enum { RACES_NONE, RACES_COPIES, RACES_KERNELS };

struct options {
    uint64_t gpus, peer, memory, version, capability, max_pitch, any_pitch, init_error;
    uint64_t order, seed, depth, blocking_records, upload_us, download_us, kernel_us, copy_mbps;
    uint64_t races, free_waits, queues, sticky_copies, start_us;
    uint64_t stall_us, fail_at, fail_with, fail_for_good, pin_limit, fault_after, fault_with, wake;
    uint64_t cooperative, compiled_for, host_pointers, fault_drops, waiters_sleep;
    bool early[EARLY_KINDS];
    bool pause[OP_KINDS], stall_on[CALLS], hold[CALLS], fail_on[CALLS];
    char control[256], report[256], pci[256];
};

extern struct options options;

void options_read_environment(void);
void options_set(const char *text);
void options_listen(void);

/* ---- calls.c ---- */

enum process { PROCESS_NEW, PROCESS_READY, PROCESS_FORKED, PROCESS_EXITING };

extern pthread_mutex_t lock;
extern pthread_cond_t options_changed;
extern enum process process;
extern uint64_t counts[COUNTERS];
extern const char *const call_names[CALLS];
extern __thread bool on_device; /* this thread runs kernels and host functions */

__attribute__((noreturn, format(printf, 1, 2))) void undefined(const char *format, ...);
void *zeroed(size_t size);
void *zeroed_object(size_t size);
uint64_t now_ns(void);
void sleep_until(uint64_t ns);
pthread_t start_thread(const char *name, void *(*run)(void *), void *arg);
void write_report(void);
CUresult call_enter(enum call call, bool *go_on);
void call_leave(const CUresult *status);

/* Opens every entry point, and holds the lock until it returns. A call that FREES goes on after
 * an error, and returns status. */
#define CALL(name)                                                                          \
    bool go_on;                                                                             \
    __attribute__((cleanup(call_leave))) CUresult status = call_enter(CALL_##name, &go_on); \
    if (!go_on)                                                                             \
    return status

/* Exports function as name from this driver version on. Below it, dlsym() gives NULL. */
#define EXPORT_SINCE(first, name, function)                                 \
    __attribute__((used)) static __typeof__(&function) resolve_##name(void) \
    {                                                                       \
        options_read_environment();                                         \
        return options.version >= (first) ? (function) : NULL;              \
    }                                                                       \
    __typeof__(function) name __attribute__((ifunc("resolve_" #name)))

/* ---- context.c ---- */

/* Runs uploads, downloads or kernels. */
struct engine {
    uint64_t free_ns;   /* when its modelled work ends */
    unsigned running;   /* operations */
    struct queue *last; /* whose it started last */
};

/* A device and its primary context. */
struct CUctx_st {
    unsigned retains;
    uint64_t life; /* goes up at each reset */
    CUresult fault;
    unsigned peers;   /* a bit for each device that this one may reach */
    unsigned copying; /* operations other than kernels that are in their bodies */
    uint64_t allocated;
    struct engine engines[OP_KERNEL + 1];
    unsigned hardware_queues, streams_made; /* 0 queues: one for each stream */
    CUstream legacy;
};

/* Opens each stream, event, module and function. They never go back to malloc, so that a stale
 * handle can be told. */
struct object {
    uint64_t magic, life;
    CUcontext context;
    struct object *next_dead;
};

extern struct CUctx_st devices[MAX_GPUS];

CUcontext current_context(void);
int ordinal(const struct CUctx_st *context);
bool reaches(CUcontext from, CUcontext to);
void object_init(struct object *object, uint64_t magic, CUcontext context);
void object_check(const void *handle, uint64_t magic, const char *kind);

/* ---- queue.c ---- */

struct point {
    struct queue *queue; /* NULL: passed from the start */
    uint64_t seq;
};

struct use {
    uintptr_t start, end; /* as the caller sees them */
    bool writes, guessed; /* guessed: a kernel's pointer, whose extent nobody knows */
};

/* One flat range of a copy or a fill, where its bytes really are. */
struct move {
    void *to;
    const void *from;
    size_t size;
};

/* A kernel's host code. */
struct form {
    evgpu_cpu_fn cpu; /* NULL if no twin has it */
    const struct evgpu_signature *signature;
    const struct evgpu_cpu_runtime *runtime;
};

struct launch {
    struct form form;
    struct evgpu_grid grid;
    void *const *args; /* as an evgpu_cpu_fn takes them */
    CUcontext device;
};

struct op {
    struct op *next;
    enum op_kind kind;
    uint64_t seq, ticket; /* its place in its queue, and among all */
    uint64_t due;         /* not before this time */
    uint64_t pushed_ns;
    bool running, held_up; /* the second: by another stream in its hardware queue */
    size_t use_count;
    struct use *uses; /* by start, after order_sort() */
    union {
        struct {
            struct move *moves;
            size_t count, size;      /* of all moves */
            uint32_t value, element; /* of a fill or a flag; the value's size in a fill */
            bool pageable;
        } copy;
        struct {
            CUmodule module;
            CUfunction function;
            struct launch launch;
        } kernel;
        struct {
            CUhostFn fn;
            void *arg;
        } host;
        struct {
            CUevent event;
            uint64_t generation;
            bool blocking; /* its event has CU_EVENT_BLOCKING_SYNC */
        } record;
        struct {
            CUgraph source; /* held until the operation is freed */
            size_t count;   /* of its nodes, from the first */
        } graph;
        struct point wait;
    };
};

/* A stream's work. It outlives the stream and is then used again, with its counts carried on,
 * so that an old point stays passed. */
struct queue {
    struct queue *next, *next_busy;
    CUcontext context;
    bool owned, blocking;
    unsigned hardware_queue;
    struct op *head, *tail;
    struct op *unreached; /* after order_reach(): the first that it did not come to */
    uint64_t issued, ended;
    uint64_t blocking_records; /* among those that have not ended */
    uint64_t seen;             /* the caller has been told that this many have ended */
    struct sleeper *sleepers;
    struct point waited[16]; /* the latest wait on each of some other queues */
};

extern struct queue *all_queues, *busy_queues;

struct queue *queue_new(CUcontext context, bool blocking);
struct op *op_new(enum op_kind kind, size_t use_count, size_t extra);
void op_free(struct op *op);
CUresult queue_push(struct queue *queue, struct op *op, struct point *out);
struct point queue_tail(struct queue *queue);
bool point_passed(struct point point);
CUresult point_query(struct point point, CUcontext context);
CUresult point_await(struct point point, CUcontext context, bool spin);
void queues_advance(void);
struct queue *queues_pick(uint64_t *next_due);
void queue_pop(struct queue *queue);
void queues_drop(CUcontext context);
void device_drain(CUcontext context);
void device_fault(CUcontext context);
uint64_t draw(uint64_t bound);

/* ---- workers.c ---- */

extern bool host_function_running;

void workers_wake(uint64_t due);
void workers_await_copies(CUcontext context);
void workers_stop(void);

/* ---- order.c ---- */

void order_sort(struct op *op);
void order_check_itself(const struct op *op);
void order_reach(struct point point);
void order_check_races(struct queue *queue, const struct op *op);
void order_check_unused(uintptr_t start, uintptr_t end, const char *call);
bool order_follows(const struct queue *queue, struct point point);
void order_count_wait(struct queue *queue, struct point point);
const char *op_name(const struct op *op);

/* ---- stream.c, event.c, capture.c ---- */

enum { MAX_BRANCHES = 8 };

/* A place in a capture: how many nodes of each of its streams come before. */
struct capture_point {
    uint64_t capture; /* its id, or 0 */
    size_t after[MAX_BRANCHES];
};

struct CUstream_st {
    struct object object;
    struct queue *queue;
    int priority;
    bool behind_copy; /* its last work was a copy or a fill */
    struct capture *capture;
    size_t branch; /* its number in that */
    struct capture_point captured;
};

CUstream stream_new(CUcontext context, bool blocking);
CUstream stream_resolve(CUstream handle);
CUresult stream_push(CUstream stream, struct op *op, struct point *out);
void event_reached(CUevent event, uint64_t generation);
CUresult capture_check_unsafe(void);
CUresult capture_check_stream(CUstream stream);
CUresult capture_ruin(struct capture *capture);
/* Takes op. */
void capture_add(CUstream stream, struct op *op);
/* The stream waits for an event that was recorded in a capture. */
CUresult capture_join(CUstream stream, const struct capture_point *point);

/* ---- copy.c, copy_list.c, launch.c ----
 * What makes an operation leaves it to the caller, to put in a stream or a graph. */

struct op *copy_new(enum op_kind kind, size_t moves);
CUresult copy_add(struct op *op, CUcontext context, uintptr_t to, uintptr_t from, size_t size);
CUresult copy_push(CUstream stream, struct op *op);
void copy_run(const struct op *op);
CUresult copy_of_box(CUcontext context, const CUDA_MEMCPY3D *box, struct op **out);
CUresult fill_of_rows(CUcontext context, const CUDA_MEMSET_NODE_PARAMS *rows, struct op **out);
CUresult kernel_of_params(const CUDA_KERNEL_NODE_PARAMS *params, struct op **out);

/* ---- attributes.c ---- */

/* Gives a kernel the attributes of its launch, which may be none, and checks them together. */
CUresult attributes_apply(struct op *kernel, CUstream stream, const CUlaunchAttribute *attributes,
                          unsigned count);
void attributes_count_run(const struct op *kernel);

/* ---- graph.c ---- */

CUgraph graph_new(void);
void graph_append(CUgraph graph, CUcontext context, struct op *node);
void graph_destroy(CUgraph graph);
void graph_release(CUgraph graph);
/* The nodes, linked by next. */
struct op *graph_first(CUgraph graph);
void graphs_lose_memory(uintptr_t start, uintptr_t end);
void graphs_lose_module(CUmodule module);

/* ---- memory.c ---- */

struct block {
    uintptr_t start, end;
    CUcontext context;
    enum { BLOCK_DEVICE, BLOCK_REGISTERED, BLOCK_HOST } kind;
    bool portable;
    char *borrowed; /* of a module's variable: its bytes */
};

bool is_device_address(uintptr_t address);
void *device_bytes(uint64_t address);
/* Gives a module's variable a device address, and takes it away. */
uintptr_t block_borrow(void *bytes, size_t size);
void block_return(uintptr_t address);
/* A block that shares a byte with the range. Valid until the lock is dropped. */
const struct block *block_find(uintptr_t start, uintptr_t end);

/* ---- image.c, module.c ---- */

struct CUfunc_st {
    struct object object;
    struct CUfunc_st *next;
    CUmodule module;
    char *name;
    size_t param_count, param_bytes;
    struct param {
        size_t offset, size;
    } * params;
    int max_threads, max_shared, architecture;
    uint32_t required_threads[3], required_cluster[3]; /* all 0: any */
    uint32_t max_cluster;                              /* blocks; 0: the device's limit */
    bool needs_cluster, big_clusters;
    bool loaded;
    bool has_variables; /* its module */
    struct form form;
};

CUresult image_read(const void *image, CUfunction *functions, const char **complaint);
void functions_free(CUfunction functions);
void function_check(CUfunction function);

/* ---- twins.c, variables.c ---- */

struct variables {
    struct twin *twin;
    void *instance;
    struct variable *first;
};

/* Sets each function's form. Drops the lock meanwhile. NULL if there is no such twin. */
struct twin *twin_bind(CUfunction functions);
const struct evgpu_cpu_runtime *twin_runtime(const struct twin *twin);
void twin_give_back(struct twin *twin);
/* Without the lock. Returns whether the kernel faulted. */
bool twin_run(const struct launch *launch);
void variables_open(struct variables *variables, struct twin *twin);
CUresult variables_find(struct variables *variables, const char *name, CUdeviceptr *address,
                        size_t *size);
/* still_in_use: a faulted device's kernel may be running. */
void variables_close(struct variables *variables, bool still_in_use);

#endif
