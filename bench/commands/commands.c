/* From a command line to its exit status. */
#include "commands/commands.h"

#include "measure/program.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

int command_main(int argc, char **argv)
{
    int (*const commands[])(const struct options *) = {
        [COMMAND_RUN] = command_run,
        [COMMAND_SWEEP] = command_sweep,
        [COMMAND_GOODPUT] = command_goodput,
        [COMMAND_TARGETS] = program.targets,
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
