/* Checks a step's arguments when it is added, and copies them into it. */
#include "steps/args.h"

#include "object/group.h"

#include <string.h>

#define BUFFER_KINDS (EVGPU_ARG_READ | EVGPU_ARG_WRITE | EVGPU_ARG_HIDDEN)
#define VALUE_ALIGNMENT 16

/* A status, with the rest of a sentence about the buffer. */
static inline int range_mistake(const struct evgpu_chain *chain, const struct evgpu_buf *buf,
                                size_t offset, size_t size, bool writes, struct why *why)
{
    if (!buf) {
        evg_fail(why, EVGPU_EINVAL, "has a NULL buffer");
        return EVGPU_EINVAL;
    }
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
    if (buf->flags & BUF_GRAPH_SCRATCH)
        return evg_fail(why, EVGPU_EINVAL, "is a graph's scratch buffer");
    return 0;
}

static int refuse_group(struct why *why)
{
    return evg_fail(why, EVGPU_EINVAL, "is a group, which can only be read as a hidden argument");
}

static size_t range_size(const struct evgpu_buf *buf, size_t offset, size_t size)
{
    return size == EVGPU_TO_END ? buf->size - offset : size;
}

bool evg_check_range(const struct step_title *title, const char *name, const struct evgpu_buf *buf,
                     size_t offset, size_t *size, bool writes)
{
    struct why why;
    int status = buf && buf->flags & BUF_GROUP
                     ? refuse_group(&why)
                     : range_mistake(title->chain, buf, offset, *size, writes, &why);

    if (status)
        return evg_mistake(title, status, "%s%s %s", name, buf_label(buf), why.text);
    *size = range_size(buf, offset, *size);
    return true;
}

static bool is_hidden(const struct evgpu_arg *arg, enum args_for taker)
{
    return arg->kind & EVGPU_ARG_HIDDEN || taker == FOR_NOBODY;
}

static int buffer_mistake(const struct evgpu_chain *chain, const struct evgpu_arg *arg,
                          enum args_for taker, struct why *why)
{
    const struct evgpu_buf *buf = arg->buf;
    bool hidden = is_hidden(arg, taker), address = arg->kind == EVGPU_ARG_ADDRESS;

    if (!address &&
        (arg->kind & ~(uint32_t)BUFFER_KINDS || !(arg->kind & (EVGPU_ARG_READ | EVGPU_ARG_WRITE))))
        return evg_fail(why, EVGPU_EINVAL, "has an unknown kind, 0x%x", arg->kind);

    int status =
        range_mistake(chain, buf, arg->offset, arg->size, arg->kind & EVGPU_ARG_WRITE, why);

    if (status)
        return status;
    if (UNLIKELY(buf->flags & BUF_GROUP)) {
        if (!hidden || arg->kind & (EVGPU_ARG_WRITE | EVGPU_ARG_ADDRESS))
            return refuse_group(why);
        buf = buf->group->of;
    }
    if (address && !buf->parts)
        return evg_fail(why, EVGPU_EINVAL, "is the address of a buffer that is not partitioned");
    if (buf->memory.segments)
        return evg_fail(why, EVGPU_EINVAL, "came from an evbuffer, so can only be copied from");
    if (buf->flags & BUF_FILE)
        return hidden ? 0 : evg_fail(why, EVGPU_EINVAL, "is a file, so can only be hidden");
    if (taker == FOR_KERNEL && buf->dev != chain->dev)
        return evg_fail(why, EVGPU_EINVAL, "is a buffer of another device");
    if (taker == FOR_KERNEL && buf_on_host(buf) && !(buf->flags & EVGPU_BUF_PINNED))
        return evg_fail(why, EVGPU_EINVAL, "is a host buffer that is not pinned");
    if (taker == FOR_KERNEL && buf_on_host(buf) && !buf->dev->be->reaches_pinned)
        return evg_fail(why, EVGPU_ENOTSUP, "is a host buffer, which %s cannot reach in place",
                        buf->dev->be->name);
    if (taker == FOR_FUNCTION && !buf_on_host(buf) && !hidden &&
        !buf->dev->be->backend->has_addresses)
        return evg_fail(why, EVGPU_ENOTSUP, "is a device buffer of %s, which has no addresses",
                        buf->dev->be->name);
    return 0;
}

static int value_mistake(const struct evgpu_chain *chain, const struct evgpu_arg *arg,
                         enum args_for taker, size_t *total, struct why *why)
{
    const struct be_device *be = chain->dev->be;
    uint32_t limit = taker == FOR_KERNEL ? be->max_value_bytes : BE_BASIC_VALUE_BYTES;

