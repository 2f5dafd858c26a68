/* Runs series in turns, shows progress, and takes medians. */
#include "measure/series.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static enum { SILENT, LINES, ONE_LINE } progress_style;

void series_show_progress(void)
{
    progress_style = isatty(STDERR_FILENO) ? ONE_LINE : LINES;
}

static void progress_end(void)
{
    if (progress_style == ONE_LINE)
        fputs("\r\033[K", stderr);
}

struct series *series_add(struct series_list *list, const struct trial *trial)
{
    struct series *series = must_calloc(1, sizeof *series);

    series->trial = *trial;
    *(list->last ? &list->last->next : &list->first) = series;
    list->last = series;
    return series;
}

static bool goes_before(const struct trial *a, const struct trial *b)
{
    return a->peer != b->peer ? a->peer < b->peer : a->rate <= b->rate;
}

void series_sort(struct series_list *list)
{
    struct series *unsorted = list->first;

    list->first = NULL;
    while (unsorted) {
        struct series *series = unsorted;
        struct series **link = &list->first;

        unsorted = series->next;
        while (*link && goes_before(&(*link)->trial, &series->trial))
            link = &(*link)->next;
        series->next = *link;
        *link = series;
        if (!series->next)
            list->last = series;
    }
}

void series_free_after(struct series_list *list, struct series *kept)
{
    struct series **link = kept ? &kept->next : &list->first;

    while (*link) {
        struct series *series = *link;

        *link = series->next;
        free(series);
    }
    list->last = kept;
}

void series_free_all(struct series_list *list)
{
    series_free_after(list, NULL);
}

static bool run_once(struct series *series)
{
    struct outcome outcome;

    trial_run(&series->trial, &outcome);
    series->verdict = outcome.verdict;
    memcpy(series->why, outcome.why, sizeof series->why);
    if (outcome.verdict == TRIAL_OK)
        memcpy(series->figures[series->rounds++], outcome.figures, sizeof outcome.figures);
    return outcome.verdict == TRIAL_OK;
}

struct series *series_interleave(struct series *first, unsigned rounds, const char *progress)
{
    struct series *opener = first;

    if (progress_style == LINES)
        fprintf(stderr, "%s\n", progress);
    for (unsigned round = 0; first && round < rounds; round++) {
        struct series *series = opener;

        do {
            if (progress_style == ONE_LINE)
                fprintf(stderr, "\r\033[K%s: round %u of %u", progress, round + 1, rounds);
            if (!run_once(series)) {
                progress_end();
                return series;
            }
            series = series->next ? series->next : first;
        } while (series != opener);
        opener = opener->next ? opener->next : first;
    }
    progress_end();
    return NULL;
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;

    return (a > b) - (a < b);
}

struct spread spread_of(double *values, unsigned count)
{
    bool whole = count > 0;

    for (unsigned i = 0; i < count; i++)
        whole &= !isnan(values[i]);
    if (!whole)
        return (struct spread){NAN, NAN, NAN};
    qsort(values, count, sizeof *values, compare);
    return (struct spread){(values[(count - 1) / 2] + values[count / 2]) / 2, values[0],
                           values[count - 1]};
}

struct spread series_spread(const struct series *series, enum figure figure)
{
    double values[ROUNDS_MOST];

    for (unsigned i = 0; i < series->rounds; i++)
        values[i] = series->figures[i][figure];
    return spread_of(values, series->rounds);
}

double series_median(const struct series *series, enum figure figure)
{
    return series_spread(series, figure).median;
}
