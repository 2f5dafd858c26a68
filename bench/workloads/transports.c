/* Runs peers/transports.py, which times the rivals of libevgpu-ucx, and reads its figures back. */
#include "workloads/workloads.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* The tool is installed as one file, so it holds the script. */
extern const char transports_script[];
__asm__(".pushsection .rodata\n"
        "transports_script: .incbin \"" TRANSPORTS_SCRIPT "\"\n"
        ".byte 0\n"
        ".popsection");

static _Noreturn void become_script(const struct trial *trial, int output)
{
    char size[32], pages[32], depth[32], seconds[32];

    snprintf(size, sizeof size, "%zu", trial->size);
    snprintf(pages, sizeof pages, "%u", trial->steps ? trial->steps : 1);
    snprintf(depth, sizeof depth, "%u", trial->depth);
    snprintf(seconds, sizeof seconds, "%g", trial->seconds);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    execlp("python3", "python3", "-c", transports_script, trial->words, size, pages, depth, seconds,
           (char *)NULL);
    dprintf(output, "unavailable: cannot start python3: %s\n", strerror(errno));
    _exit(0);
}

void transport_run(const struct trial *trial, double *figures)
{
    char line[512], last[512] = "";
    int ends[2];
    pid_t child = pipe2(ends, O_CLOEXEC) ? -1 : fork();
    FILE *output = child > 0 ? fdopen(ends[0], "r") : NULL;

    if (child == 0)
        become_script(trial, ends[1]);
    if (!output)
        trial_fail("cannot start a process: %s", strerror(errno));
    close(ends[1]);
    while (fgets(line, sizeof line, output))
        memcpy(last, line, sizeof last);
    fclose(output);
    waitpid(child, NULL, 0);
    last[strcspn(last, "\n")] = '\0';

    char *rest = strchr(last, ' ');

    if (strncmp(last, "unavailable: ", strlen("unavailable: ")) == 0)
        trial_unavailable("%s", rest + 1);
    if (strncmp(last, "figures: ", strlen("figures: ")) != 0)
        trial_fail("it gave no figures: %s", last);
    figures[RATE] = strtod(rest, &rest);
    figures[CPU_PERCENT] = strtod(rest, NULL);
    figures[BYTES_RATE] = figures[RATE] * (double)trial->size;
}
