/* Hands a generated chain to the library, and records what its steps and callbacks see.
 * Offloads run on the library's threads; the rest runs on the loop. */
#include "world.h"

#include <evgpu/cuda_interop.h>

#include <inttypes.h>

static struct mix_job watched_job(struct step *step)
{
    struct mix_job job = step_job(step);

    for (uint32_t i = 0; i < step->uses && !step->use[i].hidden; i++)
        job.offset[i] = step->use[i].by_address ? step->use[i].offset : 0;
    if (step->watched) {
        job.witness = (uintptr_t)step->witness;
        job.clock = (uintptr_t)&step->entry->world->clock;
    }
    return job;
}

void run_mix(struct step *step, void *const *args)
{
    struct mix_job job = watched_job(step);
    mix_bytes buffer[MIX_BUFFERS] = {0};

    for (uint32_t i = 0; i < step->uses && !step->use[i].hidden; i++)
        buffer[i] = args[i];
    mix_run(&job, buffer[0], buffer[1], buffer[2], 0);
}

static int run_offload(void *const *args, void *arg)
{
    struct step *step = arg;

    if (step->kind == STEP_OFFLOAD)
        atomic_store_explicit(&step->entry->world->offloading, step->entry, memory_order_relaxed);
    run_mix(step, args);
    return function_result(step);
}

static int run_call(void *const *args, void *arg)
{
    struct step *step = arg;
    struct entry *entry = step->entry;

    enter_callback(entry->world, entry);
    REQUIRE(entry->world, entry, !entry->cancelled_at, "a call ran after the cancel");
    int status = run_offload(args, step);
    leave_callback(entry->world, step->nests);
    return status;
}

static void on_report(int status, void *arg)
{
    struct step *step = arg;
    struct world *world = step->entry->world;

    step->witness[0].start = enter_callback(world, step->entry);
    REQUIRE(world, step->entry, step->witness[0].runs++ == 0, "a report came twice");
    step->status = status;
    world->owed--;
    leave_callback(world, step->nests);
}

static void count_outcome(struct world *world, struct device *device, int status)
{
    device->succeeded += status == 0;
    device->failed += status == STEP_FAILURE || status == EVGPU_EDEPEND || status == EVGPU_EIO;
    world->tally->unreadable += status == EVGPU_EIO;
    device->cancelled += status == EVGPU_ECANCELED;
    device->timed_out += status == EVGPU_ETIMEDOUT;
    world->tally->succeeded += status == 0;
    world->tally->failed += status == STEP_FAILURE;
    world->tally->depended += status == EVGPU_EDEPEND;
    world->tally->cancelled += status == EVGPU_ECANCELED;
    world->tally->timed_out += status == EVGPU_ETIMEDOUT;
}

static void on_done(int status, void *arg)
{
    struct entry *entry = arg;
    struct chain *chain = &entry->chain;
    struct world *world = entry->world;

    enter_done(entry, status);
    world->open_chains--;
    count_open_runs(chain, -1);
    check_async_was_told(entry);
    check_sentence(entry);
    count_outcome(world, &world->device[chain->device], status);
    REQUIRE(world, entry,
            status != EVGPU_ELOST || world->config.devices > 1 || world->device[0].lost_notices,
            "it was lost before the notice came");
    REQUIRE(world, entry, !chain->measured || (chain->nanoseconds != UINT64_MAX) == (status == 0),
            "the time is to be set for done(0), and only then");
    if (chain->peeked && status == 0)
        entry->digest = digest((unsigned char *)evgpu_buf_data(chain->peeked) + chain->peek.offset,
                               chain->peek.size);
    if (chain->peeked && chain->peek.slot < MAX_SHARED)
        evgpu_buf_unref(chain->peeked);
    leave_callback(world, chain->nests);
}

static struct evgpu_arg as_arg(const struct use *use, struct evgpu_buf *const *buf)
{
    unsigned kind = (use->reads ? EVGPU_ARG_READ : 0) | (use->writes ? EVGPU_ARG_WRITE : 0) |
                    (use->hidden ? EVGPU_ARG_HIDDEN : 0);
    bool to_end = use->offset + use->size == evgpu_buf_size(buf[use->slot]) && use->size % 2;

    return EVGPU_RANGE(kind, buf[use->slot], use->offset, to_end ? EVGPU_TO_END : use->size);
}

