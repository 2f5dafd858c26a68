/* The shared products in plain chains, against sums in doubles: on the CPU, and on the stand-ins
 * for the driver and cuBLAS. The server's tests have them in graphs. */
#include "config.h"

#include "weights.h"

#include <criterion/criterion.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The matrix is two tensors, which meet inside a panel. */
enum { INPUTS = 37, UPPER = 70, LOWER = 65, OUTPUTS = UPPER + LOWER, MOST_ROWS = 131 };

static float x[MOST_ROWS][INPUTS], before[MOST_ROWS][OUTPUTS], y[MOST_ROWS][OUTPUTS];
static float w[OUTPUTS][INPUTS], bias[OUTPUTS];
static struct evgpu *gpu;
static struct products products;
static struct evgpu_buf *weights, *workspace;
static struct matrix matrix;
static struct extent bias_extent;

static void fill(void *floats, size_t size)
{
    for (size_t i = 0; i < size / sizeof(float); i++)
        ((float *)floats)[i] = (float)(2 * drand48() - 1);
}

/* The lower tensor is in bfloat16. */
static void write_file(const char *path)
{
    static uint16_t lower[LOWER][INPUTS];
    size_t upper_end = sizeof(float) * UPPER * INPUTS, lower_end = upper_end + sizeof lower;
    FILE *file = fopen(path, "w");
    char header[512];
    uint64_t size =
        snprintf(header, sizeof header,
                 "{\"w0\":{\"dtype\":\"F32\",\"shape\":[%d,%d],\"data_offsets\":[0,%zu]},"
                 "\"w1\":{\"dtype\":\"BF16\",\"shape\":[%d,%d],\"data_offsets\":[%zu,%zu]},"
                 "\"b\":{\"dtype\":\"F32\",\"shape\":[%d],\"data_offsets\":[%zu,%zu]}}",
                 UPPER, INPUTS, upper_end, LOWER, INPUTS, upper_end, lower_end, OUTPUTS, lower_end,
                 lower_end + sizeof bias);

    for (size_t row = 0; row < LOWER; row++) {
        for (size_t i = 0; i < INPUTS; i++) {
            uint32_t bits;

            memcpy(&bits, &w[UPPER + row][i], sizeof bits);
            lower[row][i] = bits >> 16;
            bits &= 0xffff0000;
            memcpy(&w[UPPER + row][i], &bits, sizeof bits);
        }
    }
    cr_assert(file && fwrite(&size, sizeof size, 1, file) && fwrite(header, size, 1, file) &&
              fwrite(w, upper_end, 1, file) && fwrite(lower, sizeof lower, 1, file) &&
              fwrite(bias, sizeof bias, 1, file) && fclose(file) == 0);
}

static void run_loop(void)
{
    while (evgpu_pending(gpu)) {
        poll(&(struct pollfd){evgpu_fd(gpu), POLLIN, 0}, 1, -1);
        evgpu_dispatch(gpu);
    }
}

static void on_weights(struct evgpu_buf *loaded, const char *cause, void *unused)
{
    (void)unused;
    cr_assert(loaded, "%s", cause);
    weights = evgpu_buf_ref(loaded);
}

static void open_device(const char *name, bool half)
{
    char folder[] = "/tmp/products-XXXXXX", path[64];
    struct evgpu_device *device;
    struct plan plan;
    struct why why;

#ifndef HAVE_CUBLAS
    if (strcmp(name, "cuda") == 0)
        cr_skip_test("built without cuBLAS");
#endif
    fill(x, sizeof x), fill(before, sizeof before), fill(w, sizeof w), fill(bias, sizeof bias);
    cr_assert(!evgpu_new(NULL, &gpu) && !evgpu_device_open(gpu, name, NULL, &device));
    cr_assert(products_open(&products, gpu, device, half, &why), "%s", why.text);
    cr_assert(!products_workspace(&products, MOST_ROWS, INPUTS, &workspace));
    snprintf(path, sizeof path, "%s/" SAFETENSORS, mkdtemp(folder));
    write_file(path);
    cr_assert(plan_open(&plan, folder, products.layout, &why), "%s", why.text);
    cr_assert(!unlink(path) && !rmdir(folder));
    plan_add(&plan, UPPER, INPUTS, "w%d", 0);
    plan_add(&plan, LOWER, INPUTS, "w%d", 1);
    matrix = plan_matrix(&plan);
    plan_add(&plan, OUTPUTS, 0, "b");
    bias_extent = plan_floats(&plan);
    cr_assert(!plan.failed, "%s", why.text);
    weights_load(&products, &plan, on_weights, NULL);
    run_loop();
}

static void close_device(void)
{
    evgpu_buf_unref(weights);
    evgpu_buf_unref(workspace);
    evgpu_free(gpu);
}

TestSuite(products, .fini = close_device);

static void on_done(int status, void *unused)
{
    (void)unused;
    cr_assert_eq(status, 0, "%s", evgpu_last_error(gpu));
}

