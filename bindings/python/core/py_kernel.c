/* Modules and kernels, and a launch's arguments as the kernel's own types. */
#include "core.h"

#include <math.h>

#define NUMBERS \
    (EVGPU_PARAM_SIGNED | EVGPU_PARAM_UNSIGNED | EVGPU_PARAM_FLOAT | EVGPU_PARAM_BFLOAT16)
#define FEW_ARGUMENTS 16

struct module {
    PyObject ob_base;
    struct device *device;
    struct evgpu_module *module;
    const struct evgpu_module_desc
        *desc; /* in a library that is never unloaded, or else of_image */
    struct evgpu_module_desc of_image;
    PyObject *signatures; /* a dict, from each name that has been looked up to its index or -1 */
};

struct kernel {
    PyObject ob_base;
    struct module *module;
    struct evgpu_kernel *kernel;
    const struct evgpu_signature *signature; /* or NULL */
};

/* ---- Modules ---- */

/* The names were found by their looks, and an origin lets the module load without one of them. */
static bool describe_image(struct module *module, PyObject *image, PyObject *names)
{
    static const struct evgpu_kernel_origin optional;
    Py_ssize_t count = PyTuple_Size(names), size;
    char *bytes;

    if (PyBytes_AsStringAndSize(image, &bytes, &size))
        return false;

    struct evgpu_kernel_desc *kernels = PyMem_Calloc((size_t)count, sizeof *kernels);

    if (!kernels)
        return PyErr_NoMemory();
    module->desc = &module->of_image;
    module->of_image = (struct evgpu_module_desc){.size = sizeof module->of_image,
                                                  .kernel_count = (uint32_t)count,
                                                  .kernels = kernels,
                                                  .cuda_image = bytes,
                                                  .cuda_image_size = (size_t)size};
    for (Py_ssize_t i = 0; i < count; i++) {
        kernels[i].origin = &optional;
        if (!PyArg_Parse(PyTuple_GetItem(names, i), "s", &kernels[i].name))
            return false;
    }
    return true;
}

/* Takes the address of a description, or an image and a tuple of its kernels' names. */
PyObject *module_load(struct device *device, PyObject *args)
{
    PyObject *source, *names = NULL, *future = NULL;

    if (!PyArg_ParseTuple(args, "O|O!", &source, &PyTuple_Type, &names) || !device_usable(device))
        return NULL;

    struct job *job = job_new(device);
    struct module *module = job ? new_object(globals.module) : NULL;

    if (module) {
        job->result = OBJECT(module);
        module->device = (struct device *)Py_NewRef(OBJECT(device));
        module->signatures = PyDict_New();
        module->desc = names ? NULL : PyLong_AsVoidPtr(source);
    }
    if (module && !PyErr_Occurred() && (!names || describe_image(module, source, names)) &&
        list_append(&job->held, args) && job_make_future(job))
        future = job_begin(
            job,
            evgpu_module_load_async(device->dev, module->desc, &module->module, job_finish, job),
            NO_TIMEOUT);
    Py_XDECREF(OBJECT(job));
    return future;
}

/* The library decides which names are the same. */
static bool find_signature(struct module *self, PyObject *name, struct kernel *kernel)
{
    const struct evgpu_module_desc *desc = self->desc;
    PyObject *known = Py_XNewRef(PyDict_GetItem(self->signatures, name));
    long index = known ? PyLong_AsLong(known) : (long)desc->signature_count - 1;

    if (!known) {
        while (index >= 0 &&
               evgpu_module_kernel(self->module, desc->signatures[index].name) != kernel->kernel)
            index--;
        known = PyLong_FromLong(index);
        if (known && PyDict_SetItem(self->signatures, name, known))
            Py_CLEAR(known);
    }
    kernel->signature = index < 0 ? NULL : &desc->signatures[index];
    Py_XDECREF(known);
    return known;
}

