/* cuda_interop.h, with the test as the other CUDA user. These also run on a real driver. */
#include <evgpu/cuda_interop.h>
#include <pthread.h>

#include "raw.h"

#define INTEROP(name) INTEROP_AS(TEST, name)
#define INTEROP_AS(test, name) \
    static void name(void);    \
    test(interop, name)        \
    {                          \
        raw_open(0);           \
        module();              \
        name();                \
        gates_open_all();      \
        free_handle();         \
        raw_close();           \
    }                          \
    static void name(void)

struct seen {
    CUstream stream;
    CUcontext context;
    pthread_t thread;
    int calls;
};

static int look_around(CUstream stream, void *const *args, void *arg)
{
    struct seen *seen = arg;

    (void)args;
    *seen = (struct seen){.stream = stream, .thread = pthread_self(), .calls = seen->calls + 1};
    return cuCtxGetCurrent(&seen->context);
}

static int add(CUstream stream, void *const *args, void *arg)
{
    (void)arg;
    return raw_add(stream, (CUdeviceptr)args[0], (CUdeviceptr)args[1], KIB, *(uint32_t *)args[2]);
}

static struct evgpu_chain *enqueue_add(struct evgpu_chain *chain, struct evgpu_buf *out,
                                       struct evgpu_buf *in, uint32_t value)
{
    struct evgpu_arg args[] = {EVGPU_OUT(out), EVGPU_IN(in), EVGPU_VALUE(value)};

    evgpu_cuda_enqueue(chain, args, COUNT(args), add, NULL);
    return chain;
}

static struct evgpu_chain *enqueue(struct evgpu_chain *chain, evgpu_cuda_fn fn, void *arg)
{
    evgpu_cuda_enqueue(chain, NULL, 0, fn, arg);
    return chain;
}

INTEROP(enqueued_work_is_ordered_like_a_launch)
{
    struct evgpu_buf *x = device_buf(KIB), *y = device_buf(KIB);
    struct gate *gate = gate_new();
    struct outcome *done;

    stream(1), stream(2);
    submit(step_set(chain_on(0), x, 1, gate));
    done = submit(enqueue_add(chain_on(1), y, x, 10));
    submit(step_set(chain_on(2), x, 2, NULL));
    still_waits(done);
    gate_open(gate);
    holds(y, 11);
    holds(x, 2);
}

static int queue_gate(CUstream stream, void *const *args, void *gate)
{
    (void)args;
    return raw_gate(stream, gate);
}

INTEROP(a_chain_ends_when_the_enqueued_work_has_and_not_when_it_was_queued)
{
    struct gate *gate = gate_new();
    struct outcome *done = submit(enqueue(chain_new(), queue_gate, gate));

    reach(gate);
    still_waits(done);
    gate_open(gate);
    succeeds(done);
}

static int drop_the_context(CUstream stream, void *const *args, void *arg)
{
    (void)stream, (void)args, (void)arg;
    return cuCtxSetCurrent(NULL);
}

INTEROP(functions_run_on_one_other_thread_with_the_primary_context_whatever_they_leave)
{
    struct seen first = {0}, second = {0};
    CUcontext primary;

    cu(cuCtxGetCurrent(&primary));
    run(enqueue(enqueue(chain_on(0), look_around, &first), drop_the_context, NULL));
    run(step_empty(enqueue(chain_on(1), look_around, &second)));
    cr_assert(first.context == primary && second.context == primary);
    cr_assert(first.stream && second.stream && first.stream != second.stream);
    cr_assert(pthread_equal(first.thread, second.thread));
    cr_assert_not(pthread_equal(first.thread, pthread_self()));
}

static int queue_gate_and_fail(CUstream stream, void *const *args, void *gate)
{
    queue_gate(stream, args, gate);
    return 42;
}

INTEROP(a_function_that_fails_spoils_its_outputs_and_holds_them_for_what_it_queued)
{
    struct evgpu_buf *x = device_buf(KIB);
    struct evgpu_chain *chain = chain_new();
    struct gate *gate = gate_new();
    struct outcome *released, *done;
    struct seen later = {0};

    evgpu_cuda_enqueue(chain, &EVGPU_OUT(x), 1, queue_gate_and_fail, gate);
    released = on_release(enqueue(chain, look_around, &later));
    done = submit(chain);
    reach(gate);
    still_waits(released);
    gate_open(gate);
    ends_with(done, 42);
    drain();
    cr_assert_eq(later.calls, 0);
    gives(evgpu_buf_status(x), EVGPU_EDEPEND);
}

