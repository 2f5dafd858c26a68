/* Chooses a step's stream. The aim is that a slow kernel holds up as little as can be. */
#include "sched/place.h"

/* A stream is taken to have stalled once it has stood still for this long. */
#define STALL_UNIT MILLISECOND
#define FLOW_TIME STREAM_TIME /* the cost that a flow, or a slow function, adds to a stream */
#define LOOK_AHEAD 8          /* steps of a chain */

/* Whether any stream has a slow function in flight. Other functions may then wait long for the
 * library thread. */
static bool library_is_held(const struct evgpu_device *dev)
{
    return dev->streams.slow_calls;
}

/* Whether the step's functions may hold up its stream for long, by running or by waiting for the
 * library thread. */
static bool holds_its_stream(const struct step *step)
{
    return step_calls_in_turn(step) && (step_calls_slowly(step) || library_is_held(step->dev));
}

/* How long a new step would wait there. Even the launch of a captured graph can take a while. */
static inline uint64_t cost_of(const struct evgpu_stream *stream)
{
    uint64_t cost = stream->backlog + stream->flows * FLOW_TIME;

    if (stream_awaits_call(stream))
        cost += library_is_held(stream->dev) ? FLOW_TIME : STALL_UNIT;
    if (stream_load(stream))
        cost += (loop_now(device_loop(stream->dev)) - stream->moved_at) / STALL_UNIT * STALL_UNIT;
    return cost;
}

/* How long the step should rather wait on a busy stream than wake an idle one. Waking costs
 * wake_time, so waiting pays only if the rest of the chain takes much less than that. */
static inline uint64_t patience_of(const struct step *step)
{
    uint64_t wake_time = step->dev->be->wake_time, time = task_expected(&step->task);

    if (UNLIKELY(chain_of(step)->ticket.rank & RANK_LATE))
        return 0;
    for (int i = 0; i < LOOK_AHEAD && 8 * time < wake_time; i++) {
        if (!(step = step->next))
            return wake_time;
        time += step_estimate(step);
    }
    return 0;
}

/* The first general stream whose cost is within patience, or else the cheapest. NULL if none has
 * room. */