    if (!arg->value || !arg->size)
        return evg_fail(why, EVGPU_EINVAL, "is a value %s", arg->value ? "of size 0" : "at NULL");
    if (arg->size > limit - *total)
        return evg_fail(why, EVGPU_EINVAL,
                        "is a value of %zu bytes; values may total %u bytes %s %s", arg->size,
                        limit, taker == FOR_KERNEL ? "on" : "in",
                        taker == FOR_KERNEL ? be->name : "a step that is no launch");
    *total += arg->size;
    return 0;
}

static int argument_mistake(const struct evgpu_chain *chain, const struct evgpu_arg *arg,
                            enum args_for taker, size_t *value_bytes, struct why *why)
{
    if (arg->reserved)
        return evg_fail(why, EVGPU_EINVAL, "sets a reserved field");
    if (taker == FOR_NOBODY && (arg->kind == EVGPU_ARG_VALUE || arg->kind == EVGPU_ARG_ADDRESS))
        return evg_fail(why, EVGPU_EINVAL, "would be passed, but a graph's arguments are fixed");
    if (arg->kind == EVGPU_ARG_VALUE)
        return value_mistake(chain, arg, taker, value_bytes, why);
    return buffer_mistake(chain, arg, taker, why);
}

/* The label of the argument's buffer. With an unknown kind, arg->buf may not be a pointer at
 * all. */
static const char *arg_label(const struct evgpu_arg *arg)
{
    bool known =
        arg->kind == EVGPU_ARG_ADDRESS || (arg->kind && !(arg->kind & ~(uint32_t)BUFFER_KINDS));

    return buf_label(known && !arg->reserved ? arg->buf : NULL);
}

bool evg_check_use_count(const struct step_title *title, size_t uses)
{
    return uses <= MAX_USES ||
           evg_mistake(title, EVGPU_EINVAL, "it uses %zu buffers and parts; the limit is %zu", uses,
                       MAX_USES);
}

bool evg_check_args(const struct step_title *title, const struct evgpu_arg *args, size_t count,
                    enum args_for taker, struct step_shape *shape)
{
    size_t value_bytes = 0;
    struct why why;

    if (count > MAX_USES)
        return evg_mistake(title, EVGPU_EINVAL,
                           "%zu arguments; the limit is %d, and %zu with the hidden ones", count,
                           BE_MAX_ARGS, MAX_USES);
    if (count && !args)
        return evg_mistake(title, EVGPU_EINVAL, "args is NULL, with a count of %zu", count);
    for (size_t i = 0; i < count; i++) {
        const struct evgpu_arg *arg = &args[i];
        int status = argument_mistake(title->chain, arg, taker, &value_bytes, &why);

        if (status)
            return evg_mistake(title, status, "argument %zu%s %s", i, arg_label(arg), why.text);
        shape->args += !is_hidden(arg, taker);
        if (arg->kind == EVGPU_ARG_VALUE)
            shape->values += round_up(arg->size, 8) + (arg->size < VALUE_ALIGNMENT ? 0 : 8);
        else if (arg->kind == EVGPU_ARG_ADDRESS)
            shape->uses++;
        else
            shape->uses +=
                range_uses(arg->buf, arg->offset, range_size(arg->buf, arg->offset, arg->size));
    }
    if (shape->args > BE_MAX_ARGS)
        return evg_mistake(title, EVGPU_EINVAL, "%zu arguments; the limit is %d", shape->args,
                           BE_MAX_ARGS);
    return evg_check_use_count(title, shape->uses);
}

uint32_t evg_step_take_args(struct step *step, const struct evgpu_arg *args, size_t count,
                            enum args_for taker)
{
    struct be_command *command = &step->task.command;
    char *values = (char *)(command->where + command->count);
    uint16_t position = 0;
    uint32_t number = 0;

    for (const struct evgpu_arg *arg = args; count--; arg++) {
        if (arg->kind == EVGPU_ARG_VALUE) {
            if (arg->size >= VALUE_ALIGNMENT)
                values += (uintptr_t)values % VALUE_ALIGNMENT;
            command->where[position] = (struct be_arg){NULL, 0, arg->size};
            command->args[position++] =
                memcpy(carve(&values, round_up(arg->size, 8)), arg->value, arg->size);
            continue;
        }
        evg_use_range(step, &number, is_hidden(arg, taker) ? NOT_PASSED : position++, arg->buf,
                      arg->offset, range_size(arg->buf, arg->offset, arg->size),
                      (arg->kind & EVGPU_ARG_READ ? ACCESS_READ : 0U) |
                          (arg->kind & EVGPU_ARG_WRITE ? ACCESS_WRITE : 0U));
    }
    return number;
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
    /* The chain needs extras: they hold its due step, and its link in schedule.lingering. */
    if (!evg_check_args(title, args, count, FOR_FUNCTION, shape) || !evg_chain_extras(title->chain))
        return NULL;

    struct step *step = step_add(title->chain, shape);

    if (step)
        evg_step_take_args(step, args, count, FOR_FUNCTION);
    return step;
}
