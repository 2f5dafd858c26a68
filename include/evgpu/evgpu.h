/* evgpu: GPU work as callbacks in an event loop.
 *
 * Describe work as a chain of steps, submit it, and get one callback.
 *
 *  1. A chain's steps run in order. Chains may overlap, yet each step sees its
 *     buffers as if all chains had run one after another, in submission order.
 *  2. A handle and everything made from it is used by one thread at a time: the
 *     loop. Callbacks run there, inside evgpu_dispatch() or evgpu_free(), never
 *     inside the call that asked for them, and may call anything. Those of
 *     different chains come in no promised order.
 *  3. No call waits for the device or enters its driver unless it says "Blocks".
 *  4. A call that returns an id above 0 gets exactly one done callback. A call
 *     that returns an error gets no callback of any kind.
 *  5. Memory is never reused or released while the device can still touch it.
 *
 * Every _free and _unref accepts NULL. In a forked child the parent's handle refuses
 * work and dispatch with EVGPU_ECLOSED; make a new one there.
 */
#ifndef EVGPU_EVGPU_H
#define EVGPU_EVGPU_H

#include <stddef.h>
#include <stdint.h>

/* Of this header; evgpu_version() gives that of the library that is running. */
#define EVGPU_VERSION_MAJOR 0
#define EVGPU_VERSION_MINOR 3
#define EVGPU_VERSION_PATCH 0
#define EVGPU_VERSION_AT_LEAST(major, minor) \
    (EVGPU_VERSION_MAJOR > (major) ||        \
     (EVGPU_VERSION_MAJOR == (major) && EVGPU_VERSION_MINOR >= (minor)))

