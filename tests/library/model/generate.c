/* Turns a seed into chains. Nothing here calls the library. */
#include "program.h"

#include <assert.h>
#include <stddef.h>
#include <string.h>

enum { MAX_MIXED = 4096 }; /* bytes; mixing is slow, so big buffers are left to the copies */

/* A chain in the making. */
struct draft {
    struct rng *rng;
    const struct config *config;
    struct chain *chain;
    struct shape shape[MAX_SLOTS];
    struct entry *const *graphs; /* NULL if it is to be recorded as one itself */
};

typedef bool (*filter)(const struct draft *draft, const struct shape *shape);

static enum backend backend_of(const struct draft *draft)
{
    return draft->config->backend[draft->chain->device];
}

static bool for_kernel(const struct draft *draft, const struct shape *shape)
{
    bool in_place = (shape->memory == MEMORY_HOST || shape->memory == MEMORY_PINNED) &&
                    draft->config->in_place && backend_of(draft) != BACKEND_OPENCL;

    return (on_device(shape) || in_place) && shape->device == draft->chain->device;
}

/* The driver fills only device memory. */
static bool for_enqueue(const struct draft *draft, const struct shape *shape)
{
    return for_kernel(draft, shape) && writable(shape) &&
           (on_device(shape) || backend_of(draft) == BACKEND_CPU);
}

static bool for_source(const struct draft *draft, const struct shape *shape)
{
    return draft->graphs ? shape->memory != MEMORY_NONE
                         : on_device(shape) && for_kernel(draft, shape);
}

static bool for_target(const struct draft *draft, const struct shape *shape)
{
    return for_source(draft, shape) && writable(shape);
}

static bool for_filling(const struct draft *draft, const struct shape *shape)
{
    return for_target(draft, shape) && !in_file(shape);
}

static bool for_host(const struct draft *draft, const struct shape *shape)
{
    (void)draft;
    return addressable(shape);
}

static bool for_hiding(const struct draft *draft, const struct shape *shape)
{
    return addressable(shape) || in_file(shape) ||
           (on_device(shape) && draft->config->backend[shape->device] != BACKEND_OPENCL);
}

/* Takes a range of a buffer that passes the filter; the whole of it, more often than not. */
static bool pick_use(struct draft *draft, filter fits, struct use *use)
{
    uint32_t slots[MAX_SLOTS];
    uint32_t count = 0;

    for (uint32_t slot = 0; slot < MAX_SLOTS; slot++)
        if (fits(draft, &draft->shape[slot]))
            slots[count++] = slot;
    if (count == 0)
        return false;
    *use = (struct use){.slot = slots[below(draft->rng, count)]};
    const struct shape *shape = &draft->shape[use->slot];
    uint32_t size = use->size = shape->size;
    if (shape->part_size && one_in(draft->rng, 2)) {
        use->offset = below(draft->rng, size) / shape->part_size * shape->part_size;
        use->size = smaller(size - use->offset, shape->part_size * PICK(draft->rng, 1, 1, 2));
    } else if (one_in(draft->rng, shape->part_size ? 2 : 4)) {
        use->offset = below(draft->rng, size + 1);
        if (fits == for_kernel && !shape->part_size)
            use->offset -= use->offset % RANGE_ALIGNMENT;
        use->size = below(draft->rng, size - use->offset + 1);
    }
    return true;
}

static bool draft_fill(struct draft *draft, struct step *step, filter fits)
{
    if (!pick_use(draft, fits, &step->use[0]))
        return false;
    step->use[0].writes = true;
    step->uses = 1;
    return true;
}

/* Cuts the two ranges into rows. Those of the source may overlap, and the others may touch. */
static void draft_rows(struct draft *draft, struct step *step)
{
    struct rng *rng = draft->rng;
    struct use *use = step->use;
    bool parted = draft->shape[use[0].slot].part_size || draft->shape[use[1].slot].part_size;

    step->kind = PICK(rng, STEP_ROWS, STEP_LIST);
    step->rows = smaller(use->size, PICK(rng, 1, 2, 2, 3, 5, 16, MAX_SPANS));
    step->pitch[0] = use->size / step->rows;
    use[0].size = use[1].size = one_in(rng, 2) ? step->pitch[0] : 1 + below(rng, step->pitch[0]);
    step->pitch[1] =
        one_in(rng, 3) ? below(rng, step->pitch[0] + 1) : PICK(rng, step->pitch[0], use->size);
    if (!parted && one_in(rng, 30))
        step->rows = 0;
}

