/* A log-linear histogram: each power of two is cut into 128 equal buckets. */
#include "measure/histogram.h"

#include <math.h>

void histogram_add(struct histogram *histogram, uint64_t ns)
{
    int top = 63 - __builtin_clzll(ns | 1U << HISTOGRAM_BITS);
    unsigned shift = (unsigned)(top - HISTOGRAM_BITS);

    histogram->buckets[(shift << HISTOGRAM_BITS) + (ns >> shift)]++;
    histogram->count++;
    if (ns > histogram->most)
        histogram->most = ns;
}

static double middle_of(unsigned bucket)
{
    unsigned octave = bucket >> HISTOGRAM_BITS;
    unsigned shift = octave ? octave - 1 : 0;
    double width = ldexp(1, (int)shift);

    return (bucket - (shift << HISTOGRAM_BITS)) * width + (width - 1) / 2;
}

double histogram_us(const struct histogram *histogram, double quantile)
{
    uint64_t rank = (uint64_t)ceil(quantile * (double)histogram->count);
    double most = (double)histogram->most;
    uint64_t seen = histogram->buckets[0];
    unsigned bucket = 0;

    if (!histogram->count)
        return NAN;
    if (rank >= histogram->count)
        return most / 1e3;
    while (seen < rank)
        seen += histogram->buckets[++bucket];
    return fmin(middle_of(bucket), most) / 1e3;
}