static int block(CUstream stream, void *const *args, void *gate)
{
    (void)stream;
    return gate_step(args, gate);
}

INTEROP(a_cancel_waits_for_a_running_function_and_skips_a_later_one)
{
    struct gate *gate = gate_new();
    struct seen later = {0};
    struct outcome *done = submit(enqueue(enqueue(chain_new(), block, gate), look_around, &later));

    reach(gate);
    cancel(done);
    still_waits(done);
    gate_open(gate);
    ends_with(done, EVGPU_ECANCELED);
    drain();
    cr_assert_eq(later.calls, 0);
}

/* The test's own stream writes memory behind a gate, and a chain reads it after the given wait. */
static void waits_for_foreign_work(CUstream foreign, CUevent event)
{
    CUdeviceptr memory = raw_device(KIB);
    struct evgpu_buf *x = wrap(EVGPU_BUF_DEVICE, (void *)memory, KIB, NULL), *y = device_buf(KIB);
    struct evgpu_chain *chain = chain_on(0);
    struct gate *gate = gate_new();
    struct outcome *done;

    cu(raw_set(foreign, memory, KIB, 5, gate));
    if (event) {
        cu(cuEventRecord(event, foreign));
        evgpu_cuda_wait_event(chain, event);
    } else {
        evgpu_cuda_wait_stream(chain, foreign);
    }
    done = submit(step_add(chain, y, x, 1, NULL));
    still_waits(done);
    run(step_empty(chain_on(0)));
    holds(device_words(KIB, 3), 3);
    still_waits(done);
    gate_open(gate);
    succeeds(done);
    holds(y, 6);
}

INTEROP_AS(TEST_32_QUEUES, waiting_for_an_event_holds_up_only_what_depends_on_it)
{
    waits_for_foreign_work(raw_stream(), raw_event(CU_EVENT_DISABLE_TIMING));
}

INTEROP_AS(TEST_32_QUEUES, so_does_waiting_for_a_stream)
{
    waits_for_foreign_work(raw_stream(), NULL);
}

INTEROP_AS(TEST_32_QUEUES, and_for_the_legacy_default_stream)
{
    waits_for_foreign_work(NULL, NULL);
}

static struct evgpu_chain *after_event(CUevent event)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_cuda_wait_event(chain, event);
    return chain;
}

INTEROP(an_event_that_was_never_recorded_has_passed)
{
    run(step_empty(after_event(raw_event(0))));
}

INTEROP(one_foreign_wait_does_not_hold_up_another)
{
    CUstream slow = raw_stream();
    CUevent pending = raw_event(0), passed = raw_event(0);
    struct outcome *waiting[8];

    cu(cuEventRecord(passed, slow));
    cu(raw_gate(slow, gate_new()));
    cu(cuEventRecord(pending, slow));
    for (size_t i = 0; i < COUNT(waiting); i++)
        waiting[i] = submit(after_event(pending));
    run(after_event(passed));
    still_waits(waiting[0]);
    gates_open_all();
    for (size_t i = 0; i < COUNT(waiting); i++)
        succeeds(waiting[i]);
}

static struct evgpu_chain *after(CUstream foreign, CUevent event)
{
    struct evgpu_chain *chain = chain_new();

    if (event) {
        cu(cuEventRecord(event, foreign));
        evgpu_cuda_wait_event(chain, event);
    } else {
        evgpu_cuda_wait_stream(chain, foreign);
    }
    return chain;
}

static void many_waits_hold_up_no_other(CUevent event)
{
    CUstream slow = raw_stream(), idle = raw_stream();
    struct outcome *waiting[100];

    cu(raw_gate(slow, gate_new()));
    if (event)
        cu(cuEventRecord(event, slow));
    for (size_t i = 0; i < COUNT(waiting); i++)
        waiting[i] = submit(event ? after_event(event) : after(slow, NULL));
    run(after(idle, NULL));
    still_waits(waiting[COUNT(waiting) - 1]);
    gates_open_all();
    for (size_t i = 0; i < COUNT(waiting); i++)
        succeeds(waiting[i]);
}

