/* Adding a copy step, for flat copies and for lists. */
#ifndef EVG_COPY_H
#define EVG_COPY_H

#include "steps/add.h"

struct copy_plan {
    struct evgpu_buf *dst, *src;
    size_t size; /* in all */
    bool spans;  /* a BE_SPANS command, whose struct be_spans the caller fills in */
    size_t uses;
};

/* Chooses the copy's route and adds its step, with no uses filled in yet. NULL after a mistake. */
struct step *evg_copy_add(const struct step_title *title, const struct copy_plan *plan);

#endif
