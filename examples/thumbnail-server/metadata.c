/* Exif by libexif, and the ICC profile joined from its segments. Any thread. */
#include "metadata.h"

#include <libexif/exif-data.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_EXIF_SEGMENTS = 8 }; /* editors leave two or three; each costs a parse */

/* The standard asks for a SHORT, and writers use every type of integer. */
static uint32_t integer_of(const ExifEntry *entry, ExifByteOrder order)
{
    if (!entry || !entry->data || entry->size < exif_format_get_size(entry->format))
        return 0;
    switch (entry->format) {
    case EXIF_FORMAT_BYTE:
    case EXIF_FORMAT_SBYTE:
        return entry->data[0];
    case EXIF_FORMAT_SHORT:
    case EXIF_FORMAT_SSHORT:
        return exif_get_short(entry->data, order);
    case EXIF_FORMAT_LONG:
    case EXIF_FORMAT_SLONG:
        return exif_get_long(entry->data, order);
    default:
        return 0;
    }
}

static unsigned read_orientation(const uint8_t *segment, size_t size)
{
    ExifData *exif = exif_data_new();

    if (!exif)
        return 0;
    exif_data_unset_option(exif, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
    exif_data_load_data(exif, segment, (unsigned)size);
    uint32_t value = integer_of(exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION),
                                exif_data_get_byte_order(exif));
    exif_data_unref(exif);
    return value <= 8 ? value : 0;
}

void metadata_add(struct metadata *metadata, const uint8_t *segment, size_t size)
{
    static const char exif[] = "Exif\0", icc[] = "ICC_PROFILE";
    const size_t icc_header = sizeof(icc) + 2; /* then this piece's number, and how many */

    if (size > sizeof(exif) && memcmp(segment, exif, sizeof(exif)) == 0) {
        if (!metadata->orientation && metadata->exif_segments++ < MAX_EXIF_SEGMENTS)
            metadata->orientation = read_orientation(segment, size);
    } else if (size > icc_header && memcmp(segment, icc, sizeof(icc)) == 0) {
        struct piece *piece = &metadata->pieces[segment[sizeof(icc)]];

        if (!piece->bytes)
            *piece = (struct piece){segment + icc_header, size - icc_header};
    }
}

int metadata_profile(const struct metadata *metadata, const char *space, uint8_t **profile,
                     size_t *size)
{
    enum { SPACE_AT = 16, MAGIC_AT = 36, HEADER = 128 }; /* a profile starts with its size */
    const struct piece *end = metadata->pieces + sizeof(metadata->pieces) / sizeof(*end);
    size_t total = 0;

    *profile = NULL;
    *size = 0;
    for (const struct piece *piece = metadata->pieces; piece < end; piece++)
        total += piece->size;
    if (total < HEADER)
        return 0;
    uint8_t *whole = malloc(total), *at = whole;
    if (!whole)
        return -1;
    for (const struct piece *piece = metadata->pieces; piece < end; piece++)
        if (piece->bytes)
            at = mempcpy(at, piece->bytes, piece->size);

    size_t declared = exif_get_long(whole, EXIF_BYTE_ORDER_MOTOROLA);
    if (declared < HEADER || declared > total || memcmp(whole + MAGIC_AT, "acsp", 4) != 0 ||
        memcmp(whole + SPACE_AT, space, 4) != 0) {
        free(whole);
        return 0;
    }
    *profile = whole;
    *size = declared;
    return 0;
}
