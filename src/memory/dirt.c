/* A slab's bitmap of dirty pages. Loop only. */
#include "memory/dirt.h"

#include <stdlib.h>
#include <string.h>

#define WORD_BITS 64

/* The pages from first up to end, a word at a time. */
struct pages {
    size_t first, end;
};

static struct pages touched_by(size_t offset, size_t size)
{
    return (struct pages){offset / DIRT_PAGE, (offset + size + DIRT_PAGE - 1) / DIRT_PAGE};
}

/* Removes from *pages those in its first word of the bitmap. Returns their mask, and that word's
 * index in *word. */
static uint64_t take_word(struct pages *pages, size_t *word)
{
    size_t shift = pages->first % WORD_BITS;
    size_t count = min_u64(pages->end - pages->first, WORD_BITS - shift);

    *word = pages->first / WORD_BITS;
    pages->first += count;
    return UINT64_MAX >> (WORD_BITS - count) << shift;
}

uint64_t *evg_dirt_new(size_t slab_size)
{
    return calloc(slab_size / DIRT_PAGE / WORD_BITS + 1, sizeof(uint64_t));
}

void evg_dirt_add(uint64_t *dirt, size_t offset, size_t size)
{
    size_t word;

    for (struct pages pages = touched_by(offset, size); pages.first < pages.end;) {
        uint64_t bits = take_word(&pages, &word);

        dirt[word] |= bits;
    }
}

void evg_dirt_remove(uint64_t *dirt, size_t offset, size_t size)
{
    struct pages pages = {(offset + DIRT_PAGE - 1) / DIRT_PAGE, (offset + size) / DIRT_PAGE};

    for (size_t word; pages.first < pages.end;) {
        uint64_t bits = take_word(&pages, &word);

        dirt[word] &= ~bits;
    }
}

size_t evg_dirt_in(const uint64_t *dirt, size_t offset, size_t size)
{
    size_t count = 0, word;

    for (struct pages pages = touched_by(offset, size); pages.first < pages.end;) {
        uint64_t bits = take_word(&pages, &word);

        count += (size_t)__builtin_popcountll(dirt[word] & bits);
    }
    return min_u64(count * DIRT_PAGE, size);
}

void evg_dirt_clear(const uint64_t *dirt, char *slab, size_t offset, size_t size)
{
    size_t word;

    for (struct pages pages = touched_by(offset, size); pages.first < pages.end;) {
        uint64_t bits = take_word(&pages, &word);

        for (bits &= dirt[word]; bits; bits &= bits - 1) {
            size_t page = (word * WORD_BITS + (size_t)__builtin_ctzll(bits)) * DIRT_PAGE;
            size_t start = max_u64(page, offset);

            memset(slab + start, 0, min_u64(page + DIRT_PAGE, offset + size) - start);
        }
    }
}
