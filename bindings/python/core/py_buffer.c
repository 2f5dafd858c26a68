/* Buffer, its slices and groups, and the device's ways of making one. */
#include "core.h"

static struct buffer *new_buffer(PyTypeObject *type, struct device *device, struct evgpu_buf *buf)
{
    struct buffer *buffer = new_object(type);

    if (!buffer) {
        handle_unref(device, buf);
        return NULL;
    }
    buffer->device = (struct device *)Py_NewRef(OBJECT(device));
    buffer->buf = buf;
    buffer->size = evgpu_buf_size(buf);
    return buffer;
}

struct buffer *buffer_around(struct device *device, struct evgpu_buf *buf, unsigned flags)
{
    struct buffer *buffer = new_buffer(globals.buffer, device, buf);

    if (buffer) {
        buffer->place = flags & EVGPU_BUF_DEVICE ? PLACE_DEVICE
                        : flags & EVGPU_BUF_HOST ? PLACE_HOST
                                                 : PLACE_FILE;
        buffer->readonly = flags & EVGPU_BUF_READONLY;
        buffer->address = evgpu_buf_data(buf);
    }
    return buffer;
}

struct buffer *own_buffer(struct device *device, PyObject *object)
{
    if (!Py_IS_TYPE(object, globals.buffer))
        return (void *)PyErr_Format(PyExc_TypeError, "%R is no evgpu.Buffer", Py_TYPE(object));
    if (((struct buffer *)object)->device != device)
        return raise_error(PyExc_ValueError, "the Buffer is another device's");
    return (struct buffer *)object;
}

/* ---- The device's methods ---- */

/* Of memory that is not a pool's, and so is ready. */
static PyObject *buffer_owned_by(void *owner, struct device *device, struct evgpu_buf *buf,
                                 unsigned flags)
{
    struct buffer *buffer = buffer_around(device, buf, flags);

    if (buffer) {
        buffer->owner = Py_XNewRef(owner);
        buffer->written = true;
    }
    return OBJECT(buffer);
}

PyObject *buffer_allocate(struct device *device, PyObject *args, PyObject *keywords)
{
    size_t size;
    int host = false, cleared = true, shareable = false;
    const char *label = NULL;
    struct evgpu_buf *buf;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O&|$pppz:buffer",
                                     KEYWORDS("nbytes", "host", "cleared", "shareable", "label"),
                                     to_size, &size, &host, &cleared, &shareable, &label) ||
        !device_usable(device))
        return NULL;

    unsigned flags = (host ? EVGPU_BUF_HOST : EVGPU_BUF_DEVICE) |
                     (cleared ? 0 : EVGPU_BUF_UNCLEARED) | (shareable ? EVGPU_BUF_SHAREABLE : 0);
    int status = evgpu_buf_new(device->dev, flags, size, &buf);

    if (status)
        return device_raise(device, status);
    evgpu_buf_set_label(buf, label);
    return OBJECT(buffer_around(device, buf, flags));
}

static PyObject *slice_of(struct buffer *buffer, size_t offset, size_t size)
{
    struct buffer *whole = whole_of(buffer);
    struct buffer *slice = new_buffer(globals.buffer, whole->device, NULL);

    if (slice) {
        slice->whole = (struct buffer *)Py_NewRef(OBJECT(whole));
        slice->buf = whole->buf;
        slice->offset = buffer->offset + offset;
        slice->size = size;
    }
    return OBJECT(slice);
}

static PyObject *wrap_for(struct job *owner, PyObject *array, bool pinned)
{
    struct device *device = owner->device;
    struct extent extent;
    struct evgpu_buf *buf;

    if (!borrow_array(owner, array, &extent, NULL))
        return NULL;

    struct buffer *viewed = export_find(device, &extent);

    if (viewed)
        return slice_of(viewed, (size_t)(extent.address - viewed->address), extent.size);
    if (pinned && extent.flags & EVGPU_BUF_HOST)
        extent.flags |= EVGPU_BUF_PINNED;

    int status =
        evgpu_buf_wrap(device->dev, extent.flags, extent.address, extent.size, NULL, NULL, &buf);

    return status ? device_raise(device, status)
                  : buffer_owned_by(owner, device, buf, extent.flags);
}

