/* Quantiles of durations in constant memory, to within 0.4%. */
#ifndef BENCH_HISTOGRAM_H
#define BENCH_HISTOGRAM_H

#include <stdint.h>

enum { HISTOGRAM_BITS = 7, HISTOGRAM_BUCKETS = (65 - HISTOGRAM_BITS) << HISTOGRAM_BITS };

struct histogram {
    uint64_t count, most;
    uint64_t buckets[HISTOGRAM_BUCKETS];
};

void histogram_add(struct histogram *histogram, uint64_t ns);
/* The nearest-rank quantile in microseconds, exact for 1; NaN if there are no samples. */
double histogram_us(const struct histogram *histogram, double quantile);

#endif
