/* A worker that is stuck in a read or a page fault keeps its thread and its chunk, and nothing can
 * take those back. So for each piece of a flow that has stalled, its supply gets a spare piece and
 * a thread. Spares stay until the device closes. Runs on the pacer's thread, while workers are
 * busy. */
#include "transfer/stalls.h"

#include <stdlib.h>

#define SUPPLIES(pacer)                                                                           \
    {                                                                                             \
        &(pacer)->chunks[UP], &(pacer)->chunks[DOWN], &(pacer)->file_chunks, &(pacer)->host_turns \
    }

struct spare {
    struct piece piece;
    struct staging staging;
};

static bool is_stuck(const struct piece *piece, uint64_t now)
{
    uint64_t since = atomic_load_explicit(&piece->worker_since, memory_order_relaxed);

    return since && since + HOST_STALL_TIME < now;
}

/* A file that is being written may have a piece waiting behind the one that is stuck. */
static uint32_t count_stuck(const struct supply *supply, uint64_t now, bool *busy)
{
    uint32_t count = 0;

    for (const struct piece *piece = supply->pieces; piece; piece = piece->sibling) {
        *busy |= piece->flow != NULL;
        if (piece->flow && is_stuck(piece, now))
            count += piece->flow->target ? piece->flow->pieces : 1;
    }
    return count;
}

static bool add_spare(struct supply *supply, struct list *ended)
{
    struct pacer *pacer = supply->pacer;
    struct spare *spare = calloc(1, sizeof *spare);

    if (!spare)
        return false;
    evg_staging_init(&spare->staging, pacer->staging.engine,
                     supply == &pacer->file_chunks ? FILE_CHUNK_SIZE : CHUNK_SIZE);
    spare->piece.staging = &spare->staging;
    supply->spare_count++;
    evg_workers_widen(supply->workers);
    evg_supply_add(supply, &spare->piece, ended);
    return true;
}

void evg_check_stalls(struct job *job)
{
    struct pacer *pacer = CONTAINER_OF(job, struct pacer, stall_check);
    struct supply *supplies[] = SUPPLIES(pacer);
    uint64_t now = clock_now();
    bool busy = false;
    struct list ended;

    list_init(&ended);
    pthread_mutex_lock(&pacer->lock);
    for (size_t i = 0; i < COUNT_OF(supplies); i++) {
        uint64_t wanted = min_u64(count_stuck(supplies[i], now, &busy), MAX_SPARE_PIECES);

        while (supplies[i]->spare_count < wanted && add_spare(supplies[i], &ended))
            continue;
    }
    pacer->checking = busy && !evg_workers_post(&pacer->thread, job, now + HOST_STALL_TIME);
    evg_pacer_unlock(pacer, &ended);
}

void evg_spares_free(struct pacer *pacer)
{
    struct supply *supplies[] = SUPPLIES(pacer);

    for (size_t i = 0; i < COUNT_OF(supplies); i++) {
        for (struct supply *supply = supplies[i]; supply->spare_count; supply->spare_count--) {
            struct spare *spare = CONTAINER_OF(supply->pieces, struct spare, piece);

            supply->pieces = spare->piece.sibling;
            evg_staging_free(&spare->staging);
            free(spare);
        }
    }
}
