/* Runs a launch on the CPU: on its stream's submitter alone if it is small, else with the crew. */
#include "backend/cpu/launch.h"

#include "backend/cpu/module.h"
#include "base/clock.h"
#include "base/spin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A launch that is expected to take longer than this is spread over the crew. */
#define WORTH_SPREADING (30 * MICROSECOND)
/* The most thread blocks that a thread claims at once: this much time's worth or, while their time
 * is unknown, 1 / SHARES_PER_CORE of what falls to one core. */
#define LONGEST_SHARE (500 * MICROSECOND)
#define SHARES_PER_CORE 8
/* Extra spinning time, for a submitter that waits for a helper's last thread block, and for a
 * helper that waits through the small launches between two big ones. */
#define PATIENCE (100 * MICROSECOND)

/* The crew's job of helping one stream. */
struct cpu_helper {
    struct job job;
    struct cpu_stream *stream;
};

struct cpu_stream {
    struct cpu_device *dev;
    /* The launch being spread. The submitter sets these before it posts a helper. */
    const struct be_command *command;
    uint64_t blocks, longest_share;
    uint32_t wanted, recruited; /* helpers; only the submitter uses these */
    /* The submitter and its helpers all write these two. */
    _Atomic uint64_t next_block;
    atomic_int fault;
    pthread_mutex_t lock; /* held by a helper that lowers helping */
    pthread_cond_t helped;
    struct spinner spinner;      /* the submitter's */
    atomic_uint helping;         /* helpers that were posted and have not finished */
    struct cpu_helper helpers[]; /* one fewer than the cores */
};

/* On the thread that ran the block. The device's first fault is the one that is reported. */
__attribute__((cold)) static void explain_fault(const struct be_kernel *kernel,
                                                const uint32_t block[3])
{
    const struct cpu_module *module = kernel->module->handle;
    const char *cause = module->runtime.fault ? module->runtime.fault() : NULL;
    struct cpu_device *dev = module->dev;

    pthread_mutex_lock(&dev->fault_lock);
    if (!atomic_load(&dev->base.fault)) {
        (void)snprintf(dev->fault, sizeof dev->fault, ": \"%.200s\", block (%u, %u, %u)%s%s",
                       kernel->name, block[0], block[1], block[2], cause ? ": " : "",
                       cause ? cause : "");
        atomic_store(&dev->base.fault, dev->fault);
    }
    pthread_mutex_unlock(&dev->fault_lock);
}

static int run_blocks(const struct be_command *command, uint64_t first, uint64_t count)
{
    const struct evgpu_grid *grid = &command->launch->grid;
    evgpu_cpu_fn fn = command->launch->kernel->cpu;
    uint32_t block[3] = {0, 0, 0};

    if (first) {
        block[0] = (uint32_t)(first % grid->blocks[0]);
        block[1] = (uint32_t)(first / grid->blocks[0] % grid->blocks[1]);
        block[2] = (uint32_t)(first / grid->blocks[0] / grid->blocks[1]);
    }
    for (;;) {
        int fault = fn(grid, block, command->args);

        if (UNLIKELY(fault))
            explain_fault(command->launch->kernel, block);
        if (fault || !--count)
            return fault;
        for (int axis = 0; axis < 3 && ++block[axis] == grid->blocks[axis]; axis++)
            block[axis] = 0;
    }
}

/* On the submitter. Posts helpers while cores are free: more threads than cores would only take
 * turns, and evict each other's caches. While other streams have the cores the submitter works
 * alone, and tries again each time that it claims thread blocks. */
static void recruit(struct cpu_stream *stream)
{
    struct cpu_device *dev = stream->dev;

    while (stream->recruited < stream->wanted && atomic_load(&dev->at_work) < dev->cores) {
        dev->at_work++;
        stream->helping++;
        if (evg_workers_post(&dev->crew, &stream->helpers[stream->recruited++].job, 0))
            stream->helping--;
    }
}

/* Claims runs of thread blocks until none is left, and returns how many blocks this thread ran. The
 * runs start long, since neighbouring blocks often use neighbouring memory, and get shorter so that
 * the threads end together. */
static uint64_t take_shares(struct cpu_stream *stream, bool is_submitter)
{
    uint64_t ran = 0;

    while (!atomic_load_explicit(&stream->fault, memory_order_relaxed)) {
        uint64_t first = atomic_load(&stream->next_block), left = stream->blocks - first;
        uint64_t count =
            clamp_u64(2 * left / (2 * (uint64_t)stream->dev->cores + 1), 1, stream->longest_share);

        if (!left)
            break;
        if (!atomic_compare_exchange_weak(&stream->next_block, &first, first + count))
            continue;
        if (is_submitter && count < left)
            recruit(stream);

        int fault = run_blocks(stream->command, first, count);

        if (fault)
            atomic_store(&stream->fault, fault);
        ran += count;
    }
    return ran;
}

static bool crew_has_work(void *dev)
{
    return atomic_load(&((struct cpu_device *)dev)->crew.due_count);
}

/* On the crew. Launches often follow one another closely, so it then spins for the next. */
static void help(struct job *job)
{
    static _Thread_local struct spinner spinner = {.patience = PATIENCE};
    struct cpu_stream *stream = CONTAINER_OF(job, struct cpu_helper, job)->stream;
    struct cpu_device *dev = stream->dev;

    take_shares(stream, false);
    pthread_mutex_lock(&stream->lock);
    if (--stream->helping == 0)
        pthread_cond_signal(&stream->helped);
    pthread_mutex_unlock(&stream->lock);
    spinner.policy = dev->base.policy;
    evg_spin(&spinner, crew_has_work, dev);
}

