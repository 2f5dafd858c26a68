/* Graphs: what the driver builds and is asked for each run, and what happens when it will not. */
#include <string.h>

#include "raw.h"
#include "support/scatter.h"

enum { LAUNCHES = 76, SIZE = 4096 };

static const char *const build_calls[] = {
    "cuGraphCreate",        "cuGraphAddKernelNode",        "cuGraphAddMemcpyNode",
    "cuGraphAddMemsetNode", "cuGraphInstantiateWithFlags", "cuStreamCreateWithPriority",
    "cuGraphUpload"};

static struct evgpu_graph *recorded(struct evgpu_chain *chain)
{
    struct evgpu_graph *graph;

    gives(evgpu_graph_new(chain, &graph), 0);
    return graph;
}

static struct evgpu_chain *run_of(struct evgpu_graph *graph)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_launch_graph(chain, graph, NULL, 0);
    return chain;
}

static struct evgpu_graph *adding(struct evgpu_buf *x, int launches)
{
    struct evgpu_chain *chain = chain_new();

    while (launches--)
        step_add(chain, x, x, 1, NULL);
    return recorded(chain);
}

STANDIN_TEST(graphs, a_run_of_76_launches_takes_at_most_4_driver_calls_beside_polls)
{
    enum { RUNS = 50, WARM_UP = 70 };
    struct evgpu_buf *x = device_words(256, 0);
    uint64_t streams = driver_count("streams"), launches = driver_count("cuLaunchKernel");
    struct evgpu_graph *graph = adding(x, LAUNCHES);

    for (int i = 0; i < WARM_UP; i++) /* makes an event for each of the stream's places */
        run(run_of(graph));
    cr_assert_leq(fewest_calls_of_a_run(graph, RUNS), 4);
    cr_assert_eq(driver_count("cuGraphLaunch"), RUNS + WARM_UP);
    cr_assert_eq(driver_count("cuLaunchKernel"), launches);
    cr_assert_eq(driver_count("cuGraphInstantiateWithFlags"), 1);
    cr_assert_eq(driver_count("cold_graphs"), 0);
    cr_assert_eq(driver_count("streams"), streams, "the upload's stream was kept");
    holds(x, (RUNS + WARM_UP) * LAUNCHES);
}

STANDIN_TEST(graphs, are_built_run_and_freed_off_the_loop)
{
    struct evgpu_buf *x = device_words(256, 0);

    module();

    uint64_t before = standin()->count_here("calls");

    driver_set("hold=cuGraphInstantiateWithFlags");

    struct evgpu_graph *graph = adding(x, LAUNCHES);
    struct outcome *first = submit(run_of(graph));

    RUN_UNTIL(driver_count("held") > 0);
    run(step_empty(chain_new()));
    evgpu_graph_free(graph);
    driver_set("hold=none");
    succeeds(first);
    holds(x, LAUNCHES);
    RUN_UNTIL(driver_count("graphs") == 0);
    cr_assert_eq(standin()->count_here("calls"), before);
}

/* With one hardware queue, the upload is behind the kernel at the gate. */
TEST_BARE(graphs, a_fault_ends_the_wait_for_an_upload_that_is_held_up)
{
    driver_set("order=fifo,wake=0");
    fixture_open(NULL, NULL);

    struct evgpu_buf *x = device_words(256, 0), *y = device_words(256, 0);
    struct gate *gate = gate_new();
    struct outcome *held = submit(step_add(chain_new(), y, y, 1, gate));

    RUN_UNTIL(driver_count("running") == 1);

    uint64_t queries = driver_count("cuStreamQuery");
    struct outcome *first = submit(run_of(adding(x, LAUNCHES)));

    RUN_UNTIL(driver_count("cuStreamQuery") > queries + 3);
    cr_assert(driver_count("cuGraphUpload") == 1 && driver_count("cuGraphLaunch") == 0);
    driver_set("fault=0");
    ends_with(held, EVGPU_ELOST);
    ends_with(first, EVGPU_ELOST);
    RUN_UNTIL(driver_count("graphs") == 0);
    driver_set("wake=1");
}

