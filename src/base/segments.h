/* Bytes that lie in several segments, as an evbuffer's do. */
#ifndef EVG_SEGMENTS_H
#define EVG_SEGMENTS_H

#include "base/base.h"

struct segment {
    const char *bytes;
    size_t start, size; /* start: the total size of the segments before it */
};

struct segments {
    size_t count;
    struct segment segment[];
};

/* Copies out size bytes from offset on, which the segments hold. */
void evg_segments_read(const struct segments *segments, size_t offset, char *to, size_t size);

#endif
