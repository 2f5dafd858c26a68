/* The shapes and their answers. No size is a multiple of its block. */
#include "references.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "builtins.h"

#define ANSWER(name, Out, In)                                                             \
    static void name##_typed(const struct shape *shape, Out *out, const In *in);          \
    static void name(const struct shape *shape, void *out, const void *in)                \
    {                                                                                     \
        name##_typed(shape, out, in);                                                     \
    }                                                                                     \
    static void name##_typed(const struct shape *shape __attribute__((unused)), Out *out, \
                             const In *in)

ANSWER(product, float, float)
{
    uint32_t rows = shape->values[0], columns = shape->values[1], depth = shape->values[2];

    for (uint32_t i = 0; i < rows * columns; i++) {
        double sum = 0;

        for (uint32_t k = 0; k < depth; k++)
            sum += (double)in[i / columns * depth + k] * in[k * columns + i % columns];
        out[i] = (float)sum;
    }
}

ANSWER(transpose, uint32_t, uint32_t)
{
    uint32_t rows = shape->values[0], columns = shape->values[1];

    for (uint32_t i = 0; i < rows * columns; i++)
        out[i % columns * rows + i / columns] = in[i];
}

ANSWER(tree_sum, uint32_t, uint32_t)
{
    for (uint32_t i = 0; i < shape->values[0]; i++)
        out[i / shape->grid.threads[0]] += in[i];
}

ANSWER(grid_sum, uint64_t, uint32_t)
{
    for (uint32_t i = 0; i < 4 * shape->values[0]; i++)
        *out += in[i];
}

ANSWER(scan, uint32_t, uint32_t)
{
    for (uint32_t i = 0; i < shape->values[0]; i++)
        out[i] = in[i] + (i % shape->grid.threads[0] ? out[i - 1] : 0);
}

ANSWER(softmax, float, float)
{
    uint32_t columns = shape->values[0];

    for (uint32_t row = 0; row < shape->grid.blocks[0]; row++, in += columns, out += columns) {
        double sum = 0;

        for (uint32_t i = 0; i < columns; i++)
            sum += exp((double)in[i]);
        for (uint32_t i = 0; i < columns; i++)
            out[i] = (float)(exp((double)in[i]) / sum);
    }
}

ANSWER(histogram, uint32_t, uint8_t)
{
    for (uint32_t i = 0; i < shape->values[0]; i++)
        out[in[i]]++;
}

ANSWER(smooth, uint32_t, uint32_t)
{
    static const uint32_t weights[] = {1, 4, 6, 4, 1};

    for (uint32_t i = 0; i < shape->values[0]; i++)
        for (uint32_t tap = 0; tap < 5; tap++)
            if (i + tap - 2 < shape->values[0])
                out[i] += weights[tap] * in[i + tap - 2];
}

ANSWER(warp_functions, uint32_t, uint32_t)
{
    for (uint32_t me = 0; me < WARP_THREADS; me++) {
        uint32_t warp = me / 32, lanes = warp == 2 ? WARP_THREADS - 64 : 32;
        uint32_t with_bit = 0, alike = 0;
        const uint32_t *own = in + warp * 32;

        for (uint32_t lane = 0; lane < lanes; lane++) {
            with_bit |= (own[lane] >> 1 & 1) << lane;
            alike |= (uint32_t)(own[lane] % 3 == in[me] % 3) << lane;
        }
        *out++ = own[5];
        *out++ = in[me / 8 * 8 + (me + 3) % 8];
        *out++ = in[me % 8 >= 3 ? me - 3 : me];
        *out++ = in[me % 8 < 5 ? me + 3 : me];
        *out++ = in[me ^ 6];
        *out++ = in[me & 4 ? me - 4 : me]; /* an earlier group can be read, a later one not */
        *out++ = in[me ^ 1];
        *out++ = with_bit;
        *out++ = (warp == 1) + 2 * (warp != 2);
        *out++ = alike;
        *out++ = warp == 1 ? 0 : 3;
        *out++ = me % 2 ? own[2] : own[1] + lanes / 2;
        *out++ = 1;
    }
}

