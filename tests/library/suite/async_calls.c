/* Host steps that something else finishes. */
#include <pthread.h>

#include "common.h"

struct request {
    struct evgpu_completion *completion;
    void *const *args;
    int cancels, statuses[2];
    int complete_on; /* the status of on_cancel that makes it complete */
    bool complete_in_start;
};

static void start(struct evgpu_completion *completion, void *const *args, void *arg)
{
    struct request *request = arg;

    cr_assert_null(request->completion, "started twice");
    request->completion = completion;
    request->args = args;
    if (request->complete_in_start)
        evgpu_complete(completion, 0);
}

static void on_cancel(int status, void *arg)
{
    struct request *request = arg;

    cr_assert_lt(request->cancels, 2);
    request->statuses[request->cancels++] = status;
    if (status == request->complete_on)
        evgpu_complete(request->completion, status);
}

static struct evgpu_chain *step_async(struct evgpu_chain *chain, struct request *request)
{
    evgpu_call_async(chain, NULL, 0, start, on_cancel, request);
    return chain;
}

static struct outcome *started(struct evgpu_chain *chain, struct request *request)
{
    struct outcome *done = submit(step_async(chain, request));

    RUN_UNTIL(request->completion);
    return done;
}

static void *write_and_complete(void *arg)
{
    struct request *request = arg;

    *(uint32_t *)request->args[0] = *(const uint32_t *)request->args[1];
    evgpu_complete(request->completion, 0);
    return NULL;
}

TEST(async_calls, hold_their_buffers_and_arguments_until_another_thread_completes_them)
{
    struct evgpu_buf *in = host_words(4, 0), *x = device_buf(4);
    struct evgpu_chain *chain = chain_new();
    struct request request = {0};
    uint32_t value = 8;
    pthread_t thread;

    evgpu_call_async(chain, (struct evgpu_arg[]){EVGPU_OUT(in), EVGPU_VALUE(value)}, 2, start, NULL,
                     &request);

    struct outcome *done = submit(chain), *reader = submit(step_copy(chain_new(), x, in));

    cr_assert_null(request.completion);
    RUN_UNTIL(request.completion);
    still_waits(reader);
    cr_assert_eq(pthread_create(&thread, NULL, write_and_complete, &request), 0);
    succeeds(done);
    holds(x, 8);
    free_handle();
    pthread_join(thread, NULL);
}

TEST(async_calls, may_complete_inside_start_and_fail_their_chain)
{
    struct request inside = {.complete_in_start = true}, failing = {0}, skipped = {0};

    run(step_async(chain_new(), &inside));

    struct outcome *done = submit(step_async(step_async(chain_new(), &failing), &skipped));

    RUN_UNTIL(failing.completion);
    evgpu_complete(failing.completion, OWN_ERROR);
    ends_with(done, OWN_ERROR);
    mentions(done->sentence, "step 1 (call_async): it was completed with 42");
    cr_assert(!skipped.completion && !failing.cancels);
}

TEST(async_calls, a_cancel_or_a_timeout_is_told_once_and_done_does_not_wait)
{
    struct request cancelled = {0}, timed_out = {.complete_on = EVGPU_ETIMEDOUT};
    struct evgpu_chain *chain = step_async(chain_new(), &cancelled);
    struct outcome *release = on_release(chain), *a = submit(chain);
    struct outcome *b = started(chain_new(), &timed_out);

    RUN_UNTIL(cancelled.completion);
    cancel(a);
    cr_assert_eq(cancelled.cancels, 0, "it ran inside the call");
    ends_with(a, EVGPU_ECANCELED);
    cr_assert(cancelled.cancels == 1 && cancelled.statuses[0] == EVGPU_ECANCELED);
    still_waits(release);
    evgpu_complete(cancelled.completion, 0);
    gives(evgpu_set_timeout(gpu, b->id, 0), 0);
    ends_with(b, EVGPU_ETIMEDOUT);
    drain();
    cr_assert(cancelled.cancels == 1 && timed_out.cancels == 1 && release->calls == 1);
}

static void cancel_and_complete(struct outcome *outcome)
{
    struct outcome *done = outcome->arg;
    struct request *request = done->arg;

    cancel(done);
    evgpu_complete(request->completion, 0);
}

TEST(async_calls, on_cancel_is_not_called_if_a_callback_cancels_and_completes)
{
    struct request request = {0};
    struct outcome *done = started(chain_new(), &request), *other = submit(chain_new());

    done->arg = &request;
    other->arg = done;
    other->then = cancel_and_complete;
    ends_with(done, EVGPU_ECANCELED);
    drain();
    cr_assert_eq(request.cancels, 0);
}

TEST(async_calls, on_cancel_is_not_called_before_start_or_after_complete)
{
    struct request early = {0}, late = {0};
    struct outcome *done = started(chain_new(), &late);

    cancel(submit(step_async(chain_new(), &early)));
    cancel(done);
    evgpu_complete(late.completion, 0);
    drain();
    cr_assert(!early.completion && !early.cancels && !late.cancels);
}

TEST(async_calls, freeing_the_handle_tells_each_even_if_it_was_told_before)
{
    struct request fresh = {.complete_on = EVGPU_ECLOSED}, told = {.complete_on = EVGPU_ECLOSED};
    struct outcome *a = started(chain_new(), &fresh), *b = started(chain_new(), &told);

    cancel(b);
    ends_with(b, EVGPU_ECANCELED);
    free_handle();
    cr_assert(fresh.cancels == 1 && fresh.statuses[0] == EVGPU_ECLOSED && a->calls == 1);
    cr_assert(told.cancels == 2 && told.statuses[1] == EVGPU_ECLOSED);
}

TEST(async_calls, a_loss_is_told_and_done_waits_only_for_a_release_that_has_to_precede_it)
{
    struct request plain = {0}, releasing = {0};

    needs_faults();

    struct evgpu_chain *chain = step_async(chain_new(), &releasing);
    struct outcome *release = on_release(chain), *b = submit(step_empty(chain));
    struct outcome *a = started(chain_new(), &plain);

    lose_device();
    ends_with(a, EVGPU_ELOST);
    still_waits(b);
    cr_assert(plain.statuses[0] == EVGPU_ELOST && releasing.statuses[0] == EVGPU_ELOST);
    evgpu_complete(plain.completion, 0);
    evgpu_complete(releasing.completion, 0);
    ends_with(b, EVGPU_ELOST);
    cr_assert_lt(release->turn, b->turn);
}

TEST_BARE(async_calls, thousands_take_no_thread_and_leave_even_a_spinning_loop_asleep)
{
    enum { MANY = 2000 };
    struct tally tally = {0};

    fixture_open(OPTS(.wait = EVGPU_WAIT_SPIN), NULL);

    struct request *requests = memory_new(MANY * sizeof *requests);
    int threads = count_threads("evgpu-");

    for (int i = 0; i < MANY; i++)
        submit_counted(step_async(chain_new(), &requests[i]), &tally);
    RUN_UNTIL(requests[MANY - 1].completion && !readable(evgpu_fd(gpu), 0));
    cr_assert_eq(count_threads("evgpu-"), threads);
    for (int i = 0; i < MANY; i++)
        evgpu_complete(requests[i].completion, 0);
    drain();
    cr_assert(tally.calls == MANY && !tally.failures);
}
