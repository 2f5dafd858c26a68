/* Which streams hold each other up because they share a hardware queue, and what a stream's
 * priority is worth to a kernel. */
#include "probe.h"

enum { OWN = 8, STREAMS = 17 };

static CUstream streams[STREAMS];
static CUevent events[STREAMS];

/* Prints those of the first so many streams whose launch waits for a kernel in that one. */
static unsigned print_held_up(size_t by, size_t count)
{
    struct gate *gate = hold(streams[by]);
    unsigned held_up = 0;

    /* What waits for the gate has to be in the hardware queue too. */
    must(launch_sleep(streams[by], 0));
    must(cuEventRecord(events[by], streams[by]));
    for (size_t i = 0; i < count; i++) {
        if (i == by)
            continue;
        must(launch_sleep(streams[i], 0));
        must(cuEventRecord(events[i], streams[i]));
        if (!event_passes(events[i]))
            printf("%sstream %zu holds up stream %zu", held_up++ ? ", " : "", by + 1, i + 1);
    }
    if (held_up)
        putchar('\n');
    gate_open(gate);
    for (size_t i = 0; i < count; i++)
        must(cuStreamSynchronize(streams[i]));
    return held_up;
}

/* A driver may give a stream its queue at its first use. */
static void add_stream(size_t i, CUstream stream)
{
    streams[i] = stream;
    events[i] = new_event(CU_EVENT_DISABLE_TIMING);
    must(launch_sleep(stream, 0));
    must(cuStreamSynchronize(stream));
}

void probe_queues(void)
{
    unsigned held_up = 0;

    for (size_t i = 0; i < OWN; i++)
        add_stream(i, i < OWN - 1 ? new_stream() : new_urgent_stream());
    for (size_t i = 0; i < OWN && held_up < OWN; i++)
        held_up += print_held_up(i, OWN);
    assume(!held_up, "seven streams and an urgent one are independent");
    for (size_t i = OWN; i < STREAMS; i++)
        add_stream(i, new_stream());
    printf("the first of %d streams holds up another: %s\n", STREAMS,
           yes_or_no(print_held_up(0, STREAMS)));
}

enum { FLOOD = 20, BLOCK_US = 100, SHARED_BYTES = 48 << 10, WAVES = 2, MAX_ROUNDS = 21 };

/* Blocks that take much shared memory leave a multiprocessor no room for one more. */
static void launch_filling(CUfunction sleep, CUstream stream, unsigned blocks, uint32_t us)
{
    must(cuLaunchKernel(sleep, blocks, 1, 1, 1, 1, 1, SHARED_BYTES, stream, (void *[]){&us}, NULL));
}

static double beside_a_flood_us(CUfunction sleep, CUstream flooded, CUstream stream)
{
    size_t rounds = quick ? 3 : MAX_ROUNDS;
    double us[MAX_ROUNDS];
    int multiprocessors;

    must(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
    for (size_t round = 0; round < rounds; round++) {
        for (int i = 0; flooded && i < FLOOD; i++)
            launch_filling(sleep, flooded, (unsigned)multiprocessors * 4 * WAVES, BLOCK_US);
        uint64_t began = now_ns();

        launch_filling(sleep, stream, 1, 0);
        must(cuStreamSynchronize(stream));
        us[round] = us_since(began);
        if (flooded)
            must(cuStreamSynchronize(flooded));
    }
    return median(us, rounds);
}

void probe_urgent(void)
{
    CUstream flooded = new_stream(), plain = new_stream(), urgent = new_urgent_stream();
    CUfunction sleep = test_kernel("test_sleep");
    double idle_us = beside_a_flood_us(sleep, NULL, plain), urgent_us;

    printf("a kernel on an idle GPU: %.0f us\n", idle_us);
    printf("a kernel beside a flood of blocks of %d us, in a plain stream: %.0f us\n", BLOCK_US,
           beside_a_flood_us(sleep, flooded, plain));
    urgent_us = beside_a_flood_us(sleep, flooded, urgent);
    printf("the same in an urgent stream: %.0f us\n", urgent_us);
    assume(urgent_us - idle_us < FLOOD * WAVES * BLOCK_US / 4.0,
           "an urgent kernel passes a flood of others");
}
