/* The targets command: finds each row's device, runs its trials, and reports its targets. */
#include "commands/choice.h"
#include "commands/commands.h"
#include "commands/plan.h"
#include "device/session.h"
#include "peers/catalog.h"
#include "reports/findings.h"

#include <math.h>

enum { DEFAULT_ROUNDS = 5, EXIT_SHORT = 3 };
#define USUAL_SECONDS 0.25
/* What --list allows a trial for cuInit and a context. */
#define GPU_START_SECONDS 2.0

static const char *const place_devices[PLACES] = {"cpu", "cuda", "cuda", "opencl"};

/* A place as found on this machine. */
struct site {
    bool looked, rehearsal; /* the latter: it runs, but its figures are not the place's */
    const char *stand_in;
    struct outcome found;
};

struct survey {
    const struct options *options;
    struct site sites[PLACES];
    pid_t holder;
    struct series_list results;
    struct finding *findings;
    unsigned count;
};

/* Without persistence mode, a GPU that no process has open is shut down, and starts again for each
 * trial. A GPU in exclusive mode admits no second process, so there the holder has to go. */
static void hold_gpu(struct survey *survey, const char *device)
{
    struct outcome again;

    survey->holder = trial_start(&(struct trial){.run = session_hold, .device = device});
    again = identify(device, NULL);
    if (again.verdict != TRIAL_OK) {
        trial_stop(survey->holder);
        survey->holder = -1;
    } else if (survey->holder > 0 && !survey->options->quiet) {
        fprintf(stderr,
                "An idle process holds %s. Opening it took %.2f s before, and %.2f s now.\n",
                device_label(&again.device), survey->sites[PLACE_GPU].found.device.start_seconds,
                again.device.start_seconds);
    }
}

static void find_site(struct survey *survey, enum place place)
{
    const struct options *options = survey->options;
    struct site *site = &survey->sites[place];
    const char *device = place_devices[place];

    if (site->looked)
        return;
    site->looked = true;
    if (options->device && place != PLACE_STAND_IN &&
        device_kind(options->device) == device_kind(device))
        device = options->device;
    site->found = identify(device, place == PLACE_STAND_IN ? options->stand_in : NULL);
    if (site->found.verdict == TRIAL_FAILED)
        fatal("%s", site->found.why);
    if (site->found.device.stand_in) {
        site->stand_in =
            place == PLACE_STAND_IN && options->stand_in ? options->stand_in : "libcuda.so.1";
    } else if (place == PLACE_STAND_IN && !options->stand_in) {
        site->found.verdict = TRIAL_UNAVAILABLE;
        snprintf(site->found.why, sizeof site->found.why, "no --stand-in was given");
    }
    site->rehearsal = place == PLACE_GPU && site->stand_in;
    if (place == PLACE_GPU && site->found.verdict == TRIAL_OK)
        hold_gpu(survey, device);
}

static unsigned rounds_of(const struct options *options, const struct row *row)
{
    unsigned rounds = options->rounds ? options->rounds : DEFAULT_ROUNDS;

    return row->most_rounds && rounds > row->most_rounds ? row->most_rounds : rounds;
}

static unsigned shrunk(unsigned count, unsigned by)
{
    return (count + by - 1) / by;
}

static struct series *add_series(const struct survey *survey, struct series_list *list,
                                 const struct row *row, struct trial trial)
{
    const struct options *options = survey->options;
    const struct site *site = &survey->sites[row->place];
    struct series *series;

    trial.device = site->found.device.name;
    trial.stand_in = site->stand_in;
    trial.baseline = trial.peer == &peers[PEER_BASELINE] ? options->baseline : NULL;
    trial.warmup = options->warmup;
    if (options->seconds > 0)
        trial.seconds = options->seconds;
    else if (trial.seconds == 0)
        trial.seconds = USUAL_SECONDS;
    if (row->shrinks) {
        trial.size = (size_t)shrunk((unsigned)(trial.size / KIB), options->shrink) * KIB;
        trial.depth = shrunk(trial.depth, options->shrink);
        trial.steps = shrunk(trial.steps, options->shrink);
    }
    series = series_add(list, &trial);
    series->row = row->name;
    return series;
}

