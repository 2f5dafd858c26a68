/* The header of a safetensors file, which says where each tensor's bytes are. Blocks. */
#ifndef SAFETENSORS_H
#define SAFETENSORS_H

#include "elements.h"
#include "why.h"

#include <jansson.h>

#define SAFETENSORS "model.safetensors"

struct safetensors {
    json_t *header;
    uint64_t data_offset, data_size;
};

/* Lies within the file. */
struct tensor {
    uint64_t offset, size;
    uint32_t format; /* FORMAT_* */
    uint32_t rows, columns;
};

/* The caller releases file->header, after a failure too. */
bool safetensors_read(struct safetensors *file, int fd, uint64_t file_size, struct why *why);
bool safetensors_has(const struct safetensors *file, const char *name);
/* Fails unless the tensor has this shape. With 0 columns it is a vector, and gets 1. */
bool safetensors_find(const struct safetensors *file, const char *name, uint32_t rows,
                      uint32_t columns, struct tensor *out, struct why *why);

#endif
