/* NVTX is only headers, which load the profiler's library at the first call. Any thread. */
#include "config.h"

#include "base/nvtx.h"

#ifdef HAVE_NVTX
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdlib.h>

static nvtxDomainHandle_t domain; /* set once */

static void create_domain(void)
{
    domain = nvtxDomainCreateA("evgpu");
}

/* NVTX itself would read the variable in a set-user-ID program too. */
bool evg_nvtx_attach(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const char *profiler =
        secure_getenv(sizeof(void *) == 4 ? "NVTX_INJECTION32_PATH" : "NVTX_INJECTION64_PATH");

    return profiler && *profiler && pthread_once(&once, create_domain) == 0;
}

uint64_t evg_nvtx_start(const char *label)
{
    return nvtxDomainRangeStartEx(domain,
                                  &(nvtxEventAttributes_t){.version = NVTX_VERSION,
                                                           .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                                           .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                                           .message.ascii = label});
}

void evg_nvtx_end(uint64_t range)
{
    nvtxDomainRangeEnd(domain, range);
}

#else

bool evg_nvtx_attach(void)
{
    return false;
}

uint64_t evg_nvtx_start(const char *label)
{
    (void)label;
    return 0;
}

void evg_nvtx_end(uint64_t range)
{
    (void)range;
}

#endif
