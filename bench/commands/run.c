/* The run command: every workload, size, depth and rate that was asked for, on every peer. */
#include "commands/commands.h"
#include "commands/plan.h"
#include "reports/plot.h"
#include "reports/report.h"

#include <stdio.h>

/* The trials of all the cases are made before any runs, so that a bad one is refused at once. */
struct cases {
    struct series_list list;
    unsigned count;
};

static void add_cases(const struct plan *plan, enum workload workload, struct cases *cases)
{
    const struct list *asked = &plan->options->rates;
    struct list rates = asked->count ? *asked : (struct list){1, {0}};
    struct list sizes = plan_sizes(plan, workload);

    for (unsigned s = 0; s < sizes.count; s++) {
        size_t size = (size_t)sizes.values[s];
        struct list depths = plan_depths(plan, workload, size, asked->count > 0);

        for (unsigned d = 0; d < depths.count; d++) {
            struct trial trial = plan_trial(plan, workload, size, (unsigned)depths.values[d]);

            for (unsigned r = 0; r < rates.count; r++, cases->count++) {
                trial.rate = rates.values[r];
                series_add(&cases->list, &trial);
            }
        }
    }
}

int command_run(const struct options *options)
{
    struct cases cases = {0};
    struct report report;
    struct plan plan;
    unsigned done = 0;

    plan_open(&plan, options);
    for (unsigned i = 0; i < options->workloads.count; i++)
        add_cases(&plan, (enum workload)options->workloads.values[i], &cases);
    for (const struct series *each = cases.list.first; each; each = each->next) {
        char progress[320];

        snprintf(progress, sizeof progress, "[%u/%u] %s", ++done, cases.count,
                 trial_name(&each->trial));
        plan_measure(&plan, plan_add_peers(&plan, each->trial), progress);
    }

    report = report_head(options->format, (const struct device_info *[]){&plan.device}, 1);
    report_series(&report, plan.results.first);
    report_end(&report);
    if (options->svg)
        plot_write(options->svg, &plan.results, &plan.device, 0);
    series_free_all(&cases.list);
    series_free_all(&plan.results);
    return 0;
}
