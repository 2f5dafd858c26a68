/* A Llama's step in 32-bit floats, but for the matrix products. Block x has one row or sample. */
#include "llama.h"

#include <math.h>

/* Over a warp; all of its lanes get the result. */
static __device__ float warp_sum(float value)
{
    for (int apart = WARP / 2; apart > 0; apart /= 2)
        value += __shfl_xor_sync(0xffffffff, value, apart);
    return value;
}

static __device__ float warp_max(float value)
{
    for (int apart = WARP / 2; apart > 0; apart /= 2)
        value = fmaxf(value, __shfl_xor_sync(0xffffffff, value, apart));
    return value;
}

/* Over a block of THREADS; all of them get the result. */
template <bool highest> static __device__ float over_block(float value)
{
    __shared__ float partial[THREADS / WARP];

    value = highest ? warp_max(value) : warp_sum(value);
    __syncthreads();
    if (threadIdx.x % WARP == 0)
        partial[threadIdx.x / WARP] = value;
    __syncthreads();
    value = partial[0];
    for (int i = 1; i < THREADS / WARP; i++)
        value = highest ? fmaxf(value, partial[i]) : value + partial[i];
    return value;
}

/* Starts the running sum x, and works out the row's cosines and sines. */
extern "C" __global__ void embed(const struct step *step, float *__restrict__ x,
                                 float *__restrict__ turns, const float *words,
                                 const uint32_t *sampled, struct shape shape)
{
    size_t at = blockIdx.x;

    if (at >= step->rows)
        return;

    struct row row = STEP_ROWS(step)[at];
    uint32_t token = row.token & PENDING ? sampled[row.token - PENDING] : row.token;
    uint32_t half = shape.head_size / 2;

    for (uint32_t i = threadIdx.x; i < shape.hidden; i += THREADS)
        x[at * shape.hidden + i] = token == BAD_TOKEN ? 0 : words[(size_t)token * shape.hidden + i];
    if (threadIdx.x < half) {
        float angle = row.position * (1 / powf(shape.rope_theta, (float)threadIdx.x / half));

        turns[at * shape.head_size + threadIdx.x] = cosf(angle);
        turns[at * shape.head_size + half + threadIdx.x] = sinf(angle);
    }
}

/* out = RMSNorm(x): of each row, or else of each sample's row. */
extern "C" __global__ void normalize(const struct step *step, float *__restrict__ out,
                                     const float *__restrict__ x, const float *gain,
                                     struct shape shape, uint32_t of_samples)
{
    size_t at = blockIdx.x;
    float squares = 0;

    if (at >= (of_samples ? step->samples : step->rows))
        return;
    x += (of_samples ? STEP_SAMPLES(step)[at].row : at) * shape.hidden;
    for (uint32_t i = threadIdx.x; i < shape.hidden; i += THREADS)
        squares += x[i] * x[i];

    float scale = 1 / sqrtf(over_block<false>(squares) / shape.hidden + shape.epsilon);

    for (uint32_t i = threadIdx.x; i < shape.hidden; i += THREADS)
        out[at * shape.hidden + i] = x[i] * scale * gain[i];
}

/* Turns a row's queries and keys by its position, and puts its keys and values in the cache. */
extern "C" __global__ void rotate(const struct step *step, float *__restrict__ qkv,
                                  float *__restrict__ cache, const float *turns, struct shape shape,
                                  uint32_t layer)
{
    if (blockIdx.x >= step->rows)
        return;

    struct row row = STEP_ROWS(step)[blockIdx.x];
    uint32_t page = STEP_PAGES(step)[row.first_page + row.position / PAGE];
    uint32_t size = shape.head_size, half = size / 2, place = row.position % PAGE;

    qkv += blockIdx.x * QKV_FLOATS(shape);
    turns += blockIdx.x * size;
    for (uint32_t n = threadIdx.x; n < (shape.heads + shape.kv_heads) * half; n += THREADS) {
        uint32_t head = n / half, i = n % half;
        float *pair = qkv + head * size + i, a = pair[0], b = pair[half];

        pair[0] = a * turns[i] - b * turns[half + i];
        pair[half] = b * turns[i] + a * turns[half + i];
        if (head < shape.heads)
            continue;

        float *tile = TILE(cache, shape, page, layer, head - shape.heads);

        for (uint32_t k = 0; k < size; k += half) {
            tile[(k + i) * PAGE + place] = pair[k];
            tile[(PAGE + place) * size + k + i] = pair[shape.kv_heads * size + k];
        }
    }
}

