/* The files of a model's folder. Each failure names the file and the cause. Blocks; any thread. */
#ifndef FOLDER_H
#define FOLDER_H

#include "why.h"

#include <jansson.h>
#include <limits.h>
#include <stdint.h>

/* A JSON file that has been read. Its numbers are all reals. */
struct settings {
    const char *name;
    json_t *root;
};

/* The one value that is supported for a key, or NULL for any. An absent or null key has it too, as
 * has an empty object or list. */
struct expected {
    const char *key, *json;
};

/* Follows links once, so that all files come from one folder. Returns its name, or NULL. */
json_t *folder_find(char path[PATH_MAX], const char *folder, struct why *why);
bool folder_has(const char *folder, const char *name);
/* A descriptor of a regular file, or -1. */
int folder_open(const char *folder, const char *name, struct why *why);
/* Positioned after any byte order mark. */
FILE *folder_open_text(const char *folder, const char *name, struct why *why);

/* Keeps name. The caller releases settings->root, which is NULL after a failure. */
bool settings_read(struct settings *settings, const char *folder, const char *name, json_type type,
                   struct why *why);
bool settings_count(const struct settings *settings, const char *key, uint32_t least, uint32_t most,
                    uint32_t *out, struct why *why);
/* The list ends with a NULL key. */
bool settings_expect(const struct settings *settings, const struct expected *list, struct why *why);
/* For a file in which any key may change the results: it also refuses those that are not listed. */
bool settings_expect_only(const struct settings *settings, const struct expected *list,
                          struct why *why);

/* Whether value is a whole number from 0 to most. */
bool json_whole(const json_t *value, uint64_t most, uint64_t *out);

#endif
