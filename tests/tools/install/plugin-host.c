/* plugin-host LIBRARY VERSION: loads libevgpu as a plug-in host or an interpreter would, opens a
 * device, and checks that the process has the same malloc afterwards and gained no jemalloc. */
#include <dlfcn.h>
#include <evgpu/evgpu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CALL(name, ...) ((__typeof__(name) *)dlsym(library, #name))(__VA_ARGS__)

static void require(int holds, const char *otherwise)
{
    if (!holds) {
        fprintf(stderr, "plugin-host: %s\n", otherwise);
        exit(1);
    }
}

int main(int argc, char **argv)
{
    require(argc == 3, "usage: plugin-host LIBRARY VERSION");

    void *own_malloc = dlsym(RTLD_DEFAULT, "malloc");
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
    struct evgpu *gpu;
    struct evgpu_device *dev;

    require(library != NULL, library ? "" : dlerror());
    require(strcmp(CALL(evgpu_version, ), argv[2]) == 0, "pkg-config gives another version");
    require(CALL(evgpu_new, NULL, &gpu) == 0, "evgpu_new() failed");
    require(CALL(evgpu_device_open, gpu, "cpu", NULL, &dev) == 0, "the CPU device did not open");
    require(strstr(CALL(evgpu_device_describe, dev), "range allocator") != NULL,
            "the device claims a jemalloc that the process does not have");
    require(dlsym(library, "malloc") == own_malloc, "the library brought a malloc");
    require(dlsym(RTLD_DEFAULT, "mallocx") == NULL, "the library brought jemalloc");
    CALL(evgpu_free, gpu);
    require(dlclose(library) == 0, "dlclose() failed");
    puts("ok: loads by dlopen");
    return 0;
}
