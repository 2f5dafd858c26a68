/* Runs the manual's way to answer a deadline while an offload runs. The offload ends only once the
 * answer has been given, so an answer that waits for it never comes. */
#include <evgpu/evgpu.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

struct job {
    atomic_bool unwanted, running;
    int replies, status, frees, replies_when_freed;
    bool running_when_freed;
};

static void reply(struct job *job, int status)
{
    job->replies++;
    job->status = status;
}

static void free_job(int status, void *arg)
{
    struct job *job = arg;

    (void)status;
    job->frees++;
    job->replies_when_freed = job->replies;
    job->running_when_freed = job->running;
}

#include "deadline.inc"

static int work_until_unwanted(void *const *args, void *arg)
{
    struct job *job = arg;

    (void)args;
    job->running = true;
    while (!job->unwanted)
        usleep(100);
    job->running = false;
    return 0;
}

static bool ends_with(struct evgpu *gpu, const struct job *job, int status)
{
    while (evgpu_pending(gpu)) {
        poll(&(struct pollfd){evgpu_fd(gpu), POLLIN, 0}, 1, -1);
        evgpu_dispatch(gpu);
    }
    printf("%d replies, with %d; %d frees\n", job->replies, job->status, job->frees);
    return job->replies_when_freed == 1 && job->replies == 1 && job->status == status &&
           job->frees == 1 && !job->running_when_freed;
}

int main(void)
{
    struct evgpu *gpu = NULL;
    struct evgpu_device *dev;
    struct job late = {0}, quick = {.unwanted = true}, refused = {0};

    alarm(120);
    if (evgpu_new(NULL, &gpu) || evgpu_device_open(gpu, "cpu", NULL, &dev)) {
        fprintf(stderr, "%s\n", evgpu_last_error(gpu));
        return 1;
    }
    struct evgpu_chain *chain = evgpu_chain_new(dev);
    evgpu_offload(chain, NULL, 0, work_until_unwanted, &late);
    start(gpu, chain, &late, 1000);
    while (!late.running) /* the timeout needs a dispatch, so it comes after this */
        usleep(100);
    bool ok = ends_with(gpu, &late, EVGPU_ETIMEDOUT);

    chain = evgpu_chain_new(dev);
    evgpu_offload(chain, NULL, 0, work_until_unwanted, &quick);
    start(gpu, chain, &quick, 1000000000);
    ok &= ends_with(gpu, &quick, 0);

    start(gpu, NULL, &refused, 1000);
    ok &= ends_with(gpu, &refused, EVGPU_ENOMEM);
    evgpu_free(gpu);
    return !ok;
}
