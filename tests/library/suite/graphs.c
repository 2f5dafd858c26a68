/* Graphs: recorded once, and run as one step that gives what the plain chain would. */
#include "common.h"
#include "standin/standin.h"

static struct evgpu_graph *graph_of(struct evgpu_chain *chain)
{
    struct evgpu_graph *graph;

    gives(evgpu_graph_new(chain, &graph), 0);
    return graph;
}

static struct evgpu_chain *step_graph(struct evgpu_chain *chain, struct evgpu_graph *graph)
{
    evgpu_launch_graph(chain, graph, NULL, 0);
    return chain;
}

/* A fill, two copies and so many launches, whose order shows in out. */
static struct evgpu_chain *mixing(struct evgpu_buf *out, struct evgpu_buf *in, uint32_t launches)
{
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *scratch = evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL);

    evgpu_fill(chain, scratch, 0, SMALL, 3);
    evgpu_copy_2d(chain, scratch, 16, in, 32, &(struct evgpu_span){0, 0, 8}, 30);
    evgpu_copy_list(chain, scratch, in, (struct evgpu_span[]){{900, 0, 8}, {800, 8, 4}}, 2);
    for (uint32_t i = 0; i < launches; i++)
        step_mix(chain, i % 2 ? scratch : out, i % 2 ? out : scratch, i, NULL);
    return chain;
}

static void matches_its_chain(uint32_t launches)
{
    struct evgpu_buf *in = device_buf(SMALL);
    struct evgpu_buf *plain = device_words(SMALL, 1), *recorded = device_words(SMALL, 1);
    struct evgpu_graph *graph = graph_of(mixing(recorded, in, launches));
    uint64_t before = stats().launches;

    for (uint32_t round = 0; round < 3; round++) {
        submit(step_graph(step_set(chain_new(), in, round, NULL), graph));
        submit(mixing(plain, in, launches));
    }
    evgpu_graph_free(graph);
    cr_assert_arr_eq(fetch(recorded), fetch(plain), SMALL);
    drain();
    cr_assert_eq(stats().launches - before, 3 * (2 * (uint64_t)launches + 1));
}

TEST(graphs, give_what_their_chains_give_at_any_length)
{
    matches_its_chain(1);
    matches_its_chain(20);
    matches_its_chain(201);
    run(step_graph(chain_new(), graph_of(chain_new())));
}

TEST(graphs, one_that_the_driver_will_not_build_is_replayed)
{
    skip_unless(target_is_standin(), "needs the stand-in's refusal");
    standin()->set("fail_on=cuGraphCreate,fail_at=1,fail_for_good=1");
    matches_its_chain(201);
    cr_assert_eq(standin()->count("cuGraphLaunch"), 0);
}

TEST_WITH(graphs, the_first_run_waits_for_memory_that_is_still_growing,
          .device_reserve = EVGPU_NO_RESERVE)
{
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *x = device_buf(SMALL),
                     *scratch = evgpu_scratch(chain, EVGPU_BUF_DEVICE, 40 * MIB);

    for (uint8_t i = 0; i < 6; i++)
        evgpu_fill(chain, scratch, 0, SMALL, i);
    evgpu_copy_range(chain, x, 0, scratch, 0, SMALL);
    run(step_graph(chain_new(), graph_of(chain)));
    holds(x, 0x05050505);
}

TEST(graphs, read_only_what_they_have_not_written_whole_and_spoil_as_a_whole)
{
    struct evgpu_buf *in = device_words(SMALL, 1), *work = device_buf(SMALL),
                     *out = device_buf(SMALL);
    struct evgpu_chain *chain =
        step_add(step_add(chain_new(), work, in, 1, NULL), out, work, 1, NULL);

    evgpu_chain_set_label(chain, "model");

    struct evgpu_graph *graph = graph_of(chain);

    spoil(work);
    run(step_graph(chain_new(), graph));
    holds(out, 3);
    gives(evgpu_buf_status(work), 0);
    spoil(in);

    struct outcome *failed = submit(step_graph(chain_new(), graph));

    ends_with(failed, EVGPU_EDEPEND);
    mentions(failed->sentence, "graph \"model\"");
    gives(evgpu_buf_status(work), EVGPU_EDEPEND);
    gives(evgpu_buf_status(out), EVGPU_EDEPEND);
    run(step_graph(step_set(chain_new(), in, 5, NULL), graph));
    holds(out, 7);
}

TEST(graphs, runs_follow_one_another_and_a_cancelled_one_spoils_no_later_one)
{
    struct gate *gate = gate_new(), *ran = counter_new();
    struct evgpu_graph *graph = graph_of(step_gate(chain_new(), ran));
    struct outcome *first = submit(step_graph(chain_behind(gate), graph));
    struct outcome *second = submit(step_graph(chain_new(), graph));

    still_waits(second);
    cancel(first);
    gate_open(gate);
    succeeds(second);
    cr_assert_eq(gate_entered(ran), 1);
}

