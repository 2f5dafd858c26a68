/* The stand-in driver itself: what hardware=1 switches on. */
#include <stdlib.h>

#include "modes.h"

enum { SIZE = 4096, QUEUES = 8 };

/* Gives the number of the first later stream that a gate in the first holds up, or 0. */
static size_t first_to_share_a_queue(void)
{
    CUstream first = raw_stream();
    CUevent event = raw_event(0);

    cu(raw_gate(first, gate_new()));
    cu(cuEventRecord(event, first));
    for (size_t i = 1; i <= QUEUES + 1; i++) {
        cu(cuEventRecord(event, raw_stream()));
        if (cuEventQuery(event) == CUDA_ERROR_NOT_READY)
            return i;
    }
    return 0;
}

MODE(the_ninth_stream_waits_behind_the_first, "hardware=1")
{
    cr_assert_eq(first_to_share_a_queue(), QUEUES);
    cr_assert_eq(driver_count("false_waits"), 1);
}

TEST_BARE(modes, the_environment_can_ask_for_more_queues)
{
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "9", 1);
    driver_set("hardware=1");
    raw_open(0);
    cr_assert_eq(first_to_share_a_queue(), 9);
    raw_close();
}

MODE(a_kernel_that_runs_is_out_of_its_hardware_queue, "queues=1")
{
    CUstream other = raw_stream();

    cu(raw_gate(raw_stream(), gate_new()));
    cu(raw_gate(other, NULL));
    cu(cuStreamSynchronize(other));
}

/* The small copy is urgent, and is issued before all but the first piece. */
MODE(a_copy_engine_stays_with_a_stream_whose_next_copy_is_ready, "hardware=1,pause=upload")
{
    CUstream pieces = raw_stream(), urgent;
    CUevent last_piece = raw_event(0), small = raw_event(0);
    CUdeviceptr memory = raw_device(2 * SIZE);
    uint32_t *host = raw_pinned(SIZE);
    float milliseconds;

    cu(cuStreamCreateWithPriority(&urgent, CU_STREAM_NON_BLOCKING, -5));
    for (int i = 0; i < 3; i++) {
        cu(cuMemcpyHtoDAsync(memory, host, SIZE, pieces));
        cu(cuEventRecord(last_piece, pieces));
        if (i == 0) {
            cu(cuMemcpyHtoDAsync(memory + SIZE, host, 4, urgent));
            cu(cuEventRecord(small, urgent));
        }
    }
    driver_set("pause=none");
    cu(cuEventSynchronize(small));
    cu(cuEventSynchronize(last_piece));
    cu(cuEventElapsedTime(&milliseconds, last_piece, small));
    cu(cuStreamDestroy(urgent));
    cr_assert_gt(milliseconds, 0);
}

static CUresult allocate_and_free(void *unused)
{
    CUdeviceptr address;
    CUresult result = cuMemAlloc(&address, SIZE);

    (void)unused;
    return result ? result : cuMemFree(address);
}

static CUresult pin_and_free(void *unused)
{
    void *memory;
    CUresult result = cuMemHostAlloc(&memory, SIZE, 0);

    (void)unused;
    return result ? result : cuMemFreeHost(memory);
}

static CUresult load_and_unload(void *unused)
{
    CUmodule module;
    CUresult result = cuModuleLoadData(&module, test_module_desc()->cuda_image);

    (void)unused;
    return result ? result : cuModuleUnload(module);
}

static CUresult free_memory(void *address)
{
    return cuMemFree(*(CUdeviceptr *)address);
}

MODE(allocating_pinning_loading_and_freeing_wait_for_a_kernel, "hardware=1")
{
    CUresult (*const fns[])(void *) = {allocate_and_free, pin_and_free, load_and_unload,
                                       free_memory};
    CUstream stream = raw_stream();
    CUdeviceptr address;

    cu(cuMemAlloc(&address, SIZE));
    for (size_t i = 0; i < COUNT(fns); i++) {
        struct gate *gate = gate_new();
        struct call *call;

        cu(raw_gate(stream, gate));
        call = call_aside(fns[i], &address);
        WAIT_UNTIL(driver_count("sleepers") == 1);
        gate_open(gate);
        cu(result_of(call));
        cr_assert_eq(driver_count("device_waits"), i + 1);
    }
}

TEST_BARE(modes, starting_is_slow)
{
    uint64_t began = now_us();

    driver_set("start_us=100000");
    raw_open(0);
    cr_assert_geq(now_us() - began, 100000);
    raw_close();
}
