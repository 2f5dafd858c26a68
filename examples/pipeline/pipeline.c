/* Streams a file or a pipe of any size through a kernel, in constant memory. Each chunk is one
 * chain (read, upload, ChaCha20, download, write) on one slot of a ring, and the slots overlap.
 * Either end may be a peer, whose receive or send takes the place of those two steps.
 *
 * ChaCha20 is here as a workload that openssl can check. With no authentication, and the key on
 * the command line, this is not a way to keep secrets. */
#include "chacha20.h"
#include "io.h"
#include "options.h"
#include "progress.h"
#include "remote.h"

#include <event2/event.h>
#include <evgpu/libevent.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

extern const struct evgpu_module_desc chacha20_module; /* by evgpu-compile */

enum { BLOCK_BYTES = 64, THREADS = 128 };

struct slot {
    struct pipeline *pipeline;
    struct chunk chunk;
    bool busy, was_read;
};

struct pipeline {
    struct evgpu *gpu;
    struct evgpu_device *dev;
    struct evgpu_kernel *kernel;
    struct io io;
    struct progress progress;
    struct chacha20_state state; /* these two are for the next chunk */
    uint64_t offset;
    size_t chunk_size;
    bool plain, has_peer, ended, failed;
    /* The offsets of the last chunk, and of the first that a peer has failed; UINT64_MAX if none.
     */
    uint64_t last, cut;
    char cut_cause[512];
    struct slot slots[MAX_DEPTH];
};

static void start_chunk(struct slot *slot);

/* Says why, the first time, and lets the chunks that have been read drain. */
static void fail(struct pipeline *pipeline, const char *what, const char *cause)
{
    if (pipeline->failed)
        return;
    pipeline->failed = true;
    io_stop(&pipeline->io);
    remote_close(&pipeline->io.in);
    progress_end(&pipeline->progress);
    fprintf(stderr, "pipeline: %s: %s\n", what, cause);
}

static void chunk_read(int status, void *slot)
{
    ((struct slot *)slot)->was_read = status == 0;
}

/* Chunks are queued past the end, and fail when either pipeline hangs up. So a peer's failure
 * counts only once all earlier chunks are done, and none of those was the last. */
static void settle_peers(struct pipeline *pipeline)
{
    uint64_t done_below = UINT64_MAX;

    for (const struct slot *slot = pipeline->slots; slot < pipeline->slots + MAX_DEPTH; slot++)
        if (slot->busy && slot->chunk.offset < done_below)
            done_below = slot->chunk.offset;
    if (pipeline->cut < done_below && pipeline->cut < pipeline->last)
        fail(pipeline, "a transfer failed", pipeline->cut_cause);
    if (pipeline->last < done_below || pipeline->cut < done_below) {
        remote_close(&pipeline->io.in);
        remote_close(&pipeline->io.out);
    }
}

static void chunk_done(int status, void *arg)
{
    struct slot *slot = arg;
    struct pipeline *pipeline = slot->pipeline;
    struct io *io = &pipeline->io;
    const char *cause = status > 0 ? strerror(status) : evgpu_last_error(pipeline->gpu);

    slot->busy = false;
    if (status && slot->chunk.offset < io->sound)
        io->sound = slot->chunk.offset;
    if (status == 0) {
        progress_add(&pipeline->progress, slot->chunk.length);
        if (slot->chunk.length < pipeline->chunk_size && slot->chunk.offset < pipeline->last)
            pipeline->last = slot->chunk.offset;
        pipeline->ended |= pipeline->last != UINT64_MAX;
        start_chunk(slot);
    } else if (status == EVGPU_EPEER || (status == EVGPU_EDEPEND && pipeline->has_peer)) {
        pipeline->ended = true;
        if (slot->chunk.offset < pipeline->cut) {
            pipeline->cut = slot->chunk.offset;
            snprintf(pipeline->cut_cause, sizeof pipeline->cut_cause, "%s", cause);
        }
    } else if (status == EVGPU_EINVAL && pipeline->has_peer) {
        fail(pipeline, "both pipelines need the same --chunk", cause);
    } else if (status > 0 || status == EVGPU_EIO) {
        fail(pipeline, slot->was_read ? io->out.name : io->in.name, cause);
    } else if (status != EVGPU_EDEPEND) { /* for that, the chunk that failed first says why */
        fail(pipeline, evgpu_strerror(status), cause);
    }
    if (pipeline->has_peer)
        settle_peers(pipeline);
}

/* A chain's done waits for its read, which may be waiting for input, so that is stopped here. */
static void device_lost(int status, void *arg)
{
    struct pipeline *pipeline = arg;

    fail(pipeline, evgpu_strerror(status), evgpu_last_error(pipeline->gpu));
}

/* A stream's chunk is queued before its length is known, so the kernel works on the whole buffer.
 * Every chunk but the last is full, which fixes its counter. */
