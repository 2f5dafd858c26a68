/* Steps that call a Python function: on the loop, on a worker, or with a stream. */
#include "core.h"

#include <unistd.h>

/* Its job holds it for as long as it can be called. */
struct call {
    PyObject ob_base;
    struct job *job;
    enum call_kind kind;
    PyObject *context, *function, *args;
    PyObject *passed; /* a list of the device Buffers whose addresses the step is given, or NULL */
    PyObject *task;   /* of an async call that has started */
    struct evgpu_completion *completion;
};

/* ---- Calling ---- */

/* What the context's run() is given ahead of the caller's own arguments. */
static PyObject *leading_args(struct call *call, void *handle)
{
    struct device *device = call->job->device;

    if (call->kind == CALL_ASYNC)
        return Py_BuildValue("NO", PyObject_GetAttrString(globals.foreign, "start_task"),
                             call->function);
    if (call->kind < CALL_ENQUEUE || (call->kind == CALL_RUN && !device->cuda))
        return PyTuple_Pack(1, call->function);
    if (!device->cuda)
        return PyTuple_Pack(2, call->function, Py_None);

    struct stream *stream = stream_new(device, handle);
    PyObject *scoped = stream ? PyObject_GetAttrString(device->cuda, "call") : NULL;
    PyObject *args = scoped ? Py_BuildValue(call->kind == CALL_RUN ? "OKO" : "OKOO", scoped,
                                            stream->handle, call->function, stream)
                            : NULL;

    Py_XDECREF(scoped);
    Py_XDECREF(OBJECT(stream));
    return args;
}

static struct buffer *passed_buffer(const struct call *call, Py_ssize_t index)
{
    return call->passed && index < PyList_Size(call->passed)
               ? (struct buffer *)PyList_GetItem(call->passed, index)
               : NULL;
}

/* From here until take_back(), those Buffers can be exported. */
static void lend(const struct call *call, void *const *addresses)
{
    struct buffer *buffer;

    for (Py_ssize_t i = 0; (buffer = passed_buffer(call, i)); i++) {
        if (buffer->size)
            whole_of(buffer)->address = (char *)addresses[i] - buffer->offset;
        whole_of(buffer)->functions++;
    }
}

static void take_back(const struct call *call)
{
    struct buffer *buffer;

    for (Py_ssize_t i = 0; (buffer = passed_buffer(call, i)); i++)
        whole_of(buffer)->functions--;
}

static PyObject *call_function(struct call *call, void *stream)
{
    PyObject *lead = leading_args(call, stream);
    PyObject *args = lead ? PySequence_Concat(lead, call->args) : NULL;
    PyObject *run = args ? PyObject_GetAttr(call->context, globals.run) : NULL;
    PyObject *result = run ? PyObject_CallObject(run, args) : NULL;

    Py_XDECREF(run);
    Py_XDECREF(args);
    Py_XDECREF(lead);
    return result;
}

/* A PyTorch tensor is none to PySequence_Check(), and many a model's dict of outputs is one. */
static bool is_sequence(PyObject *object)
{
    return (PySequence_Check(object) || PyMapping_Check(object)) && !PyUnicode_Check(object) &&
           !PyObject_HasAttrString(object, "keys");
}

/* Takes results. The batch keeps them too, since the device may be writing one whose item leaves.
 */
static bool deal_out(struct job *batch, PyObject *results)
{
    Py_ssize_t count = PyList_Size(batch->followers);

    if (is_sequence(results))
        batch->result = PySequence_List(results);
    else
        PyErr_Format(PyExc_ValueError, "the batch's function gave a %R, not a sequence of results",
                     Py_TYPE(results));
    Py_DECREF(results);
    if (!batch->result)
        return false;
    if (PyList_Size(batch->result) != count)
        return PyErr_Format(PyExc_ValueError, "the batch's function gave %zd results for %zd items",
                            PyList_Size(batch->result), count);
    for (Py_ssize_t i = 0; i < count; i++) {
        struct job *item = (struct job *)PyList_GetItem(batch->followers, i);

        item->result = Py_NewRef(PyList_GetItem(batch->result, i));
    }
    return true;
}

