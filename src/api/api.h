/* What the public calls share. They check what they are given, and leave the rest to sched/. */
#ifndef EVG_API_H
#define EVG_API_H

#include "sched/chain.h"

#define LARGEST_STRUCT 4096 /* a size field above this is taken for a mistake */

/* Opens a call that makes something on dev: clears *out, and gives 0 or a status. */
#define BEGIN_MAKING(dev, out) \
    ((out) ? (*(out) = NULL, check_making(dev, true)) : check_making(dev, false))

/* ---- handle.c ---- */

/* For a call that has no handle to keep its sentence. */
void evg_explain_null(const char *what);
/* Copies a struct that starts with its size, or NULL, into a whole one of this library's. */
int evg_read_sized(void *to, size_t size, const void *from, const char *name, struct why *why);
bool evg_all_zero(const void *bytes, size_t size);

/* ---- dispatch.c ---- */

/* One dispatch. Returns how many callbacks it ran, or EVGPU_ECLOSED in a forked child. */
int evg_run(struct evgpu *gpu);

/* ---- device.c ---- */

/* With nothing pending, and in two rounds over the devices: one may be using another's memory
 * until it has been stopped. Both block. */
void evg_device_stop(struct evgpu_device *dev);
void evg_device_close(struct evgpu_device *dev);

/* ---- buffer.c ---- */

/* 0, or EVGPU_EDEPEND with a sentence. No write to buf is unfinished. */
int evg_check_sound(const struct evgpu_buf *buf);

/* ---- step.c ---- */

/* What a step will hold, so that it can be made in one piece. */
struct step_shape {
    enum step_kind kind;
    enum be_command_kind op;
    bool host_step; /* make it a struct host_step */
    size_t args, uses;
    size_t extra, values; /* bytes for the op's launch or native, and for its values */
};

#define MAX_STEPS 65536
#define MAX_VALUE_BYTES 4096

/* What a step is called in the sentence on a mistake. */
struct step_title {
    struct evgpu_chain *chain;
    const char *what, *kernel;
};

/* Records the chain's first mistake. Returns false. */
bool evg_mistake(const struct step_title *title, int status, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* *size may be EVGPU_TO_END, and is then made a number. name: "the source", "argument 2". */
bool evg_check_range(const struct step_title *title, const char *name, const struct evgpu_buf *buf,
                     size_t offset, size_t *size, bool writes);
/* Fills in shape's args, uses and values. own_memory_only: as for a launch. */
bool evg_check_args(const struct step_title *title, const struct evgpu_arg *args, size_t count,
                    bool own_memory_only, struct step_shape *shape);

/* A compute step of the chain's device, added to the chain. NULL if there is no memory. */
struct step *evg_step_add(struct evgpu_chain *chain, const struct step_shape *shape);
/* Puts it on the stream that the chain has chosen for its role, if any. */
void evg_step_choose_stream(struct step *step);
/* flags: ACCESS_READ and ACCESS_WRITE. Called once for each use in the step's shape. */
void evg_step_use(struct step *step, size_t number, uint16_t slot, struct evgpu_buf *buf,
                  size_t offset, size_t size, uint32_t flags);
/* args have been checked. */
void evg_step_take_args(struct step *step, const struct evgpu_arg *args, size_t count);

/* All of that, for a step that runs a function of the caller's. NULL after a mistake. */
struct step *evg_step_add_function(const struct step_title *title, struct step_shape *shape,
                                   const struct evgpu_arg *args, size_t count, bool has_function);

static inline int refuse_null(const char *what)
{
    evg_explain_null(what);
    return EVGPU_EINVAL;
}

static inline int check_making(struct evgpu_device *dev, bool has_out)
{
    if (!dev)
        return refuse_null("the device");
    if (!has_out) {
        evg_fail(&dev->gpu->why, EVGPU_EINVAL, "out is NULL");
        return EVGPU_EINVAL;
    }
    return device_check(dev);
}

/* False if there is no point in building the chain any further. */
static inline bool building(const struct evgpu_chain *chain)
{
    return LIKELY(chain && !chain->mistake && !chain->dev->gpu->closing);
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

#endif
