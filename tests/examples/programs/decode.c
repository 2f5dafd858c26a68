/* Runs the loop of docs/decoding.md: sequences get the right tokens in order, in full batches,
 * while some leave and others take over their pages. */
#include "decode.h"

#include <evgpu/batch.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) ((condition) ? (void)0 : (puts("failed: " #condition), exit(1)))

enum { TOKENS = MAX_PAGES * PAGE_TOKENS, LEAVES_AT = 10 };

extern const struct evgpu_module_desc attend_module;
static struct evgpu *gpu;
static struct evgpu_device *dev;
static void send_token(uint32_t sequence, uint32_t token);

#include "decode.inc"

static struct evgpu_batcher *batcher;
static struct {
    uint32_t tokens[TOKENS], count;
    int leaves, finished;
} clients[MAX_SEQUENCES];

static void send_token(uint32_t sequence, uint32_t token)
{
    uint32_t expected = sequence + 1;

    for (uint32_t i = 0; i < clients[sequence].count; i++)
        expected = expected * 3 + clients[sequence].tokens[i];
    CHECK(token == expected * 3);
    clients[sequence].tokens[clients[sequence].count++] = token;
    if (clients[sequence].leaves && clients[sequence].count == LEAVES_AT)
        CHECK(evgpu_cancel(gpu, sequences[sequence].id) == 0);
}

static void begin(uint32_t number);

static void done(int status, void *arg)
{
    struct sequence *sequence = arg;
    uint32_t number = sequence->row.sequence;

    sequence->id = 0;
    evgpu_buf_unref(sequence->group);
    CHECK(status == (clients[number].leaves ? EVGPU_ECANCELED : 0));
    clients[number].finished = !status && clients[number].count == TOKENS;
    clients[number].leaves = 0;
    if (status)
        begin(number);
}

static void begin(uint32_t number)
{
    struct sequence *sequence = &sequences[number];

    *sequence = (struct sequence){.row.sequence = number, .limit = TOKENS};
    for (uint32_t i = 0; i < MAX_PAGES; i++)
        sequence->row.pages[i] = i * MAX_SEQUENCES + number;
    clients[number].count = 0;
    CHECK(evgpu_group_new(cache, &sequence->group) == 0);
    CHECK((sequence->id = evgpu_batcher_add(batcher, NULL, done, sequence)) > 0);
}

int main(void)
{
    struct evgpu_batcher_stats stats = {.size = sizeof stats};
    struct evgpu_module *module;

    CHECK(!evgpu_new(NULL, &gpu) && !evgpu_device_open(gpu, NULL, NULL, &dev));
    CHECK(!evgpu_module_load(dev, &attend_module, &module));
    CHECK(!evgpu_buf_new(dev, EVGPU_BUF_DEVICE, (size_t)MAX_SEQUENCES * MAX_PAGES * PAGE, &cache));
    CHECK(!evgpu_buf_partition(cache, PAGE) && !evgpu_buf_new(dev, EVGPU_BUF_HOST, 0, &turn));
    CHECK(!evgpu_batcher_new(gpu, NULL, step, evgpu_module_kernel(module, "attend"), &batcher));
    for (uint32_t i = 0; i < MAX_SEQUENCES; i++) {
        clients[i].leaves = i % 3 == 0;
        begin(i);
    }
    while (evgpu_pending(gpu) && poll(&(struct pollfd){evgpu_fd(gpu), POLLIN, 0}, 1, -1) == 1)
        evgpu_dispatch(gpu);
    evgpu_batcher_stats(batcher, &stats);
    evgpu_buf_unref(cache);
    evgpu_buf_unref(turn);
    evgpu_free(gpu);
    for (uint32_t i = 0; i < MAX_SEQUENCES; i++)
        CHECK(clients[i].finished);
    CHECK(stats.batches <= TOKENS + LEAVES_AT + 3);
    return 0;
}
