/* One connection's transfers, and the state that exchange.c, fragment.c and this file share. The
 * hub's thread only, unless a field says otherwise. */
#ifndef EVG_UCX_TRANSFER_H
#define EVG_UCX_TRANSFER_H

#include "ucx/hub.h"
#include "ucx/wire.h"

enum role { SENDS, RECEIVES };

/* What this end knows of a tag: its own step, or else what the other end has said of it. */
struct entry {
    struct tree_node node; /* its key is the tag */
    struct transfer *transfer;
    enum role role; /* of this end */
    enum note_kind said;
    uint64_t number;  /* of that note */
    struct list link; /* among the failures, if it is one */
};

/* One end of a transfer: a step. The loop fills in the fields up to entry. */
struct transfer {
    atomic_uint refs; /* the step's, and one for each of its two mails to the hub */
    struct exchange *exchange;
    struct external *external; /* the hub may use it from start until it has posted its end */
    uint64_t tag;
    enum role role;
    int halt; /* the status that the stop mail carries */
    struct mail start, stop;

    struct entry entry;
    enum { TRANSFER_NEW, TRANSFER_RUNNING, TRANSFER_OVER } state;
    struct be_result result;
    bool must_tell; /* if it fails, the other end has to be told */
    bool in_line;
    union ticket ticket;             /* in the exchange's line; later, in its over list */
    uint64_t count, started, landed; /* fragments */
    uint32_t in_flight;
    struct stretch rest; /* the bytes that no fragment has taken yet */
    struct list unsent;  /* a send's fragments, in order */
    char cause[128];
};

struct window {
    struct fragment *slots[WINDOW_SLOTS];
    uint32_t used;
    size_t size; /* of the fragments in them */
};

struct exchange {
    struct hub *hub;
    struct chore *chore;      /* that serves it */
    struct evgpu_device *dev; /* the one whose memory UCX may be given */
    struct wire wire;
    struct tree entries[2]; /* by role */
    struct list failures;   /* oldest first */
    uint32_t failure_count, ready_count, receive_count;
    struct window windows[2]; /* by role */
    uint64_t serial;          /* of the last fragment that was sent */
    struct line line;         /* sends that wait for a window slot */
    uint64_t turns;           /* serial numbers for that */
    struct goodbye goodbye;
    struct list outbox; /* batches of notes */
    struct list over;   /* transfers whose end is yet to be posted */
    bool opened;        /* the other end's first message has come */
    bool heard;         /* some message has come since the connection last looked */
    /* NULL, or why it cannot go on, as the end of a sentence that starts with the peer. */
    const char *broken;
    const char
        *closed; /* NULL, or the error message for its transfers, which lasts as long as they do */
};

void evg_note(struct exchange *exchange, struct note note);
/* Sends the notes, and only then tells the loop of the transfers that are over: the process may
 * exit as soon as it hears. Returns whether it sent any. */
bool evg_flush_notes(struct exchange *exchange);

/* Keeps the first failure. cause may be NULL, and has to outlast the step. */
void evg_transfer_fail(struct transfer *transfer, struct be_result result, const char *cause);
/* Puts it in line, takes it out, or ends it, as its state asks for. */
void evg_transfer_settle(struct transfer *transfer);

static inline void exchange_break(struct exchange *exchange, const char *cause)
{
    if (!exchange->broken)
        exchange->broken = cause;
}

static inline struct note failure_note(const struct transfer *transfer, int status)
{
    return (struct note){transfer->role == SENDS ? NOTE_SEND_FAILED : NOTE_RECEIVE_FAILED, 0,
                         transfer->tag, (uint32_t)status};
}

/* Any thread. */
static inline void transfer_unref(struct transfer *transfer)
{
    if (atomic_fetch_sub(&transfer->refs, 1) == 1)
        free(transfer);
}

#endif