/* With the GIL. Returns the step's status. */
static int perform(struct call *call, void *stream, void *const *addresses)
{
    struct job *job = call->job;

    if (job->device->state != DEVICE_OPEN)
        return EVGPU_ECLOSED;
    lend(call, addresses);

    PyObject *result = call_function(call, stream);

    take_back(call);
    if (!result)
        return job_catch(job);
    if (call->kind == CALL_BATCH)
        return deal_out(job, result) ? 0 : job_catch(job);
    if (call->kind == CALL_RUN)
        job->result = result;
    else
        Py_DECREF(result);
    return 0;
}

static int on_loop(void *const *addresses, void *call)
{
    return perform(call, NULL, addresses);
}

static int off_loop(struct CUstream_st *stream, void *const *addresses, void *call)
{
    struct visit visit;

    if (!python_enter(&visit))
        return EVGPU_ECLOSED;
    python_keep_thread(&((struct call *)call)->job->device->signals);

    unsigned forks = fork_count;
    int status = perform(call, stream, addresses);

    if (forks != fork_count)
        _exit(status != 0); /* the function forked, and this is the child's only thread */
    python_leave(&visit);
    return status;
}

static int on_worker(void *const *addresses, void *call)
{
    return off_loop(NULL, addresses, call);
}

static int on_stream(struct CUstream_st *stream, void *const *addresses, void *call)
{
    const struct around *around = &((struct call *)call)->job->device->around;

    /* Weights and inputs are usually made on the default stream, and results used there. */
    if (stream == around->functions && (around->record_event(around->event, NULL) ||
                                        around->wait_for_event(stream, around->event, 0)))
        return evgpu_fail(EVGPU_EDRIVER, "the driver refused a wait for the default stream");

    int status = off_loop(stream, addresses, call);

    around->set_context(around->context); /* the function may have chosen another GPU */
    return status;
}

/* ---- A step that is a task ---- */

static void start_task(struct evgpu_completion *completion, void *const *addresses, void *arg)
{
    struct call *call = arg;
    PyObject *none = NULL;

    if (call->job->device->state != DEVICE_OPEN) {
        evgpu_complete(completion, EVGPU_ECLOSED);
        return;
    }
    call->completion = completion;
    call->task = call_function(call, NULL);
    if (call->task)
        none = PyObject_CallMethodObjArgs(call->task, globals.add_done_callback, call, NULL);
    if (none)
        lend(call, addresses);
    else
        evgpu_complete(completion, job_catch(call->job));
    Py_XDECREF(none);
}

/* While the device closes, this runs on another thread. */
static void cancel_task(int status, void *arg)
{
    struct call *call = arg;
    PyObject *handle = PyObject_CallMethod(call->job->device->loop, "call_soon_threadsafe", "N",
                                           PyObject_GetAttrString(call->task, "cancel"));

    (void)status;
    PyErr_Clear(); /* the loop is closed, so the task is over or never will be */
    Py_XDECREF(handle);
}

static PyObject *task_is_done(struct call *call, PyObject *args, PyObject *keywords)
{
    struct evgpu_completion *completion = call->completion;

    (void)args, (void)keywords;
    if (!completion)
        return NEW_NONE();
    call->completion = NULL;

    PyObject *result = PyObject_CallMethod(call->task, "result", NULL);
    int status = result ? 0 : job_catch(call->job);

    Py_XDECREF(result);
    take_back(call);
    evgpu_complete(completion, status);
    return NEW_NONE();
}

/* ---- Adding ---- */

static int do_nothing(void *const *addresses, void *arg)
{
    (void)addresses, (void)arg;
    return 0;
}

void add_placeholder(struct job *job, const struct evgpu_arg *args, size_t count)
{
    evgpu_call(job->chain, args, count, do_nothing, NULL);
}

/* Python code reaches an array through its object, so the step needs only those addresses that no
 * object knows yet. */
