/* evgpu_launch(): a kernel, on a stream. */
#include "object/module.h"
#include "steps/args.h"

#include <string.h>

_Static_assert(sizeof(struct evgpu_chain) + sizeof(struct step) + sizeof(struct be_launch) +
                       sizeof(struct access) + sizeof(struct use) + sizeof(void *) +
                       sizeof(struct be_arg) <=
                   CELL_SIZE,
               "a launch on one buffer takes one cell");

static const char *kernel_name(const struct step *step)
{
    return step->task.command.launch->kernel->name;
}

static void count_launch(const struct step *step, struct evgpu_device_stats *stats)
{
    stats->launches += step->place == ON_STREAM;
}

static void drop(struct step *step)
{
    module_unref(module_of(step->task.command.launch->kernel));
}

static const struct step_type launch_type = {
    .name = "launch", .subject = kernel_name, .count = count_launch, .drop = drop};

static uint32_t at_least_1(uint32_t size)
{
    return size + !size;
}

/* Whether the grid sets a cluster, a flag or a reserved field, which most launches do not. */
static inline bool has_options(const volatile struct evgpu_grid *grid)
{
    return grid->cluster[0] | grid->cluster[1] | grid->cluster[2] | grid->flags | grid->reserved[0];
}

static bool check_options(const struct step_title *title, const struct evgpu_grid *grid)
{
    const struct be_device *be = title->chain->dev->be;

    if (grid->reserved[0])
        return evg_mistake(title, EVGPU_EINVAL, "the grid sets a reserved field");
    if (grid->flags & ~(uint32_t)(EVGPU_LAUNCH_COOPERATIVE | EVGPU_LAUNCH_EARLY))
        return evg_mistake(title, EVGPU_EINVAL,
                           "the grid has unknown flags, 0x%x; use EVGPU_LAUNCH_*", grid->flags);
    if (grid->flags & EVGPU_LAUNCH_COOPERATIVE && !be->has_cooperative_launch)
        return evg_mistake(title, EVGPU_ENOTSUP, "%s has no cooperative launches", be->name);
    if (!(grid->cluster[0] | grid->cluster[1] | grid->cluster[2]))
        return true;
    if (!be->has_clusters)
        return evg_mistake(title, EVGPU_ENOTSUP, "%s has no clusters", be->name);
    for (int axis = 0; axis < 3; axis++) {
        uint32_t cluster = axis ? at_least_1(grid->cluster[axis]) : grid->cluster[0];
        uint32_t blocks = axis ? at_least_1(grid->blocks[axis]) : grid->blocks[0];

        if (!cluster || blocks % cluster)
            return evg_mistake(title, EVGPU_EINVAL,
                               "a cluster of %u in %c does not divide the grid's %u blocks there",
                               cluster, 'x' + axis, blocks);
    }
    return true;
}

static ALWAYS_INLINE bool check_grid(const struct step_title *title, const struct be_kernel *kernel,
                                     const struct evgpu_grid *grid)
{
    const struct be_device *be = title->chain->dev->be;
    uint64_t threads =
        min_u64((uint64_t)grid->threads[0] * at_least_1(grid->threads[1]), UINT32_MAX) *
        at_least_1(grid->threads[2]);

    if (UNLIKELY(has_options(grid)) && !check_options(title, grid))
        return false;
    if (!threads && grid->blocks[0]) /* both may be 0, if they come from a count of 0 */
        return evg_mistake(title, EVGPU_EINVAL, "0 threads per block");
    if (threads > kernel->max_threads)
        return evg_mistake(title, EVGPU_EINVAL, "%llu threads per block; %s allows %u",
                           (unsigned long long)threads, be->name, kernel->max_threads);
#pragma GCC unroll 3
    for (int axis = 0; axis < 3; axis++) {
        if (grid->threads[axis] > be->max_threads[axis])
            return evg_mistake(title, EVGPU_EINVAL, "%u threads in %c; %s allows %u",
                               grid->threads[axis], 'x' + axis, be->name, be->max_threads[axis]);
        if (grid->blocks[axis] > be->max_blocks[axis])
            return evg_mistake(title, EVGPU_EINVAL, "%u blocks in %c; %s allows %u",
                               grid->blocks[axis], 'x' + axis, be->name, be->max_blocks[axis]);
    }
    if (grid->shared_bytes > kernel->max_shared_bytes)
        return evg_mistake(title, EVGPU_EINVAL,
                           "%u shared bytes; %s allows %u, unless max_shared_bytes asks for more",
                           grid->shared_bytes, be->name, kernel->max_shared_bytes);
    return true;
}

/* Field by field, and volatile to keep it so: a wide load of fields that the caller has just stored
 * one by one would defeat store forwarding. */
