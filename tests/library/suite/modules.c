/* Loading, using and freeing modules, and descriptions and images that are wrong. */
#include <stddef.h>
#include <string.h>

#include "common.h"

static void sets_words(struct evgpu_module *loaded)
{
    struct evgpu_buf *x = device_buf(SMALL);
    struct evgpu_chain *chain = chain_new();

    test_launch_set(chain, loaded, x, 6, NULL);
    run(chain);
    holds(x, 6);
}

static struct evgpu_module *load(const struct evgpu_module_desc *desc)
{
    struct evgpu_module *loaded = NULL;

    gives(evgpu_module_load(dev, desc, &loaded), 0);
    return loaded;
}

/* Both ways of loading refuse it: the second at once or in its callback. */
static void is_refused(const struct evgpu_module_desc *desc, int status, const char *words)
{
    struct evgpu_module *loaded = NULL;
    struct outcome *done = outcome_never();

    gives_at(evgpu_module_load(dev, desc, &loaded), status, words, words, __FILE__, __LINE__);

    evgpu_id id = evgpu_module_load_async(dev, desc, &loaded, record, done);
    if (id > 0) {
        done->calls_owed = 1;
        ends_with(done, status);
        mentions(done->sentence, words);
    } else {
        fails(id, status, words);
    }
    cr_assert_null(loaded);
    gives(evgpu_device_status(dev), 0);
}

static void *copy_of(const void *bytes, size_t size)
{
    return size ? memcpy(memory_new(size), bytes, size) : NULL;
}

TEST(module, keeps_no_pointer_into_its_description)
{
    struct evgpu_module_desc desc = *test_module_desc();
    char *name = copy_of("test_set", 9), *image = copy_of(desc.cuda_image, desc.cuda_image_size);
    char *source = copy_of(desc.opencl_source, strlen(desc.opencl_source) + 1);
    struct evgpu_kernel_desc only = {.name = name};

    for (size_t i = 0; i < desc.kernel_count; i++) {
        if (strcmp(desc.kernels[i].name, name) == 0)
            only.cpu = desc.kernels[i].cpu;
    }
    desc = (struct evgpu_module_desc){sizeof(desc),           1, &only, image, desc.cuda_image_size,
                                      .opencl_source = source};

    struct evgpu_module *loaded = load(&desc);
    if (image)
        explicit_bzero(image, desc.cuda_image_size);
    name[0] = source[0] = '?';
    explicit_bzero(&only, sizeof(only));
    explicit_bzero(&desc, sizeof(desc));
    sets_words(loaded);
    cr_assert_null(evgpu_module_kernel(loaded, "test_add"), "only listed kernels are there");
}

TEST(module, finds_kernels_by_their_whole_name)
{
    cr_assert_eq(evgpu_module_kernel(module(), "test_set"), kernel("test_set"));
    cr_assert_neq(kernel("test_set"), kernel("test_add"));
    cr_assert_null(evgpu_module_kernel(module(), "test_se"));
    mentions(evgpu_last_error(gpu), "test_se");
    cr_assert_null(evgpu_module_kernel(module(), ""));
    cr_assert_null(evgpu_module_kernel(module(), NULL));
    cr_assert_null(evgpu_module_kernel(NULL, "test_set"));
}

static void check_module_is_set(struct outcome *outcome)
{
    cr_assert_not_null(*(struct evgpu_module **)outcome->arg);
}

TEST(module, a_load_while_serving_sets_its_result_just_before_done)
{
    struct evgpu_module *loaded[2] = {NULL};
    struct outcome *done[2];

    for (size_t i = 0; i < COUNT(done); i++) {
        done[i] = outcome_once();
        done[i]->then = check_module_is_set;
        done[i]->arg = &loaded[i];
        accepted(done[i],
                 evgpu_module_load_async(dev, test_module_desc(), &loaded[i], record, done[i]));
    }
    cr_assert_gt(evgpu_pending(gpu), 0);
    WAIT_UNTIL(readable(evgpu_fd(gpu), 0));
    cr_assert(!loaded[0] && !loaded[1]);
    succeeds(done[0]);
    succeeds(done[1]);
    cr_assert_neq(loaded[0], loaded[1]);
    evgpu_module_free(loaded[0]);
    sets_words(loaded[1]);
}

