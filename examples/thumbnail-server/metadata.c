/* Exif by libexif, and the header of an ICC profile. Any thread. */
#include "metadata.h"

#include <libexif/exif-data.h>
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
    static const char exif[] = "Exif\0";

    if (size > sizeof(exif) && memcmp(segment, exif, sizeof(exif)) == 0 && !metadata->orientation &&
        metadata->exif_segments++ < MAX_EXIF_SEGMENTS)
        metadata->orientation = read_orientation(segment, size);
}

size_t metadata_profile_size(const uint8_t *profile, size_t size, const char *space)
{
    enum { SPACE_AT = 16, MAGIC_AT = 36, HEADER = 128 }; /* a profile starts with its size */
    size_t declared = size < HEADER ? 0 : exif_get_long(profile, EXIF_BYTE_ORDER_MOTOROLA);

    if (declared < HEADER || declared > size || memcmp(profile + MAGIC_AT, "acsp", 4) != 0 ||
        memcmp(profile + SPACE_AT, space, 4) != 0)
        return 0;
    return declared;
}
