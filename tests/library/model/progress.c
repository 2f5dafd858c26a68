/* That work moves. In these random programs every launch, offload and async step lasts until the
 * test ends it, so the test knows which steps are ready. After each move the library has to reach
 * a state in which none of those waits while a stream or a worker that could take it is idle. */
#include <stdlib.h>

#include "support/harness.h"

enum { STEPS = 64, BUFFERS = 2, NO_BUFFER = -1, LONGEST_CHAIN = 4 };
/* A herd is a writer, and readers that it wakes together, on a buffer of their own. */
enum { HERDS = 2, HERD_READERS = 5 };
/* The first two may go on their kernel's stream, and on the CPU all may. Workers stage the last. */
enum { QUICK_COPY = 4 << 10, SHORT_COPY = 32 << 10, LONG_COPY = 128 << 10 };

enum { PATIENCE_US = 20000000, TURNS_TO_REST = 2 };

enum kind { LAUNCH, OFFLOAD, ASYNC, CALL, COPY };

struct chain {
    struct outcome *done;
    int priority;
    int ceiling;    /* the most that those which wait for it can have lent it */
    uint64_t steps; /* a set of the scene's, by index */
    bool shares, copies, cancelled;
};

struct step {
    enum kind kind;
    struct chain *chain;
    int buffer;
    bool writes;
    uint64_t follows;
    struct gate *gate;
    struct evgpu_completion *completion;
    bool released; /* the test has ended it */
    bool seen;     /* it had started when the last move had settled */
    bool promised; /* a stream was idle when it was submitted */
    bool late;     /* a stream may by then have had an older step, which had yet to start */
};

/* A chain lends its priority to those that it waits for, and that cannot be seen from outside.
 * So only some scenes know how many streams a launch may take. */
enum mix { SHARING, URGENCY, BOTH };

static struct scene {
    uint64_t seed, dice;
    enum mix mix;
    uint32_t streams, depth, workers;
    struct evgpu_buf *buffer[BUFFERS + HERDS];
    struct chain chain[STEPS];
    struct step step[STEPS];
    uint32_t chains, steps;
    /* At the last release: that step, and those that the library had certainly retired. */
    const struct step *released;
    uint64_t retired;
    bool at_rest;
} scene;

static uint32_t below(uint32_t bound)
{
    return (uint32_t)(random_next(&scene.dice) >> 33) % bound;
}

static uint64_t bit(const struct step *step)
{
    return (uint64_t)1 << (step - scene.step);
}

static bool has_started(const struct step *step)
{
    return gate_entered(step->gate) > 0;
}

static bool is_gated(const struct step *step)
{
    return step->kind < CALL && !step->chain->cancelled;
}

static bool is_urgent(const struct step *step)
{
    return scene.mix == URGENCY && step->chain->priority > 0;
}

/* ---- What has to hold ---- */

struct load {
    uint32_t running, ready;
    uint32_t blocking; /* launches that are not ready, and may be first on a stream of their own */
};

struct census {
    uint64_t ended;
    uint64_t
        certain; /* of those, the ones that neither are nor follow a copy that may be waiting */
    struct load launches[2], offloads, asyncs; /* the second are urgent */
    const struct step *idler;                  /* one that is ready and needs nothing more */
};

static struct census take_census(void)
{
    struct census census = {0};
    uint64_t copies = 0;

    for (const struct step *step = scene.step; step < scene.step + scene.steps; step++) {
        uint64_t awaited = step->follows & ~census.ended;
        bool started = has_started(step);
        struct load *load = step->kind == LAUNCH    ? &census.launches[is_urgent(step)]
                            : step->kind == OFFLOAD ? &census.offloads
                                                    : &census.asyncs;

        cr_assert(!awaited || !started, "seed %d: step %d started too soon", (int)scene.seed,
                  (int)(step - scene.step));
        copies |= step->kind == COPY ? bit(step) : 0;
        if (!awaited && !started && !step->chain->cancelled &&
            (step->kind == ASYNC || step->kind == CALL || step->promised))
            census.idler = step;
        if (awaited)
            load->blocking += (awaited & (~step->chain->steps | copies)) != 0;
        else if (step->released || !is_gated(step))
            census.ended |= bit(step);
        else if (started)
            load->running++;
        else
            load->ready++;
        if (step->chain->done->calls ||
            (census.ended & bit(step) && step->kind != COPY && !(step->follows & ~census.certain)))
            census.certain |= bit(step);
    }
    return census;
}

