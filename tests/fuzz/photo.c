/* The two parts of an upload that thumbnail-server parses itself: a multipart form, and the header
 * of a colour profile. */
#include "fuzz.h"

#include "thumbnail-server/metadata.c"
#include "thumbnail-server/upload.c"

/* The second opinion: counts the parts that hold a JPEG, a byte at a time. -1 if it has no end. */
static int count_jpegs(const uint8_t *form, size_t size, size_t *start, size_t *end)
{
    size_t line = 0, content = 0;
    int count = 0;

    while (line + 2 <= size && memcmp(form + line, "\r\n", 2) != 0)
        line++;
    for (size_t at = line; line <= 72 && at + 2 + line <= size; at++) {
        if (memcmp(form + at, "\r\n", 2) == 0 && memcmp(form + at + 2, form, line) == 0) {
            if (content && content + 2 <= at && form[content] == 0xff &&
                form[content + 1] == 0xd8) {
                count++;
                *start = content;
                *end = at;
            }
            content = 0;
            at += line + 1;
            if (at + 3 <= size && form[at + 1] == '-' && form[at + 2] == '-')
                return count;
        } else if (!content && memcmp(form + at, "\r\n\r\n", 4) == 0) {
            content = at + 4;
        }
    }
    return -1;
}

static int check_form(const uint8_t *input, size_t size)
{
    const uint8_t *body = memcpy(at_page_end(0, size), input, size), *found = body;
    size_t found_size = size, start = 0, end = size;
    bool accepted = !upload_find_jpeg(&found, &found_size);

    if (size >= 2 && input[0] == '-' && input[1] == '-')
        CHECK(accepted == (count_jpegs(input, size, &start, &end) == 1));
    else
        CHECK(accepted == (size >= 2 && input[0] == 0xff && input[1] == 0xd8));
    CHECK(!accepted || (found == body + start && found_size == end - start));
    return accepted;
}

static struct sample form_sample(size_t index)
{
    const struct sample samples[] = {
        TEXT_SAMPLE("--B\r\nA: b\r\n\r\n\377\330x\r\n--B--\r\n"),
        TEXT_SAMPLE(
            "--ab\r\n\r\n5\r\n--ab\r\nA: b\r\n\r\n\377\330\r\n--a\r\n--ab\r\n\r\n\r\n--ab--"),
        {0}};

    return samples[index];
}

static int check_profile(const uint8_t *input, size_t size)
{
    const uint8_t *bytes = memcpy(at_page_end(0, size), input, size);
    struct metadata metadata = {0};
    size_t declared = 0;

    for (size_t i = 0; i < 4 && i < size; i++)
        declared = declared << 8 | input[i];
    bool valid = declared >= 128 && declared <= size && !memcmp(input + 16, "RGB ", 4) &&
                 !memcmp(input + 36, "acsp", 4);
    CHECK(metadata_profile_size(bytes, size, "RGB ") == (valid ? declared : 0));

    /* As an Exif segment, it may only be read within its bounds. */
    metadata_add(&metadata, bytes, size);
    return valid;
}

static struct sample profile_sample(size_t index)
{
    static const uint8_t profile[200] = {
        [3] = 190, [16] = 'R', 'G', 'B', ' ', [36] = 'a', 'c', 's', 'p'};
    const struct sample samples[] = {
        {profile, sizeof profile},
        TEXT_SAMPLE("Exif\0\0II*\0\10\0\0\0\1\0\22\1\4\0\1\0\0\0\6\0\0\0\0\0\0\0"),
        {0}};

    return samples[index];
}

const struct target form_target = {"multipart-form", check_form, form_sample, 1};
const struct target profile_target = {"icc-profile", check_profile, profile_sample, 1};
