/* The public calls on a handle and on ids. */
#include "api/device_calls.h"
#include "api/dispatch.h"
#include "base/machine.h"
#include "base/sized.h"
#include "batch/batcher.h"
#include "loop/op.h"
#include "loop/timeout.h"
#include "loop/when_idle.h"
#include "object/graph.h"
#include "steps/call_async.h"

#include <inttypes.h>

#define DISPATCH_US 200
#define MAX_WORKERS 1024

const char *evgpu_version(void)
{
    return PACKAGE_VERSION;
}

const char *evgpu_last_error(const struct evgpu *gpu)
{
    return gpu ? gpu->loop.why.text : evg_thread_error()->text;
}

static int read_opts(const struct evgpu_opts *given, struct evgpu_opts *opts)
{
    int status = evg_read_sized(opts, sizeof *opts, given, "evgpu_opts", evg_thread_error());

    if (status)
        return status;
    if (opts->wait > EVGPU_WAIT_SPIN)
        return evg_fail(evg_thread_error(), EVGPU_EINVAL, "wait is %u, an unknown wait mode",
                        opts->wait);
    if (opts->worker_threads > MAX_WORKERS)
        return evg_fail(evg_thread_error(), EVGPU_EINVAL, "worker_threads is %u; the limit is %d",
                        opts->worker_threads, MAX_WORKERS);
    return 0;
}

static void init_handle(struct evgpu *gpu, const struct evgpu_opts *opts)
{
    uint32_t cores = evg_usable_cores();

    gpu->refs = 1;
    evg_affinity_get(&gpu->affinity);
    gpu->dispatch_time = (opts->dispatch_us ? opts->dispatch_us : DISPATCH_US) * MICROSECOND;
    gpu->policy.mode = opts->wait;
    gpu->policy.cores = cores;
    gpu->spinner = (struct spinner){.policy = &gpu->policy, .uncounted = true};
    gpu->loop.mailbox.bell.fd = -1;
    list_init(&gpu->schedule.woken);
    line_init(&gpu->schedule.ready);
    list_init(&gpu->schedule.busy_streams);
    list_init(&gpu->devices);
    list_init(&gpu->loop.idle.list);
    list_init(&gpu->schedule.lingering);
    list_init(&gpu->batchers);
    list_init(&gpu->async_calls.started);
    evg_cells_init(&gpu->loop.cells, &gpu->loop.timeouts.clock);
    evg_fork_guard_init(&gpu->loop.fork);
    evg_workers_init(&gpu->offloads, "evgpu-offload",
                     opts->worker_threads ? opts->worker_threads
                                          : (uint32_t)clamp_u64(cores, 4, 64));
}

static int start_handle(struct evgpu *gpu)
{
    const char *trace = secure_getenv("EVGPU_TRACE");

    gpu->estimates = calloc(1, sizeof *gpu->estimates);
    if (!gpu->estimates)
        return evg_fail(evg_thread_error(), EVGPU_ENOMEM, "no memory for a handle");

    int error = evg_timeouts_start(&gpu->loop);

    if (error)
        return evg_fail_system(evg_thread_error(), "cannot start the thread for timeouts", error);
    error = evg_doorbell_open(&gpu->loop.mailbox.bell);
    if (error)
        return evg_fail_system(evg_thread_error(), "cannot create an eventfd", error);
    gpu->loop.profiled = evg_nvtx_attach();
    if (!trace || !*trace)
        return 0;

    int status = evg_trace_open(trace, &gpu->loop.trace, evg_thread_error());

    if (!status)
        gpu->loop.track = evg_trace_track(gpu->loop.trace, "loop");
    return status;
}

static void mark_closed(struct evgpu *gpu)
{
    gpu->loop.closing = gpu->loop.closed = true;
    evg_tell_state(&gpu->loop);
    /* In a forked child, an attached event base still has an event for the eventfd, and
     * event_reinit() will add that again. So the eventfd stays open there. */
    if (!gpu->loop.hook.attached || !forked(&gpu->loop.fork))
        evg_doorbell_close(&gpu->loop.mailbox.bell);
}

/* Dispatches until nothing is pending. Returns false in the child, if a callback has forked. */
static bool drain(struct evgpu *gpu)
{
    while (gpu->loop.pending || loop_has_due(&gpu->loop)) {
        if (evg_dispatch(gpu) < 0)
            return false;
        if (gpu->loop.pending)
            evg_doorbell_wait(&gpu->loop.mailbox.bell);
    }
    return true;
}

static void shut_down(struct evgpu *gpu)
{
    evg_cancel_all(&gpu->loop);
    evg_async_calls_close(gpu);
    if (gpu->extension)
        gpu->extension->close(gpu->extension);
    if (!drain(gpu))
        return;
    LIST_EACH (link, &gpu->devices) {
        evg_graphs_close(CONTAINER_OF(link, struct evgpu_device, link));
    }
    if (!drain(gpu)) /* the release callbacks of the graphs' buffers */
        return;
    evg_batchers_free(gpu);
    evg_async_calls_join(gpu);
    if (gpu->extension)
        gpu->extension->join(gpu->extension);
    evg_workers_stop(&gpu->offloads);
    evg_cells_close(&gpu->loop.cells);
    evg_workers_stop(&gpu->loop.timeouts.clock);
    LIST_EACH (link, &gpu->devices) {
        evg_device_stop(CONTAINER_OF(link, struct evgpu_device, link));
    }
    mailbox_open_all(&gpu->loop.mailbox);
    LIST_EACH (link, &gpu->devices) {
        evg_device_close(CONTAINER_OF(link, struct evgpu_device, link));
    }
    if (gpu->loop.trace)
        evg_trace_close(gpu->loop.trace);
    mark_closed(gpu);
    handle_unref(gpu);
}

