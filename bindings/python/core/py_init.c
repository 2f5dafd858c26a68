/* The module evgpu._core: its functions, types, exceptions and constants. */
#include "core.h"

static PyObject *device_count(PyObject *module, PyObject *args, PyObject *keywords)
{
    const char *kind = "cuda";

    (void)module;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|s:device_count", KEYWORDS("kind"), &kind))
        return NULL;

    PyThreadState *saved = PyEval_SaveThread();
    int count = evgpu_device_count(kind);

    PyEval_RestoreThread(saved);
    return count < 0 ? raise_status(count, evgpu_last_error(NULL)) : PyLong_FromLong(count);
}

static PyMethodDef functions[] = {METHOD("device_count", device_count),
                                  METHOD_OF_ONE("read", use_read),
                                  METHOD_OF_ONE("write", use_write),
                                  METHOD_OF_ONE("hidden", use_hidden),
                                  METHOD_OF_ONE("address", use_address),
                                  METHOD_OF_NONE("_at_exit", threads_at_exit),
                                  METHOD_OF_NONE("_after_fork", threads_after_fork),
                                  {0}};

static bool add_types(PyObject *module)
{
#define TYPE(name)                  \
    {                               \
        &globals.name, &name##_spec \
    }
    static const struct {
        PyTypeObject **type;
        PyType_Spec *spec;
    } types[] = {TYPE(device), TYPE(stream), TYPE(job),     TYPE(buffer),   TYPE(group),
                 TYPE(use),    TYPE(call),   TYPE(module),  TYPE(kernel),   TYPE(chain),
                 TYPE(graph),  TYPE(batch),  TYPE(batcher), TYPE(listener), TYPE(peer)};

    for (size_t i = 0; i < COUNT_OF(types); i++) {
        *types[i].type = (PyTypeObject *)PyType_FromSpec(types[i].spec);
        if (!*types[i].type || PyModule_AddType(module, *types[i].type))
            return false;
    }
    return true;
}

static bool add_error(PyObject *module, const char *name, int status, PyObject **out)
{
    PyObject *fields = Py_BuildValue("{si}", "status", status);

    *out = fields ? PyErr_NewException(name, globals.error, fields) : NULL;
    Py_XDECREF(fields);
    return *out && PyModule_AddType(module, (PyTypeObject *)*out) == 0;
}

/* An Error that Python code makes is about a source file that cannot be used. */
static bool add_errors(PyObject *module)
{
    return add_error(module, "evgpu.Error", EVGPU_EINVAL, &globals.error) &&
           add_error(module, "evgpu.Overloaded", EVGPU_EAGAIN, &globals.overloaded) &&
           add_error(module, "evgpu.Spoiled", EVGPU_EDEPEND, &globals.spoiled) &&
           add_error(module, "evgpu.DeviceLost", EVGPU_ELOST, &globals.device_lost) &&
           add_error(module, "evgpu.PeerLost", EVGPU_EPEER, &globals.peer_lost) &&
           add_error(module, "evgpu.Closed", EVGPU_ECLOSED, &globals.closed);
}

static bool add_constants(PyObject *module)
{
    PyObject *no_reserve = PyLong_FromUnsignedLongLong(EVGPU_NO_RESERVE);
    bool ok = !PyModule_AddObjectRef(module, "NO_RESERVE", no_reserve) &&
              !PyModule_AddIntConstant(module, "WAIT_ADAPTIVE", EVGPU_WAIT_ADAPTIVE) &&
              !PyModule_AddIntConstant(module, "WAIT_SLEEP", EVGPU_WAIT_SLEEP) &&
              !PyModule_AddIntConstant(module, "WAIT_SPIN", EVGPU_WAIT_SPIN) &&
              !PyModule_AddIntConstant(module, "_EDRIVER", EVGPU_EDRIVER) &&
              !PyModule_AddStringConstant(module, "__version__", evgpu_version());

    Py_XDECREF(no_reserve);
    return ok;
}

static bool find_globals(void)
{
    PyObject *contextvars = PyImport_ImportModule("contextvars");

    globals.copy_context = contextvars ? PyObject_GetAttrString(contextvars, "copy_context") : NULL;
    Py_XDECREF(contextvars);
#define NAME(name) (globals.name = PyUnicode_InternFromString(#name))
    return globals.copy_context && (globals.foreign = PyImport_ImportModule("evgpu._foreign")) &&
           (globals.no_arguments = PyTuple_New(0)) && NAME(add_done_callback) &&
           NAME(remove_done_callback) && NAME(set_result) && NAME(run);
}

PyMODINIT_FUNC PyInit__core(void)
{
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "evgpu._core",
                                            .m_size = -1, .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);

    if (module &&
        !(find_globals() && add_types(module) && add_errors(module) && add_constants(module)))
        Py_CLEAR(module);
    return module;
}