#ifdef __cplusplus
extern "C" {
#endif

struct evgpu; /* one loop's devices, behind one descriptor */
struct evgpu_device;
struct evgpu_stream;
struct evgpu_buf;
struct evgpu_module;
struct evgpu_kernel;
struct evgpu_chain;
struct evgpu_graph;
struct evgpu_completion;

/* A status is 0, one of these, or whatever a step of the caller's own returned. Any call may give
 * EVGPU_EINVAL, and any that makes something EVGPU_ENOMEM. New work gets EVGPU_ECLOSED while the
 * handle is being freed, and EVGPU_ELOST on a lost device. A step's comes from evgpu_submit(). */
enum {
    EVGPU_EINVAL = -10001,  /* bad argument */
    EVGPU_ENOMEM = -10002,  /* out of memory, or more than the limit could ever hold */
    EVGPU_EAGAIN = -10003,  /* no room now: see evgpu_when_room() */
    EVGPU_EBUSY = -10004,   /* still in use */
    EVGPU_ENODEV = -10005,  /* no such device, or no working driver */
    EVGPU_ENOTSUP = -10006, /* not on this kind of device */
    EVGPU_ENOENT = -10007,  /* nothing pending has this id */
    EVGPU_ECANCELED = -10008,
    EVGPU_ETIMEDOUT = -10009,
    EVGPU_EDEPEND = -10010, /* an input was to be written by a step that did not succeed */
    EVGPU_EDRIVER = -10011, /* the driver refused; the device is still usable */
    EVGPU_ELOST = -10012,   /* the device faulted and is unusable from now on */
    EVGPU_ECLOSED = -10013, /* the handle is being freed, or belongs to the parent process */
    EVGPU_EIO = -10014,     /* a file could not be read or written, or ended too soon */
    EVGPU_EPEER = -10015    /* a peer cannot be reached, has gone, or refused the key */
};

/* Names pending work. Never reused, so a stale one is harmless. Below 0: an error. */
typedef int64_t evgpu_id;
typedef void (*evgpu_cb)(int status, void *arg);

/* The version of the library that is running, such as "0.3.0". Any thread. */
const char *evgpu_version(void);
/* A few words that name a status, in a string that lasts. Any thread. */
const char *evgpu_strerror(int status);
/* A sentence on the call that just failed, or on the status being delivered. With NULL: on this
 * thread's last failed call that had no handle, such as evgpu_new(). It lasts only until the next
 * call. */
const char *evgpu_last_error(const struct evgpu *gpu);

/* ---- The loop ---- */

enum {
    EVGPU_WAIT_ADAPTIVE = 0, /* spin briefly while that pays off, then sleep */
    EVGPU_WAIT_SLEEP = 1,    /* never spin */
    EVGPU_WAIT_SPIN = 2      /* spin whenever work is in flight */
};

/* Option structs start with their own size. A zero field, or NULL, means the default.
 * Unknown flags and non-zero unknown or reserved fields give EVGPU_EINVAL. */
struct evgpu_opts {
    uint32_t size;
    uint32_t wait;           /* EVGPU_WAIT_* */
    uint32_t dispatch_us;    /* roughly how long one evgpu_dispatch() may keep the loop */
    uint32_t worker_threads; /* for evgpu_offload() */
};

/* Makes a handle. Any thread. The threads of the handle and of its devices get the cores that the
 * caller has now. */
int evgpu_new(const struct evgpu_opts *opts, struct evgpu **out);
/* Cancels what is pending, runs the callbacks still owed, and frees the devices, streams and
 * modules; meanwhile new work gets EVGPU_ECLOSED. Blocks while a device is busy: evgpu_when_idle()
 * avoids that. Inside a callback it refuses new work at once, and does the rest at the end of that
 * evgpu_dispatch(), which returns EVGPU_ECLOSED. In a forked child it releases nothing of the
 * parent's. */
void evgpu_free(struct evgpu *gpu);

/* Readable whenever evgpu_dispatch() has work, timeouts included. Level- and edge-triggered pollers
 * both work with one dispatch per wake-up. The handle owns the descriptor: do not read or close
 * it. */
int evgpu_fd(const struct evgpu *gpu);
/* Moves waiting work along, runs due callbacks and returns how many. What is left over
 * makes the descriptor readable anew. EVGPU_EBUSY inside a callback. */
int evgpu_dispatch(struct evgpu *gpu);
/* Above 0 while a callback is due or awaited, or a device still holds a chain.
 * evgpu_device_on_lost() and wrapped buffers that are still referenced do not count. */
size_t evgpu_pending(const struct evgpu *gpu);
/* Calls done once nothing is pending but calls like this one. */
evgpu_id evgpu_when_idle(struct evgpu *gpu, evgpu_cb done, void *arg);

enum {
    EVGPU_STATE_IDLE = 0,  /* evgpu_pending() is 0: the descriptor need not keep the loop alive */
    EVGPU_STATE_BUSY = 1,  /* it is above 0 */
    EVGPU_STATE_CLOSED = 2 /* the last call, from evgpu_free(): the descriptor is about to close */
};

/* For binding a handle to a loop. Unlike a callback, fn runs inside whichever call changed the
 * state, and at once with the present one; it may call nothing of evgpu's but evgpu_fd().
 * A handle has one such hook: EVGPU_EBUSY if it is taken. A NULL fn removes it. */
typedef void (*evgpu_state_fn)(int state, void *arg);
int evgpu_on_state(struct evgpu *gpu, evgpu_state_fn fn, void *arg);

/* Cancels pending work. Returns 0 exactly when done will get EVGPU_ECANCELED, else EVGPU_ENOENT.
 * Steps that the device already has still run, though a big copy or fill may stop part way, which
 * spoils its target; the rest are skipped. done does not wait for the device, only for a running
 * offload, enqueue or module load, so it hands back no memory: see evgpu_on_release(). */
int evgpu_cancel(struct evgpu *gpu, evgpu_id id);
/* Any thread. Has a later dispatch cancel id, if it is still pending then. The call has to return
 * before evgpu_free() begins, or else before id's done returns. */
int evgpu_request_cancel(struct evgpu *gpu, evgpu_id id);
/* Cancels id with EVGPU_ETIMEDOUT if it is still pending this long from now. Replaces an earlier
 * timeout. EVGPU_ENOENT if it has ended, or was cancelled or timed out. A chain that would time out
 * before it ended is passed over while another of its priority could run in its place. Work that
 * has ended by the time that the loop looks keeps its own status. */
int evgpu_set_timeout(struct evgpu *gpu, evgpu_id id, uint64_t microseconds);

/* ---- Devices and streams ---- */

#define EVGPU_NO_RESERVE UINT64_MAX /* as a reserve: take nothing at open */

struct evgpu_device_opts {
    uint32_t size;
    uint32_t compute_streams;
    /* Steps handed to one stream at a time; the rest wait, cancellable. Default: about 8 ms. */
    uint32_t stream_depth;
    uint32_t max_chains; /* chains that the device has not let go of, before EVGPU_EAGAIN */
    uint64_t device_reserve, device_limit; /* bytes taken at open; most bytes in buffers */
    uint64_t host_reserve, host_limit;     /* the same for pinned host memory */
};

/* How many devices of a kind ("cuda", "opencl" or "cpu") could be opened: 0 with no driver, and
 * EVGPU_ENODEV with a broken one, which evgpu_last_error(NULL) explains. It makes no context, but
 * starts the driver, which a child forked later then cannot use. Any thread. Blocks. */
int evgpu_device_count(const char *kind);
/* Opens a device, or gives EVGPU_ENODEV or EVGPU_EDRIVER. name: "cuda:0", "cuda", "opencl:0",
 * "opencl" or "cpu". NULL takes $EVGPU_DEVICE, else the first CUDA GPU, else, on a machine that has
 * none, the CPU. A broken driver is an error, as is a GPU if evgpu was built without CUDA. Each
 * call gives a separate device, with its own streams and limits. The default limits of a process's
 * devices fit their memory together, so they change as others open and close. Blocks. */
int evgpu_device_open(struct evgpu *gpu, const char *name, const struct evgpu_device_opts *opts,
                      struct evgpu_device **out);
/* The device's name, such as "cuda:0". It lasts until evgpu_free(). */
const char *evgpu_device_name(const struct evgpu_device *dev);
/* A line for a log: the device's model, and why it is no GPU. It lasts until evgpu_free(). */
const char *evgpu_device_describe(const struct evgpu_device *dev);
/* 0, or EVGPU_ELOST once the device has faulted. */
int evgpu_device_status(const struct evgpu_device *dev);
/* Called once if the device is or gets lost, before its chains end with EVGPU_ELOST. Replaces an
 * earlier cb. */
void evgpu_device_on_lost(struct evgpu_device *dev, evgpu_cb cb, void *arg);

struct evgpu_device_stats {
    uint32_t size, reserved;
    /* Totals since the device was opened. A chain's outcome counts when its done is called. */
    uint64_t chains_submitted, chains_refused;
    uint64_t chains_succeeded, chains_failed, chains_cancelled, chains_timed_out, chains_lost;
    uint64_t launches;
    uint64_t bytes_uploaded, bytes_downloaded, bytes_copied;
    uint64_t bytes_staged;                /* of those three, what went through staging */
    uint64_t waits_issued, waits_skipped; /* on a step in flight: given to a stream, or needless */
    /* At this moment. */
    uint64_t chains_held;   /* what max_chains limits */
    uint64_t steps_waiting; /* accepted and not started: still in the library */
    uint64_t steps_running; /* handed to a stream or a worker, and not seen to end */
    uint64_t room_waiters;
    /* Bytes in buffers, the most there ever were, bytes in slabs, and the limit on the first. */
    uint64_t device_used, device_peak, device_pooled, device_limit;
    uint64_t host_used, host_peak, host_pooled, host_limit;
};

/* Reads a device's counters. Set stats->size first. Fields that this library does not know become
 * 0. */
int evgpu_device_stats(const struct evgpu_device *dev, struct evgpu_device_stats *stats);

/* Calls done when buffers of these total sizes (each rounded up to 256) and one more chain fit the
 * limits, as they then do until done takes the room or returns. Waiters are served in order; a
 * direct allocation may overtake them. EVGPU_ENOMEM if the sizes could never fit, in done too if a
 * default limit falls. */
evgpu_id evgpu_when_room(struct evgpu_device *dev, uint64_t device_bytes, uint64_t host_bytes,
                         evgpu_cb done, void *arg);

/* Makes a stream, or gives EVGPU_EDRIVER. A stream is a place to run, not a promise of order: a
 * running step holds up only its own stream and its dependants, as far as the hardware allows.
 * Above 0 is more urgent. Blocks. */
int evgpu_stream_new(struct evgpu_device *dev, int priority, struct evgpu_stream **out);
/* Frees a stream, once its work has ended. */
void evgpu_stream_free(struct evgpu_stream *stream);

/* ---- Buffers ----
 * Order is kept per buffer. A wrap is ordered and spoiled together with each buffer on its handle
 * whose memory it overlaps, and so are ranges of one descriptor. Two descriptors count as two
 * files. Touch a host buffer's bytes only in a step that declares it, or when no chain uses it.
 * They may also be read in the done(0) of the chain that wrote them: later chains' writes wait for
 * that.
 *
 * Each byte of a pool's buffer reads as zero until it is written: when it is new, after a discard,
 * and as a graph's scratch in each run. So it never shows another buffer's bytes. Device memory is
 * not cleared where a copy or a fill writes all of it first. */

enum {
    EVGPU_BUF_DEVICE = 1 << 0,
    EVGPU_BUF_HOST = 1 << 1,
    EVGPU_BUF_PINNED = 1 << 2,    /* wrap: already page-locked, so needs no staging */
    EVGPU_BUF_READONLY = 1 << 3,  /* wrap: a chain that writes it is refused */
    EVGPU_BUF_SHAREABLE = 1 << 4, /* for evgpu_buf_new(), with EVGPU_BUF_DEVICE */
    /* For evgpu_buf_new() and evgpu_scratch(). Saves the clearing, for a buffer that is always
     * written before it is read. Until then it may hold any earlier buffer's bytes. */
    EVGPU_BUF_UNCLEARED = 1 << 5
};

/* Takes a buffer from one of the device's pools, or gives EVGPU_EAGAIN at the pool's limit.
 * Succeeds at once below the limit, which counts sizes rounded up to 256, unless scattered buffers
 * keep all the memory that the pool may take: that is EVGPU_EAGAIN too. If the pool has to grow,
 * chains that use the buffer wait for that. Aligned to 256; host buffers are pinned. Size 0 is
 * allowed, and still orders the steps that declare it. */
int evgpu_buf_new(struct evgpu_device *dev, unsigned flags, size_t size, struct evgpu_buf **out);
/* Borrows the caller's memory until release (which may be NULL) is called. A status of
 * EVGPU_ELOST there means that the device faulted while using it. Device memory is EVGPU_ENOTSUP
 * on OpenCL. */
int evgpu_buf_wrap(struct evgpu_device *dev, unsigned flags, void *memory, size_t size,
                   evgpu_cb release, void *arg, struct evgpu_buf **out);
/* size bytes of a seekable file, from offset on, for copies to and from memory and as a hidden
 * argument; evgpu_buf_data() is NULL. flags: 0 or EVGPU_BUF_READONLY. Borrows fd until release
 * (which may be NULL) is called, and leaves its position alone. A write may lengthen the file,
 * and is not synced. The loop never touches the file, so what is wrong with it (O_APPEND, for a
 * write) fails the copy, with EVGPU_EIO. */
int evgpu_buf_from_fd(struct evgpu_device *dev, unsigned flags, int fd, uint64_t offset,
                      size_t size, evgpu_cb release, void *arg, struct evgpu_buf **out);
/* Takes one more reference, and returns buf. */
struct evgpu_buf *evgpu_buf_ref(struct evgpu_buf *buf);
/* Drops a reference. Safe at any time: a chain holds what its steps use. A buffer may outlive the
 * handle; host bytes then stay valid, and release runs inside the last unref. */
void evgpu_buf_unref(struct evgpu_buf *buf);
/* The buffer's size in bytes. Any thread. */
size_t evgpu_buf_size(const struct evgpu_buf *buf);
/* A host buffer's bytes, or NULL for a device buffer. Any thread. */
void *evgpu_buf_data(const struct evgpu_buf *buf);
/* Names the buffer in error sentences. Copied, and cut to 63 bytes. */
void evgpu_buf_set_label(struct evgpu_buf *buf, const char *label);
/* A device buffer's address, for code that evgpu does not order. From now on it is as if wrapped: a
 * discard keeps its memory and its bytes. Until then a pool's gives EVGPU_EBUSY unless a write to
 * each part has succeeded since it was new or discarded, so fill it first; and while a discard of
 * it is unfinished or in a graph. EVGPU_ENOTSUP on OpenCL. */
int evgpu_buf_address(struct evgpu_buf *buf, void **out);
/* EVGPU_EBUSY while an unfinished step or an evbuffer uses it, EVGPU_EDEPEND if it is
 * spoiled (see Chains), else 0. */
int evgpu_buf_status(const struct evgpu_buf *buf);
/* The caller has refilled a spoiled buffer itself. EVGPU_EBUSY while it is in use. */
int evgpu_buf_mark_valid(struct evgpu_buf *buf);

/* From now on each part_size bytes of buf, which may be of any kind, are ordered, spoiled, made
 * sound and given to evbuffers like a buffer of their own. They start as spoiled as buf was, and
 * the last may be shorter. A step uses the parts that its ranges touch; evgpu_discard(),
 * evgpu_buf_status() and evgpu_buf_mark_valid() concern them all. EVGPU_EBUSY while a chain,
 * submitted or not, a graph or an evbuffer uses buf; a chain uses a host buffer that it writes
 * until its done has returned. EVGPU_EINVAL the second time. */
int evgpu_buf_partition(struct evgpu_buf *buf, size_t part_size);

/* evgpu_buf_status() for the parts that a range touches. EVGPU_ADDRESS makes none of them busy. */
int evgpu_buf_range_status(const struct evgpu_buf *buf, size_t offset, size_t size);

/* A set of a partitioned buffer's parts, such as one sequence's pages, as a buffer of size 0 that
 * holds the partitioned one. A step that has it as a hidden EVGPU_ARG_READ reads all the parts that
 * it has when the chain is submitted. That costs only by those which are being written, spoiled or
 * yet to be cleared, unless another wrap overlaps them. Any other use in a step, or any in a
 * recording, is EVGPU_EINVAL. A step may read a group and also declare a write to one of its parts.
 * evgpu_buf_status() and evgpu_buf_mark_valid() concern its parts together.
 *
 * Order may be stricter than the parts need: one that joins or leaves counts as a member for the
 * steps then unfinished. Spoiling is exact: a read fails only if a part that it had at its submit
 * is spoiled. */
int evgpu_group_new(struct evgpu_buf *partitioned, struct evgpu_buf **out);
/* Both take the parts that a range touches, at any time, and cost by their number. A part may be in
 * many groups. Adding one twice, or removing one that is not there, changes nothing. */
int evgpu_group_add(struct evgpu_buf *group, size_t offset, size_t size);
int evgpu_group_remove(struct evgpu_buf *group, size_t offset, size_t size);

/* Makes a shareable buffer read-only for good: a chain that writes it is refused. EVGPU_EBUSY
 * while a submitted, unfinished step or a graph writes it, EVGPU_EDEPEND if it is spoiled,
 * EVGPU_EINVAL if nothing has written it since it was new or discarded. */
int evgpu_buf_freeze(struct evgpu_buf *buf);
/* A frozen buffer on dev for the same memory: one copy of a model for every loop. frozen may be
 * another thread's, which has to keep its reference and its handle during this call. The two
 * devices have the same name. Each such buffer keeps the memory until it or its own handle is
 * freed, so the first may go before the rest. Only the first counts against a limit, until it is
 * freed. EVGPU_ENOTSUP on OpenCL. EVGPU_ECLOSED and EVGPU_ELOST may also concern frozen's handle
 * and device. */
int evgpu_buf_import(struct evgpu_device *dev, const struct evgpu_buf *frozen,
                     struct evgpu_buf **out);

/* ---- Kernels ---- */

enum {
    /* All blocks run at once, so they may wait for each other. EVGPU_ENOTSUP on a device that lacks
     * that, as the CPU does. Too many blocks fail the chain, with EVGPU_EDRIVER. */
    EVGPU_LAUNCH_COOPERATIVE = 1 << 0,
    /* CUDA's programmatic dependent launch: the kernel may begin before earlier kernels have ended,
     * other chains' too. It waits for them itself, before it touches what they use and before it
     * ends. A hint, which a device or a graph may ignore. */
    EVGPU_LAUNCH_EARLY = 1 << 1
};

struct evgpu_grid {
    uint32_t blocks[3], threads[3]; /* y and z: 0 means 1. No blocks in x: no work, no write */
    uint32_t shared_bytes;
    /* Blocks in a cluster. All 0: no clusters; else a y or z of 0 means 1. EVGPU_ENOTSUP on a
     * device that lacks them, as the CPU does; elsewhere it has to divide the blocks. */
    uint32_t cluster[3];
    uint32_t flags; /* EVGPU_LAUNCH_* */
    uint32_t reserved[1];
};

/* Wherever a function gets args, args[i] is the address of argument i's bytes: those of
 * the buffer, from the range's offset on, or those of the value. Hidden ones take no slot. */

/* The CPU form of a kernel, called once for each block, possibly on several threads at once.
 * It sees 1 for a y or z of 0. A result other than 0 is a fault, and loses the device. */
typedef int (*evgpu_cpu_fn)(const struct evgpu_grid *grid, const uint32_t block[3],
                            void *const *args);

/* More about a kernel. One that has this may be missing from a device's image or OpenCL source:
 * the module then loads without it. */
struct evgpu_kernel_origin {
    const char *cuda_symbol; /* its name in the image, such as a mangled one; NULL: its own */
    const char *no_cpu_form; /* why it has none, for the refusal of a launch; or NULL */
};

struct evgpu_kernel_desc {
    const char *name;
    evgpu_cpu_fn cpu; /* NULL: launching it on the CPU gives EVGPU_ENOTSUP */
    uint32_t max_shared_bytes;
    uint32_t reserved[3 - sizeof(void *) / sizeof(uint32_t)];
    const struct evgpu_kernel_origin *origin; /* may be NULL */
};

/* What number a value is, for bindings. At most one goes beside EVGPU_ARG_VALUE in a parameter's
 * kind, and none if it is a struct or is not known. A bool is unsigned; an enum is as its base. */
enum {
    EVGPU_PARAM_SIGNED = 1 << 16,
    EVGPU_PARAM_UNSIGNED = 1 << 17,
    EVGPU_PARAM_FLOAT = 1 << 18, /* IEEE 754, of 2, 4 or 8 bytes */
    EVGPU_PARAM_BFLOAT16 = 1 << 19
};

/* evgpu-compile writes the next three. A description made by hand may leave them out. */
struct evgpu_param {
    uint32_t size;
    uint32_t kind; /* has EVGPU_ARG_VALUE; for a pointer, EVGPU_ARG_READ, EVGPU_ARG_WRITE or both */
};

/* With one, every device checks a launch's arguments: their number, their sizes, and that no frozen
 * or read-only buffer goes to a pointer that is not const. A value may stand for a pointer, or a
 * buffer for an integer: a CPU form then gets args as the parameters' own kinds would give them. */
struct evgpu_signature {
    const char *name; /* the kernel's */
    const struct evgpu_param *params;
    uint32_t param_count;
    uint32_t max_threads; /* in a block; 0: the device's limit */
};

/* What a module's CPU forms share. Any of these may be NULL, but the last four only together. */
struct evgpu_cpu_runtime {
    /* On the thread whose CPU form has just faulted: why, or NULL. */
    const char *(*fault)(void);
    /* A __device__ or __constant__ variable, or NULL. For a CPU form to use while it runs. */
    void *(*variable)(const char *name, size_t *size);
    /* Each load has an instance of the variables, which it enters for each launch. Any thread. */
    void *(*create)(void); /* NULL: no memory */
    void (*destroy)(void *instance);
    void (*enter)(void *instance);
    void (*leave)(void *instance);
};

struct evgpu_module_desc {
    uint32_t size;
    uint32_t kernel_count;
    const struct evgpu_kernel_desc *kernels;
    const void *cuda_image; /* PTX (its NUL is optional), cubin or fatbin; NULL: not for CUDA */
    size_t cuda_image_size;
    const char *opencl_source;                /* OpenCL C, ended by a NUL; NULL: not for OpenCL */
    const struct evgpu_signature *signatures; /* of any of the kernels, in any order */
    uint32_t signature_count, reserved;
    const struct evgpu_cpu_runtime *cpu_runtime;
};

/* Loads a module's kernels. The image is trusted code. EVGPU_EINVAL for a bad image or a missing
 * kernel, EVGPU_ENOTSUP if there is no image or source for the device, or EVGPU_EDRIVER. Keeps no
 * pointer into desc. Blocks. */
int evgpu_module_load(struct evgpu_device *dev, const struct evgpu_module_desc *desc,
                      struct evgpu_module **out);
/* evgpu_module_load() for use while serving: done gets its status. Borrows desc and out until done;
 * writes *out only just before done(0). */
evgpu_id evgpu_module_load_async(struct evgpu_device *dev, const struct evgpu_module_desc *desc,
                                 struct evgpu_module **out, evgpu_cb done, void *arg);
/* The kernel of that name, which the module owns, or else NULL, which a launch then reports. A C++
 * kernel's name is like "nn::scale<float, 4>". Spaces do not count. */
struct evgpu_kernel *evgpu_module_kernel(struct evgpu_module *module, const char *name);
/* Frees a module, once its launches have ended. */
void evgpu_module_free(struct evgpu_module *module);

enum {
    EVGPU_ARG_READ = 1 << 8,
    EVGPU_ARG_WRITE = 1 << 9,
    EVGPU_ARG_HIDDEN = 1 << 10, /* ordered and held, but not passed: for indirect use */
    EVGPU_ARG_VALUE = 1 << 11,
    EVGPU_ARG_ADDRESS = 1 << 12
};

struct evgpu_arg {
    uint32_t kind, reserved;
    struct evgpu_buf *buf;
    const void *value; /* copied when the step is added */
    size_t offset, size;
};

/* Each of these is an lvalue, so &EVGPU_IN(buf) is an array of one. In C it lasts to the end of the
 * block, and in C++ to the end of the statement. */
#ifdef __cplusplus
#define EVGPU_ARG_(...) (static_cast<const evgpu_arg &>(evgpu_arg{__VA_ARGS__}))
#else
#define EVGPU_ARG_(...) ((struct evgpu_arg){__VA_ARGS__})
#endif
#define EVGPU_TO_END SIZE_MAX
#define EVGPU_RANGE(kind, buf, offset, size) \
    EVGPU_ARG_((uint32_t)(kind), 0, (buf), NULL, (size_t)(offset), (size_t)(size))
#define EVGPU_IN(buf) EVGPU_RANGE(EVGPU_ARG_READ, buf, 0, EVGPU_TO_END)
#define EVGPU_OUT(buf) EVGPU_RANGE(EVGPU_ARG_WRITE, buf, 0, EVGPU_TO_END)
#define EVGPU_INOUT(buf) EVGPU_RANGE(EVGPU_ARG_READ | EVGPU_ARG_WRITE, buf, 0, EVGPU_TO_END)
#define EVGPU_VALUE(lvalue) EVGPU_ARG_(EVGPU_ARG_VALUE, 0, NULL, &(lvalue), 0, sizeof(lvalue))
/* Passes a partitioned buffer and holds it, but orders nothing: declare the parts that the step
 * touches as hidden arguments. Those do not count against the limit on arguments. */
#define EVGPU_ADDRESS(buf) EVGPU_RANGE(EVGPU_ARG_ADDRESS, buf, 0, EVGPU_TO_END)

/* ---- Chains ----
 * Adding a step returns nothing: the first mistake is kept and evgpu_submit() returns it.
 * Every function here accepts the NULL of a failed evgpu_chain_new() or evgpu_scratch().
 * Nothing of a chain that is refused, or never submitted, is ever called.
 *
 * When a step fails or is skipped, the chain's later steps are skipped, and each buffer that
 * it or they were to write or discard is spoiled, whole: a step that reads it fails with
 * EVGPU_EDEPEND. A write to the whole buffer, or evgpu_discard(), makes it sound again. So a
 * chain that ends with 0 saw the right data. A skipped step keeps its place in the order:
 * what it holds may not be let go before the work that it had to wait for has ended. */

/* An empty chain on dev, or NULL if there is no memory. */
struct evgpu_chain *evgpu_chain_new(struct evgpu_device *dev);
/* Frees a chain that was never submitted. */
void evgpu_chain_free(struct evgpu_chain *chain);

/* A buffer that the chain owns: valid until its done returns, longer with evgpu_buf_ref(). At the
 * pool's limit it is NULL, and evgpu_submit() gives EVGPU_EAGAIN. */
struct evgpu_buf *evgpu_scratch(struct evgpu_chain *chain, unsigned flags, size_t size);

enum { EVGPU_STEP_UPLOAD = 1 << 16, EVGPU_STEP_COMPUTE = 1 << 17, EVGPU_STEP_DOWNLOAD = 1 << 18 };
/* Runs the later steps of these kinds on stream. NULL: the device's own again. */
void evgpu_chain_set_stream(struct evgpu_chain *chain, unsigned kinds, struct evgpu_stream *stream);

/* Among the chains of one device, host steps included. Both together: run alone. */
enum {
    EVGPU_CHAIN_AFTER_ALL = 1 << 20, /* starts when every earlier chain's steps have ended */
    EVGPU_CHAIN_BEFORE_ALL = 1 << 21 /* every later chain starts when this one's have */
};

/* As MSG_MORE: more chains follow at once. The device may not hear of this one until one without
 * the flag is submitted, or the next dispatch, so a burst costs one wake-up and not one each.
 * Inside a callback that is so anyway. */
enum { EVGPU_CHAIN_MORE = 1 << 22 };

/* Makes the chain a barrier, or one of a burst. Replaces the flags that it had. */
void evgpu_chain_set_flags(struct evgpu_chain *chain, unsigned flags);

/* Where steps that are ready compete for a stream or a worker, the most urgent chain goes first,
 * and among equals the oldest; the rest may starve. From -100 to 100, and 0 by default. A chain
 * may lend it to those that it waits for. It never changes what a step sees. */
void evgpu_chain_set_priority(struct evgpu_chain *chain, int priority);

/* Names the chain in a trace, to a profiler and in its error sentences. Copied; at most 63 bytes.
 */
void evgpu_chain_set_label(struct evgpu_chain *chain, const char *label);
/* Just before done(0), sets *nanoseconds to the time that the chain's steps ran on streams, by the
 * device's own clock. Waiting, host steps and staged copies do not count. Borrows nanoseconds until
 * done. */
void evgpu_chain_measure(struct evgpu_chain *chain, uint64_t *nanoseconds);

/* Upload, download, or a copy within the host or within or between devices, by what the buffers
 * are; all but the first two are compute steps, as is a fill of either kind of buffer. evgpu_copy()
 * needs equal sizes. The two ranges may not share memory. A size of EVGPU_TO_END is the rest of the
 * source. */
void evgpu_copy(struct evgpu_chain *chain, struct evgpu_buf *dst, struct evgpu_buf *src);
void evgpu_copy_range(struct evgpu_chain *chain, struct evgpu_buf *dst, size_t dst_offset,
                      struct evgpu_buf *src, size_t src_offset, size_t size);

struct evgpu_span {
    size_t dst_offset, src_offset, size;
};

/* One copy step of 0 or more spans, between any buffers that evgpu_copy_range() takes. The list
 * is copied. Sources may overlap; a destination may overlap neither another nor a source. It makes
 * sound only a buffer or part that one span covers: otherwise discard first. */
void evgpu_copy_list(struct evgpu_chain *chain, struct evgpu_buf *dst, struct evgpu_buf *src,
                     const struct evgpu_span *spans, size_t count);
/* evgpu_copy_list() for rows spans: first_row, and each next one a pitch further on. */
void evgpu_copy_2d(struct evgpu_chain *chain, struct evgpu_buf *dst, size_t dst_pitch,
                   struct evgpu_buf *src, size_t src_pitch, const struct evgpu_span *first_row,
                   size_t rows);

/* Sets a range of a host or device buffer to byte. */
void evgpu_fill(struct evgpu_chain *chain, struct evgpu_buf *dst, size_t offset, size_t size,
                uint8_t byte);
/* Runs a kernel. Its buffers are the chain's device's: device buffers, and pinned host buffers,
 * which the kernel reaches in place. Those are EVGPU_ENOTSUP on OpenCL, and on a GPU that does not
 * see them at the host's addresses. The grid and the kernel's signature are checked. For a module
 * made by hand without one, only OpenCL and CUDA 12.4 or later can check the arguments. */
void evgpu_launch(struct evgpu_chain *chain, struct evgpu_kernel *kernel,
                  const struct evgpu_grid *grid, const struct evgpu_arg *args, size_t count);
/* From here on buf is as if new. A device buffer from the pool gets other memory if that can be
 * spared, so that the next write need not wait for earlier readers; both blocks count against the
 * limit until those end. One that is partitioned, shareable or a graph's keeps its memory. */
void evgpu_discard(struct evgpu_chain *chain, struct evgpu_buf *buf);
/* evgpu_discard() for whole parts of a partitioned buffer; any other range is EVGPU_EINVAL. */
void evgpu_discard_range(struct evgpu_chain *chain, struct evgpu_buf *buf, size_t offset,
                         size_t size);

/* Host steps. Only work that depends on one waits for it. A device buffer among the
 * arguments gives its device address, or EVGPU_ENOTSUP on OpenCL. A result other than 0 fails the
 * chain with it. */
typedef int (*evgpu_host_fn)(void *const *args, void *arg);
/* A host step: fn runs on the loop, as a callback does. */
void evgpu_call(struct evgpu_chain *chain, const struct evgpu_arg *args, size_t count,
                evgpu_host_fn fn, void *arg);
/* A host step: fn runs on a worker thread. */
void evgpu_offload(struct evgpu_chain *chain, const struct evgpu_arg *args, size_t count,
                   evgpu_host_fn fn, void *arg);

/* Inside the function of a call, an offload or an enqueue, on its thread: "return
 * evgpu_fail(status, why)" makes why part of the chain's error sentence. Copies up to 1,024 bytes
 * of it, and returns status. Elsewhere it only returns status. */
int evgpu_fail(int status, const char *why);

/* A host step that something else finishes: a socket, io_uring, another runtime, but not a later
 * chain. start runs on the loop, as a callback does. The step then lasts, with its buffers and
 * args, until evgpu_complete().
 *
 * If the chain is cancelled, times out or loses its device meanwhile, on_cancel gets that status
 * on the loop. done follows without waiting for the step, unless after a loss a release has to
 * precede it. Inside evgpu_free() on_cancel gets EVGPU_ECLOSED, even if it was called before, and
 * the step is waited for: if finishing it would need the loop, do so there. It is never called
 * after an evgpu_complete() on the loop, but may cross another thread's, so free arg in an
 * evgpu_on_release() after the chain's last step. It may be NULL if another thread always
 * finishes the step. */
typedef void (*evgpu_start_fn)(struct evgpu_completion *completion, void *const *args, void *arg);
void evgpu_call_async(struct evgpu_chain *chain, const struct evgpu_arg *args, size_t count,
                      evgpu_start_fn start, evgpu_cb on_cancel, void *arg);
/* Ends a step of evgpu_call_async(). Exactly once for each start, from any thread, inside start or
 * on_cancel too. It runs no callback. A status other than 0 fails the chain with it. */
void evgpu_complete(struct evgpu_completion *completion, int status);

/* Reports on the steps so far without holding up the rest. Called once, before done, when
 * they have ended or the chain is cancelled; with 0 only if they succeeded. */
void evgpu_notify(struct evgpu_chain *chain, evgpu_cb cb, void *arg);
/* The place to release what the steps so far borrowed. Called once, when the device has let
 * go of them, with 0 if they all ran and succeeded. After the last step it follows done;
 * elsewhere it precedes done, except after a cancel or a timeout. Nothing else of a chain
 * is called after done. */
void evgpu_on_release(struct evgpu_chain *chain, evgpu_cb cb, void *arg);

/* Takes the chain whole or not at all, and consumes it either way. done may be NULL. EVGPU_EAGAIN
 * at max_chains, EVGPU_EBUSY if it writes a buffer that an evbuffer has, and EVGPU_ENOMEM for a
 * NULL chain. done gets 0, a step's own result, EVGPU_ECANCELED, EVGPU_ETIMEDOUT, EVGPU_EDEPEND,
 * EVGPU_ENOMEM, EVGPU_EDRIVER, EVGPU_EIO or EVGPU_ELOST. */
evgpu_id evgpu_submit(struct evgpu_chain *chain, evgpu_cb done, void *arg);

/* ---- Graphs ----
 * Steps recorded once and run many times, as one step. On CUDA it is a CUDA graph. */

/* Records a chain as a graph. In place of evgpu_submit(), and consumes the chain either way. It may
 * hold launches, enqueues, discards, and copies and fills within its device's memory. Any other
 * step, evgpu_notify(), evgpu_on_release() and any setting but a label are EVGPU_EINVAL. Values and
 * buffers are fixed, so what varies goes in a buffer. The graph holds its buffers and modules,
 * which does not make them busy. The chain's scratch, which has to be device memory, is as if new
 * for each run, and EVGPU_EINVAL anywhere else. The first run may wait for the graph to be
 * built. */
int evgpu_graph_new(struct evgpu_chain *chain, struct evgpu_graph **out);
/* Frees a graph, once no chain has it. evgpu_free() frees those that are left. */
void evgpu_graph_free(struct evgpu_graph *graph);
/* One compute step on the graph's device, ordered, skipped and spoiled as a whole: once begun, it
 * runs to its end. It writes what the recorded steps write, and reads what they read before
 * writing it whole or discarding it. args adds hidden arguments for this run. A graph's runs
 * follow one another: to overlap, record two. */
void evgpu_launch_graph(struct evgpu_chain *chain, struct evgpu_graph *graph,
                        const struct evgpu_arg *args, size_t count);

#ifdef __cplusplus
}
#endif
#endif