static bool draft_copy(struct draft *draft, struct step *step)
{
    struct use *to = &step->use[0];
    struct use *from = &step->use[1];

    if (!draft_fill(draft, step, for_target) || !pick_use(draft, for_source, from) ||
        (in_file(&draft->shape[to->slot]) && in_file(&draft->shape[from->slot])))
        return false;
    from->reads = true;
    step->uses = 2;
    to->size = from->size = smaller(to->size, from->size);
    if (to->slot == from->slot) {
        uint32_t size = draft->shape[to->slot].size;
        to->size = from->size = to->size / 2;
        to->offset = one_in(draft->rng, 2) ? 0 : size - to->size;
        from->offset = to->offset ? 0 : size - to->size;
    }
    if (extents_overlap(extent_of(&draft->shape[to->slot], to),
                        extent_of(&draft->shape[from->slot], from)))
        return false;
    if (to->size && one_in(draft->rng, draft->config->list_odds))
        draft_rows(draft, step);
    return true;
}

/* May have a group declare the read, which then keeps to one of that group's parts. */
static void draft_group(struct draft *draft, struct use *use)
{
    const struct shape *shape = &draft->shape[use->slot];
    uint32_t index = below(draft->rng, MAX_GROUPS), members = shape->group[index].members;

    if (!draft->graphs || !use->reads || !shape->group[index].exists || one_in(draft->rng, 4) ||
        (!members && !use->hidden))
        return;
    use->group = 1 + index;
    use->by_address = !use->hidden;
    if (!(parts_touched(shape, use) & ~members) || !members)
        return;
    while (members & (members - 1) && one_in(draft->rng, 2))
        members &= members - 1;

    struct use part = part_range(shape, (uint32_t)__builtin_ctz(members));

    use->offset = part.offset;
    use->size = part.size;
}

static void draft_hidden(struct draft *draft, struct step *step, filter fits)
{
    struct use *extra = &step->use[step->uses];

    if (one_in(draft->rng, 10) && pick_use(draft, fits, extra)) {
        extra->hidden = true;
        extra->writes = writable(&draft->shape[extra->slot]) && one_in(draft->rng, 2);
        extra->reads = !extra->writes || one_in(draft->rng, 2);
        draft_group(draft, extra);
        step->uses++;
    }
}

/* Whether it has memory that an earlier use of the step has too. */
static bool is_repeated(const struct draft *draft, const struct step *step, const struct use *use)
{
    uint32_t store = draft->shape[use->slot].store;

    for (const struct use *other = step->use; other < use; other++)
        if (other->slot == use->slot || (store && draft->shape[other->slot].store == store))
            return true;
    return false;
}

static void draft_mix(struct draft *draft, struct step *step)
{
    struct rng *rng = draft->rng;
    bool launch = step->kind == STEP_LAUNCH;
    uint32_t wanted = PICK(rng, 0, 1, 1, 1, 2, 2, 3);

    step->blocks = launch ? PICK(rng, 1, 1, 1, 1, 1, 1, 1, 2, 3, MIX_BLOCKS, 0) : 1;
    while (step->uses < wanted &&
           pick_use(draft, launch ? for_kernel : for_host, &step->use[step->uses])) {
        struct use *use = &step->use[step->uses++];
        use->writes = writable(&draft->shape[use->slot]) && one_in(rng, 2);
        use->reads = !use->writes || one_in(rng, 2);
        use->by_address = draft->shape[use->slot].part_size &&
                          (one_in(rng, 2) || (launch && use->offset % RANGE_ALIGNMENT));
        draft_group(draft, use);
        use->size = smaller(use->size, MAX_MIXED);
        if (use->writes && one_in(rng, 3))
            use->spared = below(rng, use->size + 1);
        if (step->blocks > 1 && is_repeated(draft, step, use))
            step->blocks = 1; /* blocks would race */
    }
    draft_hidden(draft, step, launch ? for_kernel : for_hiding);
    uint32_t odds = draft->config->dawdle_odds;
    if (one_in(rng, step->kind == STEP_OFFLOAD ? odds / 10 : odds))
        step->dawdle_us = 1 + below(rng, 300);
}

static enum step_kind pick_kind(struct draft *draft)
{
    struct rng *rng = draft->rng;
    const struct config *config = draft->config;

