/* Works a character at a time, so that the text does not depend on where tokens end. */
#include "answer.h"

#include <stdlib.h>
#include <string.h>

#define REPLACEMENT "\xef\xbf\xbd"

/* Whether the text ends with the first size bytes of stop. */
static bool ends_with(const struct answer *answer, const json_t *stop, size_t size)
{
    return size <= answer->size &&
           memcmp(answer->text + answer->size - size, json_string_value(stop), size) == 0;
}

static void add_character(struct answer *answer, const void *bytes, size_t size)
{
    size_t index, longest = 0;
    const json_t *stop;

    answer->partial_size = 0;
    if (answer->stopped)
        return;
    memcpy(answer->text + answer->size, bytes, size);
    answer->size += size;
    json_array_foreach (answer->stops, index, stop)
        if (json_string_length(stop) > longest && ends_with(answer, stop, json_string_length(stop)))
            longest = json_string_length(stop);
    answer->size -= longest;
    answer->stopped = longest > 0;
}

/* 0 for a byte that starts no character. */
static size_t character_size(uint8_t first)
{
    return first < 0x80   ? 1
           : first < 0xc2 ? 0
           : first < 0xe0 ? 2
           : first < 0xf0 ? 3
           : first < 0xf5 ? 4
                          : 0;
}

/* The second byte rules out overlong forms, surrogates, and what is past U+10FFFF. */
static bool continues(const struct answer *answer, uint8_t byte)
{
    uint8_t first = answer->partial_size == 1 ? answer->partial[0] : 0;

    return byte >= (first == 0xe0   ? 0xa0
                    : first == 0xf0 ? 0x90
                                    : 0x80) &&
           byte <= (first == 0xed   ? 0x9f
                    : first == 0xf4 ? 0x8f
                                    : 0xbf);
}

static bool make_room(struct answer *answer, size_t bytes)
{
    size_t needed = answer->size + (bytes + 1) * strlen(REPLACEMENT);

    if (answer->text && needed <= answer->room)
        return true;

    char *text = realloc(answer->text, 2 * needed);

    if (text) {
        answer->text = text;
        answer->room = 2 * needed;
    }
    return text != NULL;
}

bool answer_add(struct answer *answer, const char *bytes, size_t size)
{
    if (!make_room(answer, size))
        return false;
    for (size_t i = 0; i < size; i++) {
        if (answer->partial_size && !continues(answer, (uint8_t)bytes[i]))
            add_character(answer, REPLACEMENT, strlen(REPLACEMENT));
        answer->partial[answer->partial_size++] = (uint8_t)bytes[i];

        size_t whole = character_size(answer->partial[0]);

        if (whole == 0)
            add_character(answer, REPLACEMENT, strlen(REPLACEMENT));
        else if (whole == answer->partial_size)
            add_character(answer, answer->partial, whole);
    }
    return true;
}

bool answer_end(struct answer *answer)
{
    if (!make_room(answer, 0))
        return false;
    if (answer->partial_size)
        add_character(answer, REPLACEMENT, strlen(REPLACEMENT));
    answer->ended = true;
    return true;
}

/* The size of the longest end of the text that a stop string starts with. */
static size_t doubtful(const struct answer *answer)
{
    size_t index, longest = 0;
    const json_t *stop;

    json_array_foreach (answer->stops, index, stop)
        for (size_t size = json_string_length(stop) - 1; size > longest; size--)
            if (ends_with(answer, stop, size))
                longest = size;
    return longest;
}

json_t *answer_take(struct answer *answer)
{
    size_t begin = answer->taken;

    answer->taken = answer->size - (answer->stopped || answer->ended ? 0 : doubtful(answer));
    return json_stringn(answer->text ? answer->text + begin : "", answer->taken - begin);
}
