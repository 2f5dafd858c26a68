/* Other CUDA code as steps of a chain: each request computes max(W X, 0) with a cuBLAS GEMM and a
 * <<<>>> launch. Eight run at once on shared weights, and each is checked against the host. */
#include "relu.h"

#include <cublas_v2.h>
#include <event2/event.h>
#include <evgpu/cuda_interop.h>
#include <evgpu/libevent.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 128, REQUESTS = 8, WORKSPACE_BYTES = 4 << 20 };
#define MATRIX_BYTES (sizeof(float) * N * N)

static struct evgpu *gpu;
static int right_answers;

struct request {
    int number;
    struct evgpu_buf *result;
};

static _Noreturn void fail(const char *cause)
{
    fprintf(stderr, "gemm: %s\n", cause);
    exit(1);
}

static void check(int64_t status)
{
    if (status < 0)
        fail(evgpu_last_error(gpu));
}

/* Small whole numbers, so that the product is exact. Matrix 0 is the weights. */
static float element(int matrix, int row, int column)
{
    return (float)((matrix * 5 + row * 3 + column * 7 + row * column) % 11 - 5);
}

/* Adds the upload of a matrix, in cuBLAS's column-major order. */
static void upload(struct evgpu_chain *chain, struct evgpu_buf *dst, int matrix)
{
    struct evgpu_buf *host = evgpu_scratch(chain, EVGPU_BUF_HOST, MATRIX_BYTES);
    float *values = host ? evgpu_buf_data(host) : NULL; /* if not, evgpu_submit() says why */

    for (int i = 0; values && i < N * N; i++)
        values[i] = element(matrix, i % N, i / N);
    evgpu_copy(chain, dst, host);
}

/* Steps like this run one at a time, so they can share a cuBLAS handle. What they queue overlaps,
 * so each has a workspace of its own; it is set second, since setting the stream resets it. */
static int multiply(cudaStream_t stream, void *const *args, void *blas)
{
    const float one = 1, zero = 0;
    cublasStatus_t status = cublasSetStream(blas, stream);

    if (status == CUBLAS_STATUS_SUCCESS)
        status = cublasSetWorkspace(blas, args[3], WORKSPACE_BYTES);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, N, N, N, &one, args[0], N, args[1], N,
                             &zero, args[2], N);
    return status ? evgpu_fail(EVGPU_EDRIVER, cublasGetStatusString(status)) : 0;
}

static int rectify(cudaStream_t stream, void *const *args, void *unused)
{
    cudaError_t error = relu_launch(stream, args[0], N * N);

    (void)unused;
    return error ? evgpu_fail(EVGPU_EDRIVER, cudaGetErrorString(error)) : 0;
}

static void verify(int status, void *arg)
{
    const struct request *request = arg;

    if (status)
        fail(evgpu_last_error(gpu)); /* names the step, and the cause */
    for (int i = 0; i < N * N; i++) {
        float sum = 0;

        for (int k = 0; k < N; k++)
            sum += element(0, i % N, k) * element(request->number, k, i / N);
        if (((const float *)evgpu_buf_data(request->result))[i] != (sum > 0 ? sum : 0))
            fail("the GPU's answer differs from the host's");
    }
    right_answers++;
}

static void start(struct request *request, struct evgpu_device *dev, struct evgpu_buf *weights,
                  cublasHandle_t blas)
{
    struct evgpu_chain *chain = evgpu_chain_new(dev);
    struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, MATRIX_BYTES);
    struct evgpu_buf *y = evgpu_scratch(chain, EVGPU_BUF_DEVICE, MATRIX_BYTES);
    struct evgpu_buf *workspace = evgpu_scratch(chain, EVGPU_BUF_DEVICE, WORKSPACE_BYTES);
    struct evgpu_arg args[] = {EVGPU_IN(weights), EVGPU_IN(x), EVGPU_OUT(y), EVGPU_OUT(workspace)};

    request->result = evgpu_scratch(chain, EVGPU_BUF_HOST, MATRIX_BYTES);
    upload(chain, x, request->number);
    evgpu_cuda_enqueue(chain, args, 4, multiply, blas);
    evgpu_cuda_enqueue(chain, &EVGPU_INOUT(y), 1, rectify, NULL);
    evgpu_copy(chain, request->result, y);
    check(evgpu_submit(chain, verify, request));
}

int main(void)
{
    struct event_base *base = event_base_new();
    struct request requests[REQUESTS];
    struct evgpu_device *dev;
    struct evgpu_buf *weights;
    cublasHandle_t blas;

    check(evgpu_new(NULL, &gpu));
    check(evgpu_event_attach(gpu, base));
    check(evgpu_device_open(gpu, "cuda:0", NULL, &dev));
    check(evgpu_buf_new(dev, EVGPU_BUF_DEVICE, MATRIX_BYTES, &weights));

    /* The runtime's device 0 is the primary context that evgpu has open. */
    cudaError_t error = cudaSetDevice(0);

    if (error != cudaSuccess)
        fail(cudaGetErrorString(error));
    if (cublasCreate(&blas) != CUBLAS_STATUS_SUCCESS)
        fail("cuBLAS did not start");

    /* Nothing waits for this chain here: a step that reads the weights does so on the GPU. */
    struct evgpu_chain *chain = evgpu_chain_new(dev);

    upload(chain, weights, 0);
    check(evgpu_submit(chain, NULL, NULL));
    for (int i = 0; i < REQUESTS; i++) {
        requests[i].number = i + 1;
        start(&requests[i], dev, weights, blas);
    }
    event_base_dispatch(base);
    printf("%d of %d products right on %s: %s\n", right_answers, REQUESTS, evgpu_device_name(dev),
           evgpu_device_describe(dev));

    cublasDestroy(blas);
    evgpu_buf_unref(weights);
    evgpu_free(gpu);
    event_base_free(base);
    return right_answers == REQUESTS ? 0 : 1;
}
