/* Moves one piece of a copy on the host. Runs on a worker, which blocks the signals that a full
 * file or a closed pipe would raise. */
#include "transfer/move.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define GATHER_SIZE (64 * KIB)
#define MAX_TRIES 8

/* O_DIRECT refuses I/O that is not aligned to the disk's blocks, so such I/O goes through the page
 * cache. Opening the file again would lose the process's locks on it, so the flag is switched off
 * for a moment instead. Another worker may switch it back on too soon, hence the retries. */
static ssize_t transfer(int fd, bool writing, char *memory, size_t size, uint64_t at)
{
    ssize_t done = -1;

    for (int tries = 0, flags = 0; tries < MAX_TRIES; tries++) {
        bool switched = flags > 0 && flags & O_DIRECT && fcntl(fd, F_SETFL, flags & ~O_DIRECT) == 0;

        do
            done =
                writing ? pwrite(fd, memory, size, (off_t)at) : pread(fd, memory, size, (off_t)at);
        while (done < 0 && errno == EINTR);

        int error = errno;

        if (switched)
            (void)fcntl(fd, F_SETFL, flags);
        if (done < 0 && error == EINVAL)
            flags = fcntl(fd, F_GETFL);
        errno = error;
        if (done >= 0 || error != EINVAL)
            break;
    }
    return done;
}

/* Advances *at past what it has moved, and returns 0 or a code. */
static int move_file(int fd, bool writing, const char *memory, size_t size, uint64_t *at)
{
    while (size) {
        ssize_t done = transfer(fd, writing, (char *)memory, size, *at);

        if (done <= 0)
            return done ? errno : writing ? ENOSPC : FILE_ENDED;
        memory += done;
        size -= (size_t)done;
        *at += (uint64_t)done;
    }
    return 0;
}

static int write_segments(int fd, const struct segments *segments, size_t offset, size_t size,
                          uint64_t *at)
{
    char gathered[GATHER_SIZE];
    int code = 0;

    for (size_t done = 0; done < size && !code; done += sizeof gathered) {
        size_t part = min_u64(size - done, sizeof gathered);

        evg_segments_read(segments, offset + done, gathered, part);
        code = move_file(fd, true, gathered, part, at);
    }
    return code;
}

/* On Linux pwrite() ignores its offset if the descriptor appends. */
static int check_writable(int fd)
{
    int flags = fcntl(fd, F_GETFL);

    return flags < 0 ? errno : flags & O_APPEND ? FILE_APPENDS : 0;
}

static char *address_in(const struct be_command *copy, int side, size_t offset)
{
    return copy->args[side] ? (char *)copy->args[side] + offset : NULL;
}

static int move_span(const struct be_command *copy, struct evgpu_span span, const struct ends *ends,
                     bool first, uint64_t *at)
{
    if (copy->kind == BE_FILL) {
        memset((char *)copy->args[0] + span.dst_offset, copy->byte, span.size);
        return 0;
    }

    const struct segments *segments = ends->from ? NULL : copy->where[1].slab->segments;
    size_t source_offset = copy->where[1].offset + span.src_offset;
    char *to = ends->to ? ends->to : address_in(copy, 0, span.dst_offset);
    const char *from = ends->from ? ends->from : address_in(copy, 1, span.src_offset);

    if (ends->source) {
        *at = ends->source->offset + source_offset;
        return move_file(ends->source->fd, false, to, span.size, at);
    }
    if (ends->target) {
        int fd = ends->target->fd, code = first ? check_writable(fd) : 0;

        *at = ends->target->offset + copy->where[0].offset + span.dst_offset;
        if (code)
            return code;
        return segments ? write_segments(fd, segments, source_offset, span.size, at)
                        : move_file(fd, true, from, span.size, at);
    }
    if (segments)
        evg_segments_read(segments, source_offset, to, span.size);
    else
        memmove(to, from, span.size); /* two wraps may overlap */
    return 0;
}

struct be_result evg_move(const struct be_command *copy, struct stretch piece, struct ends ends,
                          uint64_t *failed_at)
{
    for (bool first = true; piece.size; first = false) {
        struct evgpu_span span = evg_take_span(copy, &piece);
        int code = move_span(copy, span, &ends, first, failed_at);

        if (code)
            return (struct be_result){EVGPU_EIO, code};
        if (ends.to)
            ends.to += span.size;
        if (ends.from)
            ends.from += span.size;
    }
    return BE_OK;
}

void evg_explain_file_error(bool writing, int code, uint64_t failed_at, struct why *why)
{
    char text[128];
    const char *cause = code == FILE_ENDED     ? "the file ends too soon"
                        : code == FILE_APPENDS ? "the descriptor has O_APPEND set"
                                               : strerror_r(code, text, sizeof text);

    evg_fail(why, EVGPU_EIO, "cannot %s the file at offset %" PRIu64 ": %s",
             writing ? "write" : "read", failed_at, cause);
}
