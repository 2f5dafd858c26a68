/* Items that stay for several batches, and items that are paused. */
#include <evgpu/batch.h>

#include "common.h"

#define BATCHER_OPTS(...) \
    (&(struct evgpu_batcher_opts){.size = sizeof(struct evgpu_batcher_opts), __VA_ARGS__})
#define ITEM(...) (&(struct evgpu_item_opts){.size = sizeof(struct evgpu_item_opts), __VA_ARGS__})

enum { MAX_BATCHES = 32, MAX_JOBS = 16 };

static struct job {
    struct outcome *outcome;
    int steps_left, batches;
} jobs[MAX_JOBS];
/* The test ends each batch itself, in any order. */
static struct {
    size_t count;
    uint64_t cost;
    struct evgpu_completion *completion;
    bool cancelled;
} batches[MAX_BATCHES];
static size_t built, job_count;
static uint64_t next_cost;
static struct evgpu_batcher *batcher;

static void begin(struct evgpu_completion *completion, void *const *args, void *number)
{
    (void)args;
    batches[(size_t)number].completion = completion;
}

static void give_up(int status, void *number)
{
    batches[(size_t)number].cancelled = true;
    evgpu_complete(batches[(size_t)number].completion, status);
}

static struct evgpu_chain *build(const struct evgpu_batch *batch, void *arg)
{
    struct evgpu_chain *chain = chain_new();

    (void)arg;
    cr_assert_lt(built, MAX_BATCHES);
    batches[built].count = batch->count;
    batches[built].cost = batch->cost;
    gives(evgpu_batch_keep(batch, batch->count, 1), EVGPU_EINVAL);
    for (size_t i = 0; i < batch->count; i++) {
        struct job *job = batch->items[i];

        job->batches++;
        if (--job->steps_left > 0)
            gives(evgpu_batch_keep(batch, i, next_cost), 0);
    }
    evgpu_call_async(chain, NULL, 0, begin, give_up, (void *)built++);
    return chain;
}

static void end(size_t number, int status)
{
    RUN_UNTIL(batches[number].completion);
    evgpu_complete(batches[number].completion, status);
}

static void start(const struct evgpu_batcher_opts *opts)
{
    gives(evgpu_batcher_new(gpu, opts, build, NULL, &batcher), 0);
}

static void job_done(int status, void *job)
{
    record(status, ((struct job *)job)->outcome);
}

static struct outcome *add(int steps, const struct evgpu_item_opts *opts)
{
    struct job *job = &jobs[job_count++];

    *job = (struct job){outcome_once(), steps, 0};
    return accepted(job->outcome, evgpu_batcher_add(batcher, opts, job_done, job));
}

TEST(keeping, sequences_stay_in_one_batch_with_two_steps_in_flight)
{
    next_cost = 2;
    start(BATCHER_OPTS(.max_queued = 16));
    for (int i = 0; i < 16; i++)
        add(5, NULL);
    for (size_t step = 0; step < 5; step++) {
        RUN_UNTIL(built == (step < 4 ? step + 2 : 5));
        cr_assert(batches[step].count == 16 && batches[step].cost == (step ? 32 : 16));
        cr_assert_eq(jobs[0].outcome->calls, 0);
        end(step, 0);
    }
    for (int i = 0; i < 16; i++)
        succeeds(jobs[i].outcome);
    cr_assert_eq(built, 5);
}

TEST(keeping, done_waits_for_earlier_batches_and_holds_up_no_other_item)
{
    start(BATCHER_OPTS(.slots = 3));

    struct outcome *kept = add(2, NULL), *brief, *later;

    gives(evgpu_batcher_pause(batcher, (brief = add(1, NULL))->id, 1), 0);
    RUN_UNTIL(built == 2);
    gives(evgpu_batcher_pause(batcher, brief->id, 0), 0);
    end(1, 0);
    end(2, 0);
    succeeds(brief);
    later = add(1, NULL);
    end(3, 0);
    succeeds(later);
    still_waits(kept);
    end(0, 0);
    succeeds(kept);
}

