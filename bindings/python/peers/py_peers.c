/* The module evgpu._peers, which only hands out its calls. */
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include "calls.h"

#define LINKED(name) .name = evgpu_##name,

static struct peer_calls calls = {PEER_CALLS(LINKED)};

#ifdef COMPILED_IN
const struct hook *evg_hook(void)
{
    return calls.hook;
}
#endif

PyMODINIT_FUNC PyInit__peers(void)
{
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "evgpu._peers",
                                            .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    PyObject *capsule = module ? PyCapsule_New(&calls, PEER_CAPSULE, NULL) : NULL;

    if (!capsule || PyModule_AddObjectRef(module, "calls", capsule))
        Py_CLEAR(module);
    Py_XDECREF(capsule);
    return module;
}