    if (one_in(rng, config->discard_odds))
        return STEP_DISCARD;
    if (draft->graphs && one_in(rng, config->graph_odds))
        return STEP_GRAPH;
    if (draft->graphs && one_in(rng, config->async_odds))
        return STEP_ASYNC;
    if (draft->graphs && one_in(rng, config->host_odds))
        return backend_of(draft) == BACKEND_CUDA ? PICK(rng, STEP_CALL, STEP_OFFLOAD, STEP_FOREIGN)
                                                 : PICK(rng, STEP_CALL, STEP_OFFLOAD);
    if (backend_of(draft) != BACKEND_OPENCL && one_in(rng, config->enqueue_odds))
        return STEP_ENQUEUE;
    if (config->big && !one_in(rng, 3))
        return STEP_COPY;
    return PICK(rng, STEP_LAUNCH, STEP_LAUNCH, STEP_COPY, STEP_COPY, STEP_FILL);
}

/* All of a buffer, or some of its parts. */
static bool draft_discard(struct draft *draft, struct step *step)
{
    struct use *use = step->use;

    if (!draft_fill(draft, step, for_filling))
        return false;

    const struct shape *shape = &draft->shape[use->slot];
    uint32_t part = shape->part_size, end = shape->size;

    if (part && use->size)
        end = smaller((use->offset + use->size + part - 1) / part * part, end);
    use->offset = part && use->size ? use->offset / part * part : 0;
    use->size = end - use->offset;
    return true;
}

static bool draft_work(struct draft *draft, struct step *step)
{
    struct use *use = step->use;

    step->kind = pick_kind(draft);
    step->fails = step->kind >= STEP_CALL && step->kind <= STEP_ENQUEUE &&
                  one_in(draft->rng, draft->config->fail_odds * (draft->graphs ? 1 : 4));
    switch (step->kind) {
    case STEP_DISCARD:
        return draft_discard(draft, step);
    case STEP_COPY:
        return draft_copy(draft, step);
    case STEP_FILL:
        return draft_fill(draft, step, for_filling);
    case STEP_ENQUEUE:
        if (!draft_fill(draft, step, for_enqueue))
            return false;
        use->spared = one_in(draft->rng, 3) ? below(draft->rng, use->size + 1) : 0;
        draft_hidden(draft, step, for_kernel);
        return true;
    case STEP_FOREIGN:
        return true;
    case STEP_GRAPH:
        assert(draft->graphs);
        step->graph = draft->graphs[below(draft->rng, MAX_GRAPHS)];
        draft_hidden(draft, step, for_kernel);
        return step->graph && step->graph->chain.device == draft->chain->device;
    default:
        step->finisher = below(draft->rng, FINISHERS);
        draft_mix(draft, step);
        return true;
    }
}

/* The contract does not say which part an empty range uses, nor whether a launch with no blocks
 * counts as a write beside an evbuffer or a done. */
static bool is_specified(const struct draft *draft, const struct step *step)
{
    for (const struct use *use = step->use; use < step->use + step->uses; use++)
        if ((draft->shape[use->slot].part_size && !use->size) ||
            (step->kind == STEP_LAUNCH && !step->blocks && use->writes &&
             !on_device(&draft->shape[use->slot])))
            return false;
    return true;
}

static struct step blank_step(struct draft *draft, enum step_kind kind)
{
    struct step step = {.kind = kind, .salt = below(draft->rng, UINT32_MAX)};

    step.nests = one_in(draft->rng, draft->config->nested_odds);
    return step;
}

static void append(struct draft *draft, struct step *step)
{
    trace_step(step, draft->shape);
    if (draft->chain->count < MAX_STEPS)
        draft->chain->step[draft->chain->count++] = *step;
}

/* Unless they are cleared, bytes that were never written cannot be checked, nor can anything
 * computed from them. */
static void fill_blanks(struct draft *draft, const struct step *step)
{
    for (const struct use *use = step->use; use < step->use + step->uses; use++) {
        struct shape *shape = &draft->shape[use->slot];
        if (shape->blank && for_filling(draft, shape) &&
            (use->reads || use->size < shape->size || use->spared) &&
            one_in(draft->rng, 16) == is_cleared(shape)) {
            struct step fill = blank_step(draft, STEP_FILL);
            fill.use[fill.uses++] = (struct use){use->slot, 0, shape->size, .writes = true};
            append(draft, &fill);
        }
        shape->blank = step->kind == STEP_DISCARD;
    }
}

