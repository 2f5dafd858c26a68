/* Ranges for a profiler that takes NVTX, such as Nsight Systems. Any thread. */
#ifndef EVG_NVTX_H
#define EVG_NVTX_H

#include "base/base.h"

/* Whether the environment names a profiler. The other two are called only if so. */
bool evg_nvtx_attach(void);
uint64_t evg_nvtx_start(const char *label);
void evg_nvtx_end(uint64_t range);

#endif
