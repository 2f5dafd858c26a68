/* The driver takes a module image with no length, and reads as far as the image says. */
#ifndef EVG_CUDA_IMAGE_H
#define EVG_CUDA_IMAGE_H

#include "base/base.h"

/* The size that a fatbin's or cubin's headers declare, which may be more than size. Any other image
 * is taken for PTX, and gives size. */
uint64_t evg_cuda_image_extent(const void *image, size_t size);

#endif
