/* Drivers that are old, broken or without a GPU, and processes that fork or exit. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "raw.h"

static void does_a_round_trip(void)
{
    struct evgpu_buf *x = device_words(KIB, 1);
    struct evgpu_chain *chain = step_add(chain_new(), x, x, 1, NULL);
    uint64_t nanoseconds = UINT64_MAX;

    evgpu_chain_measure(chain, &nanoseconds);
    run(chain);
    holds(x, 2);
    cr_assert_neq(nanoseconds, UINT64_MAX);
}

static void works_with(const char *options, const char *described)
{
    driver_set(options);
    fixture_open(NULL, NULL);
    mentions(evgpu_device_describe(dev), described);
    does_a_round_trip();
}

TEST_BARE(drivers, the_oldest_supported_one_works_without_the_newer_calls)
{
    works_with("version=12000", "12.0");
    cr_assert_eq(driver_count("cuFuncLoad") + driver_count("cuFuncGetParamInfo"), 0);
}

TEST_BARE(drivers, a_newer_one_has_them_used)
{
    works_with("version=12040", "12.4");
    cr_assert_gt(driver_count("cuFuncLoad"), 0);
}

TEST_BARE(drivers, one_that_finishes_work_inside_the_call_works)
{
    works_with("order=eager", "stand-in");
}

TEST_BARE(drivers, so_does_one_with_a_single_short_hardware_queue)
{
    works_with("order=fifo,depth=1,free_waits=1", "stand-in");
}

static void open_fails(const char *name, const char *words)
{
    struct evgpu_device *opened;

    fails(evgpu_device_open(gpu, name, NULL, &opened), EVGPU_ENODEV, words);
}

static void begin_with(const char *options)
{
    driver_set(options);
    gives(evgpu_new(NULL, &gpu), 0);
}

/* The harness needs $EVGPU_DEVICE back for its last checks. */
static int open_default(void)
{
    int status;

    unsetenv("EVGPU_DEVICE");
    status = evgpu_device_open(gpu, NULL, NULL, &dev);
    setenv("EVGPU_DEVICE", "cuda", 1);
    return status;
}

TEST_BARE(drivers, one_that_is_too_old_is_refused_with_both_versions)
{
    begin_with("version=11080");
    open_fails("cuda", "11.8");
    open_fails("cuda", "12.0");
    gives(open_default(), EVGPU_ENODEV);
}

TEST_BARE(drivers, a_broken_one_is_an_error_with_its_code_and_may_be_tried_again)
{
    static const char *const codes[] = {"34", "802", "803", "804", "999", "12345"};
    char option[32];

    begin_with("");
    for (size_t i = 0; i < COUNT(codes); i++) {
        snprintf(option, sizeof option, "init_error=%s", codes[i]);
        driver_set(option);
        fails(open_default(), EVGPU_ENODEV, codes[i]);
    }
    driver_set("init_error=0");
    gives(open_default(), 0);
    cr_assert_str_eq(evgpu_device_name(dev), "cuda:0");
}

/* The stand-in has its names from cuda.h. The library's are those of CUDA 13.0. */
TEST_BARE(drivers, every_code_has_its_name)
{
    int named = 0;

    begin_with("");
    for (int code = 1; code < 1000; code++) {
        const char *name;
        char option[32], expected[128];

        if (cuGetErrorName((CUresult)code, &name))
            continue;
        snprintf(option, sizeof option, "init_error=%d", code);
        snprintf(expected, sizeof expected, "%s (%d)%s", name, code,
                 CUDA_VERSION > 13000 ? "|newer than CUDA 13.0" : "");
        driver_set(option);
        open_fails("cuda", expected);
        named++;
    }
    cr_assert_gt(named, 80);
}

TEST_BARE(drivers, one_without_a_gpu_leaves_the_cpu_as_default_and_says_why)
{
    begin_with("gpus=0");
    open_fails("cuda", "no GPU");
    gives(open_default(), 0);
    cr_assert_str_eq(evgpu_device_name(dev), "cpu");
    mentions(evgpu_device_describe(dev), "no GPU");
}

