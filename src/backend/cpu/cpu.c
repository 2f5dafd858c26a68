/* The CPU back end's table, its memory, and its copies and fills. It is synchronous: run does the
 * work itself, on the stream's submitter. */
#include "backend/cpu/launch.h"
#include "backend/cpu/module.h"
#include "base/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Slabs from this size on ask for huge pages, which spare kernels that read big arrays many TLB
 * misses. A smaller one would be mostly resident after its first use. */
#define MIN_HUGE_SLAB (8 * MIB)

static const struct be_result no_memory = {EVGPU_ENOMEM, 0};

static int cpu_count(struct why *why)
{
    (void)why;
    return 1;
}

static int cpu_open(uint32_t index, struct be_device **out, bool *absent, struct why *why)
{
    struct cpu_device *dev = malloc(sizeof *dev);

    (void)index;
    *absent = false;
    if (!dev)
        return evg_fail(why, EVGPU_ENOMEM, "no memory for the CPU device");
    dev->cores = evg_usable_cores();
    atomic_init(&dev->at_work, 0);
    dev->base = (struct be_device){
        .name = "cpu",
        .memory = evg_machine_memory() / 2,
        .alignment = 256,
        .compute_streams = (uint32_t)clamp_u64(dev->cores, 2, 8),
        .max_entries = UINT32_MAX,
        .max_small_copy = PACED_SIZE,
        .wake_time = 30 * MICROSECOND,
        .max_blocks = {INT32_MAX, UINT16_MAX, UINT16_MAX},
        .max_threads = {CPU_MAX_THREADS, CPU_MAX_THREADS, 64},
        .host_memory = true,
        .reaches_pinned = true,
        .integrated = true,
        .numa_node = -1,
        .max_value_bytes = BE_MAX_VALUE_BYTES,
        .max_spans = MAX_BATCH_SPANS,
        .max_pitch = SIZE_MAX,
    };
    (void)snprintf(dev->base.model, sizeof dev->base.model, "CPU, %u core%s", dev->cores,
                   dev->cores == 1 ? "" : "s");
    pthread_mutex_init(&dev->fault_lock, NULL);
    evg_workers_init(&dev->crew, "evgpu-crew", dev->cores - 1);
    *out = &dev->base;
    return 0;
}

static void cpu_close(struct be_device *base)
{
    struct cpu_device *dev = cpu_device_of(base);

    evg_workers_stop(&dev->crew);
    pthread_mutex_destroy(&dev->fault_lock);
    free(dev);
}

static const char *cpu_code_name(int code)
{
    (void)code;
    return "a kernel returned a fault";
}

static struct be_result cpu_slab_new(struct be_device *base, struct be_slab *slab)
{
    (void)base;
    if (slab->host)
        return BE_OK;

    void *memory =
        mmap(NULL, slab->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return no_memory;
    if (slab->size >= MIN_HUGE_SLAB)
        (void)madvise(memory, slab->size, MADV_HUGEPAGE);
    slab->address = memory;
    return BE_OK;
}

static void cpu_slab_free(struct be_device *base, struct be_slab *slab)
{
    (void)base;
    if (!slab->host)
        munmap(slab->address, slab->size);
}

static int cpu_check(const struct be_device *base, const struct be_command *command,
                     struct why *why)
{
    (void)base;
    if (command->launch->kernel->cpu)
        return 0;

    const struct cpu_kernel *own = command->launch->kernel->handle;

    return evg_fail(why, EVGPU_ENOTSUP, "the kernel has no CPU form%s%s", own->no_form ? ": " : "",
                    own->no_form ? own->no_form : "");
}

/* Two wrapped buffers may overlap, hence memmove(). */
static void copy(const struct be_command *command, struct evgpu_span span)
{
    const struct be_arg *from = &command->where[1];
    char *target = (char *)command->args[0] + span.dst_offset;

    if (from->slab->segments)
        evg_segments_read(from->slab->segments, from->offset + span.src_offset, target, span.size);
    else
        memmove(target, (const char *)command->args[1] + span.src_offset, span.size);
}

static struct be_result cpu_run(struct be_device *base, struct be_stream *stream,
                                const struct be_command *command)
{
    if (command->kind == BE_LAUNCH) {
        int fault = evg_cpu_launch(cpu_device_of(base), stream, command);

        return (struct be_result){fault ? EVGPU_ELOST : 0, fault};
    }
    if (command->kind == BE_NATIVE) {
        evg_forget_reason();
        return be_status(command->native->cpu(command->args, command->native->arg));
    }
    if (command->kind == BE_COPY)
        copy(command, be_whole_span(command));
    else if (command->kind == BE_SPANS)
        for (size_t i = 0; i < command->spans->count; i++)
            copy(command, be_span_at(command->spans, i));
    else if (command->kind == BE_FILL)
        memset(command->args[0], command->byte, command->where[0].size);
    return BE_OK;
}

const struct backend evg_backend_cpu = {
    .name = "cpu",
    .by_default = true,
    .has_addresses = true,
    .count = cpu_count,
    .open = cpu_open,
    .close = cpu_close,
    .code_name = cpu_code_name,
    .stream_new = evg_cpu_stream_new,
    .stream_free = evg_cpu_stream_free,
    .slab_new = cpu_slab_new,
    .slab_free = cpu_slab_free,
    .module_load = evg_cpu_module_load,
    .module_free = evg_cpu_module_free,
    .check = cpu_check,
    .run = cpu_run,
};
