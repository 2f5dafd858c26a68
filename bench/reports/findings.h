/* What each target came to, and how that is reported. */
#ifndef BENCH_FINDINGS_H
#define BENCH_FINDINGS_H

#include "reports/report.h"
#include "rows/rows.h"

enum result { MET, SHORT, NO_TARGET, NOT_MEASURED, FAILED };

struct finding {
    const struct row *row;
    const struct target *target;
    const char *device;
    enum result result;
    struct spread figure;
    double own, rival; /* the medians that a ratio or a difference comes from; else NaN */
    char why[1100];    /* from NOT_MEASURED on */
};

/* Sets the figure and the result from the series of the row's trials. A ratio is taken within each
 * round, and the median of those is judged. */
void finding_judge(struct finding *finding, struct series *const series[ROW_TRIALS]);
void report_findings(const struct report *report, const struct finding *findings, unsigned count);

#endif