static bool is_alone(void *stream)
{
    return !atomic_load(&((struct cpu_stream *)stream)->helping);
}

/* The submitter works too, so a crew that is busy or missing only makes it slower. */
static uint64_t spread(struct cpu_device *dev, struct cpu_stream *stream,
                       const struct be_command *command, uint64_t blocks, uint64_t block_time)
{
    uint32_t absent = 0;

    stream->command = command;
    stream->blocks = blocks;
    stream->longest_share =
        max_u64(1, block_time ? LONGEST_SHARE / block_time : blocks / dev->cores / SHARES_PER_CORE);
    stream->wanted = (uint32_t)min_u64(dev->cores, blocks) - 1;
    stream->recruited = 0;
    atomic_store(&stream->next_block, 0);

    uint64_t ran = take_shares(stream, true);

    for (uint32_t i = 0; i < stream->recruited; i++)
        absent += evg_workers_cancel(&dev->crew, &stream->helpers[i].job);
    stream->helping -= absent;
    evg_spin(&stream->spinner, is_alone, stream);
    pthread_mutex_lock(&stream->lock);
    while (stream->helping)
        pthread_cond_wait(&stream->helped, &stream->lock);
    pthread_mutex_unlock(&stream->lock);
    dev->at_work -= stream->recruited;
    return ran;
}

static int run_grid(struct cpu_device *dev, struct cpu_stream *stream,
                    const struct be_command *command)
{
    struct be_kernel *kernel = command->launch->kernel;
    uint64_t blocks = be_block_count(&command->launch->grid), ran = blocks;

    if (blocks == 1 || dev->cores == 1)
        return run_blocks(command, 0, blocks);

    struct cpu_kernel *cost = kernel->handle;
    uint64_t block_time = atomic_load_explicit(&cost->block_time, memory_order_relaxed);
    uint64_t start = clock_now();
    int fault;

    dev->at_work++;
    if (!block_time || blocks > WORTH_SPREADING / block_time) {
        ran = spread(dev, stream, command, blocks, block_time);
        fault = atomic_load(&stream->fault);
    } else {
        fault = run_blocks(command, 0, blocks);
    }
    dev->at_work--;
    atomic_store_explicit(&cost->block_time, max_u64(1, (clock_now() - start) / max_u64(1, ran)),
                          memory_order_relaxed);
    return fault;
}

/* On a GPU a pointer parameter takes a buffer, or a value that holds an address. The kernel's CPU
 * form tells those apart, so this converts each argument to what its parameter expects. */
__attribute__((noinline)) static int
run_converted(struct cpu_device *dev, struct cpu_stream *stream, const struct be_command *command)
{
    const struct evgpu_param *params = command->launch->kernel->params;
    struct be_command converted = *command;
    void *args[BE_MAX_ARGS];

    for (size_t i = 0; i < command->count; i++) {
        if (be_is_pointer(params[i]) == (command->where[i].slab != NULL))
            args[i] = command->args[i];
        else if (be_is_pointer(params[i]))
            memcpy(&args[i], command->args[i], sizeof args[i]);
        else
            args[i] = &command->args[i];
    }
    converted.args = args;
    return run_grid(dev, stream, &converted);
}

static bool needs_converting(const struct be_command *command)
{
    const struct be_kernel *kernel = command->launch->kernel;

    for (int i = 0; i < kernel->param_count; i++)
        if (be_is_pointer(kernel->params[i]) != (command->where[i].slab != NULL))
            return true;
    return false;
}

int evg_cpu_launch(struct cpu_device *dev, struct be_stream *handle,
                   const struct be_command *command)
{
    struct cpu_stream *stream = (struct cpu_stream *)handle;
    const struct cpu_module *module = command->launch->kernel->module->handle;

    if (module->instance)
        module->runtime.enter(module->instance);

    int fault = UNLIKELY(needs_converting(command)) ? run_converted(dev, stream, command)
                                                    : run_grid(dev, stream, command);

    if (module->instance)
        module->runtime.leave(module->instance);
    return fault;
}

struct be_result evg_cpu_stream_new(struct be_device *base, int priority, struct be_stream **out)
{
    uint32_t helpers = cpu_device_of(base)->cores - 1;
    struct cpu_stream *stream = calloc(1, sizeof *stream + helpers * sizeof stream->helpers[0]);

    (void)priority; /* each stream has a thread to itself */
    if (!stream)
        return (struct be_result){EVGPU_ENOMEM, 0};
    stream->dev = cpu_device_of(base);
    /* If the submitter counted as a spinning thread, it would keep the helper that it waits for
     * from spinning for the next launch. */
    stream->spinner =
        (struct spinner){.policy = base->policy, .uncounted = true, .patience = PATIENCE};
    pthread_mutex_init(&stream->lock, NULL);
    pthread_cond_init(&stream->helped, NULL);
    for (uint32_t i = 0; i < helpers; i++)
        stream->helpers[i] = (struct cpu_helper){.job.run = help, .stream = stream};
    *out = (struct be_stream *)stream;
    return BE_OK;
}

void evg_cpu_stream_free(struct be_device *base, struct be_stream *handle)
{
    struct cpu_stream *stream = (struct cpu_stream *)handle;

    (void)base;
    pthread_cond_destroy(&stream->helped);
    pthread_mutex_destroy(&stream->lock);
    free(stream);
}