/* The lane's share of a softmax over some of a row's tokens, and of their values' weighted sum.
 * All is relative to the highest score so far. */
struct softmax {
    float highest, total, sums[MAX_HEAD_SIZE / WARP];
};

/* Raises so_far->highest to at least that score. */
static __device__ void rescale(struct softmax *so_far, float score)
{
    float highest = fmaxf(so_far->highest, score), shrink = expf(so_far->highest - highest);

    so_far->highest = highest;
    so_far->total *= shrink;
    for (uint32_t k = 0; k < MAX_HEAD_SIZE / WARP; k++)
        so_far->sums[k] *= shrink;
}

/* The loops are unrolled so that their loads are all under way at once. */
static __device__ float score_of(const float *query, const float *key, uint32_t size)
{
    float score = 0;

    for (uint32_t first = 0; first < size; first += GRAIN) {
#pragma unroll
        for (uint32_t i = first; i < first + GRAIN; i++)
            score += query[i] * key[i * PAGE];
    }
    return score / sqrtf((float)size);
}

static __device__ void add_values(struct softmax *so_far, const float *weights, const float *tile,
                                  uint32_t count, uint32_t size)
{
    for (uint32_t k = 0; k < MAX_HEAD_SIZE / WARP; k++) {
        uint32_t column = k * WARP + threadIdx.x;

        if (column >= size)
            break;
#pragma unroll
        for (uint32_t t = 0; t < PAGE; t++)
            so_far->sums[k] += t < count ? weights[t] * tile[(PAGE + t) * size + column] : 0;
    }
}

/* Block y has a head of keys. Thread y picks a query head that shares it, and thread z a share of
 * the tokens. A warp's lanes score a token each, and then each sums some columns of those tokens'
 * values. Last, each head's first warp joins the shares. */
extern "C" __global__ void __launch_bounds__(MAX_WARPS *WARP)
    attend(const struct step *step, float *__restrict__ out, const float *__restrict__ qkv,
           const float *__restrict__ cache, struct shape shape, uint32_t layer)
{
    __shared__ float all_weights[MAX_WARPS][WARP];
    __shared__ struct softmax shares[MAX_WARPS][WARP];

    if (blockIdx.x >= step->rows)
        return;

    struct row row = STEP_ROWS(step)[blockIdx.x];
    const uint32_t *pages = STEP_PAGES(step) + row.first_page;
    uint32_t lane = threadIdx.x, head = blockIdx.y * blockDim.y + threadIdx.y;
    uint32_t size = shape.head_size, length = row.position + 1;
    uint32_t warp = threadIdx.y * blockDim.z + threadIdx.z;
    const float *query = qkv + blockIdx.x * QKV_FLOATS(shape) + head * size;
    float *weights = all_weights[warp];
    struct softmax mine = {-INFINITY, 0, {0}};

    for (uint32_t first = threadIdx.z * WARP; first < length; first += blockDim.z * WARP) {
        float score = -INFINITY;

        if (first + lane < length)
            score = score_of(query,
                             TILE(cache, shape, pages[(first + lane) / PAGE], layer, blockIdx.y) +
                                 lane % PAGE,
                             size);
        rescale(&mine, warp_max(score));
        weights[lane] = expf(score - mine.highest);
        mine.total += weights[lane];
        __syncwarp();
        for (uint32_t t = first; t < min(first + WARP, length); t += PAGE)
            add_values(&mine, weights + (t - first),
                       TILE(cache, shape, pages[t / PAGE], layer, blockIdx.y), length - t, size);
        __syncwarp();
    }
    shares[warp][lane] = mine;
    __syncthreads();
    if (threadIdx.z != 0)
        return;
    for (uint32_t z = 1; z < blockDim.z && z * WARP < length; z++) {
        struct softmax other = shares[warp + z][lane];

        rescale(&mine, other.highest);
        rescale(&other, mine.highest);
        mine.total += other.total;
        for (uint32_t k = 0; k < MAX_HEAD_SIZE / WARP; k++)
            mine.sums[k] += other.sums[k];
    }

    float total = warp_sum(mine.total);

    for (uint32_t k = 0; k < MAX_HEAD_SIZE / WARP; k++)
        if (k * WARP + lane < size)
            out[((size_t)blockIdx.x * shape.heads + head) * size + k * WARP + lane] =
                mine.sums[k] / total;
}

