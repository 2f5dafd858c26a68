/* What adding any step takes: checking its arguments, and laying it out in its chain. Loop only. */
#include "api/api.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define BUFFER_KINDS (EVGPU_ARG_READ | EVGPU_ARG_WRITE | EVGPU_ARG_HIDDEN)
#define VALUE_ALIGNMENT 16

bool evg_mistake(const struct step_title *title, int status, const char *format, ...)
{
    struct evgpu_chain *chain = title->chain;
    struct why cause, sentence;
    va_list args;

    va_start(args, format);
    (void)vsnprintf(cause.text, sizeof cause.text, format, args);
    va_end(args);
    evg_step_sentence(chain->step_count, title->what, title->kernel, cause.text, &sentence);
    chain->mistake = status;
    evg_chain_explain(chain, sentence.text);
    return false;
}

/* A status, with the rest of a sentence about the buffer. */
static inline int range_fault(const struct evgpu_chain *chain, const struct evgpu_buf *buf,
                              size_t offset, size_t size, bool writes, struct why *why)
{
    if (!buf)
        return evg_fail(why, EVGPU_EINVAL, "has a NULL buffer");
    if (buf->dev->gpu != chain->dev->gpu)
        return evg_fail(why, EVGPU_EINVAL, "is a buffer of another handle");
    if (offset > buf->size)
        return evg_fail(why, EVGPU_EINVAL, "has an offset of %zu in a buffer of %zu bytes", offset,
                        buf->size);
    if (size != EVGPU_TO_END && size > buf->size - offset)
        return evg_fail(why, EVGPU_EINVAL,
                        "is a range of %zu bytes at offset %zu in a buffer of %zu bytes", size,
                        offset, buf->size);
    if (writes && buf->flags & EVGPU_BUF_READONLY)
        return evg_fail(why, EVGPU_EINVAL, "is a read-only buffer, and would be written");
    return 0;
}

static size_t range_size(const struct evgpu_buf *buf, size_t offset, size_t size)
{
    return size == EVGPU_TO_END ? buf->size - offset : size;
}

bool evg_check_range(const struct step_title *title, const char *name, const struct evgpu_buf *buf,
                     size_t offset, size_t *size, bool writes)
{
    struct why why;
    int status = range_fault(title->chain, buf, offset, *size, writes, &why);

    if (status)
        return evg_mistake(title, status, "%s %s", name, why.text);
    *size = range_size(buf, offset, *size);
    return true;
}

static int buffer_fault(const struct evgpu_chain *chain, const struct evgpu_arg *arg,
                        bool own_memory_only, struct why *why)
{
    const struct evgpu_buf *buf = arg->buf;

    if (arg->kind & ~(uint32_t)BUFFER_KINDS || !(arg->kind & (EVGPU_ARG_READ | EVGPU_ARG_WRITE)))
        return evg_fail(why, EVGPU_EINVAL, "has an unknown kind, 0x%x", arg->kind);

    int status = range_fault(chain, buf, arg->offset, arg->size, arg->kind & EVGPU_ARG_WRITE, why);

    if (status)
        return status;
    if (buf->memory.segments)
        return evg_fail(why, EVGPU_EINVAL, "came from an evbuffer, so can only be copied from");
    if (own_memory_only && buf_on_host(buf))
        return evg_fail(why, EVGPU_EINVAL, "is a host buffer; a kernel takes device buffers");
    if (own_memory_only && buf->dev != chain->dev)
        return evg_fail(why, EVGPU_EINVAL, "is a buffer of another device");
    if (!own_memory_only && !buf_on_host(buf) && !(arg->kind & EVGPU_ARG_HIDDEN) &&
        !buf->dev->be->backend->has_addresses)
        return evg_fail(why, EVGPU_ENOTSUP, "is a device buffer of %s, which has no addresses",
                        buf->dev->be->name);
    return 0;
}

static int value_fault(const struct evgpu_arg *arg, size_t *total, struct why *why)
{
    if (!arg->value || !arg->size)
        return evg_fail(why, EVGPU_EINVAL, "is a value %s", arg->value ? "of size 0" : "at NULL");
    if (arg->size > MAX_VALUE_BYTES - *total)
        return evg_fail(why, EVGPU_EINVAL,
                        "is a value of %zu bytes; a step's values may total %d bytes", arg->size,
                        MAX_VALUE_BYTES);
    *total += arg->size;
    return 0;
}

bool evg_check_args(const struct step_title *title, const struct evgpu_arg *args, size_t count,
                    bool own_memory_only, struct step_shape *shape)
{
    size_t value_bytes = 0;
    struct why why;

    if (count > BE_MAX_ARGS)
        return evg_mistake(title, EVGPU_EINVAL, "%zu arguments; the limit is %d", count,
                           BE_MAX_ARGS);
    if (count && !args)
        return evg_mistake(title, EVGPU_EINVAL, "args is NULL, with a count of %zu", count);
    for (size_t i = 0; i < count; i++) {
        bool value = args[i].kind == EVGPU_ARG_VALUE;
        int status = args[i].reserved ? evg_fail(&why, EVGPU_EINVAL, "sets a reserved field")
                     : value          ? value_fault(&args[i], &value_bytes, &why)
                                      : buffer_fault(title->chain, &args[i], own_memory_only, &why);

        if (status)
            return evg_mistake(title, status, "argument %zu %s", i, why.text);
        shape->uses += !value;
        shape->args += !(args[i].kind & EVGPU_ARG_HIDDEN);
        if (value)
            shape->values += round_up(args[i].size, 8) + (args[i].size < VALUE_ALIGNMENT ? 0 : 8);
    }
    return true;
}

