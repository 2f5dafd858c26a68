/* The threads that play the device. There is always one more than there are operations running,
 * so that one which blocks holds up only its own stream. Idle ones sleep. */
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

#include "driver.h"

struct worker {
    struct worker *next;
    pthread_t thread;
    pthread_cond_t wake;
    enum { LOOKING, ASLEEP, BUSY, LEAVING } state;
    uint64_t alarm; /* when asleep: until then, or 0 */
};

bool host_function_running;

static struct worker *workers;
static pthread_cond_t body_ended = PTHREAD_COND_INITIALIZER;

static struct engine *engine_of(CUcontext context, const struct op *op)
{
    return op->kind <= OP_KERNEL ? &context->engines[op->kind] : NULL;
}

/* An engine does one thing at a time, so only work of different kinds overlaps. Sleeps for the
 * fixed time, and gives the time at which the bytes, at their rate, have moved too; or 0. */
static uint64_t take_modelled_time(CUcontext context, const struct op *op, uint64_t ready_ns)
{
    const uint64_t fixed_us[] = {options.upload_us, options.download_us, options.kernel_us};
    struct engine *engine = engine_of(context, op);
    uint64_t moving_ns = 0, moved_ns;

    if (engine && op->kind != OP_KERNEL && options.copy_mbps)
        moving_ns = op->copy.size * 1000 / options.copy_mbps;
    if (!engine || (!fixed_us[op->kind] && !moving_ns))
        return 0;
    ready_ns = ready_ns ? ready_ns : now_ns();
    moved_ns = (engine->free_ns > ready_ns ? engine->free_ns : ready_ns) +
               fixed_us[op->kind] * 1000 + moving_ns;
    engine->free_ns = moved_ns;
    sleep_until(moved_ns - moving_ns);
    return moving_ns ? moved_ns : 0;
}

/* Returns whether the device faults. */
static bool run_body(const struct op *op)
{
    if (op->kind == OP_KERNEL)
        return twin_run(&op->kernel.launch);
    if (op->kind == OP_HOST)
        op->host.fn(op->host.arg);
    else
        copy_run(op);
    return false;
}

/* Returns whether the device faults. */
static bool perform(CUcontext context, const struct op *op, uint64_t ready_ns)
{
    bool faults = op->kind == OP_KERNEL && options.fault_after && !--options.fault_after;
    uint64_t end_ns = take_modelled_time(context, op, ready_ns);

    if (!faults && !context->fault) {
        counts[COUNT_kernels_run] += op->kind == OP_KERNEL;
        if (op->kind == OP_KERNEL)
            attributes_count_run(op);
        context->copying += op->kind != OP_KERNEL;
        pthread_mutex_unlock(&lock);
        faults = run_body(op);
        pthread_mutex_lock(&lock);
        context->copying -= op->kind != OP_KERNEL;
        pthread_cond_broadcast(&body_ended);
    }
    if (end_ns && !context->fault)
        sleep_until(end_ns);
    return faults;
}

static bool perform_graph(CUcontext context, const struct op *op)
{
    const struct op *node = graph_first(op->graph.source);

    for (size_t i = 0; i < op->graph.count && !context->fault; i++, node = node->next)
        if (perform(context, node, 0))
            return true;
    return false;
}

/* left is the engine that this worker has just left, and the result is the next. A copy that
 * follows another at once starts when that ended in the model, however late the worker woke. */
static struct engine *run(struct queue *queue, const struct engine *left)
{
    struct op *op = queue->head;
    CUcontext context = queue->context;
    uint64_t life = context->life;
    struct engine *engine = engine_of(context, op);
    uint64_t ready_ns = engine == left && op->kind < OP_KERNEL ? op->pushed_ns : 0;
    bool faults;

    op->running = true;
    if (engine) {
        engine->running++;
        engine->last = queue;
    }
    host_function_running |= op->kind == OP_HOST;
    counts[COUNT_running]++;
    queues_advance();
    faults = op->kind == OP_GRAPH ? perform_graph(context, op) : perform(context, op, ready_ns);
    if (engine)
        engine->running--;
    counts[COUNT_running]--;
    host_function_running &= op->kind != OP_HOST;
    if (faults && !context->fault && life == context->life)
        device_fault(context);
    queue_pop(queue);
    return engine;
}

static void doze(struct worker *self, uint64_t alarm)
{
    struct timespec end = {(time_t)(alarm / 1000000000), (long)(alarm % 1000000000)};

    self->state = ASLEEP;
    self->alarm = alarm;
    if (alarm)
        pthread_cond_timedwait(&self->wake, &lock, &end);
    else
        pthread_cond_wait(&self->wake, &lock);
}

static void *work(void *arg)
{
    struct worker *self = arg;
    const struct engine *left = NULL;

    on_device = true;
    prctl(PR_SET_TIMERSLACK, 1UL);
    pthread_mutex_lock(&lock);
    while (self->state != LEAVING) {
        uint64_t next_due;
        struct queue *queue = queues_pick(&next_due);

        if (queue) {
            self->state = BUSY;
            left = run(queue, left);
        } else {
            doze(self, next_due);
            left = NULL;
        }
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* Sees to it that some worker looks for work at that time; 0 is now. */
void workers_wake(uint64_t due)
{
    struct worker *idle = NULL;
    pthread_condattr_t monotonic;

    for (struct worker *worker = workers; worker; worker = worker->next) {
        if (worker->state == LOOKING)
            return;
        if (worker->state == ASLEEP && worker->alarm && worker->alarm <= due)
            return;
        if (worker->state == ASLEEP)
            idle = worker;
    }
    if (idle) {
        idle->state = LOOKING;
        pthread_cond_signal(&idle->wake);
        return;
    }
    idle = zeroed(sizeof *idle);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&idle->wake, &monotonic);
    idle->next = workers;
    workers = idle;
    idle->thread = start_thread("standin-device", work, idle);
}

/* For a faulted device, whose memory may be given back while a copy is still in memcpy(). */
void workers_await_copies(CUcontext context)
{
    while (context->copying)
        pthread_cond_wait(&body_ended, &lock);
}

/* So that a test can count threads. One that is stuck in a faulted device's kernel stays. */
void workers_stop(void)
{
    struct worker **link = &workers, *leaving = NULL, *worker;

    while ((worker = *link)) {
        if (worker->state == BUSY) {
            link = &worker->next;
            continue;
        }
        *link = worker->next;
        worker->next = leaving;
        leaving = worker;
        worker->state = LEAVING;
        pthread_cond_signal(&worker->wake);
    }
    pthread_mutex_unlock(&lock);
    while ((worker = leaving)) {
        leaving = worker->next;
        pthread_join(worker->thread, NULL);
        pthread_cond_destroy(&worker->wake);
        free(worker);
    }
    pthread_mutex_lock(&lock);
}
