/* The loop never enters the driver, so its timers and sockets carry on whatever the driver does. */
#include <event2/buffer.h>
#include <event2/event.h>
#include <evgpu/cuda_interop.h>
#include <evgpu/libevent.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "raw.h"

/* A libevent loop with a 1 ms timer that sends a byte, and a socket that receives it. */
static struct {
    struct event_base *base;
    struct event *timer, *reader;
    int sockets[2];
    unsigned beats;
    uint64_t driver_calls;
} heart;

static void send_byte(evutil_socket_t fd, short what, void *arg)
{
    (void)fd, (void)what, (void)arg;
    cr_assert_eq(write(heart.sockets[0], "x", 1), 1);
}

static void receive_byte(evutil_socket_t fd, short what, void *arg)
{
    char byte;

    (void)what, (void)arg;
    heart.beats += read(fd, &byte, 1) == 1;
}

static void heart_start(void)
{
    heart.driver_calls = standin()->count_here("calls");
    heart.base = event_base_new();
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, heart.sockets), 0);
    heart.timer = event_new(heart.base, -1, EV_PERSIST, send_byte, NULL);
    heart.reader =
        event_new(heart.base, heart.sockets[1], EV_READ | EV_PERSIST, receive_byte, NULL);
    event_add(heart.timer, &(struct timeval){.tv_usec = 1000});
    event_add(heart.reader, NULL);
    gives(evgpu_event_attach(gpu, heart.base), 0);
}

#define BEAT_UNTIL(condition)                                                               \
    for (uint64_t began = now_us(); !(condition); event_base_loop(heart.base, EVLOOP_ONCE)) \
    hang_guard(began, #condition, __FILE__, __LINE__)

static void heart_holds(void)
{
    unsigned goal = heart.beats + 10;

    BEAT_UNTIL(heart.beats >= goal);
}

static void heart_stop(void)
{
    cr_assert_eq(standin()->count_here("calls"), heart.driver_calls, "the loop entered the driver");
    driver_set("stall_us=0,hold=none,pause=none");
    gates_open_all();
    free_handle();
    event_free(heart.timer);
    event_free(heart.reader);
    event_base_free(heart.base);
    close(heart.sockets[0]);
    close(heart.sockets[1]);
}

static int nothing(void *const *args, void *arg)
{
    (void)args, (void)arg;
    return 0;
}

static int enqueue_nothing(struct CUstream_st *stream, void *const *args, void *arg)
{
    (void)stream;
    return nothing(args, arg);
}

static struct evgpu_buf *from_evbuffer(size_t size)
{
    struct evbuffer *input = evbuffer_new();
    struct evgpu_buf *buf = NULL;

    evbuffer_add(input, memory_new(size), size);
    gives(evgpu_buf_from_evbuffer(dev, input, size, &buf), 0);
    evbuffer_free(input);
    return keep(buf);
}

static struct evgpu_chain *every_kind_of_step(struct evgpu_buf *elsewhere, uint64_t *nanoseconds)
{
    struct evgpu_chain *chain = chain_on(0);
    struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, KIB), *host = host_words(KIB, 1);

    evgpu_chain_measure(chain, nanoseconds);
    evgpu_chain_set_flags(chain, EVGPU_CHAIN_AFTER_ALL | EVGPU_CHAIN_BEFORE_ALL);
    step_add(step_copy(chain, x, host), x, x, 1, NULL);
    notify(chain);
    evgpu_discard(chain, x);
    evgpu_fill(chain, x, 0, KIB, 1);
    evgpu_fill(chain, host, 0, KIB, 1);
    step_copy(chain, x, from_evbuffer(KIB));
    step_copy(chain, wrap(EVGPU_BUF_HOST, memory_new(KIB), KIB, NULL), x);
    step_copy(chain, elsewhere, x);
    evgpu_call(chain, &EVGPU_IN(x), 1, nothing, NULL);
    evgpu_offload(chain, &EVGPU_IN(host), 1, nothing, NULL);
    evgpu_cuda_enqueue(chain, &EVGPU_INOUT(x), 1, enqueue_nothing, NULL);
    evgpu_cuda_wait_stream(chain, NULL);
    on_release(chain);
    return chain;
}

static void grow_and_shrink_the_pools(void)
{
    uint64_t allocations = driver_count("allocations"), pins = driver_count("pins");
    struct evgpu_buf *device = device_buf(40 * MIB), *host = host_buf(20 * MIB);
    struct evgpu_chain *chain = chain_new();

    evgpu_copy_range(chain, device, 0, host, 0, KIB);
    run(chain);
    cr_assert(driver_count("allocations") > allocations && driver_count("pins") > pins);
    drop(device);
    drop(host);
    RUN_UNTIL(driver_count("allocations") <= allocations && driver_count("pins") <= pins);
}

