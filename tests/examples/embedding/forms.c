/* Each tuned form, for each instruction set that this processor has, against the GPU's kernel in
 * the emulator. The server's own tests reach only the widest. */
#include "bert.h"
#include "tuned.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

extern const struct evgpu_module_desc bert_module;

enum { HIDDEN = 70, MAX_ROWS = 144, FLOATS = MAX_ROWS * 3 * HIDDEN };
static const struct shape shape = {HIDDEN, HIDDEN / 2, 1e-3f};

static _Alignas(256) float start[FLOATS], in[FLOATS], weights[FLOATS], want[FLOATS], got[FLOATS];
static struct {
    struct batch counts;
    struct token room[2 * MAX_ROWS];
} lists;
static struct batch *const batch = &lists.counts;

static void fill(float *floats, double spread)
{
    for (size_t i = 0; i < FLOATS; i++)
        floats[i] = (float)((2 * drand48() - 1) * spread);
}

static void run(evgpu_cpu_fn form, const struct evgpu_grid *grid, void **args, float *out)
{
    args[1] = memcpy(out, start, sizeof start);
    for (uint32_t y = 0; y < grid->blocks[1]; y++)
        for (uint32_t x = 0; x < grid->blocks[0]; x++)
            cr_assert_eq(form(grid, (uint32_t[]){x, y, 0}, args), 0);
}

/* The second argument is the output. All of it is compared, so a write past the batch shows. */
static void compare(const char *name, size_t member, uint32_t x, uint32_t y, void **args)
{
    struct evgpu_grid grid = {
        {x, y, 1}, {THREADS, 1, 1}, .shared_bytes = ATTEND_SHARED_FLOATS(HIDDEN) * 4};
    const struct evgpu_kernel_desc *kernel = bert_module.kernels;
    const struct tuned_forms *sets[] = {
        &tuned_baseline,
#ifdef __x86_64__
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &tuned_avx2 : NULL,
        __builtin_cpu_supports("avx512f") ? &tuned_avx512 : NULL,
#endif
    };

    while (strcmp(kernel->name, name) != 0)
        kernel++;
    run(kernel->cpu, &grid, args, want);
    cr_assert(memcmp((void *)want, (void *)start, sizeof start) != 0);
    for (size_t set = 0; set < sizeof sets / sizeof *sets && sets[set]; set++) {
        size_t i = 0;

        run(*(const evgpu_cpu_fn *)((const char *)sets[set] + member), &grid, args, got);
        while (i < FLOATS && fabsf(got[i] - want[i]) <= 2e-5f * (1 + fabsf(want[i])))
            i++;
        cr_assert(i == FLOATS, "set %zu, %u tokens: float %zu is %g, not %g", set, batch->tokens, i,
                  got[i % FLOATS], want[i % FLOATS]);
    }
}

#define COMPARE(name, x, y, ...) \
    compare(#name, offsetof(struct tuned_forms, name), x, y, (void *[]){batch, NULL, __VA_ARGS__})

static void fill_all(void)
{
    fill(start, 1);
    fill(in, 3);
    fill(weights, 0.5);
}

TestSuite(forms, .init = fill_all);

Test(forms, attend_agrees_around_each_width_of_vector_and_tile)
{
    static const uint32_t lengths[] = {2, 5, 9, 17, QUERIES, 2 * QUERIES + 1};

    *batch = (struct batch){130, sizeof lengths / sizeof *lengths, 0};
    for (uint32_t i = 0, row = 0; i < batch->texts; row += lengths[i++]) {
        BATCH_TEXTS(batch)[i] = (struct text){row, lengths[i]};
        for (uint32_t query = 0; query < lengths[i]; query += QUERIES)
            BATCH_TILES(batch)[batch->tiles++] = (struct tile){i, query};
    }
    for (size_t i = 0; i < HIDDEN; i++) /* scores that would overflow a careless softmax */
        in[3 * (3 * HIDDEN) + i] *= 100;
    COMPARE(attend, batch->tiles + 1, 2, in, (void *)&shape);
}

Test(forms, layer_norm_agrees)
{
    batch->tokens = NORM_ROWS + 3;
    COMPARE(layer_norm, 3, 1, weights, weights + HIDDEN, (void *)&shape);
}
