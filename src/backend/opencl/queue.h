/* Streams and markers. The functions are the entries of struct backend with those names. */
#ifndef EVG_OPENCL_QUEUE_H
#define EVG_OPENCL_QUEUE_H

#include "backend/backend.h"

struct be_result evg_opencl_stream_new(struct be_device *dev, int priority, struct be_stream **out);
void evg_opencl_stream_free(struct be_device *dev, struct be_stream *stream);
struct be_result evg_opencl_run(struct be_device *dev, struct be_stream *stream,
                                const struct be_command *command);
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
