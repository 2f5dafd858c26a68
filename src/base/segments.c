/* Gathering scattered bytes. Any thread. */
#include "base/segments.h"

#include <string.h>

void evg_segments_read(const struct segments *segments, size_t offset, char *to, size_t size)
{
    size_t low = 0, high = segments->count;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        if (segments->segment[middle].start <= offset)
            low = middle;
        else
            high = middle;
    }
    for (const struct segment *segment = &segments->segment[low]; size; segment++) {
        size_t skipped = offset - segment->start;
        size_t part = min_u64(size, segment->size - skipped);

        memcpy(to, segment->bytes + skipped, part);
        to += part;
        offset += part;
        size -= part;
    }
}
