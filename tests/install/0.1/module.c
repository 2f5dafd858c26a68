/* Its module, for ../app.c. */
#include "kernels.cu"
#include "kernels.embed.h"

CPU_KERNEL(sum, uint32_t *, const uint32_t *, uint32_t)
static const struct evgpu_kernel_desc kernels[] = {KERNEL_DESC(sum)};
const struct evgpu_module_desc kernels_module = KERNEL_MODULE(kernels, kernels);
