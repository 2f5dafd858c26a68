/* Chain and Graph, and the device's calls that are a chain of one step. */
#include "core.h"

#include <time.h>

#define BURST_CHAINS 16
#define BURST_NANOSECONDS 100000
#define ALL_STEPS (EVGPU_STEP_UPLOAD | EVGPU_STEP_COMPUTE | EVGPU_STEP_DOWNLOAD)

struct graph {
    PyObject ob_base;
    struct job *job; /* the recording, which holds its arrays and functions */
    struct evgpu_graph *graph;
};

/* ---- Beginning and ending ---- */

struct job *chain_job(struct device *device)
{
    struct job *job = job_new(device);

    if (job && !(job->chain = evgpu_chain_new(device->dev))) {
        PyErr_NoMemory();
        Py_CLEAR(job);
    }
    return job;
}

bool chain_usable(const struct chain *chain)
{
    return device_usable(chain->job->device) &&
           (chain->job->chain || raise_error(PyExc_RuntimeError, "the chain has been submitted"));
}

static struct chain *new_chain(struct device *device, const char *label)
{
    struct job *job = device_usable(device) ? chain_job(device) : NULL;
    struct chain *chain = job ? new_object(globals.chain) : NULL;

    if (!chain) {
        Py_XDECREF(OBJECT(job));
        return NULL;
    }
    chain->job = job;
    if (label)
        evgpu_chain_set_label(job->chain, label);
    return chain;
}

static bool check_stream(struct device *device, PyObject *given)
{
    const struct stream *stream = (struct stream *)given;

    if (!Py_IS_TYPE(given, globals.stream))
        return raise_error(PyExc_TypeError, "a chain's stream comes from Device.stream()");
    return (stream->device == device && stream->stream) ||
           raise_error(PyExc_ValueError, "the stream is another device's, or a function's");
}

PyObject *chain_begin(struct device *device, PyObject *args, PyObject *keywords)
{
    int priority = 0, after_all = false, before_all = false, measure = false;
    const char *label = NULL;
    PyObject *stream = Py_None;

    if (!PyArg_ParseTupleAndKeywords(
            args, keywords, "|$O&zOppp:chain",
            KEYWORDS("priority", "label", "stream", "after_all", "before_all", "measure"), to_int,
            &priority, &label, &stream, &after_all, &before_all, &measure) ||
        (stream != Py_None && !check_stream(device, stream)))
        return NULL;

    struct chain *self = new_chain(device, label);

    if (!self || !keywords)
        return OBJECT(self);

    struct evgpu_chain *chain = self->job->chain;

    self->job->has_settings = priority > 0 || after_all || before_all;
    evgpu_chain_set_priority(chain, priority);
    evgpu_chain_set_flags(chain, (after_all ? EVGPU_CHAIN_AFTER_ALL : 0U) |
                                     (before_all ? EVGPU_CHAIN_BEFORE_ALL : 0U));
    if (stream != Py_None) {
        self->stream = (struct stream *)Py_NewRef(stream);
        evgpu_chain_set_stream(chain, ALL_STEPS, self->stream->stream);
    }
    if (measure) {
        self->measured = true;
        self->job->nanoseconds = UINT64_MAX;
        evgpu_chain_measure(chain, &self->job->nanoseconds);
    }
    return OBJECT(self);
}

/* A notice does not wait for a function that is running, as done does. */
static void on_deadline(int status, void *job)
{
    if (status == EVGPU_ETIMEDOUT)
        job_settle(job, status);
}

/* With any other status the steps have all ended, and the awaiter is to find its arrays free. */
static void on_done(int status, void *job)
{
    job_settle(job, status);
    if (status != EVGPU_ECANCELED && status != EVGPU_ETIMEDOUT && status != EVGPU_ELOST)
        job_let_go(job);
}

/* Tasks submit outside any dispatch, so each chain would wake the device's thread or keep it
 * spinning. Once a turn of the loop has given it plenty, the rest go a good few at a time. */
