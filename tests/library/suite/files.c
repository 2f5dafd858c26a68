/* Buffers that are ranges of files. */
#include <event2/buffer.h>
#include <evgpu/libevent.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "common.h"

static int file_with(size_t size, uint64_t seed)
{
    int fd = memfd_create("file", MFD_CLOEXEC);
    void *bytes = memory_new(size);

    pattern_write(bytes, size, seed);
    cr_assert_eq(pwrite(fd, bytes, size, 0), (ssize_t)size);
    return fd;
}

static struct evgpu_buf *file_buf(unsigned flags, int fd, uint64_t offset, size_t size)
{
    struct evgpu_buf *buf;

    gives(evgpu_buf_from_fd(dev, flags, fd, offset, size, NULL, NULL, &buf), 0);
    return keep(buf);
}

static bool file_has(int fd, off_t offset, size_t size, uint64_t seed)
{
    void *bytes = memory_new(size);

    return pread(fd, bytes, size, offset) == (ssize_t)size && pattern_found(bytes, size, seed);
}

TEST(files, go_to_each_kind_of_memory_and_back_at_any_size)
{
    const size_t sizes[] = {0, 1, 4097, MIB, 9 * MIB + 3};

    for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
        size_t size = sizes[i / 2];
        int in = file_with(size, i), out = file_with(0, 0);
        struct evgpu_buf *memory = i % 2 ? device_buf(size) : host_buf(size);
        struct evgpu_buf *source = file_buf(EVGPU_BUF_READONLY, in, 0, size);

        cr_assert(!evgpu_buf_data(source) && evgpu_buf_size(source) == size);
        run(step_copy(step_copy(chain_new(), memory, source), file_buf(0, out, 77, size), memory));
        cr_assert(file_has(out, 77, size, i), "%zu bytes", size);
        cr_assert(lseek(in, 0, SEEK_CUR) == 0 && lseek(out, 0, SEEK_CUR) == 0);
        drop(memory);
        close(in);
        close(out);
    }
}

TEST(files, take_an_evbuffer_s_segments_and_rows)
{
    enum { SIZE = 200000 };
    struct evbuffer *input = evbuffer_new();
    char *bytes = memory_new(SIZE);
    int fd = file_with(0, 0);
    struct evgpu_buf *from, *file = file_buf(0, fd, 0, SIZE), *x = device_buf(30);

    pattern_write(bytes, SIZE, 5);
    for (size_t at = 0; at < SIZE; at += 1000)
        evbuffer_add_reference(input, bytes + at, 1000, NULL, NULL);
    gives(evgpu_buf_from_evbuffer(dev, input, SIZE, &from), 0);

    struct evgpu_chain *chain = step_copy(chain_new(), file, keep(from));

    evgpu_copy_2d(chain, x, 10, file, 5000, &(struct evgpu_span){0, 7, 10}, 3);
    run(chain);
    cr_assert(file_has(fd, 0, SIZE, 5));
    for (size_t row = 0; row < 3; row++)
        cr_assert_arr_eq((char *)fetch(x) + 10 * row, bytes + 7 + 5000 * row, 10);
    evbuffer_free(input);
    close(fd);
}

static void read_fails(int fd, size_t size, const char *offset, const char *cause)
{
    struct evgpu_buf *x = device_buf(size);
    struct outcome *done = submit(step_copy(chain_new(), x, file_buf(0, fd, 100, size)));

    ends_with(done, EVGPU_EIO);
    mentions(done->sentence, offset);
    mentions(done->sentence, cause);
    gives(evgpu_buf_status(x), EVGPU_EDEPEND);
}

TEST(files, one_that_cannot_be_read_fails_the_copy_with_the_offset_and_the_cause)
{
    int fd = file_with(2500000, 1), ends[2], folder = open("/", O_RDONLY);

    read_fails(fd, 8 * MIB, "offset 2500000", "ends too soon");
    cr_assert_eq(ftruncate(fd, 150), 0);
    read_fails(fd, 51, "offset 150", "ends too soon");
    for (int i = 0; i < 10; i++) /* its pieces fail in any order */
        read_fails(fd, 8 * MIB, "offset 150", "ends too soon");
    read_fails(folder, 10, "offset 100", "directory");
    cr_assert_eq(pipe(ends), 0);
    read_fails(ends[0], 10, "offset 100", "seek");
    read_fails(1000000, 10, "offset 100", "Bad file");
    close(fd);
    close(folder);
    close(ends[0]);
    close(ends[1]);
}