static struct evgpu_buf *uploaded(struct evgpu_chain *chain, const void *bytes, size_t size)
{
    struct evgpu_buf *host = evgpu_scratch(chain, EVGPU_BUF_HOST, size);
    struct evgpu_buf *buf = evgpu_scratch(chain, EVGPU_BUF_DEVICE, size);

    memcpy(evgpu_buf_data(host), bytes, size);
    evgpu_copy(chain, buf, host);
    return buf;
}

/* Into y. With 0 live rows the product is not told of any. */
static evgpu_id multiply(const struct product *product, uint32_t live_rows)
{
    struct evgpu_chain *chain = evgpu_chain_new(products.device);
    struct evgpu_buf *out = evgpu_buf_ref(evgpu_scratch(chain, EVGPU_BUF_HOST, sizeof y));
    struct evgpu_buf *sums = uploaded(chain, before, sizeof before);
    struct operands operands = {.y = EVGPU_OUT(sums),
                                .x = EVGPU_IN(uploaded(chain, x, sizeof x)),
                                .weights = weights,
                                .workspace = workspace};

    if (live_rows)
        operands.live_rows = EVGPU_IN(uploaded(chain, &live_rows, sizeof live_rows));
    product_add(chain, &products, product, &operands);
    evgpu_copy(chain, out, sums);

    evgpu_id id = evgpu_submit(chain, on_done, NULL);

    run_loop();
    memcpy(y, evgpu_buf_data(out), sizeof y);
    evgpu_buf_unref(out);
    return id;
}

/* The largest error. The rows that follow have to be as they were. */
static double error_of(const struct product *product, size_t rows)
{
    double worst = 0;

    for (size_t row = 0; row < rows; row++) {
        for (size_t output = 0; output < OUTPUTS; output++) {
            double sum = product->bias.size ? bias[output] : 0;

            for (size_t i = 0; i < INPUTS; i++)
                sum += (double)x[row][i] * w[output][i];
            if (product->kind == PRODUCT_ADD)
                sum += before[row][output];
            if (product->kind == PRODUCT_GELU)
                sum *= (1 + erf(sum / sqrt(2))) / 2;
            worst = isnan(y[row][output]) ? INFINITY : fmax(worst, fabs(y[row][output] - sum));
        }
    }
    cr_assert(!memcmp((void *)(y + rows), (void *)(before + rows), (MOST_ROWS - rows) * sizeof *y));
    return worst;
}

static void check_every_kind(double least_error, double most_error)
{
    static const uint32_t counts[] = {1, 2, 64, 65, MOST_ROWS};

    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        for (int form = 0; form < 6; form++) {
            struct product product = {matrix, form % 2 ? bias_extent : (struct extent){0},
                                      counts[i], form / 2};

            cr_assert_gt(multiply(&product, 0), 0, "%s", evgpu_last_error(gpu));

            double error = error_of(&product, counts[i]);

            cr_assert(error >= least_error && error < most_error, "%u rows, form %d: off by %g",
                      counts[i], form, error);
        }
    }
}

Test(products, are_right_on_the_cpu)
{
    open_device("cpu", false);
    check_every_kind(0, 1e-5);
}

Test(products, are_right_on_cuda)
{
    open_device("cuda", false);
    check_every_kind(0, 1e-5);
}

Test(products, are_rounded_in_half_precision)
{
    open_device("cuda", true);
    check_every_kind(1e-4, 5e-3);
}

Test(products, are_refused_if_their_workspace_is_too_small)
{
    open_device("cuda", true);
    evgpu_buf_unref(workspace);
    cr_assert(!products_workspace(&products, 64, INPUTS, &workspace));
    cr_assert_gt(multiply(&(struct product){.matrix = matrix, .rows = 64}, 0), 0);
    cr_assert_eq(multiply(&(struct product){.matrix = matrix, .rows = MOST_ROWS}, 0), EVGPU_EINVAL);
}

Test(products, keep_to_the_live_rows_on_the_cpu)
{
    open_device("cpu", false);

    struct product product = {matrix, bias_extent, 130, PRODUCT_ADD};

    for (uint32_t live = 3; live < 200; live += 64) {
        cr_assert_gt(multiply(&product, live), 0);
        cr_assert_lt(error_of(&product, live < product.rows ? live : product.rows), 1e-5);
    }
}

Test(products, can_be_called_directly)
{
    void *address;

    open_device("cpu", false);

    struct product product = {matrix, bias_extent, 130, PRODUCT_ADD};

    cr_assert(!evgpu_buf_address(weights, &address), "%s", evgpu_last_error(gpu));
    memcpy(y, before, sizeof y);
    for (uint32_t block = product_blocks(&product); block--;)
        cr_assert(!product_run_block(&product, y[0], x[0], address, block));
    cr_assert_lt(error_of(&product, product.rows), 1e-5);
}
