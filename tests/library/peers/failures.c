/* Failure travels with the data, and the connection lives on. */
#include <fcntl.h>
#include <unistd.h>

#include "pair.h"
#include "spy.h"
#include "standin/standin.h"

static void depends(struct outcome *outcome, const char *words)
{
    ends_with(outcome, EVGPU_EDEPEND);
    mentions(outcome->sentence, words);
}

PAIR(failures, a_cancelled_send_fails_its_receive_and_spoils_the_target)
{
    struct evgpu_buf *dst = device_words(KIB, 1), *late = device_words(KIB, 1);
    struct outcome *received = receiving(1, dst), *sent = sending(2, device_words(KIB, 2));
    struct gate *gate = gate_new();
    struct outcome *held = submit(step_send(step_host_gate(chain_new(), gate), 1, host_buf(KIB)));

    peer_lost(near, false);
    peer_lost(far, false);
    reach(gate);
    cancel(held);
    depends(received, "send of tag 1 did not succeed: cancelled"); /* the gate is still shut */
    gives(evgpu_buf_status(dst), EVGPU_EDEPEND);
    gate_open(gate);
    cancel(sent);
    ends_with(sent, EVGPU_ECANCELED);
    round_trip();
    depends(receiving(2, late), "cancelled");
    gives(evgpu_buf_status(late), EVGPU_EDEPEND);
    round_trip();
}

PAIR(failures, a_receive_that_times_out_fails_its_send)
{
    struct evgpu_buf *src = host_words(KIB, 1);
    struct outcome *received = receiving(1, device_buf(KIB));

    gives(evgpu_set_timeout(gpu, received->id, 1000), 0);
    ends_with(received, EVGPU_ETIMEDOUT);
    round_trip();
    depends(sending(1, src), "receive of tag 1 did not succeed: timed out");
    gives(evgpu_buf_status(src), 0);
    round_trip();
}

PAIR(failures, a_skipped_step_fails_the_other_side)
{
    struct outcome *received = receiving(1, host_buf(KIB)), *sent = sending(2, host_buf(KIB));
    struct evgpu_chain *chain = step_return(chain_new(), 42);

    ends_with(submit(step_receive(step_send(chain, 1, host_buf(KIB)), 2, host_buf(KIB))), 42);
    depends(received, "send of tag 1");
    depends(sent, "receive of tag 2");
    round_trip();
}

PAIR(failures, a_spoiled_source_spoils_the_target_and_what_follows)
{
    struct evgpu_buf *src = device_buf(KIB), *dst = device_buf(KIB), *next = device_buf(KIB);
    struct outcome *received = receiving(1, dst);
    struct outcome *copied = submit(step_copy(chain_new(), next, dst));

    submit(step_set(step_return(chain_new(), 1), src, 1, NULL));
    depends(sending(1, src), "spoiled");
    depends(received, "an input is spoiled");
    depends(copied, "spoiled");
    sending(2, host_words(KIB, 3));
    succeeds(receiving(2, dst));
    holds(dst, 3);
    drain();
}

PAIR(failures, only_a_part_that_one_extent_covers_becomes_sound)
{
    struct evgpu_buf *pages = device_buf(3 * KIB);
    struct evgpu_chain *receive = chain_new();

    gives(evgpu_buf_partition(pages, KIB), 0);
    ends_with(submit(step_set(step_return(chain_new(), 1), pages, 1, NULL)), 1);
    evgpu_receive(receive, far, 1, pages, &(struct evgpu_extent){KIB - 4, KIB + 8}, 1);
    sending(1, host_buf(KIB + 8));
    run(receive);
    for (size_t part = 0; part < 3; part++)
        gives(evgpu_buf_range_status(pages, part * KIB, KIB), part == 1 ? 0 : EVGPU_EDEPEND);
    drain();
}

PAIR(failures, totals_that_differ_fail_both)
{
    struct evgpu_buf *dst = host_words(8, 1);
    struct outcome *sent = sending(1, host_words(12, 2)), *received = receiving(1, dst);

    ends_with(sent, EVGPU_EINVAL);
    ends_with(received, EVGPU_EINVAL);
    mentions(sent->sentence, "12 bytes to send and 8 to receive");
    mentions(received->sentence, "12 bytes to send and 8 to receive");
    holds(dst, 1);
    round_trip();
}

