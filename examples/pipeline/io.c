/* A regular file is a file buffer, which evgpu copies to and from. Anything else is a stream, read
 * and written by offloads. So are standard input and output, whose position others share. */
#include "io.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

static bool refuse(const char *name, const char *cause)
{
    fprintf(stderr, "pipeline: %s: %s\n", name, cause);
    return false;
}

static bool is_path(const char *path)
{
    return path && strcmp(path, "-") != 0;
}

/* Each is opened the wrong way round, so that using it is still an error. */
void io_guard_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

static bool open_end(struct end *end, const char *path, int flags, struct stat *status)
{
    if (is_path(path)) {
        end->name = path;
        end->fd = open(path, flags | O_CLOEXEC, 0666);
    }
    if (end->fd < 0 || fstat(end->fd, status) != 0)
        return refuse(end->name, strerror(errno));
    end->is_file = is_path(path) && S_ISREG(status->st_mode);
    return !S_ISDIR(status->st_mode) || refuse(end->name, strerror(EISDIR));
}

static bool make_buf(struct end *end, struct evgpu_device *dev, size_t size)
{
    int status = end->is_file ? evgpu_buf_from_fd(dev, 0, end->fd, 0, size, NULL, NULL, &end->buf)
                              : evgpu_buf_new(dev, EVGPU_BUF_DEVICE, 0, &end->buf);

    return status == 0 || refuse(end->name, evgpu_strerror(status));
}

bool io_open(struct io *io, struct evgpu_device *dev, const struct options *options)
{
    struct stat in = {0}, out = {0};

    *io = (struct io){.in = {.name = "standard input", .fd = STDIN_FILENO},
                      .out = {.name = "standard output", .fd = STDOUT_FILENO},
                      .sound = UINT64_MAX};
    if (options->from)
        io->in = (struct end){.name = options->from, .fd = -1};
    if (options->to)
        io->out = (struct end){.name = options->to, .fd = -1};
    /* UCX prints its errors on the standard output, where they would mix with ours. */
    if (options->from && !options->to && !is_path(options->output)) {
        io->out.fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
        dup2(STDERR_FILENO, STDOUT_FILENO);
    }
    /* No O_TRUNC: the output may yet turn out to be the input. */
    if ((!options->from && !open_end(&io->in, options->input, O_RDONLY, &in)) ||
        (!options->to && !open_end(&io->out, options->output, O_WRONLY | O_CREAT, &out)))
        return false;
    if (S_ISREG(out.st_mode) && out.st_dev == in.st_dev && out.st_ino == in.st_ino)
        return refuse(io->out.name, "the output is the same file as the input");
    if (io->out.is_file && ftruncate(io->out.fd, 0) != 0)
        return refuse(io->out.name, strerror(errno));

    /* A copy needs its size in advance. Files in /proc and /sys have no blocks, and a false one. */
    io->size = S_ISREG(in.st_mode) ? (uint64_t)in.st_size : 0;
    io->in.is_file &= in.st_blocks > 0;
    io->out.is_file &= io->in.is_file;
    io->stop = eventfd(0, EFD_CLOEXEC);
    if (io->stop < 0)
        return refuse("eventfd", strerror(errno));
    return make_buf(&io->in, dev, io->size) && make_buf(&io->out, dev, io->size);
}

bool io_close(struct io *io)
{
    /* Chunks after one that failed may have been written, and the output must have no gap. */
    if (io->out.is_file && io->sound < io->size && ftruncate(io->out.fd, (off_t)io->sound) != 0)
        refuse(io->out.name, strerror(errno));
    close(io->stop);
    if (io->in.fd >= 0)
        close(io->in.fd);
    return io->out.fd < 0 || close(io->out.fd) == 0 || refuse(io->out.name, strerror(errno));
}

void io_stop(const struct io *io)
{
    eventfd_write(io->stop, 1);
}

/* ---- Streams, on workers ---- */

static int read_stream(void *const *args, void *arg)
{
    struct chunk *chunk = arg;
    struct io *io = chunk->io;
    size_t size = evgpu_buf_size(chunk->host);

    for (chunk->length = 0; chunk->length < size && !io->ended;) {
        struct pollfd fds[] = {{io->in.fd, POLLIN, 0}, {io->stop, POLLIN, 0}};
        ssize_t got = poll(fds, 2, -1);

        if (fds[1].revents)
            return ECANCELED;
        if (got > 0)
            got = read(io->in.fd, (char *)args[0] + chunk->length, size - chunk->length);
        if (got < 0 && errno != EINTR && errno != EAGAIN)
            return errno;
        if (got > 0)
            chunk->length += (size_t)got;
        io->ended = got == 0;
    }
    return 0;
}

static int write_stream(void *const *args, void *arg)
{
    const struct chunk *chunk = arg;
    int fd = chunk->io->out.fd;

    for (size_t done = 0; done < chunk->length;) {
        ssize_t put = write(fd, (const char *)args[0] + done, chunk->length - done);

        if (put >= 0)
            done += (size_t)put;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1);
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

/* ---- The steps ---- */

/* An empty device buffer stands for a stream. Steps that declare it run in submission order, and
 * once one has failed the later ones are skipped, so the output never has a gap. */
static struct evgpu_arg in_turn(const struct end *end)
{
    return EVGPU_RANGE(EVGPU_ARG_READ | EVGPU_ARG_WRITE | EVGPU_ARG_HIDDEN, end->buf, 0, 0);
}

void io_add_read(struct evgpu_chain *chain, struct chunk *chunk)
{
    const struct io *io = chunk->io;
    uint64_t left = io->size - chunk->offset;
    size_t size = evgpu_buf_size(chunk->device);

    if (io->in.is_file) {
        chunk->length = left < size ? left : size;
        evgpu_copy_range(chain, chunk->device, 0, io->in.buf, chunk->offset, chunk->length);
    } else {
        evgpu_offload(chain, (struct evgpu_arg[]){EVGPU_OUT(chunk->host), in_turn(&io->in)}, 2,
                      read_stream, chunk);
        evgpu_copy(chain, chunk->device, chunk->host);
    }
}

void io_add_write(struct evgpu_chain *chain, struct chunk *chunk)
{
    const struct io *io = chunk->io;

    if (io->out.is_file) {
        evgpu_copy_range(chain, io->out.buf, chunk->offset, chunk->device, 0, chunk->length);
    } else {
        evgpu_copy(chain, chunk->host, chunk->device);
        evgpu_offload(chain, (struct evgpu_arg[]){EVGPU_IN(chunk->host), in_turn(&io->out)}, 2,
                      write_stream, chunk);
    }
}
