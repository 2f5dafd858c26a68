/* Judges figures against their targets, and prints the results. */
#include "reports/findings.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

static const char *const result_names[] = {"met", "short", "reported", "not measured", "failed"};

static double sign_of_better(const struct target *target)
{
    return target->test == AT_LEAST || target->test == REPORTED ? 1 : -1;
}

/* Of the trials in the set, the one with the highest median times sign. NaN is higher still. */
static const struct series *highest(struct series *const *series, unsigned set, enum figure figure,
                                    double sign)
{
    const struct series *found = NULL;

    for (unsigned i = 0; i < ROW_TRIALS && series[i]; i++) {
        double median = series_median(series[i], figure);

        if ((set & 1U << i) &&
            (!found || isnan(median) || sign * median > sign * series_median(found, figure)))
            found = series[i];
    }
    return found;
}

static void take_figure(struct finding *finding, struct series *const *series)
{
    const struct target *target = finding->target;
    double sign = sign_of_better(target);
    unsigned rivals = target->rivals ? target->rivals : ~1U << target->trial;
    const struct series *own =
        target->how == WORST ? highest(series, ~0U, target->figure, -sign) : series[target->trial];
    const struct series *rival = highest(series, rivals, target->figure, sign);
    double values[ROUNDS_MOST];

    for (unsigned round = 0; round < own->rounds; round++) {
        values[round] = own->figures[round][target->figure];
        if (rival && target->how == OVER)
            values[round] /= rival->figures[round][target->figure];
        else if (rival && target->how == MINUS)
            values[round] -= rival->figures[round][target->figure];
        if (target->unit > 0)
            values[round] /= target->unit;
    }
    finding->figure = spread_of(values, own->rounds);
    if (rival && (target->how == OVER || target->how == MINUS)) {
        finding->own = series_median(own, target->figure);
        finding->rival = series_median(rival, target->figure);
    }
}

static const char *why_no_figure(enum figure figure)
{
    if (figure == SYSCALLS_PER_CHAIN)
        return "counting system calls needs a kernel tracepoint, which needs root";
    if (figure == MALLOCS || figure == EPOLL_CTLS)
        return "a build with a sanitizer cannot count calls of libc";
    return "a trial was too short to give this figure";
}

void finding_judge(struct finding *finding, struct series *const series[ROW_TRIALS])
{
    const struct target *target = finding->target;
    double figure;

    take_figure(finding, series);
    figure = target->test == NEVER_ABOVE ? finding->figure.most : finding->figure.median;
    if (isnan(figure)) {
        finding->result = NOT_MEASURED;
        snprintf(finding->why, sizeof finding->why, "%s", why_no_figure(target->figure));
    } else if (target->test == REPORTED) {
        finding->result = NO_TARGET;
    } else if (figure == target->bound) {
        finding->result = target->test == UNDER ? SHORT : MET;
    } else {
        finding->result = sign_of_better(target) * (figure - target->bound) > 0 ? MET : SHORT;
    }
}

static json_t *finding_as_json(const struct finding *f)
{
    return json_pack("{ss ss ss ss so so ss so}", "row", f->row->name, "work", f->row->work,
                     "device", f->device, "target", f->target->text, "bound",
                     report_number(f->target->test == REPORTED ? NAN : f->target->bound), "figure",
                     report_spread(f->figure), "result", result_names[f->result], "reason",
                     report_text(f->result >= NOT_MEASURED ? f->why : NULL));
}

static void add_medians(struct table *table, const struct finding *finding)
{
    enum figure figure = finding->target->figure;
    const char *unit = figure == RATE                  ? "/s"
                       : figure == NS_PER_CHAIN        ? " ns"
                       : figure >= FIRST_OF_A_SCENARIO ? ""
                                                       : " us";
    struct text (*text)(double) = figure == RATE ? scaled : plain;

    if (isnan(finding->own))
        table_cell(table, "%s", "");
    else
        table_cell(table, "%s and %s%s", text(finding->own).chars, text(finding->rival).chars,
                   unit);
}

static void report_table(const struct report *report, const struct finding *findings,
                         unsigned count)
{
    struct table table = {0};

    table_column(&table, "row", false);
    table_column(&table, "work", false);
    table_column(&table, "device", false);
    table_column(&table, "target", false);
    table_column(&table, "figure", true);
    table_column(&table, "range", true);
    table_column(&table, "from", false);
    table_column(&table, "result", false);
    for (const struct finding *f = findings; f < findings + count; f++) {
        bool first = f->target == f->row->targets;

        table_cell(&table, "%s", f->row->name);
        table_cell(&table, "%s", first && report->format == FORMAT_MARKDOWN ? f->row->work : "");
        table_cell(&table, "%s", f->device);
        table_cell(&table, "%s", f->target->text);
        table_cell(&table, "%s", plain(f->figure.median).chars);
        if (f->figure.least < f->figure.most)
            table_cell(&table, "%s to %s", plain(f->figure.least).chars,
                       plain(f->figure.most).chars);
        else
            table_cell(&table, "%s", "");
        add_medians(&table, f);
        table_cell(&table, "%s", result_names[f->result]);
    }
    table_print(&table, report->format, report->file);
}

/* A line for each run of rows with the same reason. */
static void report_reasons(const struct report *report, const struct finding *findings,
                           unsigned count)
{
    const struct finding *last = NULL;

    for (const struct finding *f = findings; f < findings + count; f++) {
        if (f->result < NOT_MEASURED)
            continue;
        if (last && !strcmp(last->why, f->why)) {
            if (last->row != f->row)
                fprintf(report->file, ", %s", f->row->name);
        } else {
            if (last)
                fprintf(report->file, ": %s", last->why);
            fprintf(report->file, "\n%s%s", report->format == FORMAT_MARKDOWN ? "- " : "",
                    f->row->name);
        }
        last = f;
    }
    if (last)
        fprintf(report->file, ": %s\n", last->why);
}

void report_findings(const struct report *report, const struct finding *findings, unsigned count)
{
    if (report->format == FORMAT_JSON) {
        json_t *targets = report_list();

        for (unsigned i = 0; i < count; i++)
            report_append(targets, finding_as_json(&findings[i]));
        report_set(report->json, "targets", targets);
    } else {
        report_table(report, findings, count);
        report_reasons(report, findings, count);
    }
}
