/* How copy engines share themselves out, what cutting a copy up costs, what the 2-D and batch
 * copies gain, and where pinned memory lands. */
#include <dlfcn.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "probe.h"

/* The header turns the plain name into the _v2 one, which drivers before 12.8 lack. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

#define MIB ((size_t)1 << 20)

enum { PIECES = 16, ROUNDS = 5, SPANS = 256, ROW = 1920 * 3, PITCH = 6144, ROWS = 1080 };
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
    printf("%s in one piece: %.1f GB/s\n", directions[direction], paced_gbps(direction, total, 1));
    for (size_t piece = MIB; piece <= 16 * MIB; piece *= 4)
        printf("%s in pieces of %zu MiB: %.1f GB/s with two in flight, %.1f with one\n",
               directions[direction], piece / MIB, paced_gbps(direction, piece, 2),
               paced_gbps(direction, piece, 1));
}

static void time_call(const char *what, CUresult (*call)(void))
{
    double calling[ROUNDS], ending[ROUNDS];

    for (size_t round = 0; round < ROUNDS; round++) {
        uint64_t began = now_ns();
        CUresult code = call();

        calling[round] = us_since(began);
        must(cuStreamSynchronize(big));
        ending[round] = us_since(began);
        if (code) {
            printf("%s: refused with %s\n", what, code_name(code));
            return;
        }
    }
    printf("%s: %.0f us, of which %.0f in the driver's calls\n", what, median(ending, ROUNDS),
           median(calling, ROUNDS));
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

static CUresult spans_in_a_batch(void)
{
#if CUDA_VERSION >= 13000
    __typeof__(&cuMemcpyBatchAsync) batch = dlsym(RTLD_DEFAULT, "cuMemcpyBatchAsync_v2");
    CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    CUdeviceptr to[SPANS], from[SPANS];
    size_t sizes[SPANS];

    for (size_t i = 0; i < SPANS; i++) {
        to[i] = device + 2 * i * PAGE;
        from[i] = (uintptr_t)host + 2 * i * PAGE;
        sizes[i] = PAGE;
    }
    if (batch)
        return batch(to, from, sizes, SPANS, &attributes, &(size_t){0}, 1, big);
#endif
    return CUDA_ERROR_NOT_SUPPORTED;
}

void probe_copies(void)
{
    set_up();
    for (enum direction direction = UP; direction <= DOWN; direction++) {
        see_who_gets_the_engine(direction);
        time_pieces(direction);
    }
    time_call("a 1080p frame up, flat", flat_frame);
    time_call("a 1080p frame up, padded", padded_frame);
    time_call("an odd pitch within the device, by cuMemcpy2DAsync", frame_within_by_2d);
    time_call("an odd pitch within the device, by cuMemcpy3DAsync", frame_within_by_3d);
    time_call("256 pages up, one by one", spans_one_by_one);
    time_call("256 pages up, in a batch", spans_in_a_batch);
}

static bool prefer_node(unsigned node)
{
    unsigned long nodes = 1UL << node;

    return !syscall(SYS_set_mempolicy, MPOL_PREFERRED, &nodes, 8 * sizeof nodes + 1);
}

void probe_numa(void)
{
    unsigned tried = 0;

    set_up();
    for (unsigned node = 0; node < 16; node++) {
        int found = -1;

        if (!prefer_node(node))
            continue;
        must(cuMemFreeHost(host));
        host = new_pinned(total);
        syscall(SYS_get_mempolicy, &found, NULL, 0, host, MPOL_F_NODE | MPOL_F_ADDR);
        printf("pinned memory of a thread that prefers node %u is on node: %d; %.1f GB/s up, %.1f "
               "down\n",
               node, found, paced_gbps(UP, total, 1), paced_gbps(DOWN, total, 1));
        tried++;
    }
    printf("nodes that a thread may prefer: %u\n", tried);
}
