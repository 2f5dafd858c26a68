/* The order of steps: recording each one's uses, and finding what it has to wait for. */
#ifndef EVG_ORDER_H
#define EVG_ORDER_H

#include "sched/chain.h"

/* The steps that one step has to wait for on the device: the latest on each stream. */
struct predecessors {
    uint32_t count;
    struct step *steps[MAX_WAITS];
    struct step *beyond_uploads; /* NULL, or any predecessor that lacks after_uploads */
};

static inline void predecessors_init(struct predecessors *predecessors)
{
    predecessors->count = 0;
    predecessors->beyond_uploads = NULL;
}

void evg_uses_link(struct step *step);
void evg_uses_unlink(struct step *step);
/* After done: lets go of a turn's worth of held uses, and returns whether that was all. */
bool evg_uses_release_held(struct evgpu_chain *chain);
/* Whether an unfinished step has declared the part, or has it through a group. */
bool evg_part_in_use(const struct evgpu_buf *buf, uint32_t part);
/* The serial number of the oldest chain that has yet to end its read of the group, or NEVER. */
uint64_t evg_oldest_user(const struct evgpu_buf *group);
/* Returns a predecessor that the step has to wait for on the host, or NULL if it can start. In that
 * case predecessors has the steps that its stream must wait for. If predecessors is NULL, every
 * unfinished predecessor is a blocker.
 *
 * The search resumes at task.first_use, where it last found a blocker, so that a step with many
 * uses is not rescanned for each. A resumed search skips the earlier uses, so after it returns NULL
 * this has to be called again. */
struct step *evg_find_blocker(struct step *step, struct predecessors *predecessors);

#endif
