/* bert.cu's hot kernels for the CPU, a block at a time, in the compiler's portable vectors. The
 * build gives each further copy an instruction set, and a name in TUNED_FORMS. */
#include "tuned.h"

#include "bert.h"
#include "vectors.h"

#include <math.h>
#include <string.h>

#ifndef TUNED_FORMS
#define TUNED_FORMS tuned_baseline
#endif

/* GROUP by WIDEST sums fill half of the registers. */
#if defined(__AVX512F__) || defined(__aarch64__)
enum { GROUP = 8 };
#else
enum { GROUP = 4 };
#endif
enum { WIDEST = 2 };

INLINE uint32_t least(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

/* out[i] = the sum over j < depth of matrix[i * across + j * down] * in[j], for i < count, where
 * each element of out and in is `wide` vectors. It writes whole groups: the last i repeats. */
INLINE void combine(size_t wide, vec *out, uint32_t count, const float *matrix, size_t across,
                    size_t down, const vec *in, uint32_t depth)
{
    for (uint32_t i = 0; i < count; i += GROUP) {
        const float *from[GROUP];
        vec sums[GROUP][WIDEST];

        UNROLLED (g, GROUP) {
            from[g] = matrix + least(i + g, count - 1) * across;
            UNROLLED (v, wide)
                sums[g][v] = splat(0);
        }
        for (size_t j = 0; j < depth; j++) {
            UNROLLED (g, GROUP)
                UNROLLED (v, wide)
                    sums[g][v] += from[g][j * down] * in[j * wide + v];
        }
        UNROLLED (g, GROUP)
            UNROLLED (v, wide)
                out[(i + g) * wide + v] = sums[g][v];
    }
}

/* One head of one text. */
struct head {
    const float *queries, *keys, *values;
    float *y;
    uint32_t length, size;
    size_t width;
};

/* Each lane has a query of its own, so the softmax never works across lanes. */
INLINE void attend_lanes(size_t wide, struct head head, size_t first, uint32_t count, vec *columns,
                         vec *scores)
{
    float *floats = (float *)columns, scale = 1 / sqrtf((float)head.size);
    size_t lanes = wide * LANES, stride = 3 * head.width;
    vec highest[WIDEST] = {splat(-INFINITY), splat(-INFINITY)}, totals[WIDEST] = {{0}};

    memset(floats, 0, head.size * lanes * sizeof(float));
    for (size_t lane = 0; lane < count; lane++)
        for (size_t i = 0; i < head.size; i++)
            floats[i * lanes + lane] = head.queries[(first + lane) * stride + i] * scale;
    combine(wide, scores, head.length, head.keys, stride, 1, columns, head.size);
    for (size_t key = 0; key < head.length; key++)
        UNROLLED (v, wide)
            highest[v] = larger(scores[key * wide + v], highest[v]);
    for (size_t key = 0; key < head.length; key++)
        UNROLLED (v, wide)
            totals[v] += scores[key * wide + v] = exponential(scores[key * wide + v] - highest[v]);
    combine(wide, columns, head.size, head.values, 1, stride, scores, head.length);
    for (size_t i = 0; i < head.size; i++)
        UNROLLED (v, wide)
            columns[i * wide + v] *= 1 / totals[v];
    for (size_t lane = 0; lane < count; lane++)
        for (size_t i = 0; i < head.size; i++)
            head.y[(first + lane) * head.width + i] = floats[i * lanes + lane];
}

static int attend(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    const struct batch *batch = args[0];
    const struct shape shape = *(const struct shape *)args[3];

    (void)grid;
    if (block[0] >= batch->tiles)
        return 0;

    struct tile tile = BATCH_TILES(batch)[block[0]];
    struct text text = BATCH_TEXTS(batch)[tile.text];
    size_t width = shape.hidden, column = (size_t)block[1] * shape.head_size;
    const float *row = (const float *)args[2] + text.first_row * 3 * width + column;
    struct head head = {row,
                        row + width,
                        row + 2 * width,
                        (float *)args[1] + text.first_row * width + column,
                        text.length,
                        shape.head_size,
                        width};
    uint32_t end = least(tile.first_query + QUERIES, text.length);
    _Alignas(64) vec columns[MAX_HEAD_SIZE * WIDEST], scores[MAX_TEXT_TOKENS * WIDEST];

    for (uint32_t first = tile.first_query; first < end; first += WIDEST * LANES) {
        if (end - first > LANES)
            attend_lanes(WIDEST, head, first, least(WIDEST * LANES, end - first), columns, scores);
        else
            attend_lanes(1, head, first, end - first, columns, scores);
    }
    return 0;
}

static void norm_row(float *x, const float *gain, const float *bias, struct shape shape)
{
    uint32_t whole = shape.hidden / LANES * LANES;
    vec sums = splat(0), squares = splat(0);
    float sum = 0, square = 0;

    for (uint32_t i = 0; i < whole; i += LANES)
        sums += AT(x, i);
    for (uint32_t i = whole; i < shape.hidden; i++)
        sum += x[i];

    float mean = sum_of_lanes(sums, sum) / (float)shape.hidden;

    for (uint32_t i = 0; i < whole; i += LANES)
        squares += (AT(x, i) - mean) * (AT(x, i) - mean);
    for (uint32_t i = whole; i < shape.hidden; i++)
        square += (x[i] - mean) * (x[i] - mean);

    float scale = 1 / sqrtf(sum_of_lanes(squares, square) / (float)shape.hidden + shape.epsilon);

    for (uint32_t i = 0; i < whole; i += LANES)
        AT(x, i) = (AT(x, i) - mean) * scale * AT(gain, i) + AT(bias, i);
    for (uint32_t i = whole; i < shape.hidden; i++)
        x[i] = (x[i] - mean) * scale * gain[i] + bias[i];
}

static int layer_norm(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    const struct batch *batch = args[0];
    const struct shape shape = *(const struct shape *)args[4];
    uint32_t first = block[0] * NORM_ROWS;

    (void)grid;
    for (size_t row = first; row < least(first + NORM_ROWS, batch->tokens); row++)
        norm_row((float *)args[1] + row * shape.hidden, args[2], args[3], shape);
    return 0;
}

const struct tuned_forms TUNED_FORMS = {attend, layer_norm};