static void stops_part_way(bool cancels_send)
{
    struct gate *gate = fragment_gate();
    struct evgpu_buf *dst = device_buf(32 * MIB);
    struct evgpu_chain *chains[] = {step_receive(chain_new(), 1, dst),
                                    step_send(chain_new(), 1, host_buf(32 * MIB))};
    struct outcome *released = on_release(chains[cancels_send]);
    struct outcome *ends[] = {submit(chains[0]), submit(chains[1])};

    reach(gate);
    cancel(ends[cancels_send]);
    ends_with(ends[cancels_send], EVGPU_ECANCELED);
    still_waits(released);
    gate_open(gate);
    depends(ends[!cancels_send], "did not succeed");
    drain();
    cr_assert(released->calls == 1 && spy.fragments <= 2 * WINDOW_SIZE / FRAGMENT_SIZE);
    gives(evgpu_buf_status(dst), EVGPU_EDEPEND);
    round_trip();
}

PAIR(failures, a_cancel_stops_a_big_send_and_memory_is_held_until_then)
{
    stops_part_way(true);
}

PAIR(failures, a_cancel_stops_a_big_receive_and_memory_is_held_until_then)
{
    stops_part_way(false);
}

PAIR(failures, a_chain_that_is_refused_or_freed_uses_no_tag)
{
    struct evgpu_buf *src = host_words(KIB, 1), *dst = host_buf(KIB);
    struct evgpu_chain *mistaken = step_send(chain_new(), 1, src);
    struct outcome *received = receiving(1, dst);

    evgpu_copy(mistaken, NULL, NULL);
    refused(mistaken, EVGPU_EINVAL, "step 2");
    evgpu_chain_free(step_send(chain_new(), 1, src));
    round_trip();
    succeeds(sending(1, src));
    succeeds(received);
}

PAIR(failures, a_tag_that_is_in_use_fails_only_the_second_step)
{
    struct evgpu_buf *dst = host_buf(KIB);
    struct outcome *first = sending(1, host_words(KIB, 1)), *second = sending(1, host_buf(KIB));

    ends_with(second, EVGPU_EINVAL);
    mentions(second->sentence, "another step is using tag 1");
    succeeds(receiving(1, dst));
    succeeds(first);
    holds(dst, 1);
}

PAIR(failures, only_so_many_are_remembered)
{
    struct evgpu_buf *empty = host_buf(0);

    skip_unless(target_is_cpu(), "the device makes no difference");
    for (uint64_t tag = 0; tag <= MAX_FAILURES; drain()) {
        struct evgpu_chain *chain = step_return(chain_new(), 1);

        do
            step_send(chain, tag++, empty);
        while (tag % 1024 && tag <= MAX_FAILURES);
        submit(chain);
    }
    round_trip();

    struct outcome *forgotten = receiving(0, empty);

    depends(receiving(1, host_buf(0)), "tag 1 ");
    still_waits(forgotten);
}

PAIR(failures, mistakes_are_refused_with_their_cause)
{
    const struct {
        struct evgpu_extent extents[2];
        const char *words;
    } cases[] = {{{{0, 8}, {KIB - 4, 8}}, "extent 1 is 8 bytes at offset 1020"},
                 {{{SIZE_MAX, 2}}, "extent 0"},
                 {{{8, 8}, {0, 9}}, "offsets 0 and 8 overlap"}};
    struct evgpu_buf *buf = device_buf(KIB), *file;
    struct evgpu_chain *chain;
    struct evgpu_graph *graph;
    int fd = open("/dev/null", O_RDWR | O_CLOEXEC);

    for (size_t i = 0; i < COUNT(cases); i++) {
        evgpu_receive(chain = chain_new(), far, 1, buf, cases[i].extents, 2);
        refused(chain, EVGPU_EINVAL, cases[i].words);
    }
    evgpu_send(chain = chain_new(), near, 1, buf, cases[0].extents, (size_t)1 << 25);
    refused(chain, EVGPU_EINVAL, "the limit is 16777216");
    evgpu_send(chain = chain_new(), NULL, 1, buf, NULL, 0);
    refused(chain, EVGPU_EINVAL, "step 1 (send): the peer is NULL");
    refused(step_send(chain_new(), 1, NULL), EVGPU_EINVAL, "NULL buffer");
    refused(step_receive(chain_new(), 1,
                         wrap(EVGPU_BUF_HOST | EVGPU_BUF_READONLY, memory_new(8), 8, NULL)),
            EVGPU_EINVAL, "read-only");
    gives(evgpu_buf_from_fd(dev, 0, fd, 0, 8, NULL, NULL, &file), 0);
    refused(step_send(chain_new(), 1, keep(file)), EVGPU_EINVAL, "is a file");
    close(fd);
    gives(evgpu_graph_new(step_send(chain_new(), 1, buf), &graph), EVGPU_EINVAL);
    evgpu_send(NULL, near, 1, buf, NULL, 0);

    struct evgpu *other;
    struct evgpu_device *its;

    gives(evgpu_new(NULL, &other), 0);
    gives(evgpu_device_open(other, "cpu", NULL, &its), 0);
    gives(evgpu_submit(step_send(evgpu_chain_new(its), 1, buf), NULL, NULL), EVGPU_EINVAL);
    mentions(evgpu_last_error(other), "the peer belongs to another handle");
    evgpu_free(other);
}

