/* Reads the command line, and says what is wrong with it before anything runs. */
#include "commands/options.h"

#include "measure/program.h"
#include "measure/series.h"
#include "peers/catalog.h"
#include "size.h"

#include <errno.h>
#include <evgpu/evgpu.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char options_help[] =
    "  --device NAME     such as cpu or cuda:1 (default: as evgpu_device_open chooses)\n"
    "  --seconds S       length of each trial (0.5; with --work, 1)\n"
    "  --warmup S        untimed load before it (0.1)\n"
    "  --rounds N        interleaved trials behind each median (3)\n"
    "  --json            print JSON in place of tables\n"
    "  --markdown        print the tables as Markdown\n"
    "  --quiet           show no progress\n"
    "  --version         print the version\n"
    "run, sweep and goodput (a LIST is separated by commas; only run takes several depths):\n"
    "  --work FILE       your own work, which gets the words that are not options\n"
    "  --depth LIST      requests in flight; in an open loop, the most\n"
    "  --wait MODE       evgpu's way of waiting: adaptive (default), sleep or spin\n"
    "  --cpus N          pin each trial to N cores\n"
    "  --busy N          run beside N spinning processes\n"
    "  --svg FILE        plot latency or goodput against load (run: needs --rate)\n"
    "run and goodput:\n"
    "  --rate LIST       open loop at these arrivals a second, with K or M for powers of 1000\n"
    "  --deadline MS     each request's time limit (none; goodput: 60)\n"
    "sweep:\n"
    "  --p99 US          the latency to hold, in microseconds (1000)\n";

enum {
    RUN = 1 << COMMAND_RUN,
    SWEEP = 1 << COMMAND_SWEEP,
    GOODPUT_ONLY = 1 << COMMAND_GOODPUT,
    TARGETS = 1 << COMMAND_TARGETS,
    LOADS = RUN | SWEEP | GOODPUT_ONLY,
    ANY = LOADS | TARGETS,
    TOOL_ONLY = TARGETS << 1 /* not in a program that runs only the user's work */
};

static const struct {
    struct option option;
    unsigned commands;
} known[] = {
    {{"device", required_argument, NULL, 'd'}, ANY},
    {{"peers", required_argument, NULL, 'p'}, ANY | TOOL_ONLY},
    {{"seconds", required_argument, NULL, 't'}, ANY},
    {{"warmup", required_argument, NULL, 'u'}, ANY},
    {{"rounds", required_argument, NULL, 'n'}, ANY},
    {{"json", no_argument, NULL, 'j'}, ANY},
    {{"markdown", no_argument, NULL, 'm'}, ANY},
    {{"quiet", no_argument, NULL, 'q'}, ANY},
    {{"stand-in", required_argument, NULL, 'i'}, ANY | TOOL_ONLY},
    {{"help", no_argument, NULL, 'h'}, ANY},
    {{"version", no_argument, NULL, 'v'}, ANY},
    {{"work", required_argument, NULL, 'W'}, LOADS},
    {{"workload", required_argument, NULL, 'w'}, LOADS | TOOL_ONLY},
    {{"size", required_argument, NULL, 's'}, LOADS | TOOL_ONLY},
    {{"depth", required_argument, NULL, 'e'}, LOADS},
    {{"wait", required_argument, NULL, 'a'}, LOADS},
    {{"cpus", required_argument, NULL, 'c'}, LOADS},
    {{"busy", required_argument, NULL, 'b'}, LOADS},
    {{"svg", required_argument, NULL, 'g'}, LOADS},
    {{"rate", required_argument, NULL, 'r'}, RUN | GOODPUT_ONLY},
    {{"deadline", required_argument, NULL, 'D'}, RUN | GOODPUT_ONLY},
    {{"count-calls", no_argument, NULL, 'k'}, RUN | TOOL_ONLY},
    {{"p99", required_argument, NULL, '9'}, SWEEP},
    {{"baseline", required_argument, NULL, 'B'}, RUN | SWEEP | TARGETS | TOOL_ONLY},
    {{"steps", required_argument, NULL, 'S'}, LOADS | TOOL_ONLY},
    {{"kernel-us", required_argument, NULL, 'K'}, LOADS | TOOL_ONLY},
    {{"brief", no_argument, NULL, 'R'}, TARGETS},
    {{"list", no_argument, NULL, 'L'}, TARGETS},
    {{"shrink", required_argument, NULL, 'H'}, TARGETS},
};

static const char *const command_names[] = {"run", "sweep", "goodput", "targets"};

struct range {
    double least, most;
    bool whole;
    bool scaled; /* may end in K, M or G, for powers of 1000 */
};

static double number(const char *option, const char *text, struct range range)
{
    static const char suffixes[] = "KMG";
    char *end;
    double value = strtod(text, &end);
    const char *suffix = *end && range.scaled ? strchr(suffixes, *end & ~0x20) : NULL;

    if (end != text && suffix && *suffix) {
        value *= pow(1000, (double)(suffix - suffixes + 1));
        end++;
    }
    if (end == text || *end || isnan(value))
        usage_error("--%s: \"%s\" is not a number", option, text);
    if (value < range.least || value > range.most)
        usage_error("--%s: %s is not between %.10g and %.10g", option, text, range.least,
                    range.most);
    if (range.whole && value != floor(value))
        usage_error("--%s: %s is not a whole number", option, text);
    return value;
}