ANSWER(tiles, uint32_t, uint32_t)
{
    for (uint32_t me = 0; me < 96; me++, out += TILE_RESULTS) {
        const uint32_t rank = me % 8, *tile = in + me - rank, *warp = in + me - me % 32;

        out[0] = 96 + 100 * (me / 32) + 3000;
        out[1] = rank + 10 * (me % 32 / 8) + 400;
        out[2] = tile[3];
        out[3] = tile[rank < 5 ? rank + 3 : rank];
        for (uint32_t i = 0; i < 8; i++) {
            out[4] |= (tile[i] & 1) << i;
            out[6] += i < rank ? tile[i] : 0;
            out[7] += me & 8 ? tile[i] : 0;
        }
        for (uint32_t i = 0; i < 32; i++)
            out[5] = warp[i] > out[5] ? warp[i] : out[5];
        out[8] = in[me ^ 3] + me % 4;
        out[9] = in[95 - me];
    }
}

ANSWER(block_votes, uint32_t, uint32_t)
{
    uint32_t count = 0;

    for (uint32_t me = 0; me < shape->grid.threads[0]; me++)
        count += in[me] >> 2 & 1;
    for (uint32_t me = 0; me < shape->grid.threads[0]; me++) {
        *out++ = count;
        *out++ = 2;
        *out++ = 1;
    }
}

ANSWER(atomics, struct totals, uint32_t)
{
    uint32_t count = shape->grid.blocks[0] * shape->grid.threads[0];

    for (uint32_t i = 0; i < count; i++) {
        out->wide_sum += in[i];
        out->float_sum += (float)(in[i] % 4);
        out->float_most = fmaxf(out->float_most, (float)(in[i] % 1000));
        out->least = (int)in[i] < out->least ? (int)in[i] : out->least;
        out->most = in[i] > out->most ? in[i] : out->most;
        out->bits |= 1U << in[i] % 19;
        out->parity ^= in[i];
    }
    out->double_sum = (double)out->wide_sum;
    out->sum = (uint32_t)out->wide_sum;
    out->difference = -out->sum;
    out->up = count % 7;
    out->down = (7 - count % 7) % 7;
    out->last = 1;
    out->exchanged = count - 1;
}

/* Of halves: a tie goes to the even neighbour. */
static uint32_t halved_to_even(uint32_t halves)
{
    return halves / 2 + (halves % 4 == 3);
}

ANSWER(integers, uint32_t, uint32_t)
{
    for (uint32_t me = 0; me < shape->grid.threads[0]; me++) {
        uint32_t x = in[2 * me], y = in[2 * me + 1], few = x >> y % 32 >> 1;
        uint32_t ones = 0, leading = 32, lowest = 0, reversed = 0, dot = 7;

        for (uint32_t bit = 0; bit < 32; bit++) {
            ones += 257 * (x >> bit & 1) + 256 * (y >> bit & 1);
            leading = few >> bit & 1 ? 31 - bit : leading;
            lowest = few >> bit & 1 && !lowest ? bit + 1 : lowest;
            reversed = reversed << 1 | (x >> bit & 1);
        }
        for (uint32_t byte = 0; byte < 4; byte++)
            dot += ((const int8_t *)&x)[byte] * ((const int8_t *)&y)[byte];
        *out++ = ones;
        *out++ = leading + 256 * lowest;
        *out++ = reversed;
        *out++ = (uint64_t)x * y >> 32;
        *out++ = (uint64_t)((int64_t)(int32_t)x * (int32_t)y) >> 32;
        *out++ = y >> 24 | (x >> 16 & 255) << 8 | (y >> 8 & 255) << 16 | x << 24;
        *out++ = y << 8 | x >> 24;
        *out++ = dot;
        *out++ = (x < y ? x : y) - ((int32_t)x > (int32_t)y ? x : y);
        *out++ = halved_to_even(x % 64) - 16;
        *out++ = x % 5 == 4 ? UINT32_MAX : x % 5 == 3 ? 3000000000 : 0;
        *out++ = x >> 24;
        *out++ = 0x6800 + halved_to_even(x % 2048);
    }
}

