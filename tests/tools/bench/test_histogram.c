/* The histogram's quantiles against those of the same samples, sorted. */
#include "measure/histogram.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_SAMPLES = 20000 };

static int compare(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

static int check(size_t count, int bits)
{
    static const double quantiles[] = {0.001, 0.25, 0.5, 0.99, 0.999, 1};
    static uint64_t samples[MOST_SAMPLES];
    static struct histogram histogram;
    unsigned short seed[3] = {count, bits, 1};
    int failures = 0;

    histogram = (struct histogram){0};
    for (size_t i = 0; i < count; i++) {
        samples[i] = (uint64_t)exp2(erand48(seed) * bits) - 1;
        histogram_add(&histogram, samples[i]);
    }
    qsort(samples, count, sizeof *samples, compare);
    for (size_t i = 0; i < sizeof quantiles / sizeof *quantiles; i++) {
        double exact = (double)samples[(size_t)ceil(quantiles[i] * count) - 1] / 1e3;
        double got = histogram_us(&histogram, quantiles[i]);

        if (fabs(got - exact) <= (quantiles[i] == 1 ? 0 : exact * 0.004))
            continue;
        printf("%zu samples of %d bits: quantile %g is %g, not %g\n", count, bits, quantiles[i],
               got, exact);
        failures++;
    }
    return failures;
}

int main(void)
{
    static const struct histogram empty;
    int failures = !isnan(histogram_us(&empty, 0.5));

    for (int bits = 1; bits <= 64; bits += 9)
        failures += check(1, bits) + check(2, bits) + check(101, bits) + check(MOST_SAMPLES, bits);
    return failures > 0;
}
