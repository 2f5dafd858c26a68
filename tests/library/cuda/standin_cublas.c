/* The stand-in cuBLAS itself: its results, and the mistakes that it catches. */
#include <cublas_v2.h>
#include <math.h>
#include <string.h>

#include "mistakes.h"

enum { WORKSPACE = 16 << 10, B_AT = 256, C_AT = 512, OTHER_C_AT = 768 };

static cublasHandle_t blas;
static char *base, *workspace;

static void start(void)
{
    base = (char *)memory;
    workspace = (char *)raw_device(WORKSPACE + 256);
    must(!cublasCreate(&blas));
}

static void use(CUstream stream)
{
    must(!cublasSetStream(blas, stream) && !cublasSetWorkspace(blas, workspace, WORKSPACE));
}

/* Of 2 by 2 matrices. */
static cublasStatus_t multiply(const char *a, int lda, char *c)
{
    return cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &(float){1}, (const float *)a, lda,
                       (const float *)(base + B_AT), 2, &(float){0}, (float *)c, 2);
}

static float *fill(size_t offset, const void *values, size_t size)
{
    return memcpy(standin()->peek(memory + offset), values, size);
}
#define FILL(offset, type, ...) fill(offset, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))

static bool equal(const float *got, const float *wanted, size_t count)
{
    while (count && got[count - 1] == wanted[count - 1])
        count--;
    return !count;
}

ALLOWS(a_product_by_columns_that_waits_for_its_stream_and_ignores_the_old_c)
{
    const float *c = FILL(C_AT, float, NAN, NAN, NAN, NAN);

    start();
    FILL(0, float, 1, 2, NAN, 3, 4);
    FILL(B_AT, float, 5, 6, 7, 8);
    must(!cublasSetStream(blas, one) && !multiply(base, 3, base + C_AT) && isnan(c[0]));
    run_all();
    must(equal(c, (float[]){23, 34, 31, 46}, 4));
}

ALLOWS(a_product_of_transposed_halves_that_adds_to_c)
{
    const float *c = FILL(C_AT, float, 1, 2, 9, 3, 4);

    start();
    use(one);
    FILL(0, uint16_t, 0x3c00, 0xc000, 0x3800, 0x0200);    /* 1, -2, 0.5 and a subnormal, 2^-15 */
    FILL(B_AT, uint16_t, 0x4200, 0x4400, 0x4500, 0x7800); /* 3, 4, 5 and 2^15 */
    must(!cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_T, 2, 2, 2, &(float){2}, base, CUDA_R_16F, 2,
                       base + B_AT, CUDA_R_16F, 2, &(float){10}, base + C_AT, CUDA_R_32F, 3,
                       CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    run_all();
    must(equal(c, (float[]){-4, 23 + 10 * 0x1p-15f, 9, 38 - 0x1p17f, 46}, 5));
}

ALLOWS(a_captured_product_to_run_with_its_graph)
{
    const float *c = FILL(C_AT, float, 0, 0, 0, 0);
    CUgraphExec exec;
    CUgraph graph;

    start();
    use(one);
    cu(cuStreamBeginCapture(one, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    must(!multiply(base, 2, base + C_AT));
    cu(cuStreamEndCapture(one, &graph));
    cu(cuGraphInstantiate(&exec, graph, 0));
    cu(cuMemFree(raw_device(1))); /* which is nothing to the graph */
    FILL(0, float, 1, 2, 3, 4);
    FILL(B_AT, float, 5, 6, 7, 8);
    run_all();
    must(c[0] == 0);
    cu(cuGraphLaunch(exec, two));
    run_all();
    must(equal(c, (float[]){23, 34, 31, 46}, 4));
}

ALLOWS(no_new_handle_in_a_capture_and_no_product_after_a_fault)
{
    cublasHandle_t other;

    start();
    cu(cuStreamBeginCapture(one, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    must(cublasCreate(&other) && standin()->count("captures_ruined") == 1);
    use(two);
    standin()->set("fault=all");
    must(multiply(base, 2, base + C_AT) == CUBLAS_STATUS_EXECUTION_FAILED);
}

CATCHES(a_captured_product_with_no_workspace, "with no workspace")
{
    start();
    cublasSetStream(blas, one);
    cu(cuStreamBeginCapture(one, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    multiply(base, 2, base + C_AT);
}

CATCHES(a_workspace_that_is_set_before_the_stream, "has dropped the workspace")
{
    start();
    use(one);
    cublasSetStream(blas, one);
    multiply(base, 2, base + C_AT);
}

static void multiply_in_two_streams(bool ordered)
{
    start();
    use(one);
    multiply(base, 2, base + C_AT);
    cu(cuEventRecord(event, one));
    if (ordered)
        cu(cuStreamWaitEvent(two, event, 0));
    standin()->set("races=copies");
    use(two);
    multiply(base, 2, base + OTHER_C_AT);
}

CATCHES(a_workspace_that_two_streams_share, "missing wait")
{
    multiply_in_two_streams(false);
}

ALLOWS(a_workspace_that_two_streams_use_in_turn)
{
    multiply_in_two_streams(true);
}

CATCHES(a_workspace_that_is_not_aligned, "not aligned to 256")
{
    start();
    cublasSetWorkspace(blas, workspace + 128, WORKSPACE);
}

CATCHES(a_matrix_that_is_not_aligned, "A of cublasGemmEx is not aligned")
{
    start();
    multiply(base + 2, 2, base + C_AT);
}

CATCHES(a_short_leading_dimension, "leading dimension of A is 1")
{
    start();
    multiply(base, 1, base + C_AT);
}

CATCHES(a_matrix_that_leaves_its_allocation, "is not within an allocation")
{
    start();
    multiply(base, 2, base + SIZE - 12);
}

CATCHES(a_product_that_overwrites_its_factor, "overlaps itself")
{
    start();
    multiply(base, 2, base + 12);
}

CATCHES(a_handle_in_another_context, "another context than its own")
{
    start();
    cu(cuCtxSetCurrent(NULL));
    multiply(base, 2, base + C_AT);
}

CATCHES(a_destroyed_handle, "was destroyed")
{
    start();
    cublasDestroy(blas);
    multiply(base, 2, base + C_AT);
}
