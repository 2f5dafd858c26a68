/* Takes small pageable copies through staging slots. */
#include "steps/slots.h"

#include <string.h>

static int pageable_side(const struct step *step)
{
    return step->role == ROLE_UPLOAD;
}

bool evg_take_slots(struct step *step)
{
    struct be_command *copy = &step->task.command;
    struct staging *staging = &step->dev->pacer.staging;
    int side = pageable_side(step);
    struct be_arg slots = {.slab = &staging->slab, .size = copy->where[side].size};

    if (!evg_staging_take(staging, slots.size, &slots.offset))
        return false;
    copy->where[2] = copy->where[side];
    copy->args[2] = copy->args[side];
    copy->where[side] = slots;
    copy->args[side] = be_address(&slots);
    step->task.gather = step->begins_on_host;
    return true;
}

void evg_give_back_slots(struct step *step)
{
    const struct be_command *copy = &step->task.command;
    const struct be_arg *slots = &copy->where[pageable_side(step)];

    if (step->role == ROLE_DOWNLOAD && !step->task.result)
        memcpy(copy->args[2], copy->args[0], slots->size);
    evg_staging_give_back(&step->dev->pacer.staging, slots->size, slots->offset);
}
