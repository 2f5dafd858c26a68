// Instantiates the emulator once as ordinary C++, for the warnings and the linter, which do not see
// what evgpu-compile builds.
#include "compile/emulator/cuda.hpp"

#include "compile/emulator/toolkit/cooperative_groups/scan.h"
#include "compile/emulator/toolkit/cuda_bf16.h"

static int counter;

static void kernel(unsigned *out, float factor)
{
    auto tile = cooperative_groups::tiled_partition<8>(cooperative_groups::this_thread_block());

    __syncthreads();
    factor = reduce(tile, exclusive_scan(tile, factor), cooperative_groups::plus<float>());
    atomicAdd(out, __reduce_add_sync(~0U, (unsigned)__shfl_xor_sync(~0U, factor, 1)));
}

static constexpr evgpu_emulator::Variable variables[] = {
    evgpu_emulator::variable("counter", counter, false), {}};

evgpu_cpu_fn form = evgpu_emulator::Kernel<kernel>::cpu;
evgpu_cpu_runtime runtime = evgpu_emulator::runtime<variables>();