static PyObject *find_kernel(struct module *self, PyObject *name)
{
    const char *text;

    if (!PyArg_Parse(name, "s", &text) || !device_usable(self->device))
        return NULL;

    struct evgpu_kernel *found = evgpu_module_kernel(self->module, text);

    if (!found)
        return PyErr_Format(PyExc_KeyError, "%s", evgpu_last_error(self->device->gpu));

    struct kernel *kernel = new_object(globals.kernel);

    if (!kernel)
        return NULL;
    kernel->module = (struct module *)Py_NewRef(OBJECT(self));
    kernel->kernel = found;
    if (!find_signature(self, name, kernel))
        Py_CLEAR(kernel);
    return OBJECT(kernel);
}

static PyObject *find_variable(struct module *self, PyObject *name)
{
    const char *text;
    struct evgpu_buf *buf;

    if (!PyArg_Parse(name, "s", &text) || !device_usable(self->device))
        return NULL;

    int status = evgpu_cuda_module_buf(self->module, text, &buf);

    if (status == EVGPU_EINVAL)
        return PyErr_Format(PyExc_KeyError, "%s", evgpu_last_error(self->device->gpu));

    struct buffer *buffer = status ? device_raise(self->device, status)
                                   : buffer_around(self->device, buf, EVGPU_BUF_DEVICE);

    if (buffer) {
        buffer->owner = Py_NewRef(OBJECT(self));
        buffer->written = true;
    }
    return OBJECT(buffer);
}

OWNS(module, self->signatures, self->device)
OWNS(kernel, self->module)

static void dealloc_module(struct module *self)
{
    PyObject_GC_UnTrack(self);
    if (device_has_handle(self->device))
        evgpu_module_free(self->module);
    PyMem_Free((void *)self->of_image.kernels);
    free_module(self);
}

static void dealloc_kernel(struct kernel *self)
{
    PyObject_GC_UnTrack(self);
    free_kernel(self);
}

PyType_Spec module_spec = {
    "evgpu.Module", sizeof(struct module), 0, SEALED_TYPE,
    (PyType_Slot[]){{Py_mp_subscript, find_kernel},
                    {Py_tp_methods, (PyMethodDef[]){METHOD_OF_ONE("variable", find_variable), {0}}},
                    {Py_tp_traverse, traverse_module},
                    {Py_tp_dealloc, dealloc_module},
                    {0}}};

PyType_Spec kernel_spec = {
    "evgpu.Kernel", sizeof(struct kernel), 0, SEALED_TYPE,
    (PyType_Slot[]){{Py_tp_traverse, traverse_kernel}, {Py_tp_dealloc, dealloc_kernel}, {0}}};

/* ---- Arguments ---- */

union value {
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
};

static void store_bits(union value *value, uint32_t size, uint64_t bits)
{
    if (size == sizeof value->u8)
        value->u8 = (uint8_t)bits;
    else if (size == sizeof value->u16)
        value->u16 = (uint16_t)bits;
    else if (size == sizeof value->u32)
        value->u32 = (uint32_t)bits;
    else
        value->u64 = bits;
}

/* These two return whether it fits, and raise only if it is not such a number at all. */
static bool pack_integer(PyObject *number, struct evgpu_param param, union value *value)
{
    PyObject *index = PyNumber_Index(number);
    bool is_signed = param.kind & EVGPU_PARAM_SIGNED;

    if (!index)
        return false;

    uint64_t bits =
        is_signed ? (uint64_t)PyLong_AsLongLong(index) : PyLong_AsUnsignedLongLong(index);
    uint64_t most = UINT64_MAX >> (64 - 8 * param.size);

    Py_DECREF(index);
    store_bits(value, param.size, bits);
    return !(bits == UINT64_MAX && PyErr_Occurred()) &&
           bits + (is_signed ? most / 2 + 1 : 0) <= most;
}

static bool pack_float(PyObject *number, struct evgpu_param param, union value *value)
{
    double real = PyFloat_AsDouble(number);

    if (real == -1 && PyErr_Occurred())
        return false;
    if (param.size == sizeof value->f64) {
        value->f64 = real;
        return true;
    }
    if (param.size == sizeof value->f32) {
        value->f32 = (float)real;
        return !isinf(value->f32) || isinf(real);
    }

    PyObject *bits = PyObject_CallMethod(
        globals.foreign, param.kind & EVGPU_PARAM_BFLOAT16 ? "bfloat16_bits" : "half_bits", "d",
        real);

    value->u16 = bits ? (uint16_t)PyLong_AsLong(bits) : 0;
    Py_XDECREF(bits);
    return bits;
}

