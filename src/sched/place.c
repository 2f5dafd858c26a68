/* Chooses a step's stream. The aim is that a slow kernel holds up as little as can be. */
#include "sched/chain.h"

/* A stream that stands still counts as one step fuller for each of these. */
#define STALL_UNIT MILLISECOND

static uint64_t stall_of(const struct evgpu_stream *stream)
{
    return stream_load(stream) ? (handle_now(stream->dev->gpu) - stream->moved_at) / STALL_UNIT : 0;
}

/* Quick steps cost nothing, so a run of them stays with one thread. */
static uint64_t cost_of(const struct evgpu_stream *stream)
{
    return stream->heavy + stall_of(stream);
}

static struct evgpu_stream *least_loaded(const struct evgpu_device *dev, uint64_t *least)
{
    struct evgpu_stream *best = NULL;

    *least = UINT64_MAX;
    for (uint32_t i = 0; i < dev->lent_count && *least; i++) {
        uint64_t cost = stream_full(dev->lent[i]) ? UINT64_MAX : cost_of(dev->lent[i]);

        if (cost < *least) {
            best = dev->lent[i];
            *least = cost;
        }
    }
    return best;
}

/* The lent stream that a predecessor is on, or else one that is waiting for that stream already. */
static struct evgpu_stream *stream_beside(const struct evgpu_device *dev,
                                          const struct predecessors *predecessors)
{
    struct evgpu_stream *waiting = NULL;

    for (uint32_t i = 0; i < predecessors->count; i++) {
        const struct evgpu_stream *other = predecessors->steps[i]->stream;

        if (other->head && other->head->lent)
            return other->head;
        for (uint32_t n = 0; other->head && n < dev->lent_count; n++)
            if (dev->lent[n]->waited[other->index] > other->retired)
                waiting = dev->lent[n];
    }
    return waiting;
}

/* Whether some lent stream would still move if every predecessor hung. */
static bool leaves_one_free(const struct evgpu_stream *chosen,
                            const struct predecessors *predecessors)
{
    for (uint32_t n = 0; n < chosen->dev->lent_count; n++) {
        const struct evgpu_stream *stream = chosen->dev->lent[n];
        bool untied = stream != chosen && stream->tied_until <= stream->retired;

        for (uint32_t i = 0; i < predecessors->count; i++)
            untied &= predecessors->steps[i]->stream->head != stream;
        if (untied)
            return true;
    }
    return false;
}

/* It goes where it would have to wait anyway. It may tie that stream to another's kernel, but not
 * if one slow kernel could then stop them all. */
static struct evgpu_stream *place_compute(const struct step *step,
                                          const struct predecessors *predecessors,
                                          struct step **blocker)
{
    uint64_t cost;
    struct evgpu_stream *stream = stream_beside(step->dev, predecessors);

    if (!stream)
        stream = least_loaded(step->dev, &cost);
    for (uint32_t i = 0; stream && i < predecessors->count; i++) {
        struct step *earlier = predecessors->steps[i];
        const struct evgpu_stream *head = earlier->stream->head;

        if (head && head != stream && earlier->stream->heavy &&
            !leaves_one_free(stream, predecessors)) {
            *blocker = earlier;
            return NULL;
        }
    }
    return stream;
}

static bool is_newest(const struct step *step)
{
    return step->task.point == step->stream->handed;
}

/* A quick copy is not worth a change of threads, unless it would queue behind another's work. */
static struct evgpu_stream *place_quick_copy(const struct step *step,
                                             const struct predecessors *predecessors)
{
    uint64_t cost;

    if (predecessors->count == 0) {
        struct evgpu_stream *stream = least_loaded(step->dev, &cost);

        return cost == 0 ? stream : NULL;
    }

    const struct step *only = predecessors->steps[0];

    if (predecessors->count == 1 && only->stream->lent &&
        (is_newest(only) || cost_of(only->stream) == 0))
        return only->stream;
    return NULL;
}

/* A copy never waits for a kernel on a shared stream. It goes on a companion of that kernel's
 * stream, if nothing there waits for a later kernel; else it is held back. */
static struct evgpu_stream *
place_copy(const struct step *step, const struct predecessors *predecessors, struct step **blocker)
{
    struct evgpu_stream *head = NULL;
    struct step *kernel = NULL, *copy = NULL;

    for (uint32_t i = 0; i < predecessors->count; i++) {
        struct step *earlier = predecessors->steps[i];

        if (!earlier->stream->head)
            continue;
        *blocker = earlier;
        if ((head && head != earlier->stream->head) || (copy && earlier->stream != head))
            return NULL;
        head = earlier->stream->head;
        *(earlier->stream == head ? &kernel : &copy) = earlier;
    }
    if (!head)
        return step->dev->transfer[step->role];

    struct evgpu_stream *companion = copy ? copy->stream : head->companions[step->role];
    uint64_t needed = max_u64(kernel ? kernel->task.point : 0, head->retired);

    if (companion && (companion->waited[head->index] <= needed || (copy && is_newest(copy))))
        return companion;
    return NULL;
}

struct evgpu_stream *evg_place(const struct step *step, const struct predecessors *predecessors,
                               struct step **blocker)
{
    *blocker = NULL;
    if (step->asked)
        return step->stream;
    if (step->kind == STEP_DISCARD) {
        *blocker = predecessors->steps[0];
        return predecessors->count == 1 && is_newest(*blocker) ? (*blocker)->stream : NULL;
    }
    if (step->role == ROLE_COMPUTE)
        return place_compute(step, predecessors, blocker);

    struct evgpu_stream *stream = step_is_quick(step) ? place_quick_copy(step, predecessors) : NULL;

    return stream ? stream : place_copy(step, predecessors, blocker);
}
