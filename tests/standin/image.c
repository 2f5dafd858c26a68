/* Reads kernels' names, parameters and launch bounds from PTX, plain or inside a fatbin. Like the
 * real driver it is given no length, and believes what the image says of its own. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

#define SPACE " \t\r\n"

enum { FATBIN_PTX = 1, FATBIN_COMPRESSED = 0x2000 | 0x8000, MAX_PARAM_BYTES = 32764 };

struct fatbin {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
};

struct fatbin_entry {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t size;
    uint32_t unused[3], architecture, more_unused[2];
    uint64_t flags;
};

static char *copy_of(const char *text, size_t length)
{
    return memcpy(zeroed(length + 1), text, length);
}

/* The newest that the device could run, or else the first. */
static char *ptx_of_fatbin(const char *image)
{
    struct fatbin header;
    struct fatbin_entry entry;
    char *body, *ptx = NULL;
    uint32_t best = 0;

    memcpy(&header, image, sizeof header);
    body = copy_of(image + header.header_size, header.size);
    for (size_t at = 0; at + sizeof entry <= header.size; at += entry.size) {
        memcpy(&entry, body + at, sizeof entry);
        at += entry.header_size;
        if (entry.header_size < sizeof entry || at > header.size || entry.size > header.size - at)
            break;

        uint32_t fit = entry.architecture <= (uint32_t)options.capability ? entry.architecture : 0;

        if (entry.kind == FATBIN_PTX && !(entry.flags & FATBIN_COMPRESSED) &&
            (!ptx || fit > best)) {
            free(ptx);
            ptx = copy_of(body + at, entry.size);
            best = fit;
        }
    }
    free(body);
    return ptx;
}

static void blank_comments(char *text)
{
    while ((text = strstr(text, "//")))
        memset(text, ' ', strcspn(text, "\n"));
}

static bool is_whole(const char *text)
{
    const char *last_entry = NULL;
    int depth = 0;

    for (const char *c = text; *c; c++) {
        depth += (*c == '{') - (*c == '}');
        if (!strncmp(c, ".entry", 6))
            last_entry = c;
    }
    return strstr(text, ".version") && strstr(text, ".target") && !depth &&
           (!last_entry || strchr(last_entry, '}'));
}

/* Such as ".param .u64 .ptr .align 1 a" or ".param .align 8 .b8 b[16]". */
static bool read_param(char *text, CUfunction function)
{
    const char *bracket = strchr(text, '[');
    size_t elements = bracket ? strtoul(bracket + 1, NULL, 10) : 1, size = 0, alignment = 0;
    char *rest;

    for (char *word = strtok_r(text, SPACE, &rest); word; word = strtok_r(NULL, SPACE, &rest)) {
        if (!strcmp(word, ".align") && !size)
            alignment = strtoul(rest, NULL, 10);
        else if (word[0] == '.' && word[1] && strchr("bfsu", word[1]) && !size)
            size = strtoul(word + 2, NULL, 10) / 8;
    }
    if (!size || !elements || elements > MAX_PARAM_BYTES)
        return false;
    alignment = alignment ? alignment : size;
    function->param_bytes = (function->param_bytes + alignment - 1) / alignment * alignment;
    function->params[function->param_count++] =
        (struct param){function->param_bytes, size * elements};
    function->param_bytes += size * elements;
    return function->param_bytes <= MAX_PARAM_BYTES;
}

/* More than 4 KiB of parameters takes Volta, driver 12.1 and PTX 8.1. */
static bool params_fit(const char *ptx_version, CUfunction functions)
{
    char *minor;
    long version = 10 * strtol(ptx_version, &minor, 10);

    version += *minor == '.' ? strtol(minor + 1, NULL, 10) : 0;
    if (options.capability >= 70 && options.version >= 12010 && version >= 81)
        return true;
    for (; functions; functions = functions->next)
        if (functions->param_bytes > 4096)
            return false;
    return true;
}

/* Reads a directive such as ".maxntid 64, 2", and gives the product; 0 if there is none. */
static uint32_t read_sizes(char *text, const char *directive, uint32_t sizes[3])
{
    text = strstr(text, directive);
    if (!text)
        return 0;
    text += strlen(directive);
    sizes[0] = (uint32_t)strtoul(text, &text, 10);
    for (size_t i = 1; i < 3; i++)
        sizes[i] = *text == ',' ? (uint32_t)strtoul(text + 1, &text, 10) : 1;
    return sizes[0] * sizes[1] * sizes[2];
}

static void read_bounds(char *text, CUfunction function)
{
    uint32_t unused[3], threads = read_sizes(text, ".reqntid", function->required_threads);

    threads = threads ? threads : read_sizes(text, ".maxntid", unused);
    function->max_threads = threads ? (int)threads : MAX_THREADS;
    read_sizes(text, ".reqnctapercluster", function->required_cluster);
    function->max_cluster = read_sizes(text, ".maxclusterrank", unused);
    function->needs_cluster = strstr(text, ".explicitcluster");
}

/* From the name up to the body. */
static bool read_heading(char *text, CUfunction function)
{
    char *list = strchr(text, '('), *after = strchr(text, ')');

    text += strspn(text, SPACE);
    function->name = copy_of(text, strcspn(text, SPACE "("));
    if (!list || !after || after < list)
        return false;
    *after++ = '\0';
    read_bounds(after, function);
    function->params = zeroed((strlen(list) / strlen(".param") + 1) * sizeof *function->params);
    list = strstr(list, ".param");
    while (list)
        if (!read_param(strsep(&list, ","), function))
            return false;
    return true;
}

/* An instruction has these words with no space before them. */
static bool declares_variable(const char *text)
{
    return strstr(text, "\n.const ") || strstr(text, "\n.global ") ||
           strstr(text, ".visible .const ") || strstr(text, ".visible .global ");
}

static bool read_entries(char *text, CUfunction *functions)
{
    bool has_variables = declares_variable(text);
    const char *target = strstr(strstr(text, ".target"), "sm_");
    int architecture = target ? (int)strtol(target + 3, NULL, 10) : 0;

    while ((text = strstr(text, ".entry"))) {
        CUfunction function = zeroed(sizeof *function);
        const size_t keyword = strlen(".entry");

        function->has_variables = has_variables;
        function->architecture = architecture;
        function->next = *functions;
        *functions = function;
        if (!read_heading(strsep(&text, "{") + keyword, function) || !text)
            return false;
    }
    return true;
}

void functions_free(CUfunction functions)
{
    while (functions) {
        CUfunction next = functions->next;

        free(functions->name);
        free(functions->params);
        free(functions);
        functions = next;
    }
}

CUresult image_read(const void *image, CUfunction *functions, const char **complaint)
{
    char *ptx = NULL;
    bool sound, fits;

    *functions = NULL;
    if (!strncmp(image, "\x50\xed\x55\xba", 4))
        ptx = ptx_of_fatbin(image);
    else if (strncmp(image, "\177ELF", 4) != 0)
        ptx = copy_of(image, strlen(image));
    if (!ptx) {
        *complaint = "the stand-in driver reads only PTX that is not compressed";
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    }
    blank_comments(ptx);
    sound = is_whole(ptx) && read_entries(ptx, functions);
    fits = sound && params_fit(strstr(ptx, ".version") + strlen(".version"), *functions);
    free(ptx);
    if (fits)
        return CUDA_SUCCESS;
    functions_free(*functions);
    *complaint = sound ? "the stand-in driver found a kernel with too much parameter space"
                       : "the stand-in driver found a syntax error in the PTX";
    return CUDA_ERROR_INVALID_PTX;
}
