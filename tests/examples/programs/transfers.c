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

enum { SIZE = 300000, PENDING = INT32_MAX };

#include "rows.inc"
#include "socket.inc"
#include "weights.inc"

#define CHECK(claim) ((claim) ? (void)0 : failed(__LINE__, #claim))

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
    } tests[] = {{"weights", test_weights}, {"rows", test_rows}, {"socket", test_socket}};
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
