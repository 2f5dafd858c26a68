/* Brings a model from its folder to the device, without blocking the loop. */
#ifndef LOADER_H
#define LOADER_H

#include "model.h"
#include "products.h"

/* Gets the model and its frozen weights, to take references to; or else two NULLs and the cause. */
typedef void (*loaded_fn)(struct model *model, struct evgpu_buf *weights, const char *cause,
                          void *arg);

/* Calls done once, on the loop: inside this call if it fails at once. */
void load_model(const struct products *products, const char *folder, loaded_fn done, void *arg);

#endif
