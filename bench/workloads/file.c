/* The scenario of a file that goes to the device, and from there to another file. Both are in the
 * page cache, so it is the copying that is timed, and not a disk. */
#include "peers/catalog.h"
#include "peers/threaded_file.h"
#include "workloads/scene.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

enum { WINDOW = 256 * KIB };

static int files[2]; /* by direction */
static struct evgpu_buf *file_bufs[2], *device;

static int temporary_file(void)
{
    const char *folder = getenv("TMPDIR") && *getenv("TMPDIR") ? getenv("TMPDIR") : P_tmpdir;
    char path[4096];
    int fd;

    snprintf(path, sizeof path, "%s/evgpu-bench-XXXXXX", folder);
    fd = mkstemp(path);
    if (fd < 0)
        trial_unavailable("cannot make a file in %s: %s", folder, strerror(errno));
    unlink(path);
    return fd;
}

/* Through a window, so that the process's peak memory is the copy's own. */
static void stamp_or_check(int fd, bool checking)
{
    static uint32_t window[WINDOW / sizeof(uint32_t)];

    for (size_t offset = 0; offset < scene.trial->size; offset += WINDOW) {
        size_t size = scene.trial->size - offset < WINDOW ? scene.trial->size - offset : WINDOW;

        if (!checking)
            stamp_pages(window, size, (uint32_t)offset + 1);
        file_move(fd, checking, window, size, offset);
        check_pages(window, size, (uint32_t)offset + 1);
    }
}

static void copy_part(unsigned direction, size_t size)
{
    struct evgpu_buf *file = file_bufs[direction];
    struct evgpu_chain *chain = scene_chain();

    evgpu_copy_range(chain, direction == UPWARD ? device : file, 0,
                     direction == UPWARD ? file : device, 0, size);
    scene_time(chain);
}

static void copy(unsigned direction)
{
    if (device)
        copy_part(direction, scene.trial->size);
    else
        threaded_file_copy(files[direction], direction == UPWARD);
}

static void timed_copy(void)
{
    copy(scene.trial->way);
}

static void open_buffers(void)
{
    size_t size = scene.trial->size;
    struct evgpu_chain *chain = scene_chain();
    double peak;

    for (int i = 0; i < 2; i++) {
        scene_check(
            evgpu_buf_from_fd(scene.session.dev, 0, files[i], 0, size, NULL, NULL, &file_bufs[i]));
        scene_keep(file_bufs[i]);
    }
    device = scene_device_buf(size);
    evgpu_fill(chain, device, 0, size, 0);
    scene_time(chain);

    copy_part(scene.trial->way, size / 2);
    peak = peak_resident_bytes();
    copy_part(scene.trial->way, size);
    scene.figures[MEMORY_GROWTH] = (peak_resident_bytes() - peak) / ((double)size / 2);
}

/* MEMORY_GROWTH is how much more memory the whole file takes than half of it, for each byte. */
void file_run(const struct trial *trial, double *figures)
{
    bool by_hand = trial->peer == &peers[PEER_BY_HAND];

    files[UPWARD] = temporary_file();
    files[DOWNWARD] = temporary_file();
    if (by_hand) {
        scene = (struct scene){.trial = trial, .figures = figures};
        threaded_file_open(trial);
    } else {
        scene_open(trial, figures);
    }
    stamp_or_check(files[UPWARD], false);
    if (!by_hand)
        open_buffers();

    if (trial->way == DOWNWARD)
        copy(UPWARD);
    scene_repeat(timed_copy, 1);
    figures[BYTES_RATE] = figures[RATE] * (double)trial->size;
    if (trial->way == UPWARD)
        copy(DOWNWARD);
    if (lseek(files[DOWNWARD], 0, SEEK_END) != (off_t)trial->size)
        trial_fail("wrong result: the file that was written has another length");
    stamp_or_check(files[DOWNWARD], true);

    if (by_hand)
        threaded_file_close();
    else
        scene_close();
    close(files[UPWARD]);
    close(files[DOWNWARD]);
}