static void draft_extras(struct draft *draft)
{
    if (!draft->graphs)
        return;
    while (one_in(draft->rng, draft->config->report_odds * 2)) {
        struct step report = blank_step(draft, PICK(draft->rng, STEP_NOTIFY, STEP_RELEASE));
        append(draft, &report);
    }
    if (draft->config->streams && one_in(draft->rng, 4)) {
        struct step move = blank_step(draft, STEP_STREAM);
        append(draft, &move);
    }
}

/* The parts that the last write to host memory begins in. Later writes wait only for those. */
static struct use pick_peek(const struct draft *draft)
{
    struct evgpu_span spans[MAX_SPANS];

    for (uint32_t i = draft->chain->count; i-- > 0;) {
        const struct step *step = &draft->chain->step[i];
        if (step->kind == STEP_DISCARD || (is_copy(step) && !step_spans(step, spans)))
            continue;
        for (const struct use *use = step->use; use < step->use + step->uses; use++) {
            const struct shape *shape = &draft->shape[use->slot];
            uint32_t part = shape->part_size ? shape->part_size : shape->size;
            if (use->writes && use->size && addressable(shape)) {
                uint32_t offset = use->offset / part * part;
                return (struct use){use->slot, offset, smaller(part, shape->size - offset),
                                    .reads = true};
            }
        }
    }
    return (struct use){0};
}

static void begin(struct draft *draft, const struct shape *shared, uint32_t most_scratches)
{
    struct rng *rng = draft->rng;
    const struct config *config = draft->config;
    struct chain *chain = draft->chain;

    memset(chain, 0, offsetof(struct chain, step));
    memcpy(draft->shape, shared, MAX_SHARED * sizeof *shared);
    chain->fate = one_in(rng, 50) ? PICK(rng, FATE_ABANDON, FATE_MALFORMED) : FATE_SUBMIT;
    chain->device = below(rng, config->devices);
    chain->adopt = NONE;
    while (chain->scratches < most_scratches && one_in(rng, config->scratch_odds)) {
        struct shape shape = generate_shape(rng, config);
        shape =
            (struct shape){on_device(&shape) || !draft->graphs ? MEMORY_DEVICE : MEMORY_HOST,
                           chain->device, shape.size, .blank = true, .uncleared = shape.uncleared};
        draft->shape[MAX_SHARED + chain->scratches] = chain->scratch[chain->scratches] = shape;
        chain->scratches++;
    }
}

static void draft_steps(struct draft *draft, uint32_t most)
{
    draft_extras(draft);
    for (uint32_t n = one_in(draft->rng, 40) ? 0 : 1 + below(draft->rng, most); n > 0; n--) {
        struct step step = blank_step(draft, STEP_FILL);
        if (!draft_work(draft, &step) || !is_specified(draft, &step))
            continue;
        fill_blanks(draft, &step);
        append(draft, &step);
        draft_extras(draft);
    }
}

int generate_priority(struct rng *rng, const struct config *config)
{
    return one_in(rng, config->priority_odds) ? (int)PICK(rng, 0, 99, 101, 101, 102, 200) - 100 : 0;
}

void generate_chain(struct rng *rng, const struct config *config, const struct shape *shared,
                    struct entry *const *graphs, struct chain *chain)
{
    struct draft draft = {.rng = rng, .config = config, .chain = chain, .graphs = graphs};

    begin(&draft, shared, MAX_SCRATCH);
    chain->flags = (one_in(rng, config->barrier_odds) ? EVGPU_CHAIN_AFTER_ALL : 0) |
                   (one_in(rng, config->barrier_odds) ? EVGPU_CHAIN_BEFORE_ALL : 0);
    chain->priority = generate_priority(rng, config);
    chain->silent = one_in(rng, 16);
    chain->nests = one_in(rng, config->nested_odds);
    chain->measured = one_in(rng, 24);
    if (chain->scratches && one_in(rng, 6))
        chain->adopt = (int)below(rng, config->shared);
    if (chain->adopt != NONE && shared[chain->adopt].memory == MEMORY_VARIABLE)
        chain->adopt = NONE;
    draft_steps(&draft, config->max_steps);
    if (!chain->silent && one_in(rng, 2))
        chain->peek = pick_peek(&draft);
}

void generate_recording(struct rng *rng, const struct config *config, const struct shape *shared,
                        struct chain *chain)
{
    struct draft draft = {.rng = rng, .config = config, .chain = chain};

    begin(&draft, shared, 1);
    draft_steps(&draft, PICK(rng, 3, 2 * MAX_STEPS));
}
