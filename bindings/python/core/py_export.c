/* A Buffer's memory as other libraries see it, by the buffer protocol and DLPack; finding the
 * Buffer behind such a view; and reading their DLPack tensors. Any thread. */
#include "core.h"

#include <search.h>

/* ---- The layouts of DLPack 1 ---- */

enum { DL_CPU = 1, DL_CUDA = 2, DL_UNSIGNED = 1, DL_READ_ONLY = 1 << 0, DL_IS_COPY = 1 << 1 };

struct dl_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

struct dl_managed {
    struct dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_managed *self);
};

struct dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    struct dl_tensor tensor;
};

static const char plain_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

/* ---- Views by address ---- */

/* Those that overlap are equal. */
static int compare(const void *left, const void *right)
{
    const struct buffer *a = left, *b = right;
    uintptr_t a_start = (uintptr_t)a->address, b_start = (uintptr_t)b->address;

    return a_start + a->size <= b_start ? -1 : b_start + b->size <= a_start;
}

struct buffer *export_find(struct device *device, const struct extent *extent)
{
    if (!device->exported || !extent->size)
        return NULL;

    struct buffer key = {.address = extent->address, .size = extent->size};
    struct buffer **found = tfind(&key, &device->exported, compare);
    uintptr_t offset = found ? (uintptr_t)extent->address - (uintptr_t)(*found)->address : 0;

    return found && offset < (*found)->size && extent->size <= (*found)->size - offset ? *found
                                                                                       : NULL;
}

/* The library itself orders a wrap with other wraps of its memory. */
static bool note_export(struct buffer *whole)
{
    if (whole->listed || whole->owner || !whole->size)
        return true;

    struct buffer **found = tsearch(whole, &whole->device->exported, compare);

    whole->listed = found && *found == whole;
    return found || PyErr_NoMemory();
}

void export_forget(struct buffer *whole)
{
    if (whole->listed)
        tdelete(whole, &whole->device->exported, compare);
}

/* ---- Giving ---- */

static bool find_address(struct buffer *whole)
{
    struct device *device = whole->device;
    void *address;

    if (whole->functions)
        return true;
    if (!device_is_open(device))
        return false;

    int status = whole->exportable ? 0 : evgpu_buf_address(whole->buf, &address);

    if (status == EVGPU_EBUSY)
        return PyErr_Format(PyExc_BufferError, "%s; await a chain that fills it first",
                            evgpu_last_error(device->gpu));
    if (status)
        return device_raise(device, status);
    if (!whole->exportable)
        whole->address = address;
    whole->exportable = true;
    return true;
}

static bool has_memory(struct buffer *buffer)
{
    return whole_of(buffer)->place != PLACE_FILE ||
           raise_error(PyExc_BufferError, "a file has no memory to show; copy it to some");
}

static char *address_of(struct buffer *buffer)
{
    return buffer->offset ? whole_of(buffer)->address + buffer->offset : whole_of(buffer)->address;
}

int export_bytes(struct buffer *buffer, Py_buffer *view, int flags)
{
    struct buffer *whole = whole_of(buffer);

    view->obj = NULL;
    if (!has_memory(buffer))
        return -1;
    if (whole->place == PLACE_DEVICE) {
        raise_error(PyExc_BufferError, "a device buffer has only __dlpack__; copy it to the host");
        return -1;
    }
    if (!note_export(whole))
        return -1;
    return PyBuffer_FillInfo(view, OBJECT(buffer), address_of(buffer), (Py_ssize_t)buffer->size,
                             whole->readonly, flags);
}

struct exported {
    union {
        struct dl_managed plain;
        struct dl_versioned versioned;
    };
    int64_t shape, stride;
    struct buffer *buffer;
};

/* With or without the GIL. */
static void end_export(struct exported *exported)
{
    struct buffer *buffer = exported->buffer;
    struct visit visit;

    free(exported);
    if (!python_enter(&visit))
        return;
    if (whole_of(buffer)->place == PLACE_DEVICE)
        handle_end_export(buffer->device);
    Py_DECREF(buffer);
    python_leave(&visit);
}

static void delete_plain(struct dl_managed *managed)
{
    end_export(managed->context);
}

static void delete_versioned(struct dl_versioned *managed)
{
    end_export(managed->context);
}

/* The destructor of a capsule that owns a tensor. A consumer that takes the tensor renames it. */
static void delete_tensor(PyObject *capsule)
{
    PyObject *type, *error, *traceback;

    PyErr_Fetch(&type, &error, &traceback);
    if (PyCapsule_IsValid(capsule, plain_name)) {
        struct dl_managed *managed = PyCapsule_GetPointer(capsule, plain_name);

        if (managed->deleter)
            managed->deleter(managed);
    } else if (PyCapsule_IsValid(capsule, versioned_name)) {
        struct dl_versioned *managed = PyCapsule_GetPointer(capsule, versioned_name);

        if (managed->deleter)
            managed->deleter(managed);
    }
    PyErr_Restore(type, error, traceback);
}

static struct dl_tensor place_of(struct buffer *buffer)
{
    struct device *device = buffer->device;
    const char *name = PyUnicode_AsUTF8AndSize(device->name, NULL);

