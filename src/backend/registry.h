/* Opening a device by its name. */
#ifndef EVG_REGISTRY_H
#define EVG_REGISTRY_H

#include "backend/backend.h"

/* As evgpu_device_count(). */
int evg_backend_count(const char *kind, struct why *why);
/* Opens a device by its public name, or with NULL the default one. */
int evg_backend_open(const char *name, struct be_device **out, struct why *why);

struct device_name {
    const char *kind; /* "cuda", in any letter case, and not terminated */
    size_t length;
    long index; /* -1 if there is no number */
};

/* Splits a name such as "cuda:1". Blanks around its parts do not count. */
bool evg_parse_device_name(const char *text, struct device_name *out);

#endif