/* out = SiLU(first half of a row of both) * its second half. */
extern "C" __global__ void gate(const struct step *step, float *__restrict__ out,
                                const float *__restrict__ both, struct shape shape)
{
    size_t at = (size_t)blockIdx.x * shape.inner;

    for (uint32_t i = threadIdx.x; i < shape.inner && blockIdx.x < step->rows; i += THREADS) {
        float value = both[2 * at + i];

        out[at + i] = value / (1 + expf(-value)) * both[2 * at + shape.inner + i];
    }
}

/* ---- Sampling ---- */

static __device__ float mass_from(float least, const float *weights, uint32_t count)
{
    float mass = 0;

    for (uint32_t i = threadIdx.x; i < count; i += THREADS)
        mass += weights[i] >= least ? weights[i] : 0;
    return over_block<false>(mass);
}

/* The least weight in the nucleus, found a bit at a time, which needs no sorting. */
static __device__ float nucleus(float top_p, const float *weights, uint32_t count)
{
    float wanted = fmaxf(top_p * mass_from(0, weights, count), 1);
    uint32_t bits = 0;

    for (uint32_t bit = 1u << 29; bit; bit /= 2)
        if (mass_from(__uint_as_float(bits | bit), weights, count) >= wanted)
            bits |= bit;
    return __uint_as_float(bits);
}

/* Each thread sums a strip of the tokens, and the first finds where the chance falls. Rounding may
 * carry it past the end, and then *token stays as it is. */
static __device__ void draw(uint32_t *token, float chance, float least, const float *weights,
                            uint32_t count)
{
    __shared__ float masses[THREADS];
    uint32_t strip = (count + THREADS - 1) / THREADS, i = threadIdx.x * strip;
    float mass = 0;

    for (; i < min(count, (threadIdx.x + 1) * strip); i++)
        mass += weights[i] >= least ? weights[i] : 0;
    masses[threadIdx.x] = mass;

    float left = chance * over_block<false>(mass);

    if (threadIdx.x != 0)
        return;
    for (i = 0; i < count && left >= masses[i / strip]; i += strip)
        left -= masses[i / strip];
    for (; i < count && left >= 0; i++)
        if (weights[i] >= least && (left -= weights[i]) < 0)
            *token = i;
}

/* Turns the logits into weights, of which the greatest is 1. */
extern "C" __global__ void __launch_bounds__(THREADS)
    sample(const struct step *step, uint32_t *sampled, float *logits, struct shape shape)
{
    if (blockIdx.x >= step->samples)
        return;

    struct sample how = STEP_SAMPLES(step)[blockIdx.x];
    uint32_t count = shape.vocabulary, best = 0;
    float mine = -INFINITY;

    logits += (size_t)blockIdx.x * count;
    for (uint32_t i = threadIdx.x; i < count; i += THREADS) {
        float logit = isfinite(logits[i]) ? logits[i] : INFINITY;

        best = logit > mine ? i : best;
        mine = fmaxf(mine, logit);
    }

    float highest = over_block<true>(mine);

    best = (uint32_t)-over_block<true>(mine == highest ? -(float)best : -INFINITY);
    if (threadIdx.x == 0)
        sampled[blockIdx.x] = highest == INFINITY ? BAD_TOKEN : best;
    if (how.temperature == 0 || highest == INFINITY)
        return;
    for (uint32_t i = threadIdx.x; i < count; i += THREADS)
        logits[i] = expf((logits[i] - highest) / how.temperature);
    __syncthreads();
    draw(&sampled[blockIdx.x], how.chance, how.top_p < 1 ? nucleus(how.top_p, logits, count) : 0,
         logits, count);
}
