/* The arguments of a launch, as the CUDA driver takes them. */
#ifndef EVG_CUDA_PARAMS_H
#define EVG_CUDA_PARAMS_H

#include "backend/backend.h"

/* The driver wants the address of each parameter, and a buffer's parameter is an address. Fills
 * params, and returns it, or NULL if there are none. */
static inline void **cuda_params(const struct be_command *command, void *params[BE_MAX_ARGS])
{
    for (uint16_t i = 0; i < command->count; i++)
        params[i] = command->where[i].slab ? (void *)&command->args[i] : command->args[i];
    return command->count ? params : NULL;
}

#endif
