/* What a JPEG's segments say about how to show it: its orientation and its colour profile. */
#ifndef METADATA_H
#define METADATA_H

#include <stddef.h>
#include <stdint.h>

/* Starts as zeros. */
struct metadata {
    unsigned orientation; /* 0 until there is a valid one */
    unsigned exif_segments;
};

/* Takes each APP1 segment, without its marker and length. */
void metadata_add(struct metadata *metadata, const uint8_t *segment, size_t size);

/* Its size without any padding. As in a viewer, a profile that is damaged or is not for this space
 * ("GRAY", "RGB " or "CMYK") counts as none: 0. */
size_t metadata_profile_size(const uint8_t *profile, size_t size, const char *space);

#endif
