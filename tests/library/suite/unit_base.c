/* The pieces of src/base, where the public calls cannot reach: worn-out ids, the shape of the
 * tree, cgroup quotas, the decision to spin, the workers' queue, and the depot of spare cells. */
#include <criterion/criterion.h>
#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cells.h"
#include "base/clock.h"
#include "base/ids.h"
#include "base/machine.h"
#include "base/spin.h"
#include "base/tree.h"
#include "base/workers.h"
#include "support/harness.h"

TEST_BARE(ids, a_worn_out_slot_is_retired_so_that_no_id_repeats)
{
    struct ids ids = {0};
    int owner;

    ids_give_back(&ids, (uint32_t)ids_take(&ids, &owner));
    ids.slots[0].generation = INT32_MAX - 1;
    evgpu_id last = ids_take(&ids, &owner);
    cr_assert(last > 0 && (uint32_t)last == 0);
    cr_assert_eq(evg_ids_find(&ids, last), &owner);
    ids_give_back(&ids, 0);

    evgpu_id next = ids_take(&ids, &owner);
    cr_assert(next > 0 && (uint32_t)next != 0);
    cr_assert_null(evg_ids_find(&ids, last));
    evg_ids_free(&ids);
}

static unsigned height(const struct tree_node *node)
{
    return node ? 1 + (unsigned)max_u64(height(node->child[0]), height(node->child[1])) : 0;
}

TEST_BARE(tree, stays_shallow_when_keys_come_in_order_or_all_alike)
{
    enum { NODES = 1 << 15 };
    struct tree_node *nodes = memory_new(NODES * sizeof(*nodes));

    for (int slope = -1; slope <= 1; slope++) {
        struct tree set = {0};

        for (int i = 0; i < NODES; i++)
            evg_tree_add(&set, &nodes[i], 2 * NODES + slope * i);
        cr_assert_leq(height(set.root), 5 * 15);
    }
}

TEST_BARE(tree, finds_the_first_and_the_floor_through_random_adds_and_removals)
{
    struct tree_node nodes[100] = {0};
    struct tree set = {0};
    uint64_t seed = 1;

    for (int i = 0; i < 20000; i++) {
        struct tree_node *node = &nodes[random_next(&seed) % COUNT(nodes)];
        uint64_t earliest = 0, probe = random_next(&seed) % 52, floor = 0;

        if (node->key)
            evg_tree_remove(&set, node);
        else
            evg_tree_add(&set, node, 1 + random_next(&seed) % 50);
        for (size_t j = 0; j < COUNT(nodes); j++) {
            if (nodes[j].key && (!earliest || nodes[j].key < earliest))
                earliest = nodes[j].key;
            if (nodes[j].key <= probe && nodes[j].key > floor)
                floor = nodes[j].key;
        }
        cr_assert_eq(evg_tree_first(&set)->key, earliest);
        node = evg_tree_floor(&set, probe);
        cr_assert_eq(node ? node->key : 0, floor);
    }
}

static char mount[] = "cgroup-XXXXXX";

static void put(const char *name, const char *text)
{
    char path[128];

    (void)snprintf(path, sizeof(path), "%s/%s", mount, name);
    for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }

    FILE *file = fopen(path, "we");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static uint32_t cores_for(const char *membership)
{
    char text[256];

    (void)snprintf(text, sizeof(text), "%s", membership);
    return evg_quota_cores(text, mount);
}

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *place)
{
    (void)about, (void)type, (void)place;
    return remove(path);
}