static size_t as_args(const struct step *step, struct evgpu_buf *const *buf, struct evgpu_arg *args)
{
    size_t count = step->uses;

    for (uint32_t i = 0; i < step->uses; i++) {
        const struct use *use = &step->use[i];
        struct evgpu_arg declared = as_arg(use, buf), *place = &args[i];

        if (use->by_address) {
            declared.kind |= EVGPU_ARG_HIDDEN;
            args[i] = EVGPU_ADDRESS(buf[use->slot]);
            place = &args[count++];
        }
        *place = declared;
        if (!use->group)
            continue;
        *place = EVGPU_RANGE(EVGPU_ARG_HIDDEN | EVGPU_ARG_READ,
                             step->entry->world->group[use->slot][use->group - 1], 0, EVGPU_TO_END);
        declared.kind &= ~(uint32_t)EVGPU_ARG_READ;
        if (use->writes)
            args[count++] = declared;
    }
    return count;
}

/* None of them changes what a launch does. */
static void add_options(struct evgpu_grid *grid, const struct device *device, uint32_t salt)
{
    if (!device->has_launch_options)
        return;
    grid->flags = salt % 8 ? salt % 2 * EVGPU_LAUNCH_EARLY : EVGPU_LAUNCH_COOPERATIVE;
    if (salt / 8 % 3 == 0)
        grid->cluster[0] = grid->blocks[0];
}

static void add_launch(struct evgpu_chain *chain, struct device *device, struct step *step,
                       struct evgpu_arg *args, size_t count)
{
    struct evgpu_grid grid = {.blocks = {step->blocks}, .threads = {1}};
    uint32_t passed = step->uses - (step->uses && step->use[step->uses - 1].hidden);
    const char name[] = {'m', 'i', 'x', (char)('0' + passed), '\0'};

    add_options(&grid, device, step->salt);
    /* All runs of a graph would share the witnesses. */
    step->watched = device->watchable && step->blocks && step->entry->kind != ENTRY_GRAPH;
    struct mix_job job = watched_job(step);
    args[count] = EVGPU_VALUE(job);
    evgpu_launch(chain, evgpu_module_kernel(device->module, name), &grid, args, count + 1);
}

static void add_copy(struct evgpu_chain *chain, const struct step *step, struct evgpu_buf *to,
                     struct evgpu_buf *from)
{
    struct evgpu_span spans[MAX_SPANS] = {{0}};
    uint32_t count = step_spans(step, spans);

    if (step->kind == STEP_LIST)
        evgpu_copy_list(chain, to, from, spans, count);
    else if (step->kind == STEP_ROWS)
        evgpu_copy_2d(chain, to, step->pitch[0], from, step->pitch[1], spans, count);
    else if (spans->size == evgpu_buf_size(to) && spans->size == evgpu_buf_size(from))
        evgpu_copy(chain, to, from);
    else
        evgpu_copy_range(chain, to, spans->dst_offset, from, spans->src_offset, spans->size);
}

static void add_stream(struct evgpu_chain *chain, struct world *world, struct device *device,
                       uint32_t salt)
{
    uint32_t index = salt / 8 % (world->config.streams + 1);
    unsigned kinds = (1 + salt % 7) * EVGPU_STEP_UPLOAD;

    evgpu_chain_set_stream(chain, kinds,
                           index < world->config.streams ? device->stream[index] : NULL);
}

