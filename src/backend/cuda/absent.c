/* The CUDA back end of a build without its headers. It only asks the driver whether there is a GPU,
 * so that a GPU host gets an error and not the CPU. Any thread. */
#include "backend/cuda/library.h"

#define NO_DEVICE 100 /* CUDA_ERROR_NO_DEVICE */

static int count(struct why *why)
{
    bool absent;
    void *library = cuda_library(&absent, why);
    void *symbol = library ? dlsym(library, "cuInit") : NULL;
    int (*init)(unsigned flags);

    memcpy(&init, &symbol, sizeof symbol);
    if (absent || (init && init(0) == NO_DEVICE))
        return 0;
    return evg_fail(why, EVGPU_ENODEV,
                    "this machine has a CUDA driver, but evgpu was built without its cuda back "
                    "end; configure it --with-cuda, or name another device, such as \"cpu\"");
}

const struct backend evg_backend_cuda = {
    .name = "cuda", .by_default = true, .numbered = true, .count = count};
