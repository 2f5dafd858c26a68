/* evgpu_call() and evgpu_offload(): where they run, what they are given, whom they hold up. */
#include <pthread.h>
#include <string.h>

#include "common.h"

typedef void (*add_host_step)(struct evgpu_chain *chain, const struct evgpu_arg *args, size_t count,
                              evgpu_host_fn fn, void *arg);
static const add_host_step both_kinds[] = {evgpu_call, evgpu_offload};

static int note_thread(void *const *args, void *thread)
{
    (void)args;
    *(pthread_t *)thread = pthread_self();
    return 0;
}

TEST(host_step, a_call_runs_on_the_loop_and_an_offload_does_not)
{
    pthread_t call = 0, offload = 0;
    struct evgpu_chain *chain = chain_new();

    evgpu_call(chain, NULL, 0, note_thread, &call);
    evgpu_offload(chain, NULL, 0, note_thread, &offload);
    struct outcome *done = submit(chain);
    cr_assert_eq(call, 0, "the call ran inside evgpu_submit()");
    succeeds(done);
    cr_assert(pthread_equal(call, pthread_self()));
    cr_assert(offload && !pthread_equal(offload, pthread_self()));
}

struct seen {
    void *first, *second;
    uint64_t value;
};

static int note_args(void *const *args, void *arg)
{
    *(struct seen *)arg = (struct seen){args[0], args[2], *(const uint64_t *)args[1]};
    return 0;
}

TEST(host_step, gets_the_addresses_of_ranges_and_values_but_not_of_hidden_buffers)
{
    char *memory = memory_new(SMALL);
    struct evgpu_buf *pooled = host_buf(SMALL), *own = wrap(EVGPU_BUF_HOST, memory, SMALL, NULL);

    for (size_t i = 0; i < COUNT(both_kinds); i++) {
        uint64_t value = 0x1122334455667788;
        struct evgpu_arg args[] = {EVGPU_RANGE(EVGPU_ARG_READ | EVGPU_ARG_HIDDEN, own, 0, 1),
                                   EVGPU_RANGE(EVGPU_ARG_WRITE, pooled, 13, 5), EVGPU_VALUE(value),
                                   EVGPU_RANGE(EVGPU_ARG_READ, own, 7, EVGPU_TO_END)};
        struct evgpu_chain *chain = chain_new();
        struct seen seen = {0};

        both_kinds[i](chain, args, COUNT(args), note_args, &seen);
        explicit_bzero(&value, sizeof(value));
        run(chain);
        cr_assert_eq(seen.first, (char *)evgpu_buf_data(pooled) + 13);
        cr_assert_eq(seen.second, memory + 7);
        cr_assert_eq(seen.value, 0x1122334455667788);
    }
}

TEST(host_step, a_device_buffer_gives_its_device_address)
{
    needs_addresses();
    struct evgpu_buf *x = device_words(SMALL, 9);

    for (size_t i = 0; i < COUNT(both_kinds); i++) {
        uint64_t value = 0;
        struct evgpu_arg args[] = {EVGPU_IN(x), EVGPU_VALUE(value),
                                   EVGPU_RANGE(EVGPU_ARG_READ, x, 100, 4)};
        struct evgpu_chain *chain = chain_new();
        struct seen seen = {0};

        both_kinds[i](chain, args, COUNT(args), note_args, &seen);
        run(chain);
        cr_assert_eq((uintptr_t)seen.first % 256, 0);
        cr_assert_eq((uintptr_t)seen.second, (uintptr_t)seen.first + 100);
        holds(wrap(EVGPU_BUF_DEVICE, seen.first, SMALL, NULL), 9);
    }
}

static int double_words(void *const *args, void *arg)
{
    uint32_t *words = args[0];

    (void)arg;
    for (size_t i = 0; i < SMALL / 4; i++)
        words[i] *= 2;
    return 0;
}

TEST(host_step, sees_the_steps_before_it_and_is_seen_by_those_after)
{
    struct evgpu_buf *x = device_buf(SMALL), *h = host_buf(SMALL);
    struct evgpu_chain *chain = step_set(chain_new(), x, 3, NULL);

    for (size_t i = 0; i < COUNT(both_kinds); i++) {
        step_copy(chain, h, x);
        both_kinds[i](chain, &EVGPU_INOUT(h), 1, double_words, NULL);
        step_add(step_copy(chain, x, h), x, x, 1, NULL);
    }
    run(chain);
    holds(x, 15);
}

