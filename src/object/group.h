/* A group is a set of a partitioned buffer's parts, which a step can read at a cost that does not
 * grow with their number.
 *
 * The step has a use of the group's own, empty buffer. It has uses of only those members that are
 * unsettled: being written, spoiled or stale. The others have nothing for it to wait for or to
 * check. A later write to any member finds that step by way of the part's list of members. */
#ifndef EVG_GROUP_H
#define EVG_GROUP_H

#include "object/buffer.h"

struct group {
    struct evgpu_buf *buf; /* the empty buffer that stands for the group */
    struct evgpu_buf *of;  /* the partitioned buffer; the group holds a reference */
    struct tree members;   /* keyed by part number plus 1 */
    struct list unsettled; /* all unsettled members, and perhaps some that have settled */
    struct list leavers;   /* removed members that unfinished steps may read, oldest first */
};

struct member {
    struct tree_node node;
    struct group *group;
    struct list link;              /* in the group's unsettled or leavers, or in no list */
    struct member *next, **anchor; /* in the part's list of members */
    uint64_t written_by;           /* the serial number of the last chain that was to write it */
    uint64_t last_reader; /* serial of the last chain that may read it; NEVER until it leaves */
    uint32_t part;
};

/* Makes buf, which is new and empty, a group. False if there is no memory. */
bool evg_group_open(struct evgpu_buf *buf, struct evgpu_buf *of);
/* Frees it, and returns the buffer that it held. */
struct evgpu_buf *evg_group_close(struct group *group);
/* False if there is no memory, and then it has changed nothing. */
bool evg_group_add(struct group *group, struct part_range range);
void evg_group_remove(struct group *group, struct part_range range);
/* Frees the leavers that only chains older than oldest_reader could read. */
void evg_group_forget_leavers(struct group *group, uint64_t oldest_reader);
/* Calls visit for each member's part. Stops and returns true if a call does. */
bool evg_group_visit(const struct group *group, bool (*visit)(uint32_t part, void *arg), void *arg);

/* The chain that is being submitted, and will have this serial number, writes the part. */
void evg_part_unsettle(const struct evgpu_buf *buf, uint32_t part, uint64_t serial);
/* Drops from the unsettled list the members that are settled for the chain with this serial number.
 * Returns how many are left. */
size_t evg_group_sift(struct group *group, uint64_t serial);

/* The first of the part's members and leavers, or NULL. part may be WHOLE. */
static inline struct member *members_of(const struct evgpu_buf *buf, uint32_t part)
{
    return part != WHOLE && buf->parts->members ? buf->parts->members[part] : NULL;
}

static inline struct member *member_at(const struct list *link)
{
    return CONTAINER_OF(link, struct member, link);
}

#endif
