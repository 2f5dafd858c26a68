/* Makes a buffer of each kind. Memory that the library hands back is scribbled on and freed at
 * once, and a file is closed, so that any later use shows. Runs on the loop. */
#include "world.h"

#include <event2/buffer.h>
#include <evgpu/libevent.h>

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { MARGIN = 37 }; /* bytes of a file before its buffer's, and after */

struct loan {
    struct loan *next;
    struct world *world;
    struct shape shape;
    void *memory;
    struct evgpu_buf *buf; /* NULL once it has been released */
    bool from_driver;
    int fd;
};

/* By syscall(), since the fault sweeps make pread() and pwrite() fail. */
static void transfer(const struct loan *loan, long call, void *bytes, size_t size, size_t offset)
{
    REQUIRE(loan->world, NULL, syscall(call, (long)loan->fd, bytes, size, offset) == (long)size,
            "the test's file is too short");
}

static void close_file(const struct loan *loan)
{
    static const char zeros[2 * MARGIN];
    char margins[2 * MARGIN] = {0};

    transfer(loan, SYS_pread64, margins, MARGIN, 0);
    if (!loan->shape.missing)
        transfer(loan, SYS_pread64, margins + MARGIN, MARGIN, MARGIN + loan->shape.size);
    REQUIRE(loan->world, NULL, memcmp(margins, zeros, sizeof zeros) == 0,
            "a file was written outside its buffer");
    REQUIRE(loan->world, NULL, lseek(loan->fd, 0, SEEK_CUR) == 0, "a file's position moved");
    close(loan->fd);
}

static void end_loan(struct loan *loan)
{
    struct world *world = loan->world;
    struct loan **link = &world->loans;

    while (*link != loan)
        link = &(*link)->next;
    *link = loan->next;
    if (in_file(&loan->shape)) {
        close_file(loan);
    } else if (loan->from_driver) {
        driver_take_back(world->episode->device_names[loan->shape.device], &loan->shape,
                         loan->memory);
    } else {
        explicit_bzero(loan->memory, loan->shape.size);
        free(loan->memory);
    }
    free(loan);
}

static void on_returned(int status, void *arg)
{
    struct loan *loan = arg;
    struct world *world = loan->world;

    if (!world->closed)
        enter_callback(world, NULL);
    REQUIRE(world, NULL, loan->buf, "wrapped memory was released twice");
    REQUIRE(world, NULL, status == 0 || excused(world, status), "a release got %d", status);
    for (uint32_t slot = 0; slot < MAX_SHARED; slot++)
        REQUIRE(world, NULL, world->buf[slot] != loan->buf, "b%u was released while held", slot);
    loan->buf = NULL;
    if (status == 0)
        end_loan(loan);
    if (!world->closed)
        leave_callback(world, false);
}

void close_loans(struct world *world)
{
    while (world->loans) {
        REQUIRE(world, NULL, !world->loans->buf, "wrapped memory was never released");
        end_loan(world->loans);
    }
}

static int wrap(struct world *world, struct shape *shape, uint32_t salt, struct evgpu_buf **out)
{
    static const unsigned flags[] = {[MEMORY_DEVICE_WRAPPED] = EVGPU_BUF_DEVICE,
                                     [MEMORY_PAGEABLE] = EVGPU_BUF_HOST,
                                     [MEMORY_PINNED] = EVGPU_BUF_HOST | EVGPU_BUF_PINNED,
                                     [MEMORY_READONLY] = EVGPU_BUF_HOST | EVGPU_BUF_READONLY};
    struct loan *loan = allocate(sizeof *loan);
    bool from_driver = world->config.backend[shape->device] == BACKEND_CUDA &&
                       (on_device(shape) || shape->memory == MEMORY_PINNED);

    if (from_driver && world->episode->faulty) { /* only the library's calls are to fail */
        from_driver = false;
        *shape = (struct shape){MEMORY_PAGEABLE, shape->device, .size = shape->size};
    }
    *loan = (struct loan){world->loans, world, *shape, .from_driver = from_driver};
    world->loans = loan;
    if (from_driver)
        REQUIRE(world, NULL,
                driver_lend(world->episode->device_names[shape->device], shape, &loan->memory) == 0,
                "the driver would not give the test memory of its own");
    else
        loan->memory = allocate(shape->size);
    if (!on_device(shape))
        pattern(loan->memory, shape->size, salt);

    int status = evgpu_buf_wrap(world->device[shape->device].dev, flags[shape->memory],
                                loan->memory, shape->size, on_returned, loan, out);
    if (status)
        end_loan(loan);
    else
        loan->buf = *out;
    return status;
}

