/* The fixture of the OpenCL tests. Each test has a process of its own. */
#include "layered.h"

#include <dlfcn.h>
#include <stdlib.h>

struct layer *layer;

void layered_begin(void)
{
    void *library = dlopen(LAYER_PATH, RTLD_NOW);

    cr_assert(library, "%s", dlerror());
    layer = *(struct layer **)dlsym(library, "layer_controls");
    setenv("OPENCL_LAYERS", LAYER_PATH, 1);
    setenv("EVGPU_DEVICE", "opencl", 1);
    harness_begin();
    fixture_open(NULL, NULL);
}

void layered_end(void)
{
    harness_end();
    cr_assert_eq(layer->references, 0, "%d OpenCL references are left", (int)layer->references);
    cr_assert_eq(layer->mapped, 0);
    cr_assert_eq(layer->whole_buffer_commands, 0);
}

void need_layer(void)
{
    skip_unless(layer->loaded, "this OpenCL loader has no layers");
}
