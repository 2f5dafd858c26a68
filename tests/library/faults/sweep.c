/* Runs one of the model check's programs with the first call of some kind failing, then the
 * second, and so on until a run meets no fault. The model judges each run; this looks for leaks.
 * The runs share a child process, so that the parent can name the one that crashed or hung. */
#include "inject.h"

#include "model/model.h"
#include "model/process.h"
#include "standin/calls.h"
#include "standin/standin.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: sweep [--big|--graphs|--sequences] FAULT once|for-good SEED SEEDS FIRST STRIDE\n"
    "             DEVICE [DEVICE]\n"
    "The option picks programs of big copies, of graphs with enqueues, or of groups and\n"
    "kept items.\n"
    "FAULT is memory, system, thread, loader or opencl, or on the stand-in: driver (a call runs\n"
    "out of memory), context (one that enters a context does), driver-lost (a call reports\n"
    "a fault) or kernel (a kernel faults the device).\n"
    "For SEEDS such programs from SEED on, fails call FIRST, FIRST + STRIDE and so on.\n";

static const struct fault {
    const char *name;
    enum resource resource;
    const char *driver_options; /* the stand-in's; the call's number follows */
} faults[] = {
    {"memory", RESOURCE_MEMORY, NULL},
    {"system", RESOURCE_SYSTEM, NULL},
    {"thread", RESOURCE_THREAD, NULL},
    {"loader", RESOURCE_LOADER, NULL},
    {"opencl", RESOURCE_OPENCL, NULL},
    {"driver", RESOURCE_NONE, "fail_with=2,fail_at"},
    {"driver-lost", RESOURCE_NONE, "fail_with=700,fail_at"},
    {"context", RESOURCE_NONE, "fail_with=2,fail_at"},
    {"kernel", RESOURCE_NONE, "fault_after"},
};

struct sweep {
    struct episode episode;
    const struct fault *fault;
    const struct theme *theme;
    bool for_good;
    uint64_t seeds, first, stride;
    uint64_t nth, faulty_runs;
    struct tally tally;
};

/* Short, since it runs once for each of its calls, and with a little of everything. */
static void make_brief(struct config *config)
{
    config->rounds = 1;
    config->actions = 36;
    config->window = 8;
    config->max_steps = 4;
    config->max_size = 300;
    config->usual_size = 64;
    config->streams = config->streams > 0;
    config->cancel_odds = config->fail_odds = config->discard_odds = config->barrier_odds = 10;
    config->host_odds = config->report_odds = config->nested_odds = 4;
    config->scratch_odds = config->borrow_odds = config->chore_odds = 3;
    config->dawdle_odds = 0;
    config->big = false;
    config->priority_odds = config->list_odds = config->part_odds = 3;
    config->uncleared_odds = 6;
    config->overlap_odds = config->keep_odds = config->pause_odds = 2;
    config->group_odds = 1;
    config->enqueue_odds = 6;
    config->labels = config->in_place = true;
    config->variable_odds = config->graph_odds = 2;
    config->file_odds = config->share_odds = config->async_odds = config->item_odds = 6;
}

/* Copies that are staged in chunks or cut into pieces, and little else. */
static void make_brief_and_big(struct config *config)
{
    make_brief(config);
    config->big = true;
    config->actions = 8;
    config->shared = 4;
    config->max_size = config->usual_size = 4500000;
    config->share_odds = config->graph_odds = config->item_odds = config->variable_odds = 0;
}

/* Graphs that hold enqueues, and run often enough to be captured. */
static void make_brief_with_graphs(struct config *config)
{
    make_brief(config);
    config->actions = 24;
    config->devices = 1;
    config->graph_odds = 1;
    config->enqueue_odds = 2;
    config->fail_odds = config->cancel_odds = config->item_odds = config->file_odds = 0;
}

/* Groups that change, and items that are kept and paused. */
static void make_brief_with_sequences(struct config *config)
{
    make_brief(config);
    config->shared = PARTED_SLOTS;
    config->part_odds = 1;
    config->item_odds = 2;
    config->keep_odds = 6;
    config->graph_odds = config->file_odds = config->share_odds = config->variable_odds = 0;
}

static bool has_run_chains(const struct tally *tally)
{
    return tally->succeeded >= 3;
}

static bool has_captured(const struct tally *tally)
{
    return tally->captures;
}

static bool has_run_sequences(const struct tally *tally)
{
    return tally->group_reads && tally->items_kept && tally->items_paused;
}

static const struct theme {
    const char *option;
    void (*adjust)(struct config *config);
    bool (*was_met)(const struct tally *tally);
} themes[] = {
    {"", make_brief, has_run_chains},
    {"--big", make_brief_and_big, has_run_chains},
    {"--graphs", make_brief_with_graphs, has_captured},
    {"--sequences", make_brief_with_sequences, has_run_sequences},
};

/* The calls that enter a context have a sweep of their own, since it has to allow for leaks.
 * The others leave out some that the library has no use for. */
static void choose_driver_calls(bool entering)
{
#define AS_TEXT(name, rules) #name,
    static const char *const calls[] = {EACH_CALL(AS_TEXT)};
    char option[4096] = "fail_on=cuCtxPushCurrent+cuThreadExchangeStreamCaptureMode+";
    char *end = entering ? strchr(option, '\0') : strchr(option, '=') + 1;

    for (size_t i = 0; i < sizeof calls / sizeof *calls && !entering; i++)
        if (fnmatch("cu@(CtxPush*|*CaptureMode|*IsCapturing|GetError*|*HostFunc|*WriteValue*)",
                    calls[i], FNM_EXTMATCH) != 0)
            end = stpcpy(stpcpy(end, calls[i]), "+");
    end[-1] = '\0';
    standin()->set(option);
}

