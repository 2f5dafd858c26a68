/* Rows, lists and graphs: which commands they take, and how they fail. */
#include "layered.h"
#include "scatter.h"

enum { CL_OUT_OF_RESOURCES = -5 };
enum direction { UPLOAD, DOWNLOAD, ON_DEVICE, DIRECTIONS };

static const struct evgpu_span odd_row = {.dst_offset = 131, .src_offset = 5, .size = 77};

static struct scatter between(enum direction direction, size_t size)
{
    need_layer();
    return scatter_new(direction == DOWNLOAD ? host_buf(size) : device_buf(size),
                       direction == UPLOAD ? host_buf(size) : device_buf(size));
}

/* Runs the chain, checks its result, and gives how many commands it took. */
static int commands_in(struct evgpu_chain *chain, const struct scatter *scatter)
{
    int before = layer->commands;

    run(chain);

    int commands = layer->commands - before;

    scatter_check(scatter);
    return commands;
}

OPENCL_TEST(rows, a_transfer_takes_one_command_at_any_offset_and_pitch)
{
    for (enum direction direction = UPLOAD; direction <= DOWNLOAD; direction++) {
        /* The last row ends where its buffer does. */
        struct scatter copy = between(direction, 131 + 499 * 101 + 77);

        cr_assert_eq(commands_in(scatter_rows(chain_new(), &copy, 101, 99, odd_row, 500), &copy),
                     1);
    }
    cr_assert_eq(layer->rect_commands, 2);
}

OPENCL_TEST(rows, a_padded_1080p_frame_takes_under_10_commands)
{
    enum { ROWS = 1080, WIDTH = 1920 * 4, PITCH = 8192 };

    /* So that each device buffer has a slab of its own. */
    dev = open_device(NULL, DEVICE_OPTS(.device_reserve = EVGPU_NO_RESERVE));
    for (enum direction direction = 0; direction < DIRECTIONS; direction++) {
        struct scatter frame = between(direction, (size_t)ROWS * PITCH);

        cr_assert_lt(commands_in(scatter_rows(chain_new(), &frame, WIDTH, PITCH,
                                              (struct evgpu_span){3, 5, WIDTH}, ROWS),
                                 &frame),
                     10);
    }
}

OPENCL_TEST(rows, within_one_slab_take_one_command_or_else_one_for_each_row)
{
    static const size_t source_pitches[] = {99, 101};
    struct scatter apart = between(ON_DEVICE, 131 + 499 * 101 + 77);
    struct scatter within = scatter_new(apart.dst, apart.dst);

    cr_assert_eq(commands_in(scatter_rows(chain_new(), &within, 200, 100,
                                          (struct evgpu_span){50, 1, 40}, 40),
                             &within),
                 40, "interleaved rows");
    apart.target = within.target;
    for (size_t i = 0; i < COUNT(source_pitches); i++) {
        int commands = commands_in(
            scatter_rows(chain_new(), &apart, 101, source_pitches[i], odd_row, 500), &apart);

        cr_assert(commands == 1 || commands == 500); /* the second on PoCL before 7 */
    }
}

OPENCL_TEST(lists, take_a_command_for_each_span)
{
    for (enum direction direction = 0; direction < DIRECTIONS; direction++) {
        struct scatter copy = between(direction, 32 * 300);

        cr_assert_eq(commands_in(scatter_list(chain_new(), &copy, 40), &copy), 40);
        cr_assert_eq(commands_in(scatter_list(chain_new(), &copy, 300), &copy), 300);
    }
}

OPENCL_TEST(gpu, rows_and_lists_go_through_memory_that_the_runtime_pinned)
{
    layer->pose_as_gpu = true;
    dev = open_device(NULL, NULL);
    for (enum direction direction = UPLOAD; direction <= DOWNLOAD; direction++) {
        struct scatter copy = between(direction, 64 * KIB);

        run(scatter_list(scatter_rows(chain_new(), &copy, 101, 99, odd_row, 500), &copy, 100));
        scatter_check(&copy);
    }
    cr_assert(layer->rect_commands == 2 && layer->unpinned_transfers == 0);
}

OPENCL_TEST(refused, rows_or_a_span_of_a_list_spoil_the_target_and_no_more)
{
    for (int i = 0; i < 2 * DIRECTIONS; i++) {
        struct scatter copy = between((enum direction)(i / 2), 64 * KIB);

        for (int refused = 1; refused >= 0; refused--) {
            struct evgpu_chain *chain =
                i % 2 ? scatter_rows(chain_new(), &copy, 101, 99, odd_row, 500)
                      : scatter_list(chain_new(), &copy, 20);

            layer->refuse_copy = !refused ? 0 : i % 2 ? 1 : 7;
            ends_with(submit(chain), refused ? EVGPU_EDRIVER : 0);
            drain();
            gives(evgpu_buf_status(copy.dst), refused ? EVGPU_EDEPEND : 0);
            gives(evgpu_buf_mark_valid(copy.dst), 0);
        }
        scatter_check(&copy);
    }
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
    struct evgpu_graph *graph;

    need_layer();
    while (launches--)
        step_add(chain, x, x, 1, NULL);
    gives(evgpu_graph_new(chain, &graph), 0);
    return graph;
}

OPENCL_TEST(graphs, a_run_is_one_command_for_each_step_and_a_refused_one_ends_it)
{
    for (int launches = 5; launches <= 300; launches += 295) {
        struct evgpu_buf *x = device_words(256, 0);
        struct evgpu_graph *graph = adding(x, launches);
        int before = layer->commands;

        run(run_of(graph));
        cr_assert_eq(layer->commands - before, launches);
        holds(x, (uint32_t)launches);

        before = layer->commands;
        layer->refuse_with = CL_OUT_OF_RESOURCES;
        ends_with(submit(run_of(graph)), EVGPU_EDRIVER);
        drain();
        cr_assert_eq(layer->commands, before);
        gives(evgpu_buf_status(x), EVGPU_EDEPEND);
    }
}

OPENCL_TEST(graphs, a_command_that_fails_in_a_long_run_loses_the_device)
{
    struct evgpu_graph *graph = adding(device_words(256, 0), 300);

    layer->spared = 100;
    layer->doom = DOOM_AT_NEXT_LAUNCH;
    ends_with(submit(run_of(graph)), EVGPU_ELOST);
    gives(evgpu_device_status(dev), EVGPU_ELOST);
}
