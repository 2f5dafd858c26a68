/* The parsers under test. Each target holds one up to a second opinion that shares no code with
 * it, and aborts when the two differ. libFuzzer drives them. */
#ifndef FUZZ_H
#define FUZZ_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#undef MAX_INPUT /* that of terminals, which is 255 */
enum { MAX_INPUT = 1024 };

struct sample {
    const void *bytes;
    size_t size;
};

#define TEXT_SAMPLE(text) ((struct sample){text, sizeof(text) - 1})

struct target {
    const char *name;
    /* Returns whether the parser accepted the input, or had something to do. */
    int (*check)(const uint8_t *input, size_t size);
    /* Good inputs to start from; one with no bytes follows the last. */
    struct sample (*sample)(size_t index);
    long slowness; /* the quick form gives it this many times fewer inputs */
};

extern const struct target image_target, device_name_target, quota_target, json_target, form_target,
    profile_target, request_target, reply_target, folder_target, safetensors_target, tokens_target,
    framing_target;
extern const struct target question_target, vocabulary_target, bpe_target, answer_target,
    template_target, config_target;
extern const struct target address_target, handshake_target, messages_target;

/* Room for size bytes that ends at an unmapped page, so that an overrun crashes in any build.
 * There are two such places; each call reuses the one that it names. */
void *at_page_end(int place, size_t size);
char *as_text(const uint8_t *input, size_t size); /* up to the first NUL, in place 0 */

#define CHECK(claim) \
    ((claim) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #claim), abort()))

#endif