TEST(module, a_freed_one_serves_the_launches_that_were_added_before)
{
    struct gate *running = gate_new(), *waiting = gate_new();
    struct evgpu_buf *x = device_buf(SMALL);

    submit(step_set(chain_new(), x, 1, running));
    submit(step_add(chain_behind(waiting), x, x, 1, NULL));
    struct evgpu_chain *unsubmitted = step_add(chain_new(), x, x, 1, NULL);
    evgpu_module_free(module());
    reach(running);
    gate_open(running);
    settle();
    gate_open(waiting);
    drain();
    run(unsubmitted);
    holds(x, 3);
}

TEST(module, a_longer_description_loads_if_its_unknown_fields_are_zero)
{
    struct {
        struct evgpu_module_desc desc;
        uint64_t unknown;
    } longer = {*test_module_desc(), 1};

    longer.desc.size = sizeof(longer);
    is_refused(&longer.desc, EVGPU_EINVAL, "unknown|know");
    longer.unknown = 0;
    sets_words(load(&longer.desc));
}

TEST(module, a_description_that_is_wrong_is_refused)
{
    const struct evgpu_module_desc good = *test_module_desc();
    struct evgpu_module_desc desc = good;
    struct evgpu_kernel_desc kernels[2] = {good.kernels[0], good.kernels[1]};
    struct evgpu_module *none;

    is_refused(NULL, EVGPU_EINVAL, "NULL");
    desc.size = 0;
    is_refused(&desc, EVGPU_EINVAL, "size");
    desc = good;
    desc.kernel_count = UINT32_MAX;
    is_refused(&desc, EVGPU_EINVAL, "kernel_count");
    desc = good;
    desc.kernels = NULL;
    is_refused(&desc, EVGPU_EINVAL, "kernels");
    desc.kernels = kernels;
    desc.kernel_count = 2;
    kernels[1].name = NULL;
    is_refused(&desc, EVGPU_EINVAL, "name");
    kernels[1].name = "";
    is_refused(&desc, EVGPU_EINVAL, "name");
    kernels[1] = kernels[0];
    is_refused(&desc, EVGPU_EINVAL, "twice");
    kernels[1] = good.kernels[1];
    kernels[1].reserved[0] = 1;
    is_refused(&desc, EVGPU_EINVAL, "reserved");
    kernels[1] = good.kernels[1];
    kernels[1].max_shared_bytes = UINT32_MAX;
    if (!target_is_cpu())
        is_refused(&desc, EVGPU_EINVAL, "shared");

    fails(evgpu_module_load(dev, &good, NULL), EVGPU_EINVAL, "NULL");
    fails(evgpu_module_load_async(dev, &good, NULL, record, outcome_never()), EVGPU_EINVAL, "NULL");
    fails(evgpu_module_load_async(dev, &good, &none, NULL, NULL), EVGPU_EINVAL, "NULL");
    cr_assert_eq(evgpu_module_load(NULL, &good, &none), EVGPU_EINVAL);
    cr_assert_eq(evgpu_module_load_async(NULL, &good, &none, record, NULL), EVGPU_EINVAL);
}

TEST(module, one_that_has_no_code_for_the_device_says_so)
{
    const struct evgpu_kernel_desc kernels[] = {{.name = "test_empty"}};
    const struct evgpu_module_desc desc = {
        .size = sizeof(desc), .kernel_count = 1, .kernels = kernels};

    if (!target_is_cpu()) {
        is_refused(&desc, EVGPU_ENOTSUP, target_is_cuda() ? "cuda" : "opencl");
        return;
    }

    struct evgpu_chain *chain = chain_new();
    test_launch_empty(chain, load(&desc));
    refused(chain, EVGPU_ENOTSUP, "test_empty");
}

