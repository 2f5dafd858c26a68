/* Memory and files of the test's own, and the buffers that wrap them. Once its last wrap has been
 * released, memory is scribbled on and freed, and a file is closed, so that any later use shows.
 * Runs on the loop. */
#include "world.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { MARGIN = 37 }; /* bytes of a file before its store's, and after */

struct store {
    struct world *world;
    struct shape shape; /* its first wrap's, which has all of it */
    uint32_t loans;
    bool wrapped_again;
    char *memory;
    bool from_driver;
    int fd;
};

/* One wrap. */
struct loan {
    struct loan *next;
    struct store *store;
    uint32_t base;
    struct evgpu_buf *buf; /* NULL once it has been released */
};

/* By syscall(), since the fault sweeps make pread() and pwrite() fail. */
static void transfer(const struct store *store, long call, void *bytes, size_t size, size_t offset)
{
    REQUIRE(store->world, NULL, syscall(call, (long)store->fd, bytes, size, offset) == (long)size,
            "the test's file is too short");
}

static void close_file(const struct store *store)
{
    static const char zeros[2 * MARGIN];
    char margins[2 * MARGIN] = {0};

    transfer(store, SYS_pread64, margins, MARGIN, 0);
    if (!store->shape.missing)
        transfer(store, SYS_pread64, margins + MARGIN, MARGIN, MARGIN + store->shape.size);
    REQUIRE(store->world, NULL, memcmp(margins, zeros, sizeof zeros) == 0,
            "a file was written outside its buffer");
    REQUIRE(store->world, NULL, lseek(store->fd, 0, SEEK_CUR) == 0, "a file's position moved");
    close(store->fd);
}

static void free_store(struct store *store)
{
    if (in_file(&store->shape)) {
        close_file(store);
    } else if (store->from_driver) {
        driver_take_back(store->world->episode->device_names[store->shape.device], &store->shape,
                         store->memory);
    } else {
        explicit_bzero(store->memory, store->shape.size);
        free(store->memory);
    }
    free(store);
}

static void end_loan(struct loan *loan)
{
    struct loan **link = &loan->store->world->loans;

    while (*link != loan)
        link = &(*link)->next;
    *link = loan->next;
    if (--loan->store->loans == 0)
        free_store(loan->store);
    free(loan);
}

static void on_returned(int status, void *arg)
{
    struct loan *loan = arg;
    struct world *world = loan->store->world;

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

static int wrap(struct store *store, const struct shape *shape, struct evgpu_buf **out)
{
    static const unsigned flags[] = {[MEMORY_DEVICE_WRAPPED] = EVGPU_BUF_DEVICE,
                                     [MEMORY_PAGEABLE] = EVGPU_BUF_HOST,
                                     [MEMORY_PINNED] = EVGPU_BUF_HOST | EVGPU_BUF_PINNED,
                                     [MEMORY_READONLY] = EVGPU_BUF_HOST | EVGPU_BUF_READONLY,
                                     [MEMORY_FILE] = 0,
                                     [MEMORY_FILE_READONLY] = EVGPU_BUF_READONLY};
    struct world *world = store->world;
    struct evgpu_device *dev = world->device[shape->device].dev;
    struct loan *loan = allocate(sizeof *loan);

    *loan = (struct loan){world->loans, store, .base = shape->base};
    world->loans = loan;
    store->loans++;

    int status = in_file(shape)
                     ? evgpu_buf_from_fd(dev, flags[shape->memory], store->fd, MARGIN + shape->base,
                                         shape->size, on_returned, loan, out)
                     : evgpu_buf_wrap(dev, flags[shape->memory], store->memory + shape->base,
                                      shape->size, on_returned, loan, out);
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
    const struct loan *loan = loan_of(world, buf);

    transfer(loan->store, SYS_pread64, bytes, evgpu_buf_size(buf), MARGIN + loan->base);
}

void write_file(const struct world *world, const struct evgpu_buf *buf, uint32_t salt)
{
    const struct loan *loan = loan_of(world, buf);
    uint32_t size = (uint32_t)evgpu_buf_size(buf);
    unsigned char *bytes = allocate(size);

    pattern(bytes, size, salt);
    transfer(loan->store, SYS_pwrite64, bytes, size - loan->store->shape.missing,
             MARGIN + loan->base);
    free(bytes);
}

static void open_file(struct store *store)
{
    const struct shape *shape = &store->shape;
    off_t length = MARGIN + shape->size + (shape->missing ? -(off_t)shape->missing : MARGIN);

    store->fd = memfd_create("model", MFD_CLOEXEC);
    REQUIRE(store->world, NULL, ftruncate(store->fd, length) == 0,
            "the test got no file of its own");
}

static void *take_memory(const struct store *store)
{
    const char *device = store->world->episode->device_names[store->shape.device];
    void *memory = NULL;

    if (!store->from_driver)
        return allocate(store->shape.size);
    REQUIRE(store->world, NULL, driver_lend(device, &store->shape, &memory) == 0,
            "the driver would not give the test memory of its own");
    return memory;
}

int wrap_new_store(struct world *world, struct shape *shape, uint32_t salt, struct evgpu_buf **out)
{
    struct store *store = allocate(sizeof *store);
    bool from_driver = world->config.backend[shape->device] == BACKEND_CUDA &&
                       (on_device(shape) || shape->memory == MEMORY_PINNED);

    if (from_driver && world->episode->faulty) { /* only the library's calls are to fail */
        from_driver = false;
        *shape = (struct shape){MEMORY_PAGEABLE, shape->device, .size = shape->size};
    }
    shape->store = shape->size && !shape->missing ? ++world->stores : 0;
    *store = (struct store){world, *shape, .from_driver = from_driver};
    if (in_file(shape))
        open_file(store);
    else
        store->memory = take_memory(store);
    if (addressable(shape))
        pattern((unsigned char *)store->memory, shape->size, salt);

    int status = wrap(store, shape, out);

    if (status == 0 && in_file(shape))
        write_file(world, *out, salt);
    return status;
}

int wrap_again(struct world *world, struct rng *rng, uint32_t slot, struct shape *shape,
               struct evgpu_buf **out)
{
    struct store *store = loan_of(world, world->buf[slot])->store;
    const struct shape *twin = one_in(rng, 2) ? &world->shape[slot] : &store->shape;

    *shape = store->shape;
    shape->blank = false;
    shape->base = twin->base;
    shape->size = twin->size;
    if (!one_in(rng, 3)) {
        shape->base = one_in(rng, 3) ? 0 : below(rng, store->shape.size);
        shape->size = store->shape.size - shape->base;
        shape->size -= one_in(rng, 3) ? 0 : below(rng, shape->size);
    }
    if (!on_device(shape) && one_in(rng, 2)) {
        shape->device = below(rng, world->config.devices);
        shape->memory = in_file(shape)
                            ? PICK(rng, MEMORY_FILE, MEMORY_FILE, MEMORY_FILE_READONLY)
                            : PICK(rng, MEMORY_PAGEABLE, MEMORY_PAGEABLE, MEMORY_READONLY);
    }

    /* Beside later wraps, it may depend on which of them a failed write went through. */
    bool is_plain = !store->wrapped_again && !world->shape[slot].part_size;
    int before = evgpu_buf_status(world->buf[slot]), status = wrap(store, shape, out);

    store->wrapped_again = true;
    REQUIRE(world, NULL,
            status || !is_plain || before == EVGPU_EBUSY || evgpu_buf_status(*out) == before,
            "a new wrap of b%u's memory does not have its status, %d", slot, before);
    return status;
}
