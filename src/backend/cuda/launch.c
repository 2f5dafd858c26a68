/* Queues a launch, with attributes for its cluster and its flags. Runs on the thread that feeds the
 * stream, or that builds a graph. */
#include "backend/cuda/launch.h"

#include "backend/cuda/params.h"

#define MAX_ATTRIBUTES 2
#define PORTABLE_CLUSTER 8 /* thread blocks; a kernel has to opt in to more */

/* Fills in the attributes that a graph's kernel node takes too, and returns how many there are. */
static unsigned shape_attributes(const struct evgpu_grid *grid,
                                 CUlaunchAttribute attributes[MAX_ATTRIBUTES])
{
    unsigned count = 0;

    if (grid->cluster[0])
        attributes[count++] = (CUlaunchAttribute){
            .id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
            .value.clusterDim = {grid->cluster[0], grid->cluster[1], grid->cluster[2]}};
    if (grid->flags & EVGPU_LAUNCH_COOPERATIVE)
        attributes[count++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    return count;
}

static CUresult allow_cluster(const struct be_launch *launch)
{
    const uint32_t *cluster = launch->grid.cluster;

    if ((uint64_t)cluster[0] * cluster[1] * cluster[2] <= PORTABLE_CLUSTER)
        return CUDA_SUCCESS;
    return evg_cu.function_set_attribute(launch->kernel->handle,
                                         CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
}

/* Whether to use programmatic dependent launch. It is used only directly behind another launch: a
 * kernel is written to wait for earlier kernels, but a copy or a fill may be a kernel of the
 * driver's, and one that started early behind that could read memory before it was cleared. Nothing
 * documents what an early start means for a cooperative launch. */
static bool starts_early(const struct be_launch *launch, bool behind_launch)
{
    return launch->grid.flags == EVGPU_LAUNCH_EARLY && launch->kernel->may_start_early &&
           behind_launch;
}

CUresult evg_cuda_launch(CUstream stream, const struct be_command *command, bool behind_launch)
{
    const struct be_launch *launch = command->launch;
    const struct evgpu_grid *grid = &launch->grid;
    void *params[BE_MAX_ARGS];
    CUlaunchAttribute attributes[MAX_ATTRIBUTES];
    unsigned count = shape_attributes(grid, attributes);

    if (starts_early(launch, behind_launch))
        attributes[count++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                .value.programmaticStreamSerializationAllowed = 1};
    if (!count)
        return evg_cu.launch(launch->kernel->handle, grid->blocks[0], grid->blocks[1],
                             grid->blocks[2], grid->threads[0], grid->threads[1], grid->threads[2],
                             grid->shared_bytes, stream, cuda_params(command, params), NULL);

    const CUlaunchConfig config = {.gridDimX = grid->blocks[0],
                                   .gridDimY = grid->blocks[1],
                                   .gridDimZ = grid->blocks[2],
                                   .blockDimX = grid->threads[0],
                                   .blockDimY = grid->threads[1],
                                   .blockDimZ = grid->threads[2],
                                   .sharedMemBytes = grid->shared_bytes,
                                   .hStream = stream,
                                   .attrs = attributes,
                                   .numAttrs = count};
    CUresult code = allow_cluster(launch);

    return code ? code
                : evg_cu.launch_with(&config, launch->kernel->handle, cuda_params(command, params),
                                     NULL);
}

CUresult evg_cuda_set_attributes(CUgraphNode node, const struct be_launch *launch)
{
    CUlaunchAttribute attributes[MAX_ATTRIBUTES];
    unsigned count = shape_attributes(&launch->grid, attributes);
    CUresult code = allow_cluster(launch);

    for (unsigned i = 0; i < count && !code; i++)
        code = evg_cu.graph_set_attribute(node, attributes[i].id, &attributes[i].value);
    return code;
}
