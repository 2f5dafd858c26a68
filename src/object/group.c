/* Keeps a group's members, and knows which of them are unsettled. Loop only. */
#include "object/group.h"

static struct member *member_of(const struct tree_node *node)
{
    return CONTAINER_OF(node, struct member, node);
}

static struct member *find(const struct group *group, uint32_t part)
{
    struct tree_node *node = evg_tree_floor(&group->members, (uint64_t)part + 1);

    return node && member_of(node)->part == part ? member_of(node) : NULL;
}

/* The member must have left the tree. */
static void destroy(struct member *member)
{
    *member->anchor = member->next;
    if (member->next)
        member->next->anchor = member->anchor;
    list_remove(&member->link);
    free(member);
}

static bool is_settled(const struct evgpu_buf *buf, uint32_t part)
{
    const struct history *history = buf_history(buf, part);

    return write_has_ended(history, history->writes) &&
           !(buf_mark(buf, part) & (MARK_SPOILED | MARK_STALE));
}

static void unsettle(struct member *member)
{
    if (list_empty(&member->link))
        list_append(&member->group->unsettled, &member->link);
}

bool evg_group_open(struct evgpu_buf *buf, struct evgpu_buf *of)
{
    struct parts *parts = of->parts;

    if (!parts->members)
        parts->members = (struct member **)calloc(parts->count + 1, sizeof(struct member *));
    buf->group = parts->members ? malloc(sizeof *buf->group) : NULL;
    if (!buf->group)
        return false;
    *buf->group = (struct group){.buf = buf, .of = of};
    list_init(&buf->group->unsettled);
    list_init(&buf->group->leavers);
    buf->flags |= BUF_GROUP;
    buf->data = NULL;
    buf->dev->gpu->group_count++;
    of->refs++;
    return true;
}

struct evgpu_buf *evg_group_close(struct group *group)
{
    struct evgpu_buf *of = group->of;

    for (struct tree_node *node; (node = evg_tree_first(&group->members));) {
        evg_tree_remove(&group->members, node);
        destroy(member_of(node));
    }
    evg_group_forget_leavers(group, NEVER);
    of->dev->gpu->group_count--;
    free(group);
    return of;
}

static void link_member(struct member *member)
{
    struct evgpu_buf *of = member->group->of;

    member->anchor = &of->parts->members[member->part];
    member->next = *member->anchor;
    if (member->next)
        member->next->anchor = &member->next;
    *member->anchor = member;
    evg_tree_add(&member->group->members, &member->node, (uint64_t)member->part + 1);
    if (!is_settled(of, member->part))
        unsettle(member);
}

bool evg_group_add(struct group *group, struct part_range range)
{
    struct list joining;
    bool enough = true;

    list_init(&joining);
    for (uint32_t part = range.first; part < range.first + range.count && enough; part++) {
        if (find(group, part))
            continue;

        struct member *member = malloc(sizeof *member);

        enough = member;
        if (!member)
            break;
        *member = (struct member){.group = group, .last_reader = NEVER, .part = part};
        list_append(&joining, &member->link);
    }
    for (struct list *link; (link = list_shift(&joining));) {
        if (enough)
            link_member(member_at(link));
        else
            free(member_at(link));
    }
    return enough;
}

void evg_group_remove(struct group *group, struct part_range range)
{
    for (struct tree_node *node;
         (node = evg_tree_floor(&group->members, (uint64_t)range.first + range.count)) &&
         member_of(node)->part >= range.first;) {
        struct member *member = member_of(node);

        evg_tree_remove(&group->members, node);
        member->last_reader = group->of->dev->gpu->schedule.serial;
        list_remove(&member->link);
        list_append(&group->leavers, &member->link);
    }
}

void evg_group_forget_leavers(struct group *group, uint64_t oldest_reader)
{
    LIST_EACH (link, &group->leavers) {
        if (member_at(link)->last_reader >= oldest_reader)
            break;
        destroy(member_at(link));
    }
}

struct visit {
    bool (*visit)(uint32_t part, void *arg);
    void *arg;
};

static bool visit_node(struct tree_node *node, void *arg)
{
    const struct visit *visit = arg;

    return visit->visit(member_of(node)->part, visit->arg);
}

bool evg_group_visit(const struct group *group, bool (*visit)(uint32_t part, void *arg), void *arg)
{
    return evg_tree_visit(&group->members, 1, UINT64_MAX, visit_node, &(struct visit){visit, arg});
}

void evg_part_unsettle(const struct evgpu_buf *buf, uint32_t part, uint64_t serial)
{
    for (struct member *member = members_of(buf, part); member; member = member->next) {
        member->written_by = serial;
        unsettle(member);
    }
}

static bool unsettle_node(struct tree_node *node, void *arg)
{
    (void)arg;
    unsettle(member_of(node));
    return false;
}

/* A write through an overlapping wrap does not unsettle members, so if the buffer has overlaps all
 * of them count as unsettled. */
size_t evg_group_sift(struct group *group, uint64_t serial)
{
    bool overlaps = group->of->flags & BUF_OVERLAPS;
    size_t count = 0;

    if (UNLIKELY(overlaps))
        evg_tree_visit(&group->members, 1, UINT64_MAX, unsettle_node, NULL);
    LIST_EACH (link, &group->unsettled) {
        const struct member *member = member_at(link);

        if (overlaps || member->written_by == serial || !is_settled(group->of, member->part))
            count++;
        else
            list_remove(link);
    }
    return count;
}