PyObject *buffer_wrap(struct device *device, PyObject *args, PyObject *keywords)
{
    PyObject *array;
    int pinned = false;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|$p:wrap", KEYWORDS("array", "pinned"),
                                     &array, &pinned) ||
        !device_usable(device))
        return NULL;
    if (Py_IS_TYPE(array, globals.buffer) && ((struct buffer *)array)->device == device)
        return Py_NewRef(array);

    struct job *owner = job_new(device);
    PyObject *buffer = owner ? wrap_for(owner, array, pinned) : NULL;

    Py_XDECREF(OBJECT(owner));
    return buffer;
}

PyObject *buffer_of_file(struct device *device, PyObject *args)
{
    PyObject *owner;
    int fd, readonly;
    uint64_t offset;
    size_t size;
    struct evgpu_buf *buf;

    if (!PyArg_ParseTuple(args, "OipO&O&", &owner, &fd, &readonly, to_u64, &offset, to_size,
                          &size) ||
        !device_usable(device))
        return NULL;

    unsigned flags = readonly ? EVGPU_BUF_READONLY : 0;
    int status = evgpu_buf_from_fd(device->dev, flags, fd, offset, size, NULL, NULL, &buf);

    return status ? device_raise(device, status) : buffer_owned_by(owner, device, buf, flags);
}

static bool is_whole(const struct buffer *buffer)
{
    return !buffer->whole ||
           raise_error(PyExc_ValueError, "that takes a whole Buffer, not a slice");
}

PyObject *buffer_share(struct device *device, PyObject *given)
{
    struct buffer *frozen;
    struct evgpu_buf *buf;

    if (!PyArg_Parse(given, "O!:share", globals.buffer, &frozen) || !device_usable(device) ||
        !device_is_open(frozen->device) || !is_whole(frozen))
        return NULL;

    int status = evgpu_buf_import(device->dev, frozen->buf, &buf);

    return status ? device_raise(device, status)
                  : buffer_owned_by(NULL, device, buf, EVGPU_BUF_DEVICE | EVGPU_BUF_READONLY);
}

/* ---- A Buffer's own ---- */

static PyObject *outcome(const struct buffer *self, int status)
{
    return status ? device_raise(self->device, status) : NEW_NONE();
}

static PyObject *subscript(struct buffer *self, PyObject *slice)
{
    Py_ssize_t start, stop, step;

    if (!PySlice_Check(slice))
        return raise_error(PyExc_TypeError, "a Buffer takes only a slice, such as buffer[:256]");
    if (PySlice_Unpack(slice, &start, &stop, &step))
        return NULL;
    if (step != 1)
        return raise_error(PyExc_ValueError, "a slice of a Buffer has no step");

    Py_ssize_t size = PySlice_AdjustIndices((Py_ssize_t)self->size, &start, &stop, 1);

    return slice_of(self, (size_t)start, (size_t)size);
}

static bool is_group(struct buffer *buffer)
{
    return Py_IS_TYPE(OBJECT(buffer), globals.group);
}

static PyObject *has_status(struct buffer *self, void *wanted)
{
    if (!device_usable(self->device))
        return NULL;

    int status = self->whole && !is_group(self)
                     ? evgpu_buf_range_status(self->buf, self->offset, self->size)
                     : evgpu_buf_status(self->buf);

    return PyBool_FromLong(status == *(int *)wanted);
}

static PyObject *mark_valid(struct buffer *self, PyObject *unused)
{
    (void)unused;
    if (!device_usable(self->device) || !(is_group(self) || is_whole(self)))
        return NULL;
    return outcome(self, evgpu_buf_mark_valid(self->buf));
}

