/* What the files of evgpu._core share. Each file calls only those whose sections come before its
 * own.
 *
 * The GIL is held across every call of the library on a handle, except while it opens and while it
 * is freed. That makes the handle's threads take turns as the library asks, so an object can let go
 * of its part on whichever thread drops it. */
#ifndef EVGPU_PYTHON_CORE_H
#define EVGPU_PYTHON_CORE_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030b0000
#include <Python.h>
#include <evgpu/batch.h>
#include <evgpu/cuda_interop.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <structmember.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define OBJECT(pointer) ((PyObject *)(pointer))
/* Py_RETURN_NONE of some later versions takes no reference, which 3.11 needs. */
#define NEW_NONE() Py_NewRef(Py_None)
#define KEYWORDS(...) ((char *[]){__VA_ARGS__, NULL})

#define METHOD_(name, function, flags)                             \
    {                                                              \
        name, (PyCFunction)(void (*)(void))(function), flags, NULL \
    }
#define METHOD(name, function) METHOD_(name, function, METH_VARARGS | METH_KEYWORDS)
#define METHOD_OF_NONE(name, function) METHOD_(name, function, METH_NOARGS)
#define METHOD_OF_ONE(name, function) METHOD_(name, function, METH_O)
#define METHOD_OF_TUPLE(name, function) METHOD_(name, function, METH_VARARGS)
#define SEALED_TYPE (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION)

/* Defines traverse_KIND() and free_KIND() from the references that a struct owns. No type needs a
 * tp_clear: each cycle passes through a list, a dict or a cell. */
#define OWNS(kind, ...)                                                       \
    static int traverse_##kind(struct kind *self, visitproc visit, void *arg) \
    {                                                                         \
        void *owned[] = {__VA_ARGS__, Py_TYPE(OBJECT(self))};                 \
        for (size_t i = 0; i < COUNT_OF(owned); i++)                          \
            Py_VISIT(owned[i]);                                               \
        return 0;                                                             \
    }                                                                         \
    static void free_##kind(struct kind *self)                                \
    {                                                                         \
        void *owned[] = {__VA_ARGS__, Py_TYPE(OBJECT(self))};                 \
        PyObject_GC_Del(self);                                                \
        for (size_t i = 0; i < COUNT_OF(owned); i++)                          \
            Py_XDECREF(OBJECT(owned[i]));                                     \
    }

/* ---- py_convert.c ---- */

extern struct globals {
    PyTypeObject *device, *stream, *job, *buffer, *group, *use, *call, *module, *kernel, *chain,
        *graph, *batcher, *batch, *listener, *peer;
    PyObject *error, *overloaded, *spoiled, *device_lost, *peer_lost, *closed;
    PyObject *foreign, *copy_context, *no_arguments;
    PyObject *add_done_callback, *remove_done_callback, *set_result, *run; /* names of methods */
} globals;

static inline void *new_object(PyTypeObject *type)
{
    return PyType_GenericAlloc(type, 0);
}

/* The exception for a status of evgpu's. If it cannot be made, the reason why not. */
PyObject *error_for(int status, const char *sentence);
/* Takes error. */
void raise_again(PyObject *error);

/* Both return NULL, which is also false. */
static inline void *raise_status(int status, const char *sentence)
{
    raise_again(error_for(status, sentence));
    return NULL;
}

static inline void *raise_error(PyObject *type, const char *message)
{
    PyErr_SetString(type, message);
    return NULL;
}

/* The exception that is being raised, in a form that a future takes. */
PyObject *take_exception(void);

#define NO_TIMEOUT UINT64_MAX

/* Converters for "O&". A number that does not fit is a ValueError. */
int to_size(PyObject *number, size_t *out);
int to_u32(PyObject *number, uint32_t *out);
int to_u64(PyObject *number, uint64_t *out);
int to_int(PyObject *number, int *out);
int to_microseconds(PyObject *seconds, uint64_t *out); /* None: NO_TIMEOUT */

/* An iterable of rows, or an array of integers, as size_t[*rows][columns] for PyMem_Free(). noun is
 * what a message calls a row. */
