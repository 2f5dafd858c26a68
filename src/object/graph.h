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
    GRAPH_CLOSED /* it has let go of its buffers and modules */
};

/* One allocation, with all that it points to. */
struct evgpu_graph {
    struct be_graph be;
    struct be_command *commands; /* the same as be's */
    struct evgpu_device *dev;
    size_t refs; /* the caller's, and one for each run */
    enum graph_state state;
    /* The uses from ordered_count on are of its scratch buffers. A run needs those only until the
     * graph is ready. */
    struct graph_use *uses;
    size_t use_count, ordered_count;
    uint64_t launches, bytes_copied;
    char label[TRACE_TEXT];
    struct list link;
    struct list waiting; /* chains; moved to the handle's woken when it has been built */
    struct job job;
    struct mail mail;
};

/* Takes references to a new graph's buffers and modules, and builds it if their memory is ready. */
void evg_graph_start(struct evgpu_graph *graph);
/* Call this once its buffers' memory is ready. Returns whether the graph is ready to run; if not,
 * the loader is building it. */
bool evg_graph_prepare(struct evgpu_graph *graph);
void evg_graph_unref(struct evgpu_graph *graph);
/* For evgpu_free(), with nothing pending: closes those that are left. Blocks. */
void evg_graphs_close(struct evgpu_device *dev);

#endif
