/* A recorded graph: its commands, what they use, and the back end's own form of it. */
#ifndef EVG_GRAPH_H
#define EVG_GRAPH_H

#include "object/buffer.h"

/* What a run as a whole does to one buffer or part. */
struct graph_use {
    struct evgpu_buf *buf;
    uint32_t part, flags; /* ACCESS_* */
};

enum graph_state {
    GRAPH_RECORDED, /* its commands have no addresses yet */
    GRAPH_BUILDING, /* the device's loader has it */
    GRAPH_READY,
    GRAPH_CLOSED /* it holds nothing */
};

/* One allocation, with all that it points to. */
struct evgpu_graph {
    struct be_graph be;
    struct be_command *commands; /* the same as be's */
    struct evgpu_device *dev;
    size_t refs; /* the caller's, and one for each run */
    enum graph_state state;
    /* Those from ordered_count on are its scratch, which a run needs only until the graph is ready.
     */
    struct graph_use *uses;
    size_t use_count, ordered_count;
    uint64_t launches, bytes_copied;
    char label[TRACE_TEXT];
    struct list link;
    struct list waiting; /* chains; moved to the handle's woken when it has been built */
    struct job job;
    struct mail mail;
};

/* Takes hold of what a newly recorded graph uses, and builds it if it can yet. */
void evg_graph_start(struct evgpu_graph *graph);
/* Its buffers' memory is ready. Returns whether the graph is; if not, it is being built. */
bool evg_graph_prepare(struct evgpu_graph *graph);
void evg_graph_unref(struct evgpu_graph *graph);
/* For evgpu_free(), with nothing pending: closes those that are left. Blocks. */
void evg_graphs_close(struct evgpu_device *dev);

#endif
