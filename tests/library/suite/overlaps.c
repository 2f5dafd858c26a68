/* Buffers whose memory overlaps, and ranges of one descriptor, are ordered and spoiled together. */
#include <event2/buffer.h>
#include <evgpu/libevent.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common.h"

enum kind { PAGEABLE, PINNED, ON_DEVICE, IN_A_FILE, KINDS };

#define BLOCK (8 * SMALL)

static enum kind kind;
static char *block;
static int file;

/* The piece of the block from one multiple of SMALL up to another. */
static struct evgpu_buf *piece(size_t from, size_t to)
{
    const unsigned flags[] = {EVGPU_BUF_HOST, EVGPU_BUF_HOST | EVGPU_BUF_PINNED, EVGPU_BUF_DEVICE};
    struct evgpu_buf *buf;

    if (kind != IN_A_FILE)
        return wrap(flags[kind], block + from * SMALL, (to - from) * SMALL, NULL);
    gives(evgpu_buf_from_fd(dev, 0, file, from * SMALL, (to - from) * SMALL, NULL, NULL, &buf), 0);
    return keep(buf);
}

static void each_kind(void (*check)(void))
{
    for (kind = PAGEABLE; kind < KINDS; kind++) {
        if (kind == ON_DEVICE && target_is_opencl())
            continue;
        fixture_open(NULL, NULL);
        file = memfd_create("block", MFD_CLOEXEC);
        cr_assert_eq(ftruncate(file, BLOCK), 0);
        block = kind == ON_DEVICE ? target_device_new(BLOCK) : target_pinned_new(BLOCK);
        run(step_copy(chain_new(), piece(0, 8), host_words(BLOCK, 1)));
        check();
        drain();
        (kind == ON_DEVICE ? target_device_free : target_pinned_free)(block);
        fixture_close();
        close(file);
    }
}

static struct evgpu_chain *step_write(struct evgpu_chain *chain, struct evgpu_buf *buf,
                                      uint32_t value)
{
    return step_copy(chain, buf, device_words(evgpu_buf_size(buf), value));
}

/* By a step, even if it is on the host. */
static void reads_as(struct evgpu_buf *buf, uint32_t value)
{
    struct evgpu_buf *seen = device_buf(evgpu_buf_size(buf));

    run(step_copy(chain_new(), seen, buf));
    holds(seen, value);
}

/* Until the gate opens. */
static struct outcome *write_late(struct evgpu_buf *buf, uint32_t value, struct gate *gate)
{
    return submit(step_write(chain_behind(gate), buf, value));
}

static void read_after_write(void)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *seen = device_buf(SMALL);

    write_late(piece(1, 5), 2, gate);

    struct outcome *reader = submit(step_copy(chain_new(), seen, piece(4, 5)));

    reads_as(piece(0, 1), 1);
    reads_as(piece(5, 8), 1);
    still_waits(reader);
    gate_open(gate);
    holds(seen, 2);
}

TEST_BARE(overlaps, a_read_waits_for_a_write_and_one_of_the_neighbours_does_not)
{
    each_kind(read_after_write);
}

static void write_after_read_and_write(void)
{
    struct gate *reading = gate_new(), *writing = gate_new();
    struct evgpu_buf *seen = device_buf(2 * SMALL);

    submit(step_copy(chain_behind(reading), seen, piece(0, 2)));
    write_late(piece(6, 8), 2, writing);
    reads_as(piece(1, 3), 1);

    struct outcome *writer = submit(step_write(chain_new(), piece(1, 8), 3));

    gate_open(writing);
    still_waits(writer);
    gate_open(reading);
    holds(seen, 1);
    reads_as(piece(6, 8), 3);
}

TEST_BARE(overlaps, a_write_waits_for_reads_and_writes_but_reads_share)
{
    each_kind(write_after_read_and_write);
}

static void spoiling(void)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *written = piece(2, 6), *inside = piece(3, 4), *across = piece(5, 7);
    struct outcome *writer = write_late(written, 2, gate);
    struct outcome *reader = submit(step_copy(chain_new(), device_buf(SMALL), inside));

    gives(evgpu_buf_status(across), EVGPU_EBUSY);
    cancel(writer);
    gate_open(gate);
    ends_with(reader, EVGPU_EDEPEND);
    drain();
    gives(evgpu_buf_status(across), EVGPU_EDEPEND);
    gives(evgpu_buf_status(piece(1, 3)), EVGPU_EDEPEND);
    reads_as(piece(6, 8), 1);
    run(step_write(chain_new(), written, 3));
    reads_as(inside, 3);
    gives(evgpu_buf_mark_valid(across), 0);
    gives(evgpu_buf_status(across), 0);
}

