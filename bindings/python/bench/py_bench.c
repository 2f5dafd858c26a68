/* evgpu._bench: evgpu-bench's load generator and reports, with asyncio for its loop and a coroutine
 * for its work. Each hook calls the method of its name on evgpu.bench's Driver. The GIL is held. */
#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include "commands/commands.h"
#include "measure/program.h"
#include "peers/peer.h"
#include "reports/json.h"

#include <evgpu/evgpu.h>

enum { BUSY_REQUESTS = 64 };

static PyObject *driver;
static struct bench bench;

/* Driver.failed() ends the process. */
static PyObject *checked(PyObject *result)
{
    PyObject *type, *error, *traceback;

    if (result)
        return result;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    PyObject_CallMethod(driver, "failed", "O", error);
    fatal("cannot report an exception");
}

#define CALL(...) Py_DecRef(checked(PyObject_CallMethod(driver, __VA_ARGS__)))

/* ---- The loop ---- */

static void *loop_open(const struct trial *trial)
{
    CALL("load", "y", trial->work);
    return NULL;
}

static void *loop_add(void *native, struct watch *watch)
{
    (void)native;
    CALL("watch", "iN", watch->fd, PyLong_FromVoidPtr(watch));
    return watch;
}

static void loop_remove(void *watch)
{
    CALL("unwatch", "i", ((struct watch *)watch)->fd);
}

static void loop_turn(void *native)
{
    (void)native;
    CALL("run", NULL);
}

static void loop_break(void *native)
{
    (void)native;
    CALL("stop", NULL);
}

static void loop_close(void *native)
{
    (void)native;
    CALL("unload", NULL);
}

static const struct loop_ops asyncio_loop = {loop_open,  loop_add,   loop_remove, loop_turn,
                                             loop_break, loop_close, NULL};

/* ---- The work ---- */

static void *work_open(const struct bench *given)
{
    const struct trial *trial = given->trial;
    PyObject *args = checked(PyList_New(trial->work_arg_count));

    bench = *given;
    for (unsigned i = 0; i < trial->work_arg_count; i++)
        PyList_SetItem(args, i, checked(PyUnicode_DecodeFSDefault(trial->work_args[i])));
    CALL("open", "sIN", trial->device, trial->wait, args);
    return NULL;
}

/* The deadline is on time.monotonic()'s clock, or 0. */
static void work_submit(void *self, struct job *job)
{
    unsigned us = job->started ? bench.trial->deadline_us : 0;

    (void)self;
    CALL("submit", "Nd", PyLong_FromVoidPtr(job), us ? (double)job->started / 1e9 + us / 1e6 : 0.0);
}

static void work_close(void *self)
{
    (void)self;
    bench.figures[SUBMIT_US] = NAN; /* submitting only makes a task */
    CALL("close", NULL);
}

static const struct peer_ops coroutine_peer = {NULL, work_open, work_submit, NULL, work_close};

/* ---- The program ---- */

static void help(void)
{
    CALL("help", "s", options_help);
}

static const char *version(void)
{
    static char text[32];

    snprintf(text, sizeof text, "%d.%d.%d", EVGPU_VERSION_MAJOR, EVGPU_VERSION_MINOR,
             EVGPU_VERSION_PATCH);
    return text;
}

static const struct peer_ops *ops(const struct trial *trial)
{
    return trial->peer->ops;
}

static pid_t fork_interpreter(void)
{
    pid_t child;

    PyOS_BeforeFork();
    child = fork();
    if (child == 0)
        PyOS_AfterFork_Child();
    else
        PyOS_AfterFork_Parent();
    return child;
}

static void identify(const struct trial *trial, double *figures)
{
    uint64_t start = now_ns();
    PyObject *found = checked(PyObject_CallMethod(driver, "identify", "y", trial->device));
    struct device_info info = {.start_seconds = (double)(now_ns() - start) / 1e9};
    const char *name, *description;

    (void)figures;
    if (!PyArg_ParseTuple(found, "ss", &name, &description))
        checked(NULL);
    snprintf(info.name, sizeof info.name, "%s", name);
    snprintf(info.description, sizeof info.description, "%s", description);
    info.stand_in = !strncmp(description, "stand-in", strlen("stand-in"));
    trial_found(&info);
    Py_DecRef(found);
}

