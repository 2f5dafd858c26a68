/* The stand-in driver itself: each of its modes and controls does what standin.h says. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "modes.h"

enum { SIZE = 4096 };

static CUresult wait_for(void *event)
{
    return cuEventSynchronize(event);
}

static CUresult launch_open_gate(void *stream)
{
    return raw_gate(stream, NULL);
}

static uint32_t first_word(CUdeviceptr address)
{
    return *(uint32_t *)standin()->peek(address);
}

MODE(the_device_says_what_it_is, "")
{
    char name[64];

    cu(cuDeviceGetName(name, sizeof name, 0));
    mentions(name, "stand-in");
}

MODE(the_bus_id_is_in_capitals_and_every_code_has_a_name, "")
{
    const char *name;
    char id[13];

    cu(cuDeviceGetPCIBusId(id, sizeof id, 0));
    cr_assert_str_eq(id, "0000:E0:00.0");
    cu_gives(cuDeviceGetPCIBusId(id, sizeof id - 1, 0), CUDA_ERROR_INVALID_VALUE);
    cu(cuGetErrorName(CUDA_ERROR_MISALIGNED_ADDRESS, &name));
    cr_assert_str_eq(name, "CUDA_ERROR_MISALIGNED_ADDRESS");
    cu_gives(cuGetErrorName((CUresult)998, &name), CUDA_ERROR_INVALID_VALUE);
    cr_assert_null(name);
}

static CUresult load_with_params(const char *ptx_version, int bytes)
{
    CUmodule module;
    CUresult result;
    char ptx[200];

    snprintf(ptx, sizeof ptx, ".version %s\n.target sm_75\n.entry k(.param .align 4 .b8 a[%d]) {}",
             ptx_version, bytes);
    result = cuModuleLoadData(&module, ptx);
    return result ? result : cuModuleUnload(module);
}

MODE(large_parameters_need_a_new_driver_gpu_and_image, "version=12010")
{
    cu(load_with_params("8.1", 32764));
    cu_gives(load_with_params("8.1", 32768), CUDA_ERROR_INVALID_PTX);
    cu_gives(load_with_params("8.0", 4100), CUDA_ERROR_INVALID_PTX);
    driver_set("capability=61");
    cu_gives(load_with_params("8.1", 4100), CUDA_ERROR_INVALID_PTX);
    driver_set("capability=70,version=12000");
    cu_gives(load_with_params("8.1", 4100), CUDA_ERROR_INVALID_PTX);
    cu(load_with_params("8.0", 4096));
}

MODE(a_gate_holds_only_its_own_stream, "")
{
    CUstream gated = raw_stream(), other = raw_stream();
    CUdeviceptr memory = raw_device(SIZE);
    uint32_t *host = raw_pinned(SIZE);
    struct gate *gate = gate_new();

    cu(raw_gate(gated, gate));
    cu(raw_set(other, memory, SIZE, 5, NULL));
    cu(raw_add(other, memory, memory, SIZE, 2));
    cu(cuMemcpyDtoHAsync(host, memory, SIZE, other));
    cu(cuStreamSynchronize(other));
    cr_assert_eq(host[SIZE / 4 - 1], 7);
    cu_gives(cuStreamQuery(gated), CUDA_ERROR_NOT_READY);
}

MODE(one_hardware_queue_holds_every_stream, "order=fifo")
{
    CUstream gated = raw_stream(), other = raw_stream();
    CUevent event = raw_event(0);
    struct gate *gate = gate_new();

    cu(raw_gate(gated, gate));
    cu(cuEventRecord(event, other));
    cu_gives(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    gate_open(gate);
    cu(cuEventSynchronize(event));
}

MODE(eager_work_ends_inside_the_call, "order=eager")
{
    CUdeviceptr memory = raw_device(SIZE);

    cr_assert_eq(first_word(memory), 0xa5a5a5a5, "new memory is not poisoned");
    cu(raw_set(raw_stream(), memory, SIZE, 9, NULL));
    cr_assert_eq(first_word(memory), 9);
}

MODE(late_work_lets_a_consumer_overtake_its_producer, "order=late")
{
    CUstream producer = raw_stream(), consumer = raw_stream();
    struct gate *produced = counter_new();
    unsigned round = 0;

    /* Unless this thread loses its core for a millisecond, the first round shows it. */
    do {
        cu(raw_gate(producer, produced));
        cu(raw_gate(consumer, NULL));
        cu(cuStreamSynchronize(consumer));
    } while (gate_entered(produced) == ++round && round < 1000);
    cr_assert_lt(round, 1000, "the producer always ran first");
    WAIT_UNTIL(gate_entered(produced) == round);
}

static CUevent blocking_event;

static CUresult record_blocking_event(void *stream)
{
    return cuEventRecord(blocking_event, stream);
}

