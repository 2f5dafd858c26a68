/* Each tuned form, for each instruction set that this processor has, against the GPU's kernel in
 * the emulator. The server's own tests reach only the widest. */
#include "llama.h"
#include "tuned.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

extern const struct evgpu_module_desc llama_module;

enum { ROWS = 6, PAGES = 5, FLOATS = 32768 };
static struct shape shape = {.hidden = 80,
                             .inner = 112,
                             .layers = 2,
                             .heads = 6,
                             .kv_heads = 2,
                             .head_size = 48,
                             .vocabulary = 1003,
                             .epsilon = 0.01f};
static uint32_t one = 1, zero = 0;

static struct {
    struct step counts;
    struct row rows[ROWS];
    struct sample samples[ROWS];
    uint32_t pages[PAGES];
} step = {{ROWS, ROWS},
          {{0, 0, 0}, {0, 15, 1}, {0, 16, 1}, {0, 31, 1}, {0, 32, 1}, {0, 50, 1}},
          {{5, 0, 1, 0.5f},
           {0, 1, 1, 0.001f},
           {1, 2, 1, 0.9999f},
           {2, 0.7f, 0.6f, 0.8f},
           {3, 1, 0, 0.9f},
           {4, 1, 1, 0.5f}},
          {2, 4, 0, 3, 1}};

/* Every argument that is a buffer. All of it is compared, so a stray write shows. */
static struct memory {
    float a[FLOATS], b[FLOATS], c[FLOATS];
} start, want, got;

static void fill(void)
{
    for (size_t i = 0; i < 3 * FLOATS; i++)
        ((float *)&start)[i] = (float)(6 * drand48() - 3);
}

/* There is a block more than the step has rows. */
static void run(evgpu_cpu_fn form, struct evgpu_grid grid, void **args)
{
    got = start;
    for (uint32_t y = 0; y < grid.blocks[1]; y++)
        for (uint32_t x = 0; x <= ROWS; x++)
            cr_assert_eq(form(&grid, (uint32_t[]){x, y, 0}, args), 0);
}

static void compare(const char *name, size_t member, uint32_t threads, uint32_t group, void **args)
{
    struct evgpu_grid grid = {.blocks = {ROWS + 1, group > 1 ? shape.kv_heads : 1, 1},
                              .threads = {threads, group, group > 1 ? 2 : 1}};
    const struct evgpu_kernel_desc *kernel = llama_module.kernels;
    const float *wanted = (float *)&want, *given = (float *)&got;
    const struct tuned_forms *sets[] = {
        &tuned_baseline,
#ifdef __x86_64__
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &tuned_avx2 : NULL,
        __builtin_cpu_supports("avx512f") ? &tuned_avx512 : NULL,
#endif
    };

    while (strcmp(kernel->name, name) != 0)
        kernel++;
    run(kernel->cpu, grid, args);
    want = got;
    cr_assert(memcmp((void *)&want, (void *)&start, sizeof start) != 0);
    for (size_t set = 0; set < sizeof sets / sizeof *sets && sets[set]; set++) {
        size_t i = 0;

        run(*(const evgpu_cpu_fn *)((const char *)sets[set] + member), grid, args);
        /* Tokens look like subnormal floats, or NaN, and have to be the same. */
        while (
            i < 3 * FLOATS &&
            (memcmp((void *)&given[i], (void *)&wanted[i], sizeof(float)) == 0 ||
             (isnormal(given[i]) && fabsf(given[i] - wanted[i]) <= 2e-5f * (1 + fabsf(wanted[i])))))
            i++;
        cr_assert(i == 3 * FLOATS, "set %zu: float %zu is %g, not %g", set, i,
                  given[i % (3 * FLOATS)], wanted[i % (3 * FLOATS)]);
    }
}

#define COMPARE(name, threads, group, ...)                             \
    compare(#name, offsetof(struct tuned_forms, name), threads, group, \
            (void *[]){&step, __VA_ARGS__})

TestSuite(forms, .init = fill);

Test(forms, normalize_agrees_for_rows_and_for_samples)
{
    COMPARE(normalize, THREADS, 1, got.a, got.b, got.c, &shape, &zero);
    COMPARE(normalize, THREADS, 1, got.a, got.b, got.c, &shape, &one);
}

Test(forms, rotate_agrees)
{
    COMPARE(rotate, THREADS, 1, got.a, got.b, got.c, &shape, &one);
}

Test(forms, attend_agrees_around_the_ends_of_pages_and_uses_nothing_past_them)
{
    float *first = TILE(start.c, shape, 2, 1, 0);

    for (size_t i = 0; i < shape.head_size; i++) {
        first[i * PAGE + 1] = first[(PAGE + 1) * shape.head_size + i] = NAN;
        start.b[5 * QKV_FLOATS(shape) + i] *= 30; /* which would overflow a careless softmax */
    }
    COMPARE(attend, WARP, 3, got.a, got.b, got.c, &shape, &one);
    cr_assert(isfinite(want.a[0]));
}

Test(forms, gate_agrees_far_from_zero_too)
{
    start.b[0] = -70;
    start.b[1] = 200;
    COMPARE(gate, THREADS, 1, got.a, got.b, &shape);
}

Test(forms, sample_agrees_on_ties_nuclei_and_the_last_token)
{
    const uint32_t *tokens = (const void *)want.a;

    start.b[700] = start.b[300] = 4;
    start.b[5 * shape.vocabulary - 1] = 4;
    start.b[6 * shape.vocabulary - 1] = NAN;
    COMPARE(sample, THREADS, 1, got.a, got.b, &shape);
    cr_assert(tokens[0] == 300 && tokens[4] == shape.vocabulary - 1 && tokens[5] == BAD_TOKEN);
    cr_assert(tokens[1] < 20 && tokens[2] > shape.vocabulary - 20);
}
