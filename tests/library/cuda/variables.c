/* evgpu_cuda_module_buf(), on the variables of variables.cu. */
#include <evgpu/cuda_interop.h>

#include "raw.h"

#define HIDDEN(access, buf) EVGPU_RANGE((access) | EVGPU_ARG_HIDDEN, buf, 0, EVGPU_TO_END)

extern const struct evgpu_module_desc variables_module;

static struct evgpu_module *loaded;
static struct evgpu_buf *factors, *total;

static struct evgpu_buf *variable(const char *name)
{
    struct evgpu_buf *buf;

    gives(evgpu_cuda_module_buf(loaded, name, &buf), 0);
    return keep(buf);
}

static void load(void)
{
    gives(evgpu_module_load(dev, &variables_module, &loaded), 0);
    factors = variable("factors");
    total = variable("total");
}

static struct evgpu_chain *add_factor(struct evgpu_chain *chain, uint32_t index)
{
    struct evgpu_arg args[] = {EVGPU_VALUE(index), HIDDEN(EVGPU_ARG_READ, factors),
                               HIDDEN(EVGPU_ARG_READ | EVGPU_ARG_WRITE, total)};

    evgpu_launch(chain, evgpu_module_kernel(loaded, "add_factor"), &test_one_thread, args, 3);
    return chain;
}

TEST(variables, have_their_sizes_and_initial_values_and_can_be_set)
{
    load();
    cr_assert(evgpu_buf_size(factors) == 16 && evgpu_buf_size(total) == 4);
    cr_assert_null(evgpu_buf_data(factors));
    cr_assert_eq(stats().device_used, 0);
    run(add_factor(chain_new(), 2));
    holds(total, 3);
    run(add_factor(step_copy(chain_new(), factors, host_words(16, 100)), 0));
    holds(total, 103);
}

TEST(variables, are_ordered_like_any_buffer_even_after_a_discard)
{
    struct gate *gate = gate_new();

    load();

    struct evgpu_buf *tens = host_words(16, 10);
    struct evgpu_chain *overwrite = chain_new();

    submit(add_factor(step_gate(chain_new(), gate), 3));
    evgpu_discard(overwrite, factors);

    struct outcome *written = submit(step_copy(overwrite, factors, tens));

    submit(add_factor(chain_new(), 3));
    still_waits(written);
    gate_open(gate);
    holds(total, 4 + 10);
}

TEST(variables, the_same_name_gives_the_same_buffer_and_each_load_has_its_own)
{
    struct evgpu_buf *again;

    load();
    gives(evgpu_cuda_module_buf(loaded, "total", &again), 0);
    cr_assert_eq(again, total);
    evgpu_buf_unref(again);
    run(add_factor(chain_new(), 1));

    struct evgpu_buf *first = total;

    load();
    holds(total, 0);
    holds(first, 2);
}

TEST(variables, a_spoiled_one_stays_so_with_no_references_until_it_is_written)
{
    load();
    ends_with(submit(step_copy(step_return(chain_new(), 42), factors, host_words(16, 9))), 42);
    drain();
    drop(factors);
    factors = variable("factors");
    gives(evgpu_buf_status(factors), EVGPU_EDEPEND);
    ends_with(submit(add_factor(chain_new(), 0)), EVGPU_EDEPEND);
    run(step_copy(chain_new(), factors, host_words(16, 9)));
    holds(factors, 9);
}

STANDIN_TEST(variables, keep_their_module_loaded_while_they_are_referenced_or_in_use)
{
    struct evgpu_buf *host = host_words(16, 0);

    load();
    evgpu_module_free(loaded);
    drop(total);
    driver_set("pause=download");

    struct outcome *done = submit(step_copy(chain_new(), host, factors));

    drop(factors);
    still_waits(done);
    cr_assert_eq(driver_count("cuModuleUnload"), 0);
    driver_set("pause=none");
    succeeds(done);
    cr_assert_eq(((uint32_t *)evgpu_buf_data(host))[3], 4);
    RUN_UNTIL(driver_count("modules") == 0);
}

TEST(variables, one_that_only_a_chain_still_has_can_be_asked_for_again)
{
    load();

    struct evgpu_chain *chain = add_factor(chain_new(), 0);

    drop(total);
    total = variable("total");
    run(chain);
    evgpu_module_free(loaded);
    holds(total, 1);
}

TEST(variables, may_outlive_their_handle)
{
    load();
    drop(total);
    free_handle();
    cr_assert_eq(evgpu_buf_size(factors), 16);
    cr_assert(!standin() || driver_count("live") == 0);
}

TEST(variables, may_be_used_by_a_graph)
{
    struct evgpu_chain *chain = chain_new();
    struct evgpu_graph *graph;

    load();
    for (uint32_t i = 0; i < 8; i++)
        add_factor(chain, i % 4);
    gives(evgpu_graph_new(chain, &graph), 0);
    for (int i = 0; i < 2; i++) {
        evgpu_launch_graph(chain = chain_new(), graph, NULL, 0);
        run(step_copy(chain, factors, host_words(16, 100)));
    }
    holds(total, 20 + 800);
}

TEST(variables, mistakes_are_named)
{
    struct evgpu_buf *buf = NULL;

    load();
    fails(evgpu_cuda_module_buf(loaded, "absent", &buf), EVGPU_EINVAL, "absent");
    fails(evgpu_cuda_module_buf(loaded, "add_factor", &buf), EVGPU_EINVAL, "no variable");
    fails(evgpu_cuda_module_buf(loaded, "", &buf), EVGPU_EINVAL, "empty");
    fails(evgpu_cuda_module_buf(loaded, NULL, &buf), EVGPU_EINVAL, "NULL");
    fails(evgpu_cuda_module_buf(loaded, "total", NULL), EVGPU_EINVAL, "out");
    gives(evgpu_cuda_module_buf(NULL, "total", &buf), EVGPU_EINVAL);
    gives(evgpu_module_load(open_device("cpu", NULL), &variables_module, &loaded), 0);
    fails(evgpu_cuda_module_buf(loaded, "total", &buf), EVGPU_ENOTSUP, "not a CUDA device");
    cr_assert_null(buf);
}

STANDIN_TEST(variables, a_refusal_may_be_tried_again_and_a_fault_loses_the_device)
{
    struct evgpu_buf *buf;

    gives(evgpu_module_load(dev, &variables_module, &loaded), 0);
    driver_set("fail_on=cuModuleGetGlobal,fail_at=1,fail_with=2");
    fails(evgpu_cuda_module_buf(loaded, "total", &buf), EVGPU_ENOMEM, "OUT_OF_MEMORY");
    holds(variable("total"), 0);
    driver_set("fail_at=1,fail_with=700");
    gives(evgpu_cuda_module_buf(loaded, "factors", &buf), EVGPU_ELOST);
    fails(evgpu_cuda_module_buf(loaded, "total", &buf), EVGPU_ELOST, "ILLEGAL_ADDRESS");
}
