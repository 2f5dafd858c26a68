/* The device under test, which $EVGPU_DEVICE names ("cpu" if it is not set), and memory of
 * that device that does not come from the library. Needs no test framework. */
#ifndef TESTS_SUPPORT_TARGET_H
#define TESTS_SUPPORT_TARGET_H

#include <stdbool.h>
#include <stddef.h>

#if defined(__SANITIZE_ADDRESS__)
#define UNDER_ASAN 1
#elif defined(__SANITIZE_THREAD__)
#define UNDER_TSAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define UNDER_ASAN 1
#elif __has_feature(thread_sanitizer)
#define UNDER_TSAN 1
#endif
#endif

const char *target_name(void);
bool target_is_cpu(void);
bool target_is_opencl(void);
bool target_is_cuda(void); /* either of the next two */
bool target_is_standin(void);
bool target_is_real_gpu(void);

/* Call before the first device is opened: gives OpenCL enough threads that a few shut gates do not
 * stop all other work. */
void target_prepare(void);
/* Also before it. A device's own streams fill CUDA's 8 hardware queues, so a gate in any further
 * stream holds up one of those, unless the process asks for more queues as this does. */
void target_ask_for_queues(void);

/* Zeroed memory that may be wrapped as EVGPU_BUF_HOST | EVGPU_BUF_PINNED. NULL on failure. */
void *target_pinned_new(size_t size);
void target_pinned_free(void *memory);
/* Memory that may be wrapped as EVGPU_BUF_DEVICE. NULL on failure, and on OpenCL. */
void *target_device_new(size_t size);
void target_device_free(void *memory);

#endif
