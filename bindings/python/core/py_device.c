/* The part of Device that is in C, and its waits that are no chain. _device.py has the rest. */
#include "core.h"

static PyObject *stats(struct device *self, PyObject *unused)
{
#define STAT(name) FIELD(evgpu_device_stats, name)
    static const struct field fields[] = {
        STAT(chains_submitted), STAT(chains_refused),   STAT(chains_succeeded), STAT(chains_failed),
        STAT(chains_cancelled), STAT(chains_timed_out), STAT(chains_lost),      STAT(launches),
        STAT(bytes_uploaded),   STAT(bytes_downloaded), STAT(bytes_copied),     STAT(bytes_staged),
        STAT(waits_issued),     STAT(waits_skipped),    STAT(chains_held),      STAT(steps_waiting),
        STAT(steps_running),    STAT(room_waiters),     STAT(device_used),      STAT(device_peak),
        STAT(device_pooled),    STAT(device_limit),     STAT(host_used),        STAT(host_peak),
        STAT(host_pooled),      STAT(host_limit)};
    struct evgpu_device_stats stats = {.size = sizeof stats};

    _Static_assert(sizeof stats == sizeof(uint64_t) * (1 + COUNT_OF(fields)), "a field is missing");
    (void)unused;
    if (!device_usable(self))
        return NULL;
    evgpu_device_stats(self->dev, &stats);
    return dict_of(&stats, fields, COUNT_OF(fields));
}

static PyObject *idle(struct device *self, PyObject *args, PyObject *keywords)
{
    uint64_t timeout = NO_TIMEOUT;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|$O&:idle", KEYWORDS("timeout"),
                                     to_microseconds, &timeout) ||
        !device_usable(self))
        return NULL;

    struct job *job = job_new(self);
    PyObject *future = job && job_make_future(job)
                           ? job_begin(job, evgpu_when_idle(self->gpu, job_finish, job), timeout)
                           : NULL;

    Py_XDECREF(OBJECT(job));
    return future;
}

/* The room is certain only until this returns, which is before any task could take it. */
static void on_room(int status, void *arg)
{
    struct job *job = arg;

    if (!status && job->future) {
        job->result = PyObject_CallNoArgs(PyList_GetItem(job->held, 0));
        status = job->result ? 0 : job_catch(job);
    }
    job_finish(status, job);
}

static PyObject *when_room(struct device *self, PyObject *args, PyObject *keywords)
{
    PyObject *function, *future = NULL;
    uint64_t device_bytes = 0, host_bytes = 0, timeout = NO_TIMEOUT;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|$O&O&O&:when_room",
                                     KEYWORDS("function", "device_bytes", "host_bytes", "timeout"),
                                     &function, to_u64, &device_bytes, to_u64, &host_bytes,
                                     to_microseconds, &timeout) ||
        !device_usable(self))
        return NULL;

    struct job *job = job_new(self);

    if (job && list_append(&job->held, function) && job_make_future(job))
        future = job_begin(job, evgpu_when_room(self->dev, device_bytes, host_bytes, on_room, job),
                           timeout);
    Py_XDECREF(OBJECT(job));
    return future;
}

static void tell_of_loss(int status, void *arg)
{
    struct device *self = arg;
    PyObject *error = error_for(status, evgpu_last_error(self->gpu));
    PyObject *handle = PyObject_CallMethod(self->loop, "call_soon", "ON", self->on_lost, error);

    if (!handle)
        PyErr_WriteUnraisable(OBJECT(self));
    Py_XDECREF(handle);
}

static PyObject *on_lost(struct device *self, PyObject *callback)
{
    PyObject *before = self->on_lost;

    if (!device_usable(self))
        return NULL;
    if (!PyCallable_Check(callback))
        return PyErr_Format(PyExc_TypeError, "a %R is not callable", Py_TYPE(callback));
    self->on_lost = Py_NewRef(callback);
    evgpu_device_on_lost(self->dev, tell_of_loss, self);
    Py_XDECREF(before);
    return NEW_NONE();
}

static PyObject *check(struct device *self, PyObject *unused)
{
    (void)unused;
    return device_usable(self) ? NEW_NONE() : NULL;
}

OWNS(device, self->name, self->description, self->loop, self->create_future, self->cuda,
     self->on_lost, self->on_closed, self->graph_errors)

static void dealloc(struct device *self)
{
    PyObject_GC_UnTrack(self);
    free_device(self);
}

static PyMethodDef methods[] = {METHOD("buffer", buffer_allocate),
                                METHOD("wrap", buffer_wrap),
                                METHOD_OF_ONE("share", buffer_share),
                                METHOD("chain", chain_begin),
                                METHOD("record", chain_record),
                                METHOD("wait", chain_of_wait),
                                METHOD("run", chain_of_run),
                                METHOD("batcher", batcher_of_function),
                                METHOD("chain_batcher", batcher_of_chains),
                                METHOD("idle", idle),
                                METHOD("when_room", when_room),
                                METHOD_OF_ONE("on_lost", on_lost),
                                METHOD_OF_NONE("stats", stats),
                                METHOD_OF_TUPLE("_open", handle_open),
                                METHOD_OF_TUPLE("_start", handle_start),
                                METHOD_OF_NONE("_check", check),
                                METHOD_OF_NONE("_dispatch", handle_dispatch),
                                METHOD_OF_ONE("_close", handle_close),
                                METHOD_OF_NONE("_disown", handle_disown),
                                METHOD_OF_TUPLE("_stream", handle_stream),
                                METHOD_OF_TUPLE("_file", buffer_of_file),
                                METHOD_OF_TUPLE("_load", module_load),
                                METHOD_OF_TUPLE("_listen", peer_listen),
                                METHOD_OF_TUPLE("_connect", peer_connect),
                                {0}};

static PyMemberDef members[] = {
    {"name", T_OBJECT_EX, offsetof(struct device, name), READONLY, NULL},
    {"description", T_OBJECT_EX, offsetof(struct device, description), READONLY, NULL},
    {"_loop", T_OBJECT_EX, offsetof(struct device, loop), READONLY, NULL},
    {"_cuda", T_OBJECT, offsetof(struct device, cuda), 0, NULL},
    {0}};

PyType_Spec device_spec = {"evgpu._core.Device", sizeof(struct device), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE,
                           (PyType_Slot[]){{Py_tp_new, PyType_GenericNew},
                                           {Py_tp_init, handle_init},
                                           {Py_tp_methods, methods},
                                           {Py_tp_members, members},
                                           {Py_tp_traverse, traverse_device},
                                           {Py_tp_dealloc, dealloc},
                                           {0}}};
