/* A module's __device__ and __constant__ variables. Their bytes are those of its twin, and each
 * gets a device address when it is first asked for. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

struct variable {
    struct variable *next;
    uintptr_t address;
    void *bytes;
    size_t size;
    char before[]; /* its bytes when it was first asked for */
};

void variables_open(struct variables *variables, struct twin *twin)
{
    const struct evgpu_cpu_runtime *runtime = twin ? twin_runtime(twin) : NULL;

    *variables = (struct variables){.twin = twin};
    if (!runtime || !runtime->create)
        return;
    variables->instance = runtime->create();
    if (!variables->instance)
        undefined("no memory for a module's variables");
}

CUresult variables_find(struct variables *variables, const char *name, CUdeviceptr *address,
                        size_t *size)
{
    struct variable *variable = variables->first;
    size_t length = 0;

    if (!variables->twin)
        undefined("no twin has the module of the variable %s; see EVGPU_STANDIN_KERNELS", name);

    /* The driver knows one in a namespace only by its mangled name. */
    void *bytes = strchr(name, ':') ? NULL : twin_runtime(variables->twin)->variable(name, &length);

    if (!bytes)
        return CUDA_ERROR_NOT_FOUND;
    while (variable && variable->bytes != bytes)
        variable = variable->next;
    if (!variable) {
        variable = zeroed(sizeof *variable + length);
        *variable = (struct variable){variables->first, block_borrow(bytes, length), bytes, length};
        memcpy(variable->before, bytes, length);
        variables->first = variable;
    }
    if (address)
        *address = variable->address;
    if (size)
        *size = length;
    return CUDA_SUCCESS;
}

/* Leaves the initial values for the next load: first of what the host wrote, then the kernels. */
void variables_close(struct variables *variables, bool still_in_use)
{
    for (struct variable *variable = variables->first, *next; variable; variable = next) {
        next = variable->next;
        block_return(variable->address);
        if (!still_in_use && memcmp(variable->bytes, variable->before, variable->size) != 0)
            memcpy(variable->bytes, variable->before, variable->size);
        free(variable);
    }
    if (!variables->twin || still_in_use)
        return;
    if (variables->instance)
        twin_runtime(variables->twin)->destroy(variables->instance);
    twin_give_back(variables->twin);
}
