/* What evgpu-bench adds to the load generator: its peers, workloads and targets, and libevent. */
#include "commands/choice.h"
#include "commands/commands.h"
#include "device/session.h"
#include "measure/interpose.h"
#include "measure/meter.h"
#include "measure/program.h"
#include "measure/stand_in.h"
#include "peers/catalog.h"
#include "peers/own_work.h"
#include "size.h"
#include "workloads/workloads.h"

#include <unistd.h>

static const char usage[] =
    "usage: evgpu-bench [run] [OPTION ...]           time work in a closed or an open loop\n"
    "       evgpu-bench sweep [OPTION ...]           find the most load that holds a p99\n"
    "       evgpu-bench goodput [OPTION ...]         find how much ends in time, against load\n"
    "       evgpu-bench targets [OPTION ...] [ROW ...]   measure the project's targets\n"
    "\n"
    "Your own work is a shared object that defines evgpu_bench_open(), of <evgpu/bench.h>.\n";

static const char tool_options[] =
    "without --work:\n"
    "  --workload LIST   empty (default), tracked, transfer, upload, download, http, long or\n"
    "                    batched; only the last two have deadlines (goodput: batched)\n"
    "  --size LIST       bytes a chain, a multiple of 4\n"
    "  --steps N         launches in a long chain (76)\n"
    "  --kernel-us US    how long a launch sleeps: long (0; goodput: 50) or batched (4000)\n"
    "  --peers LIST      all (default), none, or names from below; evgpu always runs\n"
    "  --baseline FILE   another build's libevgpu.so, to run as a peer (not goodput)\n"
    "targets (which has 5 rounds, and each row its own seconds):\n"
    "  --brief           report the trials only of the rows in which every peer runs\n"
    "  --list            print the rows and how long they may take, and run none\n"
    "  --shrink N        divide the big rows' sizes and counts by N, for a rehearsal\n"
    "others:\n"
    "  --count-calls     run: count allocations, and as root system calls\n"
    "  --stand-in FILE   load the tests' stand-in libcuda.so.1\n"
    "\n" SIZE_HELP "\n";

static void help(void)
{
    printf("%s\n%s%s\npeers:\n", usage, options_help, tool_options);
    for (int i = 0; i < PEERS; i++)
        printf("  %-18s%s%s\n", peers[i].name, peers[i].summary,
               peers[i].missing ? " (not in this build)" : "");
    puts("\nrows (or all of one device's: cpu, stand-in, gpu, opencl; of one part; or of both, as\n"
         "in gpu-load):");
    for (unsigned i = 0; i < part_count; i++) {
        printf("  %s\n", parts[i]->name);
        for (const struct row *row = parts[i]->rows; row < parts[i]->rows + parts[i]->count; row++)
            printf("    %-23s %s\n", row->name, row->work);
    }
}

static void enter(const struct trial *trial)
{
    const char *why;

    if (trial->stand_in && (why = stand_in_prepare(trial->stand_in, trial->stand_in_options)))
        trial_fail("%s", why);
    if (trial->count_calls && trial->run == harness_run)
        interpose_count_mallocs();
}

static void count_calls(struct reading *reading)
{
    reading->driver_calls = stand_in_calls();
    reading->driver_queries = stand_in_queries();
    reading->mallocs = interpose_mallocs();
    reading->epoll_ctls = interpose_epoll_ctls();
}

const struct program program = {
    .name = "evgpu-bench",
    .version = evgpu_version,
    .help = help,
    .peers = peers,
    .peer_count = PEERS,
    .ops = peer_ops,
    .loop = &libevent_loop,
    .fork = fork,
    .enter = enter,
    .identify = session_identify,
    .probe = own_work_probe,
    .count_calls = count_calls,
    .http = http_run,
    .targets = command_targets,
};
