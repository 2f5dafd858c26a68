/* The stand-in driver itself: the mistakes that it has to catch. Each is made in a child, next
 * to the right way of doing the same thing where there is one. */
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#include "mistakes.h"

static void join(CUstream later, CUstream earlier)
{
    cu(cuEventRecord(event, earlier));
    cu(cuStreamWaitEvent(later, event, 0));
}

CATCHES(a_download_that_does_not_wait_for_the_upload, "missing wait")
{
    cu(cuMemcpyHtoDAsync(memory, host, SIZE, one));
    cu(cuMemcpyDtoHAsync(raw_pinned(SIZE), memory + SIZE - 4, 4, two));
}

CATCHES(a_kernel_that_does_not_wait_for_the_upload, "missing wait")
{
    cu(cuMemcpyHtoDAsync(memory, host, SIZE, one));
    cu(raw_add(two, raw_device(SIZE), memory, SIZE, 1));
}

CATCHES(a_wait_for_an_event_recorded_too_early, "missing wait")
{
    cu(cuEventRecord(event, one));
    cu(cuMemcpyHtoDAsync(memory, host, SIZE, one));
    cu(cuStreamWaitEvent(two, event, 0));
    cu(cuMemsetD8Async(memory, 0, SIZE, two));
}

CATCHES(a_wait_issued_before_the_record, "missing wait")
{
    cu(cuMemcpyHtoDAsync(memory, host, SIZE, one));
    cu(cuStreamWaitEvent(two, event, 0));
    cu(cuEventRecord(event, one));
    cu(cuMemsetD8Async(memory, 0, SIZE, two));
}

ALLOWS(a_wait_through_a_third_stream)
{
    CUstream between = raw_stream();

    cu(cuMemcpyHtoDAsync(memory, host, SIZE, one));
    join(between, one);
    join(two, between);
    cu(cuMemcpyDtoHAsync(host, memory, SIZE, two));
}

ALLOWS(unordered_readers_and_writers_of_other_bytes)
{
    cu(cuMemcpyHtoDAsync(memory, host, SIZE / 2, one));
    cu(cuMemcpyHtoDAsync(memory + SIZE / 2, host, SIZE / 2, two));
}

CATCHES(device_memory_freed_under_a_kernel, "early free")
{
    cu(raw_set(one, memory, SIZE, 1, NULL));
    cuMemFree(memory);
}

CATCHES(pinned_memory_freed_under_a_copy, "early free")
{
    cu(cuMemcpyHtoDAsync(memory, host, SIZE, one));
    cuMemFreeHost(host);
}

ALLOWS(a_free_once_the_work_has_ended)
{
    cu(cuMemcpyHtoDAsync(memory, host, SIZE, one));
    standin()->set("pause=none");
    cu(cuStreamSynchronize(one));
    cu(cuMemFree(memory));
    cu(cuMemFreeHost(host));
}

CATCHES(a_module_unloaded_under_its_kernel, "early free")
{
    CUmodule module;
    CUfunction empty;

    cu(cuModuleLoadData(&module, test_module_desc()->cuda_image));
    cu(cuModuleGetFunction(&empty, module, "test_empty"));
    cu(cuLaunchKernel(empty, 1, 1, 1, 1, 1, 1, 0, one, NULL, NULL));
    cuModuleUnload(module);
}

CATCHES(a_context_released_under_work, "last release")
{
    cu(cuMemsetD8Async(memory, 0, SIZE, one));
    cuDevicePrimaryCtxRelease(0);
}

CATCHES(a_kernel_given_freed_memory, "not allocated")
{
    cu(cuMemFree(memory));
    raw_set(one, memory, SIZE, 1, NULL);
}

CATCHES(a_copy_past_the_end, "not inside")
{
    cuMemcpyHtoDAsync(memory + 4, host, SIZE, one);
}

CATCHES(memory_unmapped_while_registered, "still registered")
{
    void *pages = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    cu(cuMemHostRegister(pages, SIZE, 0));
    munmap(pages, SIZE);
    cuMemHostUnregister(pages);
}

CHILD_TEST(catches, a_host_read_of_device_memory, SIGSEGV, "")
{
    host[0] = *(volatile uint32_t *)memory;
}

ALLOWS(a_peek_at_device_memory)
{
    host[0] = *(volatile uint32_t *)standin()->peek(memory);
}

static void *call_without_context(void *results)
{
    CUdeviceptr address;

    ((CUresult *)results)[0] = cuMemAlloc(&address, SIZE);
    ((CUresult *)results)[1] = cuEventQuery(event);
    ((CUresult *)results)[2] = cuMemsetD8Async(memory, 0, SIZE, one);
    return NULL;
}

CHILD_TEST(catches, calls_with_no_context, 0, "")
{
    CUresult results[3] = {0};
    pthread_t thread;

    pthread_create(&thread, NULL, call_without_context, results);
    pthread_join(thread, NULL);
    for (size_t i = 0; i < COUNT(results); i++)
        cu_gives(results[i], CUDA_ERROR_INVALID_CONTEXT);
}

static CUresult launch_sleep_packed(size_t size)
{
    uint64_t zeros = 0;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &zeros, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     CU_LAUNCH_PARAM_END};

    return cuLaunchKernel(raw_function("test_sleep"), 1, 1, 1, 1, 1, 1, 0, one, NULL, extra);
}

CATCHES(a_wrong_argument_size, "wrong argument size")
{
    launch_sleep_packed(sizeof(uint64_t));
}

ALLOWS(the_right_argument_size)
{
    cu(launch_sleep_packed(sizeof(uint32_t)));
}

CATCHES(an_image_whose_argument_size_is_not_the_twins, "argument sizes")
{
    CUmodule module;
    CUfunction sleep;

    cu(cuModuleLoadData(&module, ".version 8.0\n.target sm_75\n"
                                 ".visible .entry test_sleep(.param .u64 a) { ret; }"));
    cu(cuModuleGetFunction(&sleep, module, "test_sleep"));
    cuLaunchKernel(sleep, 1, 1, 1, 1, 1, 1, 0, one, (void *[]){&(uint64_t){0}}, NULL);
}

CATCHES(a_destroyed_stream, "destroyed")
{
    cu(cuStreamDestroy(one));
    cuStreamQuery(one);
}

static void *wait_in_event(void *context)
{
    cuCtxSetCurrent(context);
    cuEventSynchronize(event);
    return NULL;
}

CATCHES(an_event_recorded_again_under_a_waiter, "another thread waits")
{
    CUcontext context;
    pthread_t thread;

    cu(cuMemsetD8Async(memory, 0, SIZE, one));
    cu(cuEventRecord(event, one));
    cu(cuCtxGetCurrent(&context));
    pthread_create(&thread, NULL, wait_in_event, context);
    WAIT_UNTIL(standin()->count("sleepers") == 1);
    cuEventRecord(event, two);
}

static void call_the_driver(void *stream)
{
    cuStreamQuery(stream);
}

CATCHES(a_driver_call_from_a_host_function, "host function")
{
    cu(cuLaunchHostFunc(one, call_the_driver, two));
    cuStreamSynchronize(one);
}

CATCHES(an_export_name_without_its_suffix, "obsolete")
{
    ((void (*)(void))dlsym(RTLD_DEFAULT, "cuMemAlloc"))();
}

CATCHES(a_misspelt_option, "no option")
{
    standin()->set("gpu=2");
}
