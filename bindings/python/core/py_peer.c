/* Listeners, peers, and a chain's sends and receives. */
#include "core.h"

#include "../peers/calls.h"

struct listener {
    PyObject ob_base;
    struct device *device;
    struct evgpu_listener *listener; /* NULL once it is closed */
    PyObject *address, *accepted;
};

struct peer {
    PyObject ob_base;
    struct device *device;
    struct evgpu_peer *peer; /* the same */
    PyObject *on_lost;
};

static struct peer_calls *ucx; /* from the first listen or connect on */

static void call_soon(struct device *device, PyObject *callback, PyObject *argument)
{
    PyObject *handle =
        argument ? PyObject_CallMethod(device->loop, "call_soon", "ON", callback, argument) : NULL;

    if (!handle)
        PyErr_WriteUnraisable(callback);
    Py_XDECREF(handle);
}

/* ---- Peers ---- */

static struct peer *peer_new(struct device *device)
{
    struct peer *peer = new_object(globals.peer);

    if (peer)
        peer->device = (struct device *)Py_NewRef(OBJECT(device));
    return peer;
}

static void let_go_of_peer(struct peer *self)
{
    if (self->peer && device_has_handle(self->device))
        ucx->peer_free(self->peer);
    self->peer = NULL;
}

static PyObject *close_peer(struct peer *self, PyObject *unused)
{
    (void)unused;
    if (self->device->state == DEVICE_OPEN && !device_usable(self->device))
        return NULL;
    let_go_of_peer(self);
    return NEW_NONE();
}

static bool peer_usable(const struct peer *peer)
{
    return device_usable(peer->device) &&
           (peer->peer || raise_status(EVGPU_EPEER, "the peer has been closed"));
}

static void tell_of_loss(int status, void *arg)
{
    struct peer *self = (struct peer *)Py_NewRef(arg);

    if (self->device->state == DEVICE_OPEN)
        call_soon(self->device, self->on_lost,
                  error_for(status, evgpu_last_error(self->device->gpu)));
    Py_DECREF(self);
}

static PyObject *on_lost(struct peer *self, PyObject *callback)
{
    PyObject *before = self->on_lost;

    if (!peer_usable(self))
        return NULL;
    if (!PyCallable_Check(callback))
        return PyErr_Format(PyExc_TypeError, "a %R is not callable", Py_TYPE(callback));
    self->on_lost = Py_NewRef(callback);
    ucx->peer_on_lost(self->peer, tell_of_loss, self);
    Py_XDECREF(before);
    return NEW_NONE();
}

OWNS(peer, self->on_lost, self->device)

static void dealloc_peer(struct peer *self)
{
    PyObject_GC_UnTrack(self);
    let_go_of_peer(self);
    free_peer(self);
}

PyType_Spec peer_spec = {
    "evgpu.Peer", sizeof(struct peer), 0, SEALED_TYPE,
    (PyType_Slot[]){{Py_tp_methods, (PyMethodDef[]){METHOD_OF_NONE("close", close_peer),
                                                    METHOD_OF_ONE("on_lost", on_lost),
                                                    {0}}},
                    {Py_tp_traverse, traverse_peer},
                    {Py_tp_dealloc, dealloc_peer},
                    {0}}};

/* ---- Listeners ---- */

static void let_go_of_listener(struct listener *self)
{
    if (self->listener && device_has_handle(self->device))
        ucx->listener_free(self->listener);
    self->listener = NULL;
}

static PyObject *close_listener(struct listener *self, PyObject *unused)
{
    (void)unused;
    if (self->device->state == DEVICE_OPEN && !device_usable(self->device))
        return NULL;
    let_go_of_listener(self);
    return NEW_NONE();
}

static void hand_out(struct evgpu_peer *accepted, void *arg)
{
    struct listener *self = (struct listener *)Py_NewRef(arg);
    bool open = self->device->state == DEVICE_OPEN;
    struct peer *peer = open ? peer_new(self->device) : NULL;

    if (peer)
        peer->peer = accepted;
    else
        ucx->peer_free(accepted);
    if (open)
        call_soon(self->device, self->accepted, OBJECT(peer));
    Py_DECREF(self);
}

OWNS(listener, self->address, self->accepted, self->device)

static void dealloc_listener(struct listener *self)
{
    PyObject_GC_UnTrack(self);
    let_go_of_listener(self);
    free_listener(self);
}

