/* The trace's escaping: Jansson must read back the text, less what iconv says is not UTF-8. */
#include "fuzz.h"

#include "base/trace.h"

#include <iconv.h>
#include <jansson.h>
#include <string.h>

/* Puts U+FFFD for each byte that is not part of a character. */
static void make_valid(char *out, char *text)
{
    static iconv_t decoder;

    if (!decoder)
        decoder = iconv_open("UTF-32LE", "UTF-8");
    for (size_t left = strlen(text); left;) {
        char wide[4 * MAX_INPUT];
        char *to = wide;
        char *start = text;
        size_t room = sizeof wide;

        iconv(decoder, &text, &left, &to, &room);
        out = mempcpy(out, start, text - start);
        if (left) {
            out = stpcpy(out, "\xef\xbf\xbd");
            text++;
            left--;
        }
    }
    *out = '\0';
}

static int check(const uint8_t *input, size_t size)
{
    char *text = as_text(input, size);
    char *escaped = at_page_end(1, 6 * strlen(text) + 1);
    char document[6 * MAX_INPUT + 8];
    char expected[3 * MAX_INPUT + 1];

    evg_json_escape(escaped, text);
    snprintf(document, sizeof document, "[\"%s\"]", escaped);
    make_valid(expected, text);
    json_t *array = json_loads(document, 0, NULL);

    CHECK(json_array_size(array) == 1);
    CHECK(strcmp(json_string_value(json_array_get(array, 0)), expected) == 0);
    json_decref(array);
    return strcmp(expected, text) == 0;
}

static struct sample sample(size_t index)
{
    const struct sample samples[] = {TEXT_SAMPLE("a \"b\",\"c\" \\ \t\n"),
                                     TEXT_SAMPLE("\xc2\x80 \xe0\xa0\x80 \xed\x9f\xbf"),
                                     TEXT_SAMPLE("\xee\x80\x80 \xf0\x90\x80\x80 \xf4\x8f\xbf\xbf"),
                                     {0}};

    return samples[index];
}

const struct target json_target = {"json-escape", check, sample, 1};