static void write_fails(int fd, const char *offset, const char *cause)
{
    struct evgpu_buf *file = file_buf(0, fd, 0, 3 * MIB), *x = device_words(3 * MIB, 1);
    struct outcome *done = submit(step_copy(chain_new(), file, x));

    ends_with(done, EVGPU_EIO);
    mentions(done->sentence, offset);
    mentions(done->sentence, cause);
    ends_with(submit(step_copy(chain_new(), x, file)), EVGPU_EDEPEND);
    close(fd);
}

TEST(files, so_does_one_that_cannot_be_written_and_no_signal_is_raised)
{
    int appending = file_with(0, 0), witness = dup(appending);
    struct rlimit limit;
    struct stat facts;

    write_fails(open("/dev/full", O_WRONLY), "write the file at offset 0", "No space");
    write_fails(open("/dev/zero", O_RDONLY), "offset 0", "Bad file");
    fcntl(appending, F_SETFL, O_APPEND);
    write_fails(appending, "offset 0", "O_APPEND");
    cr_assert(fstat(witness, &facts) == 0 && facts.st_size == 0);
    close(witness);

    skip_unless(!target_is_opencl(), "the limit would hit the runtime's own files");
    signal(SIGXFSZ, SIG_DFL);
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1500000, limit.rlim_max});
    write_fails(file_with(0, 0), "offset 1500000", "too large");
    setrlimit(RLIMIT_FSIZE, &limit);
}

TEST(files, are_ordered_as_hidden_arguments_and_released_once)
{
    struct gate *gate = gate_new();
    struct outcome *release = outcome_once();
    int fd = file_with(SMALL, 1);
    struct evgpu_buf *file, *x = host_buf(SMALL);
    struct evgpu_chain *chain = chain_new();

    gives(evgpu_buf_from_fd(dev, 0, fd, 0, SMALL, record, release, &file), 0);
    evgpu_offload(chain, &EVGPU_RANGE(EVGPU_ARG_WRITE | EVGPU_ARG_HIDDEN, file, 0, EVGPU_TO_END), 1,
                  gate_step, gate);
    submit(chain);

    struct outcome *reader = submit(step_copy(chain_new(), x, file));

    evgpu_buf_unref(file);
    still_waits(reader);
    cr_assert_eq(release->calls, 0);
    gate_open(gate);
    succeeds(reader);
    succeeds(release);
    close(fd);
}

TEST(files, misuse_is_refused_with_its_cause)
{
    struct evgpu_buf *buf, *a = file_buf(0, 0, 0, SMALL),
                           *b = file_buf(EVGPU_BUF_READONLY, 0, 0, SMALL);
    struct evgpu_chain *fill = chain_new(), *passed = chain_new();
    struct evbuffer *output = evbuffer_new();

    fails(evgpu_buf_from_fd(dev, EVGPU_BUF_HOST, 0, 0, 1, NULL, NULL, &buf), EVGPU_EINVAL, "flags");
    fails(evgpu_buf_from_fd(dev, 0, -1, 0, 1, NULL, NULL, &buf), EVGPU_EINVAL, "descriptor");
    fails(evgpu_buf_from_fd(dev, 0, 0, INT64_MAX, 1, NULL, NULL, &buf), EVGPU_EINVAL, "overflow");
    refused(step_copy(chain_new(), a, b), EVGPU_EINVAL, "both are files");
    refused(step_copy(chain_new(), b, host_buf(SMALL)), EVGPU_EINVAL, "read-only");
    evgpu_fill(fill, a, 0, 1, 0);
    refused(fill, EVGPU_EINVAL, "a file");
    evgpu_call(passed, &EVGPU_IN(a), 1, count_step, NULL);
    refused(passed, EVGPU_EINVAL, "hidden");
    fails(evgpu_evbuffer_add(output, a, 0, 1), EVGPU_EINVAL, "a file");
    evbuffer_free(output);
}

/* Reads of slow_fd wait at the gate, as on a disk that has stalled. */
static _Atomic int slow_fd = -1;
static struct gate *slow_gate;

ssize_t pread(int fd, void *to, size_t size, off_t offset)
{
    if (fd == slow_fd)
        gate_step(NULL, slow_gate);
    return preadv(fd, &(struct iovec){to, size}, 1, offset);
}

