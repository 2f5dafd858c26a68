/* Runs the examples of docs/transfers.md, which the Makefile cuts out, on $EVGPU_DEVICE, and checks
 * what that page says of them. The argument names one. */
#include <errno.h>
#include <event2/event.h>
#include <evgpu/libevent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PAGE = 256, MAX_PAGES = 8 }; /* as in pages.cu */
enum { SIZE = 300000, PENDING = INT32_MAX };

#include "pages.inc"
#include "rows.inc"
#include "socket.inc"
#include "weights.inc"

#define CHECK(claim) ((claim) ? (void)0 : failed(__LINE__, #claim))

extern const struct evgpu_module_desc pages_module;
static struct event_base *base;
static struct evgpu *gpu;
static struct evgpu_device *dev;
static uint8_t data[SIZE];

static void failed(int line, const char *claim)
{
    fprintf(stderr, "line %d: %s (%s)\n", line, claim, evgpu_last_error(gpu));
    _exit(1);
}

static void note(int status, void *place)
{
    *(int *)place = status;
}

static int ending(const int *status)
{
    while (*status == PENDING)
        event_base_loop(base, EVLOOP_ONCE);
    return *status;
}

static int run(struct evgpu_chain *chain)
{
    int status = PENDING;

    CHECK(evgpu_submit(chain, note, &status) > 0);
    return ending(&status);
}

static struct evgpu_buf *new_buf(unsigned flags, size_t size)
{
    struct evgpu_buf *buf;

    CHECK(evgpu_buf_new(dev, flags, size, &buf) == 0);
    return buf;
}

static void check_bytes(struct evgpu_buf *buf, size_t offset, const void *expected, size_t size)
{
    struct evgpu_buf *host = new_buf(EVGPU_BUF_HOST, size);
    struct evgpu_chain *chain = evgpu_chain_new(dev);

    evgpu_copy_range(chain, host, 0, buf, offset, size);
    CHECK(run(chain) == 0);
    CHECK(memcmp(evgpu_buf_data(host), expected, size) == 0);
    evgpu_buf_unref(host);
}

static int load_from(uint64_t offset, size_t size, struct evgpu_buf **weights)
{
    int fd = memfd_create("weights", 0), status = PENDING;

    CHECK(write(fd, data, SIZE) == SIZE);
    CHECK(load(dev, fd, offset, size, weights, note, &status) > 0);
    event_base_dispatch(base);
    CHECK(fcntl(fd, F_GETFD) < 0);
    return status;
}

static void test_weights(void)
{
    struct evgpu_buf *weights, *imported;
    struct evgpu_device *first = dev;

    CHECK(load_from(9, SIZE - 8, &weights) == EVGPU_EIO);
    evgpu_buf_unref(weights);
    CHECK(load_from(8, SIZE - 8, &weights) == 0);
    CHECK(evgpu_buf_freeze(weights) == 0);
    check_bytes(weights, 0, data + 8, SIZE - 8);

    struct evgpu *first_gpu = gpu;
    CHECK(!evgpu_new(NULL, &gpu) && !evgpu_event_attach(gpu, base) &&
          !evgpu_device_open(gpu, NULL, NULL, &dev));
    int status = evgpu_buf_import(dev, weights, &imported);
    CHECK(status == (strncmp(evgpu_device_name(first), "opencl", 6) == 0 ? EVGPU_ENOTSUP : 0));
    evgpu_buf_unref(weights);
    evgpu_free(first_gpu);
    if (status == 0)
        check_bytes(imported, 0, data + 8, SIZE - 8);
    evgpu_buf_unref(imported);
}

static void test_rows(void)
{
    enum { ROW = 90, PITCH = 128, ROWS = 20 };
    struct evgpu_buf *padded = new_buf(EVGPU_BUF_HOST, PITCH * ROWS);
    struct evgpu_buf *packed = new_buf(EVGPU_BUF_DEVICE, ROW * ROWS);
    struct evgpu_chain *chain = evgpu_chain_new(dev);

    memcpy(evgpu_buf_data(padded), data, PITCH * ROWS);
    upload_frame(chain, packed, padded, ROW, PITCH, ROWS);
    CHECK(run(chain) == 0);
    for (size_t row = 0; row < ROWS; row++)
        check_bytes(packed, row * ROW, data + row * PITCH, ROW);
    evgpu_buf_unref(padded);
    evgpu_buf_unref(packed);
}