TEST(graphs, one_that_has_begun_runs_to_its_end)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_words(4, 0);
    struct evgpu_chain *chain = step_add(chain_new(), x, x, 1, gate);

    for (int i = 1; i < 200; i++)
        step_add(chain, x, x, 1, NULL);

    struct outcome *done = submit(step_graph(chain_new(), graph_of(chain)));

    reach(gate);
    cancel(done);
    ends_with(done, EVGPU_ECANCELED);
    gate_open(gate);
    holds(x, 200);
}

TEST(graphs, a_run_orders_its_hidden_arguments_and_parts)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_buf(SMALL), *hidden = device_buf(SMALL);
    struct evgpu_chain *chain = chain_new();

    gives(evgpu_buf_partition(x, SMALL / 2), 0);
    evgpu_fill(chain, x, 0, SMALL / 2, 1);

    struct evgpu_graph *graph = graph_of(chain);

    chain = chain_behind(gate);
    evgpu_fill(chain, x, SMALL / 2, 1, 1);
    evgpu_fill(chain, hidden, 0, 1, 1);
    submit(chain);
    run(step_graph(chain_new(), graph));
    chain = chain_new();
    evgpu_launch_graph(chain, graph, &EVGPU_RANGE(EVGPU_ARG_READ | EVGPU_ARG_HIDDEN, hidden, 0, 1),
                       1);
    still_waits(submit(chain));
}

TEST(graphs, hold_their_buffers_and_modules_without_making_them_busy_or_letting_them_move)
{
    struct evgpu_buf *x = device_buf(SMALL), *in = device_words(SMALL, 2);
    struct evgpu_module *own;
    struct evgpu_chain *chain = chain_new();

    gives(evgpu_module_load(dev, test_module_desc(), &own), 0);
    for (int i = 0; i < 6; i++)
        test_launch_add(chain, own, x, in, 1, NULL);

    struct evgpu_graph *graph = graph_of(chain);

    gives(evgpu_buf_status(x), 0);
    evgpu_module_free(own);
    drop(in);
    submit(step_set(chain_new(), x, 9, NULL));
    chain = chain_new();
    evgpu_discard(chain, x);
    step_graph(chain, graph);
    evgpu_graph_free(graph);
    run(chain);
    holds(x, 3);
    RUN_UNTIL(stats().device_used == SMALL);
}

TEST(graphs, those_that_are_left_go_with_the_handle_and_release_what_they_held)
{
    needs_addresses();

    struct outcome *release = outcome_once();
    void *memory = target_device_new(SMALL);
    struct evgpu_buf *x = wrap(EVGPU_BUF_DEVICE, memory, SMALL, release);
    struct evgpu_graph *graph = graph_of(mixing(x, device_buf(SMALL), 9));
    struct evgpu_chain *unsubmitted = step_graph(chain_new(), graph);

    drop(x);
    evgpu_chain_free(unsubmitted);
    unsubmitted = step_graph(chain_new(), graph_of(step_empty(chain_new())));
    free_handle();
    cr_assert_eq(release->calls, 1);
    evgpu_chain_free(unsubmitted);
    target_device_free(memory);
}

static void not_recorded(struct evgpu_chain *chain, const char *words)
{
    struct evgpu_graph *graph = (void *)chain;

    fails(evgpu_graph_new(chain, &graph), EVGPU_EINVAL, words);
    cr_assert_null(graph);
}

TEST(graphs, what_cannot_be_recorded_or_run_is_refused_with_its_cause)
{
    struct evgpu_buf *x = device_buf(SMALL);
    struct evgpu_chain *chain = chain_new();
    struct evgpu_graph *graph;

    not_recorded(step_return(step_empty(chain_new()), 0), "step 2 (call)");
    not_recorded(step_copy(chain_new(), x, host_buf(SMALL)), "only device buffers");
    not_recorded(step_copy(chain_new(), x, NULL), "NULL buffer");
    not_recorded(chain_on(0), "setting");
    evgpu_notify(chain, record, outcome_never());
    not_recorded(chain, "notify");
    gives(evgpu_graph_new(NULL, &graph), EVGPU_ENOMEM);
    fails(evgpu_graph_new(chain_new(), NULL), EVGPU_EINVAL, "out");
    evgpu_graph_free(NULL);

    chain = chain_new();

    struct evgpu_buf *scratch = evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL);
    struct evgpu_chain *earlier = step_copy(chain_new(), x, scratch);

    graph = graph_of(step_copy(chain, scratch, x));
    refused(earlier, EVGPU_EINVAL, "scratch");
    refused(step_copy(chain_new(), x, scratch), EVGPU_EINVAL, "scratch");
    not_recorded(step_graph(chain_new(), graph), "only launches");
    refused(step_graph(chain_new(), NULL), EVGPU_EINVAL, "NULL");
    chain = chain_new();
    evgpu_launch_graph(chain, graph, &EVGPU_VALUE(test_one_thread), 1);
    refused(chain, EVGPU_EINVAL, "fixed");
    dev = open_device(NULL, NULL);
    refused(step_graph(chain_new(), graph), EVGPU_EINVAL, "another device");
}
