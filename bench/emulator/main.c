/* Times the CPU forms that evgpu-compile makes against loops written by hand, on one thread.
 * The two take turns, and each is given its best round by the thread's CPU time. */
#include <evgpu/evgpu.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { THREADS = 256, BLOCKS = 16, COUNT = THREADS * BLOCKS, ROUNDS = 100, LAUNCHES = 16 };

extern const struct evgpu_module_desc forms_module;

/* The kernel, split at each barrier into a loop over the threads. */
static int tree_sum_by_hand(const struct evgpu_grid *grid, const uint32_t block[3],
                            void *const *args)
{
    float partial[THREADS] = {0}, *sums = args[0];
    const float *in = args[1];
    uint32_t threads = grid->threads[0];

    for (uint32_t me = 0; me < threads; me++)
        partial[me] = in[block[0] * threads + me];
    for (uint32_t half = threads / 2; half; half /= 2)
        for (uint32_t me = 0; me < threads; me++)
            if (me < half)
                partial[me] += partial[me + half];
    sums[block[0]] = partial[0];
    return 0;
}

static int saxpy_by_hand(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    float *y = args[0], a = *(const float *)args[2];
    const float *x = args[1];
    uint32_t count = *(const uint32_t *)args[3], threads = grid->threads[0];

    for (uint32_t me = 0, i = block[0] * threads; me < threads; me++, i++)
        if (i < count)
            y[i] = a * x[i] + y[i];
    return 0;
}

static double cpu_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Microseconds a block. The pointer is volatile so that neither form is inlined. */
static double time_round(volatile evgpu_cpu_fn form, void *const *args, int *faults)
{
    static const struct evgpu_grid grid = {.blocks = {BLOCKS, 1, 1}, .threads = {THREADS, 1, 1}};
    double start = cpu_seconds();

    for (uint32_t i = 0; i < LAUNCHES * BLOCKS; i++)
        *faults |= form(&grid, (const uint32_t[]){i % BLOCKS, 0, 0}, args);
    return (cpu_seconds() - start) * 1e6 / (LAUNCHES * BLOCKS);
}

/* Returns whether the two gave the same results. */
static bool compare(const struct evgpu_kernel_desc *kernel, evgpu_cpu_fn by_hand, const char *aim)
{
    static _Alignas(4096) float in[COUNT], out[2][COUNT];
    const evgpu_cpu_fn forms[2] = {by_hand, kernel->cpu};
    double best[2] = {1e9, 1e9};
    float a = 2;
    uint32_t count = COUNT;
    int wrong = 0;

    memset(out, 0, sizeof out);
    for (int i = 0; i < COUNT; i++)
        in[i] = (float)(i % 7);
    for (int turn = 0; turn < 2 * ROUNDS; turn++) {
        int side = turn % 2;
        double time = time_round(forms[side], (void *[]){out[side], in, &a, &count}, &wrong);

        best[side] = time < best[side] ? time : best[side];
    }
    for (int i = 0; i < COUNT; i++)
        wrong |= out[0][i] != out[1][i];
    printf("%-9s %8.3f %9.3f %6.2f  %s\n", kernel->name, best[0], best[1], best[1] / best[0],
           wrong ? "WRONG RESULTS" : aim);
    return !wrong;
}

int main(void)
{
    printf("Microseconds for a block of %d threads, on the CPU\n", THREADS);
    printf("%-9s %8s %9s %6s  %s\n", "kernel", "by hand", "emulated", "ratio", "target");

    bool right = compare(&forms_module.kernels[0], tree_sum_by_hand, "at most 30");

    return !(compare(&forms_module.kernels[1], saxpy_by_hand, "about 1") && right);
}
