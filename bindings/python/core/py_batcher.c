/* Batcher and Batch. Each item is a job, and so is each batch, whose followers are its items. */
#include "core.h"

/* What an item's job holds, in this order. */
enum { HELD_BATCHER, HELD_ITEM, HELD_KEY };

struct batcher {
    PyObject ob_base;
    struct device *device;
    struct evgpu_batcher *batcher;
    PyObject *function;
    bool builds; /* the function runs on the loop, and returns a Chain */
};

struct batch {
    PyObject ob_base;
    struct device *device;
    const struct evgpu_batch *batch; /* while it is being built */
    PyObject *items, *key;
    unsigned long long cost;
    unsigned slot;
};

static PyObject *held_by(void *item, Py_ssize_t index)
{
    return PyList_GetItem(((struct job *)item)->held, index);
}

/* ---- Building a batch ---- */

static PyObject *items_of(const struct evgpu_batch *batch)
{
    PyObject *items = PyList_New((Py_ssize_t)batch->count);

    for (size_t i = 0; items && i < batch->count; i++)
        PyList_SetItem(items, (Py_ssize_t)i, Py_NewRef(held_by(batch->items[i], HELD_ITEM)));
    return items;
}

static struct job *call_on_stream(struct batcher *self, PyObject *items)
{
    /* The function may empty its list while the device still uses what was in it. */
    PyObject *args = Py_BuildValue("(N)", PySequence_List(items));
    struct job *job = args ? chain_job(self->device) : NULL;

    if (job &&
        !(list_append(&job->held, items) && add_call(job, CALL_BATCH, self->function, args, NULL)))
        Py_CLEAR(job);
    Py_XDECREF(args);
    return job;
}

static struct job *job_of_built(struct batcher *self, PyObject *built)
{
    struct chain *chain = (struct chain *)built;

    if (!Py_IS_TYPE(built, globals.chain))
        return (void *)PyErr_Format(PyExc_TypeError, "build gave a %R, not a Chain",
                                    Py_TYPE(built));
    if (chain->job->device != self->device || chain->job->recording)
        return raise_error(PyExc_ValueError, "build gave a recording, or another device's chain");
    return chain_usable(chain) ? (struct job *)Py_NewRef(OBJECT(chain->job)) : NULL;
}

static struct job *ask_for_chain(struct batcher *self, const struct evgpu_batch *given,
                                 PyObject *items)
{
    struct batch *batch = new_object(globals.batch);

    if (!batch)
        return NULL;
    batch->device = (struct device *)Py_NewRef(OBJECT(self->device));
    batch->batch = given;
    batch->items = Py_NewRef(items);
    batch->key = Py_NewRef(held_by(given->items[0], HELD_KEY));
    batch->cost = given->cost;
    batch->slot = given->slot;

    PyObject *built = PyObject_CallFunctionObjArgs(self->function, batch, NULL);
    struct job *job = built ? job_of_built(self, built) : NULL;

    batch->batch = NULL;
    Py_XDECREF(built);
    Py_DECREF(batch);
    return job;
}

/* Nothing of a chain is called if the batcher's submit is refused, but a wrap that it uses is
 * released either way. As a host buffer that is written, that comes after the items' callbacks. */
static struct evgpu_chain *hand_over(struct job *job, const struct evgpu_batch *batch)
{
    struct evgpu_buf *token;

    for (size_t i = 0; i < batch->count; i++)
        if (!list_append(&job->followers, batch->items[i]))
            return NULL;

    int status = evgpu_buf_wrap(job->device->dev, EVGPU_BUF_HOST, &job->token, sizeof job->token,
                                job_release, job, &token);

    if (status)
        return device_raise(job->device, status);
    Py_INCREF(OBJECT(job));
    add_placeholder(job, &EVGPU_OUT(token), 1);
    evgpu_buf_unref(token);

    struct evgpu_chain *chain = job->chain;

    job->chain = NULL;
    job_drop_chain(job);
    return chain;
}

