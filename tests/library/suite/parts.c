/* Partitioned buffers: each part is ordered, spoiled and lent like a buffer of its own. */
#include <event2/buffer.h>
#include <evgpu/libevent.h>

#include "common.h"

#define PART ((size_t)256)
#define HIDDEN(kind, buf, part) EVGPU_RANGE((kind) | EVGPU_ARG_HIDDEN, buf, (part)*PART, PART)

static struct evgpu_buf *partitioned(struct evgpu_buf *buf)
{
    gives(evgpu_buf_partition(buf, PART), 0);
    return buf;
}

static struct evgpu_chain *filling(struct evgpu_chain *chain, struct evgpu_buf *buf, size_t offset,
                                   size_t size)
{
    evgpu_fill(chain, buf, offset, size, 1);
    return chain;
}

/* The fill's runner takes the parts' marks off while the second submit is looking at them. The
 * sleep moves that moment through the submit. */
TEST(parts, may_be_written_by_a_host_step_just_as_their_first_write_ends)
{
    enum { PARTS = 16384, ROUNDS = 40, ROUND_US = 25 };
    unsigned calls = 0;

    needs_addresses();
    drop(device_words(PARTS * sizeof(uint32_t), 7));
    for (unsigned round = 0; round < ROUNDS; round++) {
        struct evgpu_buf *buf = device_buf(PARTS * sizeof(uint32_t));
        struct evgpu_chain *first = chain_new(), *second = chain_new();

        gives(evgpu_buf_partition(buf, sizeof(uint32_t)), 0);
        test_launch_sleep(first, module(), round * ROUND_US);
        evgpu_call(second, &EVGPU_OUT(buf), 1, count_step, &calls);
        submit(filling(first, buf, 0, EVGPU_TO_END));
        run(second);
        drop(buf);
    }
    cr_assert_eq(calls, ROUNDS);
}

static struct outcome *read_part(struct evgpu_buf *buf, size_t part)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_copy_range(chain, evgpu_scratch(chain, EVGPU_BUF_HOST, 1), 0, buf, part * PART, 1);
    return submit(chain);
}

TEST(parts, a_step_waits_only_for_those_that_it_touches)
{
    struct evgpu_buf *x = partitioned(device_buf(4 * PART));
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = chain_new();

    evgpu_offload(chain, &HIDDEN(EVGPU_ARG_WRITE, x, 1), 1, gate_step, gate);
    submit(chain);

    struct outcome *straddling = submit(filling(chain_new(), x, PART - 1, 2));

    run(filling(chain_new(), x, 2 * PART, 2 * PART));
    succeeds(read_part(x, 3));
    still_waits(straddling);
    gate_open(gate);
    succeeds(straddling);
}

TEST(parts, a_cancelled_write_spoils_its_own_and_a_covering_one_mends_them)
{
    struct evgpu_buf *x = partitioned(device_buf(3 * PART + 10));
    struct gate *gate = gate_new();

    cancel(submit(filling(chain_behind(gate), x, 2 * PART + 1, PART)));
    gate_open(gate);
    drain();
    succeeds(read_part(x, 1));

    struct outcome *reader = read_part(x, 2);

    ends_with(reader, EVGPU_EDEPEND);
    mentions(reader->sentence, "part 2 of its buffer 2");
    run(filling(chain_new(), x, 2 * PART + 1, PART + 9));
    succeeds(read_part(x, 3));
    fails(evgpu_buf_status(x), EVGPU_EDEPEND, "part 2");
    gives(evgpu_buf_mark_valid(x), 0);
    succeeds(read_part(x, 2));
}

TEST(parts, start_as_spoiled_as_the_buffer_and_a_discard_mends_a_hundred_thousand_in_place)
{
    struct evgpu_buf *x = device_buf(100000);
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = chain_new();

    spoil(x);
    gives(evgpu_buf_partition(x, 1), 0);
    ends_with(read_part(x, 300), EVGPU_EDEPEND);
    submit(step_hold(chain_new(), EVGPU_RANGE(EVGPU_ARG_WRITE, x, 5, 1), gate));
    evgpu_discard(chain, x);

    uint64_t used = stats().device_used;
    struct outcome *discarded = submit(chain);

    still_waits(discarded);
    cr_assert_eq(stats().device_used, used);
    gate_open(gate);
    succeeds(discarded);
    gives(evgpu_buf_status(x), 0);
}

TEST(parts, a_list_uses_those_of_its_spans_and_mends_those_that_one_covers)
{
    struct evgpu_buf *x = device_buf(4 * PART), *y = partitioned(host_buf(4 * PART));
    struct gate *gate = gate_new();
    struct evgpu_chain *chain = chain_new();

    spoil(x);
    partitioned(x);
    evgpu_offload(chain, &HIDDEN(EVGPU_ARG_WRITE, y, 1), 1, gate_step, gate);
    submit(chain);
    chain = chain_new();
    evgpu_copy_list(
        chain, x, y,
        (struct evgpu_span[]){{0, 3 * PART, PART}, {2 * PART, 0, 100}, {2 * PART + 100, 100, 156}},
        3);
    run(chain);
    succeeds(read_part(x, 0));
    ends_with(read_part(x, 2), EVGPU_EDEPEND);
    chain = chain_new();
    evgpu_copy_2d(chain, x, PART, y, PART, &(struct evgpu_span){0, 0, 1}, 2);
    still_waits(submit(chain));
    chain = chain_new();
    evgpu_copy_list(chain, device_buf(2), y, (struct evgpu_span[]){{0, 3 * PART, 1}, {1, PART, 1}},
                    2);
    still_waits(submit(chain));
}

