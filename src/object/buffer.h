/* Buffers, and the history that orders the steps on each. */
#ifndef EVG_BUFFER_H
#define EVG_BUFFER_H

#include "object/device.h"

#define MAX_PARTS ((size_t)1 << 22)
#define WHOLE UINT32_MAX /* in place of a part's number */
#define IS_SPOILED "is spoiled: a step that was to write it did not succeed"

/* The unfinished steps on a version, or on one part of a partitioned buffer. */
struct history {
    struct version *version;
    struct list uses; /* in submission order */
    /* Writes are numbered and end in order, so writer is alive while writes_ended is behind. */
    struct step *writer;
    uint32_t writes, writes_ended;
    size_t loans; /* references from evbuffers */
};

/* The memory behind a buffer for a stretch of time. A discard starts a new version, which has no
 * history and so nothing to wait for. */
struct version {
    struct history whole; /* in a partitioned buffer nothing writes it, so it orders nothing */
    struct evgpu_buf *buf;
    struct block block;
    bool tainted; /* a device faulted while it had this */
    CACHE_GAP(gap1);
    atomic_bool spoiled; /* see exec/task.h */
    CACHE_GAP(gap2);
};

struct parts {
    size_t size, count;
    atomic_bool *spoiled; /* one for each; apart from the histories, which the loop writes */
    struct history history[];
};

/* Beside the public flags. */
enum {
    /* With BUF_WRAPPED: a module's variable. When it is no longer used its release function is
     * called at once, and its struct stays until buf_forget(). */
    BUF_VARIABLE = 1 << 23,
    BUF_WRAPPED = 1 << 24,
    BUF_FILE = 1 << 25, /* with EVGPU_BUF_HOST, since it is the host that reads and writes it */
    BUF_GRAPH_SCRATCH = 1 << 26,
    BUF_UNWRITTEN = 1 << 27 /* shareable, with no write accepted since it was new or discarded */
};

struct evgpu_buf {
    struct evgpu_device *dev;
    size_t size;
    void *data;
    unsigned flags;
    uint32_t graphs,
        graph_writes; /* uses by graphs, and those that write. Each holds a reference */
    /* It lives while it has references or claims. A step's use is a claim from when the step is
     * added, and is active from when that is accepted until it ends. A loan is a claim too. */
    size_t refs, claims, active, loans;
    struct version *current;
    struct parts *parts;
    struct be_slab memory; /* for versions with no block: wrapped, or empty */
    struct file file;
    struct op release;
    struct version first;
};

/* These three give a status, with a sentence. The arguments have been checked. */
int evg_buf_new(struct evgpu_device *dev, unsigned flags, size_t size, struct evgpu_buf **out);
int evg_buf_wrap(struct evgpu_device *dev, unsigned flags, void *memory, size_t size,
                 evgpu_cb release, void *arg, struct evgpu_buf **out);
int evg_buf_partition(struct evgpu_buf *buf, size_t part_size);
void evg_buf_destroy(struct evgpu_buf *buf);
/* Gives buf other memory, if that is possible and would spare its next write a wait. */
void evg_buf_rename(struct evgpu_buf *buf);
/* A version that is not current any more has lost its last use. */
void evg_version_destroy(struct version *version);
/* The driver refused the version's slab. Finds it other memory, or else asks again. */
void evg_version_retry(struct version *version);
bool evg_buf_is_being_written(const struct evgpu_buf *buf, size_t offset, size_t size);
/* 0, or EVGPU_EDEPEND with a sentence. No write to that range is unfinished. */
int evg_check_sound(const struct evgpu_buf *buf, size_t offset, size_t size);

/* Frees the struct of a buffer that does not hold its handle any more. */
static inline void buf_forget(struct evgpu_buf *buf)
{
    free(buf->parts);
    cell_free(&device_loop(buf->dev)->cells, buf);
}

static inline void buf_unref(struct evgpu_buf *buf)
{
    INVARIANT(buf->refs > 0);
    if (--buf->refs == 0 && !buf->claims)
        evg_buf_destroy(buf);
}

static inline void buf_unclaim(struct evgpu_buf *buf)
{
    INVARIANT(buf->claims > 0);
    if (--buf->claims == 0 && !buf->refs)
        evg_buf_destroy(buf);
}

static inline bool buf_on_host(const struct evgpu_buf *buf)
{
    return buf->flags & EVGPU_BUF_HOST;
}

static inline bool buf_has_host_bytes(const struct evgpu_buf *buf)
{
    return buf->data && buf->size;
}

/* Both take WHOLE, or the number of a part. */
static inline struct history *buf_history(const struct evgpu_buf *buf, uint32_t part)
{
    return LIKELY(part == WHOLE) ? &buf->current->whole : &buf->parts->history[part];
}

static inline atomic_bool *buf_spoil_mark(const struct evgpu_buf *buf, uint32_t part)
{
    return LIKELY(part == WHOLE) ? &buf->current->spoiled : &buf->parts->spoiled[part];
}

/* The parts that a range touches: count of them, from first on. A buffer that is not partitioned
 * has one, WHOLE, which even an empty range touches. */
struct part_range {
    uint32_t first, count;
};

static inline struct part_range buf_parts_in(const struct evgpu_buf *buf, size_t offset,
                                             size_t size)
{
    if (!buf->parts)
        return (struct part_range){WHOLE, 1};

    size_t first = offset / buf->parts->size;

    return (struct part_range){
        (uint32_t)first, size ? (uint32_t)((offset + size - 1) / buf->parts->size - first + 1) : 0};
}

/* Turns an offset in the version's buffer into a place in a slab. */
static inline void version_locate(const struct version *version, struct be_arg *where)
{
    if (version->block.slab) {
        where->slab = &version->block.slab->be;
        where->offset += version->block.offset;
    }
}

static inline bool write_has_ended(const struct history *history, uint32_t write)
{
    return (int32_t)(history->writes_ended - write) >= 0;
}

#endif
