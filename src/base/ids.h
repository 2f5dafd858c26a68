/* Ids of pending work: an index into a table, and a generation that makes stale ones harmless.
 * Loop only. */
#ifndef EVG_IDS_H
#define EVG_IDS_H

#include "base/base.h"

struct id_slot {
    void *owner; /* NULL while the entry is free */
    uint32_t generation;
    uint32_t next_free; /* encoded like first_free */
};

struct ids {
    struct id_slot *slots;
    uint32_t count, capacity;
    uint32_t first_free; /* a free entry's index plus one; 0 if there is none */
};

/* Adds one free entry to a table that has none. False if there is no memory. */
bool evg_ids_grow(struct ids *ids);
/* The owner of a pending id; NULL for any other number. */
void *evg_ids_find(const struct ids *ids, evgpu_id id);
void evg_ids_free(struct ids *ids);

/* The index is the id's low 32 bits. 0 if there is no memory. */
static inline evgpu_id ids_take(struct ids *ids, void *owner)
{
    if (UNLIKELY(!ids->first_free) && !evg_ids_grow(ids))
        return 0;

    uint32_t index = ids->first_free - 1;
    struct id_slot *slot = &ids->slots[index];

    ids->first_free = slot->next_free;
    slot->owner = owner;
    return (evgpu_id)((uint64_t)++slot->generation << 32 | index);
}

static inline void ids_give_back(struct ids *ids, uint32_t index)
{
    struct id_slot *slot = &ids->slots[index];

    INVARIANT(index < ids->count && slot->owner);
    slot->owner = NULL;
    if (UNLIKELY(slot->generation == INT32_MAX))
        return; /* never reuse this entry: its next id would repeat an old one */
    slot->next_free = ids->first_free;
    ids->first_free = index + 1;
}

#endif
