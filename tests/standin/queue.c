/* Streams' queues: which operation may start next under each order, and the threads that sleep
 * until one has ended. Records and waits end here; workers.c runs the rest. */
#include <sched.h>
#include <stdlib.h>

#include "driver.h"
#include "support/random.h"

enum { LATE_NS = 2000000, JITTER_NS = 100000, JITTER_ONE_IN = 32 };

struct sleeper {
    struct sleeper *next;
    uint64_t seq;
    bool woken; /* a spinner reads it without the lock */
    bool failed;
    pthread_cond_t wake;
};

struct queue *all_queues, *busy_queues;

/* The generator's state is the seed option itself. */
uint64_t draw(uint64_t bound)
{
    return random_next(&options.seed) % bound;
}

struct queue *queue_new(CUcontext context, bool blocking)
{
    struct queue *queue = all_queues;

    while (queue && (queue->owned || queue->head || queue->sleepers))
        queue = queue->next;
    if (!queue) {
        queue = zeroed(sizeof *queue);
        queue->next = all_queues;
        all_queues = queue;
    }
    queue->context = context;
    queue->owned = true;
    queue->blocking = blocking;
    queue->hardware_queue = context->streams_made++;
    if (context->hardware_queues)
        queue->hardware_queue %= context->hardware_queues;
    for (size_t i = 0; i < LENGTH(queue->waited); i++)
        queue->waited[i].queue = NULL;
    return queue;
}

/* The extra bytes follow the uses. */
struct op *op_new(enum op_kind kind, size_t use_count, size_t extra)
{
    struct op *op = zeroed(sizeof *op + use_count * sizeof *op->uses + extra);

    op->kind = kind;
    op->uses = (struct use *)(op + 1);
    return op;
}

void op_free(struct op *op)
{
    if (op->kind == OP_GRAPH)
        graph_release(op->graph.source);
    free(op);
}

struct point queue_tail(struct queue *queue)
{
    return (struct point){queue, queue->issued};
}

bool point_passed(struct point point)
{
    return !point.queue || point.queue->ended >= point.seq;
}

static void wake_sleepers(struct queue *queue, bool all)
{
    struct sleeper **link = &queue->sleepers;

    while (*link) {
        struct sleeper *sleeper = *link;

        sleeper->failed |= queue->context->fault != CUDA_SUCCESS;
        if ((!all && sleeper->seq > queue->ended) || (sleeper->failed && !options.wake)) {
            link = &sleeper->next;
            continue;
        }
        *link = sleeper->next;
        __atomic_store_n(&sleeper->woken, true, __ATOMIC_RELAXED);
        pthread_cond_signal(&sleeper->wake);
    }
}

static void leave_busy(struct queue *queue)
{
    struct queue **link = &busy_queues;

    while (*link != queue)
        link = &(*link)->next_busy;
    *link = queue->next_busy;
}

static bool is_blocking_record(const struct op *op)
{
    return op->kind == OP_RECORD && op->record.blocking;
}

static void drop(struct queue *queue, struct op *op)
{
    queue->blocking_records -= is_blocking_record(op);
    counts[COUNT_queued]--;
    op_free(op);
}

void queue_pop(struct queue *queue)
{
    struct op *op = queue->head;

    queue->head = op->next;
    queue->ended = queue->head ? queue->head->seq - 1 : queue->issued;
    if (!queue->head)
        leave_busy(queue);
    drop(queue, op);
    wake_sleepers(queue, false);
}

static void move_bytes_anyway(const struct queue *queue)
{
    for (const struct op *op = queue->head; op; op = op->next)
        if (!op->running && op->kind <= OP_FLAG && op->kind != OP_KERNEL)
            copy_run(op);
}

