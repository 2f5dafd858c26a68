/* The process's list of open GPUs. A loop takes its lock only to open or close a device, and nobody
 * holds it across a driver call. The CPU device has no driver to share, and is never listed. */
#include "memory/siblings.h"

#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t visit_ended = PTHREAD_COND_INITIALIZER;
static struct list open_gpus = {&open_gpus, &open_gpus};

static bool is_gpu(const struct sibling *sibling)
{
    return !sibling->engine->dev->host_memory;
}

void evg_sibling_join(struct sibling *sibling)
{
    if (!is_gpu(sibling))
        return;
    sibling->process = getpid();
    pthread_mutex_lock(&lock);
    list_append(&open_gpus, &sibling->link);
    pthread_mutex_unlock(&lock);
}

void evg_sibling_leave(struct sibling *sibling)
{
    if (!is_gpu(sibling))
        return;
    pthread_mutex_lock(&lock);
    sibling->leaving = true;
    while (sibling->visitors)
        pthread_cond_wait(&visit_ended, &lock);
    list_remove(&sibling->link);
    pthread_mutex_unlock(&lock);
}

static bool are_siblings(const struct sibling *self, const struct sibling *other)
{
    return other != self && !other->leaving && other->process == self->process &&
           strcmp(other->engine->dev->name, self->engine->dev->name) == 0;
}

bool evg_siblings_visit(struct sibling *self, bool (*visit)(struct sibling *sibling))
{
    bool any = visit(self);

    if (!is_gpu(self))
        return any;
    pthread_mutex_lock(&lock);
    /* Not LIST_EACH: the next link may leave during a visit, but the visited one cannot. */
    for (struct list *link = open_gpus.next; link != &open_gpus; link = link->next) {
        struct sibling *other = CONTAINER_OF(link, struct sibling, link);

        if (!are_siblings(self, other))
            continue;
        other->visitors++;
        pthread_mutex_unlock(&lock);
        any |= visit(other);
        pthread_mutex_lock(&lock);
        if (--other->visitors == 0 && other->leaving)
            pthread_cond_broadcast(&visit_ended);
    }
    pthread_mutex_unlock(&lock);
    return any;
}