void *take_table(PyObject *given, const char *noun, size_t columns, size_t *rows);
/* The library knows the bounds of a buffer, but not those of a slice or a view of one. */
bool check_within(const struct evgpu_arg *array, const char *name, size_t offset, size_t size);

struct field {
    const char *name;
    size_t offset, size;
};

#define FIELD(type, name)                                                     \
    {                                                                         \
#name, offsetof(struct type, name), sizeof((struct type *)NULL)->name \
    }

/* A dict of a struct's 64-bit fields. */
PyObject *dict_of(const void *record, const struct field *fields, size_t count);

/* ---- py_threads.c ---- */

/* A stay in Python of a thread that Python may not have started. */
struct visit {
    struct visit *next;
    unsigned long thread;
    PyGILState_STATE state;
};

/* Takes the GIL. False once the interpreter is exiting. */
bool python_enter(struct visit *visit);
void python_leave(struct visit *visit);
/* During a visit: the thread keeps its Python state, and so its thread-locals, until it ends. It
 * also gets this signal mask, since a subprocess would inherit the library's, which blocks SIGTERM.
 */
void python_keep_thread(const sigset_t *signals);
extern unsigned fork_count;
PyObject *threads_at_exit(PyObject *module, PyObject *unused);
PyObject *threads_after_fork(PyObject *module, PyObject *unused);

/* ---- py_job.c ---- */

enum device_state {
    DEVICE_NEW,
    DEVICE_OPEN,
    DEVICE_DRAINING, /* closed to the caller; a thread waits for the steps that have begun */
    DEVICE_DRAINED,  /* only exports of its memory keep it */
    DEVICE_FREEING,  /* a thread is in evgpu_free(), without the GIL */
    DEVICE_FREED,
    DEVICE_FORKED
};

struct device_options {
    struct evgpu_opts handle;
    struct evgpu_device_opts device;
};

/* What is asked of the CUDA driver around each function, as _cuda.Gpu gives it. In C those calls
 * need no GIL, which a busy loop gives back only once in a turn. */
struct around {
    int (*record_event)(void *event, void *stream);
    int (*wait_for_event)(void *stream, void *event, unsigned flags);
    int (*set_context)(void *context);
    void *context, *event, *functions; /* the last is the stream of run() and the batchers */
};

struct device {
    PyObject ob_base;
    enum device_state state;
    struct device_options options;
    struct evgpu *gpu;
    struct evgpu_device *dev;
    unsigned long thread; /* the loop's, as is this mask */
    sigset_t signals;
    bool dispatching;
    unsigned burst;      /* chains submitted since the last dispatch */
    uint64_t flushed_at; /* when the last of those went to the device at once */
    PyObject *name, *description, *loop, *create_future;
    PyObject *cuda; /* a _cuda.Gpu, or NULL on the CPU device */
    struct around around;
    struct evgpu_stream *functions; /* around.functions, or its like on the CPU device */
    PyObject *on_lost, *on_closed;
    struct job *jobs;
    /* The exceptions of graphs' functions, by the status that each failed its run with. */
    PyObject *graph_errors;
    unsigned graph_failures;
    void *exported;         /* for tsearch(): the pools' Buffers that may have views, by address */
    size_t exports;         /* of device memory, which evgpu_free() would take away */
    struct orphan *orphans; /* buffers that were dropped during evgpu_free() */
};

/* An array of the caller's that a job uses in place. */
struct loan {
    struct loan *next;
    Py_buffer view;        /* its obj is NULL unless it came by the buffer protocol */
    struct evgpu_buf *buf; /* until the chain is submitted */
};

/* One piece of work, with its future and all that has to stay alive for it. While the library may
 * call back, it has a reference. */
struct job {
    PyObject ob_base;
    struct device *device;
    struct job *next, **link;
    struct evgpu_chain *chain; /* until it is submitted */
    evgpu_id id;
    bool recording, calls; /* its chain is for a graph; has a function of the caller's */
    bool is_notice;
    bool has_settings; /* it is urgent, or a barrier */
    char token;        /* py_batcher.c wraps this */
    uint64_t nanoseconds;
    PyObject *future; /* until it is settled */
    PyObject *result, *error;
    PyObject *held;      /* a list, or NULL */
    PyObject *followers; /* the same, of jobs that share its error: notices, or a batch's items */
    struct loan *loans;
};

