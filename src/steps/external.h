/* A step whose bytes another library moves: libevgpu-ucx's sends and receives. */
#ifndef EVG_EXTERNAL_H
#define EVG_EXTERNAL_H

#include "steps/add.h"

/* The other library's side of such a step. These run on the loop. */
struct external_owner {
    /* The step may run. From here on its owner has to post ended, once, from any thread. */
    void (*start)(void *arg);
    /* Called at most once, if the chain is halted while the step runs, or the step will never
     * start. */
    void (*stop)(void *arg, int status);
    /* The last call: it is over, or its chain was never accepted. */
    void (*drop)(void *arg);
};

struct external_plan {
    const struct external_owner *owner;
    void *arg;
    bool writes; /* a receive, and not a send */
    struct evgpu_buf *buf;
    const struct evgpu_extent *extents;
    size_t count;
    int mistake; /* 0, or what the owner refuses the step with */
    const char *sentence;
};

/* The loop fills this in before start. From then until it opens ended, it writes only stopped. */
struct external {
    struct step step;
    const struct external_owner *owner;
    void *arg;
    bool writes, stopped;
    /* The extents in their given order. Both offsets of a span are the one in the buffer. */
    struct be_spans spans;
    size_t size;
    char *address; /* of the buffer; NULL if it has none */
    bool on_host;  /* any thread can reach that address */
    struct be_command copy;
    uint64_t rank, started_at;
    /* Its owner stores these two, and then posts ended. */
    struct be_result result;
    const char *cause; /* NULL, or the rest of a sentence, which lasts until drop */
    struct mail ended;
};

/* NULL after a mistake, and then the owner is never called. */
struct external *evg_external_add(struct evgpu_chain *chain, const struct external_plan *plan);
/* Any thread, while the step runs. Starts a flow that copies a stretch of the step's spans between
 * the buffer and packed. The stretch must not be empty. Set flow->ended first; the outcome is then
 * in flow->result. */
void evg_external_stage(struct external *external, struct flow *flow, struct stretch stretch,
                        char *packed);

#endif
