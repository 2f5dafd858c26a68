/* That nothing which is owed starves. In each scene a crowd of requests never lets up: each done
 * submits the next, on memory that it wraps anew. Their releases have to keep pace, and meanwhile
 * ordinary chains, releases and a batcher's items have to be served. */
#include <evgpu/batch.h>
#include <stdlib.h>

#include "support/harness.h"

enum { WIDEST = 256, ITEMS = 12, BODY = 64 };

/* Only the first two leave every stream and worker to others. */
enum work { NOTHING, CALL, LAUNCH, OFFLOAD, WORKS };

static struct crowd {
    uint64_t seed, dice;
    enum work work;
    int priority;
    uint32_t width;
    bool leaving;
    uint64_t served, unreleased;
} crowd;

static uint32_t below(uint32_t bound)
{
    return (uint32_t)(random_next(&crowd.dice) >> 33) % bound;
}

static int do_nothing(void *const *args, void *arg)
{
    (void)args, (void)arg;
    return 0;
}

/* body may be NULL. */
static struct evgpu_chain *new_chain(enum work work, struct evgpu_buf *body)
{
    struct evgpu_chain *chain = chain_new();
    struct evgpu_arg arg = EVGPU_RANGE(EVGPU_ARG_HIDDEN | EVGPU_ARG_READ, body, 0, EVGPU_TO_END);

    if (work == CALL)
        evgpu_call(chain, &arg, body != NULL, do_nothing, NULL);
    else if (work == OFFLOAD)
        evgpu_offload(chain, &arg, body != NULL, do_nothing, NULL);
    else if (work == LAUNCH)
        step_empty(chain);
    return chain;
}

static void on_body_released(int status, void *arg)
{
    (void)status, (void)arg;
    crowd.unreleased--;
}

static void request(int status, void *arg)
{
    static char memory[BODY];
    struct evgpu_buf *body;

    (void)arg;
    cr_assert_eq(status, 0);
    crowd.served++;
    if (crowd.leaving)
        return;
    gives(evgpu_buf_wrap(dev, EVGPU_BUF_HOST, memory, BODY, on_body_released, NULL, &body), 0);

    struct evgpu_chain *chain = new_chain(crowd.work, body);

    evgpu_buf_unref(body);
    evgpu_chain_set_priority(chain, crowd.priority);
    cr_assert_gt(evgpu_submit(chain, request, NULL), 0);
    /* One for each request in flight, one that is due behind it, and as many again to spare. */
    cr_assert_leq(++crowd.unreleased, 4 * crowd.width, "seed %d: releases fall behind",
                  (int)crowd.seed);
}

static struct evgpu_chain *build(const struct evgpu_batch *batch, void *work)
{
    (void)batch;
    return new_chain(*(enum work *)work, NULL);
}

static void let_crowd_go_on(void)
{
    for (uint64_t goal = crowd.served + below(4 * crowd.width); crowd.served < goal;)
        turn();
}

/* Where its batches compete with the crowd, an item that ranks lower may starve, and keep a slot.
 */
static void add_item(struct evgpu_batcher *batcher, bool competes)
{
    static const int priorities[] = {-100, -1, -1, 0, 1, 100};
    struct evgpu_item_opts opts = {.size = sizeof opts, priorities[below(COUNT(priorities))]};
    struct outcome *item = outcome_once();

    accepted(item, evgpu_batcher_add(batcher, &opts, record, item));
    if (!competes || opts.priority >= crowd.priority)
        succeeds(item);
}

/* These need nothing but the loop. */
static void ask_for_callbacks(void)
{
    struct outcome *release = outcome_once();
    struct evgpu_buf *body = wrap(EVGPU_BUF_HOST, memory_new(BODY), BODY, release);
    struct evgpu_chain *chain = new_chain(CALL, body);
    struct outcome *let_go = on_release(chain);

    evgpu_chain_set_priority(chain, -(int)below(2));
    drop(body);
    run(chain);
    succeeds(let_go);
    succeeds(release);
}

static void play_scene(uint64_t seed)
{
    static const int priorities[] = {0, 1, 1, 50};
    struct evgpu_batcher *batcher;

    crowd = (struct crowd){.seed = seed, .dice = seed << 32, .work = seed % WORKS};
    crowd.priority = priorities[below(COUNT(priorities))];
    crowd.width = WIDEST >> below(4);

    enum work batch_work = below(4) ? crowd.work : CALL;
    struct evgpu_batcher_opts opts = {sizeof opts, .slots = 1 + below(2), .max_items = 1};

    fixture_open(OPTS(.worker_threads = 1), DEVICE_OPTS(.compute_streams = 1, .stream_depth = 1));
    gives(evgpu_batcher_new(gpu, &opts, build, &batch_work, &batcher), 0);
    for (uint32_t i = 0; i < crowd.width; i++)
        request(0, NULL);
    for (int i = 0; i < ITEMS; i++) {
        add_item(batcher, batch_work >= LAUNCH);
        let_crowd_go_on();
        if (!below(3))
            ask_for_callbacks();
    }
    crowd.leaving = true;
    drain();
    fixture_close();
}

TEST_BARE(progress, releases_and_batches_are_served_while_a_crowd_goes_on)
{
    const char *text = getenv("EVGPU_TORTURE_SEED");
    uint64_t first = text ? strtoull(text, NULL, 10) : 1;

    for (uint64_t seed = first; seed < first + rounds(target_is_opencl() ? 4 : 12, 200); seed++)
        play_scene(seed);
}