/* A coroutine does not say how it is batched. */
static void probe(const struct trial *trial, double *figures)
{
    (void)trial;
    figures[CHAINS] = BUSY_REQUESTS;
}

const struct program program = {
    .name = "python -m evgpu.bench",
    .version = version,
    .help = help,
    .peers = &(const struct peer){.name = "evgpu", .ops = &coroutine_peer},
    .peer_count = 1,
    .ops = ops,
    .loop = &asyncio_loop,
    .fork = fork_interpreter,
    .identify = identify,
    .probe = probe,
};

/* ---- JSON, as Python's objects ---- */

static json_t *value_of(PyObject *object)
{
    if (!object)
        fatal("out of memory");
    return (json_t *)object;
}

json_t *report_text(const char *text)
{
    return value_of(text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace")
                         : Py_NewRef(Py_None));
}

json_t *report_number(double number)
{
    if (!isfinite(number))
        return report_text(NULL);
    return value_of(number == floor(number) ? PyLong_FromDouble(number)
                                            : PyFloat_FromDouble(number));
}

json_t *report_flag(bool flag)
{
    return value_of(PyBool_FromLong(flag));
}

json_t *report_list(void)
{
    return value_of(PyList_New(0));
}

json_t *report_empty_object(void)
{
    return value_of(PyDict_New());
}

void report_append(json_t *list, json_t *value)
{
    if (PyList_Append((PyObject *)list, (PyObject *)value))
        fatal("out of memory");
    Py_DecRef((PyObject *)value);
}

void report_set(json_t *object, const char *key, json_t *value)
{
    if (PyDict_SetItemString((PyObject *)object, key, (PyObject *)value))
        fatal("out of memory");
    Py_DecRef((PyObject *)value);
}

bool report_dump(json_t *value, FILE *file)
{
    PyObject *text = (PyObject *)value_of(PyObject_CallMethod(driver, "dump", "N", value));
    bool written = fputs(PyBytes_AsString(text), file) != EOF;

    Py_DecRef(text);
    return written;
}

/* ---- The module ---- */

static PyObject *py_main(PyObject *module, PyObject *args)
{
    PyObject *words;
    char **argv;
    int argc, status;

    (void)module;
    if (!PyArg_ParseTuple(args, "OO!", &driver, &PyList_Type, &words))
        return NULL;
    argc = (int)PyList_Size(words);
    argv = must_calloc((size_t)argc + 1, sizeof *argv);
    for (int i = 0; i < argc; i++)
        argv[i] = PyBytes_AsString(PyList_GetItem(words, i));
    status = PyErr_Occurred() ? -1 : command_main(argc, argv);
    free(argv);
    return status < 0 ? NULL : PyLong_FromLong(status);
}

static PyObject *py_readable(PyObject *module, PyObject *address)
{
    struct watch *watch = PyLong_AsVoidPtr(address);

    (void)module;
    watch->fn(watch->arg);
    return Py_NewRef(Py_None);
}

static PyObject *py_ended(PyObject *module, PyObject *args)
{
    PyObject *address;
    struct job *job;
    int served;

    (void)module;
    if (!PyArg_ParseTuple(args, "Op", &address, &served))
        return NULL;
    job = PyLong_AsVoidPtr(address);
    job->done(job, served);
    return Py_NewRef(Py_None);
}

static PyObject *py_fail(PyObject *module, PyObject *why)
{
    const char *text = PyBytes_AsString(why);

    (void)module;
    if (!text)
        return NULL;
    trial_fail("%s", text);
}

PyMODINIT_FUNC PyInit__bench(void)
{
    static PyMethodDef methods[] = {{"main", py_main, METH_VARARGS, NULL},
                                    {"readable", py_readable, METH_O, NULL},
                                    {"ended", py_ended, METH_VARARGS, NULL},
                                    {"fail", py_fail, METH_O, NULL},
                                    {0}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "evgpu._bench", .m_size = -1,
                                 .m_methods = methods};

    return PyModule_Create(&module);
}
