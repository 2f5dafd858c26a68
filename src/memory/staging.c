/* Moves a copy through pinned chunks. Runs on a worker, which polls rather than sleeps in the
 * driver: a lost device might never wake it. */
#include "memory/staging.h"

#include "base/clock.h"
#include "memory/pages.h"

#include <string.h>

void evg_stager_init(struct stager *stager, struct engine *engine)
{
    *stager = (struct stager){
        .engine = engine,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .ring = {.owner = engine->dev, .size = STAGING_CHUNKS * STAGING_CHUNK, .host = true}};
    evg_workers_init(&stager->workers, "evgpu-stage", 1);
}

void evg_stager_free(struct stager *stager)
{
    struct be_device *dev = stager->engine->dev;
    struct be_visit visit;

    evg_workers_stop(&stager->workers);
    pthread_mutex_destroy(&stager->lock);
    if (!stager->ring.address)
        return;
    be_enter(dev, &visit);
    for (size_t i = 0; i < STAGING_CHUNKS && stager->markers[i]; i++)
        dev->backend->marker_free(stager->markers[i]);
    if (stager->stream)
        dev->backend->stream_free(dev, stager->stream);
    if (stager->pinned)
        dev->backend->slab_free(dev, &stager->ring);
    be_leave(dev, &visit);
    evg_pages_unmap(&stager->ring);
}

/* Carries on from wherever an earlier try failed. */
static struct be_result equip(struct stager *stager)
{
    struct be_device *dev = stager->engine->dev;
    struct be_result result = BE_OK;

    if (!stager->ring.address && !evg_pages_map(&stager->ring))
        return (struct be_result){EVGPU_ENOMEM, 0};
    if (!stager->pinned) {
        result = evg_pages_pin(&stager->ring);
        stager->pinned = !result.status;
    }
    if (!result.status && !stager->stream) {
        struct be_stream *stream = NULL;

        result = dev->backend->stream_new(dev, 0, &stream);
        stager->stream = result.status ? NULL : stream;
    }
    for (size_t i = 0; i < STAGING_CHUNKS && !result.status; i++) {
        struct be_marker *marker = stager->markers[i];

        if (!marker)
            result = dev->backend->marker_new(dev, BE_MARKER_ORDER, &marker);
        stager->markers[i] = result.status ? NULL : marker;
    }
    return result;
}

static char *chunk_bytes(const struct stager *stager, size_t chunk)
{
    return stager->ring.address + chunk % STAGING_CHUNKS * STAGING_CHUNK;
}

static size_t chunk_size(const struct be_command *copy, size_t chunk)
{
    return min_u64(STAGING_CHUNK, copy->where[0].size - chunk * STAGING_CHUNK);
}

/* Queues one chunk between the ring and the copy's argument number side. */
static struct be_result transfer(struct stager *stager, const struct be_command *copy, int side,
                                 size_t chunk)
{
    struct be_device *dev = stager->engine->dev;
    size_t offset = chunk * STAGING_CHUNK, size = chunk_size(copy, chunk);
    struct be_arg where[2];
    void *args[2];
    struct be_command op = {.kind = BE_COPY, .count = 2, .args = args, .where = where};
    struct be_visit visit;

    where[side] = (struct be_arg){copy->where[side].slab, copy->where[side].offset + offset, size};
    args[side] = copy->args[side] ? (char *)copy->args[side] + offset : NULL;
    where[!side] = (struct be_arg){&stager->ring, chunk % STAGING_CHUNKS * STAGING_CHUNK, size};
    args[!side] = chunk_bytes(stager, chunk);

    struct be_result result = be_enter(dev, &visit);

    if (!result.status)
        result = dev->backend->run(dev, stager->stream, &op);
    if (!result.status)
        result = dev->backend->mark(stager->stream, stager->markers[chunk % STAGING_CHUNKS]);
    be_leave(dev, &visit);
    return engine_note(stager->engine, result);
}

/* Waits for a marker, or with NULL for the whole stream. It ends, or the device stops. */
static struct be_result await(struct stager *stager, struct be_marker *marker)
{
    struct engine *engine = stager->engine;
    const struct backend *backend = engine->dev->backend;
    struct be_visit visit;
    struct be_result result = be_enter(engine->dev, &visit);

    for (uint64_t since = clock_now(); result.status >= 0 && !engine_dead(engine);) {
        result = marker ? backend->query(marker) : backend->stream_query(stager->stream);
        if (result.status != BE_PENDING)
            break;
        clock_sleep(clock_backoff(clock_now() - since));
    }
    be_leave(engine->dev, &visit);
    if (result.status < 0)
        evg_engine_lose(engine, result);
    return engine_lost(engine) ? (struct be_result){EVGPU_ELOST, 0} : BE_OK;
}

static struct be_result await_chunk(struct stager *stager, size_t chunk)
{
    return await(stager, stager->markers[chunk % STAGING_CHUNKS]);
}

static void copy_on_host(const struct be_command *copy, struct stager *down, struct stager *up,
                         size_t chunk)
{
    const struct be_arg *source = &copy->where[1];
    size_t offset = chunk * STAGING_CHUNK, size = chunk_size(copy, chunk);
    char *to = up ? chunk_bytes(up, chunk) : (char *)copy->args[0] + offset;

    if (source->slab->segments)
        evg_segments_read(source->slab->segments, source->offset + offset, to, size);
    else
        memmove(to, down ? chunk_bytes(down, chunk) : (char *)copy->args[1] + offset, size);
}

static struct be_result move_chunks(const struct be_command *copy, struct stager *down,
                                    struct stager *up)
{
    size_t count = (copy->where[0].size + STAGING_CHUNK - 1) / STAGING_CHUNK, fetched = 0;
    struct be_result result = BE_OK;

    for (size_t chunk = 0; chunk < count && !result.status; chunk++) {
        while (down && !result.status && fetched < min_u64(count, chunk + STAGING_CHUNKS))
            result = transfer(down, copy, 1, fetched++);
        if (down && !result.status)
            result = await_chunk(down, chunk);
        if (up && !result.status && chunk >= STAGING_CHUNKS)
            result = await_chunk(up, chunk); /* the last upload from this place in the ring */
        if (result.status)
            break;
        copy_on_host(copy, down, up, chunk);
        if (up)
            result = transfer(up, copy, 0, chunk);
    }
    if (up && !result.status)
        result = await_chunk(up, count - 1);
    if (!result.status)
        return result;

    /* Nothing is let go while a transfer may still touch it. */
    if (down)
        await(down, NULL);
    if (up)
        await(up, NULL);
    return result;
}

static struct be_result seize(struct stager *stager)
{
    struct be_visit visit;

    if (!stager)
        return BE_OK;
    pthread_mutex_lock(&stager->lock);
    if (engine_lost(stager->engine))
        return (struct be_result){EVGPU_ELOST, 0};
    if (stager->markers[STAGING_CHUNKS - 1])
        return BE_OK;

    struct be_result result = be_enter(stager->engine->dev, &visit);

    if (!result.status)
        result = equip(stager);
    be_leave(stager->engine->dev, &visit);
    return engine_note(stager->engine, result);
}

struct be_result evg_stage(const struct be_command *copy, struct stager *down, struct stager *up)
{
    /* Always a down before an up, so two copies cannot each hold what the other needs. */
    struct be_result fetching = seize(down), delivering = seize(up);
    struct be_result result = fetching.status ? fetching : delivering;

    if (!result.status)
        result = move_chunks(copy, down, up);
    if (up)
        pthread_mutex_unlock(&up->lock);
    if (down)
        pthread_mutex_unlock(&down->lock);
    return result;
}