static bool pack_number(PyObject *number, size_t position, struct evgpu_param param,
                        union value *value)
{
    bool is_float = param.kind & (EVGPU_PARAM_FLOAT | EVGPU_PARAM_BFLOAT16);
    const char *type = is_float                          ? "float"
                       : param.kind & EVGPU_PARAM_SIGNED ? "signed integer"
                                                         : "unsigned integer";

    if (is_float ? pack_float(number, param, value) : pack_integer(number, param, value))
        return true;

    bool wrong_type = PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_TypeError);

    if (PyErr_Occurred() && !wrong_type && !PyErr_ExceptionMatches(PyExc_OverflowError))
        return false;
    PyErr_Clear();
    return PyErr_Format(wrong_type ? PyExc_TypeError : PyExc_ValueError,
                        "argument %zu is %.80R; the kernel takes a %u-bit %s there", position,
                        wrong_type ? OBJECT(Py_TYPE(number)) : number, 8 * param.size, type);
}

static bool refuse(PyObject *type, size_t position, const char *rest)
{
    return PyErr_Format(type, "argument %zu %s", position, rest);
}

static bool take_struct(struct job *job, PyObject *given, size_t position, struct evgpu_arg *arg)
{
    struct extent extent;

    if (!PyObject_CheckBuffer(given))
        return refuse(PyExc_TypeError, position,
                      "is a struct: pass its bytes, a ctypes structure or a NumPy record");
    if (!borrow_array(job, given, &extent, NULL))
        return false;
    *arg = (struct evgpu_arg){EVGPU_ARG_VALUE, .value = extent.address, .size = extent.size};
    return job->loans->view.obj || refuse(PyExc_TypeError, position, "is not on the host");
}

/* param has a kind of 0 if the module does not tell it. */
static bool take_argument(struct job *job, PyObject *given, size_t position,
                          struct evgpu_param param, struct evgpu_arg *arg, union value *value)
{
    bool is_buffer = array_of(given) != given || Py_IS_TYPE(given, globals.buffer);
    bool is_number = PyLong_Check(given) || PyFloat_Check(given);
    struct operand operand;

    *arg = (struct evgpu_arg){EVGPU_ARG_VALUE, .value = value, .size = param.size};
    if (param.kind & NUMBERS && param.size <= sizeof *value && !is_buffer)
        return pack_number(given, position, param, value);
    if (param.kind & EVGPU_ARG_VALUE && !is_buffer)
        return take_struct(job, given, position, arg);
    if (given == Py_None) {
        value->u64 = 0;
        arg->size = sizeof(void *);
        return true;
    }
    if (is_number && !PyObject_CheckBuffer(given))
        return refuse(PyExc_TypeError, position,
                      param.kind ? "is a number; the kernel takes a pointer there"
                                 : "is a number whose type the module does not tell: pass a NumPy "
                                   "scalar, such as numpy.int32(n)");
    if (!take_operand(job, given,
                      EVGPU_ARG_READ | (param.kind == EVGPU_ARG_READ ? 0 : EVGPU_ARG_WRITE),
                      &operand))
        return false;
    if (operand.scalar && param.kind)
        return refuse(PyExc_TypeError, position, "is a number; the kernel takes a pointer there");
    if (operand.pageable && !operand.scalar)
        return refuse(PyExc_ValueError, position,
                      "is host memory that is not pinned: copy it to the device first");
    *arg = operand.scalar ? (struct evgpu_arg){EVGPU_ARG_VALUE, .value = operand.scalar,
                                               .size = operand.arg.size}
                          : operand.arg;
    return true;
}

