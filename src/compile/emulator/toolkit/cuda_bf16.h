/* Stands in for the toolkit's header of this name. */
#ifndef __CUDA_BF16_H__
#define __CUDA_BF16_H__
#define __CUDA_BF16_TYPES_EXIST__

#include "cuda_fp16.h"

EVGPU_NARROW_TYPES(__nv_bfloat16, __nv_bfloat162, 7, EVGPU_PARAM_BFLOAT16)
EVGPU_NARROW_CONVERSIONS(__nv_bfloat16, __nv_bfloat162, bfloat16)
EVGPU_NARROW_FUNCTIONS(__nv_bfloat16, __nv_bfloat162)
#ifndef __CUDA_NO_BFLOAT16_OPERATORS__
EVGPU_NARROW_OPERATORS(__nv_bfloat16, __nv_bfloat16(1), , )
#endif
#ifndef __CUDA_NO_BFLOAT162_OPERATORS__
EVGPU_NARROW_OPERATORS(__nv_bfloat162, __nv_bfloat162(1, 1), 2, b)
#endif

#ifndef CUDA_NO_BFLOAT16
typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;
#endif

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(1)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)

#endif
