/* A fault loses the device: one notice, every pending chain ended once, no success afterwards.
 * Each test has a process of its own, so a real GPU is whole again for the next. */
#include "common.h"

TEST(loss, gives_one_notice_and_then_ends_a_hundred_pending_chains)
{
    needs_faults();
    struct gate *gate = gate_new();
    struct evgpu_buf *x = device_buf(SMALL), *h = host_buf(SMALL);
    struct outcome *notice = on_lost(), *pending[100];
    struct outcome *faulty = submit(step_set(step_fault(chain_on(0), gate), x, 1, NULL));

    for (unsigned i = 0; i < COUNT(pending); i++) {
        pending[i] = submit(i % 3 == 0   ? step_empty(chain_on(0))
                            : i % 3 == 1 ? step_copy(chain_new(), h, x)
                                         : step_hold(chain_on(1), EVGPU_IN(x), NULL));
    }
    still_waits(notice);
    gate_open(gate);
    ends_with(notice, EVGPU_ELOST);
    mentions(notice->sentence, evgpu_device_name(dev));
    ends_with(faulty, EVGPU_ELOST);
    cr_assert_lt(notice->turn, faulty->turn);
    for (size_t i = 0; i < COUNT(pending); i++) {
        ends_with(pending[i], EVGPU_ELOST);
        cr_assert_lt(notice->turn, pending[i]->turn);
    }
    drain();
    cr_assert_eq(stats().chains_lost, COUNT(pending) + 1);
    cr_assert_eq(stats().chains_held + stats().steps_running + stats().steps_waiting, 0);
}

static void nothing_reports_success(uint32_t wait)
{
    needs_faults();
    fixture_open(OPTS(.wait = wait), NULL);

    struct gate *later = counter_new();
    struct evgpu_buf *x = device_buf(SMALL), *h = host_buf(SMALL);
    struct evgpu_chain *chain = step_fault(step_set(chain_new(), x, 1, NULL), NULL);
    struct evgpu_chain *reader = step_copy(chain_new(), h, x);
    struct outcome *notified = notify(step_hold(chain, EVGPU_INOUT(x), NULL));
    struct outcome *released = on_release(step_copy(chain, h, x));
    struct outcome *done = submit(step_host_gate(chain, later)), *read = outcome_once();
    evgpu_id id = evgpu_submit(reader, record, read);

    if (id == EVGPU_ELOST)
        read->calls_owed = 0;
    else
        ends_with(accepted(read, id), EVGPU_ELOST);
    ends_with(done, EVGPU_ELOST);
    ends_with(notified, EVGPU_ELOST);
    ends_with(released, EVGPU_ELOST);
    drain();
    cr_assert_eq(gate_entered(later), 0);
    gives(evgpu_buf_status(h), EVGPU_EDEPEND);
}

TEST_BARE(loss, nothing_after_the_fault_reports_success_when_adaptive)
{
    nothing_reports_success(EVGPU_WAIT_ADAPTIVE);
}

TEST_BARE(loss, nothing_after_the_fault_reports_success_when_sleeping)
{
    nothing_reports_success(EVGPU_WAIT_SLEEP);
}

TEST_BARE(loss, nothing_after_the_fault_reports_success_when_spinning)
{
    nothing_reports_success(EVGPU_WAIT_SPIN);
}

TEST(loss, later_work_is_refused_at_once)
{
    needs_faults();
    struct evgpu_chain *built_before = step_empty(chain_new());
    struct evgpu_module *no_module;
    struct evgpu_stream *no_stream;
    struct evgpu_buf *no_buf;

    on_lost();
    lose_device();
    gives(evgpu_device_status(dev), EVGPU_ELOST);
    refused(built_before, EVGPU_ELOST, "lost|fault");
    refused(chain_new(), EVGPU_ELOST, "lost|fault");
    fails(evgpu_buf_new(dev, EVGPU_BUF_DEVICE, SMALL, &no_buf), EVGPU_ELOST, "lost|fault");
    fails(evgpu_stream_new(dev, 0, &no_stream), EVGPU_ELOST, "lost|fault");
    fails(evgpu_when_room(dev, 1, 1, record, outcome_never()), EVGPU_ELOST, "lost|fault");
    fails(evgpu_module_load(dev, test_module_desc(), &no_module), EVGPU_ELOST, "lost|fault");
    gives(evgpu_module_load_async(dev, test_module_desc(), &no_module, record, outcome_never()),
          EVGPU_ELOST);
    succeeds(when_idle());
}