static struct evgpu_chain *build(const struct evgpu_batch *batch, void *arg)
{
    struct batcher *self = arg;
    PyObject *items = items_of(batch);
    struct job *job = !items         ? NULL
                      : self->builds ? ask_for_chain(self, batch, items)
                                     : call_on_stream(self, items);
    struct evgpu_chain *chain = job ? hand_over(job, batch) : NULL;

    if (!chain) {
        PyObject *error = take_exception();

        for (size_t i = 0; i < batch->count; i++) {
            struct job *item = batch->items[i];

            if (!item->error)
                item->error = Py_NewRef(error);
        }
        Py_DECREF(error);
    }
    Py_XDECREF(OBJECT(job));
    Py_XDECREF(items);
    return chain;
}

static int to_positive(PyObject *number, uint64_t *out)
{
    return to_u64(number, out) &&
           (*out || raise_error(PyExc_ValueError, "a batcher's limits and costs are at least 1"));
}

static PyObject *keep(struct batch *self, PyObject *args, PyObject *keywords)
{
    size_t index;
    uint64_t cost = 1;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O&|O&:keep", KEYWORDS("index", "cost"),
                                     to_size, &index, to_u64, &cost) ||
        !device_usable(self->device))
        return NULL;
    if (!self->batch)
        return raise_error(PyExc_RuntimeError, "the batch has been built");

    int status = evgpu_batch_keep(self->batch, index, cost);

    return status ? device_raise(self->device, status) : NEW_NONE();
}

/* ---- Items ---- */

static void on_item_done(int status, void *arg)
{
    struct job *item = arg;

    if (!status && item->result &&
        PyObject_TypeCheck(item->result, (PyTypeObject *)PyExc_Exception)) {
        raise_again(Py_NewRef(item->result));
        status = job_catch(item);
    } else if (status == EVGPU_ENOMEM && item->error) {
        status = FUNCTION_RAISED; /* build did, and so gave no chain */
    }
    job_finish(status, item);
}

/* hash() is signed, and a digest is not. */
static int to_key(PyObject *number, uint64_t *out)
{
    int overflow;

    *out = (uint64_t)PyLong_AsLongLongAndOverflow(number, &overflow);
    return overflow ? to_u64(number, out) : !PyErr_Occurred();
}

static PyObject *add(struct batcher *self, PyObject *args, PyObject *keywords)
{
    PyObject *item, *key = NULL, *future = NULL;
    uint64_t timeout = NO_TIMEOUT;
    struct evgpu_item_opts opts = {.size = sizeof opts};

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|$O&O&OO&:add",
                                     KEYWORDS("item", "timeout", "priority", "key", "cost"), &item,
                                     to_microseconds, &timeout, to_int, &opts.priority, &key,
                                     to_u64, &opts.cost) ||
        (key && !to_key(key, &opts.key)) || !device_usable(self->device))
        return NULL;

    struct job *job = job_new(self->device);

    if (job)
        job->held = Py_BuildValue("[OON]", self, item, key ? Py_NewRef(key) : PyLong_FromLong(0));
    if (job && job->held && job_make_future(job))
        future =
            job_begin(job, evgpu_batcher_add(self->batcher, &opts, on_item_done, job), timeout);
    Py_XDECREF(OBJECT(job));
    return future;
}

static PyObject *pause_item(struct batcher *self, PyObject *args, PyObject *keywords)
{
    PyObject *future;
    int paused = true;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|p:pause", KEYWORDS("future", "paused"),
                                     &future, &paused) ||
        !device_usable(self->device))
        return NULL;

    struct job *job = self->device->jobs;

    while (job && job->future != future)
        job = job->next;

    int status = job ? evgpu_batcher_pause(self->batcher, job->id, paused) : EVGPU_ENOENT;

    return status && status != EVGPU_ENOENT ? device_raise(self->device, status)
                                            : PyBool_FromLong(!status);
}