/* Steps that a stream has and does not run, or more: the statistics do not tell kinds apart. */
static uint32_t count_queued(const struct census *census)
{
    uint32_t running =
        census->launches[0].running + census->launches[1].running + census->offloads.running;
    uint64_t handed = stats().steps_running;

    return handed > running ? (uint32_t)(handed - running) : 0;
}

static bool leaves_stream_idle(const struct census *census, bool urgent)
{
    const struct load *load = &census->launches[urgent];
    uint32_t queued = count_queued(census);
    uint32_t blocked = load->blocking < queued ? load->blocking : queued;

    /* An urgent launch may have taken an ordinary stream that was idle. */
    uint32_t taken = load->running + (urgent ? 0 : census->launches[true].running) + blocked;

    if (load->ready <= (scene.depth > 1 ? queued : 0)) /* a stream cannot give a step back */
        return load->ready && !taken;
    return taken < (urgent || scene.mix == BOTH ? 1 : scene.streams);
}

/* NULL, or what should move and has not yet. */
static const char *find_stall(void)
{
    struct census census = take_census();

    if (census.idler)
        return census.idler->kind == LAUNCH ? "a launch has not gone to the idle stream"
                                            : "a call is ready, and has not been made";
    if (census.offloads.ready && census.offloads.running < scene.workers)
        return "an offload is ready, and a worker is idle";
    if (leaves_stream_idle(&census, false) || leaves_stream_idle(&census, true))
        return "a launch is ready, and a stream is idle";
    for (const struct chain *chain = scene.chain; chain < scene.chain + scene.chains; chain++)
        if (!(chain->steps & ~census.ended) && !chain->done->calls)
            return "a chain could end, and has not";
    return NULL;
}

static void print_scene(void)
{
    static const char *const kinds[] = {"launch", "offload", "async", "call", "copy"};

    fprintf(stderr, "seed %d: %u streams of depth %u, %u workers, %d steps handed over\n",
            (int)scene.seed, scene.streams, scene.depth, scene.workers, (int)stats().steps_running);
    for (const struct step *step = scene.step; step < scene.step + scene.steps; step++)
        if (!step->chain->done->calls)
            fprintf(stderr, "%td: chain %td, priority %d: %s that %s buffer %d%s%s\n",
                    step - scene.step, step->chain - scene.chain, step->chain->priority,
                    kinds[step->kind], step->writes ? "writes" : "reads", step->buffer,
                    has_started(step) ? ", started" : "", step->released ? ", released" : "");
}

static void await_progress(void)
{
    uint64_t began = now_us();

    for (const char *stall; (stall = find_stall()); turn())
        if (now_us() - began > PATIENCE_US) {
            print_scene();
            cr_assert_fail("%s", stall);
        }
}

/* Whether it was certainly in line when the other took its place: from before this move, or because
 * the move has woken it. A worker takes its next job before the loop wakes anybody. */
static bool was_in_line(const struct step *step, const struct step *by)
{
    uint64_t awaited = step->follows & ~scene.retired, released = bit(scene.released);

    if (!step->follows)
        return !(by->kind == LAUNCH && by < step && step->late);
    if (!scene.at_rest || awaited & ~released)
        return false;
    return !awaited || step->kind != OFFLOAD || scene.released->kind != OFFLOAD ||
           by->follows & released;
}

static bool was_overtaken(const struct step *step, const struct step *by)
{
    const struct chain *own = step->chain, *other = by->chain;
    bool outranks = own->priority != other->ceiling ? own->priority > other->ceiling : own < other;

    if (step->kind != by->kind || has_started(step) || own->cancelled || !outranks ||
        !was_in_line(step, by))
        return false;
    return by->kind == OFFLOAD || (by->kind == LAUNCH && scene.depth == 1 && !other->copies &&
                                   scene.mix != BOTH && is_urgent(step) == is_urgent(by));
}

