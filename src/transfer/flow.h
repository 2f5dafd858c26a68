/* A flow is a copy, a fill or the replay of a graph, that moves in pieces without the loop's help.
 * So it can be overtaken and stopped between any two, and takes the same memory whatever its size.
 *
 * A flow waits in the line of a supply for each piece. The piece then passes through up to two
 * stages: a worker moves its bytes on the host, and a channel queues it on a stream. Everything
 * here is guarded by the pacer's lock, which is never held in a driver call or while bytes move. */
#ifndef EVG_FLOW_H
#define EVG_FLOW_H

#include "exec/async/feed.h"
#include "transfer/move.h"
#include "transfer/staging.h"

enum direction { UP, DOWN };

/* What a flow's speed depends on. */
enum link { LINK_UP = UP, LINK_DOWN = DOWN, LINK_LOCAL, LINK_PEER, LINK_COUNT };

enum route {
    ROUTE_STREAM, /* a stream does it all */
    ROUTE_UP,     /* a worker fills a chunk, and a stream uploads that */
    ROUTE_DOWN,   /* a stream downloads to a chunk, and a worker drains that */
    ROUTE_RELAY,  /* the same, but a flow of another device drains it */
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
    /* NULL, or the host's side of the bytes that are not yet cut, end to end: the source for
     * ROUTE_UP, and else the destination. */
    char *packed;
    void (*ended)(struct flow *flow); /* called once, on any thread, with no lock held */
    struct stretch rest;
    uint64_t latest; /* 0, or when it has to begin to be of any use: see RANK_LATE */
    uint8_t route, link;
    bool timed;

    bool in_line, begun;
    bool proven;           /* one of its host stages has come back */
    uint8_t length;        /* enum length */
    uint8_t shares;        /* that each of its pieces takes of a channel: see PIECE_SHARES */
    bool writing;          /* a worker has one of its pieces for its target */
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
    struct piece *sibling;         /* the next of all its supply's */
    struct staging *staging;       /* where its chunk is: the pacer's, or a spare piece's own */
    size_t chunk;                  /* an offset in that */
    struct flow *flow;             /* NULL while it is free */
    _Atomic uint64_t worker_since; /* 0 unless a worker is at it. That stores it without the lock */
    struct stretch stretch;
    char *packed;
    uint32_t overtaken; /* by so many others, while it was ready in its channel */
    struct job job;
    struct listener listener;
    struct be_result queued; /* how that went */
    bool queueing, over;     /* the pacer's thread is at it; the listener has heard meanwhile */
    struct flow relay;
};

struct supply {
    struct pacer *pacer;
    struct workers *workers;
    struct line flows[2]; /* by length */
    uint32_t overtaken;   /* single pieces that it has dealt since one of many */
    struct list free;
    struct piece *pieces;
    uint32_t free_count, spare_count;
    uint32_t shares; /* of the pieces that it has dealt */
};

/* A stream, as the pacer feeds it. */
struct channel {
    struct timeline *timeline;
    struct supply supply; /* for ROUTE_STREAM */
    struct piece pieces[CHANNEL_SHARES];
    struct list ready;
    uint32_t in_flight_shares;
    const atomic_uint *beside; /* NULL, or the pacer's count for the stream's direction */
    /* The loop stores a point that has to finish before another piece is queued. */
    _Atomic uint64_t paused_until;
    uint64_t held_since; /* 0, or when its next piece first found the stream taken or paused */
    struct list link;    /* in the pacer's channels, while it has pieces that are ready */
};

struct pacer {
    struct staging staging;
    /* The loop stores how many copies other streams have in flight, by direction. */
    atomic_uint beside[2];
    _Atomic size_t piece_size[LINK_COUNT]; /* stored under the lock; the loop reads it too */
    bool started;                          /* loop: that thread has been */
    struct workers thread, copiers, file_workers;
    struct job round, stall_check;
    bool checking;           /* that is queued */
    uint32_t failed_entries; /* the thread's own: into the context, in a row */
    pthread_mutex_t lock;
    struct list channels, in_flight;
    struct supply chunks[2], file_chunks, host_turns;
    struct piece pieces[STAGING_CHUNKS + MEMORY_CHUNKS];
};

/* Any thread. If the flow has a channel, that pacer's thread has been started. */
void evg_flow_start(struct pacer *pacer, struct flow *flow, uint64_t rank);
/* Loop, before it has heard of the flow's end. The first follows a halt. */
void evg_flow_recall(struct flow *flow);
void evg_flow_rerank(struct flow *flow, int priority, uint64_t latest);

/* ---- For pacer.c, under the lock. Flows that end are added to ended. ---- */

/* The flow that is to get the next piece, or NULL. */
struct flow *evg_supply_next(const struct supply *supply);
/* Whether the flow is to start no more pieces; its result then says why. */
bool evg_flow_stops(struct flow *flow);
/* The piece leaves its channel: for its host stage, or for good. Not for a relay that is to run. */
void evg_piece_leave_channel(struct piece *piece, struct be_result result, struct list *ended);
/* The supply has a new piece. */
void evg_supply_add(struct supply *supply, struct piece *piece, struct list *ended);
/* Unlocks, and tells the flows in ended. */
void evg_pacer_unlock(struct pacer *pacer, struct list *ended);

/* The lower goes first: by priority, and then a single piece before one of many, unless that has
 * been overtaken too often. */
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
