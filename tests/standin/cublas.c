/* A stand-in libcublas with the calls that the examples make. Its products are real, and are
 * kernels of the stand-in driver. It aborts where cuBLAS would refuse a call, or might go wrong
 * unseen. */
#include <cublas_v2.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "library.h"

enum { WORKSPACE_ALIGNMENT = 256, LEAST_WORKSPACE = 16 << 10 };

struct cublasContext {
    struct cublasContext *next;
    bool destroyed;
    CUcontext context;
    CUstream stream;
    void *workspace;
    size_t workspace_size;
    bool workspace_dropped;
};

/* They never go back to malloc, so that a stale handle can be told. */
static struct cublasContext *handles;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

#define REQUIRE(condition, format, ...)                                              \
    do {                                                                             \
        if (!(condition)) {                                                          \
            fprintf(stderr, "stand-in driver: cuBLAS: " format "\n", ##__VA_ARGS__); \
            abort();                                                                 \
        }                                                                            \
    } while (0)

static void check_handle(cublasHandle_t handle)
{
    CUcontext context = NULL;

    pthread_mutex_lock(&lock);

    const struct cublasContext *known = handles;

    while (known && known != handle)
        known = known->next;
    pthread_mutex_unlock(&lock);
    REQUIRE(known && !known->destroyed, "%p is no handle, or one that was destroyed",
            (void *)handle);
    REQUIRE(cuCtxGetCurrent(&context) || context == handle->context,
            "a handle is used in another context than its own");
}

/* The real one allocates, which ruins a capture and may wait for the device. */
cublasStatus_t cublasCreate(cublasHandle_t *out)
{
    CUcontext context = NULL;
    CUdeviceptr memory;

    if (cuCtxGetCurrent(&context))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    REQUIRE(context, "with no current context a handle is for device 0, which is not modelled");
    if (cuMemAlloc(&memory, LEAST_WORKSPACE) || cuMemFree(memory) ||
        !(*out = calloc(1, sizeof **out)))
        return CUBLAS_STATUS_ALLOC_FAILED;
    pthread_mutex_lock(&lock);
    **out = (struct cublasContext){.next = handles, .context = context};
    handles = *out;
    pthread_mutex_unlock(&lock);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    check_handle(handle);
    handle->destroyed = true;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream)
{
    check_handle(handle);
    handle->stream = stream;
    handle->workspace_dropped |= handle->workspace != NULL;
    handle->workspace = NULL;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t size)
{
    check_handle(handle);
    REQUIRE((uintptr_t)workspace % WORKSPACE_ALIGNMENT == 0,
            "the workspace is not aligned to %d bytes", WORKSPACE_ALIGNMENT);
    REQUIRE(workspace && size >= LEAST_WORKSPACE, "a workspace of under %d bytes may not do",
            LEAST_WORKSPACE);
    handle->workspace = workspace;
    handle->workspace_size = size;
    handle->workspace_dropped = false;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t status)
{
    switch (status) {
    case CUBLAS_STATUS_SUCCESS:
        return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED:
        return "the library was not initialized";
    case CUBLAS_STATUS_ALLOC_FAILED:
        return "the resource allocation failed";
    case CUBLAS_STATUS_EXECUTION_FAILED:
        return "the function failed to launch on the GPU";
    default:
        return "unknown error";
    }
}

/* ---- The product ---- */

enum { A, B, C, WORKSPACE };

/* A factor, as `count` vectors of length k. The steps are in elements. */
struct factor {
    size_t count, to_next_vector, to_next_element;
};

struct gemm {
    struct factor a, b;
    size_t k, ldc, workspace_size;
    float alpha, beta;
    bool half;
};

enum { LANES = 4, TURN = 4 * LANES };
typedef float lanes __attribute__((vector_size(LANES * sizeof(float))));

static float widened(uint16_t half)
{
    int exponent = half >> 10 & 31, fraction = half & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? (float)(1024 + fraction) * (float)(1 << exponent) * 0x1p-25f
                                : (float)fraction * 0x1p-24f;

    return half >> 15 ? -size : size;
}

/* Its vectors as floats, each padded with zeros to `length`. */
static lanes *gathered(const struct gemm *gemm, struct factor factor, const void *bytes,
                       size_t length)
{
    float *floats = calloc(factor.count * length + 1, sizeof *floats);

    REQUIRE(floats, "no memory for a product");
    for (size_t i = 0; i < factor.count; i++) {
        for (size_t k = 0; k < gemm->k; k++) {
            size_t at = i * factor.to_next_vector + k * factor.to_next_element;

            floats[i * length + k] =
                gemm->half ? widened(((const uint16_t *)bytes)[at]) : ((const float *)bytes)[at];
        }
    }
    return (lanes *)floats;
}

static float dot(const lanes *a, const lanes *b, size_t count)
{
    lanes p = {0}, q = {0}, r = {0}, s = {0};

    for (size_t i = 0; i < count; i += 4) {
        p += a[i] * b[i];
        q += a[i + 1] * b[i + 1];
        r += a[i + 2] * b[i + 2];
        s += a[i + 3] * b[i + 3];
    }
    p += q + r + s;
    return p[0] + p[1] + p[2] + p[3];
}

static int multiply(const struct evgpu_grid *grid, const uint32_t block[3], void *const *args)
{
    const struct gemm *gemm = args[LIBRARY_OPERANDS];
    size_t length = (gemm->k + TURN - 1) / TURN * TURN, count = length / LANES;
    lanes *a = gathered(gemm, gemm->a, args[A], length),
          *b = gathered(gemm, gemm->b, args[B], length);

    (void)grid, (void)block;
    if (args[WORKSPACE]) { /* what was kept there is lost; its two ends are enough to show that */
        memset(args[WORKSPACE], 0xff, LEAST_WORKSPACE / 2);
        memset((char *)args[WORKSPACE] + gemm->workspace_size - LEAST_WORKSPACE / 2, 0xff,
               LEAST_WORKSPACE / 2);
    }
    for (size_t row = 0; row < gemm->a.count; row++) {
        for (size_t column = 0; column < gemm->b.count; column++) {
            float *c = (float *)args[C] + column * gemm->ldc + row;
            float sum = gemm->alpha * dot(a + row * count, b + column * count, count);

            *c = gemm->beta == 0 ? sum : sum + gemm->beta * *c;
        }
    }
    free(a);
    free(b);
    return 0;
}

/* A matrix that is stored by columns. */
static struct library_operand operand(const char *name, const void *address, int rows, int columns,
                                      int leading, size_t element)
{
    REQUIRE(leading >= rows && leading >= 1, "the leading dimension of %s is %d, for %d rows", name,
            leading, rows);
    return (struct library_operand){name,    address, columns, rows * element, leading * element,
                                    element, false};
}

static void check_workspace(cublasHandle_t handle)
{
    CUstreamCaptureStatus capturing = CU_STREAM_CAPTURE_STATUS_NONE;

    REQUIRE(!handle->workspace_dropped,
            "cublasSetStream has dropped the workspace; set that second");
    if (!handle->workspace)
        cuStreamIsCapturing(handle->stream, &capturing);
    REQUIRE(!capturing, "with no workspace, a capture gets nodes that allocate");
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b,
                            int m, int n, int k, const void *alpha, const void *a,
                            cudaDataType a_type, int lda, const void *b, cudaDataType b_type,
                            int ldb, const void *beta, void *c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute_type, cublasGemmAlgo_t algorithm)
{
    check_handle(handle);
    check_workspace(handle);
    REQUIRE(a_type == b_type, "A and B have different types");
    REQUIRE((a_type == CUDA_R_32F || a_type == CUDA_R_16F) && c_type == CUDA_R_32F &&
                compute_type == CUBLAS_COMPUTE_32F && algorithm == CUBLAS_GEMM_DEFAULT &&
                on_a <= CUBLAS_OP_T && on_b <= CUBLAS_OP_T,
            "only the default product of floats or halves, into floats, is modelled");
    REQUIRE(m >= 0 && n >= 0 && k >= 0, "a size is negative");

    size_t element = a_type == CUDA_R_16F ? 2 : sizeof(float);
    const struct gemm gemm = {.a = {m, on_a ? lda : 1, on_a ? 1 : lda},
                              .b = {n, on_b ? 1 : ldb, on_b ? ldb : 1},
                              .k = k,
                              .ldc = ldc,
                              .workspace_size = handle->workspace_size,
                              .alpha = *(const float *)alpha,
                              .beta = *(const float *)beta,
                              .half = a_type == CUDA_R_16F};
    struct library_kernel kernel = {
        "cublasGemmEx",
        multiply,
        {[A] = operand("A", a, on_a ? k : m, on_a ? m : k, lda, element),
         [B] = operand("B", b, on_b ? n : k, on_b ? k : n, ldb, element),
         [C] = operand("C", c, m, n, ldc, sizeof(float)),
         [WORKSPACE] = {"the workspace", handle->workspace, handle->workspace != NULL,
                        handle->workspace_size, 0, WORKSPACE_ALIGNMENT, true}},
        &gemm,
        sizeof gemm};

    kernel.operands[C].writes = true;
    return m && n && standin_library_launch(handle->stream, &kernel)
               ? CUBLAS_STATUS_EXECUTION_FAILED
               : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b,
                           int m, int n, int k, const float *alpha, const float *a, int lda,
                           const float *b, int ldb, const float *beta, float *c, int ldc)
{
    return cublasGemmEx(handle, on_a, on_b, m, n, k, alpha, a, CUDA_R_32F, lda, b, CUDA_R_32F, ldb,
                        beta, c, CUDA_R_32F, ldc, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}
