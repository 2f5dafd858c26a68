/* The commands. Each gives the exit status. */
#ifndef BENCH_COMMANDS_H
#define BENCH_COMMANDS_H

#include "commands/options.h"

/* Reads the command line, and runs the one that it names. */
int command_main(int argc, char **argv);

int command_run(const struct options *options);
int command_sweep(const struct options *options);
int command_goodput(const struct options *options);
int command_targets(const struct options *options);

#endif
