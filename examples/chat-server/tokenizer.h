/* Byte-level BPE, with the ids that Hugging Face's tokenizers gives. Control tokens are never made
 * from text. Read-only once it is read, so any thread may use it. */
#ifndef TOKENIZER_H
#define TOKENIZER_H

#include "folder.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define NO_ID UINT32_MAX

enum { MAX_PIECE = 1024 /* bytes of one token */, MAX_PATTERNS = 2 };

/* A token's bytes. A control token has none, nor has an id that the tokenizer does not use. */
struct piece {
    uint32_t offset, size;
};

/* The pair of tokens in left and right becomes result. The lowest rank goes first. */
struct merge {
    uint32_t left, right, result, rank;
};

struct tokenizer {
    pcre2_code *patterns[MAX_PATTERNS]; /* each splits what the one before it left */
    size_t pattern_count;
    uint32_t byte_ids[256]; /* NO_ID for a byte that has no token, and is dropped */
    struct merge *merges;   /* sorted by left and right */
    size_t merge_count;
    struct piece *pieces; /* by id */
    char *bytes;
    uint32_t longest_piece;
    json_t *controls; /* their ids, by name */
};

/* A list with room for a fixed number. */
struct tokens {
    uint32_t *ids;
    uint32_t count, room;
};

enum tokenized { TOKENIZED, TOO_MANY_TOKENS, NO_MEMORY };

/* ---- vocabulary.c ---- */

/* From tokenizer.json, whose ids must be below id_count. Free it after a failure too. */
bool tokenizer_read(struct tokenizer *tokenizer, const struct settings *file, uint32_t id_count,
                    struct why *why);
void tokenizer_free(struct tokenizer *tokenizer);
uint32_t tokenizer_control(const struct tokenizer *tokenizer, const char *name); /* or NO_ID */

/* ---- tokenizer.c ---- */

int compare_pairs(const void *merge, const void *other);

/* Adds to the list. text must be valid UTF-8. */
enum tokenized tokenize(const struct tokenizer *tokenizer, const char *text, size_t size,
                        struct tokens *list);

static inline enum tokenized add_token(struct tokens *list, uint32_t id)
{
    if (list->count == list->room)
        return TOO_MANY_TOKENS;
    list->ids[list->count++] = id;
    return TOKENIZED;
}

#endif