static const struct loan *loan_of(const struct world *world, const struct evgpu_buf *buf)
{
    const struct loan *loan = world->loans;

    while (loan->buf != buf)
        loan = loan->next;
    return loan;
}

void read_file(const struct world *world, const struct evgpu_buf *buf, unsigned char *bytes)
{
    transfer(loan_of(world, buf), SYS_pread64, bytes, evgpu_buf_size(buf), MARGIN);
}

void write_file(const struct world *world, const struct evgpu_buf *buf, uint32_t salt)
{
    const struct loan *loan = loan_of(world, buf);
    unsigned char *bytes = allocate(loan->shape.size);

    pattern(bytes, loan->shape.size, salt);
    transfer(loan, SYS_pwrite64, bytes, loan->shape.size - loan->shape.missing, MARGIN);
    free(bytes);
}

static int from_file(struct world *world, const struct shape *shape, uint32_t salt,
                     struct evgpu_buf **out)
{
    struct loan *loan = allocate(sizeof *loan);
    off_t length = MARGIN + shape->size + (shape->missing ? -(off_t)shape->missing : MARGIN);

    *loan = (struct loan){world->loans, world, *shape, .fd = memfd_create("model", MFD_CLOEXEC)};
    world->loans = loan;
    REQUIRE(world, NULL, ftruncate(loan->fd, length) == 0, "the test got no file of its own");

    int status = evgpu_buf_from_fd(world->device[shape->device].dev,
                                   writable(shape) ? 0 : EVGPU_BUF_READONLY, loan->fd, MARGIN,
                                   shape->size, on_returned, loan, out);
    if (status) {
        end_loan(loan);
        return status;
    }
    loan->buf = *out;
    write_file(world, *out, salt);
    return 0;
}

static void free_segment(const void *bytes, size_t size, void *arg)
{
    (void)bytes;
    explicit_bzero(arg, size);
    free(arg);
}

/* In up to four segments. NULL if libevent was refused memory. */
static struct evbuffer *segmented_pattern(uint32_t total, uint32_t salt)
{
    uint32_t segment = total / (1 + salt / 3 % 4) + 1;
    unsigned char *bytes = allocate(total);
    struct evbuffer *input = evbuffer_new();

    pattern(bytes, total, salt);
    for (uint32_t at = 0; input && at < total; at += segment) {
        uint32_t size = total - at < segment ? total - at : segment;
        void *copy = memcpy(allocate(size), bytes + at, size);

        if (evbuffer_add_reference(input, copy, size, free_segment, copy) != 0) {
            free(copy);
            evbuffer_free(input);
            input = NULL;
        }
    }
    free(bytes);
    return input;
}

static int from_evbuffer(struct world *world, const struct shape *shape, uint32_t salt,
                         struct evgpu_buf **out)
{
    uint32_t total = shape->size + salt % 3;
    struct evbuffer *input = segmented_pattern(total, salt);

    if (!input)
        return EVGPU_EAGAIN;
    int status = evgpu_buf_from_evbuffer(world->device[shape->device].dev, input, shape->size, out);

    REQUIRE(world, NULL, evbuffer_get_length(input) == (status ? total : total - shape->size),
            "evgpu_buf_from_evbuffer() gave %d and left %zu of %u bytes", status,
            evbuffer_get_length(input), total);
    evbuffer_free(input);
    return status;
}

