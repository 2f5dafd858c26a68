/* Stands in for the toolkit's header of this name. */
#ifndef __CUDA_FP16_H__
#define __CUDA_FP16_H__
#define __CUDA_FP16_TYPES_EXIST__

#include "narrow_floats.h"

EVGPU_NARROW_TYPES(__half, __half2, 10, EVGPU_PARAM_FLOAT)
EVGPU_NARROW_CONVERSIONS(__half, __half2, half)
EVGPU_NARROW_FUNCTIONS(__half, __half2)
#ifndef __CUDA_NO_HALF_OPERATORS__
EVGPU_NARROW_OPERATORS(__half, __half(1), , )
#endif
#ifndef __CUDA_NO_HALF2_OPERATORS__
EVGPU_NARROW_OPERATORS(__half2, __half2(1, 1), 2, b)
#endif

#ifndef CUDA_NO_HALF
typedef __half half, nv_half, __nv_half;
typedef __half2 half2, nv_half2, __nv_half2;
typedef __half_raw __nv_half_raw;
typedef __half2_raw __nv_half2_raw;
#endif

#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half(1)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)

#endif
