/* The pipeline's two ends, as the first and last steps of a chunk's chain. */
#ifndef PIPELINE_IO_H
#define PIPELINE_IO_H

#include "options.h"

#include <evgpu/evgpu.h>
#include <stdbool.h>

struct end {
    const char *name;
    int fd;
    bool is_file;
    struct evgpu_peer *peer; /* see remote.h; an end that is one has no descriptor */
    struct evgpu_buf *buf;   /* a file buffer; for a stream, see in_turn() */
};

struct io {
    struct end in, out;
    uint64_t size;  /* of the input; 0 if unknown */
    uint64_t sound; /* the offset of the first chunk that failed */
    int stop;       /* an eventfd: once readable, a stream's reads give up */
    bool ended;     /* written by a stream's reads alone */
};

struct chunk {
    struct io *io;
    struct evgpu_buf *host, *device;
    uint64_t offset;
    size_t length; /* less than the buffers' only at the end. A stream's read writes it */
};

/* Call before any descriptor is made, or that could take the place of a closed standard stream. */
void io_guard_standard_streams(void);

/* These two print the cause of a failure. The first leaves a peer to be connected. */
bool io_open(struct io *io, struct evgpu_device *dev, const struct options *options);
bool io_close(struct io *io);

/* Steps that fill and empty chunk->device. On a stream they fail with an errno. */
void io_add_read(struct evgpu_chain *chain, struct chunk *chunk);
void io_add_write(struct evgpu_chain *chain, struct chunk *chunk);

/* Ends a read that is waiting for input, and every later one, with ECANCELED. */
void io_stop(const struct io *io);

#endif