/* It may have a place of its own, whose thread has yet to run it. */
static bool starts_anyway(const struct step *step)
{
    for (uint64_t began = now_us(); !has_started(step) && now_us() - began < PATIENCE_US;)
        turn();
    return has_started(step);
}

static void check_turns(bool one_place_came_free)
{
    for (struct step *step = scene.step; step < scene.step + scene.steps; step++) {
        if (step->seen || !has_started(step))
            continue;
        step->seen = true;
        for (struct step *other = scene.step; other < scene.step + scene.steps; other++)
            if (one_place_came_free && is_gated(step) && was_overtaken(other, step) &&
                !starts_anyway(other)) {
                print_scene();
                cr_assert_fail("step %td went before %td", step - scene.step, other - scene.step);
            }
    }
}

/* ---- Moves ---- */

static void release(struct step *step)
{
    step->released = true;
    gate_open(step->gate);
    if (step->completion)
        evgpu_complete(step->completion, 0);
    step->completion = NULL;
}

static void start_async(struct evgpu_completion *completion, void *const *args, void *arg)
{
    struct step *step = arg;

    (void)args;
    step->gate->entered++;
    step->completion = completion;
}

static void stop_async(int status, void *step)
{
    (void)status;
    release(step);
}

static void add_copy(struct evgpu_chain *chain, const struct step *step)
{
    static const size_t sizes[] = {LONG_COPY, SHORT_COPY, QUICK_COPY};
    size_t size = sizes[below(COUNT(sizes))];
    struct evgpu_buf *host = below(2) ? evgpu_scratch(chain, EVGPU_BUF_HOST, size)
                                      : wrap(EVGPU_BUF_HOST, memory_new(size), size, NULL);
    struct evgpu_buf *device = step->buffer == NO_BUFFER
                                   ? evgpu_scratch(chain, EVGPU_BUF_DEVICE, size)
                                   : scene.buffer[step->buffer];

    evgpu_copy_range(chain, step->writes ? device : host, 0, step->writes ? host : device, 0, size);
}

static void add_step(struct evgpu_chain *chain, struct step *step)
{
    size_t count = step->buffer != NO_BUFFER;
    struct evgpu_arg arg =
        EVGPU_RANGE(EVGPU_ARG_HIDDEN | (step->writes ? EVGPU_ARG_WRITE : EVGPU_ARG_READ),
                    count ? scene.buffer[step->buffer] : NULL, 0, EVGPU_TO_END);

    if (step->kind == LAUNCH)
        test_launch_gate(chain, module(), step->gate, &arg, count);
    else if (step->kind == OFFLOAD)
        evgpu_offload(chain, &arg, count, gate_step, step->gate);
    else if (step->kind == ASYNC)
        evgpu_call_async(chain, &arg, count, start_async, stop_async, step);
    else if (step->kind == CALL)
        evgpu_call(chain, &arg, count, gate_step, step->gate);
    else
        add_copy(chain, step);
}

/* An upload that goes with the launch after it is no obstacle to that one, but may end as late. So
 * one that other chains can wait for gets a notice, which keeps it on a stream of its own. */
static void settle_uploads(struct evgpu_chain *chain, const struct step *launch)
{
    for (const struct step *step = launch - 1;
         step >= scene.step && step->chain == launch->chain && step->kind == COPY; step--)
        if (step->buffer != NO_BUFFER) {
            evgpu_notify(chain, record, outcome_once());
            return;
        }
}

/* role is NULL, or gives its kind and its use. */
static struct step *draft_step(struct chain *chain, bool shares, const struct step *role)
{
    static const enum kind kinds[] = {LAUNCH,  LAUNCH, LAUNCH, LAUNCH, OFFLOAD,
                                      OFFLOAD, ASYNC,  CALL,   COPY,   COPY};
    static struct gate gates[STEPS];
    struct step *step = &scene.step[scene.steps];

