/* Groups of parts, and the status and discard of a range. */
#include "common.h"

#define PART ((size_t)256)
#define PAGE(kind, buf, part) EVGPU_RANGE((kind) | EVGPU_ARG_HIDDEN, buf, (part)*PART, PART)
#define READ(group) EVGPU_RANGE(EVGPU_ARG_READ | EVGPU_ARG_HIDDEN, group, 0, EVGPU_TO_END)

static struct evgpu_buf *partitioned(struct evgpu_buf *buf)
{
    gives(evgpu_buf_partition(buf, PART), 0);
    return buf;
}

static struct evgpu_buf *cache_of(size_t parts)
{
    struct evgpu_buf *cache = device_words(parts * PART, 1);

    drain();
    return partitioned(cache);
}

static struct evgpu_buf *group_of(struct evgpu_buf *cache, size_t first, size_t count)
{
    struct evgpu_buf *group;

    gives(evgpu_group_new(cache, &group), 0);
    gives(evgpu_group_add(group, first * PART, count * PART), 0);
    return keep(group);
}

static struct evgpu_chain *writing(struct evgpu_chain *chain, struct evgpu_buf *cache, size_t part)
{
    evgpu_fill(chain, cache, part * PART, PART, 7);
    return chain;
}

static struct evgpu_chain *reading(struct evgpu_chain *chain, struct evgpu_buf *group)
{
    return step_hold(chain, READ(group), NULL);
}

/* An offload, so that it takes no stream. */
static struct outcome *hold(struct evgpu_arg arg, struct gate *gate)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_offload(chain, &arg, 1, gate_step, gate);
    return submit(chain);
}

static void spoil_part(struct evgpu_buf *cache, size_t part)
{
    ends_with(submit(writing(step_return(chain_new(), OWN_ERROR), cache, part)), OWN_ERROR);
    drain();
}

TEST(groups, a_read_follows_the_writes_of_its_members_and_no_others)
{
    struct evgpu_buf *cache = cache_of(8), *group = group_of(cache, 2, 3);
    struct gate *member = gate_new(), *other = gate_new();
    struct outcome *read;

    hold(PAGE(EVGPU_ARG_WRITE, cache, 5), other);
    run(reading(chain_new(), group));
    hold(PAGE(EVGPU_ARG_WRITE, cache, 4), member);
    still_waits(read = submit(reading(chain_new(), group)));
    gate_open(member);
    succeeds(read);

    gives(evgpu_group_add(group, 5 * PART + 1, 1), 0);
    still_waits(read = submit(reading(chain_new(), group)));
    gate_open(other);
    succeeds(read);
}

TEST(groups, a_write_follows_the_reads_of_each_group_that_had_its_part)
{
    struct evgpu_buf *cache = cache_of(8), *a = group_of(cache, 0, 3), *b = group_of(cache, 2, 2);
    struct gate *on_a = gate_new(), *on_b = gate_new(), *later = gate_new();
    struct outcome *shared, *left;

    hold(READ(a), on_a);
    submit(step_hold(chain_new(), READ(b), on_b));
    gives(evgpu_group_remove(a, PART, PART), 0);
    hold(READ(a), later);
    left = submit(writing(chain_new(), cache, 1));
    still_waits(left);
    gives(evgpu_buf_range_status(cache, 3 * PART, 1), EVGPU_EBUSY);
    gives(evgpu_buf_range_status(cache, 4 * PART, EVGPU_TO_END), 0);
    gate_open(on_a);
    succeeds(left);
    gives(evgpu_buf_range_status(cache, PART, PART), 0);

    shared = submit(writing(chain_new(), cache, 2));
    drop(a), drop(b);
    gate_open(later);
    still_waits(shared);
    gate_open(on_b);
    succeeds(shared);
}

