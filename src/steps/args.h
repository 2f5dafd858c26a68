/* Checking the caller's ranges and arguments, and giving them to a step. */
#ifndef EVG_ARGS_H
#define EVG_ARGS_H

#include "steps/add.h"

#define MAX_USES (2 * MAX_PARTS) /* of one step */

/* Who is given the arguments. */
enum args_for {
    FOR_KERNEL,   /* takes device and pinned buffers of the chain's device */
    FOR_FUNCTION, /* takes whatever has an address */
    FOR_NOBODY    /* all are hidden */
};

/* Checks a range of a buffer. If *size is EVGPU_TO_END, it is set to the real size. name is for the
 * error message: "the source", "its target". */
bool evg_check_range(const struct step_title *title, const char *name, const struct evgpu_buf *buf,
                     size_t offset, size_t *size, bool writes);
bool evg_check_use_count(const struct step_title *title, size_t uses);
/* Adds to shape's args, uses and values. */
bool evg_check_args(const struct step_title *title, const struct evgpu_arg *args, size_t count,
                    enum args_for taker, struct step_shape *shape);
/* Copies checked args into the step, as its first uses. Returns how many uses that made. */
uint32_t evg_step_take_args(struct step *step, const struct evgpu_arg *args, size_t count,
                            enum args_for taker);
/* Checks and adds a step that runs a function of the caller's. NULL after a mistake. */
struct step *evg_step_add_function(const struct step_title *title, struct step_shape *shape,
                                   const struct evgpu_arg *args, size_t count, bool has_function);

#endif
