/* Opens the default device and prints what came of it, and how many GPUs there are.
 * Not linked to any CUDA driver. */
#include <evgpu/evgpu.h>
#include <stdio.h>

int main(void)
{
    struct evgpu_device *dev;
    struct evgpu *gpu;
    int status;

    if (evgpu_new(NULL, &gpu))
        return 2;
    status = evgpu_device_open(gpu, NULL, NULL, &dev);
    if (status)
        printf("%s: %s\n", status == EVGPU_ENODEV ? "ENODEV" : "other", evgpu_last_error(gpu));
    else
        printf("%s: %s\n", evgpu_device_name(dev), evgpu_device_describe(dev));
    evgpu_free(gpu);
    status = evgpu_device_count("cuda");
    if (status == EVGPU_ENODEV)
        printf("GPUs: ENODEV: %s\n", evgpu_last_error(NULL));
    else
        printf("GPUs: %d\n", status);
    return 0;
}