PyType_Spec listener_spec = {
    "evgpu.Listener", sizeof(struct listener), 0, SEALED_TYPE,
    (PyType_Slot[]){
        {Py_tp_methods, (PyMethodDef[]){METHOD_OF_NONE("close", close_listener), {0}}},
        {Py_tp_members,
         (PyMemberDef[]){
             {"address", T_OBJECT_EX, offsetof(struct listener, address), READONLY, NULL}, {0}}},
        {Py_tp_traverse, traverse_listener},
        {Py_tp_dealloc, dealloc_listener},
        {0}}};

/* ---- Listening and connecting ---- */

/* args: the capsule, the address, the key, whether the network is trusted, the silence, and *last.
 */
static bool take_terms(struct device *device, PyObject *args, const char **address,
                       struct evgpu_peer_opts *opts, PyObject **last)
{
    PyObject *capsule;
    uint64_t silence;
    int trusted;

    if (!PyArg_ParseTuple(args, "OszpO&O", &capsule, address, &opts->key, &trusted, to_microseconds,
                          &silence, last) ||
        !device_usable(device))
        return false;
    if (!ucx) {
        ucx = PyCapsule_GetPointer(capsule, PEER_CAPSULE);
        if (!ucx)
            return false;
        ucx->hook = evg_hook();
    }
    if (!silence || silence > (uint64_t)UINT32_MAX * 1000)
        return raise_error(PyExc_ValueError, "silence is above 0 seconds, and at most 49 days");
    opts->trusted_network = (uint32_t)trusted;
    opts->silence_ms = (uint32_t)((silence + 999) / 1000);
    return true;
}

PyObject *peer_listen(struct device *device, PyObject *args)
{
    struct evgpu_peer_opts opts = {.size = sizeof opts};
    const char *address;
    PyObject *accepted;

    if (!take_terms(device, args, &address, &opts, &accepted))
        return NULL;
    if (!PyCallable_Check(accepted))
        return PyErr_Format(PyExc_TypeError, "a %R is not callable", Py_TYPE(accepted));

    struct listener *self = new_object(globals.listener);

    if (!self)
        return NULL;
    self->device = (struct device *)Py_NewRef(OBJECT(device));
    self->accepted = Py_NewRef(accepted);

    int status = ucx->listen(device->dev, address, &opts, hand_out, self, &self->listener);

    self->address = status ? device_raise(device, status)
                           : PyUnicode_FromString(ucx->listener_address(self->listener));
    if (!self->address)
        Py_CLEAR(self);
    return OBJECT(self);
}

PyObject *peer_connect(struct device *device, PyObject *args)
{
    struct evgpu_peer_opts opts = {.size = sizeof opts};
    const char *address;
    PyObject *seconds, *future = NULL;
    uint64_t timeout;

    if (!take_terms(device, args, &address, &opts, &seconds) || !to_microseconds(seconds, &timeout))
        return NULL;

    struct job *job = job_new(device);
    struct peer *peer = job ? peer_new(device) : NULL;

    if (peer)
        job->result = OBJECT(peer);
    if (peer && job_make_future(job))
        future = job_begin(
            job, ucx->connect(device->dev, address, &opts, &peer->peer, job_finish, job), timeout);
    Py_XDECREF(OBJECT(job));
    return future;
}

/* ---- Steps ---- */

static bool add_transfer(struct job *job, PyObject *args, PyObject *keywords, bool sends)
{
    PyObject *array, *given = Py_None;
    struct operand operand;
    struct peer *peer;
    uint64_t tag;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, sends ? "O!O&O|O:send" : "O!O&O|O:receive",
                                     KEYWORDS("peer", "tag", sends ? "src" : "dst", "extents"),
                                     globals.peer, &peer, to_u64, &tag, &array, &given) ||
        !take_operand(job, array_of(array), sends ? EVGPU_ARG_READ : EVGPU_ARG_WRITE, &operand))
        return false;

    size_t count = 1;
    struct evgpu_extent whole = {0, operand.arg.size};
    struct evgpu_extent *extents =
        given == Py_None ? &whole : take_table(given, "an extent", 2, &count);
    bool ok = extents;

    for (size_t i = 0; ok && i < count; i++) {
        ok = check_within(&operand.arg, "array", extents[i].offset, extents[i].size);
        extents[i].offset += operand.arg.offset;
    }
    ok = ok && list_append(&job->held, peer) && peer_usable(peer);
    if (ok)
        (sends ? ucx->send : ucx->receive)(job->chain, peer->peer, tag, operand.arg.buf, extents,
                                           count);
    if (extents != &whole)
        PyMem_Free(extents);
    return ok;
}

bool add_send(struct job *job, PyObject *args, PyObject *keywords)
{
    return add_transfer(job, args, keywords, true);
}

bool add_receive(struct job *job, PyObject *args, PyObject *keywords)
{
    return add_transfer(job, args, keywords, false);
}
