/* The stand-in driver itself: graphs. */
#include "mistakes.h"

static CUgraph graph;
static CUgraphNode last;
static CUgraphExec exec;

static CUresult add_kernel(CUfunction function, void **args, size_t after_count)
{
    const CUDA_KERNEL_NODE_PARAMS params = {function, 1, 1, 1, 1, 1, 1, .kernelParams = args};

    return cuGraphAddKernelNode(&last, graph, &last, after_count, &params);
}

/* Fills the first word of memory with 1 in each half, adds 5, and copies that to the third word. */
static void build(void)
{
    const CUDA_MEMSET_NODE_PARAMS fill = {
        .dst = memory, .value = 1, .elementSize = 2, .width = 2, .height = 1};
    const CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                .srcDevice = memory,
                                .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                .dstDevice = memory + 8,
                                .WidthInBytes = 4,
                                .Height = 1,
                                .Depth = 1};
    uint32_t words = 1, value = 5;
    struct gate *gate = NULL;
    CUcontext context;

    cu(cuCtxGetCurrent(&context));
    cu(cuGraphCreate(&graph, 0));
    cu(cuGraphAddMemsetNode(&last, graph, NULL, 0, &fill, context));
    cu(add_kernel(raw_function("test_add"), (void *[]){&memory, &memory, &words, &value, &gate},
                  1));
    *(volatile uint32_t *)&value = 6; /* the node has its own copy */
    cu(cuGraphAddMemcpyNode(&last, graph, &last, 1, &copy, context));
    cu(cuGraphInstantiate(&exec, graph, 0));
}

ALLOWS(a_graph_to_run_as_it_was_built_after_it_is_destroyed)
{
    const uint32_t *words = standin()->peek(memory);

    build();
    cu(add_kernel(raw_function("test_empty"), NULL, 1));
    cu(cuGraphDestroy(graph));
    cu(cuGraphUpload(exec, one));
    cu(cuGraphLaunch(exec, one));
    cu(cuGraphExecDestroy(exec));
    must(words[0] == 0xa5a5a5a5 && standin()->count("graphs") == 0);
    run_all();
    must(words[2] == 0x10006);
    must(standin()->count("kernels_run") == 1 && standin()->count("cold_graphs") == 0);
}

ALLOWS(launches_of_one_graph_in_two_streams_which_take_turns)
{
    build();
    cu(cuGraphLaunch(exec, one));
    cu(cuGraphLaunch(exec, two));
    standin()->set("pause=none");
    cu(cuStreamSynchronize(two));
    cu(cuStreamQuery(one));
    must(standin()->count("kernels_run") == 2 && standin()->count("cold_graphs") == 1);
}

CATCHES(a_launch_that_is_not_ordered_behind_its_upload, "may be uploading it")
{
    build();
    cu(cuGraphUpload(exec, two));
    cuGraphLaunch(exec, one);
}

ALLOWS(a_launch_behind_an_upload_that_was_seen_to_end_or_is_waited_for)
{
    build();
    cu(cuGraphUpload(exec, two));
    cu(cuStreamQuery(two));
    cu(cuGraphLaunch(exec, one));
    cu(cuGraphUpload(exec, two));
    cu(cuEventRecord(event, two));
    cu(cuStreamWaitEvent(one, event, 0));
    cu(cuGraphLaunch(exec, one));
    run_all();
    must(standin()->count("kernels_run") == 2);
}

CATCHES(two_executables_that_write_the_same_memory, "missing wait")
{
    build();
    cu(cuGraphLaunch(exec, one));
    cu(cuGraphInstantiate(&exec, graph, 0));
    cuGraphLaunch(exec, two);
}

CATCHES(a_node_that_does_not_depend_on_the_last, "straight line")
{
    build();
    add_kernel(raw_function("test_empty"), NULL, 0);
}

CATCHES(a_graph_launched_after_its_memory_was_freed, "memory that was freed")
{
    build();
    cu(cuMemFree(memory));
    cuGraphLaunch(exec, one);
}

CATCHES(memory_freed_under_a_graph, "early free")
{
    build();
    cu(cuGraphLaunch(exec, one));
    cuMemFree(memory);
}

static CUmodule build_with_own_module(void)
{
    CUmodule module;
    CUfunction empty;

    build();
    cu(cuModuleLoadData(&module, test_module_desc()->cuda_image));
    cu(cuModuleGetFunction(&empty, module, "test_empty"));
    cu(add_kernel(empty, NULL, 1));
    cu(cuGraphInstantiate(&exec, graph, 0));
    return module;
}

CATCHES(a_graph_launched_after_its_module_was_unloaded, "module that was unloaded")
{
    cu(cuModuleUnload(build_with_own_module()));
    cuGraphLaunch(exec, one);
}

CATCHES(a_module_unloaded_under_a_graph, "early free")
{
    CUmodule module = build_with_own_module();

    cu(cuGraphLaunch(exec, one));
    cuModuleUnload(module);
}

CATCHES(a_destroyed_executable_graph, "destroyed")
{
    build();
    cu(cuGraphExecDestroy(exec));
    cuGraphLaunch(exec, one);
}

CHILD_TEST(catches, empty_nodes, 0, "")
{
    const CUDA_MEMSET_NODE_PARAMS fill = {.dst = memory, .elementSize = 1, .height = 1};
    const CUDA_KERNEL_NODE_PARAMS kernel = {.func = raw_function("test_empty")};
    CUcontext context;

    cu(cuCtxGetCurrent(&context));
    cu(cuGraphCreate(&graph, 0));
    cu_gives(cuGraphAddMemsetNode(&last, graph, NULL, 0, &fill, context), CUDA_ERROR_INVALID_VALUE);
    cu_gives(cuGraphAddMemcpyNode(&last, graph, NULL, 0, &(CUDA_MEMCPY3D){0}, context),
             CUDA_ERROR_INVALID_VALUE);
    cu_gives(cuGraphAddKernelNode(&last, graph, NULL, 0, &kernel), CUDA_ERROR_INVALID_VALUE);
}
