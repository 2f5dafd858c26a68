/* JPEG in and out. These calls take milliseconds, so they run on workers, never on a loop. */
#ifndef CODEC_H
#define CODEC_H

#include <event2/buffer.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Packed rows of 8-bit grey (one channel) or RGB (three). */
struct shape {
    uint32_t width, height, channels;
};

/* What to tell the client when a call returns false. */
struct refusal {
    int status;
    char cause[256];
};

/* A JPEG's bytes, and what codec_inspect() finds in its header. */
struct photo {
    const uint8_t *jpeg;
    size_t size;
    struct shape shape;   /* as stored; CMYK is decoded as RGB */
    unsigned orientation; /* EXIF's: 1 to 8, and 1 if there is no valid one */
    bool cmyk;
    uint8_t *profile;    /* the caller frees it */
    size_t profile_size; /* 0 unless that is a valid ICC profile for its colours */
};

static inline size_t shape_bytes(struct shape shape)
{
    return (size_t)shape.width * shape.height * shape.channels;
}

/* What decoding at 1/reduction gives. The last row and column may stand for fewer pixels. */
static inline struct shape shape_reduced(struct shape shape, uint32_t reduction)
{
    return (struct shape){(shape.width + reduction - 1) / reduction,
                          (shape.height + reduction - 1) / reduction, shape.channels};
}

bool codec_inspect(struct photo *photo, struct refusal *refusal);
/* reduction is 1, 2, 4 or 8. It gives up soon after another thread sets *unwanted. */
bool codec_decode(const struct photo *photo, uint32_t reduction, const atomic_bool *unwanted,
                  uint8_t *pixels, struct refusal *refusal);
/* Encodes pixels that were made from photo, with its profile if that still describes them. */
bool codec_encode(const struct photo *photo, const uint8_t *pixels, struct shape shape, int quality,
                  struct evbuffer *jpeg, struct refusal *refusal);

#endif
