/* Jobs: from an id of the library's to a future, and from the future's cancel back to the id. */
#include "core.h"

#define GRAPH_ERRORS_KEPT 1024

bool device_is_open(const struct device *device)
{
    if (device->state == DEVICE_OPEN)
        return true;
    if (device->state == DEVICE_NEW)
        return raise_error(PyExc_RuntimeError, "the device is not open: enter it with async with");
    return raise_status(EVGPU_ECLOSED, device->state == DEVICE_FORKED
                                           ? "the device belongs to the parent process"
                                           : "the device is closed");
}

bool device_usable(const struct device *device)
{
    return device_is_open(device) &&
           (device->thread == PyThread_get_thread_ident() ||
            raise_error(PyExc_RuntimeError,
                        "evgpu is called only on the thread of the loop that opened the device"));
}

void *device_raise(const struct device *device, evgpu_id status)
{
    return raise_status((int)status, evgpu_last_error(device->gpu));
}

struct job *job_new(struct device *device)
{
    struct job *job = new_object(globals.job);

    if (!job)
        return NULL;
    job->device = (struct device *)Py_NewRef(OBJECT(device));
    job->next = device->jobs;
    job->link = &device->jobs;
    if (job->next)
        job->next->link = &job->next;
    device->jobs = job;
    return job;
}

bool list_append(PyObject **list, void *item)
{
    if (!*list)
        *list = PyList_New(0);
    return *list && PyList_Append(*list, item) == 0;
}

/* A plain future with the job as a callback is quicker than a subclass, which tasks treat as a
 * stranger. The callback is taken off again unless it is cancelled. */
bool job_make_future(struct job *job)
{
    PyObject *future = PyObject_CallNoArgs(job->device->create_future);
    PyObject *none =
        future ? PyObject_CallMethodObjArgs(future, globals.add_done_callback, job, NULL) : NULL;

    if (!none) {
        Py_XDECREF(future);
        return false;
    }
    Py_DECREF(none);
    job->future = future;
    return true;
}

/* NULL if it is done already. */
static PyObject *take_future(struct job *job)
{
    PyObject *future = job->future;

    if (!future)
        return NULL;
    job->future = NULL;

    PyObject *removed = PyObject_CallMethodObjArgs(future, globals.remove_done_callback, job, NULL);

    if (!removed)
        PyErr_WriteUnraisable(future);
    if (!removed || !PyLong_AsLong(removed))
        Py_CLEAR(future);
    Py_XDECREF(removed);
    return future;
}

PyObject *job_begin(struct job *job, evgpu_id id, uint64_t timeout)
{
    if (id < 0) {
        PyObject *refusal = error_for((int)id, evgpu_last_error(job->device->gpu));

        Py_XDECREF(take_future(job));
        job_let_go(job);
        raise_again(refusal);
        return NULL;
    }
    job->id = id;
    Py_INCREF(OBJECT(job));
    if (timeout != NO_TIMEOUT)
        evgpu_set_timeout(job->device->gpu, id, timeout);
    return Py_NewRef(job->future);
}

static PyObject *future_is_done(struct job *job, PyObject *args, PyObject *keywords)
{
    (void)args, (void)keywords;
    Py_CLEAR(job->future);
    if (job->id && job->device->state == DEVICE_OPEN)
        evgpu_cancel(job->device->gpu, job->id);
    return NEW_NONE();
}

static Py_ssize_t follower_count(const struct job *job)
{
    return job->followers ? PyList_Size(job->followers) : 0;
}

static struct job *follower(const struct job *job, Py_ssize_t index)
{
    return (struct job *)PyList_GetItem(job->followers, index);
}

/* Many chains may be running the graph, and only the status tells which one's function failed. */
static int keep_graph_error(struct device *device, PyObject *error)
{
    int status = FUNCTION_RAISED + 1 + (int)(device->graph_failures++ % GRAPH_ERRORS_KEPT);
    PyObject *key = PyLong_FromLong(status);

    if (!key || PyDict_SetItem(device->graph_errors, key, error))
        PyErr_Clear();
    Py_XDECREF(key);
    Py_DECREF(error);
    return status;
}

