/* The kernels whose emulated CPU forms main.c times. */

/* The worst case for fibers: nine barriers for 256 threads, with almost no work between them. */
extern "C" __global__ void tree_sum(float *sums, const float *in)
{
    __shared__ float partial[256];
    unsigned me = threadIdx.x;

    partial[me] = in[blockIdx.x * blockDim.x + me];
    __syncthreads();
    for (unsigned half = blockDim.x / 2; half; half /= 2) {
        if (me < half)
            partial[me] += partial[me + half];
        __syncthreads();
    }
    if (me == 0)
        sums[blockIdx.x] = partial[0];
}

extern "C" __global__ void saxpy(float *y, const float *x, float a, unsigned count)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;

    if (i < count)
        y[i] = a * x[i] + y[i];
}