TEST_BARE(overlaps, a_skipped_write_spoils_them_and_a_whole_one_mends_those_inside)
{
    each_kind(spoiling);
}

static void parts(void)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *whole = piece(0, 8), *seen = device_buf(SMALL);
    struct evgpu_chain *beside = chain_new(), *over = chain_new();

    gives(evgpu_buf_partition(whole, 2 * SMALL), 0);
    write_late(piece(3, 4), 2, gate);
    evgpu_copy_range(beside, seen, 0, whole, 4 * SMALL, SMALL);
    run(beside);
    evgpu_copy_range(over, seen, 0, whole, 3 * SMALL, SMALL);
    still_waits(submit(over));
    gate_open(gate);
    holds(seen, 2);
}

TEST_BARE(overlaps, concern_only_the_parts_that_they_touch)
{
    each_kind(parts);
}

static void on_two_devices(void)
{
    struct evgpu_device *first = dev;
    struct gate *gate = gate_new();

    if (kind == ON_DEVICE)
        return;
    write_late(piece(0, 4), 2, gate);
    dev = open_device("cpu", NULL);

    struct evgpu_buf *seen = device_buf(SMALL);

    still_waits(submit(step_copy(chain_new(), seen, piece(3, 4))));
    gate_open(gate);
    holds(seen, 2);
    dev = first;
}

TEST_BARE(overlaps, are_ordered_between_the_devices_of_a_handle)
{
    each_kind(on_two_devices);
}

static void copy_onto_itself(void)
{
    if (kind == IN_A_FILE)
        return;

    struct evgpu_buf *low = piece(0, 4), *high = piece(1, 5);

    run(step_write(chain_new(), piece(1, 2), 2));
    refused(step_copy(chain_new(), high, low), EVGPU_EINVAL, "overlap");
    refused(step_copy(chain_new(), low, high), EVGPU_EINVAL, "overlap");
    for (size_t shift = 0; shift < 2; shift++) {
        /* Stripes of 16 bytes, which miss each other unless they are shifted. */
        struct evgpu_span spans[] = {{SMALL + 16 + shift, 0, 16}, {SMALL + 48 + shift, 32, 16}};
        struct evgpu_chain *chains[] = {chain_new(), chain_new()};

        evgpu_copy_list(chains[0], low, high, spans, COUNT(spans));
        evgpu_copy_2d(chains[1], low, 32, high, 32, spans, 20);
        for (size_t i = 0; i < COUNT(chains); i++) {
            if (shift)
                refused(chains[i], EVGPU_EINVAL, "overlap");
            else
                run(chains[i]);
        }
    }

    struct evgpu_chain *chain = chain_new();

    evgpu_copy_range(chain, low, 0, high, 0, SMALL);
    run(chain);
    reads_as(piece(0, 1), 2);
}

TEST_BARE(overlaps, a_copy_between_two_is_refused_where_it_would_overwrite_its_source)
{
    each_kind(copy_onto_itself);
}

TEST(overlaps, an_evbuffer_that_has_one_keeps_the_others_from_being_written)
{
    struct evbuffer *output = evbuffer_new();
    struct gate *gate = gate_new();

    block = memory_new(BLOCK);
    gives(evgpu_evbuffer_add(output, piece(0, 2), 0, SMALL), 0);
    refused(step_write(chain_new(), piece(0, 1), 2), EVGPU_EBUSY, "evbuffer");
    write_late(piece(2, 4), 2, gate);
    fails(evgpu_evbuffer_add(output, piece(3, 5), 0, SMALL), EVGPU_EBUSY, "write");
    /* The write does not reach the last byte, but could still spoil its buffer. */
    fails(evgpu_evbuffer_add(output, piece(3, 5), 2 * SMALL - 1, 1), EVGPU_EBUSY, "write");
    evbuffer_free(output);
}

static void finds_its_result(struct outcome *outcome)
{
    holds(outcome->arg, 2);
}