static bool take_arrays(struct call *call, PyObject *given, struct evgpu_arg *args)
{
    PyObject *visible = PyList_New(0);
    bool ok = visible;

    for (Py_ssize_t i = 0; ok && i < PyTuple_Size(given); i++) {
        PyObject *each = PyTuple_GetItem(given, i);
        struct operand operand;

        ok = take_operand(call->job, each, EVGPU_ARG_READ | EVGPU_ARG_WRITE, &operand) &&
             (is_hidden(each) || list_append(&visible, array_of(each)));
        if (!ok)
            break;
        args[i] = operand.arg;
        if (operand.buffer && !is_hidden(each) && whole_of(operand.buffer)->place == PLACE_DEVICE)
            ok = list_append(&call->passed, operand.buffer);
        else if (args[i].kind != EVGPU_ARG_ADDRESS)
            args[i].kind |= EVGPU_ARG_HIDDEN;
        else
            ok = raise_error(PyExc_ValueError, "for a function, address() takes a device Buffer");
    }
    call->args = ok ? PyList_AsTuple(visible) : NULL;
    Py_XDECREF(visible);
    return call->args;
}

/* The CPU device would run functions side by side, so there they all share the stream of run(). One
 * gets to it only when it has nothing to wait for, and so holds up no other. */
static void add_enqueue(struct call *call, const struct evgpu_arg *args, size_t count,
                        struct evgpu_stream *chosen)
{
    struct job *job = call->job;
    bool shares = !job->recording && (call->kind != CALL_ENQUEUE || !job->device->cuda);

    if (shares && call->kind == CALL_ENQUEUE)
        add_placeholder(job, args, count);
    if (shares)
        evgpu_chain_set_stream(job->chain, EVGPU_STEP_COMPUTE, job->device->functions);
    evgpu_enqueue(job->chain, args, count, on_stream, on_worker, call);
    if (shares)
        evgpu_chain_set_stream(job->chain, EVGPU_STEP_COMPUTE, chosen);
}

static bool add_step(struct call *call, PyObject *given, struct evgpu_stream *stream)
{
    struct job *job = call->job;
    size_t count = call->kind < CALL_RUN ? (size_t)PyTuple_Size(given) : 0;
    struct evgpu_arg *args = PyMem_New(struct evgpu_arg, count);

    if (!args)
        return PyErr_NoMemory();
    if (call->kind >= CALL_RUN)
        call->args = Py_NewRef(given);

    bool ok = (call->args || take_arrays(call, given, args)) && list_append(&job->held, call);

    if (ok && call->kind == CALL_ON_LOOP)
        evgpu_call(job->chain, args, count, on_loop, call);
    else if (ok && call->kind == CALL_ASYNC)
        evgpu_call_async(job->chain, args, count, start_task, cancel_task, call);
    else if (ok && call->kind == CALL_OFFLOAD)
        evgpu_offload(job->chain, args, count, on_worker, call);
    else if (ok)
        add_enqueue(call, args, count, stream);
    job->calls |= ok;
    PyMem_Free(args);
    return ok;
}

bool add_call(struct job *job, enum call_kind kind, PyObject *function, PyObject *args,
              struct evgpu_stream *stream)
{
    if (!PyCallable_Check(function))
        return PyErr_Format(PyExc_TypeError, "a %R is not callable", Py_TYPE(function));

    struct call *call = new_object(globals.call);

    if (!call)
        return false;
    call->job = job;
    call->kind = kind;
    call->function = Py_NewRef(function);
    call->context = PyObject_CallNoArgs(globals.copy_context);

    bool ok = call->context && add_step(call, args, stream);

    Py_DECREF(call);
    return ok;
}

OWNS(call, self->context, self->function, self->args, self->passed, self->task)

static void dealloc(struct call *self)
{
    PyObject_GC_UnTrack(self);
    free_call(self);
}

PyType_Spec call_spec = {"evgpu._Call", sizeof(struct call), 0, SEALED_TYPE,
                         (PyType_Slot[]){{Py_tp_call, task_is_done},
                                         {Py_tp_traverse, traverse_call},
                                         {Py_tp_dealloc, dealloc},
                                         {0}}};
