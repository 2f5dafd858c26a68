/* The CPU device's forms of resize.cu's kernels. They give the same bytes, several times sooner,
 * because a block can share what each GPU thread has to work out for itself. */
#include "resize.h"

#define VALUE(type, index) (*(const type *)args[index])

static uint32_t smaller(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

/* Walks along the row: `left` is what the current input pixel has yet to give. */
static inline void narrow(uint16_t *restrict output, const uint8_t *restrict input, uint32_t count,
                          uint32_t from, uint32_t span, uint32_t left, uint32_t channels,
                          uint64_t inverse)
{
    for (uint32_t x = 0; x < count; x++) {
        uint32_t sums[3] = {0}, wanted = from;

        for (; wanted > left; wanted -= left, left = span, input += channels)
#pragma GCC unroll 3
            for (uint32_t c = 0; c < channels; c++)
                sums[c] += left * input[c];
        left -= wanted;
#pragma GCC unroll 3
        for (uint32_t c = 0; c < channels; c++)
            *output++ =
                (uint16_t)(((sums[c] + wanted * input[c]) * 256 + from / 2) * inverse >> 48);
    }
}

int shrink_rows_cpu(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    uint32_t from = VALUE(uint32_t, 2), to = VALUE(uint32_t, 3), span = VALUE(uint32_t, 4);
    uint32_t width = VALUE(uint32_t, 5), channels = VALUE(uint32_t, 6);
    uint32_t x = block[0] * grid->threads[0], count = smaller(grid->threads[0], to - x);
    uint32_t in = x * from / span, left = (in + 1) * span - x * from;
    uint16_t *output = (uint16_t *)args[0] + ((size_t)block[1] * to + x) * channels;
    const uint8_t *input = (const uint8_t *)args[1] + ((size_t)block[1] * width + in) * channels;

    if (channels == 3) /* a constant, so that the loops over them unroll */
        narrow(output, input, count, from, span, left, 3, VALUE(uint64_t, 7));
    else
        narrow(output, input, count, from, span, left, 1, VALUE(uint64_t, 7));
    return 0;
}

int shrink_columns_cpu(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    uint32_t from = VALUE(uint32_t, 2), span = VALUE(uint32_t, 3), columns = VALUE(uint32_t, 4);
    uint32_t channels = VALUE(uint32_t, 5), x = block[0] * grid->threads[0], y = block[1];
    uint32_t count = smaller(grid->threads[0], columns - x), sums[3 * RESIZE_BLOCK] = {0};
    uint64_t inverse = VALUE(uint64_t, 6);
    ptrdiff_t step = VALUE(int32_t, 8);
    ptrdiff_t pixel = VALUE(int32_t, 7) + x * step + y * (ptrdiff_t)VALUE(int32_t, 9);
    uint8_t *output = args[0];

    for (uint32_t at = y * from, in = at / span; at < (y + 1) * from; in++) {
        const uint16_t *input = (const uint16_t *)args[1] + ((size_t)in * columns + x) * channels;
        uint32_t weight = smaller((in + 1) * span, (y + 1) * from) - at;

        for (uint32_t i = 0; i < count * channels; i++)
            sums[i] += weight * input[i];
        at += weight;
    }
    for (uint32_t i = 0; i < count; i++, pixel += step)
        for (uint32_t c = 0; c < channels; c++)
            output[pixel * channels + c] =
                (uint8_t)((sums[i * channels + c] + from * 128) * inverse >> 56);
    return 0;
}
