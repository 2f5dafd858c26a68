/* Opens evgpu for a trial, with default options but for those that the trial names. */
#include "device/session.h"

#include "device/kind.h"
#include "measure/stand_in.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

void session_open_device(struct session *session, const struct trial *trial)
{
    struct evgpu_opts opts = {.size = sizeof opts, .wait = trial->wait};
    struct evgpu_device_opts device_opts = {
        .size = sizeof device_opts,
        .compute_streams = trial->compute_streams,
        .device_limit = trial->device_limit,
    };
    int status;

    if (trial->baseline)
        library_replace(trial->baseline);
    *session = (struct session){.grid = work_grid(trial), .may_skip = trial->deadline_us > 0};
    if (evgpu.new(&opts, &session->gpu))
        trial_fail("%s", evgpu.last_error(NULL));
    status = evgpu.device_open(session->gpu, trial->device, &device_opts, &session->dev);
    if (status == EVGPU_ENODEV || status == EVGPU_ENOTSUP)
        trial_unavailable("%s", evgpu.last_error(session->gpu));
    session_check(session, status);
}

void session_identify(const struct trial *trial, double *figures)
{
    uint64_t start = now_ns();
    struct device_info info;
    struct session session;

    (void)figures;
    session_open_device(&session, trial);
    info.start_seconds = (double)(now_ns() - start) / 1e9;
    snprintf(info.name, sizeof info.name, "%s", evgpu.device_name(session.dev));
    snprintf(info.description, sizeof info.description, "%s", evgpu.device_describe(session.dev));
    info.stand_in = device_kind(info.name) == ON_CUDA && stand_in_is_driver();
    trial_found(&info);
    evgpu.free(session.gpu);
}

void session_hold(const struct trial *trial, double *figures)
{
    struct session session;

    (void)figures;
    session_open_device(&session, trial);
    trial_stay();
}

void session_open(struct session *session, const struct trial *trial, struct loop *loop)
{
    struct evgpu_module_desc desc = kernels_module;
    struct evgpu_module *module = NULL;

    session_open_device(session, trial);
    session_check(session, evgpu.event_attach(session->gpu, loop->native));
    session_check(session, evgpu.module_load(session->dev, &desc, &module));
    for (int i = 0; i < KERNELS; i++)
        session->kernels[i] = evgpu.module_kernel(module, desc.kernels[i].name);
    if (trial->workload == TRACKED) {
        session->counter = session_buf(session, EVGPU_BUF_DEVICE, sizeof(uint32_t));
        session_store(session, session->counter, &(uint32_t){0});
    }
}

struct evgpu_device_stats session_stats(struct session *session)
{
    struct evgpu_device_stats stats = {.size = sizeof stats};

    session_check(session, evgpu.device_stats(session->dev, &stats));
    return stats;
}

void session_close(struct session *session)
{
    struct evgpu_device_stats stats = session_stats(session);

    if (stats.launches > session->launches ||
        (stats.launches < session->launches && !session->may_skip))
        trial_fail("wrong result: the device counts %" PRIu64 " launches of %" PRIu64,
                   stats.launches, session->launches);
    evgpu.buf_unref(session->counter);
    evgpu.free(session->gpu);
}

struct evgpu_buf *session_buf(struct session *session, unsigned flags, size_t size)
{
    struct evgpu_buf *buf = NULL;

    session_check(session, evgpu.buf_new(session->dev, flags, size, &buf));
    return buf;
}

static void free_memory(int status, void *memory)
{
    (void)status;
    free(memory);
}

struct evgpu_buf *session_host_buf(struct session *session, enum memory kind, size_t size)
{
    struct evgpu_buf *buf = NULL;
    void *memory;

    if (kind == PINNED)
        return session_buf(session, EVGPU_BUF_HOST, size);
    memory = must_calloc(1, size);
    session_check(session, evgpu.buf_wrap(session->dev, EVGPU_BUF_HOST, memory, size, free_memory,
                                          memory, &buf));
    return buf;
}

void session_drain(struct session *session)
{
    struct pollfd ready = {evgpu.fd(session->gpu), POLLIN, 0};

    while (evgpu.pending(session->gpu) > 0) {
        poll(&ready, 1, -1);
        session_check(session, evgpu.dispatch(session->gpu));
    }
}

static void on_copied(int status, void *arg)
{
    session_check(arg, status);
}

static void copy_and_wait(struct session *session, struct evgpu_buf *dst, struct evgpu_buf *src)
{
    struct evgpu_chain *chain = evgpu.chain_new(session->dev);

    evgpu.copy(chain, dst, src);
    session_check(session, evgpu.submit(chain, on_copied, session));
    session_drain(session);
}

void session_store(struct session *session, struct evgpu_buf *buf, const void *bytes)
{
    struct evgpu_buf *host = session_buf(session, EVGPU_BUF_HOST, evgpu.buf_size(buf));

    memcpy(evgpu.buf_data(host), bytes, evgpu.buf_size(buf));
    copy_and_wait(session, buf, host);
    evgpu.buf_unref(host);
}

void session_fetch(struct session *session, struct evgpu_buf *buf, void *into)
{
    struct evgpu_buf *host = session_buf(session, EVGPU_BUF_HOST, evgpu.buf_size(buf));

    copy_and_wait(session, host, buf);
    memcpy(into, evgpu.buf_data(host), evgpu.buf_size(buf));
    evgpu.buf_unref(host);
}

void session_transfer(struct session *session, struct evgpu_chain *chain, struct evgpu_buf *out,
                      struct evgpu_buf *in)
{
    size_t size = evgpu.buf_size(in);
    uint32_t words = (uint32_t)(size / sizeof words);
    struct evgpu_buf *data = evgpu.scratch(chain, EVGPU_BUF_DEVICE, size);
    struct evgpu_arg args[] = {EVGPU_INOUT(data), EVGPU_VALUE(words)};

    session->launches++;
    evgpu.copy(chain, data, in);
    evgpu.launch(chain, session->kernels[KERNEL_MIX], &session->grid, args, COUNT_OF(args));
    evgpu.copy(chain, out, data);
}
