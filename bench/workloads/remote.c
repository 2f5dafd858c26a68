/* The scenarios of transfers to another process, over TCP on loopback or through shared memory.
 * The trial's process sends depth transfers at a time, of size bytes in steps scattered pages. */
#include "device/runtime.h"
#include "workloads/scene.h"

#include <errno.h>
#include <evgpu/peer.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define PEER_CALLS(X) X(listen) X(listener_address) X(connect) X(send) X(receive)
#define DECLARE(name) __typeof__(evgpu_##name) *name;
#define FIND(name) runtime_find(library, "evgpu_" #name, &ucx.name);

/* Loading UCX patches munmap(), so no other trial has it. */
static struct {
    PEER_CALLS(DECLARE)
} ucx;

/* One transfer at a time uses each. */
struct slot {
    struct evgpu_buf *buf;
    uint64_t tag;
};

static struct {
    bool sends, stopping, ended;
    struct evgpu_peer *peer;
    struct slot *slots;
    struct evgpu_extent *pages; /* NULL: all of a buffer */
    size_t page_count;
    uint64_t transfers;
    int expected; /* the one failure that ends it well */
} side;

static void start(struct slot *slot);

static void on_done(int status, void *arg)
{
    struct slot *slot = arg;

    if (status && status == side.expected) {
        side.ended = true;
        return;
    }
    scene_check(status);
    side.transfers++;
    slot->tag += scene.trial->depth;
    if (!side.stopping)
        start(slot);
}

static void start(struct slot *slot)
{
    struct evgpu_chain *chain = scene_chain();

    (side.sends ? ucx.send : ucx.receive)(chain, side.peer, slot->tag, slot->buf, side.pages,
                                          side.page_count);
    scene_check(evgpu_submit(chain, on_done, slot));
}

/* In a buffer of twice their size, and on each side in other places. */
static void scatter_pages(size_t count)
{
    size_t size = scene.trial->size / count;
    unsigned dice = side.sends;

    side.pages = must_calloc(2 * count, sizeof *side.pages);
    side.page_count = count;
    for (size_t i = 0; i < 2 * count; i++) {
        size_t other = (size_t)rand_r(&dice) % (i + 1);

        side.pages[i] = side.pages[other];
        side.pages[other] = (struct evgpu_extent){i * size, size};
    }
}

static void stamp_or_check(const struct slot *slot, uint32_t seed)
{
    const struct evgpu_extent whole = {0, scene.trial->size};
    size_t size = evgpu_buf_size(slot->buf);
    char *bytes = must_calloc(1, size);

    if (!side.sends)
        session_fetch(&scene.session, slot->buf, bytes);
    for (uint32_t i = 0; i < (side.pages ? side.page_count : 1); i++) {
        struct evgpu_extent page = side.pages ? side.pages[i] : whole;

        if (side.sends)
            stamp_pages(bytes + page.offset, page.size, seed + i);
        check_pages(bytes + page.offset, page.size, seed + i);
    }
    if (side.sends)
        session_store(&scene.session, slot->buf, bytes);
    free(bytes);
}

static void open_side(const struct trial *trial, double *figures)
{
    void *library = runtime_open("libevgpu-ucx.so.0");
    size_t room = trial->steps ? 2 * trial->size : trial->size;

    PEER_CALLS(FIND)
    scene_open(trial, figures);
    if (trial->steps)
        scatter_pages(trial->steps);
    side.slots = must_calloc(trial->depth, sizeof *side.slots);
    for (unsigned i = 0; i < trial->depth; i++) {
        side.slots[i] = (struct slot){scene_device_buf(room), i};
        if (side.sends)
            stamp_or_check(&side.slots[i], i + 1);
    }
}

static void close_side(void)
{
    scene_close();
    free(side.slots);
    free(side.pages);
}

static void on_accepted(struct evgpu_peer *peer, void *arg)
{
    (void)arg;
    side.peer = peer;
    for (unsigned i = 0; i < scene.trial->depth && !(scene.trial->way & AT_REST); i++)
        start(&side.slots[i]);
}

/* The sender's end is this side's cue to stop. It spoils what was waiting, but leaves its bytes. */
static _Noreturn void receive_all(const struct trial *trial, const struct evgpu_peer_opts *opts,
                                  int sender)
{
    double unused[FIGURES];
    struct evgpu_listener *listener;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    side.expected = EVGPU_EPEER;
    open_side(trial, unused);
    scene_check(ucx.listen(scene.session.dev, "127.0.0.1:0", opts, on_accepted, NULL, &listener));
    dprintf(sender, "%s", ucx.listener_address(listener));
    while (!side.ended)
        scene_turn(true);
    scene_drain();
    for (unsigned i = 0; i < trial->depth; i++) {
        scene_check(evgpu_buf_mark_valid(side.slots[i].buf));
        stamp_or_check(&side.slots[i], i + 1);
    }
    close_side();
    dprintf(sender, "right");
    exit(0);
}

static void on_connected(int status, void *arg)
{
    (void)arg;
    scene_check(status);
}

static void time_transfers(const struct trial *trial)
{
    for (unsigned i = 0; i < trial->depth; i++)
        start(&side.slots[i]);
    while (side.transfers < 2 * (uint64_t)trial->depth)
        scene_turn(true);

    uint64_t before = side.transfers, end = now_ns() + ns_of(trial->seconds);
    struct reading reading = meter_read();

    /* It starts and ends just as a transfer does. */
    for (uint64_t seen = before; side.transfers == seen || now_ns() < end; scene_turn(true))
        seen = side.transfers;
    meter_report(&reading, side.transfers - before, scene.figures);
    scene.figures[BYTES_RATE] = scene.figures[RATE] * (double)trial->size;
    side.stopping = true;
}

/* With depth sends that no receive meets, if it is to wait. */
static void time_rest(const struct trial *trial)
{
    for (unsigned i = 0; i < trial->depth && trial->way & WAITING; i++)
        start(&side.slots[i]);
    scene_pause(trial->warmup);

    struct reading reading = meter_read();

    scene_pause(trial->seconds);
    meter_report(&reading, 1, scene.figures);
    side.expected = EVGPU_EPEER;
}

void remote_run(const struct trial *trial, double *figures)
{
    char key[32] = "", address[64] = "";
    struct evgpu_peer_opts opts = {
        .size = sizeof opts, .key = key, .trusted_network = !(trial->way & SHARED_MEMORY)};
    unsigned long long secret = 0;
    int ends[2];

    if (getrandom(&secret, sizeof secret, 0) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        trial_fail("cannot prepare for another process: %s", strerror(errno));
    snprintf(key, sizeof key, "%llx", secret);

    pid_t receiver = fork();

    if (receiver == 0)
        receive_all(trial, &opts, ends[1]);
    close(ends[1]);
    side.sends = true;
    open_side(trial, figures);
    if (receiver < 0 || read(ends[0], address, sizeof address - 1) <= 0)
        trial_fail("the receiving process did not start");
    scene_check(ucx.connect(scene.session.dev, address, &opts, &side.peer, on_connected, NULL));
    scene_drain();
    if (trial->way & AT_REST) {
        time_rest(trial);
        kill(receiver, SIGKILL);
    } else {
        time_transfers(trial);
    }
    close_side();
    if (!(trial->way & AT_REST) && read(ends[0], address, 1) != 1)
        trial_fail("wrong result: the receiving process did not get what was sent");
    close(ends[0]);
    waitpid(receiver, NULL, 0);
}
