/* What builtins.cuh and references.c agree on. */
#ifndef TESTS_COMPILE_BUILTINS_H
#define TESTS_COMPILE_BUILTINS_H

enum { WARP_THREADS = 88, WARP_RESULTS = 13, INTEGER_RESULTS = 13, REAL_RESULTS = 10 };
enum { TILE_RESULTS = 10 };

struct totals {
    unsigned long long wide_sum;
    double double_sum;
    float float_sum, float_most;
    unsigned sum, difference, most, bits, parity, up, down, last, exchanged;
    int least;
};

#endif