TEST_BARE(drivers, a_number_past_the_last_gpu_is_refused_with_the_count)
{
    begin_with("gpus=3");
    open_fails("cuda:3", "3 GPUs");
    cr_assert_str_eq(evgpu_device_name(open_device("cuda:2", NULL)), "cuda:2");
}

TEST_BARE(drivers, gpus_are_counted_without_a_context)
{
    driver_set("gpus=0");
    cr_assert_eq(evgpu_device_count("cuda"), 0);
    driver_set("gpus=3,init_error=803");
    cr_assert_eq(evgpu_device_count("cuda"), EVGPU_ENODEV);
    mentions(evgpu_last_error(NULL), "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH");
    driver_set("init_error=0");
    driver_fail("cuDeviceGetCount", 1, 999);
    cr_assert_eq(evgpu_device_count("cuda"), EVGPU_ENODEV);
    mentions(evgpu_last_error(NULL), "CUDA_ERROR_UNKNOWN");
    cr_assert_eq(evgpu_device_count(" CUDA\r\n"), 3);
    cr_assert_eq(driver_count("cuDevicePrimaryCtxRetain"), 0);
}

TEST_BARE(drivers, the_cpu_device_leaves_the_driver_alone)
{
    begin_with("");
    dev = open_device("cpu", NULL);
    does_a_round_trip();
    cr_assert_eq(driver_count("calls"), 0);
}

static void expect(bool condition, const char *complaint)
{
    if (!condition) {
        fputs(complaint, stderr);
        _exit(1);
    }
}

static void use_the_parents_handle(void)
{
    uint64_t calls = driver_count("calls");
    struct evgpu_device *opened;
    struct evgpu *own;

    expect(evgpu_submit(chain_new(), NULL, NULL) == EVGPU_ECLOSED, "a chain was not refused");
    expect(evgpu_dispatch(gpu) == EVGPU_ECLOSED, "dispatch was not refused");
    evgpu_free(gpu);
    expect(driver_count("calls") == calls, "the parent's handle entered the driver");
    expect(evgpu_new(NULL, &own) == 0, "no handle of its own");
    expect(evgpu_device_open(own, "cuda", NULL, &opened) == EVGPU_ENODEV, "CUDA was not refused");
    fputs(evgpu_last_error(own), stderr);
}

STANDIN_TEST(process, a_forked_child_is_refused_and_the_parent_carries_on)
{
    struct gate *gate = gate_new();
    struct outcome *done = submit(step_gate(chain_new(), gate));
    char said[512];

    reach(gate);
    cr_assert_eq(in_child(use_the_parents_handle, said), 0, "%s", said);
    mentions(said, "fork");
    gate_open(gate);
    succeeds(done);
}

static void use_the_gpu(void)
{
    fixture_open(NULL, NULL);
    does_a_round_trip();
    fixture_close();
}

TEST_BARE(process, a_child_forked_before_any_gpu_was_opened_may_open_one)
{
    char said[512];

    cr_assert_eq(in_child(use_the_gpu, said), 0, "%s", said);
}

static void get_busy(void)
{
    struct gate *gate = gate_new();

    fixture_open(NULL, NULL);
    submit(step_gate(chain_on(0), gate));
    reach(gate);
    for (int i = 0; i < 1000; i++)
        submit(step_empty(chain_on(i % 2)));
}

static void exit_while_busy(void)
{
    get_busy();
    exit(7);
}

static void exits_quietly(void (*child)(void))
{
    char said[512];
    int status;

    driver_set("");
    status = in_child(child, said);
    cr_assert(WIFEXITED(status) && WEXITSTATUS(status) == 7, "status %#x: %s", status, said);
    cr_assert_not(*said, "the child said: %s", said);
}

TEST_BARE(process, may_exit_without_freeing_while_the_gpu_is_busy)
{
    exits_quietly(exit_while_busy);
}

/* Exit handlers run last to first, so the driver's own comes before this one. */
static void free_after_the_driver_has_gone(void)
{
    if (atexit(fixture_close))
        abort();
    exit_while_busy();
}

TEST_BARE(process, or_free_in_an_exit_handler_after_the_driver_has_shut_down)
{
    exits_quietly(free_after_the_driver_has_gone);
}
