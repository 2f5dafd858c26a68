/* llama.cu's kernels for the CPU, a block at a time, in the compiler's portable vectors. The build
 * gives each further copy an instruction set, and a name in TUNED_FORMS. */
#include "tuned.h"

#include "llama.h"
#include "vectors.h"

#include <math.h>
#include <string.h>

#ifndef TUNED_FORMS
#define TUNED_FORMS tuned_baseline
#endif

static int normalize(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    const struct step *step = args[0];
    const struct shape shape = *(const struct shape *)args[4];
    uint32_t of_samples = *(const uint32_t *)args[5];
    size_t at = block[0];

    (void)grid;
    if (at >= (of_samples ? step->samples : step->rows))
        return 0;

    size_t from = (of_samples ? STEP_SAMPLES(step)[at].row : at) * shape.hidden;
    const float *x = (const float *)args[2] + from, *gain = args[3];
    float *out = (float *)args[1] + at * shape.hidden;
    vec squares = splat(0);

    for (uint32_t i = 0; i < shape.hidden; i += LANES)
        squares += AT(x, i) * AT(x, i);

    float scale = 1 / sqrtf(sum_of_lanes(squares, 0) / (float)shape.hidden + shape.epsilon);

    for (uint32_t i = 0; i < shape.hidden; i += LANES)
        AT(out, i) = AT(x, i) * scale * AT(gain, i);
    return 0;
}

static int rotate(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));
    const struct step *step = args[0];
    const struct shape shape = *(const struct shape *)args[4];

    (void)grid;
    if (block[0] >= step->rows)
        return 0;

    struct row row = STEP_ROWS(step)[block[0]];
    uint32_t page = STEP_PAGES(step)[row.first_page + row.position / PAGE];
    size_t size = shape.head_size, half = size / 8, place = row.position % PAGE;
    float *qkv = (float *)args[1] + block[0] * QKV_FLOATS(shape);
    const quad *turns = (const quad *)args[3] + block[0] * 2 * half;

    for (size_t head = 0; head < shape.heads + shape.kv_heads; head++) {
        quad *pairs = (quad *)(qkv + head * size);

        for (size_t i = 0; i < half; i++) {
            quad a = pairs[i], b = pairs[half + i];

            pairs[i] = a * turns[i] - b * turns[half + i];
            pairs[half + i] = b * turns[i] + a * turns[half + i];
        }
    }
    for (size_t head = 0; head < shape.kv_heads; head++) {
        const float *key = qkv + (shape.heads + head) * size;
        float *tile = TILE((float *)args[2], shape, page, *(const uint32_t *)args[5], head);

        for (size_t i = 0; i < size; i++)
            tile[i * PAGE + place] = key[i];
        memcpy(tile + (PAGE + place) * size, key + shape.kv_heads * size, size * sizeof(float));
    }
    return 0;
}

/* One query's softmax over the pages so far. */
struct softmax {
    float sums[MAX_HEAD_SIZE];
    vec totals;
    float highest;
};

/* Pages lie far apart, where no processor would guess, so the next is fetched meanwhile. */
INLINE void attend_page(struct softmax *so_far, const float *query, const float *tile,
                        const float *next, uint32_t count, size_t size)
{
    float weights[PAGE], highest = so_far->highest, scale = 1 / sqrtf((float)size);

    for (size_t t = 0; t < PAGE; t += LANES) {
        vec scores[4] = {0};

        for (size_t i = 0; i < size; i += 4) {
            UNROLLED (k, 4) {
                scores[k] += query[i + k] * AT(tile, (i + k) * PAGE + t);
                if (next) {
                    __builtin_prefetch(next + (i + k) * PAGE, 0, 2);
                    __builtin_prefetch(next + (size + i + k) * PAGE, 0, 2);
                }
            }
        }
        AT(weights, t) = (scores[0] + scores[1] + scores[2] + scores[3]) * scale;
    }
    for (size_t t = count; t < PAGE; t++)
        weights[t] = -INFINITY;
    for (size_t t = 0; t < count; t++)
        highest = weights[t] > highest ? weights[t] : highest;

    vec shrink = exponential(splat(so_far->highest - highest));

    so_far->highest = highest;
    so_far->totals *= shrink;
    for (size_t t = 0; t < PAGE; t += LANES)
        so_far->totals += AT(weights, t) = exponential(AT(weights, t) - highest);
    for (size_t i = 0; i < size; i += LANES) {
        vec sum = splat(0);

        UNROLLED (t, count)
            sum += weights[t] * AT(tile, (PAGE + t) * size + i);
        AT(so_far->sums, i) = AT(so_far->sums, i) * shrink + sum;
    }
}