    if (!device->cuda || whole_of(buffer)->place != PLACE_DEVICE)
        return (struct dl_tensor){.device_type = DL_CPU};
    return (struct dl_tensor){.device_type = DL_CUDA,
                              .device_id = (int32_t)strtol(name + strlen("cuda:"), NULL, 10)};
}

PyObject *export_dlpack_device(struct buffer *buffer, PyObject *unused)
{
    struct dl_tensor place = place_of(buffer);

    (void)unused;
    return Py_BuildValue("ii", place.device_type, place.device_id);
}

static PyObject *make_capsule(struct buffer *buffer, bool versioned)
{
    struct exported *exported = malloc(sizeof *exported);
    struct dl_tensor tensor = place_of(buffer);

    if (!exported)
        return PyErr_NoMemory();
    *exported = (struct exported){.shape = (int64_t)buffer->size, .stride = 1, .buffer = buffer};
    tensor = (struct dl_tensor){.data = address_of(buffer),
                                .device_type = tensor.device_type,
                                .device_id = tensor.device_id,
                                .ndim = 1,
                                .code = DL_UNSIGNED,
                                .bits = 8,
                                .lanes = 1,
                                .shape = &exported->shape,
                                .strides = &exported->stride};
    if (versioned)
        exported->versioned = (struct dl_versioned){
            1,     0, exported, delete_versioned, whole_of(buffer)->readonly ? DL_READ_ONLY : 0,
            tensor};
    else
        exported->plain = (struct dl_managed){tensor, exported, delete_plain};
    Py_INCREF(OBJECT(buffer));
    buffer->device->exports += whole_of(buffer)->place == PLACE_DEVICE;

    PyObject *capsule =
        PyCapsule_New(exported, versioned ? versioned_name : plain_name, delete_tensor);

    if (!capsule)
        end_export(exported);
    return capsule;
}

PyObject *export_dlpack(struct buffer *buffer, PyObject *args, PyObject *keywords)
{
    struct buffer *whole = whole_of(buffer);
    struct dl_tensor own = place_of(buffer), asked = own;
    PyObject *stream, *version = Py_None, *device = Py_None;
    int major = 0, minor, copy = false;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|$OOOp:__dlpack__",
                                     KEYWORDS("stream", "max_version", "dl_device", "copy"),
                                     &stream, &version, &device, &copy) ||
        (version != Py_None && !PyArg_Parse(version, "(ii)", &major, &minor)) ||
        (device != Py_None && !PyArg_Parse(device, "(ii)", &asked.device_type, &asked.device_id)) ||
        !has_memory(buffer))
        return NULL;
    if (copy || asked.device_type != own.device_type || asked.device_id != own.device_id)
        return raise_error(PyExc_BufferError, "a Buffer is exported only in place");
    if (whole->readonly && major < 1)
        return raise_error(PyExc_BufferError, "a read-only Buffer needs a consumer of DLPack 1");
    if ((whole->place == PLACE_DEVICE && !find_address(whole)) || !note_export(whole))
        return NULL;
    return make_capsule(buffer, major >= 1);
}

/* ---- Taking ---- */

static bool measure(const struct dl_tensor *tensor, struct extent *extent)
{
    uint64_t count = 1, bits;
    bool contiguous = true, overflow = false;

    for (int32_t axis = tensor->ndim - 1; axis >= 0; axis--) {
        int64_t length = tensor->shape[axis];

        contiguous &= !tensor->strides || length == 1 || (uint64_t)tensor->strides[axis] == count;
        overflow |= __builtin_mul_overflow(count, length, &count);
    }
    if (overflow || __builtin_mul_overflow(count, tensor->bits * tensor->lanes, &bits))
        return raise_error(PyExc_ValueError, "the array's shape overflows");
    if (count && !contiguous)
        return raise_error(PyExc_ValueError, "the array is not C-contiguous");
    extent->address = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    extent->size = bits / 8 + (bits % 8 != 0);
    return true;
}

PyObject *take_dlpack(PyObject *capsule, struct extent *extent)
{
    bool is_versioned = PyCapsule_IsValid(capsule, versioned_name);
    const char *name = is_versioned ? versioned_name : plain_name;

    if (!PyCapsule_IsValid(capsule, name))
        return raise_error(PyExc_TypeError, "the array's __dlpack__ gave no unused DLPack capsule");

    void *managed = PyCapsule_GetPointer(capsule, name);
    const struct dl_versioned *versioned = managed;
    PyObject *owner = PyCapsule_New(managed, name, delete_tensor);

    if (!owner)
        return NULL;
    PyCapsule_SetName(capsule, is_versioned ? "used_dltensor_versioned" : "used_dltensor");
    if (is_versioned && versioned->major != 1)
        PyErr_Format(PyExc_ValueError, "the array is of DLPack %u, not 1", versioned->major);
    else if (measure(is_versioned ? &versioned->tensor : managed, extent)) {
        /* Nobody would see what was written to a copy. */
        if (is_versioned && versioned->flags & (DL_READ_ONLY | DL_IS_COPY))
            extent->flags |= EVGPU_BUF_READONLY;
        return owner;
    }
    Py_DECREF(owner);
    return NULL;
}