static void *carve(char **memory, size_t size)
{
    *memory += size;
    return *memory - size;
}

/* The step, its launch or native, its accesses, its uses, its arguments and their values. */
struct step *evg_step_add(struct evgpu_chain *chain, const struct step_shape *shape)
{
    size_t own = shape->host_step ? sizeof(struct host_step) : sizeof(struct step);
    size_t uses = shape->uses * (sizeof(struct access) + sizeof(struct use));
    size_t args = shape->args * (sizeof(void *) + sizeof(struct be_arg));
    char *memory = chain_alloc(chain, own + shape->extra + uses + args + shape->values);

    if (UNLIKELY(!memory))
        return NULL;

    struct step *step = carve(&memory, own);
    struct task *task = &step->task;

    if (shape->host_step)
        memset(step + 1, 0, sizeof(struct host_step) - sizeof *step);
    task->command.kind = (uint8_t)shape->op;
    task->command.count = (uint16_t)shape->args;
    task->command.launch = carve(&memory, shape->extra);
    task->accesses = carve(&memory, uses);
    task->command.args = carve(&memory, shape->args * sizeof(void *));
    task->command.where = carve(&memory, shape->args * sizeof(struct be_arg));
    task->fate = &chain->fate;
    task->result = task->code = 0;
    task->access_count = (uint16_t)shape->uses;
    task->wait_count = 0;
    atomic_init(&task->report, false);
    step->next = NULL;
    step->dev = chain->dev;
    step->stream = NULL;
    list_init(&step->parked);
    step->index = chain->step_count++;
    step->kind = (uint8_t)shape->kind;
    step->role = ROLE_COMPUTE;
    step->state = STEP_WAITING;
    step->asked = false;
    *(chain->last ? &chain->last->next : &chain->oldest) = step;
    chain->last = step;
    return step;
}

void evg_step_choose_stream(struct step *step)
{
    const struct extras *extras = chain_of(step)->extras;
    struct evgpu_stream *stream = extras ? extras->streams[step->role] : NULL;

    if (!stream || stream->dev != step->dev || step->kind != STEP_STREAM)
        return;
    step->stream = stream;
    step->asked = true;
    stream_ref(stream);
}

void evg_step_use(struct step *step, size_t number, uint16_t slot, struct evgpu_buf *buf,
                  size_t offset, size_t size, uint32_t flags)
{
    struct use *use = &uses_of(step)[number];
    bool writes = flags & ACCESS_WRITE;

    /* A launch with no blocks writes nothing. */
    if (writes && !(step->kind == STEP_EMPTY && step->task.command.kind == BE_LAUNCH))
        flags |= ACCESS_SPOILS | (size == buf->size ? ACCESS_MENDS : 0);
    step->task.accesses[number].flags = flags;
    use->step = step;
    use->buf = buf;
    use->slot = slot;
    use->writes = writes;
    use->held = false;
    if (slot != NO_SLOT)
        step->task.command.where[slot] = (struct be_arg){&buf->memory, offset, size};
    buf->refs++;
    chain_of(step)->has_uses = true;
}

void evg_step_take_args(struct step *step, const struct evgpu_arg *args, size_t count)
{
    struct be_command *op = &step->task.command;
    char *values = (char *)(op->where + op->count);
    uint16_t slot = 0;
    size_t number = 0;

    for (const struct evgpu_arg *arg = args; count--; arg++) {
        if (arg->kind == EVGPU_ARG_VALUE) {
            if (arg->size >= VALUE_ALIGNMENT)
                values += (uintptr_t)values % VALUE_ALIGNMENT;
            op->where[slot] = (struct be_arg){NULL, 0, arg->size};
            op->args[slot++] =
                memcpy(carve(&values, round_up(arg->size, 8)), arg->value, arg->size);
            continue;
        }
        evg_step_use(step, number++, arg->kind & EVGPU_ARG_HIDDEN ? NO_SLOT : slot++, arg->buf,
                     arg->offset, range_size(arg->buf, arg->offset, arg->size),
                     (arg->kind & EVGPU_ARG_READ ? ACCESS_READ : 0U) |
                         (arg->kind & EVGPU_ARG_WRITE ? ACCESS_WRITE : 0U));
    }
}

struct step *evg_step_add_function(const struct step_title *title, struct step_shape *shape,
                                   const struct evgpu_arg *args, size_t count, bool has_function)
{
    if (!can_add(title))
        return NULL;
    if (!has_function) {
        evg_mistake(title, EVGPU_EINVAL, "the function is NULL");
        return NULL;
    }
    /* The extras keep a call that is due, or the chain while its done waits for the function. */
    if (!evg_check_args(title, args, count, false, shape) || !evg_chain_extras(title->chain))
        return NULL;

    struct step *step = evg_step_add(title->chain, shape);

    if (step)
        evg_step_take_args(step, args, count);
    return step;
}
