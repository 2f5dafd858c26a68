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
    /* Writes are numbered and end in order. writer is the latest, and is valid only while
     * writes_ended is behind writes. */
    struct step *writer;
    uint32_t writes, writes_ended;
    uint32_t loans; /* a loan is an evbuffer's reference to the bytes */
    bool discarded; /* it has been discarded at least once */
    bool written;   /* of the writes and discards that have succeeded, the last was a write */
    bool stale; /* nothing that would clear it has been accepted since it was new or discarded */
};

/* The memory behind a buffer for a stretch of time. A discard starts a new version, which has no
 * history and so nothing to wait for. */
struct version {
    struct history whole; /* in a partitioned buffer nothing writes it, so it orders nothing */
    struct evgpu_buf *buf;
    struct block block;
    bool tainted;       /* a device faulted while a step was using this memory */
    char gap[16];       /* with the fields above, puts a cache line between whole and marks */
    struct marks marks; /* runners read these, so they come last in their cell */
    atomic_uchar mark;
};

struct parts {
    size_t size, count;
    struct marks marks;      /* they lie apart from the histories, which the loop writes */
    struct member **members; /* NULL until it has a group; then a list for each part */
    struct history history[];
};

/* Beside the public flags. */
enum {
    BUF_GROUP = 1 << 22,
    /* With BUF_WRAPPED: a module's variable. When its last reference goes, its release function is
     * called at once, but its struct stays until buf_forget(). */
    BUF_VARIABLE = 1 << 23,
    BUF_WRAPPED = 1 << 24,
    BUF_FILE = 1 << 25, /* with EVGPU_BUF_HOST, since it is the host that reads and writes it */
    BUF_GRAPH_SCRATCH = 1 << 26,
    BUF_OVERLAPS = 1 << 27,    /* it has ever overlapped a wrap, or as a wrap any buffer */
    BUF_PARTS_STALE = 1 << 28, /* shareable and partitioned: its next use clears all its parts */
    BUF_EXPOSED = 1 << 29      /* the caller has its address */
};

struct evgpu_buf {
    struct evgpu_device *dev;
    size_t size;
    void *data;
    unsigned flags;
    uint32_t graphs,
        graph_writes; /* uses by graphs, and those that write. Each holds a reference */
    /* The buffer lives while it has references or claims. A step's use is a claim from when the
     * step is added, and also counts as active from when its chain is accepted until the step ends.
     * A loan, which is an evbuffer's reference to the bytes, is a claim too. */
    size_t refs, claims;
    uint32_t active, loans;
    char *label; /* NULL, or as buf_label() gives it */
    struct version *current;
    struct parts *parts;
    struct be_slab memory;  /* for versions with no block: wrapped, or empty */
    struct tree_node place; /* in the handle's wraps */
    struct list in_slab;    /* until then, a pool's host buffer is among its slab's buffers */
    union {
        struct file file; /* with BUF_FILE */
        /* From a pool. old_versions counts those that a discard has replaced and that steps still
         * use. fallback is the latest of them, whose block the current version takes if its own
         * slab is not ready when that is destroyed. */
        struct {
            uint32_t old_versions;
            struct version *fallback;
            struct group *group; /* with BUF_GROUP */
        };
    };
    struct op release;
    struct version first;
};

/* These three give a status, with an error message. The arguments have been checked. */
int evg_buf_new(struct evgpu_device *dev, unsigned flags, size_t size, struct evgpu_buf **out);
int evg_buf_wrap(struct evgpu_device *dev, unsigned flags, void *memory, size_t size,
                 evgpu_cb release, void *arg, struct evgpu_buf **out);
int evg_buf_partition(struct evgpu_buf *buf, size_t part_size);
void evg_buf_destroy(struct evgpu_buf *buf);
/* For a discard: gives buf a new version, as register renaming does, if that saves its next write a
 * wait and the pool can spare the memory. */
void evg_buf_rename(struct evgpu_buf *buf);
/* A version that is not current any more has lost its last use. */
void evg_version_destroy(struct version *version);
/* The driver refused the version's slab. Moves the version to other memory, or else asks the driver
 * again. */
void evg_version_retry(struct version *version);
/* Whether any part that the range touches is, even through another wrap. */
bool evg_buf_is_being_written(const struct evgpu_buf *buf, size_t offset, size_t size);
/* Returns 0, or EVGPU_EDEPEND with an error message if the range is spoiled. All writes to the
 * range must have ended. */
int evg_check_sound(const struct evgpu_buf *buf, size_t offset, size_t size);

/* Frees the struct of a buffer that does not hold its handle any more. */
static inline void buf_forget(struct evgpu_buf *buf)
{
    if (buf->parts)
        free((void *)buf->parts->members);
    free(buf->parts);
    free(buf->label);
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

/* For an error message: "", or a space and the label in quotes. */
static inline const char *buf_label(const struct evgpu_buf *buf)
{
    return buf && buf->label ? buf->label : "";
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

/* Fills in all but its flags. */
static inline struct access buf_access(const struct evgpu_buf *buf, uint32_t part)
{
    if (LIKELY(part == WHOLE))
        return (struct access){&buf->current->marks, 0, 0};
    return (struct access){&buf->parts->marks, part, 0};
}

static inline unsigned buf_mark(const struct evgpu_buf *buf, uint32_t part)
{
    struct access access = buf_access(buf, part);

    return mark_get(access.marks, access.index);
}

static inline void buf_change_mark(const struct evgpu_buf *buf, uint32_t part, unsigned off,
                                   unsigned on)
{
    struct access access = buf_access(buf, part);

    mark_change(access.marks, access.index, off, on);
}

/* Whether it reads as zero until it is written. */
static inline bool buf_is_cleared(const struct evgpu_buf *buf)
{
    return !(buf->flags & (BUF_WRAPPED | BUF_EXPOSED | EVGPU_BUF_UNCLEARED)) && buf->size;
}

/* The same, where steps do the clearing. A host buffer is cleared when it is allocated instead. */
static inline bool buf_is_cleared_by_steps(const struct evgpu_buf *buf)
{
    return buf_is_cleared(buf) && !buf_on_host(buf);
}

/* Whether the first use of the buffer clears all its parts at once. A shareable buffer needs that,
 * since an import has no marks to say which parts are stale. For the same reason a graph clears the
 * parts that it discards. */
static inline bool buf_parts_stale_together(const struct evgpu_buf *buf)
{
    return buf->parts && buf->flags & EVGPU_BUF_SHAREABLE;
}

/* Whether the version can still take its fallback's block. If so, steps wait even if the driver has
 * refused its slab. */
static inline bool version_awaits_fallback(const struct version *version)
{
    const struct evgpu_buf *buf = version->buf;

    return !(buf->flags & BUF_WRAPPED) && buf->fallback && version == buf->current;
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

/* The bytes that a part has, or with WHOLE the buffer. Both offsets are the same. */
static inline struct evgpu_span buf_part_span(const struct evgpu_buf *buf, uint32_t part)
{
    size_t offset = part == WHOLE ? 0 : part * buf->parts->size;

    return (struct evgpu_span){
        offset, offset, min_u64(buf->size - offset, part == WHOLE ? SIZE_MAX : buf->parts->size)};
}

/* Turns where from an offset in the version's buffer into a slab and an offset in that. */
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
