/* The work on single elements that goes with the libraries' products. A grid is rows by blocks of
 * columns. */
#include "elements.h"

#include <cuda_fp16.h>
#include <math.h>

static __device__ float element(const void *tensor, uint32_t format, size_t index)
{
    if (format == FORMAT_F32)
        return ((const float *)tensor)[index];
    if (format == FORMAT_F16)
        return __half2float(((const __half *)tensor)[index]);
    return __uint_as_float((uint32_t)((const uint16_t *)tensor)[index] << 16);
}

extern "C" __global__ void convert(void *array, const void *tensor, struct conversion how)
{
    size_t row = how.first_row + blockIdx.x, column = blockIdx.y * ELEMENT_THREADS + threadIdx.x;

    if (column >= how.columns)
        return;

    float value = element(tensor, how.format, (size_t)blockIdx.x * how.columns + column);

    if (how.layout == LAYOUT_PANELS)
        ((float *)
             array)[(row / PANEL_ROWS * how.columns + column) * PANEL_ROWS + row % PANEL_ROWS] =
            value;
    else if (how.layout == LAYOUT_HALVES)
        ((__half *)array)[row * how.columns + column] = __float2half(value);
    else
        ((float *)array)[row * how.columns + column] = value;
}

/* What cuBLAS leaves to do after a product. bias is read only if there is one. */
extern "C" __global__ void finish(float *__restrict__ y, const float *__restrict__ bias,
                                  uint32_t columns, bool biased, bool gelu)
{
    uint32_t column = blockIdx.y * ELEMENT_THREADS + threadIdx.x;

    if (column >= columns)
        return;
    y += (size_t)blockIdx.x * columns + column;

    float value = biased ? *y + bias[column] : *y;

    *y = gelu ? 0.5f * value * (1 + erff(value * 0.70710678f)) : value;
}