static unsigned choice(const char *option, const char *text, const char *const *names,
                       unsigned count)
{
    char all[256] = "";

    for (unsigned i = 0; i < count; i++) {
        if (!strcmp(text, names[i]))
            return i;
        snprintf(all + strlen(all), sizeof all - strlen(all), "%s%s", i ? ", " : "", names[i]);
    }
    usage_error("%s: \"%s\" is not one of %s", option, text, all);
}

static void append(const char *option, struct list *list, double value)
{
    if (list->count == LIST_MOST)
        usage_error("--%s takes at most %d values", option, LIST_MOST);
    list->values[list->count++] = value;
}

static void numbers(const char *option, char *text, struct range range, struct list *list)
{
    while (text)
        append(option, list, number(option, strsep(&text, ","), range));
}

static void parse_sizes(char *text, struct list *list)
{
    while (text) {
        const char *word = strsep(&text, ",");
        uint64_t size = 0;
        const char *flaw = parse_size(word, &size);

        if (flaw)
            usage_error("--size: \"%s\" %s", word, flaw);
        if (size < 4 || size > 1 << 30)
            usage_error("--size: %s is not between 4 and %d", word, 1 << 30);
        if (size % 4)
            usage_error("--size: %s is not a multiple of 4", word);
        append("size", list, (double)size);
    }
}

static void parse_peers(char *text, struct options *options)
{
    const char *names[PEERS];

    options->peers = strcmp(text, "all") ? 1U << PEER_EVGPU : ~0U;
    options->peers_named = strcmp(text, "all") != 0;
    if (!strcmp(text, "all") || !strcmp(text, "none"))
        return;
    for (int i = 0; i < PEERS; i++)
        names[i] = program.peers[i].name;
    while (text) {
        unsigned peer = choice("--peers", strsep(&text, ","), names, PEERS);

        if (program.peers[peer].missing)
            usage_error("--peers: %s was left out, as this build did not find %s", names[peer],
                        program.peers[peer].missing);
        options->peers |= 1U << peer;
    }
}

static void set_format(struct options *options, enum format format)
{
    if (options->format != FORMAT_TEXT && options->format != format)
        usage_error("choose one of --json and --markdown");
    options->format = format;
}

static _Noreturn void help(void)
{
    program.help();
    exit(0);
}

static void apply(const struct option *option, char *text, struct options *options)
{
    static const char *const waits[] = {[EVGPU_WAIT_ADAPTIVE] = "adaptive",
                                        [EVGPU_WAIT_SLEEP] = "sleep",
                                        [EVGPU_WAIT_SPIN] = "spin"};
    const char *name = option->name;

    switch (option->val) {
    case 'd':
        options->device = text;
        break;
    case 'p':
        parse_peers(text, options);
        break;
    case 't':
        options->seconds = number(name, text, (struct range){0.001, 3600, false, false});
        break;
    case 'u':
        options->warmup = number(name, text, (struct range){0, 3600, false, false});
        break;
    case 'n':
        options->rounds = (unsigned)number(name, text, (struct range){1, ROUNDS_MOST, true, false});
        break;
    case 'j':
        set_format(options, FORMAT_JSON);
        break;
    case 'm':
        set_format(options, FORMAT_MARKDOWN);
        break;
    case 'q':
        options->quiet = true;
        break;
    case 'i':
        options->stand_in = text;
        break;
    case 'W':
        options->work = text;
        break;
    case 'w':
        while (text)
            append(name, &options->workloads,
                   choice("--workload", strsep(&text, ","), workload_names, WORKLOADS));
        break;
    case 's':
        parse_sizes(text, &options->sizes);
        break;
    case 'e':
        numbers(name, text, (struct range){1, 1e6, true, false}, &options->depths);
        break;
    case 'a':
        options->wait = choice("--wait", text, waits, COUNT_OF(waits));
        break;
    case 'c':
        options->cpus = (unsigned)number(name, text, (struct range){1, usable_cpus(), true, false});
        break;
    case 'b':
        options->busy = (unsigned)number(name, text, (struct range){0, 256, true, false});
        break;
    case 'g':
        options->svg = text;
        break;
    case 'r':
        numbers(name, text, (struct range){1, 1e8, false, true}, &options->rates);
        break;
    case 'k':
        options->count_calls = true;
        break;
    case '9':
        options->p99 = number(name, text, (struct range){0.001, 1e9, false, false});
        break;
    case 'B':
        options->baseline = text;
        break;
    case 'D':
        options->deadline_us =
            (unsigned)lround(1000 * number(name, text, (struct range){0.001, 60000, false, false}));
        break;
    case 'S':
        options->steps = (unsigned)number(name, text, (struct range){1, 10000, true, false});
        break;
    case 'K':
        options->kernel_us = (int)number(name, text, (struct range){0, 1e6, true, false});
        break;
    case 'R':
        options->brief = true;
        break;
    case 'L':
        options->list = true;
        break;
    case 'H':
        options->shrink = (unsigned)number(name, text, (struct range){1, 1024, true, false});
        break;
    case 'v':
        printf("%s %s\n", program.name, program.version());
        exit(0);
    default:
        help();
    }
}