TEST(groups, a_read_fails_exactly_if_a_part_that_it_had_at_its_submit_is_spoiled)
{
    struct evgpu_buf *cache = cache_of(8), *group = group_of(cache, 0, 2);
    struct evgpu_chain *built_early = reading(chain_new(), group);
    struct gate *gate = gate_new();
    struct outcome *before, *with, *after;

    evgpu_buf_set_label(cache, "cache");
    cancel(submit(writing(chain_behind(gate), cache, 6)));
    before = submit(reading(chain_behind(gate), group));
    gives(evgpu_group_add(group, 6 * PART, PART), 0);
    with = submit(built_early);
    gives(evgpu_group_remove(group, 6 * PART, PART), 0);
    after = submit(reading(chain_behind(gate), group));
    gate_open(gate);
    succeeds(before);
    ends_with(with, EVGPU_EDEPEND);
    mentions(with->sentence, "part 6 of its buffer 1 \"cache\"");
    succeeds(after);
}

TEST(groups, a_chain_reads_what_its_own_earlier_steps_did_to_a_member)
{
    struct evgpu_buf *cache = cache_of(4), *group = group_of(cache, 0, 4);
    struct evgpu_chain *chain = chain_new();
    struct evgpu_arg both[] = {READ(group), PAGE(EVGPU_ARG_READ | EVGPU_ARG_WRITE, cache, 3)};

    spoil_part(cache, 2);
    test_launch_gate(writing(chain, cache, 2), module(), NULL, both, 2);
    run(reading(chain, group));
    gives(evgpu_buf_status(group), 0);
}

static int sum_part(void *const *args, void *sum)
{
    for (size_t i = 0; i < PART; i++)
        *(unsigned *)sum += ((const unsigned char *)args[0])[*(size_t *)args[1] * PART + i];
    return 0;
}

TEST(groups, a_member_that_was_discarded_reads_as_zero)
{
    skip_unless(target_is_cpu(), "looks at device memory from the host");

    struct evgpu_buf *cache = cache_of(4), *group = group_of(cache, 1, 2);
    struct evgpu_chain *chain = chain_new();
    size_t part = 2;
    unsigned sum = 0;

    evgpu_call(chain, (struct evgpu_arg[]){EVGPU_ADDRESS(cache), EVGPU_VALUE(part), READ(group)}, 3,
               sum_part, &sum);
    evgpu_discard_range(chain, cache, part * PART, PART);
    evgpu_call(chain, (struct evgpu_arg[]){EVGPU_ADDRESS(cache), EVGPU_VALUE(part), READ(group)}, 3,
               sum_part, &sum);
    run(chain);
    cr_assert_eq(sum, PART / 4);
}

TEST(groups, a_spoiled_page_is_seen_while_other_sequences_are_in_flight)
{
    struct evgpu_buf *cache = cache_of(8), *a = group_of(cache, 0, 4), *b = group_of(cache, 4, 4);
    struct evgpu_chain *chain = chain_new();
    struct gate *gate = gate_new();

    spoil_part(cache, 5);
    test_launch_gate(chain, module(), gate, &READ(a), 1);
    submit(chain);
    gives(evgpu_buf_status(cache), EVGPU_EBUSY);
    gives(evgpu_buf_status(a), EVGPU_EBUSY);
    fails(evgpu_buf_status(b), EVGPU_EDEPEND, "part 5");
    gives(evgpu_buf_range_status(cache, 4 * PART, PART), 0);
    gives(evgpu_buf_range_status(cache, 5 * PART - 1, 2), EVGPU_EDEPEND);
    gives(evgpu_buf_mark_valid(b), 0);
    gives(evgpu_buf_range_status(cache, 5 * PART, PART), 0);
    gate_open(gate);
    run(reading(chain_new(), b));
}