    *step = (struct step){kinds[below(COUNT(kinds))], chain, NO_BUFFER, below(3) == 0,
                          .follows = chain->steps};
    /* An urgent chain's copies take turns with its kernels. */
    if (step->kind == COPY && (scene.mix == BOTH || chain->priority > 0))
        step->kind = LAUNCH;
    /* OpenCL's device memory has no address for a host step. */
    if (shares && below(2) && (!target_is_opencl() || step->kind == LAUNCH || step->kind == COPY))
        step->buffer = (int)below(BUFFERS);
    if (role)
        *step = (struct step){role->kind, chain, role->buffer, .writes = role->writes};
    for (const struct step *earlier = scene.step; earlier < step; earlier++)
        if (step->buffer != NO_BUFFER && earlier->buffer == step->buffer &&
            (step->writes || earlier->writes))
            step->follows |= bit(earlier);
    step->gate = &gates[scene.steps++];
    *step->gate = (struct gate){.open = step->kind == CALL};
    chain->steps |= bit(step);
    chain->shares |= step->buffer != NO_BUFFER;
    chain->copies |= step->kind == COPY;
    return step;
}

/* The newest chain may lend to those that it follows, and they pass that on. */
static void raise_ceilings(struct chain *lender)
{
    uint64_t reached = lender->steps;

    for (struct chain *chain = lender; chain >= scene.chain; chain--) {
        if (!(chain->steps & reached))
            continue;
        if (chain == lender || chain->ceiling < lender->priority)
            chain->ceiling = lender->priority;
        for (uint64_t steps = chain->steps; steps; steps &= steps - 1)
            reached |= scene.step[__builtin_ctzll(steps)].follows;
    }
}

static void submit_chain(const struct step *role)
{
    static const int priorities[] = {0, 0, 0, -1, -100, 1, 1, 100};
    struct census census = take_census();
    bool stream_is_idle = !count_queued(&census) && !census.launches[0].ready &&
                          census.launches[0].running + census.launches[1].running < scene.streams &&
                          scene.mix != BOTH;
    struct chain *plan = &scene.chain[scene.chains++];
    struct evgpu_chain *chain = chain_new();
    struct step *first = &scene.step[scene.steps];
    bool shares = scene.mix != URGENCY && below(3);

    plan->priority = priorities[below(scene.mix == SHARING ? 5 : COUNT(priorities))];
    evgpu_chain_set_priority(chain, plan->priority);
    for (uint32_t n = role || below(2) ? 1 : 1 + below(LONGEST_CHAIN); n > 0; n--) {
        struct step *step = draft_step(plan, shares, role);

        if (step->kind == LAUNCH)
            settle_uploads(chain, step);
        add_step(chain, step);
    }
    first->promised = stream_is_idle && first->kind == LAUNCH && !first->follows &&
                      !census.launches[0].blocking && !is_urgent(first);
    first->late = count_queued(&census) > census.asyncs.running;
    raise_ceilings(plan);
    plan->done = submit(chain);
}

static void submit_herd(int buffer)
{
    static const enum kind writers[] = {ASYNC, ASYNC, OFFLOAD, LAUNCH};
    bool launches = target_is_opencl() || (scene.depth == 1 && scene.mix == SHARING && below(3));
    struct step role = {target_is_opencl() ? LAUNCH : writers[below(COUNT(writers))],
                        .buffer = buffer, .writes = true};

    for (int i = 0; i <= HERD_READERS; i++) {
        submit_chain(&role);
        await_progress();
        check_turns(false);
        role = (struct step){launches ? LAUNCH : OFFLOAD, .buffer = buffer};
    }
}

/* Only one whose skipped steps nobody else would have to wait for. */
static void cancel_chain(struct chain *chain)
{
    if (chain->shares || chain->copies || chain->cancelled || chain->done->calls)
        return;
    cancel(chain->done);
    chain->cancelled = true;
    for (struct step *step = scene.step; step < scene.step + scene.steps; step++)
        if (step->chain == chain)
            release(step);
}