TEST(keeping, the_first_batch_that_fails_ends_the_item_at_once)
{
    start(NULL);

    struct outcome *endless = add(100, NULL), *ending = add(2, NULL);

    RUN_UNTIL(built == 2 && batches[1].completion);
    end(0, OWN_ERROR);
    ends_with(endless, OWN_ERROR);
    ends_with(ending, OWN_ERROR);
    mentions(ending->sentence, "step 1|step 0");
    drain();
    cr_assert(built == 2 && batches[1].cancelled);

    ending = add(2, NULL);
    end(3, OWN_ERROR + 1);
    ends_with(ending, OWN_ERROR + 1);
    drain();
    cr_assert(batches[2].cancelled);
}

TEST(keeping, a_cancel_a_timeout_or_a_free_ends_it_and_its_batches_run_on_for_the_rest)
{
    start(NULL);

    struct outcome *cancelled = add(9, NULL), *timed = add(9, NULL), *freed = add(9, NULL);
    struct outcome *last = add(2, NULL);

    RUN_UNTIL(built == 2);
    cancel(cancelled);
    gives(evgpu_set_timeout(gpu, timed->id, 1), 0);
    ends_with(cancelled, EVGPU_ECANCELED);
    ends_with(timed, EVGPU_ETIMEDOUT);
    gives(evgpu_batcher_pause(batcher, timed->id, 1), EVGPU_ENOENT);
    evgpu_batcher_free(batcher);
    ends_with(freed, EVGPU_ECANCELED);
    end(0, 0);
    end(1, 0);
    succeeds(last);
    cr_assert_eq(built, 2);
}

TEST(keeping, a_kept_item_keeps_its_place_and_takes_none_in_the_queue)
{
    start(BATCHER_OPTS(.slots = 1, .max_items = 1, .max_queued = 1));

    struct outcome *kept = add(3, NULL), *behind;

    RUN_UNTIL(built == 1);
    behind = add(1, NULL);
    end(0, 0), end(1, 0);
    RUN_UNTIL(built == 3);
    cr_assert_eq(jobs[1].batches, 0);
    end(2, 0), end(3, 0);
    succeeds(kept);
    succeeds(behind);
}

TEST(keeping, a_kept_item_does_not_wait_for_the_delay)
{
    start(BATCHER_OPTS(.max_items = 2, .delay_us = 3600000000));

    struct outcome *kept = add(3, NULL);

    add(1, NULL);
    end(0, 0), end(1, 0), end(2, 0);
    succeeds(kept);
}

TEST(keeping, a_paused_item_is_in_no_batch_and_comes_back_to_its_place)
{
    struct evgpu_batcher *other;

    start(BATCHER_OPTS(.slots = 1, .max_items = 1));
    gives(evgpu_batcher_new(gpu, NULL, build, NULL, &other), 0);

    struct outcome *slow = add(2, NULL), *second = add(2, NULL), *timed = add(1, NULL);
    struct outcome *left = add(1, NULL);

    RUN_UNTIL(built == 1);
    gives(evgpu_batcher_pause(other, slow->id, 1), EVGPU_ENOENT);
    for (size_t i = 0; i < job_count; i++)
        gives(evgpu_batcher_pause(batcher, jobs[i].outcome->id, i != 1), 0);
    end(0, 0);
    RUN_UNTIL(built == 2);
    cr_assert(jobs[0].batches == 1 && jobs[1].batches == 1);
    gives(evgpu_batcher_pause(batcher, slow->id, 0), 0);
    end(1, 0), end(2, 0);
    succeeds(slow);
    cr_assert_eq(second->calls, 0);
    end(3, 0);
    succeeds(second);
    gives(evgpu_set_timeout(gpu, timed->id, 1), 0);
    ends_with(timed, EVGPU_ETIMEDOUT);
    evgpu_batcher_free(batcher);
    ends_with(left, EVGPU_ECANCELED);
    cr_assert_eq(built, 4);
}
