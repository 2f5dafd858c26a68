/* The project's targets, as data: what to run, and what must hold of the figures. The rows of each
 * part are in a file of its name. */
#ifndef BENCH_ROWS_H
#define BENCH_ROWS_H

#include "measure/trial.h"

enum { ROW_TRIALS = 5, ROW_TARGETS = 4 };

enum place { PLACE_CPU, PLACE_STAND_IN, PLACE_GPU, PLACE_OPENCL, PLACES };

struct target {
    const char *text;
    enum figure figure;
    /* One trial's figure; that set against the best of its rivals'; or the worst trial's. */
    enum { ALONE, OVER, MINUS, WORST } how;
    /* NEVER_ABOVE holds of every round, and REPORTED is a figure with no target. */
    enum { AT_LEAST, AT_MOST, UNDER, NEVER_ABOVE, REPORTED } test;
    double bound;
    unsigned trial;
    unsigned rivals; /* a bit for each; 0 for all the trials after this one */
    double unit;     /* divides the figure, unless 0 */
};

struct row {
    const char *name, *work;
    enum place place;
    bool with_other_peers; /* they run the first trial too, for comparison */
    bool shrinks;          /* --shrink divides its sizes, depths and steps */
    unsigned most_rounds;  /* 0: as many as asked */
    double set_up_seconds; /* roughly what a trial takes besides its start and its timed part */
    /* The place gives the device; a length of 0 is the usual one. */
    struct {
        const char *variant;
        struct trial trial;
    } trials[ROW_TRIALS];
    struct target targets[ROW_TARGETS];
};

struct part {
    const char *name;
    const struct row *rows;
    unsigned count;
};

extern const struct part basics_part, engine_part, load_part, transfers_part, batching_part,
    peers_part, baseline_part;

#endif