static PyObject *stats(struct batcher *self, PyObject *unused)
{
#define STAT(name) FIELD(evgpu_batcher_stats, name)
    static const struct field fields[] = {
        STAT(items_added),       STAT(items_refused), STAT(items_batched), STAT(batches),
        STAT(queue_nanoseconds), STAT(items_queued),  STAT(slots_busy)};
    struct evgpu_batcher_stats stats = {.size = sizeof stats};

    (void)unused;
    if (!device_usable(self->device))
        return NULL;
    evgpu_batcher_stats(self->batcher, &stats);
    return dict_of(&stats, fields, COUNT_OF(fields));
}

/* ---- Making one ---- */

static int to_limit(PyObject *number, uint32_t *out)
{
    uint64_t positive;

    return to_positive(number, &positive) && to_u32(number, out);
}

static PyObject *new_batcher(struct device *device, PyObject *args, PyObject *keywords, bool builds)
{
    struct evgpu_batcher_opts opts = {.size = sizeof opts};
    PyObject *function, *max_cost = Py_None;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|$O&O&OO&O&:batcher",
                                     KEYWORDS(builds ? "build" : "function", "max_items",
                                              "max_queued", "max_cost", "slots", "delay"),
                                     &function, to_limit, &opts.max_items, to_limit,
                                     &opts.max_queued, &max_cost, to_limit, &opts.slots,
                                     to_microseconds, &opts.delay_us) ||
        (max_cost != Py_None && !to_positive(max_cost, &opts.max_cost)) || !device_usable(device))
        return NULL;
    if (!PyCallable_Check(function))
        return PyErr_Format(PyExc_TypeError, "a %R is not callable", Py_TYPE(function));

    struct batcher *self = new_object(globals.batcher);

    if (!self)
        return NULL;
    self->device = (struct device *)Py_NewRef(OBJECT(device));
    self->function = Py_NewRef(function);
    self->builds = builds;

    int status = evgpu_batcher_new(device->gpu, &opts, build, self, &self->batcher);

    if (status) {
        device_raise(device, status);
        Py_CLEAR(self);
    }
    return OBJECT(self);
}

PyObject *batcher_of_function(struct device *device, PyObject *args, PyObject *keywords)
{
    return new_batcher(device, args, keywords, false);
}

PyObject *batcher_of_chains(struct device *device, PyObject *args, PyObject *keywords)
{
    return new_batcher(device, args, keywords, true);
}

OWNS(batcher, self->function, self->device)
OWNS(batch, self->items, self->key, self->device)

/* Its items hold it, so it has none left. */
static void dealloc_batcher(struct batcher *self)
{
    PyObject_GC_UnTrack(self);
    if (device_has_handle(self->device))
        evgpu_batcher_free(self->batcher);
    free_batcher(self);
}

static void dealloc_batch(struct batch *self)
{
    PyObject_GC_UnTrack(self);
    free_batch(self);
}

#define GENERIC METHOD_("__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS)

static PyMethodDef methods[] = {
    METHOD("add", add), METHOD("pause", pause_item), METHOD_OF_NONE("stats", stats), GENERIC, {0}};

PyType_Spec batcher_spec = {"evgpu.Batcher", sizeof(struct batcher), 0, SEALED_TYPE,
                            (PyType_Slot[]){{Py_tp_methods, methods},
                                            {Py_tp_traverse, traverse_batcher},
                                            {Py_tp_dealloc, dealloc_batcher},
                                            {0}}};

static PyMemberDef batch_members[] = {
    {"items", T_OBJECT_EX, offsetof(struct batch, items), READONLY, NULL},
    {"key", T_OBJECT_EX, offsetof(struct batch, key), READONLY, NULL},
    {"cost", T_ULONGLONG, offsetof(struct batch, cost), READONLY, NULL},
    {"slot", T_UINT, offsetof(struct batch, slot), READONLY, NULL},
    {0}};

PyType_Spec batch_spec = {
    "evgpu.Batch", sizeof(struct batch), 0, SEALED_TYPE,
    (PyType_Slot[]){{Py_tp_methods, (PyMethodDef[]){METHOD("keep", keep), GENERIC, {0}}},
                    {Py_tp_members, batch_members},
                    {Py_tp_traverse, traverse_batch},
                    {Py_tp_dealloc, dealloc_batch},
                    {0}}};