static int from_pool(struct world *world, const struct shape *shape, uint32_t salt,
                     struct evgpu_buf **out)
{
    struct evgpu_device *dev = world->device[shape->device].dev;
    struct evgpu_device_stats stats = {.size = sizeof stats};
    bool device = on_device(shape);
    unsigned flags = (device ? EVGPU_BUF_DEVICE : EVGPU_BUF_HOST) |
                     (shape->memory == MEMORY_SHAREABLE ? EVGPU_BUF_SHAREABLE : 0);
    int status = evgpu_buf_new(dev, flags, shape->size, out);

    if (status == EVGPU_EAGAIN && evgpu_device_stats(dev, &stats) == 0) {
        uint64_t room =
            device ? stats.device_limit - stats.device_used : stats.host_limit - stats.host_used;
        REQUIRE(world, NULL, shape->size > room, "%u bytes were refused below the limit",
                shape->size);
    }
    if (status == 0 && !device)
        pattern(evgpu_buf_data(*out), shape->size, salt);
    return status;
}

static void note_status(int status, void *out)
{
    *(int *)out = status;
}

static int upload_and_freeze(struct evgpu *gpu, struct evgpu_device *dev, struct evgpu_buf *buf,
                             uint32_t salt)
{
    struct evgpu_chain *chain = evgpu_chain_new(dev);
    struct evgpu_buf *bytes = evgpu_scratch(chain, EVGPU_BUF_HOST, evgpu_buf_size(buf));
    int status = 0;

    if (bytes)
        pattern(evgpu_buf_data(bytes), evgpu_buf_size(buf), salt);
    evgpu_copy(chain, buf, bytes);
    evgpu_id id = evgpu_submit(chain, note_status, &status);
    while (evgpu_pending(gpu)) {
        ppoll(&(struct pollfd){.fd = evgpu_fd(gpu), .events = POLLIN}, 1, NULL, NULL);
        evgpu_dispatch(gpu);
    }
    return id < 0 ? (int)id : status ? status : evgpu_buf_freeze(buf);
}

/* The first holder and its handle are gone, in either order, before the import is used. */
static int from_other_handle(struct world *world, const struct shape *shape, uint32_t salt,
                             struct evgpu_buf **out)
{
    const struct evgpu_device_opts lean = {.size = sizeof lean,
                                           .compute_streams = 1,
                                           .device_reserve = EVGPU_NO_RESERVE,
                                           .host_reserve = EVGPU_NO_RESERVE};
    struct evgpu *gpu = NULL;
    struct evgpu_device *dev = NULL;
    struct evgpu_buf *first = NULL;
    int status = evgpu_new(NULL, &gpu);

    if (status == 0)
        status = evgpu_device_open(gpu, world->episode->device_names[shape->device], &lean, &dev);
    if (status == 0)
        status = evgpu_buf_new(dev, EVGPU_BUF_DEVICE | EVGPU_BUF_SHAREABLE, shape->size, &first);
    if (status == 0)
        status = upload_and_freeze(gpu, dev, first, salt);
    REQUIRE(world, NULL, !status || world->episode->faulty, "the other handle gave %d: %s", status,
            evgpu_last_error(gpu));
    status = status ? EVGPU_EAGAIN : evgpu_buf_import(world->device[shape->device].dev, first, out);
    world->tally->imports += status == 0;
    evgpu_buf_unref(salt % 2 ? first : NULL);
    evgpu_free(gpu);
    evgpu_buf_unref(salt % 2 ? NULL : first);
    return status;
}

int make_buffer(struct world *world, struct shape *shape, uint32_t salt, struct evgpu_buf **out)
{
    switch (shape->memory) {
    case MEMORY_DEVICE:
    case MEMORY_SHAREABLE:
    case MEMORY_HOST:
        return from_pool(world, shape, salt, out);
    case MEMORY_IMPORTED:
        return from_other_handle(world, shape, salt, out);
    case MEMORY_EVBUFFER:
        return from_evbuffer(world, shape, salt, out);
    case MEMORY_FILE:
    case MEMORY_FILE_READONLY:
        return from_file(world, shape, salt, out);
    default:
        return wrap(world, shape, salt, out);
    }
}
