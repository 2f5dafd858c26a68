// What CUDA source takes for granted, for the host's C++ compiler. evgpu-compile reads this before
// the user's file. All of it ends up private to the object, and none of it needs the C++ runtime.
#ifndef EVGPU_EMULATOR_CUDA_HPP
#define EVGPU_EMULATOR_CUDA_HPP

// nvcc includes these by itself too.
#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "atomics.hpp"
#include "barriers.hpp"
#include "intrinsics.hpp"
#include "module.hpp"
#include "vectors.hpp"

// __CUDA_ARCH__ stays undefined, so that it can guard what only a GPU can do.
#define __CUDACC__ 1

// These pass through the preprocessor, and rewrite.py acts on them.
#define __global__ __global__
#define __device__ __device__
#define __constant__ __constant__
#define __shared__ __shared__
#define __launch_bounds__ __launch_bounds__

#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __maxnreg__(registers)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((void)0)

#endif
