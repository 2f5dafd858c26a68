/* Brings a plan's tensors from their file to a device, without blocking the loop. */
#ifndef WEIGHTS_H
#define WEIGHTS_H

#include "products.h"

/* Gets the frozen buffer, to take a reference to, or else NULL and the cause. Other loops import
 * it. */
typedef void (*weights_fn)(struct evgpu_buf *weights, const char *cause, void *arg);

/* Takes a plan that has not failed, and leaves *plan closed. Calls done once, on the loop: inside
 * this call if it fails at once. */
void weights_load(const struct products *products, struct plan *plan, weights_fn done, void *arg);

#endif