PAIR(failures, a_lost_device_fails_the_other_side)
{
    skip_unless(!target_is_opencl() && !target_is_real_gpu(),
                "it needs a fault that can be undone");

    struct evgpu_device *first = dev;

    dev = open_device("cpu", NULL);

    struct evgpu_device *sound = dev;
    struct evgpu_buf *src = host_buf(KIB);

    dev = first;

    struct outcome *received = receiving(1, device_buf(KIB));

    ends_with(submit(step_fault(chain_new(), NULL)), EVGPU_ELOST);
    ends_with(received, EVGPU_ELOST);
    dev = sound;
    round_trip();
    depends(sending(1, src), "the device is lost");
}

PAIR(failures, a_copy_that_the_driver_refuses_fails_both_sides)
{
    skip_unless(target_is_standin(), "only the stand-in refuses on request");

    struct evgpu_buf *src = host_buf(3 * MIB), *dst = device_words(3 * MIB, 1);

    standin()->set("fail_on=cuMemcpyHtoDAsync,fail_with=1,fail_at=2");

    struct outcome *sent = sending(1, src);

    ends_with(receiving(1, dst), EVGPU_EDRIVER);
    depends(sent, "did not succeed");
    gives(evgpu_buf_status(dst), EVGPU_EDEPEND);
    round_trip();
}

/* ---- A peer that lies ---- */

static void is_cut_off(size_t size, void (*falsify)(struct fragment_header *header, size_t *size))
{
    uint32_t *memory = memory_new(4 * MIB);

    for (size_t i = 0; i < MIB; i++)
        memory[i] = 7;
    pair_connect();
    spy.falsify = falsify;

    struct outcome *sent = sending(1, host_buf(size)), *lost = peer_lost(far, true);

    ends_with(receiving(1, wrap(EVGPU_BUF_HOST, memory, size, NULL)), EVGPU_EPEER);
    mentions(lost->sentence, "has broken the protocol");
    ends_with(sent, EVGPU_EPEER);
    holds(wrap(EVGPU_BUF_HOST, memory, 4 * MIB, NULL), 7);
}

static void lengthen(struct fragment_header *header, size_t *size)
{
    (void)header;
    *size *= 2;
}

static void shorten(struct fragment_header *header, size_t *size)
{
    (void)header;
    *size -= 4;
}

static void move_on(struct fragment_header *header, size_t *size)
{
    (void)size;
    header->index += htole64(1);
}

static void leave_window(struct fragment_header *header, size_t *size)
{
    (void)size;
    header->slot = htole64(WINDOW_SLOTS);
}

TEST(failures, a_fragment_that_lies_never_reaches_a_buffer)
{
    pair_listen();
    is_cut_off(KIB, lengthen);
    is_cut_off(MIB, lengthen);
    is_cut_off(200 * KIB, lengthen);
    is_cut_off(MIB, shorten);
    is_cut_off(2 * MIB, move_on);
    is_cut_off(KIB, leave_window);
    spy.falsify = NULL;
    pair_connect();
    round_trip();
}