static bool is_in_burst(struct device *device)
{
    struct timespec time;

    if (++device->burst < BURST_CHAINS)
        return false;
    clock_gettime(CLOCK_MONOTONIC, &time);

    uint64_t now = (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;

    if (now - device->flushed_at < BURST_NANOSECONDS)
        return true;
    device->flushed_at = now;
    return false;
}

static PyObject *submit_job(struct job *job, uint64_t timeout)
{
    if (!job_make_future(job))
        return NULL;

    struct evgpu_chain *chain = job->chain;

    job->chain = NULL;
    if (!job->has_settings && is_in_burst(job->device))
        evgpu_chain_set_flags(chain, EVGPU_CHAIN_MORE);
    if (job->calls && timeout != NO_TIMEOUT)
        evgpu_notify(chain, on_deadline, job);
    evgpu_on_release(chain, job_release, job);
    job_drop_chain(job);
    return job_begin(job, evgpu_submit(chain, on_done, job), timeout);
}

static bool is_recording(const struct chain *self, bool wanted)
{
    return self->job->recording == wanted ||
           raise_error(PyExc_RuntimeError, wanted ? "only a chain from Device.record() has a graph"
                                                  : "a chain from Device.record() ends in graph()");
}

static PyObject *submit(struct chain *self, PyObject *args, PyObject *keywords)
{
    uint64_t timeout = NO_TIMEOUT;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|$O&:submit", KEYWORDS("timeout"),
                                     to_microseconds, &timeout) ||
        !chain_usable(self) || !is_recording(self, false))
        return NULL;
    return submit_job(self->job, timeout);
}

/* ---- Steps ---- */

static PyObject *added(bool ok)
{
    return ok ? NEW_NONE() : NULL;
}

#define STEP(name)                                                                 \
    static PyObject *name(struct chain *self, PyObject *args, PyObject *keywords)  \
    {                                                                              \
        return added(chain_usable(self) && add_##name(self->job, args, keywords)); \
    }

/* args are the function and then its own. */
static bool add_function(struct job *job, enum call_kind kind, PyObject *args,
                         const struct stream *stream)
{
    if (!PyTuple_Size(args))
        return raise_error(PyExc_TypeError, "the function is missing");

    PyObject *rest = PyTuple_GetSlice(args, 1, PyTuple_Size(args));
    bool ok =
        rest && add_call(job, kind, PyTuple_GetItem(args, 0), rest, stream ? stream->stream : NULL);

    Py_XDECREF(rest);
    return ok;
}

#define FUNCTION_STEP(name, kind)                                                              \
    static PyObject *name(struct chain *self, PyObject *args)                                  \
    {                                                                                          \
        return added(chain_usable(self) && add_function(self->job, kind, args, self->stream)); \
    }

static bool wait_for(struct job *job, PyObject *what)
{
    PyObject *found = PyObject_CallMethod(globals.foreign, "waitable", "(O)", what);
    unsigned long long handle;
    int is_stream;
    bool ok = found && PyArg_ParseTuple(found, "Kp", &handle, &is_stream) &&
              list_append(&job->held, what);

    if (ok && is_stream)
        evgpu_cuda_wait_stream(job->chain, (void *)(uintptr_t)handle);
    else if (ok && handle)
        evgpu_cuda_wait_event(job->chain, (void *)(uintptr_t)handle);
    Py_XDECREF(found);
    return ok;
}

static bool add_wait_step(struct job *job, PyObject *args, PyObject *keywords)
{
    PyObject *what;

    return PyArg_ParseTupleAndKeywords(args, keywords, "O:wait", KEYWORDS("what"), &what) &&
           wait_for(job, what);
}

STEP(copy)
STEP(copy_list)
STEP(copy_2d)
STEP(fill)
STEP(discard)
STEP(send)
STEP(receive)
STEP(launch)
STEP(wait_step)
FUNCTION_STEP(call, CALL_ON_LOOP)
FUNCTION_STEP(call_async, CALL_ASYNC)
FUNCTION_STEP(offload, CALL_OFFLOAD)
FUNCTION_STEP(enqueue, CALL_ENQUEUE)

static PyObject *scratch(struct chain *self, PyObject *args, PyObject *keywords)
{
    struct device *device = self->job->device;
    size_t size;
    int host = false, cleared = true;
    struct evgpu_buf *buf = NULL;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O&|$pp:scratch",
                                     KEYWORDS("nbytes", "host", "cleared"), to_size, &size, &host,
                                     &cleared) ||
        !chain_usable(self))
        return NULL;

    unsigned flags =
        (host ? EVGPU_BUF_HOST : EVGPU_BUF_DEVICE) | (cleared ? 0 : EVGPU_BUF_UNCLEARED);
    /* Only a graph treats its scratch apart. It gives none after a mistake, and no status. */
    if (self->job->recording)
        buf = evgpu_buf_ref(evgpu_scratch(self->job->chain, flags, size));

    int status = buf ? 0 : evgpu_buf_new(device->dev, flags, size, &buf);

    return status ? device_raise(device, status) : OBJECT(buffer_around(device, buf, flags));
}

