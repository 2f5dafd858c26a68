/* The options that standin.h lists, and the three ways that they arrive: the environment, a
 * test's call, and a named pipe that another process writes to. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

struct options options = {
    .gpus = 1,
    .peer = 1,
    .memory = 4ULL << 30,
    .version = CUDA_VERSION,
    .seed = 1,
    .depth = 1024,
    .blocking_records = 56,
    .races = RACES_COPIES,
    .capability = 86,
    .cooperative = 1,
    .max_pitch = INT32_MAX,
    .stall_on = {[0 ... CALLS - 1] = true},
    .fail_on = {[0 ... CALLS - 1] = true},
    .fault_with = CUDA_ERROR_LAUNCH_FAILED,
    .fail_with = CUDA_ERROR_OUT_OF_MEMORY,
    .wake = 1,
    .host_pointers = 1,
    .fault_drops = 1,
    .waiters_sleep = 1,
};

static const char *const orders[] = {"prompt", "late", "eager", "fifo"};
static const char *const races[] = {"none", "copies", "kernels"};
static const char *const early_kinds[] = {"word", "event"};
static const char *const kinds[] = {"upload", "download", "kernel", "copy", "fill"};

#define NUMBER(name) #name, &options.name, NULL, 0, NULL
#define ONE_OF(name, words) #name, &options.name, words, LENGTH(words), NULL
#define SET_OF(name, words) #name, NULL, words, LENGTH(words), options.name

static const struct option {
    const char *name;
    uint64_t *value;
    const char *const *words;
    size_t word_count;
    bool *members; /* of a set: one for each word */
} table[] = {
    {NUMBER(gpus)},
    {NUMBER(peer)},
    {NUMBER(memory)},
    {NUMBER(version)},
    {NUMBER(capability)},
    {NUMBER(cooperative)},
    {NUMBER(compiled_for)},
    {NUMBER(max_pitch)},
    {NUMBER(any_pitch)},
    {NUMBER(init_error)},
    {ONE_OF(order, orders)},
    {NUMBER(seed)},
    {NUMBER(depth)},
    {NUMBER(blocking_records)},
    {NUMBER(upload_us)},
    {NUMBER(download_us)},
    {NUMBER(kernel_us)},
    {NUMBER(copy_mbps)},
    {SET_OF(pause, kinds)},
    {ONE_OF(races, races)},
    {NUMBER(free_waits)},
    {NUMBER(queues)},
    {NUMBER(sticky_copies)},
    {NUMBER(start_us)},
    {NUMBER(stall_us)},
    {SET_OF(stall_on, call_names)},
    {SET_OF(hold, call_names)},
    {NUMBER(fail_at)},
    {SET_OF(fail_on, call_names)},
    {NUMBER(fail_with)},
    {NUMBER(fail_for_good)},
    {NUMBER(pin_limit)},
    {NUMBER(fault_after)},
    {NUMBER(fault_with)},
    {NUMBER(wake)},
    {NUMBER(host_pointers)},
    {SET_OF(early, early_kinds)},
    {NUMBER(fault_drops)},
    {NUMBER(waiters_sleep)},
};

static uint64_t parse_number(const char *name, const char *text)
{
    static const char units[] = "KMG";
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;

    if (*text < '0' || *text > '9' || end[unit != NULL])
        undefined("option %s needs a number, not \"%s\"", name, text);
    return unit ? value << (10 * (unit - units + 1)) : value;
}

static uint64_t parse_word(const struct option *option, const char *word)
{
    for (size_t i = 0; i < option->word_count; i++)
        if (!strcmp(word, option->words[i]))
            return i;
    undefined("option %s does not know \"%s\"", option->name, word);
}

static void parse_set(const struct option *option, char *text)
{
    bool all = !strcmp(text, "all");

    memset(option->members, all, option->word_count);
    if (all || !strcmp(text, "none"))
        return;
    while (text)
        option->members[parse_word(option, strsep(&text, "+"))] = true;
}

