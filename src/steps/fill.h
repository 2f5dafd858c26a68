/* Adding a fill. */
#ifndef EVG_FILL_H
#define EVG_FILL_H

#include "steps/add.h"

/* The range has been checked. */
void evg_fill_add(const struct step_title *title, struct evgpu_buf *dst, size_t offset, size_t size,
                  uint8_t byte);

#endif