int evgpu_new(const struct evgpu_opts *given, struct evgpu **out)
{
    struct evgpu_opts opts;

    if (!out)
        return refuse_null("out");
    *out = NULL;

    int status = read_opts(given, &opts);

    if (status)
        return status;

    struct evgpu *gpu = calloc(1, sizeof *gpu);

    if (!gpu)
        return evg_fail(evg_thread_error(), EVGPU_ENOMEM, "no memory for a handle");
    init_handle(gpu, &opts);
    status = start_handle(gpu);
    if (status)
        evgpu_free(gpu);
    else
        *out = gpu;
    return status;
}

void evgpu_free(struct evgpu *gpu)
{
    if (!gpu || gpu->loop.closing)
        return;
    gpu->loop.closing = true;
    /* A forked child has none of the threads and must not call the driver, so it frees nothing
     * else. */
    if (forked(&gpu->loop.fork))
        mark_closed(gpu);
    else if (!gpu->loop.dispatching)
        shut_down(gpu);
}

int evgpu_dispatch(struct evgpu *gpu)
{
    if (!gpu)
        return refuse_null("the handle");
    if (forked(&gpu->loop.fork))
        return evg_refuse_closed(&gpu->loop);
    if (gpu->loop.dispatching)
        return evg_fail(&gpu->loop.why, EVGPU_EBUSY,
                        "evgpu_dispatch() was called inside a callback");

    int callbacks = evg_dispatch(gpu);

    if (LIKELY(!gpu->loop.closing))
        return callbacks;
    if (!gpu->loop.closed)
        shut_down(gpu);
    return EVGPU_ECLOSED;
}

int evgpu_fd(const struct evgpu *gpu)
{
    return gpu ? gpu->loop.mailbox.bell.fd : refuse_null("the handle");
}

size_t evgpu_pending(const struct evgpu *gpu)
{
    return gpu ? gpu->loop.pending : 0;
}

int evgpu_on_state(struct evgpu *gpu, evgpu_state_fn fn, void *arg)
{
    if (!gpu)
        return refuse_null("the handle");

    int status = fn ? evg_check_hook_free(&gpu->loop) : 0;

    if (!status)
        evg_set_hook(&gpu->loop, (struct state_hook){.fn = fn, .arg = arg});
    return status;
}

evgpu_id evgpu_when_idle(struct evgpu *gpu, evgpu_cb done, void *arg)
{
    int status = gpu ? loop_check(&gpu->loop) : refuse_null("the handle");

    if (status)
        return status;
    if (!done)
        return evg_fail(&gpu->loop.why, EVGPU_EINVAL, "done is NULL");
    return evg_wait_idle(&gpu->loop, done, arg);
}

static int find_op(struct evgpu *gpu, evgpu_id id, struct op **out)
{
    if (!gpu)
        return refuse_null("the handle");
    if (forked(&gpu->loop.fork)) {
        evg_refuse_closed(&gpu->loop);
        return EVGPU_ECLOSED;
    }
    *out = evg_ids_find(&gpu->loop.ids, id);
    if (*out && !(*out)->verdict)
        return 0;
    evg_fail(&gpu->loop.why, EVGPU_ENOENT, "id %" PRId64 " is %s", id,
             *out ? "ending already" : "not pending");
    return EVGPU_ENOENT;
}

int evgpu_cancel(struct evgpu *gpu, evgpu_id id)
{
    struct op *op;
    int status = find_op(gpu, id, &op);

    if (!status)
        evg_op_cancel(&gpu->loop, op, EVGPU_ECANCELED);
    return status;
}

struct cancel_request {
    struct mail mail;
    struct loop *loop;
    evgpu_id id;
};

static void open_cancel_request(struct mail *mail)
{
    struct cancel_request *request = CONTAINER_OF(mail, struct cancel_request, mail);
    struct op *op = evg_ids_find(&request->loop->ids, request->id);

    if (op)
        evg_op_cancel(request->loop, op, EVGPU_ECANCELED);
    free(request);
}

/* Any thread, so an error message goes to the thread and not to the handle. */
int evgpu_request_cancel(struct evgpu *gpu, evgpu_id id)
{
    if (!gpu)
        return refuse_null("the handle");
    if (forked(&gpu->loop.fork))
        return evg_fail(evg_thread_error(), EVGPU_ECLOSED, "the handle is the parent process's");

    struct cancel_request *request = malloc(sizeof *request);

    if (!request)
        return evg_fail(evg_thread_error(), EVGPU_ENOMEM, "no memory to request a cancel");
    *request = (struct cancel_request){{.open = open_cancel_request}, &gpu->loop, id};
    mailbox_post(&gpu->loop.mailbox, &request->mail);
    return 0;
}

int evgpu_set_timeout(struct evgpu *gpu, evgpu_id id, uint64_t microseconds)
{
    struct op *op;
    int status = find_op(gpu, id, &op);

    if (!status)
        evg_timeout_set(&gpu->loop, op, microseconds);
    return status;
}