/* All but what is running, which nothing can stop. */
void queues_drop(CUcontext context)
{
    for (struct queue *queue = all_queues; queue; queue = queue->next) {
        if (queue->context != context)
            continue;
        if (!options.fault_drops)
            move_bytes_anyway(queue);
        while (queue->head && !queue->head->running)
            queue_pop(queue);
        while (queue->head && queue->head->next) {
            struct op *op = queue->head->next;

            queue->head->next = op->next;
            drop(queue, op);
        }
        queue->tail = queue->head;
        wake_sleepers(queue, true);
    }
}

void device_fault(CUcontext context)
{
    CUresult code =
        process == PROCESS_EXITING ? CUDA_ERROR_DEINITIALIZED : (CUresult)options.fault_with;

    __atomic_store_n(&context->fault, code, __ATOMIC_RELAXED); /* kernels poll it */
    queues_drop(context);
    queues_advance();
}

static bool first_on_device(const struct queue *queue)
{
    for (const struct queue *other = busy_queues; other; other = other->next_busy)
        if (other->context == queue->context && other->head->ticket < queue->head->ticket)
            return false;
    return true;
}

/* A hardware queue starts operations in the order of their calls. One that runs is out of the
 * way, but one that waits, if only for its own stream, holds up every stream behind it. */
static bool first_in_hardware_queue(const struct queue *queue)
{
    for (const struct queue *other = busy_queues; other; other = other->next_busy) {
        const struct op *waiting = other->head->running ? other->head->next : other->head;

        if (other->context == queue->context && other->hardware_queue == queue->hardware_queue &&
            waiting && waiting->ticket < queue->head->ticket)
            return false;
    }
    return true;
}

/* Leaves aside whether it is due, and whether its engine is free. */
static bool is_ready(const struct queue *queue)
{
    struct op *op = queue->head;

    if (op->running || options.pause[op->kind == OP_GRAPH ? OP_KERNEL : op->kind])
        return false;
    if (op->kind == OP_WAIT && !point_passed(op->wait))
        return false;
    if (op->kind == OP_HOST && host_function_running)
        return false;
    if (queue->context->hardware_queues && !first_in_hardware_queue(queue)) {
        counts[COUNT_false_waits] += !op->held_up;
        op->held_up = true;
        return false;
    }
    return options.order != ORDER_FIFO || first_on_device(queue);
}

/* A copy engine knows no priority, and stays with a stream whose next copy is ready. */
static bool gets_engine(const struct queue *queue)
{
    enum op_kind kind = queue->head->kind;
    const struct engine *engine;

    if (!options.sticky_copies || kind > OP_DOWNLOAD)
        return true;
    engine = &queue->context->engines[kind];
    if (engine->running)
        return false;
    return !engine->last || engine->last == queue || engine->last->context != queue->context ||
           !engine->last->head || engine->last->head->kind != kind ||
           engine->last->head->due > queue->head->due || !is_ready(engine->last);
}

/* A queue whose first operation can start now: the oldest, or when late any. Otherwise NULL and
 * the time when one can, or 0. Ends the records and waits that it comes across. */
struct queue *queues_pick(uint64_t *next_due)
{
    struct queue *queue = busy_queues, *picked = NULL;
    uint64_t now = 0, seen = 0;

    *next_due = 0;
    while (queue) {
        const struct op *op = queue->head;

        if (op->due && !now)
            now = now_ns();
        if (!is_ready(queue) || !gets_engine(queue)) {
            queue = queue->next_busy;
        } else if (op->due > now) {
            *next_due = *next_due && *next_due < op->due ? *next_due : op->due;
            queue = queue->next_busy;
        } else if (op->kind < OP_RECORD) {
            if (options.order == ORDER_LATE ? !draw(++seen)
                                            : !picked || op->ticket < picked->head->ticket)
                picked = queue;
            queue = queue->next_busy;
        } else {
            if (op->kind == OP_RECORD)
                event_reached(op->record.event, op->record.generation);
            queue_pop(queue);
            queue = busy_queues;
            picked = NULL;
            seen = 0;
        }
    }
    return picked;
}

void queues_advance(void)
{
    uint64_t next_due;

    if (queues_pick(&next_due))
        workers_wake(0);
    else if (next_due)
        workers_wake(next_due);
}