STANDIN_TEST(graphs, one_of_fewer_than_5_steps_is_replayed)
{
    struct evgpu_buf *x = device_words(256, 0);

    run(run_of(adding(x, 4)));
    cr_assert_eq(driver_count("cuGraphCreate"), 0);
    run(run_of(adding(x, 5)));
    cr_assert_eq(driver_count("cuGraphLaunch"), 1);
    holds(x, 9);
}

STANDIN_TEST(graphs, so_is_one_with_a_very_long_list)
{
    struct scatter copy = scatter_new(device_buf(64 * KIB), device_buf(64 * KIB));

    run(run_of(recorded(scatter_list(chain_new(), &copy, 1025))));
    cr_assert_eq(driver_count("cuGraphCreate"), 0);
    scatter_check(&copy);
}

/* Every kind of step, each of which needs the one before. */
static struct evgpu_chain *of_every_kind(const struct scatter *copy)
{
    struct evgpu_chain *chain = chain_new();
    uint32_t *words = (void *)copy->source;

    evgpu_fill(chain, copy->src, 1001, 1002, 0xa5);
    memset(copy->source + 1001, 0xa5, 1002);
    step_add(chain, copy->src, copy->src, 7, NULL);
    for (size_t i = 0; i < SIZE / sizeof *words; i++)
        words[i] += 7;
    scatter_rows(chain, copy, 101, 99, (struct evgpu_span){3, 5, 77}, 30);
    scatter_rows(chain, copy, 20, 0, (struct evgpu_span){3100, 995, 10}, 3);
    scatter_list(chain, copy, 10);
    evgpu_copy_range(chain, copy->dst, 3333, copy->dst, 1, 500);
    memcpy(copy->target + 3333, copy->target + 1, 500);
    return chain;
}

static struct scatter two_buffers(void)
{
    return scatter_new(device_buf(SIZE), device_buf(SIZE));
}

static void every_kind_runs_right(void)
{
    struct scatter copy = two_buffers();
    struct evgpu_graph *graph = recorded(of_every_kind(&copy));

    run(run_of(graph));
    scatter_check(&copy);
    evgpu_graph_free(graph);
}

TEST(graphs, hold_every_kind_of_step)
{
    every_kind_runs_right();
    cr_assert(!standin() || driver_count("cuGraphLaunch") == 1);
}

TEST_BARE(graphs, on_the_oldest_driver_and_as_hardware_behaves_too)
{
    driver_set("version=12000,hardware=1");
    fixture_open(NULL, NULL);
    every_kind_runs_right();
    cr_assert_eq(driver_count("cuGraphLaunch"), 1);
}

STANDIN_TEST(graphs, whichever_call_of_a_build_is_refused_the_replay_has_the_same_result)
{
    uint64_t streams = driver_count("streams");

    for (size_t i = 0; i < COUNT(build_calls); i++) {
        for (int nth = 1;; nth++) {
            uint64_t failures = driver_count("failures"), launched = driver_count("cuGraphLaunch");

            driver_fail(build_calls[i], nth, nth % 2 ? 2 : 801);
            every_kind_runs_right();
            RUN_UNTIL(driver_count("graphs") == 0);
            cr_assert_eq(driver_count("streams"), streams);
            if (driver_count("failures") == failures) {
                cr_assert_gt(nth, 1, "%s was not called", build_calls[i]);
                break;
            }
            cr_assert_eq(driver_count("cuGraphLaunch"), launched);
        }
    }
}

STANDIN_TEST(graphs, a_long_replay_never_fills_the_driver_s_queue)
{
    struct evgpu_buf *x = device_words(256, 0);

    driver_set("order=late,races=none");
    driver_fail("cuGraphInstantiateWithFlags", 1, 2);
    run(run_of(adding(x, 3000)));
    holds(x, 3000);
    cr_assert(driver_count("cuGraphLaunch") == 0 && driver_count("queue_full") == 0);
}

