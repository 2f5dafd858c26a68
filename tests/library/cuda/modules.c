/* Module images, and what a launch is checked against before it reaches the driver. */
#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "raw.h"

static const char ptx[] = ".version 8.0\n.target sm_75\n.address_size 64\n"
                          ".visible .entry test_empty() .maxntid 64, 1, 1 { ret; }\n";

static struct evgpu_module *loaded;

/* From a block of just that size, so that AddressSanitizer sees a read past its end. */
static int load(const void *image, size_t size, struct evgpu_kernel_desc kernel)
{
    void *copy = malloc(size + !size);
    struct evgpu_module_desc desc = {.size = sizeof desc,
                                     .kernel_count = 1,
                                     .kernels = &kernel,
                                     .cuda_image = memcpy(copy, image, size),
                                     .cuda_image_size = size};
    int status = evgpu_module_load(dev, &desc, &loaded);

    free(copy);
    return status;
}

static const struct evgpu_kernel_desc empty = {.name = "test_empty"};

static struct evgpu_chain *launch_loaded(uint32_t threads, uint32_t shared_bytes)
{
    struct evgpu_grid grid = {.blocks = {1}, .threads = {threads}, .shared_bytes = shared_bytes};
    struct evgpu_chain *chain = chain_new();

    evgpu_launch(chain, evgpu_module_kernel(loaded, "test_empty"), &grid, NULL, 0);
    return chain;
}

TEST(images, ptx_loads_with_or_without_its_nul)
{
    gives(load(ptx, sizeof ptx, empty), 0);
    run(launch_loaded(1, 0));
    gives(load(ptx, sizeof ptx - 2, empty), 0);
    run(launch_loaded(1, 0));
}

TEST(images, a_cut_off_fatbin_never_reaches_the_driver)
{
    const struct evgpu_module_desc *desc = test_module_desc();
    const size_t sizes[] = {4, 15, 16, 17, desc->cuda_image_size / 2, desc->cuda_image_size - 9};

    for (size_t i = 0; i < COUNT(sizes); i++)
        fails(load(desc->cuda_image, sizes[i], empty), EVGPU_EINVAL, "cut off");
    fails(load("", 0, empty), EVGPU_EINVAL, "empty");
    cr_assert(!standin() || driver_count("cuModuleLoadDataEx") == 0);
}

TEST(images, nor_does_a_cut_off_cubin)
{
    struct {
        Elf64_Ehdr header;
        Elf64_Shdr section;
    } cubin = {{.e_ident = ELFMAG,
                .e_shoff = sizeof(Elf64_Ehdr),
                .e_shentsize = sizeof(Elf64_Shdr),
                .e_shnum = 1},
               {.sh_type = SHT_PROGBITS, .sh_offset = sizeof cubin, .sh_size = 1}};

    for (size_t size = SELFMAG; size <= sizeof cubin; size++)
        fails(load(&cubin, size, empty), EVGPU_EINVAL, "cut off");
    cr_assert(!standin() || driver_count("cuModuleLoadDataEx") == 0);
}

TEST(images, cut_off_ptx_is_refused_with_the_compilers_log)
{
    fails(load(ptx, sizeof ptx - 5, empty), EVGPU_EINVAL, "syntax error");
    gives(evgpu_device_status(dev), 0);
}

TEST(images, a_kernel_that_the_image_lacks_is_named)
{
    fails(load(ptx, sizeof ptx, (struct evgpu_kernel_desc){.name = "absent"}), EVGPU_EINVAL,
          "absent");
    cr_assert(!standin() || driver_count("modules") == 0);
}

