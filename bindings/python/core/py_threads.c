/* How evgpu's threads enter Python, and how they are kept out of it at exit. */
#include "core.h"

#include <stdatomic.h>
#include <unistd.h>

#define GRACE_MS 500

/* glibc runs these before it clears the thread's keys, and Python finds a thread's state by one. */
int __cxa_thread_atexit_impl(void (*function)(void *), void *arg, void *library);
extern void *__dso_handle;

/* A thread adds to entering and then loads exiting; threads_at_exit() stores exiting and then loads
 * entering. So none is still making its state when the interpreter is torn down. */
static atomic_bool exiting;
static atomic_uint entering;
static struct visit *visits; /* under the GIL */
unsigned fork_count;

bool python_enter(struct visit *visit)
{
    atomic_fetch_add(&entering, 1);

    bool welcome = !atomic_load(&exiting);

    if (welcome) {
        visit->state = PyGILState_Ensure();
        visit->thread = PyThread_get_thread_ident();
        visit->next = visits;
        visits = visit;
    }
    atomic_fetch_sub(&entering, 1);
    return welcome;
}

void python_leave(struct visit *visit)
{
    struct visit **link = &visits;

    while (*link && *link != visit)
        link = &(*link)->next;
    if (*link)
        *link = visit->next;
    PyGILState_Release(visit->state);
}

static void forget_thread(void *unused)
{
    struct visit visit;

    (void)unused;
    if (!python_enter(&visit))
        return;
    PyGILState_Release(PyGILState_LOCKED);
    python_leave(&visit);
}

void python_keep_thread(const sigset_t *signals)
{
    static _Thread_local bool kept;

    if (!kept && __cxa_thread_atexit_impl(forget_thread, NULL, &__dso_handle) == 0) {
        kept = true;
        PyGILState_Ensure();
        pthread_sigmask(SIG_SETMASK, signals, NULL);
    }
}

static void await_visits(void)
{
    for (int ms = 0; atomic_load(&entering) || (visits && ms < GRACE_MS); ms++) {
        PyThreadState *saved = PyEval_SaveThread();

        usleep(1000);
        PyEval_RestoreThread(saved);
    }
}

/* Python ends a thread that asks for the GIL during its teardown, and inside a C++ library that
 * aborts the process. So a function gets time to return, and is then interrupted. */
PyObject *threads_at_exit(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    atomic_store(&exiting, true);
    await_visits();
    for (struct visit *visit = visits; visit; visit = visit->next)
        PyThreadState_SetAsyncExc(visit->thread, PyExc_SystemExit);
    await_visits();
    return NEW_NONE();
}

PyObject *threads_after_fork(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    atomic_store(&entering, 0);
    visits = NULL;
    fork_count++;
    return NEW_NONE();
}
