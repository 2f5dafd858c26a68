/* The calls that a session and the evgpu peer make. They go through this table, so that the same
 * code can drive another build of the library, from release 0.2 on. */
#ifndef BENCH_LIBRARY_H
#define BENCH_LIBRARY_H

#include <evgpu/evgpu.h>
#include <evgpu/libevent.h>

/* clang-format off */
#define LIBRARY_CALLS(X)                                                                         \
    X(new) X(free) X(fd) X(dispatch) X(pending) X(last_error) X(event_attach) X(device_open)     \
    X(device_name) X(device_describe) X(device_stats) X(stream_new) X(module_load)               \
    X(module_kernel) X(buf_new) X(buf_wrap) X(buf_from_evbuffer) X(buf_unref) X(buf_size)        \
    X(buf_data) X(chain_new) X(chain_set_stream) X(scratch) X(copy) X(launch) X(submit)
/* clang-format on */
#define LIBRARY_DECLARE(name) __typeof__(evgpu_##name) *name;

extern struct library {
    LIBRARY_CALLS(LIBRARY_DECLARE)
} evgpu;

/* In a trial's process, before any call. */
void library_replace(const char *file);

#endif