/* With signatures, without one, and with a kernel that only another architecture has. */
static uint64_t misses_in_loads(void)
{
    static const struct evgpu_kernel_origin optional;
    uint64_t before = driver_count("misses");

    gives(evgpu_module_load(dev, test_module_desc(), &loaded), 0);
    cr_assert_eq(driver_count("misses"), before);
    gives(load(ptx, sizeof ptx, (struct evgpu_kernel_desc){"absent", .origin = &optional}), 0);
    cr_assert_null(evgpu_module_kernel(loaded, "absent"));
    gives(load(ptx, sizeof ptx, (struct evgpu_kernel_desc){empty.name, .origin = &optional}), 0);
    run(launch_loaded(1, 0));
    return driver_count("misses") - before;
}

STANDIN_TEST(images, a_load_provokes_no_driver_error_under_compute_sanitizer)
{
    cr_assert_eq(misses_in_loads(), 2);
    setenv("NV_SANITIZER_INJECTION_PORT_BASE", "49152", 1);
    cr_assert_eq(misses_in_loads(), 0);
}

TEST(launches, a_kernels_own_limit_on_threads_is_checked_at_submit)
{
    gives(load(ptx, sizeof ptx, empty), 0);
    run(launch_loaded(64, 0));
    refused(launch_loaded(65, 0), EVGPU_EINVAL, "64");
}

TEST(launches, shared_memory_past_48_kib_is_granted_at_load)
{
    gives(load(ptx, sizeof ptx, empty), 0);
    run(launch_loaded(1, 48 * KIB));
    refused(launch_loaded(1, 48 * KIB + 1), EVGPU_EINVAL, "49152");

    gives(load(ptx, sizeof ptx, (struct evgpu_kernel_desc){empty.name, .max_shared_bytes = 65536}),
          0);
    run(launch_loaded(1, 65536));
    fails(load(ptx, sizeof ptx, (struct evgpu_kernel_desc){empty.name, .max_shared_bytes = MIB}),
          EVGPU_EINVAL, "shared");
}

static struct evgpu_chain *launch_sleep(const struct evgpu_arg *args, size_t count)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_launch(chain, kernel("test_sleep"), &test_one_thread, args, count);
    return chain;
}

static void needs_parameter_sizes(void)
{
    int version;

    cu(cuDriverGetVersion(&version));
    skip_unless(version >= 12040, "drivers before 12.4 do not tell a kernel's parameters");
}

TEST(launches, the_number_of_arguments_is_checked_at_submit)
{
    uint32_t zero = 0;
    struct evgpu_arg args[] = {EVGPU_VALUE(zero), EVGPU_VALUE(zero)};

    needs_parameter_sizes();
    refused(launch_sleep(args, 0), EVGPU_EINVAL, "test_sleep");
    refused(launch_sleep(args, 2), EVGPU_EINVAL, "argument");
    args[1] = EVGPU_RANGE(EVGPU_ARG_READ | EVGPU_ARG_HIDDEN, device_buf(KIB), 0, KIB);
    run(launch_sleep(args, 2));
}

TEST(launches, and_so_are_their_sizes)
{
    uint64_t wide = 0;
    uint16_t narrow = 0;

    needs_parameter_sizes();
    refused(launch_sleep(&EVGPU_VALUE(wide), 1), EVGPU_EINVAL, "8 bytes");
    refused(launch_sleep(&EVGPU_VALUE(narrow), 1), EVGPU_EINVAL, "2 bytes");
    refused(launch_sleep(&EVGPU_IN(device_buf(KIB)), 1), EVGPU_EINVAL, "argument");
}

TEST(launches, a_module_is_unloaded_only_after_its_last_launch)
{
    struct outcome *done;

    driver_set("pause=kernel");
    gives(load(ptx, sizeof ptx, empty), 0);
    done = submit(launch_loaded(1, 0));
    evgpu_module_free(loaded);
    still_waits(done);
    cr_assert_eq(driver_count("modules"), 1);
    driver_set("pause=none");
    succeeds(done);
    RUN_UNTIL(driver_count("modules") == 0);
}

extern const struct evgpu_module_desc big_argument_module;