TEST(loss, a_callback_that_is_set_afterwards_is_still_called)
{
    needs_faults();
    lose_device();
    drain();
    struct outcome *notice = on_lost();
    cr_assert_eq(notice->calls, 0);
    ends_with(notice, EVGPU_ELOST);
}

static void check_lost_already(struct outcome *outcome)
{
    (void)outcome;
    gives(evgpu_device_status(dev), EVGPU_ELOST);
    refused(step_empty(chain_new()), EVGPU_ELOST, "lost|fault");
}

TEST(loss, the_notice_finds_the_device_lost_and_needs_no_chain_with_a_done)
{
    needs_faults();
    struct outcome *notice = on_lost();

    notice->then = check_lost_already;
    cr_assert_gt(evgpu_submit(step_fault(chain_new(), NULL), NULL, NULL), 0);
    ends_with(notice, EVGPU_ELOST);
}

TEST(loss, is_noticed_when_the_chain_that_faults_was_cancelled)
{
    needs_faults();
    struct gate *gate = gate_new();
    struct outcome *notice = on_lost(), *done = submit(step_fault(chain_new(), gate));

    reach(gate);
    cancel(done);
    ends_with(done, EVGPU_ECANCELED);
    gate_open(gate);
    ends_with(notice, EVGPU_ELOST);
}

TEST_WITH(loss, ends_what_waits_in_the_library_and_waits_for_room, .device_limit = SMALL,
          .stream_depth = 1)
{
    needs_faults();
    struct gate *fault = gate_new(), *offload = gate_new(), *ran = counter_new();
    struct evgpu_chain *barrier = chain_new();

    device_buf(SMALL);
    submit(step_fault(chain_on(0), fault));
    evgpu_chain_set_flags(barrier, EVGPU_CHAIN_AFTER_ALL);
    struct outcome *waiting[] = {submit(step_gate(chain_on(0), ran)),
                                 submit(step_gate(chain_behind(offload), ran)),
                                 submit(step_host_gate(barrier, ran)), when_room(1, 0)};
    gives(evgpu_set_timeout(gpu, waiting[0]->id, 3600000000), 0);
    reach(offload);
    gate_open(fault);
    for (size_t i = 0; i < COUNT(waiting); i++)
        ends_with(waiting[i], EVGPU_ELOST);
    gate_open(offload);
    drain();
    cr_assert_eq(gate_entered(ran), 0);
}

TEST(loss, done_still_waits_for_the_chain_s_running_offload)
{
    needs_faults();
    struct gate *gate = gate_new();
    struct outcome *done = submit(step_empty(step_host_gate(chain_new(), gate)));

    reach(gate);
    lose_device();
    still_waits(done);
    gate_open(gate);
    ends_with(done, EVGPU_ELOST);
}

TEST(loss, the_release_of_wrapped_memory_says_whether_the_device_was_using_it)
{
    needs_faults();
    struct gate *gate = gate_new();
    struct outcome *in_use = outcome_once(), *unused = outcome_once();
    void *memory = target_device_new(SMALL);
    struct evgpu_buf *x = wrap(EVGPU_BUF_DEVICE, memory, SMALL, in_use);
    struct evgpu_buf *h = wrap(EVGPU_BUF_HOST, memory_new(SMALL), SMALL, unused);

    run(step_copy(chain_new(), x, h));
    struct outcome *writer = submit(step_set(chain_on(0), x, 1, gate));
    reach(gate);
    drop(x);
    ends_with(submit(step_fault(chain_on(1), NULL)), EVGPU_ELOST);
    ends_with(writer, EVGPU_ELOST);
    /* A fault stops a GPU's other kernels, but nothing can stop one that runs on the CPU. */
    if (target_is_cpu())
        still_waits(in_use);
    gate_open(gate);
    ends_with(in_use, EVGPU_ELOST);
    drop(h);
    succeeds(unused);
    target_device_free(memory);
}

