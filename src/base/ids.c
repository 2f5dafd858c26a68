/* Growing and searching the table of ids. Loop only. */
#include "base/ids.h"

#include <stdlib.h>

bool evg_ids_grow(struct ids *ids)
{
    INVARIANT(!ids->first_free);
    if (ids->count == ids->capacity) {
        uint32_t capacity = ids->capacity ? ids->capacity * 2 : 512;
        struct id_slot *slots = capacity ? realloc(ids->slots, capacity * sizeof *slots) : NULL;

        if (!slots)
            return false;
        ids->slots = slots;
        ids->capacity = capacity;
    }
    ids->slots[ids->count] = (struct id_slot){0};
    ids->first_free = ++ids->count;
    return true;
}

void *evg_ids_find(const struct ids *ids, evgpu_id id)
{
    uint32_t index = (uint32_t)id;

    if (id <= 0 || index >= ids->count || ids->slots[index].generation != (uint64_t)id >> 32)
        return NULL;
    return ids->slots[index].owner;
}

void evg_ids_free(struct ids *ids)
{
    free(ids->slots);
    *ids = (struct ids){0};
}