static void add_step(struct evgpu_chain *chain, struct step *step, struct evgpu_buf *const *buf)
{
    struct world *world = step->entry->world;
    struct device *device = &world->device[step->entry->chain.device];
    const struct use *use = step->use;
    struct evgpu_arg args[3 * MAX_USES + 1];
    size_t count = as_args(step, buf, args);

    step->watched =
        step->kind >= STEP_CALL && step->kind <= STEP_ENQUEUE && step->entry->kind != ENTRY_GRAPH;
    switch (step->kind) {
    case STEP_COPY:
    case STEP_ROWS:
    case STEP_LIST:
        add_copy(chain, step, buf[use[0].slot], buf[use[1].slot]);
        break;
    case STEP_FILL:
        evgpu_fill(chain, buf[use->slot], use->offset, use->size, (uint8_t)step->salt);
        break;
    case STEP_LAUNCH:
        add_launch(chain, device, step, args, count);
        break;
    case STEP_CALL:
        evgpu_call(chain, args, count, run_call, step);
        break;
    case STEP_OFFLOAD:
        evgpu_offload(chain, args, count, run_offload, step);
        break;
    case STEP_ASYNC:
        add_async(chain, step, args, count);
        break;
    case STEP_GRAPH:
        evgpu_launch_graph(chain, step->graph->graph, args, count);
        break;
    case STEP_ENQUEUE:
        add_enqueue(chain, step, args, count);
        break;
    case STEP_FOREIGN:
        if (device->event && step->salt % 2)
            evgpu_cuda_wait_event(chain, device->event);
        else
            evgpu_cuda_wait_stream(chain, NULL);
        break;
    case STEP_DISCARD:
        if (use->size < evgpu_buf_size(buf[use->slot]))
            evgpu_discard_range(chain, buf[use->slot], use->offset, use->size);
        else
            evgpu_discard(chain, buf[use->slot]);
        break;
    case STEP_NOTIFY:
        evgpu_notify(chain, on_report, step);
        break;
    case STEP_RELEASE:
        evgpu_on_release(chain, on_report, step);
        break;
    default:
        add_stream(chain, world, device, step->salt);
    }
}

static void add_mistake(struct world *world, struct evgpu_chain *chain, bool recording)
{
    struct evgpu_buf *frozen = NULL;

    for (uint32_t slot = 0; slot < MAX_SHARED; slot++)
        frozen = world->shape[slot].frozen ? world->buf[slot] : frozen;
    if (recording)
        evgpu_offload(chain, NULL, 0, run_offload, NULL);
    else if (frozen)
        evgpu_fill(chain, frozen, 0, evgpu_buf_size(frozen), 0);
    else
        evgpu_fill(chain, world->buf[0], evgpu_buf_size(world->buf[0]), 1, 0);
}

/* Fills buf with the buffer of each slot. */
static struct evgpu_chain *build(struct entry *entry, struct evgpu_buf **buf)
{
    struct world *world = entry->world;
    struct chain *plan = &entry->chain;
    struct evgpu_chain *chain = evgpu_chain_new(world->device[plan->device].dev);

    for (uint32_t slot = 0; slot < MAX_SHARED; slot++)
        buf[slot] = world->buf[slot];
    for (uint32_t i = 0; i < plan->scratches; i++) {
        const struct shape *shape = &plan->scratch[i];
        buf[MAX_SHARED + i] = evgpu_scratch(chain, pool_flags(shape), shape->size);
        if (world->config.labels)
            evgpu_buf_set_label(buf[MAX_SHARED + i], LABEL);
    }
    if (plan->flags)
        evgpu_chain_set_flags(chain, plan->flags);
    if (plan->priority)
        evgpu_chain_set_priority(chain, plan->priority);
    if (plan->measured) {
        plan->nanoseconds = UINT64_MAX;
        evgpu_chain_set_label(chain, "measured");
        evgpu_chain_measure(chain, &plan->nanoseconds);
    }
    for (struct step *step = plan->step; step < plan->step + plan->count; step++) {
        step->entry = entry;
        add_step(chain, step, buf);
    }
    if (plan->fate == FATE_MALFORMED)
        add_mistake(world, chain, entry->kind == ENTRY_GRAPH);
    return chain;
}

static bool writes_lent(const struct world *world, const struct chain *plan)
{
    struct footprint footprint = chain_footprint(plan);

    return (footprint.writes | footprint.discards) & lent_parts(world);
}

static void check_verdict(struct entry *entry, evgpu_id id)
{
    struct world *world = entry->world;
    const struct chain *plan = &entry->chain;
    bool malformed = plan->fate == FATE_MALFORMED;
    bool lent = writes_lent(world, plan);

    if (id > 0)
        REQUIRE(world, entry, !malformed && !lent, "it should have been refused");
    else if (!(id == EVGPU_EAGAIN && crowded(world, plan->device)) &&
             !(id == EVGPU_EINVAL && malformed) && !(id == EVGPU_EBUSY && lent))
        succeeded(world, (int)id, "evgpu_submit()");
}

