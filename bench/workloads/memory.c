/* Scenarios of how much memory evgpu keeps, and how much it would take. */
#include "device/kind.h"
#include "workloads/scene.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>

enum { SURVIVOR_IN = 32, ROOM = 400 * MIB, TOUCHED = 256 };

static struct evgpu_chain *touch(struct evgpu_buf *buf)
{
    struct evgpu_chain *chain = scene_chain();

    evgpu_fill(chain, buf, 0, TOUCHED, 1);
    return chain;
}

static void on_room(int status, void *unused)
{
    (void)unused;
    scene_check(status);
    scene_submit(touch(scene_device_buf(ROOM)));
}

/* A burst of depth device buffers ends, and one in 32 lives on. POOLED_MIB is what the pool has
 * after the trial's time. ROOM_MIB is the room that is then granted, if a chain can use it. */
void pool_run(const struct trial *trial, double *figures)
{
    struct evgpu_buf **bufs = must_calloc(trial->depth, sizeof *bufs);

    scene_open(trial, figures);
    for (unsigned i = 0; i < trial->depth; i++) {
        bufs[i] = session_buf(&scene.session, EVGPU_BUF_DEVICE, trial->size);
        scene_time(touch(bufs[i]));
    }
    for (unsigned i = 0; i < trial->depth; i++) {
        if (i % SURVIVOR_IN)
            evgpu_buf_unref(bufs[i]);
        else
            scene_keep(bufs[i]);
    }
    free(bufs);
    scene_pause(trial->seconds);
    figures[POOLED_MIB] = (double)session_stats(&scene.session).device_pooled / MIB;

    scene.succeeded = 0;
    scene.expected = EVGPU_ENOMEM;
    scene_check(evgpu_when_room(scene.session.dev, ROOM, 0, on_room, NULL));
    scene_drain();
    figures[ROOM_MIB] = (double)scene.succeeded * ROOM / MIB;
    scene_close();
}

/* Only this process sees the mount, and no real cgroup is touched. */
static void pretend_to_be_contained(size_t limit)
{
    FILE *file;

    if (unshare(CLONE_NEWNS) || mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
        mount("none", "/sys/fs/cgroup", "tmpfs", 0, NULL))
        trial_unavailable("imitating a container needs a mount namespace, and so root: %s",
                          strerror(errno));
    file = fopen("/sys/fs/cgroup/memory.max", "we");
    if (!file || fprintf(file, "%zu\n", limit) < 0 || fclose(file))
        trial_fail("cannot write the imitated limit: %s", strerror(errno));
}

/* LIMITS_MIB is how much of the host's memory the default limits allow, under a cgroup's limit of
 * size bytes. */
void container_run(const struct trial *trial, double *figures)
{
    struct evgpu_device_stats stats;

    pretend_to_be_contained(trial->size);
    scene_open(trial, figures);
    stats = session_stats(&scene.session);
    figures[LIMITS_MIB] =
        (double)(stats.host_limit + (device_kind(trial->device) == ON_CPU) * stats.device_limit) /
        MIB;
    scene_close();
}