/* Late work starts because somebody wants its result: only what the point is ordered after. */
static void hurry(struct point point)
{
    uint64_t now;

    if (options.order != ORDER_LATE)
        return;
    now = now_ns();
    order_reach(point);
    for (struct queue *queue = busy_queues; queue; queue = queue->next_busy)
        for (struct op *op = queue->head; op != queue->unreached; op = op->next)
            if (op->due > now + JITTER_NS)
                op->due = draw(JITTER_ONE_IN) ? 0 : now + draw(JITTER_NS);
    queues_advance();
}

static void note_seen(struct point point)
{
    if (point.queue && point.queue->seen < point.seq)
        point.queue->seen = point.seq;
}

CUresult point_query(struct point point, CUcontext context)
{
    if (context->fault || point_passed(point)) {
        note_seen(point);
        return context->fault;
    }
    hurry(point);
    return CUDA_ERROR_NOT_READY;
}

static CUresult sleep_on(struct point point, CUcontext context, bool spin)
{
    struct sleeper sleeper = {.seq = point.seq, .wake = PTHREAD_COND_INITIALIZER};

    if (context->fault || point_passed(point))
        return context->fault;
    sleeper.next = point.queue->sleepers;
    point.queue->sleepers = &sleeper;
    counts[COUNT_sleepers]++;
    hurry(point);
    if (spin) {
        bool yields = options.waiters_sleep;

        pthread_mutex_unlock(&lock);
        while (!__atomic_load_n(&sleeper.woken, __ATOMIC_RELAXED))
            if (yields)
                sched_yield();
        pthread_mutex_lock(&lock);
    }
    while (!sleeper.woken)
        pthread_cond_wait(&sleeper.wake, &lock);
    pthread_cond_destroy(&sleeper.wake);
    counts[COUNT_sleepers]--;
    // NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): its waker has unlinked it
    return sleeper.failed && !context->fault ? (CUresult)options.fault_with : context->fault;
}

CUresult point_await(struct point point, CUcontext context, bool spin)
{
    CUresult status = sleep_on(point, context, spin || !options.waiters_sleep);

    note_seen(point);
    return status;
}

void device_drain(CUcontext context)
{
    bool busy = false;

    for (const struct queue *queue = busy_queues; queue; queue = queue->next_busy)
        busy |= queue->context == context;
    counts[COUNT_device_waits] += busy;
    for (struct queue *queue = all_queues; queue; queue = queue->next)
        if (queue->context == context)
            sleep_on(queue_tail(queue), context, false);
}

static bool has_no_room(const struct queue *queue, const struct op *op)
{
    return queue->issued - queue->ended >= options.depth ||
           (is_blocking_record(op) && queue->blocking_records >= options.blocking_records);
}

/* Takes op, whatever the result. */
CUresult queue_push(struct queue *queue, struct op *op, struct point *out)
{
    static uint64_t tickets;
    CUcontext context = queue->context;
    CUresult status = context->fault;

    counts[COUNT_queue_full] += has_no_room(queue, op);
    while (!status && has_no_room(queue, op))
        status = sleep_on((struct point){queue, queue->ended + 1}, context, false);
    if (status) {
        op_free(op);
        return status;
    }
    order_check_races(queue, op);

    op->seq = ++queue->issued;
    op->ticket = ++tickets;
    op->pushed_ns = now_ns();
    op->due = options.order == ORDER_LATE ? op->pushed_ns + LATE_NS / 2 + draw(LATE_NS / 2) : 0;
    counts[COUNT_queued]++;
    queue->blocking_records += is_blocking_record(op);
    *out = queue_tail(queue);
    if (queue->head) {
        queue->tail = queue->tail->next = op;
    } else {
        queue->head = queue->tail = op;
        queue->next_busy = busy_queues;
        busy_queues = queue;
        queues_advance();
    }
    return options.order == ORDER_EAGER ? sleep_on(*out, context, false) : CUDA_SUCCESS;
}
