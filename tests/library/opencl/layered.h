/* OPENCL_TEST() is TEST() on the first OpenCL device, seen through the layer. Afterwards it checks
 * that every OpenCL object was released, which no leak checker can see inside a runtime. */
#ifndef TESTS_OPENCL_LAYERED_H
#define TESTS_OPENCL_LAYERED_H

#include "harness.h"
#include "layer.h"

extern struct layer *layer;

void layered_begin(void);
void layered_end(void);
/* Skips the test if the loader has ignored the layer. */
void need_layer(void);

#define OPENCL_TEST(suite, name)             \
    static void suite##_##name##_body(void); \
    Test(suite, name)                        \
    {                                        \
        layered_begin();                     \
        suite##_##name##_body();             \
        layered_end();                       \
    }                                        \
    static void suite##_##name##_body(void)

#endif