TEST(module, a_kernel_that_the_code_lacks_is_named)
{
    struct evgpu_module_desc desc = *test_module_desc();
    const struct evgpu_kernel_desc kernels[] = {{.name = "test_empty"}, {.name = "not_there"}};

    skip_unless(!target_is_cpu(), "the CPU device has no code but the listed functions");
    desc.kernels = kernels;
    desc.kernel_count = COUNT(kernels);
    is_refused(&desc, EVGPU_EINVAL, "not_there");
}

TEST(module, a_kernel_with_an_origin_may_be_missing_and_its_use_says_why)
{
    const struct evgpu_kernel_origin origin = {"_Z4rarev", "it uses a texture"};
    struct evgpu_module_desc desc = *test_module_desc();
    const struct evgpu_kernel_desc kernels[] = {{.name = "rare", .origin = &origin},
                                                {.name = "test_empty"}};

    desc.kernels = kernels;
    desc.kernel_count = COUNT(kernels);

    struct evgpu_module *loaded = load(&desc);

    cr_assert_not_null(evgpu_module_kernel(loaded, "test_empty"));
    if (target_is_cpu()) {
        struct evgpu_chain *chain = chain_new();

        evgpu_launch(chain, evgpu_module_kernel(loaded, "rare"), &test_one_thread, NULL, 0);
        refused(chain, EVGPU_ENOTSUP, "no CPU form: it uses a texture");
    } else {
        cr_assert_null(evgpu_module_kernel(loaded, "rare"));
        cr_assert_not_null(strstr(evgpu_last_error(gpu), "has no kernel \"rare\""));
    }
}

TEST(module, an_empty_or_cut_off_cuda_image_is_refused_without_a_read_past_its_end)
{
    skip_unless(target_is_cuda(), "only CUDA looks at the image");
    struct evgpu_module_desc desc = *test_module_desc();
    const size_t whole = desc.cuda_image_size,
                 sizes[] = {1, 3, 4, 15, 16, 100, whole / 2, whole - 1};

    desc.cuda_image_size = 0;
    is_refused(&desc, EVGPU_EINVAL, "empty|0 bytes");
    for (size_t i = 0; i < COUNT(sizes); i++) {
        desc.cuda_image = copy_of(test_module_desc()->cuda_image, sizes[i]);
        desc.cuda_image_size = sizes[i];
        is_refused(&desc, EVGPU_EINVAL, "image|fatbin");
    }
    desc.cuda_image = copy_of("\177ELF\2\1\1", 8);
    desc.cuda_image_size = 8;
    is_refused(&desc, EVGPU_EINVAL, "image|cubin");
    sets_words(module());
}

TEST(module, ptx_loads_with_or_without_its_nul)
{
    static const char ptx[] = ".version 7.0\n.target sm_52\n.address_size 64\n"
                              ".visible .entry test_empty()\n{\n\tret;\n}\n";
    const struct evgpu_kernel_desc kernels[] = {{.name = "test_empty"}};

    skip_unless(target_is_cuda(), "only CUDA looks at the image");
    for (size_t size = sizeof(ptx) - 1; size <= sizeof(ptx); size++) {
        struct evgpu_module_desc desc = {.size = sizeof(desc),
                                         .kernel_count = 1,
                                         .kernels = kernels,
                                         .cuda_image = copy_of(ptx, size),
                                         .cuda_image_size = size};
        struct evgpu_chain *chain = chain_new();

        test_launch_empty(chain, load(&desc));
        run(chain);
    }
}

TEST(module, an_opencl_build_error_comes_with_the_compiler_s_log)
{
    struct evgpu_module_desc desc = *test_module_desc();

    skip_unless(target_is_opencl(), "only OpenCL builds source");
    desc.opencl_source = "__kernel void test_empty(void) { misspelt_name = 1; }";
    is_refused(&desc, EVGPU_EINVAL, "misspelt_name");
    sets_words(module());
}
