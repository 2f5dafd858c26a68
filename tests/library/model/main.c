/* The model check's command line: runs episodes until enough chains have been judged, and on a
 * failure prints the command that replays the last. */
#include "process.h"

#include <getopt.h>
#include <inttypes.h>
#include <string.h>

enum { ENOUGH_CHAINS = 20000 }; /* to meet every kind of step and outcome */

static const char usage[] =
    "usage: model [--seed N] [--chains N] [--repeat N] [--wait adaptive|sleep|spin] [--big] "
    "DEVICE [DEVICE]\n"
    "Runs episodes from the seed on until that many chains have been accepted,\n"
    "or with --repeat, that one episode so many times. With --big all have big buffers.\n";
static const char *const waits[] = {"adaptive", "sleep", "spin"};

struct run {
    struct episode episode;
    uint64_t chains, repeat;
    struct tally tally;
};

static int run_episodes(void *arg)
{
    struct run *run = arg;
    int status = check_devices(&run->episode);

    while (status == 0) {
        run_and_look_for_leaks(&run->episode, &run->tally);
        if (run->repeat ? run->tally.episodes >= run->repeat : run->tally.chains >= run->chains)
            break;
        run->episode.seed += !run->repeat;
    }
    return status;
}

/* A long run that met none of something has stopped checking it. */
static bool met_everything(const struct tally *tally, bool has_addresses)
{
    for (int kind = 0; kind < STEP_KINDS; kind++)
        if (!tally->steps[kind] && (kind != STEP_ENQUEUE || has_addresses) && kind != STEP_FOREIGN)
            return false;
    return tally->succeeded > tally->chains / 4 && tally->failed && tally->depended &&
           tally->cancelled && tally->timed_out && tally->refused && tally->inputs_checked &&
           tally->reads_checked && tally->zeros_checked && tally->overlaps && tally->unreadable &&
           tally->partitions && tally->group_reads && tally->items_kept && tally->items_paused &&
           ((tally->imports && tally->addresses) || !has_addresses) && tally->async_cancels &&
           tally->items_checked;
}

static int report(const struct run *run)
{
    const struct tally *tally = &run->tally;

    printf("%" PRIu64 " chains in %" PRIu64 " episodes: %" PRIu64 " succeeded, %" PRIu64
           " failed, %" PRIu64 " met a spoiled buffer, %" PRIu64 " cancelled, %" PRIu64
           " timed out; the data of %" PRIu64 " steps, %" PRIu64 " reads and %" PRIu64
           " items checked\n",
           tally->chains, tally->episodes, tally->succeeded, tally->failed, tally->depended,
           tally->cancelled, tally->timed_out, tally->inputs_checked, tally->reads_checked,
           tally->items_checked);
    if (run->repeat || run->episode.big || tally->chains < ENOUGH_CHAINS ||
        met_everything(tally, strcmp(run->episode.device_names[0], "opencl") != 0))
        return 0;
    fputs("FAILED: some kind of step or outcome never came up\n", stderr);
    return 1;
}

static bool parse_wait(const char *text, int *wait)
{
    for (*wait = EVGPU_WAIT_ADAPTIVE; *wait <= EVGPU_WAIT_SPIN; ++*wait)
        if (strcmp(text, waits[*wait]) == 0)
            return true;
    return false;
}

static bool parse_options(int argc, char **argv, struct run *run)
{
    static const struct option options[] = {
        {"seed", required_argument, NULL, 's'},   {"chains", required_argument, NULL, 'c'},
        {"repeat", required_argument, NULL, 'r'}, {"wait", required_argument, NULL, 'w'},
        {"big", no_argument, NULL, 'b'},          {0}};

    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;)
        if (option == 'b')
            run->episode.big = true;
        else if (!(option == 's' && parse_number(optarg, &run->episode.seed)) &&
                 !(option == 'c' && parse_number(optarg, &run->chains)) &&
                 !(option == 'r' && parse_number(optarg, &run->repeat)) &&
                 !(option == 'w' && parse_wait(optarg, &run->episode.wait)))
            return false;
    while (optind < argc && run->episode.devices < MAX_DEVICES)
        run->episode.device_names[run->episode.devices++] = argv[optind++];
    return optind == argc && run->episode.devices;
}

int main(int argc, char **argv)
{
    struct run run = {.episode = {.seed = 1, .wait = NONE}, .chains = ENOUGH_CHAINS};
    char replay[256];

    if (!parse_options(argc, argv, &run)) {
        fputs(usage, stderr);
        return 2;
    }
    int status = run_in_child(run_episodes, &run, sizeof run);
    int wait = run.episode.wait;

    if (status == 0)
        return report(&run);
    snprintf(replay, sizeof replay, "%s --seed %" PRIu64 " --repeat 100%s%s%s", argv[0],
             run.episode.seed, wait == NONE ? "" : " --wait ", wait == NONE ? "" : waits[wait],
             run.episode.big ? " --big" : "");
    if (status != SKIPPED)
        print_replay(replay, &run.episode);
    return status;
}
