/* Makes an answer's text from its tokens' bytes. It gives out only whole characters, and nothing
 * that is or may yet become a stop string. */
#ifndef ANSWER_H
#define ANSWER_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* Zero at first, but for stops. The caller frees text. */
struct answer {
    const json_t *stops; /* a list of strings that are not empty */
    char *text;          /* valid UTF-8 */
    size_t size, room;
    size_t taken;
    bool stopped; /* at a stop string, which has been cut off */
    bool ended;
    uint8_t partial[4]; /* the start of a character */
    size_t partial_size;
};

/* Bytes that are no UTF-8 become U+FFFD. These two return false for want of memory. */
bool answer_add(struct answer *answer, const char *bytes, size_t size);
bool answer_end(struct answer *answer);

/* What has become certain since the last call, as a string. NULL for want of memory. */
json_t *answer_take(struct answer *answer);

#endif
