/* The ChatML template: messages in, a prompt's tokens out. Any thread. */
#ifndef CHATML_H
#define CHATML_H

#include "tokenizer.h"

struct chatml {
    uint32_t start, end; /* the ids of <|im_start|> and <|im_end|> */
    json_t *system;      /* the message that goes first if no system message does, or NULL */
};

/* Recognises a Jinja template, which came from the file of that name. It is not run. The caller
 * releases system. */
bool chatml_read(struct chatml *chatml, const struct tokenizer *tokenizer, const char *file,
                 const char *jinja, size_t size, struct why *why);

/* messages is a list of strings, each a role, a newline and the content. */
enum tokenized chatml_prompt(const struct chatml *chatml, const struct tokenizer *tokenizer,
                             const json_t *messages, struct tokens *list);

#endif
