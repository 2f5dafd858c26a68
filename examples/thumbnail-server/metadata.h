/* What a JPEG's segments say about how to show it: its orientation and its colour profile. */
#ifndef METADATA_H
#define METADATA_H

#include <stddef.h>
#include <stdint.h>

/* Starts as zeros. It points into the segments. */
struct metadata {
    unsigned orientation; /* 0 until there is a valid one */
    unsigned exif_segments;
    struct piece {
        const uint8_t *bytes;
        size_t size;
    } pieces[256]; /* of the profile, by their numbers */
};

/* Takes each APP1 and APP2 segment, without its marker and length. */
void metadata_add(struct metadata *metadata, const uint8_t *segment, size_t size);

/* Sets *profile to the whole profile, to be freed. As in a viewer, one that is damaged or is not
 * for this space ("GRAY", "RGB " or "CMYK") counts as none: NULL. Returns -1 without memory. */
int metadata_profile(const struct metadata *metadata, const char *space, uint8_t **profile,
                     size_t *size);

#endif
