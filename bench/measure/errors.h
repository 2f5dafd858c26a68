/* How the parent process ends when it cannot go on. A trial's process has trial_fail(). */
#ifndef BENCH_ERRORS_H
#define BENCH_ERRORS_H

/* These exit, with 2 and with 1. */
_Noreturn void usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void fatal(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
