/* A body is judged by its bytes, since clients send a file under any content type. */
#include "upload.h"

#include <stdbool.h>
#include <string.h>

#define JPEG "\xff\xd8"

static bool has_at(const uint8_t *bytes, size_t size, size_t offset, const char *text)
{
    return size >= offset + strlen(text) && memcmp(bytes + offset, text, strlen(text)) == 0;
}

/* A multipart form starts with a line "--BOUNDARY". Each part has headers, a blank line and its
 * content, and ends with a line break and that line again. */
static const char *find_in_form(const uint8_t **body, size_t *size)
{
    enum { MAX_LINE = 2 + 70 }; /* the standard's limit */
    const uint8_t *end = *body + *size, *part = memmem(*body, *size, "\r\n", 2), *found = NULL;
    uint8_t delimiter[2 + MAX_LINE] = "\r\n";
    size_t found_size = 0;

    if (!part || part - *body > MAX_LINE)
        return "it starts like a multipart form, but has no boundary";
    size_t length = 2 + (size_t)(part - *body);
    memcpy(delimiter + 2, *body, length - 2);
    while (!has_at(part, (size_t)(end - part), 0, "--")) {
        const uint8_t *next = memmem(part, (size_t)(end - part), delimiter, length);

        if (!next)
            return "it is a multipart form that is cut off";
        const uint8_t *blank = memmem(part, (size_t)(next - part), "\r\n\r\n", 4);
        if (blank && has_at(blank, (size_t)(next - blank), 4, JPEG)) {
            if (found)
                return "it is a multipart form with several; send one in each request";
            found = blank + 4;
            found_size = (size_t)(next - found);
        }
        part = next + length;
    }
    if (!found)
        return "it is a multipart form with no JPEG in it";
    *body = found;
    *size = found_size;
    return NULL;
}

const char *upload_find_jpeg(const uint8_t **body, size_t *size)
{
    static const struct {
        size_t offset;
        const char *signature, *what;
    } others[] = {
        {0, "\x89PNG", "it is a PNG"},
        {0, "GIF8", "it is a GIF"},
        {8, "WEBP", "it is a WebP"},
        {4, "ftyp", "it is a HEIC, an AVIF or a video"},
        {0, "II*", "it is a TIFF or a camera's raw file"},
        {0, "\x1f\x8b", "it is compressed with gzip"},
        {0, "/9j/", "it is in base64; send the bytes themselves"},
        {0, "data:", "it is a data URL; send the bytes themselves"},
        {0, "{", "it is JSON; send the picture's bytes alone"},
    };

    if (has_at(*body, *size, 0, JPEG))
        return NULL;
    if (has_at(*body, *size, 0, "--"))
        return find_in_form(body, size);
    for (size_t i = 0; i < sizeof(others) / sizeof(others[0]); i++)
        if (has_at(*body, *size, others[i].offset, others[i].signature))
            return others[i].what;
    return "it does not start with FF D8";
}
