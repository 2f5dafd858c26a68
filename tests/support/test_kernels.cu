/* The kernels that kernels.h describes, for every device. A gate is passed as its host address,
 * so the only OpenCL runtimes that can run them are those that run in the process, like PoCL. */
#include <stdint.h>

#define GATE_NAP_US 200
#define GATE_NAPS (60 * (1000000 / GATE_NAP_US)) /* GATE_BOUND_SECONDS of gate.h */

/* The words of struct gate. */
enum { GATE_OPEN, GATE_ENTERED, GATE_LEFT, GATE_EXPIRED };

#if defined(__OPENCL_VERSION__)
typedef __global uint32_t *gate_words;
#else
typedef uint32_t *gate_words;
#endif

#if defined(__CUDA_ARCH__) && !defined(__EVGPU_CPU__)

#define gate_is_open(words) (((volatile uint32_t *)(words))[GATE_OPEN])
#define gate_count(word) (atomicAdd(word, 1), __threadfence_system())

static __device__ uint64_t device_ns(void)
{
    uint64_t ns;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

static __device__ void nap(uint32_t us)
{
    for (uint64_t end = device_ns() + us * 1000ull; device_ns() < end;)
        __nanosleep(10000);
}

#elif defined(__OPENCL_VERSION__)

#define gate_is_open(words) (((volatile __global uint32_t *)(words))[GATE_OPEN])
#define gate_count(word) atomic_inc(word)

/* OpenCL C cannot sleep, and spinning would take a core for each shut gate. */
static __device__ void nap(uint32_t us)
{
    long span[2] = {us / 1000000, us % 1000000 * 1000L};
#if defined(__x86_64__)
    long call = 35; /* nanosleep */

    __asm__ volatile("syscall" : "+a"(call) : "D"(span), "S"(0L) : "rcx", "r11", "memory");
#else
    for (volatile long turns = span[0] * 1000000000 + span[1]; turns > 0; turns--)
        continue;
#endif
}

#else /* the CPU device and the stand-in driver */

#define gate_is_open(words) __atomic_load_n(&(words)[GATE_OPEN], __ATOMIC_ACQUIRE)
#define gate_count(word) __atomic_fetch_add(word, 1, __ATOMIC_RELAXED)

static __device__ void nap(uint32_t us)
{
    __nanosleep(us * 1000ull);
}

#endif

static __device__ void pass_gate(uint64_t gate)
{
    gate_words words = (gate_words)gate;

    if (!gate)
        return;
    gate_count(&words[GATE_ENTERED]);
    for (uint32_t naps = 0; !gate_is_open(words); naps++) {
        if (naps == GATE_NAPS) {
            gate_count(&words[GATE_EXPIRED]);
            break;
        }
        nap(GATE_NAP_US);
    }
    gate_count(&words[GATE_LEFT]);
}

/* Each thread takes one stretch, which suits a CPU; these kernels need no speed on a GPU. */
#define FOR_MY_WORDS(i, count)                                                                     \
    uint64_t share_ = ((uint64_t)(count) + gridDim.x * blockDim.x - 1) / (gridDim.x * blockDim.x); \
    uint64_t first_ = share_ * (blockIdx.x * blockDim.x + threadIdx.x);                            \
    for (uint64_t i = first_; i < first_ + share_ && i < (count); i++)

extern "C" __global__ void test_empty(void)
{
}

extern "C" __global__ void test_gate(uint64_t gate)
{
    pass_gate(gate);
}

extern "C" __global__ void test_set(uint32_t *out, uint32_t count, uint32_t value, uint64_t gate)
{
    pass_gate(gate);
    FOR_MY_WORDS(i, count)
    {
        out[i] = value;
    }
}

extern "C" __global__ void test_add(uint32_t *out, const uint32_t *in, uint32_t count,
                                    uint32_t value, uint64_t gate)
{
    pass_gate(gate);
    FOR_MY_WORDS(i, count)
    {
        out[i] = in[i] + value;
    }
}

extern "C" __global__ void test_mix(uint32_t *out, const uint32_t *in, uint32_t count,
                                    uint32_t value, uint64_t gate)
{
    pass_gate(gate);
    FOR_MY_WORDS(i, count)
    {
        out[i] = out[i] * 31 + in[i] + value;
    }
}

extern "C" __global__ void test_shape(uint32_t *out)
{
    uint32_t block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    uint32_t thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    uint32_t index = block * blockDim.x * blockDim.y * blockDim.z + thread;

    out[index] += index + 1;
}

extern "C" __global__ void test_sleep(uint32_t microseconds)
{
    nap(microseconds);
}

extern "C" __global__ void test_fault(uint64_t gate)
{
    pass_gate(gate);
#if defined(__cplusplus)
    __trap();
#endif
}