TEST(overlaps, a_done_may_read_what_its_chain_wrote_though_a_later_one_writes_another)
{
    struct gate *gate = gate_new();

    block = memory_new(BLOCK);

    struct evgpu_buf *result = piece(0, 2);
    struct outcome *first = submit(step_host_gate(step_write(chain_new(), result, 2), gate));

    first->then = finds_its_result;
    first->arg = result;
    reach(gate);
    still_waits(submit(step_write(chain_new(), piece(1, 3), 3)));
    gate_open(gate);
    drain();
}

/* check gets a pool's buffer that holds the block. */
static void each_pool(void (*check)(struct evgpu_buf *owner))
{
    for (kind = PINNED; kind <= (target_is_opencl() ? PINNED : ON_DEVICE); kind++) {
        struct evgpu_buf *owner = kind == PINNED ? host_words(BLOCK, 1) : device_words(BLOCK, 1);
        void *address = evgpu_buf_data(owner);

        drain();
        if (kind == ON_DEVICE)
            gives(evgpu_buf_address(owner, &address), 0);
        block = address;
        check(owner);
        drain();
    }
}

static void wrap_follows_owner(struct evgpu_buf *owner)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *seen = device_buf(SMALL);

    write_late(owner, 2, gate); /* before there is any wrap */
    still_waits(submit(step_copy(chain_new(), seen, piece(4, 5))));
    gate_open(gate);
    holds(seen, 2);
}

TEST(overlaps, a_wrap_of_a_pool_s_bytes_waits_for_their_buffer)
{
    each_pool(wrap_follows_owner);
}

TEST(overlaps, a_wrap_finds_a_later_buffer_in_another_device_s_pool)
{
    struct evgpu_buf *first = host_words(SMALL, 1);

    wrap(EVGPU_BUF_HOST, evgpu_buf_data(first), SMALL, NULL);

    struct evgpu_buf *later = host_words(SMALL, 1);

    spoil(later);
    dev = open_device("cpu", NULL);
    gives(evgpu_buf_status(wrap(EVGPU_BUF_HOST, evgpu_buf_data(later), SMALL, NULL)),
          EVGPU_EDEPEND);
}

static void owner_follows_wrap(struct evgpu_buf *owner)
{
    struct gate *gate = gate_new();
    struct evgpu_buf *view = piece(0, 8), *seen = device_buf(BLOCK);

    write_late(view, 2, gate);
    still_waits(submit(step_copy(chain_new(), seen, owner)));
    gate_open(gate);
    holds(seen, 2);

    spoil(view);
    gives(evgpu_buf_status(owner), EVGPU_EDEPEND);
    run(step_write(chain_new(), owner, 3));
    reads_as(view, 3);
    refused(step_copy(chain_new(), view, owner), EVGPU_EINVAL, "overlap");
}

TEST(overlaps, a_pool_s_buffer_waits_for_a_wrap_of_its_bytes_and_is_spoiled_with_it)
{
    each_pool(owner_follows_wrap);
}

TEST(overlaps, a_write_to_the_memory_that_a_discard_left_behind_concerns_no_wrap)
{
    skip_unless(!target_is_opencl(), "OpenCL has no device addresses");

    struct evgpu_buf *owner = device_words(BLOCK, 1);
    struct gate *gate = gate_new();
    struct outcome *old = submit(step_write(step_host_gate(chain_new(), gate), owner, 2));
    struct evgpu_chain *renewing = chain_new();
    void *address;

    evgpu_discard(renewing, owner);
    run(step_write(renewing, owner, 3));
    gives(evgpu_buf_address(owner, &address), 0);

    struct evgpu_buf *view = wrap(EVGPU_BUF_DEVICE, address, BLOCK, NULL);

    cancel(old);
    gate_open(gate);
    drain();
    reads_as(view, 3);
}

TEST(overlaps, the_same_range_of_another_file_is_none)
{
    struct gate *gate = gate_new();
    int first = memfd_create("first", MFD_CLOEXEC);

    kind = IN_A_FILE;
    file = first;
    write_late(piece(0, 2), 2, gate);
    file = memfd_create("second", MFD_CLOEXEC);
    run(step_write(chain_new(), piece(0, 2), 3));
    gate_open(gate);
    drain();
    close(first);
    close(file);
}