TEST_BARE(machine, the_tightest_quota_of_a_cgroup_and_its_ancestors_counts_in_whole_cores)
{
    cr_assert_not_null(mkdtemp(mount));
    put("a/cpu.max", "350000 100000\n");
    put("a/free/cpu.max", "max 100000\n");
    put("a/tiny/cpu.max", "1000 100000\n");
    put("broken/cpu.max", "100000 0\n");
    put("cpu/old/cpu.cfs_quota_us", "100000\n");
    put("cpu/old/cpu.cfs_period_us", "50000\n");
    put("cpu/free/cpu.cfs_quota_us", "-1\n");
    put("cpu/free/cpu.cfs_period_us", "100000\n");

    cr_expect_eq(cores_for("0::/a/free\n"), 3);
    cr_expect_eq(cores_for("0::/a/not/there"), 3);
    cr_expect_eq(cores_for("0::/a/tiny\n"), 1);
    cr_expect_eq(cores_for("0::/broken\n"), UINT32_MAX);
    cr_expect_eq(cores_for("4:cpuacct,cpu:/old\n0::/a\n"), 2);
    cr_expect_eq(cores_for("4:cpu:/free\n3:cpuset:/old\n"), UINT32_MAX);
    cr_expect_eq(cores_for("nonsense\n:\n\n"), UINT32_MAX);
    cr_assert_eq(nftw(mount, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

TEST_BARE(machine, a_thread_pinned_to_one_core_has_one)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    cr_assert_eq(sched_setaffinity(0, sizeof(one), &one), 0);
    cr_assert_eq(evg_usable_cores(), 1);
}

struct polls {
    unsigned count;
    bool answer;
};

static bool poll_once(void *arg)
{
    struct polls *polls = arg;

    polls->count++;
    return polls->answer;
}

/* Of that many waits, how many began with a spin. A busy machine's preemptions are forgotten. */
static unsigned spins_in(struct spinner *spinner, unsigned waits, bool answer)
{
    unsigned spins = 0;

    while (waits-- > 0) {
        struct polls polls = {.answer = answer};

        spinner->resume_at = 0;
        cr_assert_eq(evg_spin(spinner, poll_once, &polls), answer && polls.count);
        spins += polls.count > 0;
    }
    return spins;
}

TEST_BARE(spin, each_mode_spins_as_it_says_and_the_adaptive_one_never_on_one_core)
{
    struct spin_policy policy = {.mode = EVGPU_WAIT_SLEEP, .cores = 8};
    struct spinner spinner = {.policy = &policy};

    cr_assert_eq(spins_in(&spinner, 10, true), 0);
    policy.mode = EVGPU_WAIT_ADAPTIVE;
    cr_assert_eq(spins_in(&spinner, 10, true), 10);
    policy.cores = 1;
    cr_assert_eq(spins_in(&spinner, 10, true), 0);
    policy.mode = EVGPU_WAIT_SPIN;
    cr_assert_eq(spins_in(&spinner, 10, false), 10);
}

TEST_BARE(spin, stops_when_waits_are_long_and_comes_back_when_they_are_short)
{
    struct spin_policy policy = {.mode = EVGPU_WAIT_ADAPTIVE, .cores = 8};
    struct spinner spinner = {.policy = &policy};

    cr_assert_lt(spins_in(&spinner, 10000, false), 100);
    cr_assert_gt(spins_in(&spinner, 10000, true), 5000);
    cr_assert_eq(atomic_load(&policy.spinning), 0);
}

TEST_BARE(spin, leaves_one_core_to_the_loop)
{
    struct spin_policy policy = {.mode = EVGPU_WAIT_ADAPTIVE, .cores = 2, .spinning = 1};
    struct spinner worker = {.policy = &policy}, loop = {.policy = &policy, .uncounted = true};

    cr_assert_eq(spins_in(&worker, 10, true), 0);
    cr_assert_eq(spins_in(&loop, 10, true), 10);
    cr_assert_eq(atomic_load(&policy.spinning), 1);
}

static bool lose_the_core(void *unused)
{
    (void)unused;
    return readable(-1, 1);
}

static bool ready_after_three_milliseconds(void *polls)
{
    return readable(-1, 1) || ++*(unsigned *)polls == 3;
}

TEST_BARE(spin, lasts_longer_by_its_patience)
{
    struct spin_policy policy = {.mode = EVGPU_WAIT_ADAPTIVE, .cores = 8};
    struct spinner hasty = {.policy = &policy},
                   patient = {.policy = &policy, .patience = NEVER / 2};

    cr_assert_not(evg_spin(&hasty, ready_after_three_milliseconds, &(unsigned){0}));
    cr_assert(evg_spin(&patient, ready_after_three_milliseconds, &(unsigned){0}));
}

TEST_BARE(spin, retreats_after_losing_its_core)
{
    struct spin_policy policy = {.mode = EVGPU_WAIT_ADAPTIVE, .cores = 8};
    struct spinner spinner = {.policy = &policy};
    struct polls polls = {.answer = true};
    uint64_t began = clock_now();

    cr_assert_not(evg_spin(&spinner, lose_the_core, NULL));
    cr_assert_gt(spinner.resume_at, began + 2 * MILLISECOND);
    spinner.resume_at = NEVER;
    cr_assert_not(evg_spin(&spinner, poll_once, &polls));
    cr_assert_eq(polls.count, 0);
}

struct gated_job {
    struct job job;
    struct gate *gate;
};

static void pass_the_gate(struct job *job)
{
    gate_step(NULL, CONTAINER_OF(job, struct gated_job, job)->gate);
}

TEST_BARE(workers, a_job_posted_twice_runs_once_at_the_earlier_time)
{
    struct gated_job blocker = {{.run = pass_the_gate}, gate_new()};
    struct gated_job job = {{.run = pass_the_gate}, counter_new()};
    const uint64_t hour = clock_now() + 3600000 * MILLISECOND;
    struct workers workers;

    evg_workers_init(&workers, "evgpu-unit", 1);
    cr_assert_eq(evg_workers_post(&workers, &blocker.job, 0), 0);
    WAIT_UNTIL(gate_entered(blocker.gate));
    evg_workers_post(&workers, &job.job, hour);
    evg_workers_post(&workers, &job.job, hour + 1);
    evg_workers_post(&workers, &job.job, 0);
    evg_workers_post(&workers, &job.job, hour);
    gate_open(blocker.gate);
    WAIT_UNTIL(gate_left(job.gate));
    evg_workers_stop(&workers);
    cr_assert_eq(gate_left(job.gate), 1);
}

TEST_BARE(workers, a_delayed_job_runs_no_sooner_unless_flushed_and_never_once_cancelled)
{
    struct gated_job soon = {{.run = pass_the_gate}, counter_new()};
    struct gated_job late = {{.run = pass_the_gate}, counter_new()};
    struct gated_job cancelled = {{.run = pass_the_gate}, counter_new()};
    const uint64_t began = clock_now();
    struct workers workers;

    evg_workers_init(&workers, "evgpu-unit", 2);
    evg_workers_post(&workers, &late.job, began + 3600000 * MILLISECOND);
    evg_workers_post(&workers, &cancelled.job, began + 3600000 * MILLISECOND);
    readable(-1, 2);
    evg_workers_post(&workers, &soon.job, began + 5 * MILLISECOND);
    WAIT_UNTIL(gate_left(soon.gate));
    cr_assert_geq(clock_now(), began + 5 * MILLISECOND);
    cr_assert_eq(gate_left(late.gate), 0);
    cr_assert_not(evg_workers_cancel(&workers, &soon.job));
    cr_assert(evg_workers_cancel(&workers, &cancelled.job));
    evg_workers_flush(&workers);
    cr_assert(gate_left(late.gate) == 1 && gate_left(cancelled.gate) == 0);
    evg_workers_stop(&workers);
}

static void burst(struct cells *cells, void **taken, size_t count)
{
    for (size_t i = 0; i < count; i++)
        pattern_write(taken[i] = cell_new(cells), CELL_SIZE, i);
    for (size_t i = 0; i < count; i++) {
        cr_assert(pattern_found(taken[i], CELL_SIZE, i), "cell %zu was given out twice", i);
        cell_free(cells, taken[i]);
    }
}

static size_t bundles_in_depot(struct cells *cells)
{
    size_t count = 0;

    pthread_mutex_lock(&cells->lock);
    for (const struct list *link = cells->depot.next; link != &cells->depot; link = link->next)
        count++;
    pthread_mutex_unlock(&cells->lock);
    return count;
}

TEST_BARE(cells, a_burst_s_spares_serve_the_next_burst_and_are_then_swept)
{
    enum { CELLS = 5 * BUNDLE_CELLS };
    struct gated_job blocker = {{.run = pass_the_gate}, gate_new()};
    void **taken = memory_new(CELLS * sizeof(*taken));
    struct workers sweeper;
    struct cells cells;

    evg_workers_init(&sweeper, "evgpu-unit", 1);
    cr_assert_eq(evg_workers_post(&sweeper, &blocker.job, 0), 0);
    WAIT_UNTIL(gate_entered(blocker.gate));
    evg_cells_init(&cells, &sweeper);
    burst(&cells, taken, CELLS);
    size_t after_one = bundles_in_depot(&cells);
    cr_assert_gt(after_one, 0);
    burst(&cells, taken, CELLS);
    cr_assert_eq(bundles_in_depot(&cells), after_one);

    gate_open(blocker.gate);
    WAIT_UNTIL(bundles_in_depot(&cells) == 0);
    burst(&cells, taken, CELLS);
    evg_cells_close(&cells);
    evg_workers_stop(&sweeper);
    evg_cells_free(&cells);
}
