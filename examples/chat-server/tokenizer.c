/* Text to tokens: patterns split it into words, and each word's bytes are merged pair by pair. A
 * heap orders the merges, since a word can be as long as the text. Any thread. */
#include "tokenizer.h"

#include <stdlib.h>

/* One token of a word. Those that are left form a list, which ends with the word's length. */
struct symbol {
    uint32_t id, previous, next;
};

struct work {
    const struct tokenizer *tokenizer;
    struct tokens *list;
    pcre2_match_data *match;
    struct symbol *symbols;
    uint32_t length;
    uint64_t *heap; /* of pairs that may merge: the rank, and below it the left symbol's index */
    size_t heap_size;
};

int compare_pairs(const void *merge, const void *other)
{
    const struct merge *a = merge, *b = other;

    if (a->left != b->left)
        return a->left < b->left ? -1 : 1;
    return (a->right > b->right) - (a->right < b->right);
}

static const struct merge *merge_at(const struct work *work, uint32_t index)
{
    if (index >= work->length || work->symbols[index].next == work->length)
        return NULL;

    const struct symbol *left = &work->symbols[index];
    struct merge pair = {.left = left->id, .right = work->symbols[left->next].id};

    return bsearch(&pair, work->tokenizer->merges, work->tokenizer->merge_count, sizeof(pair),
                   compare_pairs);
}

static void push_pair(struct work *work, uint32_t index)
{
    const struct merge *merge = merge_at(work, index);

    if (!merge)
        return;

    uint64_t entry = (uint64_t)merge->rank << 32 | index;
    size_t at = work->heap_size++;

    for (; at && work->heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        work->heap[at] = work->heap[(at - 1) / 2];
    work->heap[at] = entry;
}

static uint64_t pop_pair(struct work *work)
{
    uint64_t *heap = work->heap, first = heap[0], last = heap[--work->heap_size];
    size_t at = 0;

    for (size_t child; (child = 2 * at + 1) < work->heap_size; at = child) {
        child += child + 1 < work->heap_size && heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static void merge_all(struct work *work)
{
    for (uint32_t i = 0; i < work->length; i++)
        push_pair(work, i);
    while (work->heap_size) {
        uint64_t entry = pop_pair(work);
        uint32_t index = (uint32_t)entry;
        const struct merge *merge = merge_at(work, index);

        if (!merge || merge->rank != entry >> 32) /* one of the two has merged with another */
            continue;

        struct symbol *left = &work->symbols[index], *right = &work->symbols[left->next];

        left->id = merge->result;
        left->next = right->next;
        right->id = NO_ID;
        if (left->next < work->length)
            work->symbols[left->next].previous = index;
        push_pair(work, left->previous);
        push_pair(work, index);
    }
}

static enum tokenized add_word(struct work *work, const char *word, size_t size)
{
    enum tokenized result = TOKENIZED;

    work->length = 0;
    for (size_t i = 0; i < size; i++) {
        uint32_t id = work->tokenizer->byte_ids[(uint8_t)word[i]], index = work->length;

        if (id != NO_ID)
            work->symbols[work->length++] = (struct symbol){id, index - 1, index + 1};
    }
    merge_all(work);
    for (uint32_t i = 0; i < work->length && !result; i = work->symbols[i].next)
        result = add_token(work->list, work->symbols[i].id);
    return result;
}

/* Each match is a part, and so is what lies between two. No pattern matches nothing. */
static enum tokenized split(struct work *work, size_t level, const char *text, size_t size)
{
    enum tokenized result = TOKENIZED;

    if (level == work->tokenizer->pattern_count)
        return add_word(work, text, size);
    for (size_t at = 0, end; at < size && !result; at = end) {
        int found = pcre2_match(work->tokenizer->patterns[level], (PCRE2_SPTR)text, size, at,
                                PCRE2_NO_UTF_CHECK, work->match, NULL);
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(work->match);
        size_t begin = found < 0 ? size : bounds[0];

        if (found < 0 && found != PCRE2_ERROR_NOMATCH)
            return NO_MEMORY;
        end = found < 0 ? size : bounds[1];
        result = split(work, level + 1, text + at, begin - at);
        if (!result)
            result = split(work, level + 1, text + begin, end - begin);
    }
    return result;
}

enum tokenized tokenize(const struct tokenizer *tokenizer, const char *text, size_t size,
                        struct tokens *list)
{
    size_t kept = 0;

    for (size_t i = 0; i < size; i++)
        kept += tokenizer->byte_ids[(uint8_t)text[i]] != NO_ID;
    if (kept > (size_t)(list->room - list->count) * tokenizer->longest_piece)
        return TOO_MANY_TOKENS;

    /* Each merge takes one pair from the heap, and adds at most two. */
    struct work work = {.tokenizer = tokenizer,
                        .list = list,
                        .match = pcre2_match_data_create(1, NULL),
                        .symbols = malloc((kept + 1) * sizeof(struct symbol)),
                        .heap = malloc((2 * kept + 1) * sizeof(uint64_t))};
    enum tokenized result =
        work.match && work.symbols && work.heap ? split(&work, 0, text, size) : NO_MEMORY;

    pcre2_match_data_free(work.match);
    free(work.symbols);
    free(work.heap);
    return result;
}
