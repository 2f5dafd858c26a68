/* Keeps the journal, and checks what every call and every callback owes whatever its kind:
 * the right thread, the right moment, exactly once. Runs on the loop. */
#include "world.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

void fail(const struct world *world, const struct entry *entry, const char *format, ...)
{
    va_list args;

    print_config(stderr, &world->config);
    for (size_t i = 0; i < world->entries; i++)
        print_entry(stderr, &world->journal[i], i);
    fprintf(stderr, "FAILED with seed %" PRIu64, world->episode->seed);
    if (entry)
        fprintf(stderr, " at #%td", entry - world->journal);
    fputs(": ", stderr);
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    _exit(1);
}

/* Not by malloc(), which the fault sweeps make fail. */
void *allocate(size_t size)
{
    void *memory;

    if (posix_memalign(&memory, 256, size ? size : 1) != 0)
        abort();
    return memory;
}

struct entry *add_entry(struct world *world, enum entry_kind kind)
{
    REQUIRE(world, NULL, world->entries < MAX_ENTRIES, "the journal is full");
    struct entry *entry = &world->journal[world->entries++];

    memset(entry, 0, offsetof(struct entry, chain.step));
    entry->kind = kind;
    entry->world = world;
    return entry;
}

bool excused(const struct world *world, int status)
{
    return world->episode->faulty &&
           (status == EVGPU_ENOMEM || status == EVGPU_EDRIVER || status == EVGPU_ELOST ||
            status == EVGPU_ENODEV || status == EVGPU_EIO);
}

bool interrupted(int status)
{
    return status == EVGPU_ECANCELED || status == EVGPU_ETIMEDOUT;
}

bool crowded(const struct world *world, uint32_t device)
{
    return world->config.tight || world->config.device_opts[device].max_chains;
}

bool succeeded(const struct world *world, int status, const char *call)
{
    if (status == 0)
        return true;
    const char *why = evgpu_last_error(world->gpu);

    REQUIRE(world, NULL, excused(world, status), "%s gave %d: %s", call, status, why);
    REQUIRE(world, NULL, *why, "%s gave %d without a sentence", call, status);
    return false;
}

uint32_t enter_callback(struct world *world, const struct entry *entry)
{
    REQUIRE(world, entry, pthread_equal(pthread_self(), world->loop), "a callback off the loop");
    REQUIRE(world, entry, world->may_call_back, "a callback outside dispatch and free");
    REQUIRE(world, entry, !entry || entry->kind != ENTRY_REFUSED, "a callback of refused work");
    world->may_call_back = false;
    world->in_callback = true;
    return MIX_TICK(&world->clock);
}

void leave_callback(struct world *world, bool nests)
{
    if (nests && world->refusing) {
        evgpu_id id = evgpu_submit(evgpu_chain_new(world->device[0].dev), NULL, NULL);
        REQUIRE(world, NULL, id == EVGPU_ECLOSED || excused(world, (int)id),
                "a submission during evgpu_free() gave %" PRId64, id);
    } else if (nests) {
        act(world);
    }
    world->in_callback = false;
    world->may_call_back = true;
}

bool accept_id(struct entry *entry, evgpu_id id)
{
    struct world *world = entry->world;

    REQUIRE(world, entry, id != 0, "an id of 0");
    if (id < 0) {
        entry->kind = ENTRY_REFUSED;
        return false;
    }
    entry->id = id;
    world->owed += !entry->chain.silent;
    REQUIRE(world, entry, entry->chain.silent || evgpu_pending(world->gpu), "it is not pending");
    return true;
}

void enter_done(struct entry *entry, int status)
{
    struct world *world = entry->world;
    uint32_t now = enter_callback(world, entry);

    REQUIRE(world, entry, !entry->done_at, "done was called again, with %d", status);
    entry->done_at = now;
    entry->status = status;
    world->owed--;
    if (entry->cancelled_at)
        REQUIRE(world, entry, status == EVGPU_ECANCELED, "cancel gave 0, but done another status");
    else
        REQUIRE(world, entry, status != EVGPU_ECANCELED || world->closing || entry->item.dropped,
                "nothing cancelled it");
    REQUIRE(world, entry, status != EVGPU_ETIMEDOUT || entry->timed, "it had no timeout");
    REQUIRE(world, entry, status == 0 || *evgpu_last_error(world->gpu), "there is no sentence");
}
