/* Adding a step of any kind to a chain: laying it out, and recording its uses or its mistake. */
#ifndef EVG_ADD_H
#define EVG_ADD_H

#include "sched/chain.h"

#define MAX_STEPS 65536

/* What a step will hold, so that it can be made in one allocation. */
struct step_shape {
    enum step_place place;
    enum be_command_kind command;
    const struct step_type *type;
    size_t size; /* of its type's struct, which starts with a struct step; 0 if it has none */
    size_t args, uses;
    size_t extra, values; /* bytes for what the command points to, and for its values */
};

/* How an error message names a step that is being added. */
struct step_title {
    struct evgpu_chain *chain;
    const char *what, *kernel;
};

/* Records the chain's mistake: the first error in building it, which evgpu_submit() will return.
 * Returns false. */
bool evg_mistake(const struct step_title *title, int status, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* The same for a mistake that is not a step's. */
void evg_misuse(struct evgpu_chain *chain, int status, const char *call, const char *sentence);
/* Puts the step on the stream that its chain has chosen for its role, if any. */
void evg_step_choose_stream(struct step *step);

/* These add the step's next uses, and count them in *number. flags is ACCESS_READ, ACCESS_WRITE,
 * both, or 0 to hold the buffer without ordering anything. covers: a write leaves no byte out.
 *
 * evg_use_part() adds a use of one part, or of WHOLE. evg_use_buffer() adds the WHOLE use that
 * every buffer gets, and makes the buffer argument number position. evg_use_range() does both for a
 * range, and adds range_uses() uses. */
void evg_use_part(struct step *step, uint32_t *number, struct evgpu_buf *buf, uint32_t part,
                  uint32_t flags, bool covers);
void evg_use_buffer(struct step *step, uint32_t *number, uint16_t position, struct evgpu_buf *buf,
                    size_t offset, size_t size, uint32_t flags, bool covers);
void evg_use_range(struct step *step, uint32_t *number, uint16_t position, struct evgpu_buf *buf,
                   size_t offset, size_t size, uint32_t flags);

/* flags: all of ACCESS_*. */
static inline void step_set_use(struct step *step, uint32_t number, struct evgpu_buf *buf,
                                uint32_t part, uint32_t flags)
{
    struct use *use = &uses_of(step)[number];

    INVARIANT(number < step->task.access_count);
    step->task.accesses[number].flags = flags;
    use->step = step;
    use->buf = buf;
    use->part = part;
    use->position = NOT_PASSED;
    use->writes = flags & ACCESS_WRITE;
    use->held = false;
    buf->claims++;
    chain_of(step)->has_uses = true;
}

static inline size_t range_uses(const struct evgpu_buf *buf, size_t offset, size_t size)
{
    return LIKELY(!buf->parts) ? 1 : 1 + (size_t)buf_parts_in(buf, offset, size).count;
}

static inline bool range_covers_part(const struct evgpu_buf *buf, size_t offset, size_t size,
                                     uint32_t part)
{
    size_t start = part * buf->parts->size;

    return offset <= start && offset + size - start >= min_u64(buf->parts->size, buf->size - start);
}

/* False if there is no point in building the chain any further. */
static inline bool building(const struct evgpu_chain *chain)
{
    return LIKELY(chain && !chain->mistake && !device_loop(chain->dev)->closing);
}

/* The same, before a step or a report is added. */
static inline bool can_add(const struct step_title *title)
{
    const struct evgpu_chain *chain = title->chain;

    if (!building(chain))
        return false;
    return LIKELY(chain->step_count + (chain->extras ? chain->extras->report_count : 0) <
                  MAX_STEPS) ||
           evg_mistake(title, EVGPU_EINVAL, "a chain holds at most %d steps", MAX_STEPS);
}

/* The same, for a step that only a CUDA device takes. */
static inline bool speaks_cuda(const struct step_title *title)
{
    return can_add(title) && (title->chain->dev->be->backend->cuda_handles ||
                              evg_mistake(title, EVGPU_ENOTSUP, "%s is not a CUDA device",
                                          title->chain->dev->be->name));
}

/* Sets the step's key in the estimates. what is an address, such as its kernel's. */
static inline void step_set_work(struct step *step, uintptr_t what, uint64_t size)
{
    step->work = work_of(what, size);
}

/* The same for a copy or a fill. A small one gets a fixed estimate by its size: it nearly always
 * completes under the same marker as a kernel, and would be charged with part of that kernel's
 * time. */
static inline void step_set_size(struct step *step, const struct step_type *type, uint64_t bytes)
{
    enum { BYTES_A_NANOSECOND = 16 };
    uint64_t time = 1 + bytes / BYTES_A_NANOSECOND;

    if (bytes <= SMALL_COPY)
        step->task.expected = (float)time;
    else
        step_set_work(step, hash_pair((uintptr_t)type, (uintptr_t)step->dev), bytes);
}

static inline void *carve(char **memory, size_t size)
{
    *memory += size;
    return *memory - size;
}

/* Adds a compute step of the chain's device; NULL if there is no memory. In memory it is followed
 * by its extra bytes, its accesses, its uses, its arguments and their values. The fields of its
 * type's own struct are left for the caller to set. */
static inline struct step *step_add(struct evgpu_chain *chain, const struct step_shape *shape)
{
    size_t own = shape->size ? shape->size : sizeof(struct step);
    size_t uses = shape->uses * (sizeof(struct access) + sizeof(struct use));
    size_t args = shape->args * (sizeof(void *) + sizeof(struct be_arg));
    char *memory = chain_alloc(chain, own + shape->extra + uses + args + shape->values);

    if (UNLIKELY(!memory))
        return NULL;

    struct step *step = carve(&memory, own);
    struct task *task = &step->task;

    task->command.kind = (uint8_t)shape->command;
    task->command.count = (uint16_t)shape->args;
    task->command.calls = shape->command == BE_NATIVE;
    task->command.extra = carve(&memory, shape->extra);
    task->accesses = carve(&memory, uses);
    task->command.args = carve(&memory, shape->args * sizeof(void *));
    task->command.where = carve(&memory, shape->args * sizeof(struct be_arg));
    task->chain = &chain->status;
    task->first_use = 0;
    task->result = task->code = 0;
    task->access_count = shape->uses & MAX_ACCESSES;
    task->wait_count = 0;
    task->expected = 1;
    task->awaited = task->gather = task->clears = false;
    step->type = shape->type;
    step->next = NULL;
    step->dev = chain->dev;
    step->stream = NULL;
    list_init(&step->parked);
    step->work = 0;
    step->index = (uint16_t)chain->step_count++;
    step->task.command.entries = 1;
    step->place = shape->place & 3;
    step->role = ROLE_COMPUTE;
    step->state = STEP_WAITING;
    step->chosen = step->small = step->begins_on_host = step->ends_on_host = false;
    step->may_leave_stream = shape->size && shape->place == ON_STREAM;
    step->needs_pins = shape->place == ON_STREAM;
    *(chain->last ? &chain->last->next : &chain->oldest) = step;
    chain->last = step;
    return step;
}

#endif