MODE(the_57th_record_of_a_blocking_event_blocks_the_caller, "pause=kernel")
{
    CUstream stream = raw_stream();
    CUevent plain_event = raw_event(0);
    struct call *last;

    blocking_event = raw_event(CU_EVENT_BLOCKING_SYNC);
    cu(raw_gate(stream, NULL));
    for (int i = 0; i < 56; i++) {
        cu(record_blocking_event(stream));
        cu(cuEventRecord(plain_event, stream));
    }
    cr_assert_eq(driver_count("queue_full"), 0);
    last = call_aside(record_blocking_event, stream);
    WAIT_UNTIL(driver_count("sleepers") == 1);
    cr_assert_eq(driver_count("queue_full"), 1);
    driver_set("pause=none");
    cu(result_of(last));
}

MODE(a_full_queue_blocks_the_caller, "depth=2,pause=kernel")
{
    CUstream stream = raw_stream();
    struct call *third;

    cu(raw_gate(stream, NULL));
    cu(raw_gate(stream, NULL));
    cr_assert_eq(driver_count("queue_full"), 0);
    third = call_aside(launch_open_gate, stream);
    WAIT_UNTIL(driver_count("sleepers") == 1);
    cr_assert_eq(driver_count("queue_full"), 1);
    driver_set("pause=none");
    cu(result_of(third));
}

MODE(modelled_work_takes_its_time_on_one_engine, "kernel_us=5000")
{
    CUstream one = raw_stream(), two = raw_stream();
    CUevent start = raw_event(0), end = raw_event(0), other = raw_event(0);
    float milliseconds;

    cu(cuEventRecord(start, one));
    cu(raw_gate(one, NULL));
    cu(raw_gate(two, NULL));
    cu(cuEventRecord(other, two));
    cu(cuStreamWaitEvent(one, other, 0));
    cu(cuEventRecord(end, one));
    cu(cuEventSynchronize(end));
    cu(cuEventElapsedTime(&milliseconds, start, end));
    cr_assert_geq(milliseconds, 10);
}