ANSWER(reals, float, float)
{
    for (uint32_t me = 0; me < shape->grid.threads[0]; me++) {
        double x = in[me], size = fabs(x) + 0.5, whole = rint(x);

        *out++ = exp(x) + log(size) + pow(2, x);
        *out++ = 1 / sqrt(size) + sqrt(size) + pow(size, -1 / 3.0);
        *out++ = sin(M_PI * x);
        *out++ = cos(M_PI * x);
        *out++ = tanh(x) + erf(x) + 3;
        *out++ = (1 + erf(x / M_SQRT2)) / 2;
        *out++ = size * sqrt(size) + 1 / size;
        *out++ = fmin(fmax(x, 0), 1) + fmin(x, 0.25) + fabs(x);
        *out++ = 2 * x + 30;
        *out++ = whole * whole + whole * 1.25;
    }
}

#define SHAPE(name, words, ...)                                               \
    {                                                                         \
        .kernel = #name, .answer = name, .output_words = (words), __VA_ARGS__ \
    }
#define GRID(block_count, ...) .grid.blocks = {block_count}, .grid.threads = {__VA_ARGS__}
#define VALUES(...) \
    .values = {__VA_ARGS__}, .value_count = sizeof((uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t)

/* clang-format off */
const struct shape shapes[] = {
    SHAPE(product, 37 * 45, .grid.blocks = {3, 3}, .grid.threads = {16, 16}, VALUES(37, 45, 50),
          .real = true, .two_sided = true),
    SHAPE(transpose, 70 * 45, .grid.blocks = {2, 3}, .grid.threads = {32, 8}, VALUES(70, 45)),
    SHAPE(tree_sum, 12, GRID(12, 256), .grid.shared_bytes = 1024, VALUES(3000)),
    SHAPE(tree_sum, 3, GRID(3, 1024), .grid.shared_bytes = 4096, VALUES(3000)),
    SHAPE(tree_sum, 5, GRID(5, 1), .grid.shared_bytes = 4, VALUES(4)),
    /* Twice, since it has to leave its counter as it found it. */
    SHAPE(grid_sum, 2, GRID(9, 96), VALUES(4001)),
    SHAPE(grid_sum, 2, GRID(5, 64), VALUES(1000)),
    SHAPE(scan, 2500, GRID(3, 1024), VALUES(2500)),
    SHAPE(scan, 500, GRID(6, 96), VALUES(500)),
    SHAPE(softmax, 7 * 300, GRID(7, 128), VALUES(300), .real = true),
    SHAPE(histogram, 256, GRID(8, 100), VALUES(50001)),
    SHAPE(smooth, 1000, GRID(8, 128), .grid.shared_bytes = 132 * 4, VALUES(1000)),
    SHAPE(warp_functions, WARP_THREADS * WARP_RESULTS, GRID(1, 8, 4, 3)),
    SHAPE(tiles, 96 * TILE_RESULTS, GRID(1, 8, 4, 3)),
    SHAPE(block_votes, 100 * 3, GRID(1, 100)),
    SHAPE(atomics, sizeof(struct totals) / 4, GRID(64, 200)),
    SHAPE(integers, 500 * INTEGER_RESULTS, GRID(1, 500)),
    SHAPE(reals, 256 * REAL_RESULTS, GRID(1, 256), .real = true),
};
/* clang-format on */
const size_t shape_count = sizeof shapes / sizeof shapes[0];

/* Floats are multiples of 1/64, so that a product's sums are exact in any order. */
void make_input(uint32_t words[INPUT_WORDS], bool real)
{
    static uint64_t state = 1;

    for (size_t i = 0; i < INPUT_WORDS; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        words[i] = (uint32_t)(state >> 32);
        if (real)
            memcpy(&words[i], &(float){(float)(words[i] % 1025) / 64 - 8}, sizeof(float));
    }
}

/* Words have to be equal. Floats may differ by a GPU's fast functions and fused products. */
bool agree(const struct shape *shape, const char *what, const void *got, const void *wanted)
{
    const uint32_t *word = got, *wanted_word = wanted;
    const float *real = got, *wanted_real = wanted;

    for (size_t i = 0; i < shape->output_words; i++) {
        if (!shape->real && word[i] != wanted_word[i]) {
            printf("# %s: word %zu is %#x, not %#x\n", what, i, word[i], wanted_word[i]);
            return false;
        }
        if (shape->real &&
            !(fabsf(real[i] - wanted_real[i]) <= 1e-6 + 2e-5 * fabsf(wanted_real[i]))) {
            printf("# %s: float %zu is %.9g, not %.9g\n", what, i, real[i], wanted_real[i]);
            return false;
        }
    }
    return true;
}
