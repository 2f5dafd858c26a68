/* What two peers say to each other. Numbers are little-endian.
 *
 * On the control socket each sends frames: a hello, a proof of the key, its UCX address,
 * heartbeats, and a goodbye. The listener sends its proof only once it has checked the other's, so
 * a stranger learns nothing from which to guess the key.
 *
 * Through UCX go notes and fragments. A receive that starts says so in a note. The send then cuts
 * its bytes into fragments, each of which takes a slot of the window until a note answers it. So no
 * bytes move before they have a place, and a cancel takes effect at the next fragment. */
#ifndef EVG_UCX_PROTOCOL_H
#define EVG_UCX_PROTOCOL_H

#include "base/base.h"

#include <endian.h>

/* ---- The control socket ---- */

enum frame_type {
    FRAME_HELLO = 0x31677665, /* "evg1": the protocol's name and version */
    FRAME_PROOF = 1,
    FRAME_REFUSAL, /* in place of the listener's proof */
    FRAME_ADDRESS,
    FRAME_HEARTBEAT,
    FRAME_GOODBYE
};

struct frame_header {
    uint32_t type, size;
};

#define MAX_ADDRESS_SIZE (32 * KIB)
#define SECRET_SIZE 32 /* of a nonce, a hashed key and a proof */

struct hello {
    uint32_t trusted_network, silence_ms;
    unsigned char nonce[SECRET_SIZE];
};

/* ---- UCX ---- */

enum message_id { MESSAGE_NOTES, MESSAGE_FRAGMENT, MESSAGE_IDS };

#define FRAGMENT_SIZE MIB
/* The window of each direction. It also bounds the memory in which a connection stages. */
#define WINDOW_SLOTS 256
#define WINDOW_SIZE (8 * FRAGMENT_SIZE)
/* Receives of one connection that have started, and so what the other end remembers of them. */
#define MAX_RECEIVES (1U << 20)
#define MAX_FAILURES 65536 /* that an end remembers for steps that have yet to come */

enum note_kind {
    NOTE_OPEN = 1,       /* pads the first message, which shows that UCX gets through */
    NOTE_READY,          /* tag; number: the receive's size */
    NOTE_SEND_FAILED,    /* tag; number: the status, as 32 bits */
    NOTE_RECEIVE_FAILED, /* the same */
    NOTE_MISMATCH,       /* tag; number: the send's size */
    NOTE_LANDED,         /* slot; number: the fragment's serial */
    NOTE_DROPPED         /* the same, for a receive that has failed */
};

struct note {
    uint32_t kind, slot;
    uint64_t tag, number;
};

#define MAX_NOTES 128 /* in one message */

/* A transfer's fragments are sent in order. There is at least one; all but the last are full. */
struct fragment_header {
    uint64_t tag, index;
    uint64_t serial; /* among the connection's fragments in that direction, from 1 */
    uint64_t slot;
};

enum goodbye_reason {
    GOODBYE_GAVE_UP,    /* the sender has lost its peer, for a cause of its own */
    GOODBYE_FREED,      /* the caller freed the sender's end */
    GOODBYE_WIRE_FAILED /* which it may have because the receiver closed it */
};

/* A forced close of the UCX endpoint may lose the last NOTE_LANDED notes, so this repeats them. */
struct goodbye {
    uint64_t reason;               /* an enum goodbye_reason */
    uint64_t landed[WINDOW_SLOTS]; /* the serial of the last fragment that landed in each slot */
};

#endif
