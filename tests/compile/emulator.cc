// Instantiates the emulator once as ordinary C++, for the warnings and the linter, which do not see
// what evgpu-compile builds.
#include "compile/emulator/cuda.hpp"

#include "compile/emulator/toolkit/cuda_fp16.h"

static int counter;

static void kernel(unsigned *out, float factor)
{
    __syncthreads();
    atomicAdd(out, __reduce_add_sync(~0U, (unsigned)__shfl_xor_sync(~0U, factor, 1)));
}

static constexpr evgpu_emulator::Variable variables[] = {
    evgpu_emulator::variable("counter", counter, false), {}};

evgpu_cpu_fn form = evgpu_emulator::Kernel<kernel>::cpu;
const evgpu_cpu_runtime *runtime = evgpu_emulator::Runtime<variables>::get();