static PyObject *graph_error(struct device *device, int status)
{
    PyObject *key = PyLong_FromLong(status);
    PyObject *error = key ? Py_XNewRef(PyDict_GetItem(device->graph_errors, key)) : NULL;

    PyErr_Clear();
    Py_XDECREF(key);
    return error;
}

int job_catch(struct job *job)
{
    PyObject *error = take_exception();

    if (job->recording)
        return keep_graph_error(job->device, error);
    for (Py_ssize_t i = 0; i < follower_count(job); i++)
        if (!follower(job, i)->error)
            follower(job, i)->error = Py_NewRef(error);
    if (job->error)
        Py_DECREF(error);
    else
        job->error = error;
    return FUNCTION_RAISED;
}

static PyObject *error_of(struct job *job, int status)
{
    PyObject *error = status > FUNCTION_RAISED    ? graph_error(job->device, status)
                      : status == FUNCTION_RAISED ? Py_XNewRef(job->error)
                                                  : NULL;

    return error ? error : error_for(status, evgpu_last_error(job->device->gpu));
}

/* Takes error, which may be NULL. A loop that has been closed refuses the future's callbacks. */
static void resolve(struct job *job, PyObject *error, bool quietly)
{
    PyObject *future = take_future(job), *none;

    if (future) {
        none = error ? PyObject_CallMethod(future, "set_exception", "(O)", error)
                     : PyObject_CallMethodObjArgs(future, globals.set_result,
                                                  job->result ? job->result : Py_None, NULL);
        if (!none && !quietly)
            PyErr_WriteUnraisable(future);
        Py_XDECREF(none);
        if (quietly) {
            PyErr_Clear();
            Py_XDECREF(PyObject_CallMethod(future, "exception", NULL));
            PyErr_Clear();
        }
        Py_DECREF(future);
    }
    Py_XDECREF(error);
}

void job_settle(struct job *job, int status)
{
    /* A notice's error is its chain's, which is the one to be logged. */
    if (job->future)
        resolve(job, status ? error_of(job, status) : NULL, status && job->is_notice);
}

void job_fail_quietly(struct job *job, int status, const char *sentence)
{
    if (job->future)
        resolve(job, error_for(status, sentence), true);
}

void job_drop_chain(struct job *job)
{
    if (job->chain && device_has_handle(job->device))
        evgpu_chain_free(job->chain);
    job->chain = NULL;
    for (struct loan *loan = job->loans; loan; loan = loan->next) {
        if (loan->buf && device_has_handle(job->device))
            evgpu_buf_unref(loan->buf);
        loan->buf = NULL;
    }
}

static void end_loans(struct job *job)
{
    job_drop_chain(job);
    for (struct loan *loan; (loan = job->loans); PyMem_Free(loan)) {
        job->loans = loan->next;
        PyBuffer_Release(&loan->view);
    }
}

void job_let_go(struct job *job)
{
    end_loans(job);
    for (Py_ssize_t i = 0; i < follower_count(job); i++)
        if (follower(job, i)->is_notice)
            job_fail_quietly(follower(job, i), EVGPU_ECANCELED, "its chain was refused");
    Py_CLEAR(job->followers);
    Py_CLEAR(job->held);
    Py_CLEAR(job->result);
    Py_CLEAR(job->error);
}

void job_release(int status, void *job)
{
    (void)status;
    job_let_go(job);
    Py_DECREF(job);
}

void job_finish(int status, void *job)
{
    job_settle(job, status);
    job_release(status, job);
}

OWNS(job, self->future, self->result, self->error, self->held, self->followers, self->device)

static void dealloc(struct job *self)
{
    PyObject_GC_UnTrack(self);
    *self->link = self->next;
    if (self->next)
        self->next->link = self->link;
    end_loans(self);
    free_job(self);
}

PyType_Spec job_spec = {"evgpu._Job", sizeof(struct job), 0, SEALED_TYPE,
                        (PyType_Slot[]){{Py_tp_call, future_is_done},
                                        {Py_tp_traverse, traverse_job},
                                        {Py_tp_dealloc, dealloc},
                                        {0}}};