static void note_shapes(struct world *world, const struct step *step)
{
    bool has_work = step->footprint.writes && (step->rows || !step->pitch[0]);

    for (const struct use *use = step->use; use < step->use + step->uses; use++) {
        if (use->slot >= MAX_SHARED)
            continue;
        struct shape *shape = &world->shape[use->slot];
        shape->blank = step->kind == STEP_DISCARD;
        shape->written =
            !shape->blank && (shape->written || (has_work && use->writes && use->size));
    }
}

static void note_accepted(struct entry *entry, struct evgpu_buf *const *buf)
{
    struct world *world = entry->world;
    struct chain *plan = &entry->chain;

    world->tally->chains++;
    world->device[plan->device].submitted++;
    world->open_chains += !plan->silent;
    if (plan->peek.reads)
        plan->peeked = buf[plan->peek.slot];
    if (plan->peeked && plan->peek.slot < MAX_SHARED) {
        evgpu_buf_ref(plan->peeked);
        plan->peeked_store = world->shape[plan->peek.slot].store;
    }
    for (const struct step *step = plan->step; step < plan->step + plan->count; step++) {
        world->tally->steps[step->kind]++;
        for (const struct use *use = step->use; use < step->use + step->uses; use++)
            world->tally->group_reads += use->group > 0;
        world->owed += step->kind == STEP_NOTIFY || step->kind == STEP_RELEASE;
        note_shapes(world, step);
        for (uint32_t i = 0; step->graph && i < step->graph->chain.count; i++)
            note_shapes(world, &step->graph->chain.step[i]);
    }
    if (plan->adopt != NONE) {
        drop_buffer(world, plan->adopt);
        world->buf[plan->adopt] = evgpu_buf_ref(buf[MAX_SHARED]);
        world->shape[plan->adopt] = plan->scratch[0];
    }
}

void submit_chain(struct entry *entry)
{
    struct world *world = entry->world;
    struct evgpu_buf *buf[MAX_SLOTS] = {0};
    /* A step reads the parts that a group has at the submit, and not when the step is added. */
    bool hides_members = !world->episode->faulty && world->entries % 8 == 0;
    evgpu_id id = EVGPU_ECANCELED;

    if (hides_members)
        show_members(world, false);
    struct evgpu_chain *chain = build(entry, buf);

    if (hides_members)
        show_members(world, true);
    count_open_runs(&entry->chain, 1);
    if (entry->chain.fate == FATE_ABANDON) {
        evgpu_chain_free(chain);
    } else {
        id = evgpu_submit(chain, entry->chain.silent ? NULL : on_done, entry);
        check_verdict(entry, id);
    }
    if (accept_id(entry, id)) {
        note_accepted(entry, buf);
    } else {
        count_open_runs(&entry->chain, -1);
        world->tally->refused++;
    }
}

/* ---- Graphs ---- */

static bool uses_slot(const struct entry *graph, int slot)
{
    const struct chain *plan = &graph->chain;

    for (const struct step *step = plan->step; step < plan->step + plan->count; step++)
        for (const struct use *use = step->use; use < step->use + step->uses; use++)
            if ((int)use->slot == slot)
                return true;
    return slot == NONE;
}

bool graphs_use(const struct world *world, uint32_t slot, bool writing)
{
    for (struct entry *const *at = world->graph; at < world->graph + MAX_GRAPHS; at++)
        if (*at && uses_slot(*at, (int)slot) &&
            (!writing || chain_footprint(&(*at)->chain).writes & slot_parts(slot)))
            return true;
    return false;
}

void free_graphs(struct world *world, int slot)
{
    for (struct entry **at = world->graph; at < world->graph + MAX_GRAPHS; at++)
        if (*at && uses_slot(*at, slot)) {
            evgpu_graph_free((*at)->graph);
            *at = NULL;
        }
}

/* The old one goes while its runs may still be waiting. */
void record_graph(struct world *world, struct rng *rng)
{
    struct entry **place = &world->graph[below(rng, MAX_GRAPHS)];
    struct entry *entry = add_entry(world, ENTRY_GRAPH);
    struct evgpu_buf *buf[MAX_SLOTS] = {0};

    evgpu_graph_free(*place ? (*place)->graph : NULL);
    *place = NULL;
    generate_recording(rng, &world->config, world->shape, &entry->chain);
    entry->status = evgpu_graph_new(build(entry, buf), &entry->graph);
    check_verdict(entry, entry->status ? entry->status : 1);
    if (entry->status == 0)
        *place = entry;
}
