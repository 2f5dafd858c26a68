/* Which sequence has which pages of the cache, and who gives way when they run out. */
#ifndef CACHE_H
#define CACHE_H

#include <evgpu/evgpu.h>
#include <stdbool.h>
#include <sys/queue.h>

/* One sequence's. */
struct holding {
    TAILQ_ENTRY(holding) link;
    uint32_t *pages, page_count; /* in the order of its tokens */
    uint32_t tokens;             /* that steps have been told to put in them */
    struct evgpu_buf *group;     /* of the pages that have any; NULL with no pages */
    uint64_t wanted_in;          /* the latest step that it was ready for */
};

struct cache {
    struct evgpu_buf *buf;
    size_t page_bytes;
    uint32_t *free_pages, free_count, page_count;
    TAILQ_HEAD(holdings, holding) holdings; /* oldest first */
    uint64_t evictions;
};

/* These two return false for want of memory. buf is partitioned into pages, and is borrowed. */
bool cache_open(struct cache *cache, struct evgpu_buf *buf, uint32_t page_count);
bool cache_join(struct cache *cache, struct holding *holding, uint32_t most_tokens);
void cache_close(struct cache *cache);
/* Its pages are free at once: evgpu orders their next use after the steps in flight. */
void cache_leave(struct cache *cache, struct holding *holding);

/* Whether it now has pages for so many tokens. A holding that gives way loses all of its own, and
 * starts again from 0 tokens. Set wanted_in of all that are ready for the step first. */
bool cache_reserve(struct cache *cache, struct holding *holding, uint32_t tokens);

/* For a step that adds count tokens, from 1 on, and reads them all. Adds up to count + 1 hidden
 * arguments at *uses, and moves that on. */
int cache_declare(const struct cache *cache, struct holding *holding, uint32_t count,
                  struct evgpu_chain *chain, struct evgpu_arg **uses);

#endif
