/* What the run, sweep and goodput commands share. */
#include "commands/plan.h"

#include "measure/program.h"
#include "peers/catalog.h"
#include "reports/plot.h"
#include "reports/table.h"
#include "workloads/workloads.h"

#include <math.h>

enum { DEFAULT_IN_FLIGHT = 64 * MIB, MOST_IN_FLIGHT = 1024 * MIB, MOST_CONNECTIONS = 1000 };
enum { DEFAULT_STEPS = 76, GOODPUT_LAUNCH_US = 50 };

struct outcome identify(const char *device, const char *stand_in)
{
    struct outcome outcome;

    trial_run(&(struct trial){.run = program.identify, .device = device, .stand_in = stand_in},
              &outcome);
    return outcome;
}

static void check_named_peer(const struct plan *plan, const struct peer *peer)
{
    const struct list *workloads = &plan->options->workloads;
    bool suits = false;

    if (!(peer->devices & device_kind(plan->device.name)))
        usage_error("--peers: %s does not run on %s", peer->name, plan->device.name);
    for (unsigned i = 0; i < workloads->count; i++)
        suits |= peer_suits(peer, plan->device.name, (enum workload)workloads->values[i]);
    if (!suits)
        usage_error("--peers: %s runs none of these workloads", peer->name);
}

static void probe_work(struct plan *plan)
{
    struct trial trial = plan_trial(plan, OWN, 0, 0);
    struct outcome outcome;

    trial.run = program.probe;
    trial_run(&trial, &outcome);
    if (outcome.verdict != TRIAL_OK)
        fatal("%s on %s: %s", trial_name(&trial), plan->device.name, outcome.why);
    plan->work_depth = (unsigned)outcome.figures[CHAINS];
}

void plan_open(struct plan *plan, const struct options *options)
{
    struct outcome outcome = identify(options->device, options->stand_in);

    if (outcome.verdict != TRIAL_OK)
        fatal("%s", outcome.why);
    *plan = (struct plan){.options = options,
                          .device = outcome.device,
                          .rounds = options->rounds ? options->rounds : 3};
    for (unsigned i = 0; options->peers_named && i < program.peer_count; i++)
        if (options->peers & 1U << i)
            check_named_peer(plan, &program.peers[i]);
    if (options->svg)
        plot_check_path(options->svg);
    if (options->work)
        probe_work(plan);
    if (!options->quiet)
        series_show_progress();
}

struct list plan_sizes(const struct plan *plan, enum workload workload)
{
    const struct options *options = plan->options;

    if (!workload_moves_data(workload))
        return (struct list){1, {0}};
    if (options->sizes.count)
        return options->sizes;
    if (workload == UPLOAD || workload == DOWNLOAD)
        return (struct list){1, {16 * MIB}};
    if (workload == HTTP || options->svg || options->command == COMMAND_SWEEP)
        return (struct list){1, {4 * KIB}};
    return (struct list){3, {4 * KIB, 256 * KIB, 4 * MIB}};
}

struct list plan_depths(const struct plan *plan, enum workload workload, size_t size, bool open)
{
    double most = workload == HTTP ? 64 : workload == LONG ? 16 : 256;

    if (plan->options->depths.count)
        return plan->options->depths;
    if (workload == OWN)
        most = plan->work_depth;
    if (open && (plan->options->deadline_us || plan->options->command == COMMAND_GOODPUT))
        most = DEPTH_WITH_DEADLINES;
    if (size)
        most = fmax(1, fmin(most, floor(DEFAULT_IN_FLIGHT / (double)size)));
    return open || most == 1 ? (struct list){1, {most}} : (struct list){2, {1, most}};
}

static unsigned kernel_us(const struct plan *plan, enum workload workload)
{
    const struct options *options = plan->options;
    unsigned us = options->command == COMMAND_GOODPUT ? GOODPUT_LAUNCH_US : 0;

    if (workload != LONG && workload != BATCHED)
        return 0;
    if (workload == BATCHED)
        us = BATCH_KERNEL_US;
    if (options->kernel_us >= 0)
        us = (unsigned)options->kernel_us;
    if (us && device_kind(plan->device.name) == ON_OPENCL)
        usage_error("an OpenCL kernel cannot sleep: give --kernel-us 0");
    return us;
}

struct trial plan_trial(const struct plan *plan, enum workload workload, size_t size,
                        unsigned depth)
{
    const struct options *options = plan->options;

    if ((double)size * depth > MOST_IN_FLIGHT)
        usage_error("%u chains of %s are more than the 1 GiB that may be in flight", depth,
                    size_text((double)size).chars);
    if (workload == HTTP && depth > MOST_CONNECTIONS)
        usage_error("--depth: %u connections; the http workload allows %d", depth,
                    MOST_CONNECTIONS);
    return (struct trial){
        .run = workload == HTTP ? program.http : harness_run,
        .device = plan->device.name,
        .stand_in = !plan->device.stand_in ? NULL
                    : options->stand_in    ? options->stand_in
                                           : "libcuda.so.1",
        .workload = workload,
        .work = options->work,
        .work_args = options->words,
        .work_arg_count = (unsigned)options->word_count,
        .size = size,
        .steps = workload != LONG ? 0
                 : options->steps ? options->steps
                                  : DEFAULT_STEPS,
        .kernel_us = kernel_us(plan, workload),
        .depth = depth,
        .deadline_us = options->deadline_us,
        .seconds = options->seconds > 0 ? options->seconds
                   : workload == OWN    ? 1
                                        : 0.5,
        .warmup = options->warmup,
        .wait = options->wait,
        .compute_streams = workload == BATCHED && kernel_us(plan, workload),
        .cpus = options->cpus,
        .busy = options->busy,
        .count_calls = options->count_calls,
        .tick = TICK_TIMERFD,
    };
}

struct series *plan_add_peers(struct plan *plan, struct trial trial)
{
    struct series *first;

    trial.peer = &program.peers[PEER_EVGPU];
    first = series_add(&plan->results, &trial);
    for (unsigned i = PEER_EVGPU + 1; i < program.peer_count; i++) {
        trial.peer = &program.peers[i];
        trial.baseline = i == PEER_BASELINE ? plan->options->baseline : NULL;
        if ((plan->options->peers & 1U << i) && !trial.peer->missing &&
            peer_suits(trial.peer, trial.device, trial.workload))
            series_add(&plan->results, &trial);
    }
    return first;
}

void plan_measure(const struct plan *plan, struct series *first, const char *progress)
{
    const struct series *failed = series_interleave(first, plan->rounds, progress);

    if (failed)
        fatal("%s, %s on %s: %s", trial_name(&failed->trial), failed->trial.peer->name,
              plan->device.name, failed->why);
}
