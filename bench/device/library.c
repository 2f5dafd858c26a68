/* Fills the table from the library that the tool is linked to, or from another. */
#include "device/library.h"

#include "device/runtime.h"

#define LINKED(name) evgpu_##name,
#define LOADED(name) runtime_find(library, "evgpu_" #name, &evgpu.name);

struct library evgpu = {LIBRARY_CALLS(LINKED)};

/* libevgpu is linked with -Bsymbolic-functions, so the other build never calls into ours. */
void library_replace(const char *file)
{
    void *library = runtime_open(file);

    LIBRARY_CALLS(LOADED)
}
