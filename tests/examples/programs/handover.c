/* Runs the example of docs/peers.md in two processes. Each sequence arrives in the decoder's own
 * pages, but for one whose client leaves. A later one takes over its pages in both. */
#include <evgpu/peer.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (puts("failed: " #condition), exit(1)))

enum { PAGE = 16384, MAX_PAGES = 8, SLOTS = 4, LEAVES = 2, LATER = SLOTS };

struct sequence;
static struct evgpu *gpu;
static struct evgpu_device *dev;
static struct evgpu_buf *cache;
static void read_prompt(struct evgpu_chain *chain, const struct sequence *sequence);

#include "handover.inc"

static struct sequence sequences[SLOTS + 1];
static struct evgpu_peer *peer;
static int decodes, ended;

static uint8_t byte_of(const struct sequence *sequence, size_t page)
{
    return (uint8_t)(1 + sequence->request * MAX_PAGES + page);
}

static void read_prompt(struct evgpu_chain *chain, const struct sequence *sequence)
{
    for (size_t i = 0; i < sequence->page_count; i++)
        evgpu_fill(chain, cache, sequence->pages[i].offset, PAGE, byte_of(sequence, i));
}

static void turn(void)
{
    CHECK(poll(&(struct pollfd){evgpu_fd(gpu), POLLIN, 0}, 1, 60000) == 1);
    evgpu_dispatch(gpu);
}

static void begin(uint64_t request, size_t slot);

static void done(int status, void *sequence)
{
    int leaves = sequence == &sequences[LEAVES];

    CHECK(status == (!leaves ? 0 : decodes ? EVGPU_EDEPEND : EVGPU_ECANCELED));
    ended++;
    if (leaves)
        begin(LATER, LEAVES);
}

static void begin(uint64_t request, size_t slot)
{
    struct sequence *sequence = &sequences[request];

    *sequence = (struct sequence){.request = request, .page_count = MAX_PAGES - slot};
    for (size_t i = 0; i < sequence->page_count; i++)
        sequence->pages[i] = (struct evgpu_extent){
            (decodes ? (MAX_PAGES - 1 - i) * SLOTS + slot : slot * MAX_PAGES + i) * PAGE, PAGE};

    evgpu_id id = (decodes ? take_over : hand_over)(peer, sequence, done);

    CHECK(id > 0 && (decodes || request != LEAVES || evgpu_cancel(gpu, id) == 0));
}

static void check_cache(void)
{
    struct evgpu_buf *host;
    struct evgpu_chain *chain = evgpu_chain_new(dev);

    CHECK(!evgpu_buf_new(dev, EVGPU_BUF_HOST, evgpu_buf_size(cache), &host));
    evgpu_copy(chain, host, cache);
    CHECK(evgpu_submit(chain, done, NULL) > 0);
    while (evgpu_pending(gpu))
        turn();
    for (const struct sequence *it = sequences; it <= sequences + LATER; it++)
        for (size_t i = 0; it->request != LEAVES && i < it->page_count * PAGE; i++)
            CHECK(((uint8_t *)evgpu_buf_data(host))[it->pages[i / PAGE].offset + i % PAGE] ==
                  byte_of(it, i / PAGE));
    evgpu_buf_unref(host);
}

static void accepted(struct evgpu_peer *reader, void *arg)
{
    (void)arg;
    peer = reader;
}

static void connected(int status, void *arg)
{
    (void)arg;
    CHECK(status == 0);
}

int main(void)
{
    struct evgpu_listener *listener;
    char address[64] = "";
    int ends[2], status;

    CHECK(pipe(ends) == 0);
    decodes = fork() != 0;
    close(ends[!decodes ? 1 : 0]);
    CHECK(!evgpu_new(NULL, &gpu) && !evgpu_device_open(gpu, NULL, NULL, &dev));
    CHECK(!evgpu_buf_new(dev, EVGPU_BUF_DEVICE, (size_t)SLOTS * MAX_PAGES * PAGE, &cache));
    CHECK(!evgpu_buf_partition(cache, PAGE));
    if (decodes) {
        CHECK(!evgpu_listen(dev, "127.0.0.1:0", NULL, accepted, NULL, &listener));
        dprintf(ends[1], "%s", evgpu_listener_address(listener));
    } else {
        CHECK(read(ends[0], address, sizeof address - 1) > 0);
        CHECK(evgpu_connect(dev, address, NULL, &peer, connected, NULL) > 0);
    }
    while (!peer)
        turn();
    for (size_t slot = 0; slot < SLOTS; slot++)
        begin(slot, slot);
    while (ended <= LATER)
        turn();
    check_cache();
    evgpu_buf_unref(cache);
    evgpu_free(gpu);
    CHECK(!decodes || (wait(&status) > 0 && status == 0));
    return 0;
}