static void on_notice(int status, void *notice)
{
    job_settle(notice, status);
}

static PyObject *notify(struct chain *self, PyObject *unused)
{
    struct job *job = self->job, *notice = chain_usable(self) ? job_new(job->device) : NULL;
    bool ok = notice && job_make_future(notice) && list_append(&job->followers, notice);
    PyObject *future = ok ? Py_NewRef(notice->future) : NULL;

    (void)unused;
    if (ok) {
        notice->is_notice = true;
        evgpu_notify(job->chain, on_notice, notice);
    }
    Py_XDECREF(OBJECT(notice));
    return future;
}

static PyObject *get_seconds(struct chain *self, void *unused)
{
    (void)unused;
    return self->measured && self->job->nanoseconds != UINT64_MAX
               ? PyFloat_FromDouble((double)self->job->nanoseconds / 1e9)
               : NEW_NONE();
}

/* ---- Chains of one step ---- */

static PyObject *submit_and_drop(struct job *job, bool built, uint64_t timeout)
{
    PyObject *future = built ? submit_job(job, timeout) : NULL;

    Py_XDECREF(OBJECT(job));
    return future;
}

PyObject *chain_of_wait(struct device *device, PyObject *args, PyObject *keywords)
{
    PyObject *what;
    uint64_t timeout = NO_TIMEOUT;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|$O&:wait", KEYWORDS("what", "timeout"),
                                     &what, to_microseconds, &timeout) ||
        !device_usable(device))
        return NULL;

    struct job *job = chain_job(device);

    return submit_and_drop(job, job && wait_for(job, what), timeout);
}

PyObject *chain_of_run(struct device *device, PyObject *args, PyObject *keywords)
{
    uint64_t timeout = NO_TIMEOUT;

    if (!PyArg_ParseTupleAndKeywords(globals.no_arguments, keywords, "|$O&:run",
                                     KEYWORDS("timeout"), to_microseconds, &timeout) ||
        !device_usable(device))
        return NULL;

    struct job *job = chain_job(device);

    return submit_and_drop(job, job && add_function(job, CALL_RUN, args, NULL), timeout);
}

/* ---- Graphs ---- */

PyObject *chain_record(struct device *device, PyObject *args, PyObject *keywords)
{
    const char *label = NULL;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|$z:record", KEYWORDS("label"), &label))
        return NULL;

    struct chain *self = new_chain(device, label);

    if (self)
        self->job->recording = true;
    return OBJECT(self);
}

static PyObject *make_graph(struct chain *self, PyObject *unused)
{
    struct job *job = self->job;
    struct graph *graph =
        chain_usable(self) && is_recording(self, true) ? new_object(globals.graph) : NULL;

    (void)unused;
    if (!graph)
        return NULL;
    graph->job = (struct job *)Py_NewRef(OBJECT(job));

    int status = evgpu_graph_new(job->chain, &graph->graph);

    job->chain = NULL;
    job_drop_chain(job);
    if (!status)
        return OBJECT(graph);
    job_begin(job, status, NO_TIMEOUT);
    Py_DECREF(graph);
    return NULL;
}