static void arm(const struct sweep *sweep)
{
    char options[96];

    inject_arm(sweep->fault->resource, sweep->nth, sweep->for_good);
    if (!sweep->fault->driver_options)
        return;
    snprintf(options, sizeof options, "fail_for_good=%d,%s=%" PRIu64, sweep->for_good,
             sweep->fault->driver_options, sweep->nth);
    standin()->set(options);
}

static uint64_t driver_faults(const struct sweep *sweep)
{
    return sweep->fault->driver_options ? standin()->count("failures") : 0;
}

/* Returns whether the run met a fault. */
static bool run_once(struct sweep *sweep)
{
    uint64_t before = driver_faults(sweep) + sweep->tally.devices_lost;
    long mapped = inject_holdings().mapped_bytes;

    arm(sweep);
    run_and_look_for_leaks(&sweep->episode, &sweep->tally);
    bool met = inject_disarm();
    struct holdings left = inject_holdings();

    if (sweep->fault->driver_options) {
        met = driver_faults(sweep) + sweep->tally.devices_lost > before;
        standin()->set("fail_at=0,fault_after=0,fault=none");
    }
    left.mapped_bytes -= mapped;
    if (left.blocks || left.mapped_bytes || left.threads || left.opencl_objects) {
        fprintf(stderr,
                "FAILED: %ld blocks, %ld mapped bytes, %ld threads and %ld OpenCL objects "
                "were left behind\n",
                left.blocks, left.mapped_bytes, left.threads, left.opencl_objects);
        inject_describe_blocks();
        exit(1);
    }
    return met;
}

/* Moves on to a seed whose program has what the sweep is for, when nothing fails. */
static bool find_program(struct sweep *sweep)
{
    enum { MOST_SEEDS = 200 };

    for (int i = 0; i < MOST_SEEDS; i++, sweep->episode.seed++) {
        struct tally tally = {0};

        run_and_look_for_leaks(&sweep->episode, &tally);
        if (sweep->theme->was_met(&tally))
            return true;
    }
    fputs("FAILED: no program had what the sweep is for\n", stderr);
    return false;
}

static int run_sweep(void *arg)
{
    struct sweep *sweep = arg;

    inject_init();
    if (!find_standin() && sweep->fault->driver_options) {
        puts("it needs the stand-in driver");
        return SKIPPED;
    }
    if (sweep->fault->driver_options)
        choose_driver_calls(sweep->episode.contexts_fail);
    /* Where no thread can ever enter the context again, nothing can learn when work ends, and the
     * library gives up waiting. So there it has always ended. */
    if (sweep->episode.contexts_fail && sweep->for_good)
        standin()->set("order=eager");
    /* The library loads a driver only once, and that must be under the fault. */
    int status = sweep->fault->resource == RESOURCE_LOADER ? 0 : check_devices(&sweep->episode);

    if (status == 0 && sweep->fault->resource != RESOURCE_LOADER)
        inject_into_opencl();
    for (uint64_t i = 0; i < sweep->seeds && status == 0; i++) {
        if (sweep->fault->resource != RESOURCE_LOADER && !find_program(sweep))
            return 1;
        for (sweep->nth = sweep->first; run_once(sweep); sweep->nth += sweep->stride)
            sweep->faulty_runs++;
        sweep->episode.seed++;
    }
    return status;
}

static bool parse_arguments(int argc, char **argv, struct sweep *sweep)
{
    if (argc < 8 || argc > 7 + MAX_DEVICES)
        return false;
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        if (strcmp(argv[1], faults[i].name) == 0)
            sweep->fault = &faults[i];
    sweep->episode.contexts_fail = strcmp(argv[1], "context") == 0;
    sweep->for_good = strcmp(argv[2], "for-good") == 0;
    for (int i = 7; i < argc; i++)
        sweep->episode.device_names[sweep->episode.devices++] = argv[i];
    return sweep->fault && (sweep->for_good || strcmp(argv[2], "once") == 0) &&
           parse_number(argv[3], &sweep->episode.seed) && parse_number(argv[4], &sweep->seeds) &&
           parse_number(argv[5], &sweep->first) && parse_number(argv[6], &sweep->stride) &&
           sweep->first && sweep->stride;
}

int main(int argc, char **argv)
{
    static struct sweep settings = {.episode = {.wait = NONE, .faulty = true}};
    struct sweep *sweep = &settings;
    const struct theme *theme = themes;
    char replay[256];

    for (size_t i = 1; i < sizeof themes / sizeof *themes && argc > 1; i++)
        if (strcmp(argv[1], themes[i].option) == 0)
            theme = &themes[i];

    int skipped = theme != themes;

    sweep->theme = theme;
    sweep->episode.adjust = theme->adjust;
    if (!parse_arguments(argc - skipped, argv + skipped, sweep)) {
        fputs(usage, stderr);
        return 2;
    }
    int status = run_in_child(run_sweep, sweep, sizeof *sweep);

    if (status == 0) {
        printf("%" PRIu64 " runs met a fault; %" PRIu64 " chains, of which %" PRIu64 " succeeded\n",
               sweep->faulty_runs, sweep->tally.chains, sweep->tally.succeeded);
        return sweep->faulty_runs == 0; /* then the calls are not being caught */
    }
    snprintf(replay, sizeof replay, "%s %s %s %s %" PRIu64 " 1 %" PRIu64 " 1", argv[0],
             theme->option, argv[1 + skipped], argv[2 + skipped], sweep->episode.seed,
             sweep->nth ? sweep->nth : 1);
    if (status != SKIPPED)
        print_replay(replay, &sweep->episode);
    return status;
}
