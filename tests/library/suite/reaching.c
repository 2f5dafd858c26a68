/* Memory that is reached in place: pinned host buffers by kernels, and device buffers by address.
 * Also the labels that name buffers in sentences. */
#include "common.h"

#define REACHING(name) HARNESS_TEST(reaching, name, (needs_addresses(), fixture_open(NULL, NULL)))

static struct evgpu_chain *step_discard(struct evgpu_chain *chain, struct evgpu_buf *buf)
{
    evgpu_discard(chain, buf);
    return chain;
}

REACHING(a_kernel_reads_and_writes_pinned_host_buffers)
{
    struct evgpu_buf *in = host_words(SMALL, 5), *out = host_buf(SMALL), *x = device_buf(SMALL);
    struct gate *gate = gate_new();

    submit(step_add(chain_new(), out, in, 1, gate));
    submit(step_copy(chain_new(), x, out));
    submit(step_set(chain_new(), in, 9, NULL));
    reach(gate);
    settle();
    gate_open(gate);
    holds(x, 6);
    drain();
    holds(in, 9);
}

REACHING(so_does_one_in_a_graph_but_not_as_scratch)
{
    struct evgpu_buf *in = host_words(SMALL, 0), *out = host_buf(SMALL);
    struct evgpu_chain *chain = step_add(chain_new(), out, in, 1, NULL);
    struct evgpu_graph *graph;

    for (int i = 0; i < 7; i++)
        step_add(chain, out, out, 1, NULL);
    gives(evgpu_graph_new(chain, &graph), 0);
    for (uint32_t round = 1; round < 4; round++) {
        chain = step_set(chain_new(), in, 100 * round, NULL);
        evgpu_launch_graph(chain, graph, NULL, 0);
        run(chain);
        holds(out, 100 * round + 8);
    }
    chain = chain_new();
    step_set(chain, evgpu_scratch(chain, EVGPU_BUF_HOST, SMALL), 1, NULL);
    fails(evgpu_graph_new(chain, &graph), EVGPU_EINVAL, "scratch");
}

TEST(reaching, a_kernel_takes_no_pageable_memory_and_on_opencl_no_host_memory)
{
    struct evgpu_buf *pageable = wrap(EVGPU_BUF_HOST, memory_new(SMALL), SMALL, NULL);
    void *address;

    refused(step_set(chain_new(), pageable, 1, NULL), EVGPU_EINVAL, "not pinned");
    if (!target_is_opencl())
        return;
    refused(step_set(chain_new(), host_buf(SMALL), 1, NULL), EVGPU_ENOTSUP, "in place");
    gives(evgpu_buf_address(device_words(SMALL, 1), &address), EVGPU_ENOTSUP);
}

REACHING(an_address_is_given_once_every_part_has_been_written)
{
    struct evgpu_buf *x = device_buf(2 * SMALL);
    struct evgpu_chain *chain = chain_new();
    struct gate *gate = gate_new();
    struct outcome *done;
    void *address;

    gives(evgpu_buf_partition(x, SMALL), 0);
    evgpu_fill(chain, x, 0, SMALL, 1);
    run(chain);
    fails(evgpu_buf_address(x, &address), EVGPU_EBUSY, "some part");
    done = submit(step_set(chain_new(), x, 3, gate));
    reach(gate);
    gives(evgpu_buf_address(x, &address), EVGPU_EBUSY);
    gate_open(gate);
    succeeds(done);
    gate = gate_new();
    submit(step_discard(step_gate(chain_new(), gate), x));
    gives(evgpu_buf_address(x, &address), EVGPU_EBUSY);
    gate_open(gate);
    drain();
    gives(evgpu_buf_address(x, &address), EVGPU_EBUSY);
    run(step_set(chain_new(), x, 4, NULL));
    gives(evgpu_buf_address(x, &address), 0);
    holds(wrap(EVGPU_BUF_DEVICE, address, 2 * SMALL, NULL), 4);
    fails(evgpu_buf_address(host_buf(SMALL), &address), EVGPU_EINVAL, "no device buffer");
}

REACHING(after_that_a_discard_keeps_the_memory_and_its_bytes)
{
    struct evgpu_buf *x = device_words(SMALL, 7);
    struct gate *gate = gate_new();
    void *before, *after;

    submit(step_hold(chain_new(), EVGPU_IN(x), gate));
    gives(evgpu_buf_address(x, &before), 0);
    submit(step_discard(chain_new(), x));
    gives(evgpu_buf_address(x, &after), 0);
    cr_assert_eq(before, after);
    gate_open(gate);
    holds(x, 7);
}

REACHING(no_address_is_given_while_a_graph_would_clear_the_buffer)
{
    struct evgpu_buf *x = device_words(SMALL, 7);
    struct evgpu_graph *graph;
    void *address;

    gives(evgpu_graph_new(step_add(step_discard(chain_new(), x), x, x, 1, NULL), &graph), 0);
    fails(evgpu_buf_address(x, &address), EVGPU_EBUSY, "graph");
    evgpu_graph_free(graph);
    gives(evgpu_buf_address(x, &address), 0);
}

TEST(reaching, sentences_name_a_buffer_by_its_label)
{
    struct evgpu_buf *x = device_buf(SMALL), *y = device_buf(SMALL);
    struct evgpu_chain *chain = chain_new();
    struct outcome *done;
    char label[100] = "";

    evgpu_buf_set_label(x, "logits %n");
    evgpu_fill(chain, x, 1, SMALL, 0);
    refused(chain, EVGPU_EINVAL, "\"logits %n\"");
    ends_with(submit(step_set(step_return(chain_new(), -1), x, 1, NULL)), -1);
    ends_with(done = submit(step_add(chain_new(), y, x, 1, NULL)), EVGPU_EDEPEND);
    mentions(done->sentence, "\"logits %n\" is spoiled");

    for (int i = 0; i < 40; i++)
        strcat(label, "\xc3\xa9");
    evgpu_buf_set_label(x, label);
    strcpy(label + 62, "\" is");
    fails(evgpu_buf_status(x), EVGPU_EDEPEND, label);
    evgpu_buf_set_label(x, NULL);
    fails(evgpu_buf_status(x), EVGPU_EDEPEND, "the buffer is");
}