/* Wakes the waiters that wake=0 had left asleep, if it has been lifted. */
static void settle_faults(void)
{
    for (size_t i = 0; i < MAX_GPUS; i++)
        if (devices[i].fault)
            queues_drop(&devices[i]);
}

static void set_fault(const char *which)
{
    if (!strcmp(which, "none")) {
        settle_faults();
        for (size_t i = 0; i < MAX_GPUS; i++)
            __atomic_store_n(&devices[i].fault, CUDA_SUCCESS, __ATOMIC_RELAXED);
    } else if (!strcmp(which, "all")) {
        for (size_t i = 0; i < MAX_GPUS; i++)
            device_fault(&devices[i]);
    } else if (parse_number("fault", which) < options.gpus) {
        device_fault(&devices[parse_number("fault", which)]);
    } else {
        undefined("option fault: there is no device %s", which);
    }
}

static void set_hardware(bool on)
{
    options.free_waits = options.sticky_copies = on;
    options.queues = on ? 8 : 0;
    options.start_us = on ? 10000 : 0;
}

static void set_path(char path[static sizeof options.control], const char *value)
{
    if (snprintf(path, sizeof options.control, "%s", value) >= (int)sizeof options.control)
        undefined("the path %s is too long", value);
}

static void set_listed(const char *name, char *value)
{
    const struct option *option = table;

    while (strcmp(option->name, name) != 0)
        if (++option == table + LENGTH(table))
            undefined("there is no option \"%s\"", name);
    if (option->members)
        parse_set(option, value);
    else
        *option->value = option->words ? parse_word(option, value) : parse_number(name, value);
    if (options.gpus > MAX_GPUS || !options.depth || !options.blocking_records)
        undefined("option %s cannot be %s", name, value);
}

void options_set(const char *text)
{
    char copy[4096], *rest = copy;

    if (snprintf(copy, sizeof copy, "%s", text) >= (int)sizeof copy)
        undefined("more than %zu bytes of options", sizeof copy - 1);
    pthread_mutex_lock(&lock);
    while (rest) {
        char *value = strsep(&rest, ",\n");
        const char *name = strsep(&value, "=");

        if (!*name)
            continue;
        if (!value)
            undefined("option %s needs a value", name);
        if (!strcmp(name, "fault"))
            set_fault(value);
        else if (!strcmp(name, "hardware"))
            set_hardware(parse_number(name, value));
        else if (!strcmp(name, "control"))
            set_path(options.control, value);
        else if (!strcmp(name, "pci"))
            set_path(options.pci, value);
        else if (!strcmp(name, "report"))
            set_path(options.report, value);
        else
            set_listed(name, value);
    }
    if (process == PROCESS_READY) {
        settle_faults();
        queues_advance();
    }
    pthread_cond_broadcast(&options_changed);
    pthread_mutex_unlock(&lock);
}

static void read_environment(void)
{
    const char *text = getenv("EVGPU_STANDIN");

    if (text)
        options_set(text);
}

void options_read_environment(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_environment);
}

/* Not stdio: a thread asleep in it would hold a lock that exit() and fflush(NULL) want. */
static void *listen_to(void *pipe)
{
    char line[1024];
    size_t length = 0;

    while (read(*(int *)pipe, &line[length], 1) == 1) {
        if (line[length] != '\n' && ++length < sizeof line - 1)
            continue;
        line[length] = '\0';
        options_set(line);
        length = 0;
    }
    return NULL;
}

void options_listen(void)
{
    static int pipe;
    struct stat found;

    if (mkfifo(options.control, 0600) &&
        (stat(options.control, &found) || !S_ISFIFO(found.st_mode)))
        undefined("cannot make a named pipe at %s", options.control);
    /* Open for writing too, so that it never reaches its end when a writer leaves. */
    pipe = open(options.control, O_RDWR | O_CLOEXEC);
    if (pipe < 0)
        undefined("cannot open %s: %s", options.control, strerror(errno));
    pthread_detach(start_thread("standin-control", listen_to, &pipe));
}
