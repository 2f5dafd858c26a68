/* A connection's control socket: the handshake, and the frames that follow it. It never blocks. */
#ifndef EVG_UCX_CONTROL_H
#define EVG_UCX_CONTROL_H

#include "ucx/protocol.h"

/* struct evgpu_peer_opts, once it has been checked. */
struct terms {
    unsigned char key[SECRET_SIZE]; /* hashed */
    uint32_t silence_ms;
    bool trusted_network;
};

enum control_news {
    CONTROL_NOTHING, /* for now */
    CONTROL_HEARD,   /* a frame that the connection need not act on */
    CONTROL_PROVEN,  /* the other end has the key, and has been sent our proof */
    CONTROL_ADDRESS, /* this and the next are in body, until the next read */
    CONTROL_GOODBYE,
    CONTROL_FAILED /* see cause */
};

struct control {
    int fd;
    bool listens;
    enum frame_type expected; /* FRAME_HEARTBEAT once the handshake is over */
    struct terms terms;
    struct hello hellos[2]; /* the connecting end's, and the listening end's */
    struct frame_header header;
    unsigned char *body;
    size_t received;   /* of the frame, with its header */
    const char *cause; /* what the other end did, as the end of a sentence that starts with it */
};

/* Takes the connected socket, and says hello. sodium_init() has succeeded. */
void evg_control_open(struct control *control, int fd, bool listens, const struct terms *terms);
void evg_control_close(struct control *control);
/* Reads up to one frame. Not to be called after CONTROL_FAILED or CONTROL_GOODBYE. */
enum control_news evg_control_read(struct control *control);
/* If the socket does not take the whole frame, it is shut down for writing, and the other end sees
 * EOF. */
void evg_control_write(struct control *control, enum frame_type type, const void *body,
                       size_t size);

static inline bool control_is_proven(const struct control *control)
{
    return control->expected == FRAME_ADDRESS || control->expected == FRAME_HEARTBEAT;
}

/* Valid once the other end's hello has come. */
static inline uint32_t control_other_silence_ms(const struct control *control)
{
    return le32toh(control->hellos[!control->listens].silence_ms);
}

#endif
