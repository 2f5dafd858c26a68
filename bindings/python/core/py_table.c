/* Reads the spans of a copy and the extents of a transfer: tables of sizes, often of thousands of
 * rows, which are read on the loop. */
#include "core.h"

/* A cell of 4 or 8 bytes that is no size comes back above PY_SSIZE_T_MAX. */
static size_t cell_at(const Py_buffer *view, size_t row, size_t column)
{
    const char *at = (const char *)view->buf + (Py_ssize_t)row * view->strides[0] +
                     (Py_ssize_t)column * view->strides[1];
    int32_t narrow;
    int64_t wide;

    if (view->itemsize == sizeof wide) {
        memcpy(&wide, at, sizeof wide);
        return (size_t)wide;
    }
    memcpy(&narrow, at, sizeof narrow);
    return (size_t)narrow;
}

/* NULL, with no exception, for anything but a sound array of native integers. */
static size_t *from_array(PyObject *given, size_t columns, size_t *rows)
{
    Py_buffer view;
    size_t *table = NULL, all = 0;

    if (!PyObject_CheckBuffer(given) || PyObject_GetBuffer(given, &view, PyBUF_RECORDS_RO)) {
        PyErr_Clear();
        return NULL;
    }
    if (view.ndim == 2 && (size_t)view.shape[1] == columns && view.strides && view.format &&
        strlen(view.format) == 1 && strchr("iIlLqQ", *view.format)) {
        *rows = (size_t)view.shape[0];
        table = PyMem_Calloc(*rows, columns * sizeof *table);
    }
    for (size_t row = 0; table && row < *rows; row++)
        for (size_t column = 0; column < columns; column++)
            all |= table[row * columns + column] = cell_at(&view, row, column);
    PyBuffer_Release(&view);
    if (all <= PY_SSIZE_T_MAX)
        return table;
    PyMem_Free(table);
    return NULL;
}

static bool read_row(PyObject *given, const char *noun, size_t columns, size_t *out)
{
    PyObject *row = PySequence_Tuple(given);
    bool ok = row && ((size_t)PyTuple_Size(row) == columns ||
                      PyErr_Format(PyExc_TypeError, "%s has %zu numbers, not %zd", noun, columns,
                                   PyTuple_Size(row)));

    for (size_t i = 0; ok && i < columns; i++)
        ok = to_size(PyTuple_GetItem(row, (Py_ssize_t)i), &out[i]);
    Py_XDECREF(row);
    return ok;
}

void *take_table(PyObject *given, const char *noun, size_t columns, size_t *rows)
{
    size_t *table = from_array(given, columns, rows);
    PyObject *list = table ? NULL : PySequence_Tuple(given);

    if (!list)
        return table;
    *rows = (size_t)PyTuple_Size(list);
    table = PyMem_Calloc(*rows, columns * sizeof *table);
    if (!table)
        PyErr_NoMemory();
    for (size_t i = 0; table && i < *rows; i++) {
        if (!read_row(PyTuple_GetItem(list, (Py_ssize_t)i), noun, columns, &table[i * columns])) {
            PyMem_Free(table);
            table = NULL;
        }
    }
    Py_DECREF(list);
    return table;
}

bool check_within(const struct evgpu_arg *array, const char *name, size_t offset, size_t size)
{
    return (offset <= array->size && size <= array->size - offset) ||
           PyErr_Format(PyExc_ValueError, "%zu bytes at offset %zu leave the %s, which has %zu",
                        size, offset, name, array->size);
}