/* The row's own trials come first, and are also written to series. */
static void add_row(const struct survey *survey, struct series_list *list, const struct row *row,
                    struct series **series)
{
    struct trial trial = row->trials[0].trial;

    for (int i = 0; i < ROW_TRIALS && row->trials[i].trial.peer; i++) {
        series[i] = add_series(survey, list, row, row->trials[i].trial);
        series[i]->variant = row->trials[i].variant;
    }
    for (int i = PEER_BASELINE + 1; row->with_other_peers && i < PEERS; i++) {
        trial.peer = &peers[i];
        if ((survey->options->peers & 1U << i) && trial.peer != row->trials[1].trial.peer &&
            !trial.peer->missing &&
            peer_suits(trial.peer, place_devices[row->place], trial.workload))
            add_series(survey, list, row, trial);
    }
}

static bool can_run(const struct survey *survey, const struct row *row, struct finding *finding)
{
    const struct site *site = &survey->sites[row->place];

    if (site->found.verdict != TRIAL_OK)
        snprintf(finding->why, sizeof finding->why, "%s", site->found.why);
    for (int i = 0; !*finding->why && i < ROW_TRIALS && row->trials[i].trial.peer; i++) {
        const struct peer *peer = row->trials[i].trial.peer;

        if (peer->missing)
            snprintf(finding->why, sizeof finding->why, "this build did not find %s",
                     peer->missing);
        else if (peer == &peers[PEER_BASELINE] && !survey->options->baseline)
            snprintf(finding->why, sizeof finding->why, "no --baseline was given");
    }
    return !*finding->why;
}

/* True if the series hold the row's figures. If not, the finding says why. */
static bool run_row(struct survey *survey, const struct row *row, const char *progress,
                    struct series **series, struct finding *finding)
{
    bool rehearsal = survey->sites[row->place].rehearsal;
    unsigned rounds = rehearsal && !survey->options->rounds ? 1 : rounds_of(survey->options, row);
    struct series_list discarded = {0};
    const struct series *stopped;

    add_row(survey, rehearsal ? &discarded : &survey->results, row, series);
    stopped = series_interleave(series[0], rounds, progress);
    if (stopped) {
        snprintf(finding->why, sizeof finding->why, "%s: %s", stopped->trial.peer->name,
                 stopped->why);
        finding->result = stopped->verdict == TRIAL_FAILED ? FAILED : NOT_MEASURED;
    } else if (rehearsal) {
        snprintf(finding->why, sizeof finding->why,
                 "ran %u round%s on the stand-in driver, whose figures are not a GPU's", rounds,
                 rounds == 1 ? "" : "s");
    }
    series_free_all(&discarded);
    return !stopped && !rehearsal;
}

static void measure_row(struct survey *survey, const struct row *row, const char *progress)
{
    const struct site *site = &survey->sites[row->place];
    struct finding shared = {
        .row = row, .result = NOT_MEASURED, .figure = {NAN, NAN, NAN}, .own = NAN};
    struct finding *findings = &survey->findings[survey->count];
    struct series *last_before = survey->results.last;
    struct series *series[ROW_TRIALS] = {0};
    bool runs = can_run(survey, row, &shared);
    bool measured = runs && run_row(survey, row, progress, series, &shared);
    unsigned count = 0;

    shared.device = site->found.verdict == TRIAL_OK && !site->rehearsal
                        ? device_label(&site->found.device)
                        : place_names[row->place];
    for (; count < ROW_TARGETS && row->targets[count].text; count++) {
        findings[count] = shared;
        findings[count].target = &row->targets[count];
        if (measured)
            finding_judge(&findings[count], series);
    }
    survey->count += count;

    /* A run that is cut off has still shown its rows so far. */
    if (runs && !survey->options->quiet) {
        struct report so_far = {FORMAT_TEXT, stderr, NULL};

        report_series(&so_far, measured ? series[0] : NULL);
        report_findings(&so_far, findings, count);
        fputc('\n', stderr);
    }
    if (survey->options->brief && !row->with_other_peers)
        series_free_after(&survey->results, last_before);
}