static bool take_hidden(struct job *job, PyObject *given, struct evgpu_arg *arg)
{
    struct operand operand;

    if (!take_operand(job, given, EVGPU_ARG_READ | EVGPU_ARG_WRITE, &operand))
        return false;
    *arg = operand.arg;
    return true;
}

static bool take_arguments(struct job *job, const struct evgpu_signature *signature,
                           PyObject *given, struct evgpu_arg *args, union value *values)
{
    size_t count = (size_t)PyTuple_Size(given) - 3, passed = 0;

    for (size_t i = 0; i < count; i++) {
        PyObject *each = PyTuple_GetItem(given, (Py_ssize_t)i + 3);
        struct evgpu_param param = {0};

        if (is_hidden(each)) {
            if (!take_hidden(job, each, &args[i]))
                return false;
            continue;
        }
        if (signature && passed++ < signature->param_count)
            param = signature->params[passed - 1];
        if ((!signature || param.kind) && !take_argument(job, each, i, param, &args[i], &values[i]))
            return false;
    }
    return !signature || passed == signature->param_count ||
           PyErr_Format(PyExc_TypeError, "%zu arguments; the kernel \"%s\" takes %u", passed,
                        signature->name, signature->param_count);
}

/* ---- The launch ---- */

/* The library takes a y or z of 0 for 1, so here that makes x 0. */
static int to_shape(PyObject *shape, uint32_t *out)
{
    if (!PyTuple_Check(shape))
        return to_u32(shape, out);

    Py_ssize_t count = PyTuple_Size(shape);

    if (count < 1 || count > 3)
        return raise_error(PyExc_ValueError, "a launch has 1 to 3 dimensions") != NULL;
    for (Py_ssize_t axis = 0; axis < count; axis++) {
        if (!to_u32(PyTuple_GetItem(shape, axis), &out[axis]))
            return 0;
        if (!out[axis])
            out[0] = 0;
    }
    return 1;
}

static bool take_settings(PyObject *keywords, struct evgpu_grid *grid)
{
    PyObject *cluster = Py_None;
    int cooperative = false, early = false;

    if (!PyArg_ParseTupleAndKeywords(globals.no_arguments, keywords, "|$O&Opp:launch",
                                     KEYWORDS("shared_bytes", "cluster", "cooperative", "early"),
                                     to_u32, &grid->shared_bytes, &cluster, &cooperative, &early))
        return false;
    grid->flags = (cooperative ? EVGPU_LAUNCH_COOPERATIVE : 0U) | (early ? EVGPU_LAUNCH_EARLY : 0U);
    return cluster == Py_None || to_shape(cluster, grid->cluster);
}

bool add_launch(struct job *job, PyObject *given, PyObject *keywords)
{
    struct evgpu_grid grid = {0};
    struct evgpu_arg few_args[FEW_ARGUMENTS], *args = few_args;
    union value few_values[FEW_ARGUMENTS], *values = few_values;

    if (PyTuple_Size(given) < 3 || !Py_IS_TYPE(PyTuple_GetItem(given, 0), globals.kernel))
        return raise_error(PyExc_TypeError, "launch() begins with a Kernel, blocks and threads");
    if (!to_shape(PyTuple_GetItem(given, 1), grid.blocks) ||
        !to_shape(PyTuple_GetItem(given, 2), grid.threads) ||
        (keywords && !take_settings(keywords, &grid)))
        return false;

    struct kernel *kernel = (struct kernel *)PyTuple_GetItem(given, 0);
    size_t count = (size_t)PyTuple_Size(given) - 3;

    if (kernel->module->device != job->device)
        return raise_error(PyExc_ValueError, "the kernel was loaded on another device");
    if (count > FEW_ARGUMENTS) {
        args = PyMem_Calloc(count, sizeof *args + sizeof *values);
        if (!args)
            return PyErr_NoMemory();
        values = (union value *)(args + count);
    }

    bool ok = take_arguments(job, kernel->signature, given, args, values);

    if (ok)
        evgpu_launch(job->chain, kernel->kernel, &grid, args, count);
    if (args != few_args)
        PyMem_Free(args);
    return ok;
}
