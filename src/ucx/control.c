/* Until the other end has proved that it has the key, this end buffers only a hello or a proof. */
#include "ucx/control.h"

#include "ucx/address.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Static_assert(crypto_auth_BYTES == SECRET_SIZE && crypto_auth_KEYBYTES == SECRET_SIZE, "sizes");

/* A proof is a MAC of this. It includes the role, so that one end cannot replay the other's
 * proof. */
struct transcript {
    struct hello hellos[2];
    uint32_t listens;
};

void evg_control_write(struct control *control, enum frame_type type, const void *body, size_t size)
{
    struct frame_header header = {htole32(type), htole32((uint32_t)size)};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)body, size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};

    if (sendmsg(control->fd, &message, MSG_NOSIGNAL) != (ssize_t)(sizeof header + size))
        shutdown(control->fd, SHUT_WR);
}

void evg_control_open(struct control *control, int fd, bool listens, const struct terms *terms)
{
    struct hello *own = &control->hellos[listens];

    *control =
        (struct control){.fd = fd, .listens = listens, .expected = FRAME_HELLO, .terms = *terms};
    own->trusted_network = htole32(terms->trusted_network);
    own->silence_ms = htole32(terms->silence_ms);
    randombytes_buf(own->nonce, sizeof own->nonce);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    evg_control_write(control, FRAME_HELLO, own, sizeof *own);
}

void evg_control_close(struct control *control)
{
    if (control->fd >= 0) {
        shutdown(control->fd, SHUT_WR); /* a forked child may have it too */
        close(control->fd);
    }
    free(control->body);
    control->fd = -1;
    control->body = NULL;
}

static enum control_news fail(struct control *control, const char *cause)
{
    control->cause = cause;
    return CONTROL_FAILED;
}

/* ---- The handshake ---- */

static struct transcript transcript_of(const struct control *control, bool listens)
{
    return (struct transcript){{control->hellos[0], control->hellos[1]}, htole32(listens)};
}

static void send_proof(struct control *control)
{
    struct transcript transcript = transcript_of(control, control->listens);
    unsigned char proof[SECRET_SIZE];

    crypto_auth(proof, (unsigned char *)&transcript, sizeof transcript, control->terms.key);
    evg_control_write(control, FRAME_PROOF, proof, sizeof proof);
}

static enum control_news take_hello(struct control *control)
{
    struct hello *other = memcpy(&control->hellos[!control->listens], control->body, sizeof *other);

    if (le32toh(other->trusted_network) != control->terms.trusted_network)
        return fail(control, "has another trusted_network; both ends need the same");
    if (!control->terms.trusted_network && !evg_socket_is_same_user(control->fd))
        return fail(control, "has hung up, or is not shown by the kernel to be this user's");
    if (!control->listens)
        send_proof(control);
    control->expected = FRAME_PROOF;
    return CONTROL_HEARD;
}

static enum control_news take_proof(struct control *control)
{
    struct transcript transcript = transcript_of(control, !control->listens);

    if (crypto_auth_verify(control->body, (unsigned char *)&transcript, sizeof transcript,
                           control->terms.key) != 0) {
        if (control->listens)
            evg_control_write(control, FRAME_REFUSAL, NULL, 0);
        return fail(control, "does not have the key");
    }
    if (control->listens)
        send_proof(control);
    control->expected = FRAME_ADDRESS;
    return CONTROL_PROVEN;
}

/* ---- Frames ---- */

static bool is_allowed(const struct control *control, uint32_t type, size_t size)
{
    switch (type) {
    case FRAME_HELLO:
        return control->expected == type && size == sizeof(struct hello);
    case FRAME_PROOF:
        return control->expected == type && size == SECRET_SIZE;
    case FRAME_REFUSAL:
        return control->expected == FRAME_PROOF && !size;
    case FRAME_ADDRESS:
        return control->expected == type && size && size <= MAX_ADDRESS_SIZE;
    case FRAME_HEARTBEAT:
        return control_is_proven(control) && !size;
    case FRAME_GOODBYE:
        return control_is_proven(control) && size == sizeof(struct goodbye);
    default:
        return false;
    }
}

static enum control_news take_frame(struct control *control, uint32_t type)
{
    control->received = 0;
    switch (type) {
    case FRAME_HELLO:
        return take_hello(control);
    case FRAME_PROOF:
        return take_proof(control);
    case FRAME_REFUSAL:
        return fail(control, "has refused the key");
    case FRAME_ADDRESS:
        control->expected = FRAME_HEARTBEAT;
        return CONTROL_ADDRESS;
    case FRAME_GOODBYE:
        return CONTROL_GOODBYE;
    default:
        return CONTROL_HEARD;
    }
}

/* Reads on until bytes start to end of the frame are at place. Returns whether they all are. */
static bool fill(struct control *control, void *place, size_t start, size_t end)
{
    if (control->received >= end)
        return true;

    ssize_t got =
        recv(control->fd, (char *)place + (control->received - start), end - control->received, 0);

    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        control->cause = "has closed the connection";
    control->received += got > 0 ? (size_t)got : 0;
    return control->received == end;
}

enum control_news evg_control_read(struct control *control)
{
    const size_t start = sizeof control->header;

    if (!control->received) {
        free(control->body);
        control->body = NULL;
    }
    if (fill(control, &control->header, 0, start)) {
        uint32_t type = le32toh(control->header.type), size = le32toh(control->header.size);

        if (!is_allowed(control, type, size))
            return fail(control, "does not speak this version of evgpu's protocol");
        if (size && !control->body && !(control->body = malloc(size)))
            return fail(control, "sent a frame for which there is no memory");
        if (fill(control, control->body, start, start + size))
            return take_frame(control, type);
    }
    return control->cause ? CONTROL_FAILED : CONTROL_NOTHING;
}