/* At rest, the library has heard of every end, and has handed over only what is running. */
static void note_release(const struct step *step)
{
    scene.released = step;
    scene.at_rest = false;
    for (int i = 0; i < TURNS_TO_REST && !scene.at_rest; i++) {
        if (i)
            turn();

        struct census census = take_census();

        scene.retired = census.certain;
        scene.at_rest =
            count_queued(&census) == census.asyncs.running && !readable(evgpu_fd(gpu), 0);
    }
    check_turns(false);
}

/* False if nothing runs. */
static bool release_one(void)
{
    for (uint32_t i = 0, from = below(STEPS); i < scene.steps; i++) {
        struct step *step = &scene.step[(from + i) % scene.steps];

        if (is_gated(step) && step->seen && !step->released) {
            note_release(step);
            release(step);
            return true;
        }
    }
    return false;
}

static void open_scene(uint64_t seed)
{
    scene = (struct scene){.seed = seed, .dice = seed << 32};
    scene.mix = below(2) ? SHARING : below(3) ? URGENCY : BOTH;
    /* A third would share one of CUDA's hardware queues. */
    scene.streams = 1 + below(target_is_cuda() ? 2 : 3);
    scene.depth = below(2) ? 1 : below(2) ? 3 : 64;
    scene.workers = 1 + below(3);
    fixture_open(OPTS(.worker_threads = scene.workers, .wait = below(2) ? EVGPU_WAIT_SLEEP : 0),
                 DEVICE_OPTS(.compute_streams = scene.streams, .stream_depth = scene.depth,
                             .device_reserve = STEPS * LONG_COPY,
                             .host_reserve = STEPS * LONG_COPY));
    for (int i = 0; i < BUFFERS + HERDS; i++)
        scene.buffer[i] = device_words(LONG_COPY, 0);
    /* A driver may wait for running kernels before it loads a module or pins staging memory. */
    struct evgpu_buf *pageable = wrap(EVGPU_BUF_HOST, memory_new(LONG_COPY), LONG_COPY, NULL);
    struct evgpu_chain *chain = step_copy(chain_new(), pageable, scene.buffer[0]);
    struct gate *gate = gate_new();
    struct outcome *done = submit(step_gate(step_copy(chain, scene.buffer[0], pageable), gate));

    /* Not before, or the kernel would be taken for a quick one, which copies may queue behind. */
    reach(gate);
    gate_open(gate);
    succeeds(done);
}

static void play_scene(uint64_t seed)
{
    open_scene(seed);
    for (uint32_t eagerness = 1 + below(3), herds = 0; scene.steps + LONGEST_CHAIN <= STEPS;) {
        if (scene.mix != URGENCY && herds < HERDS && scene.steps >= herds * STEPS / HERDS)
            submit_herd(BUFFERS + (int)herds++);

        bool released = !below(1 + eagerness) && release_one();

        if (!released && scene.chains && !below(8))
            cancel_chain(&scene.chain[below(scene.chains)]);
        else if (!released)
            submit_chain(NULL);
        await_progress();
        check_turns(released);
    }
    for (uint64_t began = now_us(); evgpu_pending(gpu);) {
        bool released = release_one();

        if (!released)
            turn();
        await_progress();
        check_turns(released);
        hang_guard(began, "the end of the scene", __FILE__, __LINE__);
    }
    for (const struct chain *chain = scene.chain; chain < scene.chain + scene.chains; chain++)
        ends_with(chain->done, chain->cancelled ? EVGPU_ECANCELED : 0);
    fixture_close();
}

TEST_BARE(progress, no_ready_step_waits_for_an_idle_stream_or_worker_or_loses_its_turn)
{
    const char *text = getenv("EVGPU_TORTURE_SEED");
    uint64_t first = text ? strtoull(text, NULL, 10) : 1;

    for (uint64_t seed = first;
         seed < first + (target_is_opencl() ? rounds(6, 100) : rounds(24, 600)); seed++)
        play_scene(seed);
}
