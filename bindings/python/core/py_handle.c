/* The life of a device's handle, and its streams. It opens and closes on threads other than the
 * loop's, since both block. */
#include "core.h"

#include <poll.h>

struct orphan {
    struct orphan *next;
    struct evgpu_buf *buf;
};

/* ---- Opening ---- */

#define OPTION(part, name)                                   \
    {                                                        \
#name, offsetof(struct device_options, part.name),   \
            sizeof((struct device_options *)NULL)->part.name \
    }

static const struct field options[] = {
    OPTION(handle, wait),           OPTION(handle, dispatch_us),
    OPTION(handle, worker_threads), OPTION(device, compute_streams),
    OPTION(device, stream_depth),   OPTION(device, max_chains),
    OPTION(device, device_reserve), OPTION(device, device_limit),
    OPTION(device, host_reserve),   OPTION(device, host_limit)};

static bool set_option(struct device_options *all, PyObject *name, PyObject *value)
{
    for (const struct field *option = options; option < options + COUNT_OF(options); option++) {
        void *field = (char *)all + option->offset;

        if (PyUnicode_CompareWithASCIIString(name, option->name) == 0)
            return option->size == sizeof(uint64_t) ? to_u64(value, field) : to_u32(value, field);
    }
    return PyErr_Format(PyExc_TypeError, "open() has no option %R", name);
}

int handle_init(struct device *device, PyObject *args, PyObject *given)
{
    PyObject *name, *value;

    if (!PyArg_ParseTuple(args, ":Device"))
        return -1;
    device->options.handle.size = sizeof device->options.handle;
    device->options.device.size = sizeof device->options.device;
    for (Py_ssize_t at = 0; given && PyDict_Next(given, &at, &name, &value);)
        if (!set_option(&device->options, name, value))
            return -1;
    return 0;
}