static int attend(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    const struct step *step = args[0];
    const struct shape shape = *(const struct shape *)args[4];

    if (block[0] >= step->rows)
        return 0;

    struct row row = STEP_ROWS(step)[block[0]];
    const uint32_t *pages = STEP_PAGES(step) + row.first_page;
    size_t group = grid->threads[1], size = shape.head_size, column = block[1] * group * size;
    const float *queries = (const float *)args[2] + block[0] * QKV_FLOATS(shape) + column;
    const float *tiles = TILE((const float *)args[3], shape, 0, *(uint32_t *)args[5], block[1]);
    float *out = (float *)args[1] + block[0] * (shape.heads * size) + column;
    uint32_t last = row.position / PAGE;
    struct softmax heads[MAX_GROUP];

    for (size_t h = 0; h < group; h++)
        heads[h] = (struct softmax){.highest = -INFINITY};
    for (uint32_t p = 0; p <= last; p++) {
        const float *tile = tiles + pages[p] * PAGE_FLOATS(shape);

        for (size_t h = 0; h < group; h++) {
            if (p == last)
                attend_page(&heads[h], queries + h * size, tile, NULL, row.position % PAGE + 1,
                            size);
            else
                attend_page(&heads[h], queries + h * size, tile,
                            h ? NULL : tiles + pages[p + 1] * PAGE_FLOATS(shape), PAGE, size);
        }
    }
    for (size_t h = 0; h < group; h++) {
        float scale = 1 / sum_of_lanes(heads[h].totals, 0);

        for (size_t i = 0; i < size; i += LANES)
            AT(out, h * size + i) = AT(heads[h].sums, i) * scale;
    }
    return 0;
}

static int gate(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    const struct step *step = args[0];
    size_t inner = ((const struct shape *)args[3])->inner;
    float *out = (float *)args[1] + block[0] * inner;
    const float *both = (const float *)args[2] + block[0] * 2 * inner;

    (void)grid;
    for (size_t i = 0; i < inner && block[0] < step->rows; i += LANES) {
        vec x = AT(both, i), small = exponential(-larger(x, -x));

        AT(out, i) = x * choose(x < 0, small, splat(1)) / (1 + small) * AT(both, inner + i);
    }
    return 0;
}

/* ---- Sampling ---- */

/* The vector at i, in which what is past count is the filler. */
INLINE vec load(const float *floats, size_t i, size_t count, float filler)
{
    if (i + LANES <= count)
        return AT(floats, i);

    vec last = splat(filler);

    memcpy(&last, floats + i, (count - i) * sizeof(float));
    return last;
}

static float mass_from(float least, const float *weights, size_t count)
{
    vec masses = splat(0);

    for (size_t i = 0; i < count; i += LANES) {
        vec each = load(weights, i, count, 0);

        masses += choose(each >= least, each, splat(0));
    }
    return sum_of_lanes(masses, 0);
}

static float nucleus(float top_p, const float *weights, size_t count)
{
    float wanted = fmaxf(top_p * mass_from(0, weights, count), 1);
    union {
        uint32_t bits;
        float weight;
    } least = {0};

    for (uint32_t bit = 1u << 29; bit; bit /= 2) {
        least.bits |= bit;
        if (mass_from(least.weight, weights, count) < wanted)
            least.bits -= bit;
    }
    return least.weight;
}

static uint32_t most_likely(const float *logits, size_t count)
{
    vec highest = splat(logits[0]), zeros = splat(0);
    uint32_t best = 0;

    for (size_t i = 0; i < count; i += LANES) {
        vec each = load(logits, i, count, logits[0]);

        highest = larger(each, highest);
        zeros += each * 0;
    }
    if (isnan(sum_of_lanes(zeros, 0)))
        return BAD_TOKEN;
    for (int lane = 1; lane < LANES; lane++)
        highest[0] = fmaxf(highest[0], highest[lane]);
    while (logits[best] != highest[0])
        best++;
    return best;
}

static int sample(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    const struct step *step = args[0];
    size_t count = ((const struct shape *)args[3])->vocabulary, i = 0;
    uint32_t *token = (uint32_t *)args[1] + block[0];
    float *logits = (float *)args[2] + block[0] * count;

    (void)grid;
    if (block[0] >= step->samples)
        return 0;

    struct sample how = STEP_SAMPLES(step)[block[0]];

    *token = most_likely(logits, count);
    if (how.temperature == 0 || *token == BAD_TOKEN)
        return 0;

    float highest = logits[*token];

    for (; i + LANES <= count; i += LANES)
        AT(logits, i) = exponential((AT(logits, i) - highest) / how.temperature);
    for (; i < count; i++)
        logits[i] = expf((logits[i] - highest) / how.temperature);

    float least = how.top_p < 1 ? nucleus(how.top_p, logits, count) : 0;
    double left = how.chance * mass_from(least, logits, count);

    for (i = 0; i < count && left >= 0; i++)
        if (logits[i] >= least && (left -= logits[i]) < 0)
            *token = (uint32_t)i;
    return 0;
}

const struct tuned_forms TUNED_FORMS = {normalize, rotate, attend, gate, sample};