/* The status of a step whose function has raised. A graph's get those above it. */
#define FUNCTION_RAISED 1

/* Raises unless the device is open; the second, also unless this is its loop's thread. */
bool device_is_open(const struct device *device);
bool device_usable(const struct device *device);
/* For the call that has just failed. Returns NULL. */
void *device_raise(const struct device *device, evgpu_id status);

/* Whether what was made from it may still be freed by itself. */
static inline bool device_has_handle(const struct device *device)
{
    return device->state >= DEVICE_OPEN && device->state <= DEVICE_DRAINED;
}

extern PyType_Spec job_spec;
struct job *job_new(struct device *device);
bool list_append(PyObject **list, void *item); /* makes the list if it is NULL */
bool job_make_future(struct job *job);
/* id is what the library gave for the job. Returns its future, or raises the refusal. */
PyObject *job_begin(struct job *job, evgpu_id id, uint64_t timeout);
/* Keeps the exception that is being raised, and returns the status to fail a step with. */
int job_catch(struct job *job);
void job_settle(struct job *job, int status);
/* Settles it so that nothing is logged if nobody awaits it. */
void job_fail_quietly(struct job *job, int status, const char *sentence);
/* Frees its chain if it has one, and its references to the wraps of its loans. */
void job_drop_chain(struct job *job);
/* The device has let go of it. */
void job_let_go(struct job *job);
/* Callbacks that end the library's reference. The first settles it too. */
void job_finish(int status, void *job);
void job_release(int status, void *job);

/* ---- py_handle.c ---- */

struct stream {
    PyObject ob_base;
    struct device *device;
    struct evgpu_stream *stream; /* NULL in the one that a function is given */
    unsigned long long handle;
};

extern PyType_Spec stream_spec;
struct stream *stream_new(struct device *device, void *handle);
int handle_init(struct device *device, PyObject *args, PyObject *options);
PyObject *handle_open(struct device *device, PyObject *args);
PyObject *handle_start(struct device *device, PyObject *args);
PyObject *handle_stream(struct device *device, PyObject *args);
PyObject *handle_dispatch(struct device *device, PyObject *unused);
PyObject *handle_close(struct device *device, PyObject *on_closed);
PyObject *handle_disown(struct device *device, PyObject *unused);
void handle_unref(struct device *device, struct evgpu_buf *buf);
void handle_end_export(struct device *device);

/* ---- py_export.c ---- */

struct buffer {
    PyObject ob_base;
    struct device *device;
    struct evgpu_buf *buf;
    struct buffer *whole; /* of a slice or a group */
    size_t offset, size;
    /* The rest is kept in the whole one. */
    enum { PLACE_DEVICE, PLACE_HOST, PLACE_FILE } place;
    char *address; /* on the device: NULL until it is known. It never changes */
    void *owner;   /* an object that keeps the memory or the file; NULL for a pool's */
    bool readonly, partitioned;
    bool listed;        /* in the device's exported */
    bool written;       /* a step that writes it has been added */
    bool exportable;    /* its memory is known to be ready */
    unsigned functions; /* that are running, and were given it */
};

static inline struct buffer *whole_of(struct buffer *buffer)
{
    return buffer->whole ? buffer->whole : buffer;
}

/* Where an array is. */
struct extent {
    char *address;
    size_t size;
    unsigned flags; /* for evgpu_buf_wrap() */
};

/* The Buffer that the extent is a view of, or NULL. */
struct buffer *export_find(struct device *device, const struct extent *extent);
void export_forget(struct buffer *whole);
int export_bytes(struct buffer *buffer, Py_buffer *view, int flags);
PyObject *export_dlpack(struct buffer *buffer, PyObject *args, PyObject *keywords);
PyObject *export_dlpack_device(struct buffer *buffer, PyObject *unused);
/* Consumes a producer's capsule, and returns what keeps the tensor. */
PyObject *take_dlpack(PyObject *capsule, struct extent *extent);

/* ---- py_operand.c ---- */

extern PyType_Spec use_spec;
PyObject *use_read(PyObject *module, PyObject *array);
PyObject *use_write(PyObject *module, PyObject *array);
PyObject *use_hidden(PyObject *module, PyObject *array);
PyObject *use_address(PyObject *module, PyObject *array);
/* Both see through read() and the like. The reference is borrowed. */
PyObject *array_of(PyObject *given);
bool is_hidden(PyObject *given);

