/* Reading and writing sized structs. Any thread. */
#include "base/sized.h"

#include <string.h>

#define LARGEST_STRUCT 4096 /* a size field above this is taken for a mistake */

bool evg_all_zero(const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (((const char *)bytes)[i])
            return false;
    return true;
}

int evg_read_sized(void *to, size_t size, const void *from, const char *name, struct why *why)
{
    uint32_t given;

    memset(to, 0, size);
    if (!from)
        return 0;
    memcpy(&given, from, sizeof given);
    if (!given || given % sizeof given || given > LARGEST_STRUCT)
        return evg_fail(why, EVGPU_EINVAL, "%s has a size of %u; set it to the struct's sizeof",
                        name, given);
    if (given > size && !evg_all_zero((const char *)from + size, given - size))
        return evg_fail(why, EVGPU_EINVAL,
                        "%s has a size of %u and sets an unknown field; evgpu " PACKAGE_VERSION
                        " knows its first %zu bytes",
                        name, given, size);
    memcpy(to, from, min_u64(given, size));
    return 0;
}

int evg_write_sized(void *to, const void *from, size_t size, const char *name, struct why *why)
{
    uint32_t given;

    if (!to)
        return evg_fail(why, EVGPU_EINVAL, "stats is NULL");
    memcpy(&given, to, sizeof given);
    if (!given || given % sizeof(uint64_t) || given > LARGEST_STRUCT)
        return evg_fail(why, EVGPU_EINVAL, "%s has a size of %u; set it to the struct's sizeof",
                        name, given);
    memset(to, 0, given);
    memcpy(to, from, min_u64(given, size));
    memcpy(to, &given, sizeof given);
    return 0;
}
