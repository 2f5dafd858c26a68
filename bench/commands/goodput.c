/* The goodput command: how many requests a second end within their deadline, as the offered load
 * goes from a share of evgpu's capacity to many times that. */
#include "commands/commands.h"
#include "commands/plan.h"
#include "measure/program.h"
#include "peers/catalog.h"
#include "reports/plot.h"
#include "reports/report.h"

enum { DEFAULT_DEADLINE_US = 60000 };

/* evgpu's rate in a closed loop, with no deadline. */
static double find_capacity(const struct plan *plan, enum workload workload)
{
    struct list depths = plan_depths(plan, workload, 0, false);
    struct trial trial = plan_trial(plan, workload, 0, (unsigned)depths.values[depths.count - 1]);
    struct series_list list = {0};
    double capacity;

    trial.peer = &program.peers[PEER_EVGPU];
    trial.deadline_us = 0;
    plan_measure(plan, series_add(&list, &trial), "capacity");
    capacity = series_median(list.first, RATE);
    series_free_all(&list);
    return capacity;
}

int command_goodput(const struct options *options)
{
    static const struct list shares = {9, {0.25, 0.5, 0.75, 1, 1.25, 2, 3, 5, 10}};
    const struct list *rates = options->rates.count ? &options->rates : &shares;
    enum workload workload = (enum workload)options->workloads.values[0];
    struct report report;
    struct trial trial;
    struct plan plan;
    double capacity;

    plan_open(&plan, options);
    trial =
        plan_trial(&plan, workload, 0, (unsigned)plan_depths(&plan, workload, 0, true).values[0]);
    if (!trial.deadline_us)
        trial.deadline_us = DEFAULT_DEADLINE_US;
    capacity = find_capacity(&plan, workload);
    for (unsigned i = 0; i < rates->count; i++) {
        char progress[64];

        trial.rate = rates->values[i] * (rates == &shares ? capacity : 1);
        snprintf(progress, sizeof progress, "[%u/%u] open loop", i + 1, rates->count);
        plan_measure(&plan, plan_add_peers(&plan, trial), progress);
    }

    series_sort(&plan.results);
    report = report_head(options->format, (const struct device_info *[]){&plan.device}, 1);
    report_series(&report, plan.results.first);
    if (report.json)
        report_set(report.json, "capacity_per_second", report_number(capacity));
    else
        printf("\nThe deadline is %s ms, and evgpu's capacity %s a second.\n",
               plain(trial.deadline_us / 1e3).chars, scaled(capacity).chars);
    report_end(&report);
    if (options->svg)
        plot_write(options->svg, &plan.results, &plan.device, 0);
    series_free_all(&plan.results);
    return 0;
}