TEST_BARE(graphs, nor_does_one_of_long_lists)
{
    enum { SPANS = 3001 };

    driver_set("version=12000,order=late,depth=400,races=none"); /* each span is a call */
    fixture_open(NULL, NULL);

    struct scatter copy = scatter_new(device_buf(SPANS * 32), device_buf(SPANS * 32));
    struct evgpu_chain *chain = scatter_list(chain_new(), &copy, SPANS);

    for (int i = 0; i < 30; i++)
        scatter_list(chain, &copy, 60);
    scatter_rows(chain, &copy, 20, 0, (struct evgpu_span){7, 995, 10}, 1000);
    run(run_of(recorded(chain)));
    cr_assert(driver_count("cuGraphLaunch") == 0 && driver_count("queue_full") == 0);
    scatter_check(&copy);
}

STANDIN_TEST(graphs, a_replay_that_is_cancelled_during_its_first_call_runs_to_its_end)
{
    struct evgpu_buf *x = device_words(256, 0);

    module();
    driver_fail("cuGraphInstantiateWithFlags", 1, 2);
    driver_set("hold=cuLaunchKernel");

    struct outcome *done = submit(run_of(adding(x, 300)));

    RUN_UNTIL(driver_count("held") > 0);
    cancel(done);
    ends_with(done, EVGPU_ECANCELED);
    driver_set("hold=none");
    holds(x, 300);
}

STANDIN_TEST(graphs, one_that_is_freed_while_it_is_built_keeps_the_handle_busy)
{
    struct evgpu_buf *x = device_words(256, 0);

    module();
    driver_set("hold=cuGraphInstantiateWithFlags");

    struct evgpu_graph *graph = adding(x, LAUNCHES);

    RUN_UNTIL(driver_count("held") > 0);
    evgpu_graph_free(graph);
    drop(x);

    struct outcome *idle = when_idle();

    still_waits(idle);
    driver_set("hold=none");
    succeeds(idle);
    cr_assert_eq(stats().device_used, 0);
}

TEST_BARE(graphs, a_fault_in_any_of_their_calls_loses_the_device_by_name)
{
    for (size_t i = 0; i <= COUNT(build_calls); i++) {
        driver_set("fault=none");
        fixture_open(NULL, DEVICE_OPTS(.device_reserve = MIB, .host_reserve = EVGPU_NO_RESERVE));

        struct scatter copy = two_buffers();
        struct evgpu_chain *chain = of_every_kind(&copy);
        struct outcome *lost = on_lost();

        driver_fail(i < COUNT(build_calls) ? build_calls[i] : "cuGraphLaunch", 1, 700);
        chain = run_of(recorded(chain));
        evgpu_submit(chain, NULL, NULL); /* refused, if the loss has been seen by now */
        ends_with(lost, EVGPU_ELOST);
        mentions(lost->sentence, "ILLEGAL_ADDRESS");
        fixture_close();
    }
}

STANDIN_TEST(graphs, a_refused_launch_spoils_what_the_run_writes_and_the_next_one_works)
{
    struct evgpu_buf *x = device_words(256, 0);
    struct evgpu_graph *graph = adding(x, 5);

    driver_fail("cuGraphLaunch", 1, 2);
    ends_with(submit(run_of(graph)), EVGPU_ENOMEM);
    ends_with(submit(run_of(graph)), EVGPU_EDEPEND);
    run(step_set(chain_new(), x, 10, NULL));
    run(run_of(graph));
    holds(x, 15);
}

STANDIN_TEST(graphs, a_failure_to_destroy_one_harms_nothing)
{
    driver_fail("cuGraphDestroy+cuGraphExecDestroy+cuStreamDestroy", 1, 1);
    driver_set("fail_for_good=1");
    every_kind_runs_right();
    RUN_UNTIL(driver_count("graphs") == 0);
    cr_assert(driver_count("failures") == 3 && driver_count("cuGraphLaunch") == 1);
    driver_set("fail_at=0,fail_for_good=0");
    every_kind_runs_right();
}
