/* The kernels of bench.py. */
extern "C" __global__ void twice(unsigned *x)
{
    x[threadIdx.x] *= 2;
}

extern "C" __global__ void nap(unsigned milliseconds)
{
#if defined(__EVGPU_CPU__)
    __nanosleep(milliseconds * 1000000);
#else
    unsigned long long start, now;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < milliseconds * 1000000ull);
#endif
}