INTEROP_AS(TEST_32_QUEUES, many_waits_for_one_stream_hold_up_no_other)
{
    many_waits_hold_up_no_other(NULL);
}

INTEROP_AS(TEST_32_QUEUES, nor_do_many_for_one_event)
{
    many_waits_hold_up_no_other(raw_event(0));
}

INTEROP(a_foreign_wait_sleeps_and_a_cancel_releases_it_before_the_work_ends)
{
    struct gate *gate = gate_new();
    CUstream foreign = raw_stream();

    driver_set("");
    cu(raw_gate(foreign, gate));
    for (unsigned i = 0; i < 2; i++) {
        struct evgpu_chain *chain = after(foreign, i ? raw_event(CU_EVENT_DISABLE_TIMING) : NULL);
        struct outcome *released = on_release(chain), *done = submit(chain);

        RUN_UNTIL(driver_count("sleepers") == i + 1);
        cancel(done);
        ends_with(released, EVGPU_ECANCELED);
    }
    free_handle();
    cr_assert_eq(gate_left(gate), 0);
    gate_open(gate);
    WAIT_UNTIL(count_threads("evgpu-") == 0);
}

INTEROP(more_foreign_waits_than_can_sleep_still_end_in_any_order)
{
    enum { WAITS = 36 };
    struct outcome *waiting[WAITS];
    struct gate *gate = gate_new(), *last = gate_new();
    CUstream slow = raw_stream(), quick = raw_stream();
    CUevent events[WAITS];

    driver_set("");
    cu(raw_gate(slow, gate));
    cu(raw_gate(quick, last));
    for (int i = 0; i < WAITS; i++) {
        cu(cuEventCreate(&events[i], CU_EVENT_DISABLE_TIMING));
        waiting[i] = submit(after(i < WAITS - 1 ? slow : quick, events[i]));
    }
    RUN_UNTIL(driver_count("sleepers") == 32);
    gate_open(last);
    succeeds(waiting[WAITS - 1]);
    cr_assert_eq(waiting[0]->calls, 0);
    gate_open(gate);
    for (int i = 0; i < WAITS; i++) {
        succeeds(waiting[i]);
        cu(cuEventDestroy(events[i]));
    }
}

INTEROP(an_event_may_be_destroyed_after_the_release_of_a_cancelled_wait)
{
    CUstream foreign = raw_stream();
    struct gate *gate = gate_new();
    struct outcome *released, *done;
    struct evgpu_chain *chain;
    CUevent event;

    cu(cuEventCreate(&event, CU_EVENT_BLOCKING_SYNC));
    cu(raw_gate(foreign, gate));
    cu(cuEventRecord(event, foreign));
    released = on_release(chain = after_event(event));
    done = submit(step_empty(chain));
    still_waits(done);
    cancel(done);
    ends_with(done, EVGPU_ECANCELED);
    gate_open(gate);
    RUN_UNTIL(released->calls);
    cu(cuEventDestroy(event));
    drain();
}

INTEROP(a_wrapped_stream_runs_steps_behind_its_owners_work_and_stays_its_owners)
{
    CUstream own = raw_stream();
    struct evgpu_buf *x = device_buf(KIB), *host = host_buf(KIB);
    struct evgpu_chain *chain = chain_new();
    struct gate *gate = gate_new();
    struct evgpu_stream *wrapped;
    struct seen seen = {0};
    struct outcome *done;

    gives(evgpu_cuda_stream_wrap(dev, own, &wrapped), 0);
    cu(raw_gate(own, gate));
    evgpu_chain_set_stream(chain, EVGPU_STEP_COMPUTE, wrapped);
    done = submit(step_copy(step_set(enqueue(chain, look_around, &seen), x, 9, NULL), host, x));
    still_waits(done);
    gate_open(gate);
    succeeds(done);
    holds(host, 9);
    cr_assert_eq(seen.stream, own);
    evgpu_stream_free(wrapped);
    free_handle();
    cu(raw_gate(own, NULL));
    cu(cuStreamSynchronize(own));
}

