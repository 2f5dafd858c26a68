/* A flow is a copy, a fill or the replay of a graph, that moves in pieces without the loop's help.
 * So it can be overtaken or stopped between any two pieces, and takes the same memory whatever its
 * size.
 *
 * A supply is a fixed set of pieces, and a flow waits in its line for each one. The piece then
 * passes through up to two stages: a worker moves its bytes on the host, and a channel queues it on
 * a stream.
 *
 * Everything here is guarded by the pacer's lock, which is never held in a driver call or while
 * bytes move. */
#ifndef EVG_FLOW_H
#define EVG_FLOW_H

#include "exec/async/feed.h"
#include "transfer/move.h"
#include "transfer/staging.h"

enum direction { UP, DOWN };

/* The path that a flow's bytes take. The pacer learns a piece size for each. */
enum link {
    LINK_UP = UP,
    LINK_DOWN = DOWN,
    LINK_STAGED_UP, /* these two say how many chunks to queue, and do not cut other copies */
    LINK_STAGED_DOWN,
    LINK_LOCAL,
    LINK_PEER,
    LINK_COUNT
};

enum route {
    ROUTE_STREAM, /* a stream does it all */
    ROUTE_UP,     /* a worker copies into a pinned chunk, and a stream uploads that */
    ROUTE_DOWN,   /* a stream downloads to a pinned chunk, and a worker copies it out */
    ROUTE_RELAY,  /* the same, but a flow of another device uploads the chunk */
    ROUTE_HOST    /* a worker does it all */
};

enum { CHANNEL_SHARES = PIECES_IN_FLIGHT * PIECE_SHARES };

enum length { ONE_PIECE, MANY_PIECES };

struct flow {
    /* Whoever starts the flow sets these. */
    const struct be_command *command;
    const atomic_int *halt;          /* its chain's: read before each piece */
    struct channel *channel, *relay; /* as its route needs them */
    const struct file *target, *source;
    /* NULL, or a contiguous host buffer for the bytes that no piece has taken yet. It is the source
     * for ROUTE_UP, and otherwise the destination. */
    char *packed;
    void (*ended)(struct flow *flow); /* called once, on any thread, with no lock held */
    struct stretch rest;
    uint64_t latest; /* 0, or the time after which it is passed over: see RANK_LATE */
    uint8_t route, link;
    bool timed;

    bool in_line, begun;
    bool proven;           /* a worker has finished one of its pieces */
    uint8_t length;        /* enum length */
    uint8_t shares;        /* eighths of a full piece that each of its pieces counts for */
    bool writing;          /* a worker is writing one of its pieces to the target file */
    struct list unwritten; /* the pieces that wait for that one */
    uint32_t pieces;
    uint64_t started_at; /* when it got its first piece, or 0 */
    struct supply *supply;
    union ticket ticket;
    /* Final when ended is called. */
    struct be_result result;
    uint64_t failed_at;   /* see evg_move() */
    uint64_t nanoseconds; /* its pieces' together, if it is timed */
};

struct piece {
    struct list link; /* among the free, the ready, those in flight or the unwritten */
    struct supply *supply;
    struct piece *sibling;         /* the next in its supply's list of all pieces */
    struct staging *staging;       /* where its chunk is: the pacer's, or a spare piece's own */
    size_t chunk;                  /* an offset in that */
    struct flow *flow;             /* NULL while it is free */
    _Atomic uint64_t worker_since; /* when a worker began it, or 0; stored without the lock */
    struct stretch stretch;
    char *packed;
    uint32_t overtaken; /* how many later pieces have passed it in its channel's ready list */
    struct job job;
    struct listener listener;
    struct be_result queued; /* the result of queueing it on the stream */
    bool queueing, over;     /* the pacer's thread is queueing it; its marker has completed */
    struct flow relay;
};

struct supply {
    struct pacer *pacer;
    struct workers *workers;
    struct line flows[2]; /* by length */
    uint32_t overtaken;   /* one-piece flows served in a row while a longer flow waited */
    struct list free;
    struct piece *pieces;
    uint32_t free_count, spare_count;
    uint32_t shares; /* of its pieces that are in use, in eighths of a full piece */
};

/* A stream, as the pacer feeds it. */
struct channel {
    struct timeline *timeline;
    struct supply supply; /* for ROUTE_STREAM */
    struct piece pieces[CHANNEL_SHARES];
    struct list ready;
    uint32_t in_flight_shares;
    const atomic_uint *beside; /* NULL, or pacer->beside for this transfer stream's direction */
    /* The loop stores a point that has to finish before another piece is queued. */
    _Atomic uint64_t paused_until;
    uint64_t held_since; /* 0, or when its next piece first found the stream taken or paused */
    struct list link;    /* in the pacer's channels, while it has pieces that are ready */
};

struct pacer {
    struct staging staging;
    /* By direction: the copies in flight on streams other than the transfer stream. The loop stores
     * it. */
    atomic_uint beside[2];
    _Atomic size_t piece_size[LINK_COUNT]; /* stored under the lock; the loop reads it too */
    bool started;                          /* loop only: the pacer's thread has been started */
    struct workers thread, copiers, file_workers;
    struct job round, stall_check;
    bool checking;           /* stall_check is queued */
    uint32_t failed_entries; /* be_enter() failures in a row; the pacer's thread only */
    pthread_mutex_t lock;
    struct list channels, in_flight;
    struct supply chunks[2], file_chunks, host_turns;
    struct piece pieces[STAGING_CHUNKS + MEMORY_CHUNKS];
};

/* Any thread. If the flow has a channel, that pacer's thread has been started. */
void evg_flow_start(struct pacer *pacer, struct flow *flow, uint64_t rank);
/* Loop, before it has opened the flow's ended mail. Call evg_flow_recall() after halting the
 * chain. */
void evg_flow_recall(struct flow *flow);
void evg_flow_rerank(struct flow *flow, int priority, uint64_t latest);

/* ---- For pacer.c, under the lock. Flows that end are added to ended. ---- */

/* The flow that is to get the next piece, or NULL. */
struct flow *evg_supply_next(const struct supply *supply);
/* Whether the flow is to start no more pieces; its result then says why. */
bool evg_flow_stops(struct flow *flow);
/* The piece leaves its channel: for its host stage, or for good. Not for a relay that is to run. */
void evg_piece_leave_channel(struct piece *piece, struct be_result result, struct list *ended);
/* Adds a piece to the supply, and gives it to a flow if one is waiting. */
void evg_supply_add(struct supply *supply, struct piece *piece, struct list *ended);
/* Unlocks, and then calls the ended function of each flow in that list. */
void evg_pacer_unlock(struct pacer *pacer, struct list *ended);

/* A sort key; the lower goes first. It orders by priority, and then puts a one-piece flow before a
 * longer one, unless that has been overtaken too often. */
static inline uint64_t flow_class(const struct flow *flow, uint32_t overtaken)
{
    return 2 * (flow->ticket.rank >> RANK_SHIFT) +
           (flow->length == MANY_PIECES && overtaken < MAX_OVERTAKES);
}

static inline char *chunk_of(const struct piece *piece)
{
    return piece->staging->slab.address + piece->chunk;
}

#endif
