/* The project's stand-in CUDA driver, for the targets that count driver calls or need stages of
 * a known length. Without it these do nothing. */
#ifndef BENCH_STAND_IN_H
#define BENCH_STAND_IN_H

#include <stdbool.h>

/* Loads it, so that whoever asks for libcuda.so.1 gets it. Gives NULL, or why not. */
const char *stand_in_prepare(const char *file, const char *options);
void stand_in_set(const char *options);
/* After a CUDA device was opened: whether its driver is the stand-in. */
bool stand_in_is_driver(void);
/* All driver calls so far, and those of them that only ask whether work has ended. NaN without it.
 */
double stand_in_calls(void);
double stand_in_queries(void);

#endif
