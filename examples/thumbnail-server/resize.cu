/* Area averaging: each output pixel is the mean of the input that it covers, pixels on its edge
 * weighted by their share. Rows, then columns, so that no thread loops over a whole picture.
 * In 32-bit integers, which suffice for sides up to 65,535, so every device gives the same bytes.
 */
#include <stdint.h>

/* A line of `from` stored pixels becomes `to`, and arrives with each `reduction` of them already
 * averaged into one. Measured so that the line is from * to long, output pixel `out` spans
 * [out * from, (out + 1) * from), and input pixel `in` spans [in * span, (in + 1) * span), where
 * span is reduction * to. */
static __device__ uint32_t overlap(uint32_t in, uint32_t span, uint32_t out, uint32_t from)
{
    uint32_t start = in * span > out * from ? in * span : out * from;
    uint32_t end = (in + 1) * span < (out + 1) * from ? (in + 1) * span : (out + 1) * from;

    return end - start;
}

/* sum / from, where inverse is 2^48 / from, rounded up. Exact for a quotient below 65,500. */
static __device__ uint32_t divided(uint32_t sum, uint64_t inverse)
{
    return (uint32_t)(sum * inverse >> 48);
}

/* Narrows each row from `width` pixels to `to`. The results keep 8 bits of fraction. */
extern "C" __global__ void shrink_rows(uint16_t *output, const uint8_t *input, uint32_t from,
                                       uint32_t to, uint32_t span, uint32_t width,
                                       uint32_t channels, uint64_t inverse)
{
    uint32_t x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y;
    uint32_t red = 0, green = 0, blue = 0;

    if (x >= to)
        return;
    for (uint32_t in = x * from / span; in * span < (x + 1) * from; in++) {
        size_t at = ((size_t)y * width + in) * channels;
        uint32_t weight = overlap(in, span, x, from);

        red += weight * input[at];
        if (channels == 3) {
            green += weight * input[at + 1];
            blue += weight * input[at + 2];
        }
    }
    output += ((size_t)y * to + x) * channels;
    output[0] = (uint16_t)divided(red * 256 + from / 2, inverse);
    if (channels == 3) {
        output[1] = (uint16_t)divided(green * 256 + from / 2, inverse);
        output[2] = (uint16_t)divided(blue * 256 + from / 2, inverse);
    }
}

/* Shortens each column likewise, and turns the picture: (x, y) becomes the output's pixel
 * number origin + x * step_x + y * step_y. */
extern "C" __global__ void shrink_columns(uint8_t *output, const uint16_t *input, uint32_t from,
                                          uint32_t span, uint32_t columns, uint32_t channels,
                                          uint64_t inverse, int32_t origin, int32_t step_x,
                                          int32_t step_y)
{
    uint32_t x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y;
    uint32_t red = 0, green = 0, blue = 0;

    if (x >= columns)
        return;
    for (uint32_t in = y * from / span; in * span < (y + 1) * from; in++) {
        size_t at = ((size_t)in * columns + x) * channels;
        uint32_t weight = overlap(in, span, y, from);

        red += weight * input[at];
        if (channels == 3) {
            green += weight * input[at + 1];
            blue += weight * input[at + 2];
        }
    }
    output += (size_t)(origin + (int32_t)x * step_x + (int32_t)y * step_y) * channels;
    output[0] = (uint8_t)(divided(red + from * 128, inverse) / 256);
    if (channels == 3) {
        output[1] = (uint8_t)(divided(green + from * 128, inverse) / 256);
        output[2] = (uint8_t)(divided(blue + from * 128, inverse) / 256);
    }
}