/* A terminal ends with the verdicts, and a page starts with them. */
static void report_survey(const struct survey *survey)
{
    const struct options *options = survey->options;
    const struct device_info *devices[PLACES];
    struct report report;
    unsigned count = 0;

    for (const struct site *site = survey->sites; site < survey->sites + PLACES; site++)
        if (site->looked && site->found.verdict == TRIAL_OK && !site->rehearsal)
            devices[count++] = &site->found.device;
    report = report_head(options->format, devices, count);
    if (options->format != FORMAT_MARKDOWN)
        report_series(&report, survey->results.first);
    report_findings(&report, survey->findings, survey->count);
    if (options->format == FORMAT_MARKDOWN)
        report_series(&report, survey->results.first);
    if (!report.json && options->seconds > 0)
        printf("\nEvery trial took %g s, in place of its row's own time.\n", options->seconds);
    if (report.json)
        report_set(report.json, "shrink", report_number(options->shrink));
    else if (options->shrink > 1)
        printf("\nThe big rows were %u times smaller than they say.\n", options->shrink);
    report_end(&report);
}

static void list_rows(const struct survey *survey, const struct row *const *rows)
{
    struct table table = {0};
    double total = 0;

    table_column(&table, "row", false);
    table_column(&table, "device", false);
    table_column(&table, "trials", true);
    table_column(&table, "seconds", true);
    for (const struct row *row = *rows; row; row = *++rows) {
        double start = row->place == PLACE_GPU ? GPU_START_SECONDS : 0;
        unsigned rounds = rounds_of(survey->options, row), trials = 0;
        struct series *series[ROW_TRIALS];
        struct series_list list = {0};
        double seconds = 0;

        add_row(survey, &list, row, series);
        for (const struct series *each = list.first; each; each = each->next, trials += rounds)
            seconds +=
                rounds * (start + row->set_up_seconds + each->trial.warmup + each->trial.seconds);
        series_free_all(&list);
        table_cell(&table, "%s", row->name);
        table_cell(&table, "%s", place_names[row->place]);
        table_cell(&table, "%u", trials);
        table_cell(&table, "%.0f", ceil(seconds));
        total += seconds;
    }
    printf("About %.0f s in all, if a GPU takes %g s to start.\n", ceil(total), GPU_START_SECONDS);
    table_print(&table, survey->options->format, stdout);
}

static int exit_status(const struct survey *survey)
{
    int status = EXIT_SUCCESS;

    for (unsigned i = 0; i < survey->count; i++) {
        if (survey->findings[i].result == FAILED)
            return EXIT_FAILURE;
        if (survey->findings[i].result == SHORT)
            status = EXIT_SHORT;
    }
    return status;
}

static int measure_rows(struct survey *survey, const struct row *const *rows)
{
    const struct options *options = survey->options;
    unsigned count = 0;
    int status;

    if (options->device) {
        struct outcome outcome = identify(options->device, NULL);

        if (outcome.verdict != TRIAL_OK)
            fatal("%s", outcome.why);
    }
    for (; rows[count]; count++)
        find_site(survey, rows[count]->place);
    survey->findings = must_calloc(count + 1, ROW_TARGETS * sizeof *survey->findings);
    if (!options->quiet)
        series_show_progress();
    for (unsigned i = 0; i < count; i++) {
        char progress[64];

        snprintf(progress, sizeof progress, "[%u/%u] %s", i + 1, count, rows[i]->name);
        measure_row(survey, rows[i], progress);
    }
    trial_stop(survey->holder);

    report_survey(survey);
    status = exit_status(survey);
    series_free_all(&survey->results);
    free(survey->findings);
    return status;
}

int command_targets(const struct options *options)
{
    const struct row **rows = choose_rows(options->words, options->word_count, options->baseline);
    struct survey survey = {.options = options};
    int status = 0;

    if (options->list)
        list_rows(&survey, rows);
    else
        status = measure_rows(&survey, rows);
    free(rows);
    return status;
}