INTEROP(priorities_reach_the_driver_with_its_sign)
{
    struct evgpu_stream *urgent;
    struct evgpu_chain *chain = chain_new();
    struct seen seen = {0};
    int priority, greatest;

    gives(evgpu_stream_new(dev, 1000, &urgent), 0);
    evgpu_chain_set_stream(chain, EVGPU_STEP_COMPUTE, urgent);
    run(enqueue(chain, look_around, &seen));
    cu(cuStreamGetPriority(seen.stream, &priority));
    cu(cuCtxGetStreamPriorityRange(NULL, &greatest));
    cr_assert_eq(priority, greatest);
}

INTEROP(nulls_and_other_kinds_of_device_are_refused)
{
    struct evgpu_stream *wrapped;
    struct evgpu_chain *chain;

    fails(evgpu_cuda_stream_wrap(dev, NULL, &wrapped), EVGPU_EINVAL, "NULL");
    refused(after_event(NULL), EVGPU_EINVAL, "NULL");
    refused(enqueue(chain_new(), NULL, NULL), EVGPU_EINVAL, "NULL");

    dev = open_device("cpu", NULL);
    fails(evgpu_cuda_stream_wrap(dev, raw_stream(), &wrapped), EVGPU_ENOTSUP, "cpu");
    refused(after_event(raw_event(0)), EVGPU_ENOTSUP, "cpu");
    refused(enqueue(chain_new(), look_around, NULL), EVGPU_ENOTSUP, "cpu");
    evgpu_cuda_wait_stream(chain = chain_new(), NULL);
    refused(chain, EVGPU_ENOTSUP, "cpu");
}

static void use_a_handle_from_start_to_end(void)
{
    struct evgpu_buf *x, *pageable;
    struct evgpu_chain *chain;
    uint64_t nanoseconds;

    fixture_open(NULL, DEVICE_OPTS(.device_reserve = EVGPU_NO_RESERVE));
    pageable = wrap(EVGPU_BUF_HOST, memory_new(KIB), KIB, NULL);
    x = device_words(KIB, 1);
    evgpu_chain_measure(chain = chain_on(0), &nanoseconds);
    run(step_copy(step_add(chain, x, x, 1, NULL), pageable, x));
    holds(pageable, 2);
    fixture_close();
}

static void *use_a_handle(void *unused)
{
    use_a_handle_from_start_to_end();
    return unused;
}

TEST_BARE(interop, another_threads_global_capture_survives)
{
    CUstream capturing;
    pthread_t thread;
    CUgraph graph;

    raw_open(0);
    capturing = raw_stream();
    cu(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    cu(raw_gate(capturing, NULL));
    cr_assert_eq(pthread_create(&thread, NULL, use_a_handle, NULL), 0);
    pthread_join(thread, NULL);
    cu(raw_gate(capturing, NULL));
    cu(cuStreamEndCapture(capturing, &graph));
    cu(cuGraphDestroy(graph));
    raw_close();
}

static void leaves_current(CUcontext before)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    CUcontext after;

    cu(cuThreadExchangeStreamCaptureMode(&mode));
    use_a_handle_from_start_to_end();
    cu(cuThreadExchangeStreamCaptureMode(&mode));
    cr_assert_eq(mode, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    cu(cuCtxGetCurrent(&after));
    cr_assert_eq(after, before);
}

TEST_BARE(interop, the_callers_context_and_capture_mode_are_left_as_they_were)
{
    CUcontext own;

    cu(cuInit(0));
    leaves_current(NULL);
    raw_open(0);
    cu(cuCtxGetCurrent(&own));
    leaves_current(own);
    cu(raw_gate(NULL, NULL));
    raw_close();
}

TEST_BARE(interop, another_gpus_event_can_be_waited_for_and_its_stream_fails_the_chain)
{
    struct gate *gate = gate_new();
    struct evgpu_chain *chain;
    struct outcome *done;
    CUstream foreign;
    CUevent event;

    driver_set("gpus=2,peer=0");
    fixture_open(NULL, NULL);
    raw_open(1);
    cu(raw_gate(foreign = raw_stream(), gate));
    cu(cuEventRecord(event = raw_event(0), foreign));
    still_waits(done = submit(after_event(event)));
    evgpu_cuda_wait_stream(chain = chain_new(), foreign);
    ends_with(submit(chain), EVGPU_EDRIVER);
    gate_open(gate);
    succeeds(done);
    free_handle();
    raw_close();
}
