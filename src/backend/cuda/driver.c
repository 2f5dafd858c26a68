/* Loads the driver, finds its entry points and starts it. Any thread. */
#include "backend/cuda/driver.h"

#include "backend/cuda/library.h"

#include <pthread.h>
#include <string.h>

#define OLDEST_DRIVER 12000

#if CUDA_VERSION >= 12080
_Static_assert(sizeof(struct batch_attributes) == sizeof(CUmemcpyAttributes_v1) &&
                   offsetof(CUmemcpyAttributes_v1, srcAccessOrder) == 0 &&
                   BATCH_IN_STREAM_ORDER == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
               "struct batch_attributes differs from cuda.h");
#endif

struct cuda_driver evg_cu;
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

static bool find(void *library, const char *name, void *field)
{
    void *symbol = dlsym(library, name);

    memcpy(field, &symbol, sizeof symbol);
    return symbol != NULL;
}

static int find_calls(bool *absent, struct why *why)
{
    struct cuda_driver found = {0};
    void *library = cuda_library(absent, why);

    if (!library)
        return EVGPU_ENODEV;

#define DRIVER_EXPORT(field, name, suffix, version) \
    {"cu" #name suffix, offsetof(struct cuda_driver, field)},
    static const struct {
        const char *name;
        size_t offset;
    } exports[] = {DRIVER_CALLS(DRIVER_EXPORT)};

    for (size_t i = 0; i < COUNT_OF(exports); i++)
        if (!find(library, exports[i].name, (char *)&found + exports[i].offset))
            return evg_fail(why, EVGPU_ENODEV,
                            "the CUDA driver lacks %s; evgpu needs driver 12.0 or later",
                            exports[i].name);
    find(library, "cuFuncLoad", &found.function_load);
    find(library, "cuFuncGetName", &found.function_name);
    find(library, "cuModuleGetFunctionCount", &found.module_function_count);
    find(library, "cuModuleEnumerateFunctions", &found.module_functions);
    find(library, "cuFuncGetParamInfo", &found.function_param);
    find(library, "cuFuncGetParamCount", &found.function_param_count);
    find(library, "cuMemcpyBatchAsync", &found.copy_batch);
    evg_cu = found;
    return 0;
}

static const char *advice(CUresult code)
{
    switch (code) {
    case CUDA_ERROR_NO_DEVICE:
        return "the machine shows no GPU";
    case CUDA_ERROR_STUB_LIBRARY:
        return CUDA_LIBRARY " is the toolkit's stub, not a driver; take it off the library path";
    case CUDA_ERROR_NOT_INITIALIZED:
        return "a process forked after CUDA was started cannot use it";
    default:
        return "the CUDA driver does not work";
    }
}

int evg_cuda_load(int *version, bool *absent, struct why *why)
{
    *absent = false;
    pthread_mutex_lock(&loading);
    int status = evg_cu.init ? 0 : find_calls(absent, why);
    pthread_mutex_unlock(&loading);
    if (status)
        return status;

    CUresult code = evg_cu.init(0);

    *version = 0;
    if (code == CUDA_SUCCESS)
        code = evg_cu.driver_version(version);
    *absent = code == CUDA_ERROR_NO_DEVICE;
    if (code != CUDA_SUCCESS)
        return evg_fail(why, EVGPU_ENODEV, "%s: starting CUDA gave %s (%d)", advice(code),
                        evg_cuda_code_name((int)code), (int)code);
    if (*version < OLDEST_DRIVER)
        return evg_fail(why, EVGPU_ENODEV, "the CUDA driver is %d.%d; evgpu needs 12.0 or later",
                        *version / 1000, *version % 1000 / 10);
    return 0;
}
