/* When a chain is submitted, each step that reads a group gets a use of the partitioned buffer, and
 * one of each member that is unsettled. From there on those are ordered, checked and cleared like
 * any others. */
#include "steps/group_reads.h"

#include "object/group.h"
#include "sched/order.h"
#include "steps/args.h"

static struct group *group_of(const struct use *use)
{
    return use->buf->flags & BUF_GROUP ? use->buf->group : NULL;
}

/* How many uses the step needs. Consecutive groups of one buffer need only one use of that
 * buffer. */
static size_t count_uses(const struct step *step, uint64_t serial)
{
    const struct evgpu_buf *held = NULL;
    size_t count = step->task.access_count;

    for (uint32_t i = 0; i < step->task.access_count; i++) {
        struct group *group = group_of(&uses_of(step)[i]);

        if (!group)
            continue;
        count += (group->of != held) + evg_group_sift(group, serial);
        held = group->of;
        evg_group_forget_leavers(group, evg_oldest_user(group->buf));
    }
    return count;
}

static void add_uses(struct step *step, struct access *room, size_t count)
{
    const struct access *accesses = step->task.accesses;
    const struct use *uses = uses_of(step);
    const struct evgpu_buf *held = NULL;
    uint32_t before = step->task.access_count, number = 0;

    step->task.accesses = room;
    step->task.access_count = count & MAX_ACCESSES;
    for (uint32_t i = 0; i < before; i++) {
        const struct group *group = group_of(&uses[i]);

        room[number] = accesses[i];
        uses_of(step)[number++] = uses[i];
        if (!group)
            continue;
        if (!held || group->of != held)
            step_set_use(step, number++, group->of, WHOLE, ACCESS_IMPLIED);
        held = group->of;
        LIST_EACH (link, &group->unsettled) {
            step_set_use(step, number++, group->of, member_at(link)->part, ACCESS_READ);
        }
    }
}

static void expand(struct step *step, uint64_t serial)
{
    struct evgpu_chain *chain = chain_of(step);
    size_t count = count_uses(step, serial);

    if (count == step->task.access_count)
        return;
    if (count > MAX_USES) {
        chain->mistake = EVGPU_EINVAL;
        evg_step_explain(step, "its groups have too many parts that are being written");
        return;
    }

    struct access *room = chain_alloc(chain, count * (sizeof(struct access) + sizeof(struct use)));

    if (room)
        add_uses(step, room, count);
}

void evg_expand_groups(struct evgpu_chain *chain)
{
    uint64_t serial = chain->dev->gpu->schedule.serial + 1;

    for (struct step *step = chain->oldest; step && !chain->mistake; step = step->next) {
        expand(step, serial);
        for (const struct use *use = uses_of(step); use < uses_of(step) + step->task.access_count;
             use++)
            if (use->writes)
                evg_part_unsettle(use->buf, use->part, serial);
    }
}
