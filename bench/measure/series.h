/* A series is one trial, repeated. Series that are to be compared take turns, so that whatever
 * else the machine is doing falls on all alike. */
#ifndef BENCH_SERIES_H
#define BENCH_SERIES_H

#include "measure/trial.h"

enum { ROUNDS_MOST = 99 };

struct series {
    struct series *next; /* in its list */
    struct trial trial;
    const char *row, *variant; /* for a target; else NULL */
    enum verdict verdict;
    char why[1024];
    unsigned rounds;
    double figures[ROUNDS_MOST][FIGURES];
};

struct series_list {
    struct series *first, *last;
};

struct spread {
    double median, least, most;
};

struct series *series_add(struct series_list *list, const struct trial *trial);
void series_sort(struct series_list *list); /* by peer, then by offered rate */
void series_free_after(struct series_list *list, struct series *kept);
void series_free_all(struct series_list *list);
/* Runs first and all that follow it in its list. Stops at, and returns, one that did not work. */
struct series *series_interleave(struct series *first, unsigned rounds, const char *progress);
struct spread series_spread(const struct series *series, enum figure figure);
double series_median(const struct series *series, enum figure figure);
/* Sorts values. All NaN if any is. */
struct spread spread_of(double *values, unsigned count);

/* From now on series_interleave() shows its progress on the standard error. */
void series_show_progress(void);

#endif
