/* How copy engines share themselves out, what cutting a copy up costs, what the 2-D and batch
 * copies gain, and where pinned memory lands. */
#include <ctype.h>
#include <dlfcn.h>
#include <linux/mempolicy.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "probe.h"

/* The header turns the plain name into the _v2 one, which drivers before 12.8 lack. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

#define CALL_REQUIRES_NEWER_DRIVER ((CUresult)36) /* toolkits before 13.0 lack its name */
#define MIB ((size_t)1 << 20)

enum { PIECES = 16, ROUNDS = 5, SPANS = 1024, ROW = 1920 * 3, PITCH = 6144, ROWS = 1080 };
enum { FIRST_PIECE = 4 << 20, MOST_NODES = 16 };
enum direction { UP, DOWN };

static const char *const directions[] = {"upload", "download"};
static CUstream big, small;
static CUevent events[PIECES], small_ended;
static CUdeviceptr device;
static char *host;
static size_t total;

static void set_up(void)
{
    total = (quick ? 16 : 256) * MIB;
    big = new_stream();
    small = new_urgent_stream();
    for (size_t i = 0; i < PIECES; i++)
        events[i] = new_event(0);
    small_ended = new_event(0);
    device = new_device(total + PAGE);
    host = new_pinned(total + PAGE);
}

static void copy(enum direction direction, size_t offset, size_t size, CUstream stream)
{
    must(direction == UP ? cuMemcpyHtoDAsync(device + offset, host + offset, size, stream)
                         : cuMemcpyDtoHAsync(host + offset, device + offset, size, stream));
}

/* Everything is queued behind a gate, so that each next piece is ready. The small copy becomes
 * ready when the first has ended. */
static void see_who_gets_the_engine(enum direction direction)
{
    struct gate *gate = hold(big);
    size_t before = 0;
    float milliseconds;

    for (size_t i = 0; i < PIECES; i++) {
        copy(direction, i * (total / PIECES), total / PIECES, big);
        must(cuEventRecord(events[i], big));
        if (i == 0) {
            must(cuStreamWaitEvent(small, events[0], 0));
            copy(direction, total, PAGE, small);
            must(cuEventRecord(small_ended, small));
        }
    }
    gate_open(gate);
    must(cuStreamSynchronize(small));
    must(cuStreamSynchronize(big));
    for (size_t i = 0; i < PIECES; i++) {
        must(cuEventElapsedTime(&milliseconds, events[i], small_ended));
        before += milliseconds > 0;
    }
    printf("a small urgent %s, ready after the first of %d pieces, ends after: %zu\n",
           directions[direction], PIECES, before);
}

/* The next piece is issued when an earlier one has been seen to end. */
static double paced_gbps(enum direction direction, size_t piece, size_t in_flight)
{
    size_t rounds = quick ? 1 : ROUNDS;
    double us[ROUNDS];

    for (size_t round = 0; round < rounds; round++) {
        uint64_t began = now_ns();

        for (size_t i = 0; i < total / piece; i++) {
            must(cuEventSynchronize(events[i % in_flight]));
            copy(direction, i * piece, piece, big);
            must(cuEventRecord(events[i % in_flight], big));
        }
        must(cuStreamSynchronize(big));
        us[round] = us_since(began);
    }
    return (double)total / 1e3 / median(us, rounds);
}

static void time_pieces(enum direction direction)
{
    double whole = paced_gbps(direction, total, 1);

    printf("%s in one piece: %.1f GB/s\n", directions[direction], whole);
    for (size_t piece = MIB; piece <= 16 * MIB; piece *= 4) {
        double paced = paced_gbps(direction, piece, 2);

        printf("%s in pieces of %zu MiB: %.1f GB/s with two in flight, %.1f with one\n",
               directions[direction], piece / MIB, paced, paced_gbps(direction, piece, 1));
        if (piece == FIRST_PIECE)
            assume(paced >= 0.9 * whole,
                   "%ss in pieces of %zu MiB, two in flight, keep 0.9 of the rate",
                   directions[direction], piece / MIB);
    }
}

struct timing {
    CUresult code;
    double us; /* if that is 0 */
};

static struct timing time_call(const char *what, CUresult (*call)(void))
{
    double calling[ROUNDS], ending[ROUNDS];

    for (size_t round = 0; round < ROUNDS; round++) {
        uint64_t began = now_ns();
        CUresult code = call();

        calling[round] = us_since(began);
        if (!code)
            code = cuStreamSynchronize(big);
        ending[round] = us_since(began);
        if (code) {
            printf("%s: failed with %s\n", what, code_name(code));
            return (struct timing){code, 0};
        }
    }
    printf("%s: %.0f us, of which %.0f in the driver's calls\n", what, median(ending, ROUNDS),
           median(calling, ROUNDS));
    return (struct timing){CUDA_SUCCESS, median(ending, ROUNDS)};
}

static CUresult flat_frame(void)
{
    return cuMemcpyHtoDAsync(device, host, (size_t)ROW * ROWS, big);
}

#define FRAME                                                                      \
    .srcPitch = PITCH, .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = device, \
    .dstPitch = ROW, .WidthInBytes = ROW, .Height = ROWS
#define FROM_DEVICE .srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = device + total / 2 + 1

static CUresult padded_frame(void)
{
    return cuMemcpy2DAsync(
        &(CUDA_MEMCPY2D){FRAME, .srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = host}, big);
}

static CUresult frame_within_by_2d(void)
{
    return cuMemcpy2DAsync(&(CUDA_MEMCPY2D){FRAME, FROM_DEVICE}, big);
}