static PyObject *text_of(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

/* Blocks. Until handle_start() no thread is the loop's, so nothing else can be called. */
PyObject *handle_open(struct device *device, PyObject *args)
{
    const char *name;
    struct evgpu *gpu;
    struct evgpu_device *dev = NULL;

    if (!PyArg_ParseTuple(args, "z:open", &name))
        return NULL;

    PyThreadState *saved = PyEval_SaveThread();
    int status = evgpu_new(&device->options.handle, &gpu);

    if (!status)
        status = evgpu_device_open(gpu, name, &device->options.device, &dev);
    PyEval_RestoreThread(saved);
    if (status) {
        PyObject *error = error_for(status, evgpu_last_error(gpu));

        saved = PyEval_SaveThread();
        evgpu_free(gpu);
        PyEval_RestoreThread(saved);
        raise_again(error);
        return NULL;
    }
    device->gpu = gpu;
    device->dev = dev;
    device->state = DEVICE_OPEN;
    device->name = text_of(evgpu_device_name(dev));
    device->description = device->name ? text_of(evgpu_device_describe(dev)) : NULL;
    device->graph_errors = device->description ? PyDict_New() : NULL;
    return device->graph_errors ? NEW_NONE() : NULL;
}

/* Neither enters a driver: the CPU's stream is only a thread. */
static int make_stream(struct device *device, void *handle, int priority, struct evgpu_stream **out)
{
    return device->cuda ? evgpu_cuda_stream_wrap(device->dev, handle, out)
                        : evgpu_stream_new(device->dev, priority, out);
}

/* On the loop. Returns the descriptor. */
PyObject *handle_start(struct device *device, PyObject *args)
{
    PyObject *loop;
    unsigned long long around;

    if (!PyArg_ParseTuple(args, "OK", &loop, &around) || !device_is_open(device))
        return NULL;
    if (around)
        device->around = *(const struct around *)(uintptr_t)around;

    int status = make_stream(device, device->around.functions, 0, &device->functions);

    if (status)
        return device_raise(device, status);
    device->create_future = PyObject_GetAttrString(loop, "create_future");
    if (!device->create_future)
        return NULL;
    device->loop = Py_NewRef(loop);
    device->thread = PyThread_get_thread_ident();
    pthread_sigmask(SIG_SETMASK, NULL, &device->signals);
    return PyLong_FromLong(evgpu_fd(device->gpu));
}

PyObject *handle_dispatch(struct device *device, PyObject *unused)
{
    (void)unused;
    if (device->state == DEVICE_OPEN && !device->dispatching) {
        device->dispatching = true;
        evgpu_dispatch(device->gpu);
        device->dispatching = false;
        device->burst = 0;
    }
    return NEW_NONE();
}

/* ---- Closing ---- */

/* Fails every future, and returns the jobs. That runs Python code, which may drop some of them. */
static PyObject *fail_jobs(struct device *device, const char *sentence)
{
    PyObject *jobs = PyList_New(0);

    for (struct job *job = device->jobs; jobs && job; job = job->next)
        if (PyList_Append(jobs, OBJECT(job)))
            Py_CLEAR(jobs);
    for (Py_ssize_t i = 0; jobs && i < PyList_Size(jobs); i++)
        job_fail_quietly((struct job *)PyList_GetItem(jobs, i), EVGPU_ECLOSED, sentence);
    return jobs;
}

/* The futures are settled, so these callbacks only let go, and need no loop. */
static void drain(struct device *device)
{
    struct pollfd bell = {.fd = evgpu_fd(device->gpu), .events = POLLIN};

    for (;;) {
        bool ours = !device->dispatching; /* else a callback on the loop has closed the device */

        if (ours)
            evgpu_dispatch(device->gpu);
        if (ours && !evgpu_pending(device->gpu))
            break;

        PyThreadState *saved = PyEval_SaveThread();

        poll(&bell, ours, ours ? -1 : 1);
        PyEval_RestoreThread(saved);
    }
    PyDict_Clear(device->graph_errors);
    for (struct job *job = device->jobs; job; job = job->next)
        job_drop_chain(job);
    device->state = device->exports ? DEVICE_DRAINED : DEVICE_FREEING;
}

static void call_and_forget(PyObject *object, const char *method)
{
    PyObject *result = PyObject_CallMethod(object, method, NULL);

    if (!result)
        PyErr_WriteUnraisable(object);
    Py_XDECREF(result);
}

static void free_handle(struct device *device)
{
    PyThreadState *saved = PyEval_SaveThread();

    evgpu_free(device->gpu);
    PyEval_RestoreThread(saved);
    device->state = DEVICE_FREED;
    device->gpu = NULL;
    for (struct orphan *orphan; (orphan = device->orphans); PyMem_Free(orphan)) {
        device->orphans = orphan->next;
        evgpu_buf_unref(orphan->buf);
    }
    if (device->cuda)
        call_and_forget(device->cuda, "close");
}

static void close_on_thread(void *arg)
{
    struct device *device = arg;
    struct visit visit;

    if (!python_enter(&visit))
        return;

    PyObject *on_closed = device->on_closed;

    device->on_closed = NULL;
    if (device->state == DEVICE_DRAINING)
        drain(device);
    if (device->state == DEVICE_FREEING)
        free_handle(device);
    if (on_closed && on_closed != Py_None)
        call_and_forget(on_closed, "__call__");
    Py_XDECREF(on_closed);
    Py_DECREF(device);
    python_leave(&visit);
}

static bool start_closing(struct device *device)
{
    Py_INCREF(OBJECT(device));
    if (PyThread_start_new_thread(close_on_thread, device) != (unsigned long)-1)
        return true;
    Py_DECREF(device);
    return false;
}

/* on_closed, unless it is None, is called on another thread. */
PyObject *handle_close(struct device *device, PyObject *on_closed)
{
    if (device->state != DEVICE_OPEN)
        return NEW_NONE();
    device->state = DEVICE_DRAINING;
    evgpu_device_on_lost(device->dev, NULL, NULL);
    for (struct job *job = device->jobs; job; job = job->next)
        if (job->id)
            evgpu_cancel(device->gpu, job->id);

    PyObject *jobs = fail_jobs(device, "the device was closed");

    if (!jobs)
        return NULL;
    Py_DECREF(jobs);
    Py_CLEAR(device->on_lost);
    device->on_closed = Py_NewRef(on_closed);
    return start_closing(device)
               ? NEW_NONE()
               : raise_status(EVGPU_ENOMEM, "cannot start a thread to close the device");
}

/* In a forked child, which lacks the handle's threads and so keeps all that it has. */
PyObject *handle_disown(struct device *device, PyObject *unused)
{
    (void)unused;
    device->state = DEVICE_FORKED;

    PyObject *jobs = fail_jobs(device, "the device belongs to the parent process");

    Py_XDECREF(jobs);
    return jobs ? NEW_NONE() : NULL;
}

void handle_unref(struct device *device, struct evgpu_buf *buf)
{
    if (device->state == DEVICE_FREEING) {
        struct orphan *orphan = PyMem_Malloc(sizeof *orphan);

        if (orphan) {
            *orphan = (struct orphan){device->orphans, buf};
            device->orphans = orphan;
        }
    } else if (device->state != DEVICE_FORKED) {
        evgpu_buf_unref(buf);
    }
}

void handle_end_export(struct device *device)
{
    if (--device->exports == 0 && device->state == DEVICE_DRAINED) {
        device->state = DEVICE_FREEING;
        start_closing(device);
    }
}

/* ---- Streams ---- */

struct stream *stream_new(struct device *device, void *handle)
{
    struct stream *stream = new_object(globals.stream);

    if (stream) {
        stream->device = (struct device *)Py_NewRef(OBJECT(device));
        stream->handle = (uintptr_t)handle;
    }
    return stream;
}

PyObject *handle_stream(struct device *device, PyObject *args)
{
    PyObject *handle;
    int priority;

    if (!PyArg_ParseTuple(args, "O!O&", &PyLong_Type, &handle, to_int, &priority) ||
        !device_usable(device))
        return NULL;

    struct stream *stream = stream_new(device, PyLong_AsVoidPtr(handle));
    int status =
        stream ? make_stream(device, PyLong_AsVoidPtr(handle), priority, &stream->stream) : 0;

    if (status) {
        device_raise(device, status);
        Py_CLEAR(stream);
    }
    return OBJECT(stream);
}

static PyObject *as_cuda_stream(struct stream *self, PyObject *unused)
{
    (void)unused;
    return Py_BuildValue("iK", 0, self->handle);
}

OWNS(stream, self->device)

static void dealloc(struct stream *self)
{
    PyObject_GC_UnTrack(self);
    if (device_has_handle(self->device))
        evgpu_stream_free(self->stream);
    free_stream(self);
}

PyType_Spec stream_spec = {
    "evgpu.Stream", sizeof(struct stream), 0, SEALED_TYPE,
    (PyType_Slot[]){
        {Py_tp_methods, (PyMethodDef[]){METHOD_OF_NONE("__cuda_stream__", as_cuda_stream), {0}}},
        {Py_tp_members,
         (PyMemberDef[]){{"handle", T_ULONGLONG, offsetof(struct stream, handle), READONLY, NULL},
                         {0}}},
        {Py_tp_traverse, traverse_stream},
        {Py_tp_dealloc, dealloc},
        {0}}};
