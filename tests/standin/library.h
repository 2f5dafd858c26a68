/* How a stand-in library, such as cuBLAS's, has the stand-in driver run its kernels. */
#ifndef STANDIN_LIBRARY_H
#define STANDIN_LIBRARY_H

#include <cuda.h>
#include <evgpu/evgpu.h>
#include <stdbool.h>

enum { LIBRARY_OPERANDS = 4 };

/* Device memory: count runs of size bytes, pitch apart. With no runs it is left out. */
struct library_operand {
    const char *name;
    const void *address;
    size_t count, size, pitch;
    size_t alignment;
    bool writes;
};

/* run is called once. It gets where the operands' bytes really are, and then a copy of value. */
struct library_kernel {
    const char *name;
    evgpu_cpu_fn run;
    struct library_operand operands[LIBRARY_OPERANDS];
    const void *value;
    size_t value_size;
};

/* Counts, fails and is captured as a cuLaunchKernel. Its operands are known to the byte, so its
 * races are judged like a copy's. */
CUresult standin_library_launch(CUstream stream, const struct library_kernel *kernel);

#endif
