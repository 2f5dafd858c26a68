/* What the stand-in driver runs for the PTX in triton.c. A block of 128 threads adds 1,024 floats.
 */
extern "C" __global__ void add(const float *x, const float *y, float *out, int n,
                               void *global_scratch, void *profile_scratch)
{
    if (global_scratch || profile_scratch)
        __trap();
    for (int i = 0; i < 8; i++) {
        int at = (int)(blockIdx.x * 1024 + threadIdx.x) + 128 * i;

        if (at < n)
            out[at] = x[at] + y[at];
    }
}
