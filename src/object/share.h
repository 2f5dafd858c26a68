/* Buffers whose memory several handles have in common: freezing one, and importing it. */
#ifndef EVG_SHARE_H
#define EVG_SHARE_H

#include "object/buffer.h"

/* Both give a status, with an error message. buf is shareable and not yet frozen. */
int evg_buf_freeze(struct evgpu_buf *buf);
/* frozen may be another loop's. Only fields that freezing has fixed are read. */
int evg_buf_import(struct evgpu_device *dev, const struct evgpu_buf *frozen,
                   struct evgpu_buf **out);

/* Once a buffer is frozen, nothing writes its flags, its size or its block. */
static inline bool buf_frozen(const struct evgpu_buf *buf)
{
    return buf->flags & EVGPU_BUF_SHAREABLE && buf->flags & EVGPU_BUF_READONLY;
}

#endif