static int pass(void *const *args, void *arg)
{
    (void)args, (void)arg;
    return 0;
}

static void test_pages(void)
{
    struct evgpu_buf *cache = new_buf(EVGPU_BUF_DEVICE, 16 * PAGE);
    struct evgpu_chain *chain = evgpu_chain_new(dev);
    struct evgpu_module *module;
    struct sequence stays = {0}, next = {0};
    int cancelled = PENDING;

    CHECK(evgpu_buf_partition(cache, PAGE) == 0);
    CHECK(evgpu_module_load(dev, &pages_module, &module) == 0);
    struct evgpu_kernel *attend = evgpu_module_kernel(module, "attend");
    add_page(chain, cache, &stays, 5); /* the prefix that both share: 1 */
    add_token(chain, attend, cache, &stays);
    struct sequence leaves = stays;
    add_page(chain, cache, &stays, 2);
    add_page(chain, cache, &leaves, 9);
    CHECK(run(chain) == 0);

    chain = evgpu_chain_new(dev);
    evgpu_call(chain, NULL, 0, pass, NULL); /* holds the launch back until the loop runs */
    add_token(chain, attend, cache, &leaves);
    CHECK(evgpu_cancel(gpu, evgpu_submit(chain, note, &cancelled)) == 0);
    add_token(chain = evgpu_chain_new(dev), attend, cache, &leaves);
    CHECK(run(chain) == EVGPU_EDEPEND && ending(&cancelled) == EVGPU_ECANCELED);

    add_token(chain = evgpu_chain_new(dev), attend, cache, &stays);
    add_page(chain, cache, &next, 9);
    add_token(chain, attend, cache, &next);
    CHECK(run(chain) == 0);
    check_bytes(cache, 2 * PAGE, &(uint32_t){2}, 4);
    check_bytes(cache, 9 * PAGE, &(uint32_t){1}, 4);
    evgpu_buf_unref(cache);
}

static void test_socket(void)
{
    struct evgpu_buf *target = new_buf(EVGPU_BUF_DEVICE, 1000);
    int ends[2], status = PENDING;
    char byte;

    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    CHECK(receive(dev, base, ends[0], target, note, &status) > 0);
    CHECK(write(ends[1], data, 300) == 300);
    while (recv(ends[0], &byte, 1, MSG_PEEK) == 1)
        event_base_loop(base, EVLOOP_ONCE);
    CHECK(status == PENDING && write(ends[1], data + 300, 700) == 700);
    check_bytes(target, 0, data, 1000); /* its chain waits for the other */
    CHECK(ending(&status) == 0);

    /* A timeout in the middle of the step, after which nothing more is read. */
    status = PENDING;
    evgpu_id id = receive(dev, base, ends[0], target, note, &status);
    CHECK(write(ends[1], data, 1) == 1);
    while (recv(ends[0], &byte, 1, MSG_PEEK) == 1)
        event_base_loop(base, EVLOOP_ONCE);
    CHECK(evgpu_set_timeout(gpu, id, 1000) == 0 && ending(&status) == EVGPU_ETIMEDOUT);
    CHECK(write(ends[1], data, 1) == 1 && event_base_dispatch(base) == 1);
    CHECK(recv(ends[0], &byte, 1, MSG_PEEK) == 1);

    status = PENDING;
    CHECK(receive(dev, base, ends[0], target, note, &status) > 0 && close(ends[1]) == 0);
    CHECK(ending(&status) == ECONNRESET);
    evgpu_buf_unref(target);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } tests[] = {{"weights", test_weights},
                 {"rows", test_rows},
                 {"pages", test_pages},
                 {"socket", test_socket}};
    int ran = 0;

    for (size_t i = 0; i < SIZE; i++)
        data[i] = (uint8_t)(i * 2654435761U >> 13);
    base = event_base_new();
    CHECK(!evgpu_new(NULL, &gpu) && !evgpu_event_attach(gpu, base) &&
          !evgpu_device_open(gpu, NULL, NULL, &dev));
    for (size_t i = 0; i < sizeof tests / sizeof tests[0]; i++) {
        if (argc == 2 && strcmp(argv[1], tests[i].name) == 0) {
            tests[i].run();
            ran++;
        }
    }
    evgpu_free(gpu);
    event_base_free(base);
    return ran == 1 ? 0 : 2;
}