static int fail_with(void *const *args, void *arg)
{
    (void)arg;
    return *(const int *)args[0];
}

TEST(host_step, its_result_fails_the_chain_and_later_steps_are_skipped)
{
    const int results[] = {OWN_ERROR, -1, INT32_MAX, INT32_MIN, EVGPU_ELOST, EVGPU_ECANCELED};
    struct gate *before = counter_new(), *after = counter_new();
    unsigned later_calls = 0;

    for (size_t i = 0; i < 2 * COUNT(results); i++) {
        struct evgpu_chain *chain = step_gate(chain_new(), before);

        both_kinds[i % 2](chain, &EVGPU_VALUE(results[i / 2]), 1, fail_with, NULL);
        evgpu_call(step_gate(chain, after), NULL, 0, count_step, &later_calls);
        evgpu_offload(chain, NULL, 0, count_step, &later_calls);
        struct outcome *done = submit(chain);
        ends_with(done, results[i / 2]);
        mentions(done->sentence, i % 2 ? "offload" : "call");
    }
    drain();
    cr_assert_eq(gate_entered(before), 2 * COUNT(results));
    cr_assert_eq(gate_entered(after) + later_calls, 0);
    gives(evgpu_device_status(dev), 0);
}

TEST(host_step, holds_up_only_the_work_that_depends_on_it)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *h = host_buf(SMALL), *x = device_buf(SMALL), *y = device_buf(SMALL);
    struct evgpu_buf *other = host_words(SMALL, 1);

    submit(step_host_write(chain_all_on(0), h, 4, gate));
    struct outcome *dependant = submit(step_add(step_copy(chain_all_on(0), x, h), x, x, 1, NULL));
    reach(gate);
    run(step_copy(step_add(step_copy(chain_all_on(0), y, other), y, y, 1, NULL), other, y));
    holds(other, 2);
    still_waits(dependant);
    gate_open(gate);
    holds(x, 5);
}

static int submit_from_step(void *const *args, void *inner)
{
    (void)args;
    gives(evgpu_dispatch(gpu), EVGPU_EBUSY);
    *(struct outcome **)inner = submit(step_empty(chain_new()));
    return 0;
}

TEST(host_step, a_call_may_call_anything)
{
    struct outcome *inner = NULL;
    struct evgpu_chain *chain = chain_new();

    evgpu_call(chain, NULL, 0, submit_from_step, &inner);
    run(step_empty(chain));
    succeeds(inner);
}

TEST_BARE(offload, as_many_run_at_once_as_there_are_workers)
{
    struct gate *gate = gate_new();

    fixture_open(OPTS(.worker_threads = 3), NULL);
    for (int i = 0; i < 7; i++)
        submit(step_host_gate(chain_new(), gate));
    RUN_UNTIL(gate_entered(gate) >= 3);
    settle();
    cr_assert_eq(gate_entered(gate), 3);
    gate_open(gate);
    drain();
    cr_assert_eq(gate_left(gate), 7);
}

TEST_BARE(offload, busy_workers_starve_none_of_the_library_s_own_jobs)
{
    struct gate *gate = gate_new();
    struct outcome *load = outcome_once();
    struct evgpu_module *loaded;

    fixture_open(OPTS(.worker_threads = 1),
                 DEVICE_OPTS(.device_reserve = EVGPU_NO_RESERVE, .host_reserve = EVGPU_NO_RESERVE));
    submit(step_host_gate(chain_new(), gate));
    struct outcome *queued = submit(step_host_gate(chain_new(), gate));
    reach(gate);

    succeeds(
        accepted(load, evgpu_module_load_async(dev, test_module_desc(), &loaded, record, load)));
    struct evgpu_buf *x = device_words(SMALL, 6), *h = host_buf(SMALL);
    struct evgpu_buf *pageable = wrap(EVGPU_BUF_HOST, memory_new(SMALL), SMALL, NULL);
    run(step_copy(step_copy(chain_new(), pageable, x), h, pageable));
    holds(h, 6);
    gives(evgpu_set_timeout(gpu, queued->id, 1000), 0);
    ends_with(queued, EVGPU_ETIMEDOUT);
    cr_assert_eq(gate_left(gate), 0);
}
