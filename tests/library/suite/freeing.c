/* evgpu_free() at any moment, and what outlives it. */
#include <pthread.h>

#include "common.h"

static void open_the_gates(struct outcome *outcome)
{
    (void)outcome;
    gates_open_all();
}

TEST_WITH(free, cancels_every_kind_of_pending_work_and_runs_the_callbacks, .device_limit = SMALL)
{
    struct gate *gate = gate_new(), *ran = counter_new();
    struct evgpu_module *loaded = NULL;
    struct evgpu_chain *chain = step_gate(chain_behind(gate), ran);
    struct outcome *load = outcome_once();

    device_buf(SMALL);
    evgpu_device_on_lost(dev, record, outcome_never());
    struct outcome *owed[] = {notify(chain),   on_release(chain), NULL,
                              when_room(1, 0), when_idle(),       load};
    (owed[2] = submit(chain))->then = open_the_gates;
    gives(evgpu_set_timeout(gpu, owed[2]->id, 3600000000), 0);
    accepted(load, evgpu_module_load_async(dev, test_module_desc(), &loaded, record, load));
    free_handle();
    for (size_t i = 0; i < COUNT(owed); i++)
        cr_assert(owed[i]->calls == 1 && owed[i]->status == EVGPU_ECANCELED, "%zu got %d", i,
                  owed[i]->status);
    cr_assert_eq(gate_entered(ran), 0);
    cr_assert_null(loaded);
}

static void *open_a_little_later(void *gate)
{
    readable(-1, 20);
    gate_open(gate);
    return NULL;
}

static void check_gate_was_left(struct outcome *outcome)
{
    cr_assert_eq(gate_left(outcome->arg), 1);
}

static void blocks_until_the_gate_opens(struct evgpu_chain *chain, struct gate *gate)
{
    struct outcome *released = on_release(chain), *done = submit(chain);
    pthread_t opener;

    released->then = check_gate_was_left;
    released->arg = gate;
    reach(gate);
    cr_assert_eq(pthread_create(&opener, NULL, open_a_little_later, gate), 0);
    free_handle();
    cr_assert_eq(gate_left(gate), 1);
    cr_assert_eq(done->status, EVGPU_ECANCELED);
    cr_assert(released->calls == 1 && released->status == 0);
    pthread_join(opener, NULL);
}

TEST(free, blocks_while_a_kernel_runs)
{
    struct gate *gate = gate_new();

    blocks_until_the_gate_opens(step_set(chain_new(), device_buf(SMALL), 1, gate), gate);
}

TEST(free, blocks_while_an_offload_runs)
{
    struct gate *gate = gate_new();

    blocks_until_the_gate_opens(step_host_write(chain_new(), host_buf(SMALL), 1, gate), gate);
}

static void try_new_work(struct outcome *outcome)
{
    struct evgpu_device *no_device;
    struct evgpu_module *no_module;
    struct evgpu_stream *no_stream;
    struct evgpu_buf *no_buf;
    struct outcome *never = outcome_never();

    (void)outcome;
    refused(step_empty(chain_new()), EVGPU_ECLOSED, "free|clos");
    gives(evgpu_when_idle(gpu, record, never), EVGPU_ECLOSED);
    gives(evgpu_when_room(dev, 1, 1, record, never), EVGPU_ECLOSED);
    gives(evgpu_module_load_async(dev, test_module_desc(), &no_module, record, never),
          EVGPU_ECLOSED);
    gives(evgpu_module_load(dev, test_module_desc(), &no_module), EVGPU_ECLOSED);
    gives(evgpu_device_open(gpu, "cpu", NULL, &no_device), EVGPU_ECLOSED);
    gives(evgpu_stream_new(dev, 0, &no_stream), EVGPU_ECLOSED);
    gives(evgpu_buf_new(dev, EVGPU_BUF_HOST, 1, &no_buf), EVGPU_ECLOSED);
    gives(evgpu_buf_wrap(dev, EVGPU_BUF_HOST, never, 1, record, never, &no_buf), EVGPU_ECLOSED);
    cr_assert_lt(evgpu_dispatch(gpu), 0);
    evgpu_free(gpu);
}

TEST(free, meanwhile_new_work_is_refused_and_freeing_again_is_harmless)
{
    struct outcome *done = submit(step_empty(chain_new()));

    done->then = try_new_work;
    free_handle();
    cr_assert_eq(done->calls, 1);
}

static void free_inside(struct outcome *outcome)
{
    (void)outcome;
    evgpu_free(gpu);
    gates_open_all();
    cr_assert_str_not_empty(evgpu_device_name(dev), "the handle lasts until dispatch returns");
    refused(chain_new(), EVGPU_ECLOSED, "free|clos");
}

