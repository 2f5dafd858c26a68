/* The sweep command: for each peer, the highest arrival rate at which p99 stays within a limit.
 * It climbs a ladder of shares of the peer's closed-loop rate, then halves the gap between the
 * highest rung that held and the one above. */
#include "commands/commands.h"
#include "commands/plan.h"
#include "peers/catalog.h"
#include "reports/plot.h"
#include "reports/report.h"

#include <math.h>
#include <stdio.h>

static const double ladder[] = {0.001, 0.004, 0.015, 0.05, 0.12, 0.25, 0.5, 0.75, 1, 1.4};
enum { HALVINGS = 3, STEPS = COUNT_OF(ladder) + HALVINGS, FEWEST_ARRIVALS = 200 };

struct search {
    const struct series *closed;
    const struct series *held; /* the highest rate that did */
    double above;              /* the lowest rate past that one which did not; 0 if none */
};

/* A trial may be too short for a growing queue to reach the limit, so it must also keep up. */
static bool holds(const struct series *series, double limit)
{
    return series_median(series, P99) <= limit &&
           series_median(series, UNSERVED) <= series_median(series, CHAINS) / 100;
}

/* 0 if this step has nothing to try. */
static double next_rate(const struct search *search, unsigned step)
{
    double rate;

    if (step >= COUNT_OF(ladder))
        return search->held ? sqrt(search->held->trial.rate * search->above) : 0;
    rate = series_median(search->closed, RATE) * ladder[step];
    return ladder[step] < 0.25 && rate * search->closed->trial.seconds < FEWEST_ARRIVALS ? 0 : rate;
}

static void take_step(struct plan *plan, struct search *searches, unsigned count, unsigned step)
{
    const struct series *tried[PEERS] = {0};
    struct series *before = plan->results.last;
    char progress[64];

    for (unsigned i = 0; i < count; i++) {
        struct trial trial = searches[i].closed->trial;

        trial.rate = next_rate(&searches[i], step);
        if (trial.rate > 0)
            tried[i] = series_add(&plan->results, &trial);
    }
    snprintf(progress, sizeof progress, "[%u/%d] open loop", step + 2, STEPS + 1);
    plan_measure(plan, before->next, progress);
    for (unsigned i = 0; i < count; i++) {
        if (!tried[i])
            continue;
        if (holds(tried[i], plan->options->p99)) {
            searches[i].held = tried[i];
            if (step < COUNT_OF(ladder))
                searches[i].above = 0;
        } else if (step >= COUNT_OF(ladder) || searches[i].above == 0) {
            searches[i].above = tried[i]->trial.rate;
        }
    }
}

static void report_json(json_t *json, const struct search *searches, unsigned count, double limit)
{
    json_t *most_load = report_list();

    for (const struct search *search = searches; search < searches + count; search++)
        report_append(
            most_load,
            report_object("peer", report_text(search->closed->trial.peer->name),
                          "offered_per_second",
                          report_number(search->held ? search->held->trial.rate : NAN), "p99_us",
                          report_number(search->held ? series_median(search->held, P99) : NAN),
                          "not_held_per_second",
                          report_number(search->above > 0 ? search->above : NAN), NULL));
    report_set(json, "p99_limit_us", report_number(limit));
    report_set(json, "most_load", most_load);
}

static void report_table(const struct search *searches, unsigned count,
                         const struct options *options)
{
    struct table table = {0};
    char head[64];

    snprintf(head, sizeof head, "most chains/s with p99 <= %s us", plain(options->p99).chars);
    table_column(&table, "peer", false);
    table_column(&table, head, true);
    table_column(&table, "p99 us", true);
    table_column(&table, "not held at", true);
    for (const struct search *search = searches; search < searches + count; search++) {
        table_cell(&table, "%s", search->closed->trial.peer->name);
        table_cell(&table, "%s", search->held ? scaled(search->held->trial.rate).chars : "none");
        table_cell(&table, "%s", search->held ? plain(series_median(search->held, P99)).chars : "");
        table_cell(&table, "%s", search->above > 0 ? scaled(search->above).chars : "");
    }
    table_print(&table, options->format, stdout);
}

int command_sweep(const struct options *options)
{
    enum workload workload = (enum workload)options->workloads.values[0];
    struct search searches[PEERS] = {0};
    unsigned count = 0;
    struct report report;
    struct plan plan;
    char progress[64];
    size_t size;
    unsigned depth;

    plan_open(&plan, options);
    size = (size_t)plan_sizes(&plan, workload).values[0];
    depth = (unsigned)plan_depths(&plan, workload, size, true).values[0];
    snprintf(progress, sizeof progress, "[1/%d] closed loop", STEPS + 1);
    plan_measure(&plan, plan_add_peers(&plan, plan_trial(&plan, workload, size, depth)), progress);
    for (const struct series *series = plan.results.first; series; series = series->next)
        searches[count++].closed = series;
    for (unsigned step = 0; step < STEPS; step++)
        take_step(&plan, searches, count, step);

    series_sort(&plan.results);
    report = report_head(options->format, (const struct device_info *[]){&plan.device}, 1);
    report_series(&report, plan.results.first);
    if (options->format == FORMAT_JSON)
        report_json(report.json, searches, count, options->p99);
    else
        report_table(searches, count, options);
    report_end(&report);
    if (options->svg)
        plot_write(options->svg, &plan.results, &plan.device, options->p99);
    series_free_all(&plan.results);
    return 0;
}
