/* The threads of the hand-written file copy. */
#include "peers/threaded_file.h"

#include "config.h"
#include "device/kind.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { CHUNK = 2 * MIB, MOST_THREADS = 8 };

struct chunk {
    size_t offset, size; /* no size: there are none left */
};

/* Only next_offset changes while the threads run. */
static struct {
    struct trial trial;
    char *memory; /* on the CPU */
    int fd;
    bool to_device;
    atomic_size_t next_offset;
} self;

void file_move(int fd, bool reading, void *memory, size_t size, size_t offset)
{
    ssize_t moved =
        reading ? pread(fd, memory, size, (off_t)offset) : pwrite(fd, memory, size, (off_t)offset);

    if (moved != (ssize_t)size)
        trial_fail("cannot %s a temporary file: %s", reading ? "read" : "write",
                   moved < 0 ? strerror(errno) : "it is short, or the disk is full");
}

static struct chunk take_chunk(void)
{
    size_t offset = atomic_fetch_add(&self.next_offset, CHUNK);
    size_t left = offset < self.trial.size ? self.trial.size - offset : 0;

    return (struct chunk){offset, left < CHUNK ? left : CHUNK};
}

static void *cpu_thread(void *unused)
{
    for (struct chunk chunk = take_chunk(); chunk.size; chunk = take_chunk())
        file_move(self.fd, self.to_device, self.memory + chunk.offset, chunk.size, chunk.offset);
    return unused;
}

#ifdef HAVE_CUDA
#include "device/cuda_driver.h"

struct half {
    void *pinned;
    CUevent copied;
    struct chunk chunk;
};

static CUdeviceptr gpu_memory;
static struct worker {
    CUstream stream;
    struct half halves[2];
} workers[MOST_THREADS];

static void gpu_open(void)
{
    cuda_open(&self.trial);
    CUDA(cuMemAlloc, &gpu_memory, self.trial.size);
    for (struct worker *worker = workers; worker < workers + self.trial.threads; worker++) {
        CUDA(cuStreamCreate, &worker->stream, CU_STREAM_NON_BLOCKING);
        for (struct half *half = worker->halves; half < worker->halves + 2; half++) {
            CUDA(cuMemHostAlloc, &half->pinned, CHUNK, 0);
            CUDA(cuEventCreate, &half->copied, CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC);
        }
    }
}

static void finish(struct half *half)
{
    if (!half->chunk.size)
        return;
    CUDA(cuEventSynchronize, half->copied);
    if (!self.to_device)
        file_move(self.fd, false, half->pinned, half->chunk.size, half->chunk.offset);
}

static void start(struct half *half, CUstream stream)
{
    struct chunk chunk = half->chunk = take_chunk();

    if (!chunk.size)
        return;
    if (self.to_device) {
        file_move(self.fd, true, half->pinned, chunk.size, chunk.offset);
        CUDA(cuMemcpyHtoDAsync, gpu_memory + chunk.offset, half->pinned, chunk.size, stream);
    } else {
        CUDA(cuMemcpyDtoHAsync, half->pinned, gpu_memory + chunk.offset, chunk.size, stream);
    }
    CUDA(cuEventRecord, half->copied, stream);
}

static void *gpu_thread(void *index)
{
    struct worker *worker = &workers[*(const unsigned *)index];
    unsigned turn = 0;

    cuda_enter();
    do {
        struct half *half = &worker->halves[turn++ % 2];

        finish(half);
        start(half, worker->stream);
    } while (worker->halves[0].chunk.size || worker->halves[1].chunk.size);
    return NULL;
}

static void gpu_close(void)
{
    for (struct worker *worker = workers; worker < workers + self.trial.threads; worker++) {
        CUDA(cuStreamDestroy, worker->stream);
        for (struct half *half = worker->halves; half < worker->halves + 2; half++) {
            CUDA(cuMemFreeHost, half->pinned);
            CUDA(cuEventDestroy, half->copied);
        }
    }
    CUDA(cuMemFree, gpu_memory);
    cuda_close();
}
#else /* No CUDA device can be named. */
#define gpu_open abort
#define gpu_thread cpu_thread
#define gpu_close abort
#endif

void threaded_file_open(const struct trial *trial)
{
    self.trial = *trial;
    if (trial->threads > MOST_THREADS)
        trial_fail("more than %d threads", MOST_THREADS);
    if (device_kind(trial->device) == ON_CPU)
        self.memory = must_calloc(1, trial->size);
    else
        gpu_open();
}

void threaded_file_copy(int fd, bool to_device)
{
    pthread_t threads[MOST_THREADS];
    unsigned indexes[MOST_THREADS];
    unsigned count = self.trial.threads;

    self.fd = fd;
    self.to_device = to_device;
    atomic_store(&self.next_offset, 0);
    for (unsigned i = 0; i < count; i++) {
        indexes[i] = i;
        if (pthread_create(&threads[i], NULL, self.memory ? cpu_thread : gpu_thread, &indexes[i]))
            trial_fail("cannot start a thread");
    }
    for (unsigned i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

void threaded_file_close(void)
{
    if (self.memory)
        free(self.memory);
    else
        gpu_close();
}