MODE(pageable_copies_block_and_straddling_ones_fail, "order=late")
{
    uint32_t *pages = memory_new(2 * SIZE);
    CUdeviceptr memory = raw_device(SIZE);
    CUstream stream = raw_stream();

    cu(raw_set(stream, memory, SIZE, 3, NULL));
    cu(cuMemcpyDtoHAsync(pages, memory, SIZE, stream));
    cr_assert_eq(pages[0], 3);
    cr_assert_eq(driver_count("pageable_copies"), 1);

    cu(cuMemHostRegister(pages, SIZE, 0));
    cu_gives(cuMemHostRegister(pages + 1, SIZE, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    cu_gives(cuMemcpyHtoDAsync(memory, pages + 1, SIZE, stream), CUDA_ERROR_INVALID_VALUE);
    cu_gives(cuMemHostUnregister(pages + 1), CUDA_ERROR_INVALID_VALUE);
    cu(cuMemHostUnregister(pages));
    cu_gives(cuMemHostUnregister(pages), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

MODE(memory_runs_out_and_is_counted, "memory=1M,pin_limit=8K")
{
    uint64_t before = driver_count("live");
    CUdeviceptr more;
    void *pinned;

    raw_device(MIB);
    raw_pinned(8 * KIB);
    cu_gives(cuMemAlloc(&more, 1), CUDA_ERROR_OUT_OF_MEMORY);
    cu_gives(cuMemHostAlloc(&pinned, 1, 0), CUDA_ERROR_OUT_OF_MEMORY);
    cr_assert_eq(driver_count("live"), before + 2);
    cr_assert_eq(driver_count("device_bytes"), MIB);
}

MODE(the_nth_call_fails_once_or_for_good, "")
{
    int count;

    driver_set("fail_at=2,fail_on=cuDeviceGetCount,fail_with=999");
    cu(cuDeviceGetCount(&count));
    cu(cuDriverGetVersion(&count));
    cu_gives(cuDeviceGetCount(&count), CUDA_ERROR_UNKNOWN);
    cu(cuDeviceGetCount(&count));
    driver_set("fail_at=1,fail_for_good=1");
    cu_gives(cuDeviceGetCount(&count), CUDA_ERROR_UNKNOWN);
    cu_gives(cuDeviceGetCount(&count), CUDA_ERROR_UNKNOWN);
    cr_assert_eq(driver_count("failures"), 3);
}

MODE(calls_are_held_stalled_and_counted_by_thread, "")
{
    CUstream stream = raw_stream();
    struct call *launch;
    uint64_t began = now_us();

    driver_set("hold=cuLaunchKernel,stall_on=cuStreamQuery,stall_us=5000");
    cu(cuStreamQuery(stream));
    cr_assert_geq(now_us() - began, 5000);
    launch = call_aside(launch_open_gate, stream);
    WAIT_UNTIL(driver_count("held") == 1);
    driver_set("hold=none");
    cu(result_of(launch));
    cr_assert_eq(driver_count("cuLaunchKernel"), 1);
    cr_assert_eq(standin()->count_here("cuLaunchKernel"), 0);
    cr_assert_eq(standin()->count_here("cuStreamQuery"), 1);
}

MODE(needless_waits_are_counted, "")
{
    CUstream one = raw_stream(), two = raw_stream();
    CUevent event = raw_event(0);

    cu(cuEventRecord(event, one));
    cu(cuStreamWaitEvent(two, event, 0));
    cr_assert_eq(driver_count("waits_repeated") + driver_count("waits_on_self"), 0);
    cu(cuStreamWaitEvent(two, event, 0));
    cu(cuStreamWaitEvent(one, event, 0));
    cr_assert_eq(driver_count("waits_repeated"), 1);
    cr_assert_eq(driver_count("waits_on_self"), 1);
}

static void count_call(void *calls)
{
    ++*(int *)calls;
}

MODE(a_trap_faults_every_stream_and_drops_host_functions, "")
{
    CUstream stream = raw_stream(), other = raw_stream();
    struct gate *gate = gate_new();
    int calls = 0;

    cu(cuLaunchHostFunc(stream, count_call, &calls));
    cu(cuLaunchKernel(raw_function("test_fault"), 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&gate},
                      NULL));
    cu(cuLaunchHostFunc(stream, count_call, &calls));
    gate_open(gate);
    cu_gives(cuStreamSynchronize(stream), CUDA_ERROR_LAUNCH_FAILED);
    cu_gives(cuStreamQuery(other), CUDA_ERROR_LAUNCH_FAILED);
    WAIT_UNTIL(driver_count("queued") == 0);
    cr_assert_eq(calls, 1);
}

MODE(a_fault_can_leave_a_waiter_asleep, "wake=0,pause=kernel")
{
    CUstream stream = raw_stream();
    CUevent event = raw_event(CU_EVENT_BLOCKING_SYNC);
    struct call *waiter;

    cu(raw_gate(stream, NULL));
    cu(cuEventRecord(event, stream));
    waiter = call_aside(wait_for, event);
    WAIT_UNTIL(driver_count("sleepers") == 1);
    driver_set("fault=0");
    cu_gives(cuEventQuery(event), CUDA_ERROR_LAUNCH_FAILED);
    readable(-1, 10);
    cr_assert_eq(driver_count("sleepers"), 1);
    driver_set("wake=1");
    cu_gives(result_of(waiter), CUDA_ERROR_LAUNCH_FAILED);
}

static CUresult query(void *event)
{
    return cuEventQuery(event);
}

static CUresult query_relaxed(void *event)
{
    cuThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED});
    return cuEventQuery(event);
}

MODE(only_a_relaxed_thread_spares_a_global_capture, "")
{
    CUstream stream = raw_stream();
    CUevent event = raw_event(0);
    CUgraph graph;

    cu(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    cu(result_of(call_aside(query_relaxed, event)));
    cu(cuStreamEndCapture(stream, &graph));
    cu(cuGraphDestroy(graph));

    cu(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    cu_gives(result_of(call_aside(query, event)), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    cu_gives(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

MODE(an_older_driver_lacks_the_newer_calls, "version=12030")
{
    size_t offset, size;
    CUresult (*param_info)(CUfunction, size_t, size_t *, size_t *);

    cr_assert_null(dlsym(RTLD_DEFAULT, "cuFuncGetParamInfo"));
    driver_set("version=12040");
    param_info = dlsym(RTLD_DEFAULT, "cuFuncGetParamInfo");
    cr_assert_not_null(param_info);
    cu(param_info(raw_function("test_add"), 4, &offset, &size));
    cr_assert(offset == 24 && size == 8, "offset %zu, size %zu", offset, size);
    cu_gives(param_info(raw_function("test_add"), 5, &offset, &size), CUDA_ERROR_INVALID_VALUE);
}

static void init_again(void)
{
    cu_gives(cuInit(0), CUDA_ERROR_NOT_INITIALIZED);
}

MODE(a_forked_child_has_no_driver, "")
{
    char said[512];

    cr_assert_eq(in_child(init_again, said), 0, "%s", said);
}

static char folder[] = "/tmp/evgpu-standin-XXXXXX";

static void call_too_late(void)
{
    cu_gives(cuDeviceGetCount(&(int){0}), CUDA_ERROR_DEINITIALIZED);
    _exit(0);
}

static void be_faulted_from_outside(void)
{
    FILE *control;

    if (chdir(folder) || atexit(call_too_late))
        abort();
    standin()->set("control=pipe,report=report");
    raw_open(0);
    control = fopen("pipe", "we");
    if (!control || fputs("fault=0\n", control) < 0 || fclose(control))
        abort();
    WAIT_UNTIL(cuStreamQuery(NULL) == CUDA_ERROR_LAUNCH_FAILED);
    exit(1);
}

Test(modes, a_pipe_takes_options_and_exit_ends_the_driver_with_a_report)
{
    char said[512], report[4096];

    cr_assert_not_null(mkdtemp(folder));
    cr_assert_eq(in_child(be_faulted_from_outside, said), 0, "%s", said);
    cr_assert(!chdir(folder) && read_text("report", report, sizeof report));
    cr_assert(!unlink("pipe") && !unlink("report") && !rmdir(folder));
    mentions(report, "\"cuModuleLoadData\": 1,");
}