/* On the CPU device, a graph's functions take their turns on the stream that the others have. */
static void add_graph(struct chain *self, const struct graph *graph, const struct evgpu_arg *args,
                      size_t count)
{
    struct job *job = self->job;
    bool shares = graph->job->calls && !job->device->cuda;

    if (shares)
        evgpu_chain_set_stream(job->chain, EVGPU_STEP_COMPUTE, job->device->functions);
    evgpu_launch_graph(job->chain, graph->graph, args, count);
    if (shares)
        evgpu_chain_set_stream(job->chain, EVGPU_STEP_COMPUTE,
                               self->stream ? self->stream->stream : NULL);
    job->calls |= graph->job->calls;
}

static PyObject *launch_graph(struct chain *self, PyObject *given)
{
    if (!chain_usable(self))
        return NULL;
    if (!PyTuple_Size(given) || !Py_IS_TYPE(PyTuple_GetItem(given, 0), globals.graph))
        return raise_error(PyExc_TypeError, "launch_graph() begins with a Graph");

    struct graph *graph = (struct graph *)PyTuple_GetItem(given, 0);
    size_t count = (size_t)PyTuple_Size(given) - 1;

    if (graph->job->device != self->job->device)
        return raise_error(PyExc_ValueError, "the graph was recorded on another device");

    struct evgpu_arg *args = PyMem_New(struct evgpu_arg, count);
    bool ok = args ? list_append(&self->job->held, graph) : PyErr_NoMemory() != NULL;

    for (size_t i = 0; args && ok && i < count; i++) {
        struct operand operand;

        ok = take_operand(self->job, PyTuple_GetItem(given, (Py_ssize_t)i + 1),
                          EVGPU_ARG_READ | EVGPU_ARG_WRITE, &operand);
        args[i] = operand.arg;
        args[i].kind |= EVGPU_ARG_HIDDEN;
    }
    if (ok)
        add_graph(self, graph, args, count);
    PyMem_Free(args);
    return added(ok);
}

/* ---- The types ---- */

OWNS(chain, self->job, self->stream)
OWNS(graph, self->job)

static void dealloc_chain(struct chain *self)
{
    PyObject_GC_UnTrack(self);
    free_chain(self);
}

static void dealloc_graph(struct graph *self)
{
    PyObject_GC_UnTrack(self);
    if (device_has_handle(self->job->device))
        evgpu_graph_free(self->graph);
    free_graph(self);
}

static PyMethodDef methods[] = {METHOD("scratch", scratch),
                                METHOD("copy", copy),
                                METHOD("copy_list", copy_list),
                                METHOD("copy_2d", copy_2d),
                                METHOD("fill", fill),
                                METHOD("discard", discard),
                                METHOD("send", send),
                                METHOD("receive", receive),
                                METHOD("launch", launch),
                                METHOD_OF_TUPLE("launch_graph", launch_graph),
                                METHOD_OF_TUPLE("call", call),
                                METHOD_OF_TUPLE("call_async", call_async),
                                METHOD_OF_TUPLE("offload", offload),
                                METHOD_OF_TUPLE("enqueue", enqueue),
                                METHOD("wait", wait_step),
                                METHOD_OF_NONE("notify", notify),
                                METHOD("submit", submit),
                                METHOD_OF_NONE("graph", make_graph),
                                {0}};

PyType_Spec chain_spec = {
    "evgpu.Chain", sizeof(struct chain), 0, SEALED_TYPE,
    (PyType_Slot[]){
        {Py_tp_methods, methods},
        {Py_tp_getset, (PyGetSetDef[]){{"seconds", (getter)get_seconds, NULL, NULL, NULL}, {0}}},
        {Py_tp_traverse, traverse_chain},
        {Py_tp_dealloc, dealloc_chain},
        {0}}};

PyType_Spec graph_spec = {
    "evgpu.Graph", sizeof(struct graph), 0, SEALED_TYPE,
    (PyType_Slot[]){{Py_tp_traverse, traverse_graph}, {Py_tp_dealloc, dealloc_graph}, {0}}};
