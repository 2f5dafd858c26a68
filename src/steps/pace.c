/* Counts the bytes that each stream has in flight, and decides which steps become flows. */
#include "steps/pace.h"

enum link evg_link_of(const struct step *step)
{
    const struct be_arg *where = step->task.command.where;

    if (step->role != ROLE_COMPUTE)
        return (enum link)step->role;
    return be_is_copy(&step->task.command) && where[0].slab->owner != where[1].slab->owner
               ? LINK_PEER
               : LINK_LOCAL;
}

static uint64_t bytes_of(const struct step *step)
{
    return be_is_copy(&step->task.command) ? step->task.command.where[0].size : 0;
}

static size_t piece_size_for(const struct step *step)
{
    return atomic_load_explicit(&step->dev->pacer.piece_size[evg_link_of(step)],
                                memory_order_relaxed);
}

bool evg_fits_stream(struct step *step, const struct evgpu_stream *stream)
{
    const struct be_device *be = step->dev->be;
    /* A device that works in host memory has no driver's queue to fill. */
    uint64_t commands = be->host_memory ? 1 : evg_command_weight(be, &step->task.command);

    if (commands > MAX_COMMANDS)
        return false;
    step->task.command.entries = (uint8_t)commands;
    if (step->chosen || bytes_of(step) <= PACED_SIZE)
        return true;
    if (stream->flows || (step->role != ROLE_COMPUTE && stream != step->dev->streams.urgent &&
                          step->dev->streams.transfer[step->role]->flows))
        return false; /* or it would overtake older flows on the same copy engine */

    size_t piece = piece_size_for(step);

    return bytes_of(step) <= MAX_UNPACED_PIECES * piece && stream->bytes < PIECES_IN_FLIGHT * piece;
}

void evg_count_big_copy(const struct step *step, int sign)
{
    if (step->role != ROLE_COMPUTE && bytes_of(step) > PACED_SIZE && !step->dev->be->host_memory)
        step->dev->streams.big_copies[step->role] += (uint32_t)sign;
}

static void count_load(const struct step *step, struct evgpu_stream *stream, int sign)
{
    struct evgpu_device *dev = step->dev;

    evg_count_big_copy(step, sign);
    stream->bytes += (uint64_t)sign * bytes_of(step);
    if (step->role == ROLE_COMPUTE)
        return;
    dev->streams.bytes[step->role] += (uint64_t)sign * bytes_of(step);
    if (stream == dev->streams.transfer[step->role])
        return;

    atomic_uint *beside = &dev->pacer.beside[step->role];

    atomic_store_explicit(beside,
                          atomic_load_explicit(beside, memory_order_relaxed) + (unsigned)sign,
                          memory_order_relaxed);
}

/* A copy engine stays with a stream whose next copy is ready. So after about
 * PIECES_IN_FLIGHT pieces' worth of copying with no gap, a stream is left to empty if another may
 * be waiting for that copy engine. */
static bool must_drain(const struct step *step, const struct evgpu_stream *stream)
{
    const struct evgpu_device *dev = step->dev;

    if (stream->head == stream || step->role == ROLE_COMPUTE || dev->be->host_memory ||
        stream->burst < PIECES_IN_FLIGHT * piece_size_for(step))
        return false;
    return dev->streams.bytes[step->role] > stream->bytes ||
           (stream != dev->streams.transfer[step->role] &&
            dev->streams.transfer[step->role]->flows);
}

void evg_pace_add(const struct step *step, struct evgpu_stream *stream)
{
    stream->burst = (stream->bytes ? stream->burst : 0) + bytes_of(step);
    count_load(step, stream, 1);
    if (LIKELY(!must_drain(step, stream)))
        return;
    stream->draining = true;
    atomic_store(&stream->channel.paused_until, stream->handed + 1);
}

void evg_pace_remove(const struct step *step)
{
    count_load(step, step->stream, -1);
    step->stream->draining &= stream_load(step->stream) > 0;
}