static int free_in_call(void *const *args, void *arg)
{
    (void)args, (void)arg;
    free_inside(NULL);
    return 0;
}

static void dispatch_until_closed(void)
{
    int result;

    WAIT_UNTIL((result = evgpu_dispatch(gpu)) < 0);
    gpu = NULL;
    gives(result, EVGPU_ECLOSED);
    fixture_close();
}

TEST_BARE(free, inside_any_callback_takes_effect_at_the_end_of_that_dispatch)
{
    for (int place = 0; place < 8; place++) {
        fixture_open(NULL, NULL);
        struct evgpu_chain *chain = step_empty(chain_on(0));
        struct outcome *wrapped = outcome_once(), *load = outcome_once(), *notified = notify(chain);
        struct evgpu_module *loaded;

        if (place == 7)
            evgpu_call(chain, NULL, 0, free_in_call, NULL);
        struct outcome *released = on_release(step_empty(chain));
        struct outcome *callbacks[] = {notified,        released,    submit(chain), wrapped,
                                       when_room(1, 1), when_idle(), load};
        if (place < 7)
            callbacks[place]->then = free_inside;
        /* Idleness would never come behind a gate, and on a GPU neither would a module. */
        if (place != 5 && !(place == 6 && target_is_cuda()))
            submit(step_gate(chain_on(1), gate_new()));
        if (place == 6)
            accepted(load, evgpu_module_load_async(dev, test_module_desc(), &loaded, record, load));
        load->calls_owed = place == 6;
        drop(wrap(EVGPU_BUF_HOST, memory_new(SMALL), SMALL, wrapped));
        dispatch_until_closed();
    }
}

TEST(free, inside_the_notice_of_a_lost_device_still_ends_its_chains)
{
    needs_faults();
    struct gate *gate = gate_new();

    on_lost()->then = free_inside;
    submit(step_fault(chain_on(0), gate));
    submit(step_empty(chain_on(0)));
    gate_open(gate);
    dispatch_until_closed();
}

TEST_BARE(free, after_any_number_of_dispatches_owes_nothing_and_leaks_nothing)
{
    for (size_t turns = 0; turns < rounds(8, 200); turns++) {
        fixture_open(NULL, DEVICE_OPTS(.device_reserve = EVGPU_NO_RESERVE, .stream_depth = 4,
                                       .host_reserve = MIB));
        struct evgpu_buf *x = device_buf(SMALL), *h = host_words(SMALL, 0);

        for (unsigned i = 0; i < 12; i++) {
            struct evgpu_chain *chain = i % 2 ? chain_new() : chain_on(0);
            struct evgpu_buf *own = wrap(EVGPU_BUF_HOST, memory_new(SMALL), SMALL, outcome_once());

            notify(step_add(step_copy(chain, x, h), x, x, 1, NULL));
            on_release(step_copy(step_return(step_copy(chain, own, x), 0), h, own));
            submit(step_host_write(chain, evgpu_scratch(chain, EVGPU_BUF_HOST, SMALL), 1, NULL));
            drop(own);
        }
        for (size_t i = 0; i < turns * turns % 97; i++)
            turn();
        fixture_close();
    }
}

TEST(free, a_wrap_that_outlives_the_handle_is_released_inside_its_last_unref)
{
    struct outcome *released = outcome_once();
    struct evgpu_buf *own = wrap(EVGPU_BUF_HOST, memory_new(SMALL), SMALL, released);

    run(step_copy(chain_new(), own, device_words(SMALL, 2)));
    free_handle();
    holds(own, 2);
    drop(keep(evgpu_buf_ref(own)));
    cr_assert_eq(released->calls, 0);
    drop(own);
    cr_assert(released->calls == 1 && released->status == 0);
}

TEST(free, a_chain_that_was_never_submitted_is_freed_afterwards)
{
    struct outcome *released = outcome_once();
    struct evgpu_chain *chain = chain_on(0);
    struct evgpu_buf *own = wrap(EVGPU_BUF_HOST, memory_new(SMALL), SMALL, released);
    struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, SMALL);

    evgpu_on_release(step_add(step_copy(chain, x, own), x, x, 1, NULL), record, outcome_never());
    drop(own);
    free_handle();
    cr_assert_eq(released->calls, 0);
    evgpu_chain_free(chain);
    cr_assert_eq(released->calls, 1);
}

TEST(free, a_buffer_whose_write_it_cancelled_stays_spoiled)
{
    struct evgpu_buf *h = host_buf(SMALL);

    submit(step_host_write(chain_behind(gate_new()), h, 1, NULL))->then = open_the_gates;
    free_handle();
    gives(evgpu_buf_status(h), EVGPU_EDEPEND);
    gives(evgpu_buf_mark_valid(h), 0);
    gives(evgpu_buf_status(h), 0);
}