TEST(groups, are_ordered_with_a_wrap_that_overlaps_their_buffer)
{
    char *memory = memory_new(4 * PART);
    struct evgpu_buf *cache = partitioned(wrap(EVGPU_BUF_HOST, memory, 4 * PART, NULL));
    struct evgpu_buf *group = group_of(cache, 1, 1), *view;
    struct gate *first = gate_new(), *second = gate_new();
    struct outcome *write, *read;

    hold(READ(group), first);
    view = wrap(EVGPU_BUF_HOST, memory + PART, PART, NULL);
    write = hold(EVGPU_OUT(view), second);
    read = hold(READ(group), second);
    settle();
    cr_assert_eq(gate_entered(second), 0);
    gate_open(first);
    reach(second);
    still_waits(read);
    gate_open(second);
    succeeds(write);
    succeeds(read);
}

TEST(groups, a_graph_s_run_takes_one_and_any_other_use_is_refused)
{
    struct evgpu_buf *cache = cache_of(2), *group = group_of(cache, 0, 2), *other;
    struct evgpu_chain *chain = chain_new();
    struct evgpu_graph *graph;

    gives(evgpu_graph_new(step_empty(chain_new()), &graph), 0);
    spoil_part(cache, 1);
    evgpu_launch_graph(chain, graph, &READ(group), 1);
    ends_with(submit(chain), EVGPU_EDEPEND);

    cr_assert(evgpu_buf_size(group) == 0 && !evgpu_buf_data(group));
    fails(evgpu_graph_new(reading(chain_new(), group), &graph), EVGPU_EINVAL, "group");
    refused(step_hold(chain_new(), EVGPU_OUT(group), NULL), EVGPU_EINVAL, "group");
    refused(step_add(chain_new(), cache, group, 0, NULL), EVGPU_EINVAL, "group");
    refused(step_copy(chain_new(), host_buf(0), group), EVGPU_EINVAL, "group");
    fails(evgpu_buf_partition(group, 1), EVGPU_EINVAL, "group");
    fails(evgpu_group_new(group, &other), EVGPU_EINVAL, "not partitioned");
    fails(evgpu_group_add(cache, 0, 1), EVGPU_EINVAL, "no group");
    fails(evgpu_group_add(group, PART, 2 * PART), EVGPU_EINVAL, "range");
    fails(evgpu_buf_range_status(cache, 3 * PART, 0), EVGPU_EINVAL, "range");
}

TEST(groups, hold_their_buffer)
{
    struct outcome *release = outcome_once();
    struct evgpu_buf *cache = partitioned(wrap(EVGPU_BUF_HOST, memory_new(PART), PART, release));
    struct evgpu_buf *group = group_of(cache, 0, 1);

    drop(cache);
    still_waits(release);
    drop(group);
    succeeds(release);
}

static void only_part_1_is_zero(struct evgpu_buf *cache)
{
    const uint32_t *words = fetch(cache);

    for (size_t i = 0; i < 3 * PART / 4; i++)
        cr_assert_eq(words[i], i / (PART / 4) != 1, "word %zu", i);
}

TEST(groups, a_discard_of_a_range_clears_and_mends_just_those_parts)
{
    struct evgpu_buf *caches[] = {cache_of(3), partitioned(host_words(3 * PART, 1))};

    for (size_t i = 0; i < COUNT(caches); i++) {
        struct evgpu_chain *chain = chain_new(), *crooked = chain_new();

        spoil_part(caches[i], 1);
        evgpu_discard_range(chain, caches[i], PART, PART);
        run(chain);
        only_part_1_is_zero(caches[i]);
        evgpu_discard_range(crooked, caches[i], PART, PART + 1);
        refused(crooked, EVGPU_EINVAL, "whole parts");
    }
}

TEST(groups, so_does_one_in_a_graph)
{
    struct evgpu_buf *cache = cache_of(3);
    struct evgpu_chain *chain = chain_new();
    struct evgpu_graph *graph;

    evgpu_discard_range(chain, cache, PART, PART);
    evgpu_fill(chain, cache, PART, 4, 0);
    gives(evgpu_graph_new(chain, &graph), 0);
    evgpu_launch_graph(chain = chain_new(), graph, NULL, 0);
    run(chain);
    only_part_1_is_zero(cache);
}
