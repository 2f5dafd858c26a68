/* Turns whatever array a step is given into a range of one of the library's buffers. */
#include "core.h"

#define ACCESS (EVGPU_ARG_READ | EVGPU_ARG_WRITE | EVGPU_ARG_ADDRESS)

/* ---- read(), write(), hidden() and address() ---- */

struct use {
    PyObject ob_base;
    PyObject *array;
    uint32_t kind;
};

static const struct use *as_use(PyObject *given)
{
    return Py_IS_TYPE(given, globals.use) ? (struct use *)given : NULL;
}

PyObject *array_of(PyObject *given)
{
    return as_use(given) ? as_use(given)->array : given;
}

bool is_hidden(PyObject *given)
{
    return (as_use(given) && as_use(given)->kind & EVGPU_ARG_HIDDEN) ||
           Py_IS_TYPE(array_of(given), globals.group);
}

static PyObject *use_as(PyObject *given, uint32_t kind)
{
    struct use *use = new_object(globals.use);

    if (use) {
        use->array = Py_NewRef(array_of(given));
        use->kind = kind | (as_use(given) ? as_use(given)->kind : 0);
    }
    return OBJECT(use);
}

#define USE(name, kind)                                     \
    PyObject *use_##name(PyObject *module, PyObject *array) \
    {                                                       \
        (void)module;                                       \
        return use_as(array, kind);                         \
    }

USE(read, EVGPU_ARG_READ)
USE(write, EVGPU_ARG_WRITE)
USE(hidden, EVGPU_ARG_HIDDEN)
USE(address, EVGPU_ARG_ADDRESS)

OWNS(use, self->array)

static void dealloc(struct use *self)
{
    PyObject_GC_UnTrack(self);
    free_use(self);
}

PyType_Spec use_spec = {
    "evgpu._Use", sizeof(struct use), 0, SEALED_TYPE,
    (PyType_Slot[]){{Py_tp_traverse, traverse_use}, {Py_tp_dealloc, dealloc}, {0}}};

/* ---- The caller's arrays ---- */

/* In a format, the names of fields stand between colons. */
static bool format_has_objects(const char *format)
{
    for (bool in_name = false; *format; format++) {
        in_name ^= *format == ':';
        if (*format == 'O' && !in_name)
            return true;
    }
    return false;
}

static bool dtype_has_objects(PyObject *array)
{
    PyObject *dtype = PyObject_GetAttrString(array, "dtype");
    PyObject *has = dtype ? PyObject_GetAttrString(dtype, "hasobject") : NULL;
    bool result = has == Py_True;

    PyErr_Clear();
    Py_XDECREF(has);
    Py_XDECREF(dtype);
    return result;
}

/* NumPy has no format for dates or bfloat16. Some GPU arrays have the protocol, and refuse it. */
static bool get_view(PyObject *array, Py_buffer *view)
{
    if (!PyObject_CheckBuffer(array))
        return false;
    if (PyObject_GetBuffer(array, view, PyBUF_RECORDS_RO) == 0)
        return true;
    PyErr_Clear();
    if (PyObject_GetBuffer(array, view, PyBUF_STRIDED_RO) == 0)
        return true;
    PyErr_Clear();
    view->obj = NULL;
    return false;
}

static bool measure_view(PyObject *array, const Py_buffer *view, struct extent *extent)
{
    if (!PyBuffer_IsContiguous(view, 'C'))
        return raise_error(PyExc_ValueError, "the array is not C-contiguous");
    if (view->format ? format_has_objects(view->format) : dtype_has_objects(array))
        return raise_error(PyExc_ValueError, "the array holds Python objects");
    *extent = (struct extent){view->buf, (size_t)view->len,
                              EVGPU_BUF_HOST | (view->readonly ? EVGPU_BUF_READONLY : 0)};
    return true;
}

static bool take_memory(struct job *job, PyObject *memory, struct extent *extent)
{
    unsigned long long address;
    int readonly;

    if (PyTuple_Check(memory)) {
        if (!PyArg_ParseTuple(memory, "KO&p", &address, to_size, &extent->size, &readonly))
            return false;
        extent->address = (char *)(uintptr_t)address;
        extent->flags |= readonly ? EVGPU_BUF_READONLY : 0;
        return true;
    }

    PyObject *owner = take_dlpack(memory, extent);
    bool held = owner && list_append(&job->held, owner);

    Py_XDECREF(owner);
    return held;
}

