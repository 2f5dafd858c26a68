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

#define __EVGPU_CPU__ 1

// The toolkit's macros, but for those below. Its attributes all go through __annotate__.
#ifdef EVGPU_HAS_TOOLKIT
#define __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#include <crt/host_defines.h>
#undef __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#undef __annotate__
#undef __global__
#undef __device__
#undef __constant__
#undef __shared__
#undef __managed__
#undef __launch_bounds__
#undef __cluster_dims__
#undef __host__
#undef __grid_constant__
#undef __forceinline__
#undef __maxnreg__
#undef __align__
#endif

// These pass through the preprocessor, and rewrite.py acts on them.
#define __global__ __global__
#define __device__ __device__
#define __constant__ __constant__
#define __shared__ __shared__
#define __managed__ __managed__
#define __launch_bounds__ __launch_bounds__
#define __cluster_dims__ __cluster_dims__

#define __annotate__(attribute)
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __maxnreg__(registers)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((void)0)

// So that a kernel which takes one still has a signature.
typedef unsigned long long cudaTextureObject_t, cudaSurfaceObject_t;

#endif