TEST(loss, leaves_another_device_working_except_on_what_was_to_come_from_the_lost_one)
{
    needs_faults();
    struct gate *gate = gate_new();
    struct evgpu_device *lost = dev;
    struct evgpu_buf *x = device_buf(SMALL), *h = host_buf(SMALL);

    submit(step_copy(step_set(step_fault(chain_new(), gate), x, 1, NULL), h, x));
    dev = open_device("cpu", NULL);
    evgpu_device_on_lost(dev, record, outcome_never());
    struct outcome *readers[] = {submit(step_copy(chain_new(), device_buf(SMALL), h)),
                                 submit(step_copy(chain_new(), device_buf(SMALL), x))};
    gate_open(gate);
    for (size_t i = 0; i < COUNT(readers); i++) {
        RUN_UNTIL(readers[i]->calls);
        cr_assert(readers[i]->status == EVGPU_EDEPEND || readers[i]->status == EVGPU_ELOST);
    }
    gives(evgpu_device_status(lost), EVGPU_ELOST);
    gives(evgpu_device_status(dev), 0);
    holds(device_words(SMALL, 4), 4);
}

TEST(loss, another_device_s_chain_cannot_copy_from_the_lost_one_s_memory)
{
    needs_faults();
    struct evgpu_buf *x = device_words(SMALL, 1);

    lose_device();
    dev = open_device("cpu", NULL);

    struct outcome *done = outcome_once();
    evgpu_id id = evgpu_submit(step_copy(chain_new(), host_buf(SMALL), x), record, done);
    if (id == EVGPU_ELOST)
        done->calls_owed = 0;
    else
        ends_with(accepted(done, id), EVGPU_ELOST);
    gives(evgpu_device_status(dev), 0);
}

TEST(loss, host_bytes_stay_readable_and_streams_and_modules_can_be_freed)
{
    needs_faults();
    struct evgpu_buf *h = host_words(SMALL, 3);

    run(step_empty(chain_on(0)));
    lose_device();
    evgpu_stream_free(stream(0));
    evgpu_module_free(module());
    drain();
    holds(h, 3);
    free_handle();
    holds(h, 3);
}

TEST(loss, a_fault_that_only_evgpu_free_meets_ends_its_chain_once)
{
    needs_faults();
    struct gate *gate = gate_new();
    struct outcome *done = submit(step_empty(step_fault(chain_new(), gate)));

    reach(gate);
    gate_open(gate);
    free_handle();
    cr_assert_eq(done->calls, 1);
    cr_assert_neq(done->status, 0);
}

TEST(loss, a_chain_whose_release_waits_for_another_s_offload_can_still_time_out)
{
    needs_faults();
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = chain_behind(gate);
    struct outcome *released = on_release(chain), *done = submit(step_empty(chain));

    reach(gate);
    lose_device();
    evgpu_set_timeout(gpu, done->id, 1000);
    RUN_UNTIL(done->calls);
    cr_assert(done->status == EVGPU_ETIMEDOUT || (done->status == EVGPU_ELOST && released->calls));
}

static int fault_in_one_block(const struct evgpu_grid *grid, const uint32_t block[3],
                              void *const *args)
{
    (void)args;
    return block[0] == grid->blocks[0] / 2;
}

TEST(loss, comes_of_any_one_block_of_a_big_launch_on_the_cpu)
{
    const struct evgpu_kernel_desc kernels[] = {{.name = "own", .cpu = fault_in_one_block}};
    const struct evgpu_module_desc desc = {
        .size = sizeof(desc), .kernel_count = 1, .kernels = kernels};
    struct evgpu_module *loaded;

    skip_unless(target_is_cpu(), "only the CPU device calls such a function");
    gives(evgpu_module_load(dev, &desc, &loaded), 0);
    struct evgpu_chain *chain = chain_new();
    evgpu_launch(chain, evgpu_module_kernel(loaded, "own"),
                 &(struct evgpu_grid){.blocks = {100000}, .threads = {1}}, NULL, 0);
    ends_with(submit(chain), EVGPU_ELOST);
}

TEST(loss, a_late_notice_still_precedes_the_chains_that_are_due)
{
    needs_faults();
    struct outcome *due = submit(chain_new()), *done = submit(step_fault(chain_new(), NULL));

    WAIT_UNTIL(evgpu_device_status(dev) == EVGPU_ELOST);
    refused(chain_new(), EVGPU_ELOST, "lost");
    struct outcome *lost = on_lost();
    ends_with(done, EVGPU_ELOST);
    cr_assert(lost->calls == 1 && lost->turn < due->turn && lost->turn < done->turn);
}
