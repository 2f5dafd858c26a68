/* Launches on the CPU, and the streams that hold their state. */
#ifndef EVG_CPU_LAUNCH_H
#define EVG_CPU_LAUNCH_H

#include "backend/cpu/device.h"

struct be_result evg_cpu_stream_new(struct be_device *base, int priority, struct be_stream **out);
void evg_cpu_stream_free(struct be_device *base, struct be_stream *stream);
/* Returns 0, or what the kernel returned for a thread block that faulted. */
int evg_cpu_launch(struct cpu_device *dev, struct be_stream *stream,
                   const struct be_command *command);

#endif
