/* Launches are checked against their module's signatures, on every device and driver version. */
#include "common.h"
#include "standin/standin.h"

static struct evgpu_buf *shareable_words(uint32_t value)
{
    struct evgpu_buf *buf = pool_buf(EVGPU_BUF_DEVICE | EVGPU_BUF_SHAREABLE, SMALL);

    run(step_set(chain_new(), buf, value, NULL));
    return buf;
}

/* test_shape() writes through its one pointer, whatever the argument says. */
static struct evgpu_chain *shape(const struct evgpu_arg *args, size_t count)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_launch(chain, kernel("test_shape"), &test_one_thread, args, count);
    return chain;
}

static void checks_counts_and_sizes(void)
{
    struct evgpu_buf *x = device_buf(SMALL);
    struct evgpu_chain *chain = chain_new();
    uint64_t wide = 0;

    refused(shape(NULL, 0), EVGPU_EINVAL, "the kernel takes 1");
    refused(shape((struct evgpu_arg[]){EVGPU_INOUT(x), EVGPU_INOUT(x)}, 2), EVGPU_EINVAL,
            "the kernel takes 1");
    evgpu_launch(chain, kernel("test_sleep"), &test_one_thread, &EVGPU_VALUE(wide), 1);
    refused(chain, EVGPU_EINVAL, "the kernel takes 4");
    run(shape(&EVGPU_INOUT(x), 1));
}

static void keeps_a_frozen_buffer(void)
{
    struct evgpu_buf *weights = shareable_words(7), *out = device_buf(SMALL);
    struct evgpu_chain *built_before = shape(&EVGPU_IN(weights), 1);

    gives(evgpu_buf_freeze(weights), 0);
    refused(built_before, EVGPU_EINVAL, "not const");
    refused(shape(&EVGPU_IN(weights), 1), EVGPU_EINVAL, "not const");
    run(step_add(chain_new(), out, weights, 1, NULL));
    holds(out, 8);
    holds(weights, 7);
}

TEST(signatures, give_the_number_and_sizes_of_arguments)
{
    checks_counts_and_sizes();
}

TEST(signatures, keep_a_frozen_buffer_from_a_pointer_that_is_not_const)
{
    keeps_a_frozen_buffer();
}

static void on_driver(const char *version)
{
    skip_unless(target_is_standin(), "needs the stand-in's older versions");
    standin()->set(version);
    fixture_open(NULL, NULL);
    checks_counts_and_sizes();
    keeps_a_frozen_buffer();
}

TEST_BARE(signatures, serve_on_a_driver_that_cannot_tell_a_kernel_s_parameters)
{
    on_driver("version=12000");
}

TEST_BARE(signatures, and_on_one_that_can_tell_their_sizes)
{
    on_driver("version=12040");
}

TEST_BARE(signatures, and_on_one_that_can_tell_their_number_too)
{
    on_driver("version=13020");
}

TEST(signatures, keep_a_read_only_wrap_an_import_and_an_address_from_it_too)
{
    needs_addresses();

    void *memory = target_device_new(SMALL);
    struct evgpu_buf *wrapped = wrap(EVGPU_BUF_DEVICE | EVGPU_BUF_READONLY, memory, SMALL, NULL);
    struct evgpu_buf *weights = shareable_words(7), *imported;

    gives(evgpu_buf_freeze(weights), 0);
    gives(evgpu_buf_import(dev, weights, &imported), 0);
    gives(evgpu_buf_partition(weights, 256), 0);
    refused(shape(&EVGPU_IN(wrapped), 1), EVGPU_EINVAL, "not const");
    refused(shape(&EVGPU_IN(keep(imported)), 1), EVGPU_EINVAL, "not const");
    refused(shape(&EVGPU_ADDRESS(weights), 1), EVGPU_EINVAL, "not const");
    drop(wrapped);
    target_device_free(memory);
}

TEST(signatures, a_graph_that_passes_a_buffer_for_such_a_pointer_keeps_it_from_being_frozen)
{
    struct evgpu_buf *weights = shareable_words(7);
    struct evgpu_graph *graph;

    gives(evgpu_graph_new(shape(&EVGPU_IN(weights), 1), &graph), 0);
    fails(evgpu_buf_freeze(weights), EVGPU_EBUSY, "graph");
    evgpu_graph_free(graph);
    drain();
    gives(evgpu_buf_freeze(weights), 0);
}

TEST(mistake, a_launch_of_a_kernel_that_was_not_found_gives_its_name)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_launch(chain, evgpu_module_kernel(module(), "test_sett"), &test_one_thread, NULL, 0);
    refused(chain, EVGPU_EINVAL, "\"test_sett\"");
}
