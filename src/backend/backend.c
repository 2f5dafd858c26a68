/* The error message for a back end's result. Any thread. */
#include "backend/backend.h"

int evg_fail_backend(struct why *why, const struct be_device *dev, const char *what,
                     struct be_result result)
{
    if (!result.code)
        return evg_fail(why, result.status, "%s: %s: %s", dev->name, what,
                        evgpu_strerror(result.status));
    return evg_fail(why, result.status, "%s: %s: %s (%d)", dev->name, what,
                    dev->backend->code_name(result.code), result.code);
}
