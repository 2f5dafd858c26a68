/* What BERT's forward pass does between its matrix products, in 32-bit floats. */
#include "bert.h"

#include <math.h>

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

/* Looks up each token's row, and adds those of its type and position. A warp has a row. */
extern "C" __global__ void gather(const struct batch *batch, float *__restrict__ x,
                                  const float *words, const float *types, const float *positions,
                                  struct shape shape)
{
    size_t row = blockIdx.x * NORM_ROWS + threadIdx.x / WARP, hidden = shape.hidden;

    if (row >= batch->tokens)
        return;

    struct token token = BATCH_TOKENS(batch)[row];

    for (uint32_t i = threadIdx.x % WARP; i < hidden; i += WARP)
        x[row * hidden + i] =
            words[token.id * hidden + i] + types[i] + positions[token.position * hidden + i];
}

/* In place. A warp has a row. */
extern "C" __global__ void layer_norm(const struct batch *batch, float *__restrict__ x,
                                      const float *gain, const float *bias, struct shape shape)
{
    size_t row = blockIdx.x * NORM_ROWS + threadIdx.x / WARP;
    uint32_t lane = threadIdx.x % WARP;
    float sum = 0, squares = 0;

    if (row >= batch->tokens)
        return;
    x += row * shape.hidden;
    for (uint32_t i = lane; i < shape.hidden; i += WARP)
        sum += x[i];

    float mean = sum_across<WARP>(sum) / (float)shape.hidden;

    for (uint32_t i = lane; i < shape.hidden; i += WARP)
        squares += (x[i] - mean) * (x[i] - mean);

    float scale = 1 / sqrtf(sum_across<WARP>(squares) / (float)shape.hidden + shape.epsilon);

    for (uint32_t i = lane; i < shape.hidden; i += WARP)
        x[i] = (x[i] - mean) * scale * gain[i] + bias[i];
}

/* One head's part of QUERIES rows, as far as the text has them, and zeros for the rest. */
static __device__ void load_tile(float *tile, const float *rows, uint32_t count, struct shape shape)
{
    for (uint32_t i = threadIdx.x; i < QUERIES * shape.head_size; i += THREADS) {
        uint32_t row = i / shape.head_size, column = i % shape.head_size;

        tile[row * (shape.head_size + 1) + column] =
            row < count ? rows[(size_t)row * 3 * shape.hidden + column] : 0;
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
    size_t stride = 3 * (size_t)shape.hidden;
    const float *rows = qkv + text.first_row * stride + head;
    float *queries = shared, *others = queries + QUERIES * pitch;
    float *shares = others + QUERIES * pitch + query * (QUERIES + 1);
    float scale = 1 / sqrtf((float)size), highest = -INFINITY, total = 0, sums[COLUMNS] = {0};

    load_tile(queries, rows + tile.first_query * stride, text.length - tile.first_query, shape);
    for (uint32_t start = 0; start < text.length; start += QUERIES) {
        float scores[KEYS] = {0}, high = highest, sum = 0;

        load_tile(others, rows + start * stride + shape.hidden, text.length - start, shape);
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
        load_tile(others, rows + start * stride + 2 * shape.hidden, text.length - start, shape);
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
    y += (size_t)(text.first_row + tile.first_query + query) * shape.hidden + head;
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
    const float *values = x + (size_t)text.first_row * shape.hidden + column;
    float result = values[0];

    for (size_t row = 1; row < text.length && pooling != POOL_FIRST; row++)
        result = pooling == POOL_MAX ? fmaxf(result, values[row * shape.hidden])
                                     : result + values[row * shape.hidden];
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