/* By DLPack or the CUDA array interface: see locate() in _foreign.py. */
static bool locate(struct job *job, PyObject *array, struct extent *extent, void **stream)
{
    PyObject *cuda = job->device->cuda ? job->device->cuda : Py_None, *memory;
    PyObject *found = PyObject_CallMethod(globals.foreign, "locate", "OOO", array, cuda,
                                          stream ? Py_True : Py_False);
    int on_gpu, pinned;
    unsigned long long follows;
    bool ok = found && PyArg_ParseTuple(found, "OppK", &memory, &on_gpu, &pinned, &follows);

    if (ok) {
        extent->flags =
            on_gpu ? EVGPU_BUF_DEVICE : EVGPU_BUF_HOST | (pinned ? EVGPU_BUF_PINNED : 0);
        ok = take_memory(job, memory, extent) && list_append(&job->held, array);
        if (stream)
            *stream = (void *)(uintptr_t)follows;
    }
    Py_XDECREF(found);
    return ok;
}

bool borrow_array(struct job *job, PyObject *array, struct extent *extent, void **stream)
{
    struct loan *loan = PyMem_Malloc(sizeof *loan);

    if (!loan)
        return PyErr_NoMemory();
    loan->view.obj = NULL;
    loan->buf = NULL;
    if (!(get_view(array, &loan->view) ? measure_view(array, &loan->view, extent)
                                       : locate(job, array, extent, stream)) ||
        !device_is_open(job->device)) {
        PyBuffer_Release(&loan->view);
        PyMem_Free(loan);
        return false;
    }
    if (!job->device->cuda)
        extent->flags |= EVGPU_BUF_PINNED; /* the CPU device reaches any memory */
    loan->next = job->loans;
    job->loans = loan;
    return true;
}

/* ---- Operands ---- */

static int note_address(void *const *args, void *arg)
{
    struct buffer *whole = arg;

    whole->address = args[0];
    whole->exportable = true;
    return 0;
}

static bool take_range(struct job *job, struct buffer *buffer, size_t offset, size_t size,
                       struct operand *out)
{
    struct buffer *whole = whole_of(buffer);

    /* The library gives the address only of a buffer that has been written, but a host step gets
     * that of one which has been cleared for a read. */
    bool unwritten = out->arg.kind == EVGPU_ARG_READ && !whole->written && !whole->exportable &&
                     whole->place == PLACE_DEVICE && !whole->partitioned && !job->recording;

    if (whole->readonly && out->arg.kind & EVGPU_ARG_WRITE)
        return raise_error(PyExc_ValueError, "the Buffer is read-only, and would be written");
    if ((whole->owner || unwritten) && !list_append(&job->held, whole))
        return false;
    if (unwritten)
        evgpu_call(job->chain, &EVGPU_IN(whole->buf), 1, note_address, whole);
    whole->written |= out->arg.kind & EVGPU_ARG_WRITE;
    out->arg.buf = buffer->buf;
    out->arg.offset = offset;
    out->arg.size = size;
    return true;
}

static bool take_array(struct job *job, PyObject *array, struct operand *out)
{
    struct device *device = job->device;
    struct extent extent = {0};
    void *stream = NULL;

    if (!borrow_array(job, array, &extent, job->recording ? NULL : &stream))
        return false;

    struct loan *loan = job->loans;
    struct buffer *viewed = export_find(device, &extent);

    if (loan->view.obj && loan->view.readonly && !loan->view.ndim &&
        !PyObject_HasAttrString(array, "__dlpack__"))
        out->scalar = extent.address;
    else if (extent.flags & EVGPU_BUF_READONLY && out->arg.kind & EVGPU_ARG_WRITE)
        return raise_error(PyExc_ValueError, "the array is read-only, and would be written; if "
                                             "the step only reads it, pass evgpu.read(array)");
    if (stream)
        evgpu_cuda_wait_stream(job->chain, stream);
    if (viewed)
        return take_range(job, viewed, (size_t)(extent.address - viewed->address), extent.size,
                          out);

    int status = evgpu_buf_wrap(device->dev, extent.flags, extent.address, extent.size, NULL, NULL,
                                &loan->buf);

    out->arg.buf = loan->buf;
    out->arg.size = extent.size;
    out->pageable = !(extent.flags & (EVGPU_BUF_DEVICE | EVGPU_BUF_PINNED));
    return !status || device_raise(device, status);
}

bool take_operand(struct job *job, PyObject *given, uint32_t kind, struct operand *out)
{
    const struct use *use = as_use(given);
    PyObject *array = array_of(given);
    struct buffer *buffer = (struct buffer *)array;
    bool is_group = Py_IS_TYPE(array, globals.group);

    if (is_group)
        kind = EVGPU_ARG_READ;
    if (use && use->kind & ACCESS)
        kind = use->kind & ACCESS;
    *out = (struct operand){.arg.kind = kind};
    if ((is_group || Py_IS_TYPE(array, globals.buffer)) && buffer->device == job->device) {
        out->buffer = buffer;
        if (!take_range(job, buffer, buffer->offset, buffer->size, out))
            return false;
    } else if (!take_array(job, array, out)) {
        return false;
    }
    out->arg.kind |= is_hidden(given) ? EVGPU_ARG_HIDDEN : 0;
    return true;
}
