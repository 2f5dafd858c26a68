/* The attributes of launches and of graphs' kernel nodes: clusters, cooperative and early launches.
 * They are checked and counted. The blocks still run in turn, and no kernel does start early. */
#include <string.h>

#include "driver.h"

/* The device has one multiprocessor. */
enum { PORTABLE_CLUSTER = 8, MAX_CLUSTER = 16, RESIDENT_BLOCKS = 32, RESIDENT_THREADS = 2048 };

static uint64_t product(const uint32_t sizes[3])
{
    return (uint64_t)sizes[0] * sizes[1] * sizes[2];
}

static CUresult take(struct evgpu_grid *grid, CUlaunchAttributeID id,
                     const CUlaunchAttributeValue *value)
{
    switch (id) {
    case CU_LAUNCH_ATTRIBUTE_IGNORE:
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
        grid->flags &= ~(uint32_t)EVGPU_LAUNCH_COOPERATIVE;
        grid->flags |= value->cooperative ? EVGPU_LAUNCH_COOPERATIVE : 0;
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
        grid->flags &= ~(uint32_t)EVGPU_LAUNCH_EARLY;
        grid->flags |= value->programmaticStreamSerializationAllowed ? EVGPU_LAUNCH_EARLY : 0;
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
        grid->cluster[0] = value->clusterDim.x;
        grid->cluster[1] = value->clusterDim.y;
        grid->cluster[2] = value->clusterDim.z;
        return grid->cluster[0] && grid->cluster[1] && grid->cluster[2]
                   ? CUDA_SUCCESS
                   : CUDA_ERROR_INVALID_CLUSTER_SIZE;
    default:
        undefined("launch attribute %d is not modelled", (int)id);
    }
}

static CUresult check_cluster(CUfunction function, struct evgpu_grid *grid)
{
    const uint32_t *required = function->required_cluster;

    if (!grid->cluster[0])
        memcpy(grid->cluster, required, sizeof grid->cluster);
    if (!grid->cluster[0])
        return CUDA_SUCCESS;
    if (options.capability < 90)
        return CUDA_ERROR_NOT_SUPPORTED;
    for (size_t i = 0; i < 3; i++)
        if (grid->blocks[i] % grid->cluster[i] || (required[i] && required[i] != grid->cluster[i]))
            return CUDA_ERROR_INVALID_CLUSTER_SIZE;
    if (product(grid->cluster) > (function->big_clusters ? MAX_CLUSTER : PORTABLE_CLUSTER) ||
        (function->max_cluster && product(grid->cluster) > function->max_cluster))
        return CUDA_ERROR_INVALID_CLUSTER_SIZE;
    return CUDA_SUCCESS;
}

static CUresult check_cooperation(const struct evgpu_grid *grid)
{
    uint64_t blocks = product(grid->blocks), threads = (product(grid->threads) + 31) / 32 * 32;

    if (!(grid->flags & EVGPU_LAUNCH_COOPERATIVE))
        return CUDA_SUCCESS;
    if (!options.cooperative)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (blocks > RESIDENT_BLOCKS || blocks * threads > RESIDENT_THREADS ||
        blocks * grid->shared_bytes > SHARED_OPT_IN)
        return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    return CUDA_SUCCESS;
}

static CUresult check(CUfunction function, struct evgpu_grid *grid)
{
    CUresult status = check_cluster(function, grid);

    return status ? status : check_cooperation(grid);
}

/* cuda.h says only that it may overlap "the previous kernel in the stream". */
static void check_early(const struct evgpu_grid *grid, CUstream stream)
{
    if (options.capability < 90 || grid->flags & EVGPU_LAUNCH_COOPERATIVE)
        undefined(
            "an early launch that is cooperative, or before capability 90, is not documented");
    if (stream->behind_copy)
        undefined("missing wait: a kernel may start early behind a copy or a fill, which a driver "
                  "may run as a kernel");
}

CUresult attributes_apply(struct op *kernel, CUstream stream, const CUlaunchAttribute *attributes,
                          unsigned count)
{
    struct evgpu_grid *grid = &kernel->kernel.launch.grid;
    CUresult status = CUDA_SUCCESS;

    for (unsigned i = 0; i < count && !status; i++)
        status = take(grid, attributes[i].id, &attributes[i].value);
    if (!status)
        status = check(kernel->kernel.function, grid);
    if (!status && kernel->kernel.function->needs_cluster && !grid->cluster[0])
        status = CUDA_ERROR_INVALID_CLUSTER_SIZE;
    if (!status && grid->flags & EVGPU_LAUNCH_EARLY)
        check_early(grid, stream);
    return status;
}

/* An executable graph shares its nodes, so this is modelled only before there is one. */
CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id,
                                       const CUkernelNodeAttrValue *value)
{
    struct op *kernel = (struct op *)node;
    struct evgpu_grid grid;

    CALL(cuGraphKernelNodeSetAttribute);
    if (!kernel || kernel->kind != OP_KERNEL || !value ||
        id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) /* "Valid for launches" */
        return CUDA_ERROR_INVALID_VALUE;
    function_check(kernel->kernel.function);
    grid = kernel->kernel.launch.grid;
    status = take(&grid, id, value);
    if (!status)
        status = check(kernel->kernel.function, &grid);
    if (!status)
        kernel->kernel.launch.grid = grid;
    return status;
}

void attributes_count_run(const struct op *kernel)
{
    const struct evgpu_grid *grid = &kernel->kernel.launch.grid;

    if (grid->cluster[0])
        counts[COUNT_clusters_run] += product(grid->blocks) / product(grid->cluster);
    counts[COUNT_cooperative_run] += (grid->flags & EVGPU_LAUNCH_COOPERATIVE) != 0;
    counts[COUNT_early_run] += (grid->flags & EVGPU_LAUNCH_EARLY) != 0;
}