static void check_workloads(const struct options *options)
{
    bool has_deadline = options->deadline_us || options->command == COMMAND_GOODPUT;
    unsigned asked = 0;

    for (unsigned i = 0; i < options->workloads.count; i++)
        asked |= WORKLOAD_BIT((unsigned)options->workloads.values[i]);
    if ((asked & WORKLOAD_BIT(HTTP)) && (options->command == COMMAND_SWEEP || options->rates.count))
        usage_error("the http workload has no open loop: wrk keeps --depth requests in flight");
    if (options->sizes.count && !(asked & (WORKLOAD_BIT(LONG) - WORKLOAD_BIT(TRANSFER))))
        usage_error("--size needs a workload that moves data: transfer, upload, download or http");
    if (has_deadline && asked % WORKLOAD_BIT(LONG))
        usage_error("only the long and batched workloads have deadlines, and --work");
    if (options->steps && !(asked & WORKLOAD_BIT(LONG)))
        usage_error("--steps needs the long workload");
    if (options->kernel_us >= 0 && !(asked & (WORKLOAD_BIT(LONG) | WORKLOAD_BIT(BATCHED))))
        usage_error("--kernel-us needs the long or the batched workload");
}

static void choose_own_work(struct options *options)
{
    if (options->workloads.count)
        usage_error("choose one of --work and --workload");
    if (options->baseline)
        usage_error("--baseline does not go with --work, which calls the library itself");
    if (access(options->work, R_OK))
        usage_error("--work: cannot read \"%s\": %s", options->work, strerror(errno));
    append("workload", &options->workloads, OWN);
}

static void check_together(const struct options *options)
{
    bool several =
        options->workloads.count > 1 || options->sizes.count > 1 || options->depths.count > 1;

    check_workloads(options);
    if (options->svg && options->command == COMMAND_RUN && !options->rates.count)
        usage_error("--svg plots against load: give --rate, or use sweep or goodput");
    if (several && (options->svg || options->command != COMMAND_RUN))
        usage_error("%s takes one workload, one size and one depth",
                    options->svg ? "--svg" : command_names[options->command]);
    if (options->peers_named && (options->peers & 1U << PEER_BASELINE) && !options->baseline)
        usage_error("--peers: baseline needs --baseline");
    if (options->baseline && (!strchr(options->baseline, '/') || access(options->baseline, R_OK)))
        usage_error("--baseline: \"%s\" is not the path of a library, such as ./libevgpu.so",
                    options->baseline);
    if (options->list && options->format == FORMAT_JSON)
        usage_error("--list prints a table, not JSON");
    if (options->word_count && options->command != COMMAND_TARGETS && !options->work)
        usage_error("%s takes only options, not \"%s\"%s", command_names[options->command],
                    options->words[0],
                    options->words[0][strcspn(options->words[0], "./")]
                        ? "; a file goes after --work"
                        : "");
}

void options_parse(int argc, char **argv, struct options *options)
{
    struct option table[COUNT_OF(known) + 1] = {0};
    int index = 0;
    int code;

    *options =
        (struct options){.peers = ~0U, .warmup = 0.1, .p99 = 1000, .shrink = 1, .kernel_us = -1};
    if (argc > 1 && argv[1][0] != '-') {
        options->command =
            choice("command", argv[1], command_names, COMMAND_TARGETS + (program.targets != NULL));
        argc--;
        argv++;
    }
    for (size_t i = 0; i < COUNT_OF(known); i++)
        table[i] = known[i].option;
    while ((code = getopt_long(argc, argv, ":h", table, &index)) != -1) {
        if (code == 'h')
            help();
        if (code == ':')
            usage_error("%s needs a value", argv[optind - 1]);
        if (code == '?' && optopt && strncmp(argv[optind - 1], "--", 2) != 0)
            usage_error("unknown option -%c", optopt);
        if (code == '?')
            usage_error("unknown option %s", argv[optind - 1]);
        if ((known[index].commands & TOOL_ONLY) && !program.targets)
            usage_error("only evgpu-bench takes --%s", table[index].name);
        if (!(known[index].commands & 1U << options->command))
            usage_error("%s does not take --%s", command_names[options->command],
                        table[index].name);
        apply(&table[index], optarg, options);
    }
    options->words = argv + optind;
    options->word_count = argc - optind;
    if (options->work)
        choose_own_work(options);
    else if (!program.targets)
        usage_error("name the file of your work with --work");
    if (!options->workloads.count)
        append("workload", &options->workloads,
               options->command == COMMAND_GOODPUT ? BATCHED : EMPTY);
    check_together(options);
    options->peers &= ~(1U << PEER_BASELINE);
    if (options->baseline)
        options->peers |= 1U << PEER_BASELINE;
}