static ALWAYS_INLINE struct evgpu_stream *least_loaded(const struct step *step, uint64_t patience)
{
    const struct device_streams *streams = &step->dev->streams;
    int priority = chain_priority(chain_of(step));
    struct evgpu_stream *best = NULL;
    uint64_t least = UINT64_MAX;

    for (uint32_t i = 0; i < streams->general_count && least > patience; i++) {
        struct evgpu_stream *stream = streams->general[i];
        uint64_t cost = stream_has_room(stream, priority) ? cost_of(stream) : UINT64_MAX;

        if (cost < least) {
            best = stream;
            least = cost;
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

/* Returns the general stream that is waiting for the library thread, if any. While a slow function
 * is in flight, other functions go on that stream too, so that they hold up no other. */
static struct evgpu_stream *held_stream(const struct device_streams *streams, struct step **tie)
{
    for (uint32_t i = 0; i < streams->general_count; i++) {
        struct evgpu_stream *stream = streams->general[i];

        if (stream_awaits_call(stream)) {
            *tie = step_at(stream, stream->handed);
            return stream;
        }
    }
    return NULL;
}

bool evg_stream_is_shunned(const struct evgpu_stream *stream, int priority)
{
    const struct device_streams *streams = &stream->dev->streams;
    bool another_moves = false;

    if (!stream_awaits_call(stream) || !stream->general || !library_is_held(stream->dev))
        return false;
    for (uint32_t i = 0; i < streams->general_count; i++) {
        if (stream_awaits_call(streams->general[i]))
            continue;
        if (stream_has_room(streams->general[i], priority))
            return false;
        another_moves = true;
    }
    return another_moves;
}

/* For a step that is free to go on any general stream. NULL if it is to wait in line. */
static inline struct evgpu_stream *any_stream(const struct step *step)
{
    struct evgpu_stream *stream = least_loaded(step, patience_of(step));

    return stream && evg_stream_is_shunned(stream, chain_priority(chain_of(step))) ? NULL : stream;
}

/* A compute step goes on a stream that has to wait for its predecessors anyway. It may make that
 * stream wait for another stream's kernel, but not if one slow kernel could then stop every general
 * stream. kernel is the step itself or, for a small upload, the kernel that follows it. */
static struct evgpu_stream *place_compute(const struct step *step, const struct step *kernel,
                                          const struct predecessors *predecessors,
                                          struct step **blocker)
{
    struct evgpu_stream *stream =
        holds_its_stream(kernel) ? held_stream(&step->dev->streams, blocker) : NULL;

    if (!stream)
        stream = stream_beside(&step->dev->streams, predecessors, blocker);
    if (!stream)
        stream = any_stream(step);
    for (uint32_t i = 0; stream && i < predecessors->count; i++) {
        struct step *earlier = predecessors->steps[i];
        const struct evgpu_stream *head = earlier->stream->head;

        if (head && head != stream && !leaves_one_free(stream, predecessors)) {
            *blocker = earlier;
            return NULL;
        }
    }
    return stream;
}

/* The compute step that a small upload feeds, if only other small uploads lie in between; or NULL.
 * An awaited upload ends the search, since its completion is wanted before the kernel runs. */
static struct step *kernel_after(const struct step *upload)
{
    struct step *step = upload->next;

    if (upload->role != ROLE_UPLOAD || upload->task.awaited)
        return NULL;
    for (int i = 0; step && step->dev == upload->dev && i < LOOK_AHEAD; i++, step = step->next) {
        if (step->place == ON_STREAM && step->role == ROLE_COMPUTE)
            return step;
        if (step->task.awaited || (step->place != IN_PASSING && step->place != NOWHERE &&
                                   !(step->small && step->role == ROLE_UPLOAD)))
            break;
    }
    return NULL;
}

/* Puts a small copy on the stream of its kernel, so that neither needs a wait. False if it has no
 * kernel that could be placed now. */
static bool place_with_kernel(const struct step *step, const struct predecessors *predecessors,
                              struct evgpu_stream **out, struct step **blocker)
{
    struct step *kernel = kernel_after(step);
    struct step *only = predecessors->count == 1 ? predecessors->steps[0] : NULL;

    if (kernel && kernel->chosen) {
        *out = kernel->stream;
        return !predecessors->count || (only && only->stream == *out);
    }
    if (kernel) {
        struct predecessors both = *predecessors;
        bool held_up = evg_find_blocker(kernel, &both);

        kernel->task.first_use = 0;
        *out = held_up ? NULL : place_compute(step, kernel, &both, blocker);
        return *out || !(held_up || *blocker);
    }
    if (!only || only->stream->head != only->stream || only->stream->slow > only->task.point ||
        only->stream == step->dev->streams.urgent)
        return false;
    *blocker = only;
    *out = only->stream;
    return true;
}

/* A transfer stream never waits for a kernel. So a copy that follows a kernel goes on the companion
 * of that kernel's stream, provided that nothing there waits for a later kernel. Otherwise this
 * returns NULL, and the copy waits on the host. */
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

    struct evgpu_stream *companion = copy ? copy->stream : head->companion;
    uint64_t needed = max_u64(kernel ? kernel->task.point : 0, head->retired);

    if (companion && (companion->waited[head->index] <= needed || (copy && step_is_newest(copy))))
        return companion;
    return NULL;
}

/* Where the step would go if it were not urgent, and waited for nothing. May be NULL. */
static struct evgpu_stream *ordinary_stream_for(const struct step *step)
{
    return step->role == ROLE_COMPUTE ? least_loaded(step, 0)
                                      : step->dev->streams.transfer[step->role];
}

struct evgpu_stream *evg_idle_stream_for(const struct step *step)
{
    struct evgpu_stream *stream = ordinary_stream_for(step);

    return stream && !stream_load(stream) && !stream->flows ? stream : NULL;
}

/* A stream on which the step would start sooner than on the urgent one, which is busy; or NULL. */
static struct evgpu_stream *stream_instead_of(const struct evgpu_stream *urgent,
                                              const struct step *step)
{
    if (!stream_awaits_call(urgent))
        return evg_idle_stream_for(step);

    struct evgpu_stream *stream = ordinary_stream_for(step);

    return stream && cost_of(stream) < cost_of(urgent) ? stream : NULL;
}

/* The urgent stream waits for no other, so that ordinary work can never hold it up. While it is
 * busy, an urgent chain may start on an idle stream instead, and stay there as long as its step is
 * that stream's newest. A function that would wait for the library thread may not, since it would
 * hold up that stream too. */
static struct evgpu_stream *place_urgent(const struct step *step,
                                         const struct predecessors *predecessors,
                                         struct step **blocker)
{
    struct evgpu_stream *urgent = step->dev->streams.urgent, *other = NULL;
    bool may_stray =
        !holds_its_stream(step) && !(step_calls_in_turn(step) && stream_awaits_call(urgent));

    for (uint32_t i = 0; i < predecessors->count; i++) {
        struct step *earlier = predecessors->steps[i];

        if (earlier->stream == urgent)
            continue;
        *blocker = earlier;
        return may_stray && predecessors->count == 1 && step->role == ROLE_COMPUTE &&
                       earlier->stream->general && step_is_newest(earlier)
                   ? earlier->stream
                   : NULL;
    }
    if (may_stray && !predecessors->count && stream_load(urgent))
        other = stream_instead_of(urgent, step);
    return other ? other : urgent;
}

struct evgpu_stream *evg_place(const struct step *step, const struct predecessors *predecessors,
                               struct step **blocker)
{
    *blocker = NULL;
    if (UNLIKELY(step->chosen))
        return step->stream;
    if (UNLIKELY(step->place == IN_PASSING)) {
        *blocker = predecessors->steps[0];
        return predecessors->count == 1 && step_is_newest(*blocker) ? (*blocker)->stream : NULL;
    }
    if (UNLIKELY(chain_priority(chain_of(step)) > 0))
        return place_urgent(step, predecessors, blocker);
    if (step->role == ROLE_COMPUTE)
        return place_compute(step, step, predecessors, blocker);

    struct evgpu_stream *stream;

    /* Behind a big copy, a small one would stall the kernels that are queued after it. */
    if (step->small && !step->dev->streams.big_copies[step->role] &&
        place_with_kernel(step, predecessors, &stream, blocker))
        return stream;
    *blocker = NULL;
    return place_copy(step, predecessors, blocker);
}

struct evgpu_stream *evg_place_flow(const struct step *step)
{
    const struct device_streams *streams = &step->dev->streams;

    if (step->chosen)
        return step->stream;
    if (step->role != ROLE_COMPUTE)
        return streams->transfer[step->role];
    if (chain_priority(chain_of(step)) > 0)
        return streams->urgent;

    struct evgpu_stream *stream = least_loaded(step, 0);

    return stream ? stream : streams->general[0];
}
