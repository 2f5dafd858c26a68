/* entry-points [OPTIONAL NAME ...]: checks the back end's table against the libcuda.so.1 that the
 * loader finds. Each export has to be the function that the driver itself gives for the version of
 * the prototype that evgpu calls it through. It needs no GPU. */
#include "backend/cuda/driver.h"

#include <dlfcn.h>
#include <stdio.h>

#define AS_ENTRY(field, name, suffix, version) {"cu" #name, "cu" #name suffix, version},

static const struct entry {
    const char *name, *export;
    int version;
} entries[] = {DRIVER_CALLS(AS_ENTRY)};

enum {
    REQUIRED = sizeof entries / sizeof *entries,
    OPTIONAL = sizeof(struct cuda_driver) / sizeof(void *) - REQUIRED
};

static void *driver;

static bool resolves(const struct entry *entry)
{
    PFN_cuGetProcAddress_v12000 look_up = dlsym(driver, "cuGetProcAddress_v2");
    void *exported = dlsym(driver, entry->export), *wanted = NULL;

    if (look_up)
        look_up(entry->name, &wanted, entry->version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
    if (!exported)
        printf("it lacks %s\n", entry->export);
    else if (exported != wanted)
        printf("%s is not its %s of version %d\n", entry->export, entry->name, entry->version);
    return exported && exported == wanted;
}

int main(int argc, char **argv)
{
    int wrong = 0;

    driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) {
        puts(dlerror());
        return 1;
    }
    for (const struct entry *entry = entries; entry < entries + REQUIRED; entry++)
        wrong += !resolves(entry);
    printf("%d of %d required entry points resolve\n", REQUIRED - wrong, REQUIRED);
    if (argc - 1 != OPTIONAL) {
        printf("the table has %d optional entry points, but %d were named\n", OPTIONAL, argc - 1);
        wrong++;
    }
    for (int i = 1; i < argc; i++)
        printf("optional %s: %s\n", argv[i], dlsym(driver, argv[i]) ? "there" : "missing");
    return wrong > 0;
}
