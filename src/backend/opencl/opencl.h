/* What the files of the OpenCL back end share. */
#ifndef EVG_OPENCL_H
#define EVG_OPENCL_H

#include "backend/opencl/loader.h"

struct opencl_device {
    struct be_device base;
    cl_device_id id;
    cl_context context;
    cl_command_queue pin_queue; /* NULL if the device works in host memory, so needs no pinning */
    size_t range_alignment;     /* of a sub-buffer's start */
    cl_ulong local_bytes;
};

static inline const struct opencl_device *opencl_device(const struct be_device *dev)
{
    return CONTAINER_OF(dev, const struct opencl_device, base);
}

/* What every clEnqueue call takes. */
struct opencl_command {
    cl_command_queue queue;
    cl_uint wait_count;
    const cl_event *waits;
    cl_event event; /* set by a call that succeeds */
};

#define COMMAND_TAIL(command) (command)->wait_count, (command)->waits, &(command)->event

/* memory.c */
struct be_result evg_opencl_slab_new(struct be_device *dev, struct be_slab *slab);
void evg_opencl_slab_free(struct be_device *dev, struct be_slab *slab);
/* A sub-buffer for a range that starts on a multiple of range_alignment. The caller releases it. */
cl_int evg_opencl_view(const struct be_arg *range, cl_mem *out);
cl_int evg_opencl_copy(const struct be_command *op, struct opencl_command *command);
cl_int evg_opencl_fill(const struct be_command *op, struct opencl_command *command);

/* module.c */
int evg_opencl_module_load(struct be_device *dev, const struct evgpu_module_desc *desc,
                           struct be_module *module, struct why *why);
void evg_opencl_module_free(struct be_device *dev, struct be_module *module);
int evg_opencl_check(const struct be_device *dev, const struct be_command *op, struct why *why);
cl_int evg_opencl_launch(const struct be_command *op, struct opencl_command *command);

/* queue.c */
struct be_result evg_opencl_stream_new(struct be_device *dev, int priority, struct be_stream **out);
void evg_opencl_stream_free(struct be_device *dev, struct be_stream *stream);
struct be_result evg_opencl_run(struct be_device *dev, struct be_stream *stream,
                                const struct be_command *op);
struct be_result evg_opencl_marker_new(struct be_device *dev, enum be_marker_kind kind,
                                       struct be_marker **out);
void evg_opencl_marker_free(struct be_marker *marker);
struct be_result evg_opencl_mark(struct be_stream *stream, struct be_marker *marker);
struct be_result evg_opencl_wait(struct be_stream *stream, struct be_marker *marker);
struct be_result evg_opencl_sync(struct be_marker *marker);
struct be_result evg_opencl_query(struct be_marker *marker);
struct be_result evg_opencl_stream_query(struct be_stream *stream);
struct be_result evg_opencl_elapsed(struct be_marker *start, struct be_marker *end,
                                    uint64_t *nanoseconds);

#endif