TEST(files, are_read_in_parallel_and_a_slow_one_holds_up_no_other_copy)
{
    const size_t piece = 2 * MIB, size = 8 * piece;
    int slow = file_with(size, 1), quick = file_with(3 * MIB, 2);
    struct evgpu_buf *x = device_buf(size), *y = device_buf(3 * MIB);
    struct evgpu_buf *out = wrap(EVGPU_BUF_HOST, memory_new(3 * MIB), 3 * MIB, NULL);

    slow_gate = gate_new();
    slow_fd = slow;

    struct outcome *stalled = submit(step_copy(chain_new(), x, file_buf(0, slow, 0, size)));

    RUN_UNTIL(gate_entered(slow_gate) > 1);
    run(step_copy(step_copy(chain_new(), y, file_buf(0, quick, 0, 3 * MIB)), out, y));
    cr_assert(pattern_found(evgpu_buf_data(out), 3 * MIB, 2));
    cancel(stalled);
    ends_with(stalled, EVGPU_ECANCELED);
    gate_open(slow_gate);
    drain();
    cr_assert_lt(gate_entered(slow_gate), size / piece, "the cancel did not stop it");
    close(slow);
    close(quick);
}

ssize_t pwrite(int fd, const void *from, size_t size, off_t offset)
{
    if (fd == slow_fd)
        gate_step(NULL, slow_gate);
    return pwritev(fd, &(struct iovec){(void *)from, size}, 1, offset);
}

TEST(files, are_written_a_piece_at_a_time_and_a_cancel_drops_those_that_wait)
{
    const size_t size = 12 * MIB;
    int slow = file_with(0, 1);

    slow_gate = gate_new();
    slow_fd = slow;

    struct outcome *stalled =
        submit(step_copy(chain_new(), file_buf(0, slow, 0, size), device_words(size, 1)));

    reach(slow_gate);
    still_waits(stalled);
    cancel(stalled);
    ends_with(stalled, EVGPU_ECANCELED);
    gate_open(slow_gate);
    drain();
    cr_assert_eq(gate_entered(slow_gate), 1);
    close(slow);
}

TEST(files, more_that_have_stalled_than_there_are_workers_hold_up_no_other)
{
    enum { STALLED = 10 };
    const size_t size = 3 * MIB;
    int slow = file_with(size, 1), quick = file_with(size, 2);
    struct evgpu_buf *x = device_buf(size), *source = device_words(size, 1);

    slow_gate = gate_new();
    slow_fd = slow;
    for (size_t i = 0; i < STALLED; i++) {
        unsigned before = gate_entered(slow_gate);
        struct evgpu_buf *file = file_buf(0, slow, i % 2 ? i * size : 0, size);
        struct outcome *stalled = submit(i % 2 ? step_copy(chain_new(), file, source)
                                               : step_copy(chain_new(), host_buf(size), file));

        RUN_UNTIL(gate_entered(slow_gate) >= before + (i % 2 ? 1 : 2));
        cancel(stalled);
    }
    run(step_copy(step_copy(chain_new(), x, file_buf(0, quick, 0, size)),
                  file_buf(0, quick, size, size), x));
    cr_assert(file_has(quick, (off_t)size, size, 2));
    gate_open(slow_gate);
    drain();
    close(slow);
    close(quick);
}

TEST(files, that_are_opened_with_o_direct_take_any_offset_size_and_memory)
{
    const size_t sizes[] = {1, 4096, 5 * MIB + 3}, offsets[] = {0, 77};
    int fd = open(".", O_TMPFILE | O_RDWR | O_DIRECT | O_CLOEXEC, 0600);

    skip_unless(fd >= 0, "this folder's file system has no O_DIRECT");
    for (size_t i = 0; i < 4 * COUNT(sizes); i++) {
        size_t size = sizes[i / 4];
        struct evgpu_buf *file = file_buf(0, fd, offsets[i % 2], size);
        struct evgpu_buf *in = wrap(EVGPU_BUF_HOST, (char *)memory_new(size + 1) + 1, size, NULL);
        struct evgpu_buf *x = i & 2 ? device_buf(size) : host_buf(size);

        pattern_write(evgpu_buf_data(in), size, i);
        run(step_copy(step_copy(step_copy(chain_new(), file, in), x, file), file, x));
        cr_assert(pattern_found(fetch(file), size, i), "case %zu", i);
    }
    cr_assert(fcntl(fd, F_GETFL) & O_DIRECT);
    close(fd);
}
