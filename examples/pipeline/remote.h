/* An end of the pipeline that is another pipeline, in another process or on another machine. */
#ifndef PIPELINE_REMOTE_H
#define PIPELINE_REMOTE_H

#include "io.h"

/* Each waits until there is a peer, and prints the cause of a failure. */
bool remote_listen(struct end *end, struct evgpu *gpu, struct evgpu_device *dev, const char *key);
bool remote_connect(struct end *end, struct evgpu *gpu, struct evgpu_device *dev, const char *key);
/* Fails the steps that are still waiting for it. It need not be a peer. */
void remote_close(struct end *end);

/* Steps that fill and empty chunk->device. */
void remote_add_receive(struct evgpu_chain *chain, struct chunk *chunk);
void remote_add_send(struct evgpu_chain *chain, struct chunk *chunk);

#endif
