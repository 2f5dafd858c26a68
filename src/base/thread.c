/* Starting a library thread. Any thread. */
#include "base/thread.h"

#include <signal.h>

void evg_affinity_get(struct affinity *affinity)
{
    affinity->known = sched_getaffinity(0, sizeof affinity->cores, &affinity->cores) == 0;
}

void evg_affinity_set(const struct affinity *affinity)
{
    if (affinity->known)
        (void)sched_setaffinity(0, sizeof affinity->cores, &affinity->cores);
}

/* Reads the calling thread's affinity into *own, and returns whether wanted differs from it. */
static bool differs(const struct affinity *wanted, struct affinity *own)
{
    evg_affinity_get(own);
    return wanted->known && own->known && !CPU_EQUAL(&wanted->cores, &own->cores);
}

void evg_affinity_swap(const struct affinity *wanted, struct affinity *before)
{
    before->known = differs(wanted, before);
    if (before->known)
        evg_affinity_set(wanted);
}

/* Fails if all those cores have since left the process's cpuset, or a sandbox forbids it. */
static int create_on(const cpu_set_t *cores, pthread_t *thread, void *(*run)(void *), void *arg)
{
    pthread_attr_t attributes;
    int error = pthread_getattr_default_np(&attributes);

    if (error)
        return error;
    error = pthread_attr_setaffinity_np(&attributes, sizeof *cores, cores);
    if (!error)
        error = pthread_create(thread, &attributes, run, arg);
    pthread_attr_destroy(&attributes);
    return error;
}

static int create(const struct affinity *affinity, pthread_t *thread, void *(*run)(void *),
                  void *arg)
{
    struct affinity own;

    if (differs(affinity, &own) && create_on(&affinity->cores, thread, run, arg) == 0)
        return 0;
    return pthread_create(thread, NULL, run, arg);
}

int evg_thread_start(pthread_t *thread, const char *name, const struct affinity *affinity,
                     void *(*run)(void *), void *arg)
{
    static const int own_faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked, before;

    /* Blocking a thread's own faults would only hide them from the program's crash handler. */
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(own_faults); i++)
        sigdelset(&blocked, own_faults[i]);

    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = create(affinity, thread, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        pthread_setname_np(*thread, name);
    return error;
}
