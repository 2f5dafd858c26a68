/* The stand-in driver's checks of launch attributes. */
#include <stdio.h>

#include "mistakes.h"

#define CLUSTER(...) \
    ((CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {__VA_ARGS__}})

static const CUlaunchAttribute nothing = {.id = CU_LAUNCH_ATTRIBUTE_IGNORE};
static const CUlaunchAttribute cooperative = {CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
                                              .value.cooperative = 1};
static const CUlaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                        .value.programmaticStreamSerializationAllowed = 1};
static CUfunction function;

static void load_for_hopper(const char *directives)
{
    char ptx[256];
    CUmodule module;

    standin()->set("capability=90");
    snprintf(ptx, sizeof ptx, ".version 8.0\n.target sm_90\n.entry test_empty() %s { ret; }",
             directives);
    cu(cuModuleLoadData(&module, ptx));
    cu(cuModuleGetFunction(&function, module, "test_empty"));
}

static CUresult launch(unsigned blocks, unsigned threads, CUlaunchAttribute attribute)
{
    return cuLaunchKernelEx(&(CUlaunchConfig){blocks, 1, 1, threads, 1, 1, 0, one, &attribute, 1},
                            function, NULL, NULL);
}

ALLOWS(only_clusters_that_divide_the_grid_and_fit_the_gpu)
{
    load_for_hopper("");
    cu(launch(16, 1, CLUSTER(8, 1, 1)));
    cu_gives(launch(12, 1, CLUSTER(8, 1, 1)), CUDA_ERROR_INVALID_CLUSTER_SIZE);
    cu_gives(launch(16, 1, CLUSTER(8, 0, 0)), CUDA_ERROR_INVALID_CLUSTER_SIZE);
    cu_gives(launch(16, 1, CLUSTER(16, 1, 1)), CUDA_ERROR_INVALID_CLUSTER_SIZE);
    cu(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    cu(launch(16, 1, CLUSTER(16, 1, 1)));
    standin()->set("capability=89");
    cu_gives(launch(16, 1, CLUSTER(1, 1, 1)), CUDA_ERROR_NOT_SUPPORTED);
}

ALLOWS(only_the_shapes_that_a_kernel_was_compiled_for)
{
    load_for_hopper(".reqntid 128 .reqnctapercluster 2");
    cu(launch(4, 128, nothing));
    cu_gives(launch(4, 64, nothing), CUDA_ERROR_INVALID_VALUE);
    cu_gives(launch(3, 128, nothing), CUDA_ERROR_INVALID_CLUSTER_SIZE);
    cu_gives(launch(4, 128, CLUSTER(4, 1, 1)), CUDA_ERROR_INVALID_CLUSTER_SIZE);
    load_for_hopper(".explicitcluster .maxclusterrank 2");
    cu(launch(4, 1, CLUSTER(2, 1, 1)));
    cu_gives(launch(4, 1, CLUSTER(4, 1, 1)), CUDA_ERROR_INVALID_CLUSTER_SIZE);
    cu_gives(launch(4, 1, nothing), CUDA_ERROR_INVALID_CLUSTER_SIZE);
}

ALLOWS(only_cooperative_launches_whose_blocks_all_fit)
{
    load_for_hopper("");
    cu(launch(2, 1024, cooperative));
    cu_gives(launch(3, 1024, cooperative), CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    standin()->set("cooperative=0");
    cu_gives(launch(1, 1, cooperative), CUDA_ERROR_NOT_SUPPORTED);
}

ALLOWS(no_early_attribute_on_a_node)
{
    CUlaunchAttribute pair = CLUSTER(2, 1, 1);
    CUgraphNode node;
    CUgraph graph;

    load_for_hopper("");
    cu(cuGraphCreate(&graph, 0));
    cu(cuGraphAddKernelNode(&node, graph, NULL, 0,
                            &(CUDA_KERNEL_NODE_PARAMS){function, 3, 1, 1, 1, 1, .blockDimZ = 1}));
    cu(cuGraphKernelNodeSetAttribute(node, cooperative.id, &cooperative.value));
    cu_gives(cuGraphKernelNodeSetAttribute(node, early.id, &early.value), CUDA_ERROR_INVALID_VALUE);
    cu_gives(cuGraphKernelNodeSetAttribute(node, pair.id, &pair.value),
             CUDA_ERROR_INVALID_CLUSTER_SIZE);
}

CATCHES(an_early_launch_behind_a_fill, "behind a copy or a fill")
{
    load_for_hopper("");
    cu(cuMemsetD8Async(memory, 0, SIZE, one));
    cu(cuEventRecord(event, one));
    launch(1, 1, early);
}

CATCHES(an_early_launch_before_hopper, "not documented")
{
    load_for_hopper("");
    standin()->set("capability=89");
    launch(1, 1, early);
}