TEST(parts, an_address_orders_nothing_and_hidden_arguments_have_no_limit_of_256)
{
    enum { PARTS = 1000 };
    struct evgpu_buf *x = partitioned(device_buf(PARTS * PART));
    struct evgpu_arg *args = memory_new((PARTS + 4) * sizeof *args);
    struct gate *gate = gate_new(), *none = NULL;
    uint32_t words = (PARTS - 1) * PART / 4, value = 6;
    struct evgpu_chain *chain = chain_new();

    evgpu_offload(chain, &HIDDEN(EVGPU_ARG_WRITE, x, PARTS - 1), 1, gate_step, gate);
    submit(chain);
    args[0] = EVGPU_ADDRESS(x);
    args[1] = EVGPU_VALUE(words);
    args[2] = EVGPU_VALUE(value);
    args[3] = EVGPU_RANGE(EVGPU_ARG_VALUE, NULL, 0, sizeof(void *));
    args[3].value = &none;
    for (size_t part = 0; part < PARTS - 1; part++)
        args[4 + part] = HIDDEN(EVGPU_ARG_WRITE, x, part);
    chain = chain_new();
    evgpu_launch(chain, kernel("test_set"), &test_one_thread, args, PARTS + 3);

    struct evgpu_buf *out = host_buf(PART);

    evgpu_copy_range(chain, out, 0, x, (PARTS - 2) * PART, PART);
    run(chain);
    holds(out, 6);
}

TEST(parts, are_given_to_evbuffers_one_by_one)
{
    struct evgpu_buf *x = partitioned(host_buf(3 * PART));
    struct evbuffer *output = evbuffer_new();
    struct gate *gate = gate_new();
    struct outcome *writer = submit(filling(chain_behind(gate), x, 0, PART));

    gives(evgpu_evbuffer_add(output, x, PART - 1, 2), EVGPU_EBUSY);
    gives(evgpu_evbuffer_add(output, x, PART, 2), 0);
    refused(filling(chain_new(), x, 2 * PART - 1, 1), EVGPU_EBUSY, "evbuffer");
    run(filling(chain_new(), x, 2 * PART, 1));
    cancel(writer);
    gate_open(gate);
    drain();
    gives(evgpu_evbuffer_add(output, x, 0, 1), EVGPU_EDEPEND);
    evbuffer_free(output);
    run(filling(chain_new(), x, 0, EVGPU_TO_END));
}

TEST(parts, partitioning_is_refused_while_anything_uses_the_buffer)
{
    struct evgpu_buf *x = host_buf(SMALL), *y = device_buf(SMALL), *huge = device_buf(4 * MIB + 1);
    struct evgpu_chain *chain = filling(chain_new(), x, 0, 1);
    struct evbuffer *output = evbuffer_new();
    struct evgpu_graph *graph;

    fails(evgpu_buf_partition(x, PART), EVGPU_EBUSY, "a chain");
    evgpu_chain_free(chain);
    gives(evgpu_evbuffer_add(output, x, 0, 1), 0);
    fails(evgpu_buf_partition(x, PART), EVGPU_EBUSY, "an evbuffer");
    evbuffer_free(output);
    gives(evgpu_graph_new(filling(chain_new(), y, 0, 1), &graph), 0);
    fails(evgpu_buf_partition(y, PART), EVGPU_EBUSY, "a graph");
    evgpu_graph_free(graph);
    chain = chain_new();
    evgpu_call(chain, &EVGPU_ADDRESS(x), 1, count_step, NULL);
    refused(chain, EVGPU_EINVAL, "not partitioned");
    fails(evgpu_buf_partition(x, 0), EVGPU_EINVAL, "part_size");
    fails(evgpu_buf_partition(huge, 1), EVGPU_EINVAL, "4194304");
    gives(evgpu_buf_partition(NULL, 1), EVGPU_EINVAL);
    gives(evgpu_buf_partition(y, SIZE_MAX), 0);
    run(filling(chain_new(), y, 0, EVGPU_TO_END));
    fails(evgpu_buf_partition(partitioned(x), PART), EVGPU_EINVAL, "already");
}

/* The writers end one by one, in the order of their parts or against it. The last is a kernel,
 * which the step can wait for on the device. */
TEST(parts, a_step_on_many_waits_for_the_writer_of_each)
{
    enum { PARTS = 100, STRIDE = 9 };

    for (int backwards = 0; backwards < 2; backwards++) {
        struct evgpu_buf *x = partitioned(device_words(PARTS * PART, 0));
        struct evgpu_buf *out = host_buf(PARTS * PART);
        struct gate *gates[PARTS / STRIDE + 1], *last = gate_new();

        submit(step_hold(chain_on(0), HIDDEN(EVGPU_ARG_WRITE, x, 1), last));
        for (size_t i = 0; i < COUNT(gates); i++)
            submit(filling(chain_behind(gates[i] = gate_new()), x, i * STRIDE * PART, PART));

        struct outcome *reader = submit(step_copy(chain_new(), out, x));

        for (size_t i = 0; i < COUNT(gates); i++) {
            still_waits(reader);
            gate_open(gates[backwards ? COUNT(gates) - 1 - i : i]);
        }
        still_waits(reader);
        gate_open(last);
        succeeds(reader);
        for (size_t part = 0; part < PARTS; part++)
            cr_assert_eq(((char *)evgpu_buf_data(out))[part * PART], part % STRIDE == 0);
    }
}
