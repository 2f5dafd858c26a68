/* The public calls on a handle and on ids. Loop only. */
#include "api/api.h"

#include "base/clock.h"
#include "base/machine.h"

#include <inttypes.h>
#include <string.h>

#define DISPATCH_US 200
#define MAX_WORKERS 1024

static _Thread_local struct why thread_error; /* the sentence of a call that had no handle */

const char *evgpu_version(void)
{
    return PACKAGE_VERSION;
}

const char *evgpu_last_error(const struct evgpu *gpu)
{
    return gpu ? gpu->why.text : thread_error.text;
}

void evg_explain_null(const char *what)
{
    evg_fail(&thread_error, EVGPU_EINVAL, "%s is NULL", what);
}

bool evg_all_zero(const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (((const char *)bytes)[i])
            return false;
    return true;
}

int evg_read_sized(void *to, size_t size, const void *from, const char *name, struct why *why)
{
    uint32_t given;

    memset(to, 0, size);
    if (!from)
        return 0;
    memcpy(&given, from, sizeof given);
    if (!given || given % sizeof given || given > LARGEST_STRUCT)
        return evg_fail(why, EVGPU_EINVAL, "%s has a size of %u; set it to the struct's sizeof",
                        name, given);
    if (given > size && !evg_all_zero((const char *)from + size, given - size))
        return evg_fail(why, EVGPU_EINVAL,
                        "%s has a size of %u and sets an unknown field; evgpu " PACKAGE_VERSION
                        " knows its first %zu bytes",
                        name, given, size);
    memcpy(to, from, min_u64(given, size));
    return 0;
}

static int read_opts(const struct evgpu_opts *given, struct evgpu_opts *opts)
{
    int status = evg_read_sized(opts, sizeof *opts, given, "evgpu_opts", &thread_error);

    if (status)
        return status;
    if (opts->wait > EVGPU_WAIT_SPIN)
        return evg_fail(&thread_error, EVGPU_EINVAL, "wait is %u, an unknown wait mode",
                        opts->wait);
    if (opts->worker_threads > MAX_WORKERS)
        return evg_fail(&thread_error, EVGPU_EINVAL, "worker_threads is %u; the limit is %d",
                        opts->worker_threads, MAX_WORKERS);
    return 0;
}

static void init_handle(struct evgpu *gpu, const struct evgpu_opts *opts)
{
    uint32_t cores = evg_usable_cores();

    gpu->refs = 1;
    gpu->dispatch_time = (opts->dispatch_us ? opts->dispatch_us : DISPATCH_US) * MICROSECOND;
    gpu->policy.mode = opts->wait;
    gpu->policy.cores = cores;
    gpu->spinner = (struct spinner){.policy = &gpu->policy, .on_loop = true};
    gpu->mailbox.bell.fd = -1;
    list_init(&gpu->woken);
    list_init(&gpu->busy_streams);
    list_init(&gpu->devices);
    list_init(&gpu->idlers);
    list_init(&gpu->lingering);
    evg_cells_init(&gpu->cells, &gpu->alarm_clock);
    evg_fork_guard_init(&gpu->fork);
    evg_workers_init(&gpu->offloads, "evgpu-offload",
                     opts->worker_threads ? opts->worker_threads
                                          : (uint32_t)clamp_u64(cores, 4, 64));
}

static int start_handle(struct evgpu *gpu)
{
    const char *trace = secure_getenv("EVGPU_TRACE");
    int error = evg_timeouts_start(gpu);

    if (error)
        return evg_fail_system(&thread_error, "cannot start the thread for timeouts", error);
    error = evg_doorbell_open(&gpu->mailbox.bell);
    if (error)
        return evg_fail_system(&thread_error, "cannot create an eventfd", error);
    if (!trace || !*trace)
        return 0;

    int status = evg_trace_open(trace, &gpu->trace, &thread_error);

    if (!status)
        gpu->loop_track = evg_trace_track(gpu->trace, "loop");
    return status;
}

static void mark_closed(struct evgpu *gpu)
{
    gpu->closing = gpu->closed = true;
    evg_tell_state(gpu);
    evg_doorbell_close(&gpu->mailbox.bell);
}

