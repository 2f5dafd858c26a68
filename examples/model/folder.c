/* Opens the files of a model's folder, and reads the settings in them. */
#include "folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_TEXT_MIB = 64 }; /* the largest tokenizer.json of any BERT has under 20 */

static bool join(char path[PATH_MAX], const char *folder, const char *name)
{
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

json_t *folder_find(char path[PATH_MAX], const char *folder, struct why *why)
{
    struct stat status;

    explain(why, "there is no such folder");
    if (!realpath(folder, path) || stat(path, &status) || !S_ISDIR(status.st_mode))
        return NULL;

    json_t *name = json_string(strrchr(path, '/') + 1); /* NULL if that is not UTF-8 */

    return name ? name : json_string("model");
}

bool folder_has(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat status;

    return join(path, folder, name) && lstat(path, &status) == 0;
}

int folder_open(const char *folder, const char *name, struct why *why)
{
    static const char pointer[] = "version https://git-lfs";
    char path[PATH_MAX], start[sizeof(pointer)] = "";
    struct stat status;
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int fd = join(path, folder, name) ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;

    if (fd < 0 || fstat(fd, &status))
        explain(why, "%s: %s", name, strerror(errno));
    else if (!S_ISREG(status.st_mode))
        explain(why, "%s: not a regular file", name);
    else if (status.st_size == 0)
        explain(why, "%s: the file is empty", name);
    else if (pread(fd, start, sizeof(start) - 1, 0) > 0 && strcmp(start, pointer) == 0)
        explain(why, "%s: only a Git LFS pointer; fetch the file with \"git lfs pull\"", name);
    else
        return fd;
    if (fd >= 0)
        close(fd);
    return -1;
}

FILE *folder_open_text(const char *folder, const char *name, struct why *why)
{
    int fd = folder_open(folder, name, why);
    char start[4] = "";
    FILE *file = NULL;

    if (fd < 0)
        return NULL;
    if (lseek(fd, 0, SEEK_END) > MAX_TEXT_MIB << 20)
        explain(why, "%s: larger than %d MiB", name, MAX_TEXT_MIB);
    else if (pread(fd, start, 3, 0) < 0 ||
             lseek(fd, strcmp(start, "\xef\xbb\xbf") == 0 ? 3 : 0, SEEK_SET) < 0 ||
             !(file = fdopen(fd, "r")))
        explain(why, "%s: %s", name, strerror(errno));
    if (!file)
        close(fd);
    return file;
}

bool settings_read(struct settings *settings, const char *folder, const char *name, json_type type,
                   struct why *why)
{
    FILE *file = folder_open_text(folder, name, why);
    json_error_t error;

    *settings = (struct settings){.name = name};
    if (!file)
        return false;

    /* As reals, because "no limit" is written as a whole number of 31 digits. */
    json_t *root = json_loadf(file, JSON_DECODE_INT_AS_REAL, &error);
    bool at_end = feof(file);

    fclose(file);
    if (!root)
        return FAIL(why, "%s: %s at line %d: %s", name,
                    at_end ? "the file is cut short" : "not JSON in UTF-8", error.line, error.text);
    if (json_typeof(root) != type) {
        json_decref(root);
        return FAIL(why, "%s: not a JSON %s", name, type == JSON_ARRAY ? "list" : "object");
    }
    settings->root = root;
    return true;
}

bool json_whole(const json_t *value, uint64_t most, uint64_t *out)
{
    double number = json_number_value(value);

    if (!json_is_number(value) || number < 0 || number > (double)most)
        return false;
    *out = (uint64_t)number;
    return (double)*out == number;
}

bool settings_count(const struct settings *settings, const char *key, uint32_t least, uint32_t most,
                    uint32_t *out, struct why *why)
{
    const json_t *value = json_object_get(settings->root, key);
    uint64_t count;

    if (!value)
        return FAIL(why, "%s: %s is missing", settings->name, key);
    if (!json_whole(value, most, &count) || count < least)
        return FAIL(why, "%s: %s must be a whole number from %u to %u", settings->name, key, least,
                    most);
    *out = (uint32_t)count;
    return true;
}

static bool is_set(const json_t *value)
{
    if (json_is_object(value) || json_is_array(value))
        return json_object_size(value) || json_array_size(value);
    return value && !json_is_null(value);
}

bool settings_expect(const struct settings *settings, const struct expected *list, struct why *why)
{
    for (; list->key; list++) {
        const json_t *value = json_object_get(settings->root, list->key);

        if (!list->json || !is_set(value))
            continue;

        char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_SORT_KEYS);
        bool same = text && strcmp(text, list->json) == 0;

        if (!same)
            explain(why, "%s: %s is %.100s, and only %s is supported", settings->name, list->key,
                    text ? text : "unreadable", list->json);
        free(text);
        if (!same)
            return false;
    }
    return true;
}

bool settings_expect_only(const struct settings *settings, const struct expected *list,
                          struct why *why)
{
    const char *key;
    const json_t *value;

    json_object_foreach (settings->root, key, value) {
        const struct expected *known = list;

        while (known->key && strcmp(known->key, key) != 0)
            known++;
        if (!known->key && is_set(value))
            return FAIL(why, "%s: %.100s is not supported", settings->name, key);
    }
    return settings_expect(settings, list, why);
}
