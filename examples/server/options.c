/* The command line: one table gives each option its name, default, range and help. */
#include "options.h"

#include "server.h"
#include "size.h"

#include <assert.h>
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)
#define TIB (UINT64_C(1) << 40)
#define DAY_MS 86400000

#define TEXT(field) .text = &options->field
#define NUMBER(field, from, to) .number = &options->field, .least = (from), .most = (to)

enum { MAX_SETTINGS = 64, FIRST_CODE = 256 /* getopt's, for the first setting */ };

/* The application's settings, and then the shared ones. Returns how many. */
static size_t list_settings(struct setting *all, struct options *options, const struct app *app)
{
    const struct setting shared[] = {
        {"bind", "ADDRESS", "127.0.0.1", "IPv4 or IPv6 address to listen on", TEXT(bind)},
        {"port", "N", "8080", "0 takes a free one", NUMBER(port, 0, 65535)},
        {"device", "NAME", NULL, "cpu, cuda:N or opencl:N [$EVGPU_DEVICE, else a GPU, else cpu]",
         TEXT(device)},
        {"threads", "N", "1", "event loops, each with its own handle", NUMBER(threads, 1, 256)},
        {"workers", "N", "0", "host steps at a time, per loop and size of work; 0: one a core",
         NUMBER(workers, 0, 256)},
        {"compute-streams", "N", "0", "per loop; 0: evgpu's default",
         NUMBER(compute_streams, 0, 16)},
        {"stream-depth", "N", "0", "steps per stream; 0: evgpu's default",
         NUMBER(stream_depth, 0, 65536)},
        {"max-headers", "SIZE", "16K", "bytes of one request's headers",
         NUMBER(max_headers, 256, MIB)},
        {"max-body", "SIZE", "32M", "bytes of one request's body", NUMBER(max_body, 1, GIB)},
        {"max-connections", "N", "512", "open connections per loop",
         NUMBER(max_connections, 1, MIB)},
        {"max-requests", "N", "64", "requests in progress per loop", NUMBER(max_requests, 1, MIB)},
        {"max-buffered", "SIZE", "256M", "bytes of requests per loop, and again of replies",
         NUMBER(max_buffered, 1, TIB)},
        {"max-memory", "SIZE", "1G", "bytes of each pool per loop", NUMBER(max_memory, MIB, TIB)},
        {"deadline-ms", "N", "10000", "to make one reply", NUMBER(deadline_ms, 1, DAY_MS)},
        {"hang-ms", "N", "2000", "past the deadline, until a busy device fails /healthz",
         NUMBER(hang_ms, 1, DAY_MS)},
        {"idle-ms", "N", "30000", "between a connection's requests", NUMBER(idle_ms, 1, DAY_MS)},
        {"transfer-ms", "N", "30000", "to send a request or read a reply",
         NUMBER(transfer_ms, 1, DAY_MS)},
        {"grace-ms", "N", "1000", "of failing /healthz before the drain",
         NUMBER(grace_ms, 0, DAY_MS)},
        {"drain-ms", "N", "15000", "for requests to end before the exit",
         NUMBER(drain_ms, 1, DAY_MS)},
    };
    size_t count = 0, shared_count = sizeof(shared) / sizeof(shared[0]);

    for (const struct setting *own = app->settings; own && own->name; own++) {
        assert(count + shared_count < MAX_SETTINGS);
        all[count++] = *own;
    }
    for (size_t i = 0; i < shared_count; i++, count++) {
        all[count] = shared[i];
        for (const struct preset *preset = app->presets; preset && preset->name; preset++)
            if (strcmp(preset->name, shared[i].name) == 0)
                all[count].fallback = preset->value;
    }
    return count;
}

static void print_help(const struct app *app, const struct setting *all, size_t count)
{
    printf("Usage: %s", program_invocation_short_name);
    for (const struct setting *s = all; s < all + count; s++)
        if (s->required)
            printf(" --%s %s", s->name, s->operand);
    printf(" [OPTION]...\n%s\n\n", app->summary);
    for (const struct setting *s = all; s < all + count; s++) {
        printf("  --%s %-*s %s", s->name, 19 - (int)strlen(s->name), s->operand, s->help);
        if (s->fallback)
            printf(" [%s]", s->fallback);
        putchar('\n');
    }
    puts("\n" SIZE_HELP);
}

static bool set(const struct setting *setting, const char *text)
{
    if (!setting->number) {
        *setting->text = text;
        return true;
    }
    bool is_size = strcmp(setting->operand, "SIZE") == 0;
    uint64_t value = 0;
    const char *flaw = parse_size(text, &value);

    if (flaw && is_size) {
        warnx("--%s takes a size, and \"%s\" %s", setting->name, text, flaw);
        return false;
    }
    /* Other numbers take only the capitals, or "--idle-ms 5m" would pass for five minutes. */
    if (flaw || (!is_size && text[strspn(text, "0123456789KMG")]) || value < setting->least ||
        value > setting->most) {
        warnx("--%s takes a number from %" PRIu64 " to %" PRIu64 ", not \"%s\"", setting->name,
              setting->least, setting->most, text);
        return false;
    }
    *setting->number = value;
    return true;
}

static bool complete(const struct options *options, const struct setting *all, size_t count)
{
    for (const struct setting *s = all; s < all + count; s++) {
        if (s->required && !*s->text) {
            warnx("--%s %s is needed: %s", s->name, s->operand, s->help);
            return false;
        }
    }
    if (options->max_buffered < options->max_body) {
        warnx("--max-buffered is less than --max-body");
        return false;
    }
    return true;
}

static uint64_t default_workers(void)
{
    cpu_set_t cores;
    int count = sched_getaffinity(0, sizeof(cores), &cores) ? 64 : CPU_COUNT(&cores);

    return count < 4 ? 4 : count > 64 ? 64 : (uint64_t)count;
}

enum parse_result options_parse(struct options *options, const struct app *app, int argc,
                                char **argv)
{
    struct setting all[MAX_SETTINGS];
    struct option known[1 + MAX_SETTINGS + 1] = {{"help", no_argument, NULL, 'h'}};
    size_t count = list_settings(all, options, app);
    int code;

    for (size_t i = 0; i < count; i++) {
        known[1 + i] = (struct option){all[i].name, required_argument, NULL, FIRST_CODE + (int)i};
        if (all[i].fallback && !set(&all[i], all[i].fallback))
            return OPTIONS_BAD;
    }
    while ((code = getopt_long(argc, argv, "h", known, NULL)) != -1) {
        if (code == 'h') {
            print_help(app, all, count);
            return OPTIONS_HELP;
        }
        if (code < FIRST_CODE || !set(&all[code - FIRST_CODE], optarg))
            return OPTIONS_BAD;
    }
    if (optind < argc) {
        warnx("\"%s\" is not an option; see --help", argv[optind]);
        return OPTIONS_BAD;
    }
    if (!options->workers)
        options->workers = default_workers();
    return complete(options, all, count) ? OPTIONS_OK : OPTIONS_BAD;
}