TEST_BARE(blocking, only_the_calls_marked_blocks_enter_the_driver)
{
    struct evgpu_device *first;
    struct evgpu_module *loaded;
    struct evgpu_stream *spare;
    struct evgpu_buf *elsewhere;
    struct outcome *done;
    uint64_t before, nanoseconds;

    driver_set("gpus=2");
    fixture_open(NULL, NULL);
    first = dev;
    dev = open_device("cuda:1", NULL);
    elsewhere = device_buf(KIB);
    dev = first;
    module();
    stream(0);
    gives(evgpu_stream_new(dev, 1, &spare), 0);
    before = standin()->count_here("calls");
    cr_assert_gt(before, 0, "calls are not being counted");

    run(every_kind_of_step(elsewhere, &nanoseconds));
    cancel(submit(every_kind_of_step(elsewhere, &nanoseconds)));
    grow_and_shrink_the_pools();
    done = outcome_once();
    succeeds(
        accepted(done, evgpu_module_load_async(dev, test_module_desc(), &loaded, record, done)));
    evgpu_module_free(loaded);
    evgpu_stream_free(spare);
    RUN_UNTIL(driver_count("modules") == 1 && driver_count("cuStreamDestroy") > 0);
    succeeds(when_room(MIB, MIB));
    stats();

    done = submit(step_gate(chain_new(), gate_new()));
    gives(evgpu_set_timeout(gpu, done->id, 1000), 0);
    ends_with(done, EVGPU_ETIMEDOUT);
    driver_set("fault=0");
    ends_with(on_lost(), EVGPU_ELOST);
    succeeds(when_idle());
    cr_assert_eq(standin()->count_here("calls"), before, "the loop entered the driver");
}

static struct outcome *round_trip(struct evgpu_buf *host)
{
    struct evgpu_chain *chain = chain_new();
    struct evgpu_buf *x = evgpu_scratch(chain, EVGPU_BUF_DEVICE, evgpu_buf_size(host));

    return submit(step_copy(step_add(step_copy(chain, x, host), x, x, 1, NULL), host, x));
}

STANDIN_TEST(blocking, timers_and_sockets_carry_on_with_every_call_stalled_100_ms)
{
    struct evgpu_buf *host = host_words(KIB, 0);
    struct outcome *done;

    succeeds(round_trip(host));
    heart_start();
    driver_set("stall_us=100000");
    done = round_trip(host);
    /* No step can be issued before a beat has had 100 ms to come. */
    BEAT_UNTIL(done->calls);
    cr_assert_gt(heart.beats, 0);
    cr_assert_eq(done->status, 0);
    holds(host, 2);
    heart_stop();
}

STANDIN_TEST(blocking, timeouts_and_cancels_work_while_the_driver_never_returns)
{
    struct evgpu_buf *host = host_words(KIB, 0);
    struct outcome *timed, *cancelled;

    module();
    heart_start();
    driver_set("hold=all");
    timed = round_trip(host);
    cancelled = round_trip(host);
    drop(device_buf(64 * MIB));
    BEAT_UNTIL(driver_count("held") > 0);
    heart_holds();
    gives(evgpu_set_timeout(gpu, timed->id, 2000), 0);
    cancel(cancelled);
    BEAT_UNTIL(timed->calls && cancelled->calls);
    cr_assert(timed->status == EVGPU_ETIMEDOUT && cancelled->status == EVGPU_ECANCELED);
    heart_stop();
}

STANDIN_TEST(blocking, a_slow_module_load_holds_up_neither_the_loop_nor_other_chains)
{
    struct outcome *loading = outcome_once(), *other, *launched;
    struct gate *gate = gate_new();
    struct evgpu_module *loaded;
    struct evgpu_chain *chain;

    submit(step_gate(chain_on(0), gate));
    stream(1);
    reach(gate);
    heart_start();
    driver_set("free_waits=1");
    accepted(loading, evgpu_module_load_async(dev, test_module_desc(), &loaded, record, loading));
    other = submit(step_empty(chain_on(1)));
    BEAT_UNTIL(other->calls && driver_count("cuModuleLoadDataEx") == 2);
    heart_holds();
    cr_assert(!loading->calls && !other->status);

    gate_open(gate);
    BEAT_UNTIL(loading->calls);
    succeeds(loading);
    test_launch_empty(chain = chain_new(), loaded);
    launched = submit(chain);
    BEAT_UNTIL(launched->calls);
    succeeds(launched);
    cr_assert_eq(driver_count("lazy_loads"), 0, "a launch had to load its kernel");
    heart_stop();
}