static CUresult frame_within_by_3d(void)
{
    return cuMemcpy3DAsync(&(CUDA_MEMCPY3D){FRAME, FROM_DEVICE, .Depth = 1}, big);
}

static CUresult spans_one_by_one(void)
{
    for (size_t i = 0; i < SPANS; i++)
        copy(UP, 2 * i * PAGE, PAGE, big);
    return CUDA_SUCCESS;
}

/* The call's first form, which is the one that evgpu makes on every driver. */
static CUresult spans_in_a_batch(void)
{
#if CUDA_VERSION >= 12080
    CUresult (*batch)(CUdeviceptr *, CUdeviceptr *, size_t *, size_t, CUmemcpyAttributes *,
                      size_t *, size_t, size_t *, CUstream) =
        dlsym(RTLD_DEFAULT, "cuMemcpyBatchAsync");
    CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    CUdeviceptr to[SPANS], from[SPANS];
    size_t sizes[SPANS];

    for (size_t i = 0; i < SPANS; i++) {
        to[i] = device + 2 * i * PAGE;
        from[i] = (uintptr_t)host + 2 * i * PAGE;
        sizes[i] = PAGE;
    }
    if (batch)
        return batch(to, from, sizes, SPANS, &attributes, &(size_t){0}, 1, &(size_t){0}, big);
#endif
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* Downloads over zeros what the batch has uploaded. */
static bool batch_moves_its_bytes(void)
{
    size_t size = 2 * SPANS * PAGE;

    for (size_t page = 0; page < size / PAGE; page++)
        memset(host + page * PAGE, (char)(page | 1), PAGE);
    must(cuMemsetD8Async(device, 0, size, big));
    must(spans_in_a_batch());
    must(cuStreamSynchronize(big));
    memset(host, 0, size);
    copy(DOWN, 0, size, big);
    must(cuStreamSynchronize(big));
    for (size_t i = 0; i < size; i++)
        if (host[i] != (i / PAGE % 2 ? 0 : (char)(i / PAGE | 1)))
            return false;
    return true;
}

/* Last of all, since it is reported to fault some devices. */
static void try_a_batch(void)
{
    double singly_us = time_call("1,024 pages up, one by one", spans_one_by_one).us;
    struct timing batch = time_call("1,024 pages up, in a batch", spans_in_a_batch);

    if (batch.code == CUDA_ERROR_NOT_SUPPORTED || batch.code == CALL_REQUIRES_NEWER_DRIVER)
        return; /* evgpu then makes a call for each */
    assume(!batch.code && batch_moves_its_bytes(), "a batch copy works on registered memory");
    if (!batch.code)
        assume(batch.us <= singly_us, "a batch copy is no slower than a call for each span");
}

void probe_copies(void)
{
    set_up();
    for (enum direction direction = UP; direction <= DOWN; direction++) {
        see_who_gets_the_engine(direction);
        time_pieces(direction);
    }
    time_call("a 1080p frame up, flat", flat_frame);
    assume(!time_call("a 1080p frame up, padded", padded_frame).code,
           "cuMemcpy2DAsync uploads rows of any pitch");
    time_call("an odd pitch within the device, by cuMemcpy2DAsync", frame_within_by_2d);
    assume(
        !time_call("an odd pitch within the device, by cuMemcpy3DAsync", frame_within_by_3d).code,
        "cuMemcpy3DAsync copies rows of any pitch within the device");
    try_a_batch();
}

/* Replaces the host's memory with some that prefers the node. False if there is no such node. */
static bool move_to_node(int node)
{
    unsigned long nodes = 1UL << node;
    size_t size = total + PAGE;
    void *pages = new_pages(size);

    if (syscall(SYS_mbind, pages, size, (long)MPOL_PREFERRED, &nodes, 8 * sizeof nodes + 1, 0L)) {
        munmap(pages, size);
        return false;
    }
    must(cuMemHostUnregister(host));
    munmap(host, size);
    host = pin(pages, size);
    return true;
}

/* As sysfs has it; -1 if it has none. */
static int node_of_the_gpu(void)
{
    char bus[32], path[80], number[16] = "-1";
    FILE *file;

    if (cuDeviceGetPCIBusId(bus, sizeof bus, 0))
        return -1;
    for (char *letter = bus; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/numa_node", bus);
    file = fopen(path, "re");
    if (!file)
        return -1;
    if (!fgets(number, sizeof number, file))
        strcpy(number, "-1");
    fclose(file);
    return (int)strtol(number, NULL, 10);
}

void probe_numa(void)
{
    int own = node_of_the_gpu(), tried = 0;
    double own_gbps = 0, best_gbps = 0;

    set_up();
    for (int node = 0; node < MOST_NODES; node++) {
        double up, down;
        int found = -1;

        if (!move_to_node(node))
            continue;
        syscall(SYS_get_mempolicy, &found, NULL, 0L, host, (long)(MPOL_F_NODE | MPOL_F_ADDR));
        up = paced_gbps(UP, total, 1);
        down = paced_gbps(DOWN, total, 1);
        printf("pinned memory that prefers node %d is on node: %d; %.1f GB/s up, %.1f down\n", node,
               found, up, down);
        best_gbps = fmax(best_gbps, up + down);
        if (node == own)
            own_gbps = up + down;
        tried++;
    }
    printf("nodes that memory may prefer: %d; the GPU's is %d\n", tried, own);
    if (tried > 1 && own_gbps > 0)
        assume(own_gbps >= 0.9 * best_gbps, "copies from the GPU's own node are the fastest");
}
