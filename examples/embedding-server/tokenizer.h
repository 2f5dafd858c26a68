/* BERT's uncased WordPiece tokenizer, which gives the ids that Hugging Face's does. */
#ifndef TOKENIZER_H
#define TOKENIZER_H

#include "why.h"

#include <jansson.h>
#include <stdint.h>

/* Never changes once it is loaded, so any threads may use it at once. */
struct tokenizer {
    json_t *pieces;   /* piece -> id; Jansson's object serves as the hash table */
    json_t *specials; /* the same for tokens such as [SEP], which are matched in the raw text */
    bool starts_special[256];
    size_t longest_piece; /* in bytes */
    uint32_t unknown, first, last;
    uint32_t max_length; /* tokenizer_config.json's, or UINT32_MAX */
};

/* Every id will be below vocab_size. Blocks. Call tokenizer_free() after a failure too. */
bool tokenizer_load(struct tokenizer *tokenizer, const char *folder, uint32_t vocab_size,
                    struct why *why);
void tokenizer_free(struct tokenizer *tokenizer);

/* Writes from 2 to limit ids, the two markers included, and returns how many. It stops reading
 * at the limit. text is UTF-8, and may hold NULs. */
uint32_t tokenize(const struct tokenizer *tokenizer, const char *text, size_t size, uint32_t *ids,
                  uint32_t limit);

#endif