/* An array as a step's argument. */
struct operand {
    struct evgpu_arg arg;
    struct buffer *buffer; /* if it was given as one of this device's */
    const void *scalar;    /* its bytes, if it is a NumPy scalar */
    bool pageable;
};

/* kind is how the step uses it unless it says otherwise. The job holds it from now on. */
bool take_operand(struct job *job, PyObject *given, uint32_t kind, struct operand *out);
/* Into a new loan of the job's, with no wrap yet. *stream, unless stream is NULL, is what a step
 * has to wait for, or NULL. */
bool borrow_array(struct job *job, PyObject *array, struct extent *extent, void **stream);

/* ---- py_buffer.c ---- */

extern PyType_Spec buffer_spec, group_spec;
/* Takes the reference to buf. */
struct buffer *buffer_around(struct device *device, struct evgpu_buf *buf, unsigned flags);
PyObject *buffer_allocate(struct device *device, PyObject *args, PyObject *keywords);
PyObject *buffer_wrap(struct device *device, PyObject *args, PyObject *keywords);
PyObject *buffer_of_file(struct device *device, PyObject *args);
PyObject *buffer_share(struct device *device, PyObject *frozen);
/* Raises unless it is a Buffer of this device. */
struct buffer *own_buffer(struct device *device, PyObject *object);

/* ---- py_call.c ---- */

enum call_kind { CALL_ON_LOOP, CALL_ASYNC, CALL_OFFLOAD, CALL_ENQUEUE, CALL_RUN, CALL_BATCH };

extern PyType_Spec call_spec;
/* args are arrays, but for CALL_RUN and CALL_BATCH. stream is the chain's own choice, or NULL. */
bool add_call(struct job *job, enum call_kind kind, PyObject *function, PyObject *args,
              struct evgpu_stream *stream);
/* A step on the loop that does nothing but keep its place in the order. */
void add_placeholder(struct job *job, const struct evgpu_arg *args, size_t count);

/* ---- py_kernel.c ---- */

extern PyType_Spec module_spec, kernel_spec;
PyObject *module_load(struct device *device, PyObject *args);
bool add_launch(struct job *job, PyObject *args, PyObject *keywords);

/* ---- py_copy.c ---- */

bool add_copy(struct job *job, PyObject *args, PyObject *keywords);
bool add_copy_list(struct job *job, PyObject *args, PyObject *keywords);
bool add_copy_2d(struct job *job, PyObject *args, PyObject *keywords);
bool add_fill(struct job *job, PyObject *args, PyObject *keywords);
bool add_discard(struct job *job, PyObject *args, PyObject *keywords);

/* ---- py_peer.c ---- */

extern PyType_Spec listener_spec, peer_spec;
PyObject *peer_listen(struct device *device, PyObject *args);
PyObject *peer_connect(struct device *device, PyObject *args);
bool add_send(struct job *job, PyObject *args, PyObject *keywords);
bool add_receive(struct job *job, PyObject *args, PyObject *keywords);

/* ---- py_chain.c ---- */

struct chain {
    PyObject ob_base;
    struct job *job;
    struct stream *stream;
    bool measured;
};

extern PyType_Spec chain_spec, graph_spec;
/* A job with a new chain. */
struct job *chain_job(struct device *device);
bool chain_usable(const struct chain *chain);
PyObject *chain_begin(struct device *device, PyObject *args, PyObject *keywords);
PyObject *chain_record(struct device *device, PyObject *args, PyObject *keywords);
PyObject *chain_of_wait(struct device *device, PyObject *args, PyObject *keywords);
PyObject *chain_of_run(struct device *device, PyObject *args, PyObject *keywords);

/* ---- py_batcher.c ---- */

extern PyType_Spec batcher_spec, batch_spec;
PyObject *batcher_of_function(struct device *device, PyObject *args, PyObject *keywords);
PyObject *batcher_of_chains(struct device *device, PyObject *args, PyObject *keywords);

/* ---- py_device.c ---- */

extern PyType_Spec device_spec;

#endif
