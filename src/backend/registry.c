/* The list of back ends, and counting and opening devices by name. Any thread. */
#include "backend/registry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* In order of preference. */
#define BACKENDS(ENTRY) \
    ENTRY(cuda)         \
    ENTRY(opencl)       \
    ENTRY(cpu)

#define DECLARE(name) extern const struct backend evg_backend_##name;
#define POINT_TO(name) &evg_backend_##name,

BACKENDS(DECLARE)
static const struct backend *const backends[] = {BACKENDS(POINT_TO)};

#define MAX_INDEX 9999

/* White space, and what editors and web pages add unseen: a byte order mark, a no-break space. */
static const char *skip_blanks(const char *text)
{
    for (;;) {
        text += strspn(text, " \t\n\v\f\r");
        if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
            text += 3;
        else if (strncmp(text, "\xc2\xa0", 2) == 0)
            text += 2;
        else
            return text;
    }
}

bool evg_parse_device_name(const char *text, struct device_name *out)
{
    *out = (struct device_name){.kind = skip_blanks(text), .index = -1};
    out->length = strspn(out->kind, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
    text = skip_blanks(out->kind + out->length);
    if (*text == ':') {
        const char *digits = skip_blanks(text + 1);

        out->index = 0;
        for (text = digits; *text >= '0' && *text <= '9' && out->index <= MAX_INDEX; text++)
            out->index = out->index * 10 + (*text - '0');
        if (text == digits || out->index > MAX_INDEX)
            return false;
    }
    return !*skip_blanks(text);
}

static int count_of(const struct backend *backend, struct why *why)
{
    return backend->count ? backend->count(why) : 0;
}

static int open_with(const struct backend *backend, uint32_t index, struct be_device **out,
                     bool *absent, struct why *why)
{
    if (!backend->open) {
        *absent = count_of(backend, why) == 0;
        return *absent ? evg_fail(why, EVGPU_ENODEV, "evgpu was built without its %s back end",
                                  backend->name)
                       : EVGPU_ENODEV;
    }
    *absent = false;

    int status = backend->open(index, out, absent, why);

    if (status == 0)
        (*out)->backend = backend;
    return status;
}

static int open_default(struct be_device **out, struct why *why)
{
    char passed_over[200] = "";
    int status = EVGPU_ENODEV;
    bool absent = true;

    for (size_t i = 0; i < COUNT_OF(backends) && status && absent; i++) {
        if (!backends[i]->by_default)
            continue;
        status = open_with(backends[i], 0, out, &absent, why);
        if (status)
            (void)snprintf(passed_over, sizeof passed_over, "; no GPU: %.180s", why->text);
    }
    if (status == 0) {
        size_t used = strlen((*out)->model);

        (void)snprintf((*out)->model + used, sizeof(*out)->model - used, "%s", passed_over);
    }
    return status;
}

/* NULL if there is none. *index is -1 if the name has no number. */
static const struct backend *find(const char *name, long *index)
{
    struct device_name parsed;

    if (!evg_parse_device_name(name, &parsed))
        return NULL;
    *index = parsed.index;
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        if (strlen(backends[i]->name) == parsed.length &&
            strncasecmp(backends[i]->name, parsed.kind, parsed.length) == 0 &&
            (parsed.index < 0 || backends[i]->numbered))
            return backends[i];
    return NULL;
}

#define NAMES_SIZE 128

/* Lists the back ends' names. number is the suffix for those that are numbered. */
static const char *list_names(char names[NAMES_SIZE], const char *number)
{
    for (size_t i = 0, used = 0; i < COUNT_OF(backends); i++, used = strlen(names))
        (void)snprintf(names + used, NAMES_SIZE - used, "%s%s%s", i ? ", " : "", backends[i]->name,
                       backends[i]->numbered ? number : "");
    return names;
}

int evg_backend_count(const char *kind, struct why *why)
{
    char names[NAMES_SIZE];
    long index;
    const struct backend *backend = find(kind, &index);

    if (!backend || index >= 0)
        return evg_fail(why, EVGPU_EINVAL,
                        "no kind of device is called \"%.100s\"; the kinds are %s", kind,
                        list_names(names, ""));
    return count_of(backend, why);
}

int evg_backend_open(const char *name, struct be_device **out, struct why *why)
{
    const char *source = name ? "" : "EVGPU_DEVICE: ";
    char names[NAMES_SIZE];
    long index;
    bool absent;

    if (!name) {
        name = secure_getenv("EVGPU_DEVICE");
        if (!name || !*skip_blanks(name))
            return open_default(out, why);
    }

    const struct backend *backend = find(name, &index);

    if (!backend)
        return evg_fail(why, EVGPU_ENODEV, "%sno device is called \"%.100s\"; the names are %s",
                        source, name, list_names(names, "[:N]"));
    return open_with(backend, index < 0 ? 0 : (uint32_t)index, out, &absent, why);
}