static PyObject *partition(struct buffer *self, PyObject *part_size)
{
    size_t size;

    if (!to_size(part_size, &size) || !device_usable(self->device) || !is_whole(self))
        return NULL;

    int status = evgpu_buf_partition(self->buf, size);

    self->partitioned |= !status;
    return outcome(self, status);
}

static PyObject *freeze(struct buffer *self, PyObject *unused)
{
    (void)unused;
    if (!device_usable(self->device) || !is_whole(self))
        return NULL;

    int status = evgpu_buf_freeze(self->buf);

    self->readonly |= !status;
    return outcome(self, status);
}

static PyObject *make_group(struct buffer *self, PyObject *unused)
{
    struct evgpu_buf *buf;

    (void)unused;
    if (!device_usable(self->device) || !is_whole(self))
        return NULL;

    int status = evgpu_group_new(self->buf, &buf);
    struct buffer *group =
        status ? device_raise(self->device, status) : new_buffer(globals.group, self->device, buf);

    if (group)
        group->whole = (struct buffer *)Py_NewRef(OBJECT(self));
    return OBJECT(group);
}

static PyObject *change_group(struct buffer *self, PyObject *given,
                              int (*change)(struct evgpu_buf *, size_t, size_t))
{
    struct buffer *parts = device_usable(self->device) ? own_buffer(self->device, given) : NULL;

    if (!parts)
        return NULL;
    if (whole_of(parts) != self->whole)
        return raise_error(PyExc_ValueError, "the slice is not of the group's Buffer");
    return outcome(self, change(self->buf, parts->offset, parts->size));
}

static PyObject *group_add(struct buffer *self, PyObject *parts)
{
    return change_group(self, parts, evgpu_group_add);
}

static PyObject *group_remove(struct buffer *self, PyObject *parts)
{
    return change_group(self, parts, evgpu_group_remove);
}

OWNS(buffer, self->whole, self->owner, self->device)

static void dealloc(struct buffer *self)
{
    PyObject_GC_UnTrack(self);
    export_forget(self);
    if (!self->whole || is_group(self))
        handle_unref(self->device, self->buf);
    free_buffer(self);
}

static PyGetSetDef statuses[] = {{"busy", (getter)has_status, NULL, NULL, &(int){EVGPU_EBUSY}},
                                 {"spoiled", (getter)has_status, NULL, NULL, &(int){EVGPU_EDEPEND}},
                                 {0}};

static PyMethodDef buffer_methods[] = {METHOD("__dlpack__", export_dlpack),
                                       METHOD_OF_NONE("__dlpack_device__", export_dlpack_device),
                                       METHOD_OF_NONE("mark_valid", mark_valid),
                                       METHOD_OF_ONE("partition", partition),
                                       METHOD_OF_NONE("freeze", freeze),
                                       METHOD_OF_NONE("group", make_group),
                                       {0}};

static PyMemberDef buffer_members[] = {
    {"nbytes", T_PYSSIZET, offsetof(struct buffer, size), READONLY, NULL}, {0}};

PyType_Spec buffer_spec = {"evgpu.Buffer", sizeof(struct buffer), 0, SEALED_TYPE,
                           (PyType_Slot[]){{Py_tp_methods, buffer_methods},
                                           {Py_tp_members, buffer_members},
                                           {Py_tp_getset, statuses},
                                           {Py_mp_subscript, subscript},
                                           {Py_bf_getbuffer, export_bytes},
                                           {Py_tp_traverse, traverse_buffer},
                                           {Py_tp_dealloc, dealloc},
                                           {0}}};

static PyMethodDef group_methods[] = {METHOD_OF_ONE("add", group_add),
                                      METHOD_OF_ONE("remove", group_remove),
                                      METHOD_OF_NONE("mark_valid", mark_valid),
                                      {0}};

PyType_Spec group_spec = {"evgpu.Group", sizeof(struct buffer), 0, SEALED_TYPE,
                          (PyType_Slot[]){{Py_tp_methods, group_methods},
                                          {Py_tp_getset, statuses},
                                          {Py_tp_traverse, traverse_buffer},
                                          {Py_tp_dealloc, dealloc},
                                          {0}}};
