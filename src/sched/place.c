/* Chooses a step's stream. The aim is that a slow kernel holds up as little as can be. */
#include "sched/place.h"

/* A stream that stands still counts as one step fuller for each of these. */
#define STALL_UNIT MILLISECOND

static inline uint64_t stall_of(const struct evgpu_stream *stream)
{
    return stream_load(stream)
               ? (loop_now(device_loop(stream->dev)) - stream->moved_at) / STALL_UNIT
               : 0;
}

/* Quick steps cost nothing, so a run of them stays with one thread. */
static uint64_t cost_of(const struct evgpu_stream *stream)
{
    return stream->heavy + stall_of(stream);
}

/* NULL if none has room. */
static ALWAYS_INLINE struct evgpu_stream *least_loaded(const struct step *step, uint64_t *least)
{
    const struct device_streams *streams = &step->dev->streams;
    int priority = chain_priority(chain_of(step));
    struct evgpu_stream *best = NULL;

    *least = UINT64_MAX;
    for (uint32_t i = 0; i < streams->general_count && *least; i++) {
        struct evgpu_stream *stream = streams->general[i];
        uint64_t cost = stream_has_room(stream, priority) ? cost_of(stream) : UINT64_MAX;

        if (cost < *least) {
            best = stream;
            *least = cost;
        }
    }
    return best;
}

/* The general stream that a predecessor is on, or else one that waits for that stream already. */
static struct evgpu_stream *stream_beside(const struct device_streams *streams,
                                          const struct predecessors *predecessors,
                                          struct step **tie)
{
    struct evgpu_stream *waiting = NULL;

    for (uint32_t i = 0; i < predecessors->count; i++) {
        const struct evgpu_stream *other = predecessors->steps[i]->stream;

        if (other->head && other->head->general) {
            *tie = predecessors->steps[i];
            return other->head;
        }
        for (uint32_t n = 0; other->head && n < streams->general_count; n++) {
            if (streams->general[n]->waited[other->index] > other->retired) {
                waiting = streams->general[n];
                *tie = predecessors->steps[i];
            }
        }
    }
    return waiting;
}

/* Whether some general stream would still move if every predecessor hung. */
static bool leaves_one_free(const struct evgpu_stream *chosen,
                            const struct predecessors *predecessors)
{
    for (uint32_t n = 0; n < chosen->dev->streams.general_count; n++) {
        const struct evgpu_stream *stream = chosen->dev->streams.general[n];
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
    struct evgpu_stream *stream = stream_beside(&step->dev->streams, predecessors, blocker);

    if (!stream)
        stream = least_loaded(step, &cost);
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

/* A quick copy is not worth a change of threads, unless it would queue behind slow work. */
static struct evgpu_stream *place_quick_copy(const struct step *step,
                                             const struct predecessors *predecessors,
                                             struct step **tie)
{
    struct evgpu_stream *const *transfer = step->dev->streams.transfer;
    uint64_t cost;

    if (predecessors->count == 0) {
        struct evgpu_stream *stream = least_loaded(step, &cost);

        /* In line it would wait for kernels, which may be slow. */
        if (cost == 0 && line_lets_pass(stream_line(stream), chain_of(step)->ticket.rank))
            return stream;
        return transfer[step->role]->heavy && !stream_load(transfer[!step->role])
                   ? transfer[!step->role]
                   : NULL;
    }

    struct step *only = predecessors->steps[0];

    if (predecessors->count > 1 || !only->stream->general ||
        (!is_newest(only) && cost_of(only->stream) != 0))
        return NULL;
    *tie = only;
    return only->stream;
}

/* The shared companion can change families once it waits for no kernel of its present one. */
static bool can_join(struct evgpu_stream *companion, struct evgpu_stream *head)
{
    if (companion->waited[companion->head->index] <= companion->head->retired)
        companion->head = head;
    return companion->head == head;
}

/* A copy never waits for a kernel on a transfer stream. It goes on a companion of that kernel's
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
        return step->dev->streams.transfer[step->role];

    struct evgpu_stream *companion = copy ? copy->stream : head->companions[step->role];
    uint64_t needed = max_u64(kernel ? kernel->task.point : 0, head->retired);

    if (companion && can_join(companion, head) &&
        (companion->waited[head->index] <= needed || (copy && is_newest(copy))))
        return companion;
    return NULL;
}

struct evgpu_stream *evg_idle_stream_for(const struct step *step)
{
    struct evgpu_stream *stream;
    uint64_t cost;

    if (step->role == ROLE_COMPUTE)
        stream = least_loaded(step, &cost);
    else
        stream = step->dev->streams.transfer[step->role];
    return stream && !stream_load(stream) && !stream->heavy ? stream : NULL;
}

/* The urgent stream waits for no other, so that ordinary work can never hold it up. While it is
 * busy, an urgent chain may start on an idle stream instead, and stay there while it is the last.
 */
static struct evgpu_stream *place_urgent(const struct step *step,
                                         const struct predecessors *predecessors,
                                         struct step **blocker)
{
    struct evgpu_stream *urgent = step->dev->streams.urgent, *idle = NULL;

    for (uint32_t i = 0; i < predecessors->count; i++) {
        struct step *earlier = predecessors->steps[i];

        if (earlier->stream == urgent)
            continue;
        *blocker = earlier;
        return predecessors->count == 1 && step->role == ROLE_COMPUTE && earlier->stream->general &&
                       is_newest(earlier)
                   ? earlier->stream
                   : NULL;
    }
    if (!predecessors->count && stream_load(urgent))
        idle = evg_idle_stream_for(step);
    return idle ? idle : urgent;
}

struct evgpu_stream *evg_place(const struct step *step, const struct predecessors *predecessors,
                               struct step **blocker)
{
    *blocker = NULL;
    if (UNLIKELY(step->chosen))
        return step->stream;
    if (UNLIKELY(step->kind == STEP_DISCARD)) {
        *blocker = predecessors->steps[0];
        return predecessors->count == 1 && is_newest(*blocker) ? (*blocker)->stream : NULL;
    }
    if (UNLIKELY(chain_priority(chain_of(step)) > 0))
        return place_urgent(step, predecessors, blocker);
    if (step->role == ROLE_COMPUTE)
        return place_compute(step, predecessors, blocker);

    struct evgpu_stream *stream = engine_finds_quick(&step->dev->engine, &step->task.command)
                                      ? place_quick_copy(step, predecessors, blocker)
                                      : NULL;

    return stream ? stream : place_copy(step, predecessors, blocker);
}

struct evgpu_stream *evg_place_flow(const struct step *step)
{
    const struct device_streams *streams = &step->dev->streams;
    uint64_t cost;

    if (step->chosen)
        return step->stream;
    if (step->role != ROLE_COMPUTE)
        return streams->transfer[step->role];
    if (chain_priority(chain_of(step)) > 0)
        return streams->urgent;

    struct evgpu_stream *stream = least_loaded(step, &cost);

    return stream ? stream : streams->general[0];
}