static void shut_down(struct evgpu *gpu)
{
    evg_cancel_all(gpu);
    while (gpu->pending || gpu->first_due) {
        if (evg_run(gpu) < 0)
            return;
        if (gpu->pending)
            evg_doorbell_wait(&gpu->mailbox.bell);
    }
    evg_workers_stop(&gpu->offloads);
    evg_cells_close(&gpu->cells);
    evg_workers_stop(&gpu->alarm_clock);
    LIST_EACH (link, &gpu->devices) {
        evg_device_stop(CONTAINER_OF(link, struct evgpu_device, link));
    }
    mailbox_open_all(&gpu->mailbox);
    LIST_EACH (link, &gpu->devices) {
        evg_device_close(CONTAINER_OF(link, struct evgpu_device, link));
    }
    if (gpu->trace)
        evg_trace_close(gpu->trace);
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
        return evg_fail(&thread_error, EVGPU_ENOMEM, "no memory for a handle");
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
    if (!gpu || gpu->closing)
        return;
    gpu->closing = true;
    /* A child has none of the threads and must not enter the driver, so the rest is left be. */
    if (forked(&gpu->fork))
        mark_closed(gpu);
    else if (!gpu->dispatching)
        shut_down(gpu);
}

int evgpu_dispatch(struct evgpu *gpu)
{
    if (!gpu)
        return refuse_null("the handle");
    if (forked(&gpu->fork))
        return evg_refuse_closed(gpu);
    if (gpu->dispatching)
        return evg_fail(&gpu->why, EVGPU_EBUSY, "evgpu_dispatch() was called inside a callback");

    int callbacks = evg_run(gpu);

    if (LIKELY(!gpu->closing))
        return callbacks;
    if (!gpu->closed)
        shut_down(gpu);
    return EVGPU_ECLOSED;
}

int evgpu_fd(const struct evgpu *gpu)
{
    return gpu ? gpu->mailbox.bell.fd : refuse_null("the handle");
}

size_t evgpu_pending(const struct evgpu *gpu)
{
    return gpu ? gpu->pending : 0;
}

int evgpu_on_state(struct evgpu *gpu, evgpu_state_fn fn, void *arg)
{
    if (!gpu)
        return refuse_null("the handle");

    int status = fn ? handle_check(gpu) : 0;

    if (status)
        return status;
    if (fn && gpu->on_state)
        return evg_fail(&gpu->why, EVGPU_EBUSY, "the handle is attached to a loop already");
    gpu->on_state = fn;
    gpu->state_arg = arg;
    gpu->state = -1;
    evg_tell_state(gpu);
    return 0;
}

evgpu_id evgpu_when_idle(struct evgpu *gpu, evgpu_cb done, void *arg)
{
    int status = gpu ? handle_check(gpu) : refuse_null("the handle");

    if (status)
        return status;
    if (!done)
        return evg_fail(&gpu->why, EVGPU_EINVAL, "done is NULL");
    return evg_wait_idle(gpu, done, arg);
}

static int find_op(struct evgpu *gpu, evgpu_id id, struct op **out)
{
    if (!gpu)
        return refuse_null("the handle");
    if (forked(&gpu->fork)) {
        evg_refuse_closed(gpu);
        return EVGPU_ECLOSED;
    }
    *out = evg_ids_find(&gpu->ids, id);
    if (*out && !(*out)->verdict)
        return 0;
    evg_fail(&gpu->why, EVGPU_ENOENT, "id %" PRId64 " is %s", id,
             *out ? "ending already" : "not pending");
    return EVGPU_ENOENT;
}

int evgpu_cancel(struct evgpu *gpu, evgpu_id id)
{
    struct op *op;
    int status = find_op(gpu, id, &op);

    if (!status)
        evg_op_cancel(gpu, op, EVGPU_ECANCELED);
    return status;
}

int evgpu_set_timeout(struct evgpu *gpu, evgpu_id id, uint64_t microseconds)
{
    struct op *op;
    int status = find_op(gpu, id, &op);

    if (!status)
        evg_timeout_set(gpu, op, microseconds);
    return status;
}
