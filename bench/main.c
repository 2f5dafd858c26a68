/* evgpu-bench: evgpu under load, beside its peers. docs/benchmarking.md is its manual. */
#include "commands/commands.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
    static int (*const commands[])(const struct options *) = {
        [COMMAND_RUN] = command_run,
        [COMMAND_SWEEP] = command_sweep,
        [COMMAND_GOODPUT] = command_goodput,
        [COMMAND_TARGETS] = command_targets,
    };
    struct options options;
    int status;

    options_parse(argc, argv, &options);
    signal(SIGCHLD, SIG_DFL); /* if it came to us ignored, no trial could be waited for */
    status = commands[options.command](&options);
    if (fflush(stdout) || ferror(stdout))
        fatal("cannot write the report: %s", strerror(errno));
    return status;
}
