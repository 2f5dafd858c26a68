/* Between Python's values and C's: statuses as exceptions, numbers, and statistics. */
#include "core.h"

#include <math.h>

struct globals globals;

static PyObject *class_of(int status)
{
    switch (status) {
    case EVGPU_EINVAL:
        return PyExc_ValueError;
    case EVGPU_ETIMEDOUT:
        return PyExc_TimeoutError;
    case EVGPU_EAGAIN:
        return globals.overloaded;
    case EVGPU_EDEPEND:
        return globals.spoiled;
    case EVGPU_ELOST:
        return globals.device_lost;
    case EVGPU_EPEER:
        return globals.peer_lost;
    case EVGPU_ECLOSED:
        return globals.closed;
    default:
        return globals.error;
    }
}

PyObject *take_exception(void)
{
    PyObject *type, *error, *traceback;

    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    Py_XDECREF(traceback);
    Py_XDECREF(type);
    if (!PyErr_GivenExceptionMatches(error, PyExc_StopIteration))
        return error;

    /* It would read as the end of the coroutine that awaits it. */
    PyErr_SetString(PyExc_RuntimeError, "the function raised StopIteration");

    PyObject *instead = take_exception();

    PyException_SetCause(instead, error);
    return instead;
}

PyObject *error_for(int status, const char *sentence)
{
    PyObject *type = class_of(status);
    PyObject *error = PyObject_CallFunction(
        type, "N", PyUnicode_DecodeUTF8(sentence, (Py_ssize_t)strlen(sentence), "replace"));

    if (error && type == globals.error) {
        PyObject *number = PyLong_FromLong(status);

        if (!number || PyObject_SetAttrString(error, "status", number))
            Py_CLEAR(error);
        Py_XDECREF(number);
    }
    return error ? error : take_exception();
}

void raise_again(PyObject *error)
{
    PyErr_SetObject(OBJECT(Py_TYPE(error)), error);
    Py_DECREF(error);
}

static int to_unsigned(PyObject *number, uint64_t most, uint64_t *out)
{
    PyObject *index = PyNumber_Index(number);

    if (!index)
        return 0;
    *out = PyLong_AsUnsignedLongLong(index);

    bool fits = *out <= most && !(*out == UINT64_MAX && PyErr_Occurred());

    if (!fits) {
        PyErr_Clear();
        PyErr_Format(PyExc_ValueError, "%S is not from 0 to %llu", index, (unsigned long long)most);
    }
    Py_DECREF(index);
    return fits;
}

int to_u64(PyObject *number, uint64_t *out)
{
    return to_unsigned(number, UINT64_MAX, out);
}

int to_size(PyObject *number, size_t *out)
{
    uint64_t value = 0;
    int fits = to_unsigned(number, PY_SSIZE_T_MAX, &value);

    *out = (size_t)value;
    return fits;
}

int to_u32(PyObject *number, uint32_t *out)
{
    uint64_t value = 0;
    int fits = to_unsigned(number, UINT32_MAX, &value);

    *out = (uint32_t)value;
    return fits;
}

int to_int(PyObject *number, int *out)
{
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(number, &overflow);

    if (overflow || value < INT_MIN || value > INT_MAX)
        PyErr_Format(PyExc_ValueError, "%S does not fit in 32 bits", number);
    *out = (int)value;
    return !PyErr_Occurred();
}

int to_microseconds(PyObject *seconds, uint64_t *out)
{
    double time = seconds == Py_None ? INFINITY : PyFloat_AsDouble(seconds) * 1e6;

    if (time < 0 && PyErr_Occurred())
        return 0;
    if (isnan(time))
        return raise_error(PyExc_ValueError, "a time in seconds is NaN") != NULL;
    /* As in asyncio, a deadline that has passed is no mistake. */
    *out = time <= 0 ? 0 : time < 0x1p63 ? (uint64_t)ceil(time) : NO_TIMEOUT;
    return 1;
}

PyObject *dict_of(const void *record, const struct field *fields, size_t count)
{
    PyObject *dict = PyDict_New();

    for (size_t i = 0; dict && i < count; i++) {
        uint64_t value;

        memcpy(&value, (const char *)record + fields[i].offset, sizeof value);

        PyObject *number = PyLong_FromUnsignedLongLong(value);

        if (!number || PyDict_SetItemString(dict, fields[i].name, number))
            Py_CLEAR(dict);
        Py_XDECREF(number);
    }
    return dict;
}