static const char big_ptx[] =
    ".version 8.1\n.target sm_75\n.address_size 64\n"
    ".visible .entry last_word(.param .u64 out, .param .align 4 .b8 big[32756])\n"
    "{\n.reg .b64 %a;\n.reg .b32 %w;\n"
    "ld.param.u64 %a, [out];\nld.param.u32 %w, [big+32752];\nst.u32 [%a], %w;\nret;\n}\n";

static void passes_the_biggest_argument(void)
{
    static uint32_t big[8189];
    struct evgpu_module_desc desc = big_argument_module;
    struct evgpu_buf *out = device_words(4, 0);
    struct evgpu_chain *chain = chain_new();

    desc.cuda_image = big_ptx;
    desc.cuda_image_size = sizeof big_ptx;
    gives(evgpu_module_load(dev, &desc, &loaded), 0);
    big[8188] = 77;
    evgpu_launch(chain, evgpu_module_kernel(loaded, "last_word"), &test_one_thread,
                 (struct evgpu_arg[]){EVGPU_OUT(out), EVGPU_VALUE(big)}, 2);
    big[8188] = 0;
    run(chain);
    holds(out, 77);
}

TEST(launches, take_32764_bytes_of_arguments_and_so_does_the_cpu)
{
    needs_parameter_sizes();
    passes_the_biggest_argument();
    dev = open_device("cpu", NULL);
    passes_the_biggest_argument();
}

static void values_are_limited_to(const char *options, size_t limit, const char *words)
{
    static const char old_ptx[] = ".version 8.0\n.target sm_61\n.address_size 64\n"
                                  ".visible .entry test_empty() { ret; }\n";

    driver_set(options);
    fixture_open(NULL, NULL);
    gives(load(old_ptx, sizeof old_ptx, empty), 0);

    struct evgpu_arg value = {
        .kind = EVGPU_ARG_VALUE, .value = memory_new(limit + 1), .size = limit + 1};
    struct evgpu_chain *chain = chain_new();

    evgpu_launch(chain, evgpu_module_kernel(loaded, "test_empty"), &test_one_thread, &value, 1);
    refused(chain, EVGPU_EINVAL, words);
}

TEST_BARE(launches, one_byte_more_is_refused_with_the_limit)
{
    values_are_limited_to("version=12010,capability=70", 32764, "32764 bytes on cuda:0");
}

TEST_BARE(launches, driver_12_0_takes_4096)
{
    values_are_limited_to("version=12000", 4096, "4096 bytes on cuda:0");
}

TEST_BARE(launches, and_so_does_a_gpu_before_volta)
{
    values_are_limited_to("capability=61", 4096, "4096 bytes on cuda:0");
}

/* Whichever call of a load is the first to meet a fault. */
TEST_BARE(images, a_load_that_meets_a_fault_gives_the_loss_its_cause)
{
    static const char *const calls[] = {"cuModuleLoadDataEx", "cuModuleGetFunction",
                                        "cuFuncLoad",         "cuFuncGetParamCount",
                                        "cuFuncGetParamInfo", "cuFuncGetAttribute"};
    char options[100];

    driver_set("version=13020");
    for (size_t i = 0; i < COUNT(calls); i++) {
        driver_set("fault=none");
        fixture_open(NULL, DEVICE_OPTS(.device_reserve = EVGPU_NO_RESERVE,
                                       .host_reserve = EVGPU_NO_RESERVE));

        struct outcome *lost = on_lost(), *done = outcome_once();

        snprintf(options, sizeof options, "fail_on=%s,fail_at=1,fail_with=700", calls[i]);
        driver_set(options);
        accepted(done, evgpu_module_load_async(dev, test_module_desc(), &loaded, record, done));
        ends_with(done, EVGPU_ELOST);
        ends_with(lost, EVGPU_ELOST);
        mentions(lost->sentence, "CUDA_ERROR_ILLEGAL_ADDRESS (700)");
        fails(evgpu_device_status(dev), EVGPU_ELOST, "CUDA_ERROR_ILLEGAL_ADDRESS (700)");
        fixture_close();
    }
}
