/* A safetensors file is the size of its header in 8 bytes, the header in JSON, then the data. */
#include "safetensors.h"

#include "folder.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_HEADER = 16 << 20 };
#define MAX_OFFSET (UINT64_C(1) << 53) /* a real holds it exactly */

static bool get_extent(const json_t *entry, uint64_t *begin, uint64_t *end)
{
    const json_t *offsets = json_object_get(entry, "data_offsets");

    return json_whole(json_array_get(offsets, 1), MAX_OFFSET, end) &&
           json_whole(json_array_get(offsets, 0), *end, begin);
}

/* Those of unused tensors too: a file that is cut anywhere is not to be trusted. */
static bool check_extents(const struct safetensors *file, struct why *why)
{
    uint64_t begin, end, needed = 0;
    const json_t *entry;
    const char *name;

    json_object_foreach (file->header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        if (!get_extent(entry, &begin, &end))
            return FAIL(why, SAFETENSORS ": %.100s has no valid data_offsets", name);
        needed = end > needed ? end : needed;
    }
    if (needed != file->data_size)
        return FAIL(why, SAFETENSORS ": the file is %s: it has %" PRIu64 " bytes, not %" PRIu64,
                    needed > file->data_size ? "cut short" : "too long",
                    file->data_offset + file->data_size, file->data_offset + needed);
    return true;
}

bool safetensors_read(struct safetensors *file, int fd, uint64_t file_size, struct why *why)
{
    uint64_t size = 0;
    json_error_t error = {.text = "it could not be read"};

    *file = (struct safetensors){0};
    if (file_size >= sizeof(size) && pread(fd, &size, sizeof(size), 0) == sizeof(size))
        size = le64toh(size);
    if (file_size >= sizeof(size) && (size == 0 || size > MAX_HEADER))
        return FAIL(why, SAFETENSORS ": not a safetensors file");
    if (sizeof(size) + size > file_size)
        return FAIL(why, SAFETENSORS ": the file is cut short, within its header");

    char *text = malloc(size);

    if (text && pread(fd, text, size, sizeof(size)) == (ssize_t)size)
        file->header = json_loadb(text, size, JSON_DECODE_INT_AS_REAL, &error);
    free(text);
    if (!json_is_object(file->header))
        return FAIL(why, SAFETENSORS ": the header is not a JSON object: %s", error.text);
    file->data_offset = sizeof(size) + size;
    file->data_size = file_size - file->data_offset;
    return check_extents(file, why);
}

bool safetensors_has(const struct safetensors *file, const char *name)
{
    return json_object_get(file->header, name) != NULL;
}

bool safetensors_find(const struct safetensors *file, const char *name, uint32_t rows,
                      uint32_t columns, struct tensor *out, struct why *why)
{
    static const char *const formats[FORMATS] = {
        [FORMAT_F32] = "F32", [FORMAT_F16] = "F16", [FORMAT_BF16] = "BF16"};
    const json_t *entry = json_object_get(file->header, name);
    const json_t *shape = json_object_get(entry, "shape");
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    uint32_t format = 0;
    uint64_t begin, end;

    if (!dtype || !get_extent(entry, &begin, &end))
        return FAIL(why, SAFETENSORS ": the tensor %s is missing", name);
    while (format < FORMATS && strcmp(dtype, formats[format]) != 0)
        format++;
    if (format == FORMATS)
        return FAIL(why, SAFETENSORS ": %s is %.20s, and only F32, F16 and BF16 are supported",
                    name, dtype);
    if (json_array_size(shape) != (columns ? 2 : 1) ||
        json_number_value(json_array_get(shape, 0)) != rows ||
        json_number_value(json_array_get(shape, 1)) != columns)
        return FAIL(why, SAFETENSORS ": %s does not have config.json's shape, [%u%s%.0u]", name,
                    rows, columns ? ", " : "", columns);

    *out = (struct tensor){file->data_offset + begin, end - begin, format, rows,
                           columns ? columns : 1};
    if (out->size != (uint64_t)out->rows * out->columns * (format == FORMAT_F32 ? 4 : 2))
        return FAIL(why, SAFETENSORS ": the data_offsets of %s do not fit its shape", name);
    return true;
}
