/* The two marks that a stream can leave behind its work, an event and a word in pinned memory:
 * what each costs, and whether either can be seen before a download's bytes. */
#include <string.h>

#include "probe.h"

enum mark { NO_MARK, ORDERING_EVENT, SLEEPER_EVENT, TIMING_EVENT, WORD, MARKS };

static CUstream stream;
static uint32_t *word;
static CUresult words_refused;

static void set_up(void)
{
    stream = new_stream();
    word = new_pinned(PAGE);
    words_refused = write_word(stream, word, 0);
    if (words_refused)
        printf("writing a word: not possible, %s\n", code_name(words_refused));
    must(cuStreamSynchronize(stream));
}

/* ---- Costs ---- */

enum { KERNELS = RECORDS_BEHIND_A_GATE, MOST_ROUNDS = 21, MOST_RECORD_US = 10 };

struct cost {
    double call_us, stream_us; /* for each kernel */
};

/* Queued behind a gate, so that the stream's time is its own and not that of the calls. */
static struct cost time_kernels(enum mark mark, const CUevent *events)
{
    struct gate *gate = hold(stream);
    struct cost cost = {0};
    uint64_t began;

    for (uint32_t i = 0; i < KERNELS; i++) {
        must(launch_sleep(stream, 0));
        began = now_ns();
        if (mark != NO_MARK)
            must(mark == WORD ? write_word(stream, word, i) : cuEventRecord(events[i], stream));
        cost.call_us += us_since(began) / KERNELS;
    }
    gate_open(gate);
    while (!gate_left(gate))
        continue;
    began = now_ns();
    must(cuStreamSynchronize(stream));
    cost.stream_us = us_since(began) / KERNELS;
    return cost;
}

static struct cost median_cost(enum mark mark)
{
    static const unsigned flags[MARKS] = {
        [ORDERING_EVENT] = CU_EVENT_DISABLE_TIMING, [SLEEPER_EVENT] = SLEEPING_EVENT};
    size_t rounds = quick ? 1 : MOST_ROUNDS;
    double call_us[MOST_ROUNDS], stream_us[MOST_ROUNDS];
    CUevent events[KERNELS];

    for (size_t i = 0; i < KERNELS; i++)
        events[i] = new_event(flags[mark]);
    for (size_t round = 0; round < rounds; round++) {
        struct cost cost = time_kernels(mark, events);

        call_us[round] = cost.call_us;
        stream_us[round] = cost.stream_us;
    }
    return (struct cost){median(call_us, rounds), median(stream_us, rounds)};
}

void probe_marks(void)
{
    static const char *const names[MARKS] = {NULL, "a record for ordering", "a record to sleep on",
                                             "a record with timing", "a write of a word"};
    struct cost bare;

    set_up();
    bare = median_cost(NO_MARK);
    printf("from one empty kernel to the next, with no mark: %.2f us\n", bare.stream_us);
    for (enum mark mark = ORDERING_EVENT; mark < (words_refused ? WORD : MARKS); mark++) {
        struct cost cost = median_cost(mark);

        cost.call_us -= bare.call_us;
        cost.stream_us -= bare.stream_us;
        printf("%s: %.2f us in the call, and %.2f us more in the stream\n", names[mark],
               cost.call_us, cost.stream_us);
        if (mark == SLEEPER_EVENT)
            assume(cost.call_us <= MOST_RECORD_US && cost.stream_us <= MOST_RECORD_US,
                   "%s costs the host and the stream at most %d us each", names[mark],
                   MOST_RECORD_US);
    }
}

/* ---- Order after a download ---- */

enum { LARGEST = 16 << 20, LINE = 64, MOST_DOWNLOADS = 20000, MOST_US = 500000 };

static CUdeviceptr device;
static unsigned char *host;
static CUevent event;

/* From the end, which a copy writes last. */
static bool all_are(unsigned char byte, size_t size)
{
    for (size_t at = size; at > 0; at -= LINE)
        if (LOAD(&host[at - 1]) != byte)
            return false;
    return true;
}

/* Spins, so as to look at the first moment that the mark allows. */
static void await_mark(enum mark mark, uint32_t number)
{
    CUresult code;

    if (mark == WORD) {
        must(write_word(stream, word, number));
        while (LOAD(word) != number)
            continue;
        return;
    }
    must(cuEventRecord(event, stream));
    do
        code = cuEventQuery(event);
    while (code == CUDA_ERROR_NOT_READY);
    must(code);
}

static unsigned count_early(enum mark mark, size_t size)
{
    static uint32_t number;
    uint64_t began = now_ns();
    unsigned early = 0, downloads = 0;

    do {
        unsigned char byte = (unsigned char)(++number % 255 + 1);

        if (!downloads)
            memset(host, 0, size);
        must(cuMemsetD8Async(device, byte, size, stream));
        must(cuMemcpyDtoHAsync(host, device, size, stream));
        await_mark(mark, number);
        early += !all_are(byte, size);
        must(cuStreamSynchronize(stream));
    } while (++downloads < MOST_DOWNLOADS && us_since(began) < (quick ? MOST_US / 50 : MOST_US));
    printf("%s seen before the bytes of a download of %zu KiB: %u times in %u\n",
           mark == WORD ? "a word" : "an event", size >> 10, early, downloads);
    return early;
}

static bool follows_the_bytes(enum mark mark)
{
    unsigned early = 0;

    for (size_t size = PAGE; size <= LARGEST; size *= 16)
        early += count_early(mark, size);
    return !early;
}

void probe_order(void)
{
    set_up();
    device = new_device(LARGEST);
    host = new_pinned(LARGEST);
    event = new_event(SLEEPING_EVENT);
    assume(follows_the_bytes(SLEEPER_EVENT), "no event passes before a download's bytes are there");
    if (!words_refused)
        assume(follows_the_bytes(WORD), "no word lands before a download's bytes are there");
}
