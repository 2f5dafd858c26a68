/* BERT's forward pass in 32-bit floats, and the two kernels that lay its weights out. */
#include "../model/elements.h"
#include "bert.h"

#include <math.h>

/* ---- Loading ---- */

static __device__ float element(const void *tensor, uint32_t format, size_t index)
{
    if (format == FORMAT_F32)
        return ((const float *)tensor)[index];

    uint32_t bits = ((const uint16_t *)tensor)[index];

    if (format == FORMAT_BF16)
        return __uint_as_float(bits << 16);

    uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size =
        exponent == 0
            ? (float)fraction / (1 << 24)
            : __uint_as_float((exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);

    return bits >> 15 ? -size : size;
}

extern "C" __global__ void widen(float *out, const void *tensor, uint32_t format, uint32_t count)
{
    uint32_t index = blockIdx.x * THREADS + threadIdx.x;

    if (index < count)
        out[index] = element(tensor, format, index);
}

/* Turns each row of a tensor into a column of a panel. Grid: panels by THREADS / PANEL inputs. */
extern "C" __global__ void pack(float *panels, const void *tensor, uint32_t format, uint32_t rows,
                                uint32_t columns, uint32_t panel_floats)
{
    uint32_t lane = threadIdx.x % PANEL, row = blockIdx.x * PANEL + lane;
    uint32_t column = blockIdx.y * (THREADS / PANEL) + threadIdx.x / PANEL;

    if (column < columns)
        panels[(size_t)blockIdx.x * panel_floats + column * PANEL + lane] =
            row < rows ? element(tensor, format, (size_t)row * columns + column) : 0;
}

/* ---- The forward pass ---- */

/* Over each `lanes` neighbouring threads; all of them get the result. */
template <int lanes> static __device__ float sum_across(float value)
{
    for (int step = lanes / 2; step > 0; step /= 2)
        value += __shfl_xor_sync(0xffffffff, value, step);
    return value;
}

template <int lanes> static __device__ float max_across(float value)
{
    for (int step = lanes / 2; step > 0; step /= 2)
        value = fmaxf(value, __shfl_xor_sync(0xffffffff, value, step));
    return value;
}

/* Looks up each token's two addends for the first `add_norm`. A warp has a row. */
extern "C" __global__ void gather(const struct batch *batch, float *__restrict__ x,
                                  float *__restrict__ y, const float *words, const float *types,
                                  const float *positions, struct shape shape)
{
    size_t row = blockIdx.x * NORM_ROWS + threadIdx.x / WARP;

    if (row >= batch->tokens)
        return;

    struct token token = BATCH_TOKENS(batch)[row];

    for (uint32_t i = threadIdx.x % WARP; i < shape.hidden; i += WARP) {
        x[row * shape.width + i] = words[(size_t)token.id * shape.hidden + i] + types[i];
        y[row * shape.width + i] = positions[(size_t)token.position * shape.hidden + i];
    }
}

/* x = LayerNorm(x + y). A warp has a row. */
extern "C" __global__ void add_norm(const struct batch *batch, float *__restrict__ x,
                                    const float *__restrict__ y, const float *gain,
                                    const float *bias, struct shape shape)
{
    size_t row = blockIdx.x * NORM_ROWS + threadIdx.x / WARP;
    uint32_t lane = threadIdx.x % WARP;
    float sum = 0, squares = 0;

    if (row >= batch->tokens)
        return;
    x += row * shape.width;
    y += row * shape.width;
    for (uint32_t i = lane; i < shape.hidden; i += WARP)
        sum += x[i] += y[i];

    float mean = sum_across<WARP>(sum) / (float)shape.hidden;

    for (uint32_t i = lane; i < shape.hidden; i += WARP)
        squares += (x[i] - mean) * (x[i] - mean);

    float scale = 1 / sqrtf(sum_across<WARP>(squares) / (float)shape.hidden + shape.epsilon);

    for (uint32_t i = lane; i < shape.hidden; i += WARP)
        x[i] = (x[i] - mean) * scale * gain[i] + bias[i];
}

static __device__ float gelu(float x)
{
    return 0.5f * x * (1 + erff(x * 0.70710678f));
}

/* A block has LINEAR_ROWS rows of one panel, and a thread 4 by 4 of those outputs. The inputs
 * pass through shared memory DEPTH at a time. */
extern "C" __global__ void __launch_bounds__(THREADS)
    linear(const struct batch *batch, float *__restrict__ y, const float *__restrict__ x,
           const float *__restrict__ weights, struct product product)
{
    enum { DEPTH = 32, ACROSS = PANEL / 4 };
    __shared__ float xs[LINEAR_ROWS][DEPTH + 1];
    __shared__ float4 ws[DEPTH][ACROSS];
    uint32_t first_row = blockIdx.x * LINEAR_ROWS, tokens = batch->tokens;

    if (first_row >= tokens)
        return;

    const float4 *panel = (const float4 *)(weights + blockIdx.y * PANEL_FLOATS(product.inputs));
    uint32_t across = threadIdx.x % ACROSS, down = threadIdx.x / ACROSS * 4;
    float4 sums[4] = {panel[across], panel[across], panel[across], panel[across]};

    for (uint32_t start = 0; start < product.inputs; start += DEPTH) {
        for (uint32_t i = threadIdx.x; i < LINEAR_ROWS * DEPTH; i += THREADS) {
            size_t row = first_row + i / DEPTH, input = start + i % DEPTH;

            xs[i / DEPTH][i % DEPTH] =
                row < tokens && input < product.inputs ? x[row * product.x_width + input] : 0;
        }
        for (uint32_t i = threadIdx.x; i < DEPTH * ACROSS; i += THREADS)
            ws[i / ACROSS][i % ACROSS] = start + i / ACROSS < product.inputs
                                             ? panel[(start + 1) * ACROSS + i]
                                             : make_float4(0, 0, 0, 0);
        __syncthreads();
        for (int k = 0; k < DEPTH && first_row + down < tokens; k++) {
            float4 w = ws[k][across];

            for (int r = 0; r < 4; r++) {
                float value = xs[down + r][k];

                sums[r].x += value * w.x;
                sums[r].y += value * w.y;
                sums[r].z += value * w.z;
                sums[r].w += value * w.w;
            }
        }
        __syncthreads();
    }
    for (int r = 0; r < 4; r++) {
        size_t row = first_row + down + r;
        float4 s = sums[r];

        if (row < tokens)
            ((float4 *)(y + row * product.y_width))[blockIdx.y * ACROSS + across] =
                product.gelu ? make_float4(gelu(s.x), gelu(s.y), gelu(s.z), gelu(s.w)) : s;
    }
}

/* One head's part of QUERIES rows, as far as the text has them, and zeros for the rest. */
static __device__ void load_tile(float *tile, const float *rows, uint32_t count, struct shape shape)
{
    for (uint32_t i = threadIdx.x; i < QUERIES * shape.head_size; i += THREADS) {
        uint32_t row = i / shape.head_size, column = i % shape.head_size;

        tile[row * (shape.head_size + 1) + column] =
            row < count ? rows[(size_t)row * 3 * shape.width + column] : 0;
    }
}

/* Self-attention. A row of qkv holds a token's query, key and value. A block has one tile and one
 * head, and TEAM threads share a query. The softmax is kept up to date as the keys go by, so no
 * matrix of scores is ever stored. */
extern "C" __global__ void __launch_bounds__(THREADS)
    attend(const struct batch *batch, float *__restrict__ y, const float *__restrict__ qkv,
           struct shape shape)
{
    enum { TEAM = THREADS / QUERIES, KEYS = QUERIES / TEAM, COLUMNS = MAX_HEAD_SIZE / TEAM };
    extern __shared__ float shared[];

    if (blockIdx.x >= batch->tiles)
        return;

    struct tile tile = BATCH_TILES(batch)[blockIdx.x];
    struct text text = BATCH_TEXTS(batch)[tile.text];
    uint32_t query = threadIdx.x / TEAM, member = threadIdx.x % TEAM;
    uint32_t size = shape.head_size, head = blockIdx.y * size, pitch = size + 1;
    size_t stride = 3 * (size_t)shape.width;
    const float *rows = qkv + text.first_row * stride + head;
    float *queries = shared, *others = queries + QUERIES * pitch;
    float *shares = others + QUERIES * pitch + query * (QUERIES + 1);
    float scale = 1 / sqrtf((float)size), highest = -INFINITY, total = 0, sums[COLUMNS] = {0};

    load_tile(queries, rows + tile.first_query * stride, text.length - tile.first_query, shape);
    for (uint32_t start = 0; start < text.length; start += QUERIES) {
        float scores[KEYS] = {0}, high = highest, sum = 0;

        load_tile(others, rows + start * stride + shape.width, text.length - start, shape);
        __syncthreads();
        for (uint32_t i = 0; i < size; i++)
            for (int k = 0; k < KEYS; k++)
                scores[k] += queries[query * pitch + i] * others[(member + k * TEAM) * pitch + i];
        for (int k = 0; k < KEYS; k++) {
            scores[k] = start + member + k * TEAM < text.length ? scores[k] * scale : -INFINITY;
            high = fmaxf(high, scores[k]);
        }
        high = max_across<TEAM>(high);
        for (int k = 0; k < KEYS; k++)
            sum += shares[member + k * TEAM] = expf(scores[k] - high);

        float shrink = expf(highest - high);

        highest = high;
        total = total * shrink + sum;
        __syncthreads();
        load_tile(others, rows + start * stride + 2 * shape.width, text.length - start, shape);
        __syncthreads();
#pragma unroll
        for (int c = 0; c < COLUMNS; c++) {
            if (member + c * TEAM >= size)
                continue;
            sums[c] *= shrink;
            for (int key = 0; key < QUERIES; key++)
                sums[c] += shares[key] * others[key * pitch + member + c * TEAM];
        }
        __syncthreads();
    }
    total = sum_across<TEAM>(total);
    if (tile.first_query + query >= text.length)
        return;
    y += (size_t)(text.first_row + tile.first_query + query) * shape.width + head;
#pragma unroll
    for (int c = 0; c < COLUMNS; c++)
        if (member + c * TEAM < size)
            y[member + c * TEAM] = sums[c] / total;
}

/* A text's rows to its vector. Grid: texts by THREADS columns. */
extern "C" __global__ void pool(const struct batch *batch, float *__restrict__ vectors,
                                const float *__restrict__ x, struct shape shape, uint32_t pooling)
{
    uint32_t column = blockIdx.y * THREADS + threadIdx.x;

    if (blockIdx.x >= batch->texts || column >= shape.hidden)
        return;

    struct text text = BATCH_TEXTS(batch)[blockIdx.x];
    const float *values = x + (size_t)text.first_row * shape.width + column;
    float result = values[0];

    for (size_t row = 1; row < text.length && pooling != POOL_FIRST; row++)
        result = pooling == POOL_MAX ? fmaxf(result, values[row * shape.width])
                                     : result + values[row * shape.width];
    if (pooling == POOL_MEAN)
        result /= (float)text.length;
    if (pooling == POOL_MEAN_SQRT)
        result /= sqrtf((float)text.length);
    vectors[(size_t)blockIdx.x * shape.hidden + column] = result;
}

/* Scales a vector to length 1. A block is one warp, and has one text. */
extern "C" __global__ void normalize(const struct batch *batch, float *vectors, struct shape shape)
{
    float *vector = vectors + (size_t)blockIdx.x * shape.hidden, squares = 0;

    if (blockIdx.x >= batch->texts)
        return;
    for (uint32_t i = threadIdx.x; i < shape.hidden; i += WARP)
        squares += vector[i] * vector[i];

    float length = fmaxf(sqrtf(sum_across<WARP>(squares)), 1e-12f);

    for (uint32_t i = threadIdx.x; i < shape.hidden; i += WARP)
        vector[i] /= length;
}
