/* Tuned CPU forms of llama.cu's kernels. */
#ifndef TUNED_H
#define TUNED_H

#include <evgpu/evgpu.h>

struct tuned_forms {
    evgpu_cpu_fn normalize, rotate, attend, gate, sample;
};

/* tuned.c is compiled once for each. The last two exist on x86-64 only. */
extern const struct tuned_forms tuned_baseline, tuned_avx2, tuned_avx512;

#endif
