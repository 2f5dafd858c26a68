/* A sequence takes its pages as it grows, since few come near their limit. When none is free, it
 * takes them from sequences that are not in the step, such as paused ones, and then from younger
 * ones. So the oldest always gets on, and one that gave way reads its text anew when there is room.
 */
#include "cache.h"

#include "launch.h"
#include "llama.h"

#include <stdlib.h>

bool cache_open(struct cache *cache, struct evgpu_buf *buf, uint32_t page_count)
{
    *cache = (struct cache){.buf = buf,
                            .page_bytes = evgpu_buf_size(buf) / page_count,
                            .free_pages = calloc(page_count, sizeof(uint32_t)),
                            .page_count = page_count};
    TAILQ_INIT(&cache->holdings);
    while (cache->free_pages && page_count)
        cache->free_pages[cache->free_count++] = --page_count;
    return cache->free_pages != NULL;
}

void cache_close(struct cache *cache)
{
    free(cache->free_pages);
}

bool cache_join(struct cache *cache, struct holding *holding, uint32_t most_tokens)
{
    *holding = (struct holding){.pages = calloc(blocks_for(most_tokens, PAGE), sizeof(uint32_t))};
    if (holding->pages)
        TAILQ_INSERT_TAIL(&cache->holdings, holding, link);
    return holding->pages != NULL;
}

static void give_back(struct cache *cache, struct holding *holding)
{
    while (holding->page_count)
        cache->free_pages[cache->free_count++] = holding->pages[--holding->page_count];
    evgpu_buf_unref(holding->group);
    holding->group = NULL;
    holding->tokens = 0;
}

void cache_leave(struct cache *cache, struct holding *holding)
{
    give_back(cache, holding);
    TAILQ_REMOVE(&cache->holdings, holding, link);
    free(holding->pages);
}

/* The youngest that has pages and is not in the step; or else, if the taker has begun, the youngest
 * behind it that has pages. One that has not begun waits for those to end. */
static struct holding *who_gives_way(struct cache *cache, const struct holding *taker,
                                     uint32_t *pages_to_have)
{
    struct holding *other, *absent = NULL, *younger = NULL;
    bool behind = false;

    *pages_to_have = cache->free_count;
    TAILQ_FOREACH(other, &cache->holdings, link)
    {
        if (other->page_count && other->wanted_in != taker->wanted_in)
            absent = other;
        else if (other->page_count && behind && taker->page_count)
            younger = other;
        if (other == absent || other == younger)
            *pages_to_have += other->page_count;
        behind |= other == taker;
    }
    return absent ? absent : younger;
}

bool cache_reserve(struct cache *cache, struct holding *holding, uint32_t tokens)
{
    uint32_t lacking = blocks_for(tokens, PAGE) - holding->page_count, pages_to_have;

    while (cache->free_count < lacking) {
        struct holding *loser = who_gives_way(cache, holding, &pages_to_have);

        if (!loser || pages_to_have < lacking)
            return false;
        give_back(cache, loser);
        cache->evictions++;
    }
    while (lacking--)
        holding->pages[holding->page_count++] = cache->free_pages[--cache->free_count];
    return true;
}

int cache_declare(const struct cache *cache, struct holding *holding, uint32_t count,
                  struct evgpu_chain *chain, struct evgpu_arg **uses)
{
    int status = holding->group ? 0 : evgpu_group_new(cache->buf, &holding->group);

    *(*uses)++ = EVGPU_RANGE(EVGPU_ARG_READ | EVGPU_ARG_HIDDEN, holding->group, 0, 0);
    for (uint32_t i = holding->tokens / PAGE; i * PAGE < holding->tokens + count && !status; i++) {
        size_t offset = holding->pages[i] * cache->page_bytes;

        if (i * PAGE >= holding->tokens) { /* new to it, whatever became of the last owner */
            evgpu_discard_range(chain, cache->buf, offset, cache->page_bytes);
            status = evgpu_group_add(holding->group, offset, cache->page_bytes);
        }
        *(*uses)++ = EVGPU_RANGE(EVGPU_ARG_READ | EVGPU_ARG_WRITE | EVGPU_ARG_HIDDEN, cache->buf,
                                 offset, cache->page_bytes);
    }
    holding->tokens += count;
    return status;
}