static void copy_grid(struct evgpu_grid *to, const volatile struct evgpu_grid *from)
{
    memset(to->cluster, 0, sizeof to->cluster);
    to->reserved[0] = 0;
    to->flags = from->flags;
    to->shared_bytes = from->shared_bytes;
#pragma GCC unroll 3
    for (int axis = 0; axis < 3; axis++) {
        to->blocks[axis] = at_least_1(from->blocks[axis]);
        to->threads[axis] = at_least_1(from->threads[axis]);
    }
    if (UNLIKELY(from->cluster[0]))
        for (int axis = 0; axis < 3; axis++)
            to->cluster[axis] = at_least_1(from->cluster[axis]);
}

static bool check_params(const struct step_title *title, const struct be_kernel *kernel,
                         const struct evgpu_arg *args, size_t count, size_t passed)
{
    if (passed != (size_t)kernel->param_count)
        return evg_mistake(title, EVGPU_EINVAL, "%zu arguments; the kernel takes %d", passed,
                           kernel->param_count);
    for (size_t i = 0, position = 0; i < count; i++) {
        if (args[i].kind & EVGPU_ARG_HIDDEN)
            continue;

        bool is_value = args[i].kind == EVGPU_ARG_VALUE;
        size_t size = is_value ? args[i].size : sizeof(void *);
        struct evgpu_param wanted = kernel->params[position++];

        if (wanted.size && wanted.size != size)
            return evg_mistake(title, EVGPU_EINVAL,
                               "argument %zu has a size of %zu bytes; the kernel takes %u", i, size,
                               wanted.size);
        if (!is_value && wanted.kind & EVGPU_PARAM_FLOAT)
            return evg_mistake(title, EVGPU_EINVAL,
                               "argument %zu is a buffer; the kernel takes a double there", i);
        if (!is_value && wanted.kind & EVGPU_ARG_WRITE && args[i].buf->flags & EVGPU_BUF_READONLY)
            return evg_mistake(title, EVGPU_EINVAL,
                               "argument %zu is a frozen or read-only buffer, and the kernel's "
                               "pointer is not const",
                               i);
    }
    return true;
}

static void note_mutable_pointers(struct step *step, const struct evgpu_param *params)
{
    for (uint32_t i = 0; i < step->task.access_count; i++) {
        uint16_t position = uses_of(step)[i].position;

        if (position != NOT_PASSED && params[position].kind & EVGPU_ARG_WRITE)
            step->task.accesses[i].flags |= ACCESS_MUTABLE;
    }
}

static ALWAYS_INLINE void ask_backend(const struct step *step)
{
    const struct be_device *be = step->dev->be;
    struct evgpu_chain *chain = chain_of(step);
    struct why cause;

    chain->mistake = be->backend->check ? be->backend->check(be, &step->task.command, &cause) : 0;
    if (UNLIKELY(chain->mistake))
        evg_step_explain(step, cause.text);
}

void evgpu_launch(struct evgpu_chain *chain, struct evgpu_kernel *handle,
                  const struct evgpu_grid *grid, const struct evgpu_arg *args, size_t count)
{
    struct be_kernel *kernel = (struct be_kernel *)handle;
    struct step_title title = {chain, launch_type.name, NULL};
    struct step_shape sizes;

    if (!can_add(&title))
        return;
    title.kernel = kernel ? kernel->name : NULL;
    if (UNLIKELY(!kernel) && *chain->dev->gpu->missing_kernel) {
        evg_mistake(&title, EVGPU_EINVAL,
                    "the kernel is NULL; the last that was not found is \"%s\"",
                    chain->dev->gpu->missing_kernel);
        return;
    }
    if (UNLIKELY(!kernel || !grid || module_of(kernel)->dev != chain->dev)) {
        evg_mistake(&title, EVGPU_EINVAL, "%s",
                    !kernel ? "the kernel is NULL"
                    : !grid ? "the grid is NULL"
                    : module_of(kernel)->dev->gpu != chain->dev->gpu
                        ? "the kernel was loaded on another handle's device"
                        : "the kernel was loaded on another device");
        return;
    }
    sizes.args = sizes.uses = sizes.values = 0;
    if (!check_grid(&title, kernel, grid) ||
        (count && !evg_check_args(&title, args, count, FOR_KERNEL, &sizes)) ||
        (kernel->param_count >= 0 && !check_params(&title, kernel, args, count, sizes.args)))
        return;

    /* No call takes the address of this second struct, so the compiler folds its constants. */
    struct step_shape shape = {.place = grid->blocks[0] ? ON_STREAM : NOWHERE,
                               .command = BE_LAUNCH,
                               .type = &launch_type,
                               .args = sizes.args,
                               .uses = sizes.uses,
                               .extra = sizeof(struct be_launch),
                               .values = sizes.values};
    struct step *step = step_add(chain, &shape);

    if (UNLIKELY(!step))
        return;
    step->task.command.launch->kernel = kernel;
    copy_grid(&step->task.command.launch->grid, grid);
    step_set_work(step, (uintptr_t)kernel, be_block_count(&step->task.command.launch->grid));
    module_of(kernel)->refs++;
    if (chain->extras)
        evg_step_choose_stream(step);
    if (count)
        evg_step_take_args(step, args, count, FOR_KERNEL);
    if (kernel->has_signature)
        note_mutable_pointers(step, kernel->params);
    ask_backend(step);
}
