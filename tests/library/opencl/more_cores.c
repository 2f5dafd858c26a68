/* Preloaded, this tells Intel's CPU runtime that the machine has at least nine cores. That runtime
 * runs one kernel fewer at a time than it sees cores and has no setting for more, and each shut
 * gate holds a kernel. Everything else in the process is told the truth. */
#include "config.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

enum { CORES = 9 };

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static bool in_runtime(void *caller)
{
    Dl_info place;

    return dladdr(caller, &place) &&
           (strstr(place.dli_fname, "/libtbb") || strstr(place.dli_fname, "/libintelocl"));
}

long sysconf(int name)
{
    long value = REAL(sysconf)(name);
    bool of_cores = name == _SC_NPROCESSORS_ONLN || name == _SC_NPROCESSORS_CONF;

    return of_cores && value < CORES && in_runtime(__builtin_return_address(0)) ? CORES : value;
}

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set)
{
    int result = REAL(sched_getaffinity)(pid, size, set);

    if (result == 0 && in_runtime(__builtin_return_address(0)))
        for (size_t core = 0; core < CORES; core++)
            CPU_SET_S(core, size, set);
    return result;
}