STANDIN_TEST(blocking, a_pageable_download_behind_a_gate_holds_up_nothing_else)
{
    struct evgpu_buf *x = device_buf(MIB), *y = device_words(MIB, 8);
    struct evgpu_buf *late = wrap(EVGPU_BUF_HOST, memory_new(MIB), MIB, NULL);
    struct evgpu_buf *soon = wrap(EVGPU_BUF_HOST, memory_new(MIB), MIB, NULL);
    struct gate *gate = gate_new();
    struct outcome *gated = submit(step_copy(step_set(chain_on(0), x, 7, gate), late, x)), *other;

    stream(1);
    heart_start();
    other = submit(step_copy(step_add(chain_on(1), y, y, 1, NULL), soon, y));
    BEAT_UNTIL(other->calls);
    heart_holds();
    holds(soon, 9);
    cr_assert_eq(gated->calls, 0);
    gate_open(gate);
    BEAT_UNTIL(gated->calls);
    holds(late, 7);
    cr_assert_eq(driver_count("pageable_copies"), 0);
    heart_stop();
}

static void flood_a_gated_stream(void)
{
    struct evgpu_buf *x = device_words(KIB, 3);
    struct gate *gate = gate_new(), *counter = counter_new();
    uint64_t nanoseconds;

    driver_set("depth=1000");
    submit(step_gate(chain_on(0), gate));
    for (int i = 0; i < 10000; i++) {
        struct evgpu_chain *chain = step_gate(chain_on(0), counter);

        evgpu_chain_measure(chain, &nanoseconds);
        cr_assert_gt(evgpu_submit(chain, NULL, NULL), 0);
    }
    reach(gate);
    holds(x, 3);
    settle();
    cr_assert_eq(gate_entered(counter), 0);
    gate_open(gate);
    drain();
    cr_assert_eq(gate_entered(counter), 10000);
    cr_assert_eq(driver_count("queue_full"), 0, "a call blocked on a full queue");
}

STANDIN_TEST(blocking, ten_thousand_launches_behind_a_gate_never_fill_the_drivers_queue)
{
    flood_a_gated_stream();
}

TEST_WITH(blocking, nor_do_they_with_the_deepest_streams, .stream_depth = 65536)
{
    flood_a_gated_stream();
}

/* The submitter is asleep until the stream's waiter makes room, which that now never will. */
STANDIN_TEST(blocking, a_fault_ends_the_chains_that_wait_for_room_for_their_markers)
{
    struct outcome *pending[60];

    driver_set("wake=0");
    submit(step_gate(chain_on(0), gate_new()));
    for (size_t i = 0; i < COUNT(pending); i++)
        pending[i] = submit(step_empty(chain_on(0)));
    RUN_UNTIL(driver_count("cuEventRecord") >= 40);
    settle();
    driver_set("fault=0");
    for (size_t i = 0; i < COUNT(pending); i++)
        ends_with(pending[i], EVGPU_ELOST);
    driver_set("wake=1");
}

STANDIN_TEST(blocking, a_kernel_still_waits_for_its_upload_after_thousands_of_other_steps)
{
    struct evgpu_buf *x = device_words(KIB, 1), *y = device_buf(KIB);
    struct gate *counter = counter_new();
    struct outcome *consumer;

    driver_set("pause=upload,races=kernels");
    submit(step_copy(chain_new(), x, host_words(KIB, 40)));
    for (unsigned i = 0; i < 3000; i++)
        submit(step_empty(chain_on(i % 2)));
    RUN_UNTIL(stats().chains_held == 1);
    cr_assert_lt(driver_count("cuEventCreate"), 1500, "no marker was used again");
    consumer = submit(step_add(chain_on(1), y, x, 2, counter));
    still_waits(consumer);
    cr_assert_eq(gate_entered(counter), 0);
    driver_set("pause=none");
    succeeds(consumer);
    holds(y, 42);
}

STANDIN_TEST(blocking, an_idle_device_makes_no_driver_call)
{
    uint64_t calls;

    succeeds(round_trip(host_words(KIB, 0)));
    RUN_UNTIL((calls = driver_count("calls"), readable(-1, 300), calls == driver_count("calls")));
    cr_assert_eq(driver_count("sleepers"), 0);
}