static void start_chunk(struct slot *slot)
{
    struct pipeline *pipeline = slot->pipeline;
    uint32_t blocks = (uint32_t)(pipeline->chunk_size / BLOCK_BYTES);
    struct evgpu_grid grid = {.blocks = {(blocks + THREADS - 1) / THREADS}, .threads = {THREADS}};
    struct evgpu_arg args[] = {EVGPU_INOUT(slot->chunk.device), EVGPU_VALUE(blocks),
                               EVGPU_VALUE(pipeline->state)};

    /* A peer is told of the end by a chunk that is not full, even an empty one. */
    pipeline->ended |=
        pipeline->io.in.is_file && pipeline->offset >= pipeline->io.size + pipeline->has_peer;
    if (pipeline->ended || pipeline->failed)
        return;
    slot->chunk.offset = pipeline->offset;

    struct evgpu_chain *chain = evgpu_chain_new(pipeline->dev);
    (pipeline->io.in.peer ? remote_add_receive : io_add_read)(chain, &slot->chunk);
    evgpu_notify(chain, chunk_read, slot);
    if (!pipeline->plain)
        evgpu_launch(chain, pipeline->kernel, &grid, args, 3);
    (pipeline->io.out.peer ? remote_add_send : io_add_write)(chain, &slot->chunk);
    evgpu_id id = evgpu_submit(chain, chunk_done, slot);

    slot->busy = id > 0;
    if (id < 0)
        fail(pipeline, evgpu_strerror((int)id), evgpu_last_error(pipeline->gpu));
    pipeline->offset += pipeline->chunk_size;
    pipeline->state.word[12] += blocks;
    pipeline->state.word[13] += pipeline->state.word[12] < blocks;
}

static bool set_up(struct pipeline *pipeline, const struct options *options,
                   struct event_base *base)
{
    /* One worker for each end that is a stream, so that neither waits for the other. */
    struct evgpu_opts opts = {.size = sizeof opts, .worker_threads = 2};
    struct evgpu_module *module;

    if (evgpu_new(&opts, &pipeline->gpu) || evgpu_event_attach(pipeline->gpu, base) ||
        evgpu_device_open(pipeline->gpu, options->device, NULL, &pipeline->dev) ||
        evgpu_module_load(pipeline->dev, &chacha20_module, &module))
        return false;
    for (struct slot *slot = pipeline->slots; slot < pipeline->slots + options->depth; slot++) {
        slot->pipeline = pipeline;
        slot->chunk.io = &pipeline->io;
        if (evgpu_buf_new(pipeline->dev, EVGPU_BUF_HOST, options->chunk, &slot->chunk.host) ||
            evgpu_buf_new(pipeline->dev, EVGPU_BUF_DEVICE, options->chunk, &slot->chunk.device))
            return false;
    }
    evgpu_device_on_lost(pipeline->dev, device_lost, pipeline);
    pipeline->kernel = evgpu_module_kernel(module, "chacha20");
    pipeline->chunk_size = options->chunk;
    pipeline->plain = options->plain;
    pipeline->has_peer = options->from || options->to;
    pipeline->last = pipeline->cut = UINT64_MAX;
    memcpy(&pipeline->state.word[0], "expand 32-byte k", 4 * sizeof(uint32_t));
    memcpy(&pipeline->state.word[4], options->key, sizeof options->key);
    memcpy(&pipeline->state.word[12], options->iv, sizeof options->iv);
    return true;
}

static void tear_down(struct pipeline *pipeline)
{
    for (size_t i = 0; i < MAX_DEPTH; i++) {
        evgpu_buf_unref(pipeline->slots[i].chunk.host);
        evgpu_buf_unref(pipeline->slots[i].chunk.device);
    }
    evgpu_buf_unref(pipeline->io.in.buf);
    evgpu_buf_unref(pipeline->io.out.buf);
    evgpu_free(pipeline->gpu);
}

static bool run(struct pipeline *pipeline, const struct options *options, struct event_base *base)
{
    struct io *io = &pipeline->io;

    if (!io_open(io, pipeline->dev, options) ||
        (options->to &&
         !remote_connect(&io->out, pipeline->gpu, pipeline->dev, options->peer_key)) ||
        (options->from && !remote_listen(&io->in, pipeline->gpu, pipeline->dev, options->peer_key)))
        return false;
    progress_start(&pipeline->progress, evgpu_device_name(pipeline->dev), pipeline->io.size);
    for (size_t i = 0; i < options->depth; i++)
        start_chunk(&pipeline->slots[i]);
    if (event_base_dispatch(base) < 0)
        fail(pipeline, "libevent", "the loop failed");
    progress_end(&pipeline->progress);
    return io_close(&pipeline->io) && !pipeline->failed;
}

int main(int argc, char **argv)
{
    struct pipeline pipeline = {0};
    struct options options;
    bool succeeded = false;

    options_parse(&options, argc, argv);
    io_guard_standard_streams();
    signal(SIGPIPE, SIG_IGN); /* a reader that leaves is a write error like any other */

    struct event_base *base = event_base_new();

    if (!base) {
        fputs("pipeline: cannot make an event loop\n", stderr);
        return 1;
    }
    if (set_up(&pipeline, &options, base))
        succeeded = run(&pipeline, &options, base);
    else
        fprintf(stderr, "pipeline: %s\n", evgpu_last_error(pipeline.gpu));
    tear_down(&pipeline);
    event_base_free(base);
    return succeeded ? 0 : 1;
}
