/* The hub's event loop. It does not use libevent, which may exit the process when descriptors run
 * out. */
#include "ucx/hub.h"

#include "ucx/context.h"

#include <errno.h>
#include <limits.h>
#include <sys/epoll.h>

#define MAX_LOOKUPS 4
#define EVENTS_IN_A_TURN 64
#define MAIL_IN_A_TURN 1024

int evg_hub_watch(struct hub *hub, struct chore *chore, int fd, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = chore};

    return epoll_ctl(hub->poller, EPOLL_CTL_ADD, fd, &event) ? errno : 0;
}

/* Closing fd would not remove it from epoll, if a forked child has it too. */
void evg_hub_unwatch(struct hub *hub, int fd)
{
    epoll_ctl(hub->poller, EPOLL_CTL_DEL, fd, NULL);
}

void evg_hub_set_timer(struct hub *hub, struct chore *chore, uint64_t time)
{
    if (chore->timer.key)
        evg_tree_remove(&hub->timers, &chore->timer);
    if (time != NEVER)
        evg_tree_add(&hub->timers, &chore->timer, time);
}

void evg_hub_forget(struct hub *hub, struct chore *chore)
{
    evg_hub_set_timer(hub, chore, NEVER);
    list_remove(&chore->link);
}

static bool has_chores(const struct hub *hub)
{
    return !list_empty(&hub->due) || !list_empty(&hub->slow) || (hub->stopping && hub->timers.root);
}

/* In milliseconds. Unless that is 0, the doorbell has been armed. */
static int time_to_sleep(struct hub *hub)
{
    const struct tree_node *first = evg_tree_first(&hub->timers);
    uint64_t now = clock_now();

    if (has_chores(hub) || (first && first->key <= now))
        return 0;
    atomic_store(&hub->mailbox.bell.armed, true);
    if (mailbox_has_mail(&hub->mailbox))
        return 0;
    return first ? (int)min_u64((first->key - now) / MILLISECOND + 1, INT_MAX) : -1;
}

static void collect(struct hub *hub)
{
    struct epoll_event events[EVENTS_IN_A_TURN];
    int count = epoll_wait(hub->poller, events, EVENTS_IN_A_TURN, time_to_sleep(hub));

    doorbell_disarm(&hub->mailbox.bell);
    hub->now = clock_now();
    for (int i = 0; i < count; i++)
        if (events[i].data.ptr)
            hub_run_soon(hub, events[i].data.ptr);
    for (struct tree_node *first;
         (first = evg_tree_first(&hub->timers)) && (first->key <= hub->now || hub->stopping);) {
        evg_tree_remove(&hub->timers, first);
        hub_run_soon(hub, CONTAINER_OF(first, struct chore, timer));
    }
}

static void *run(void *arg)
{
    struct hub *hub = arg;

    while (!hub->stopping || has_chores(hub) || mailbox_has_mail(&hub->mailbox)) {
        struct list turn, *link;

        collect(hub);
        if (mailbox_has_mail(&hub->mailbox))
            mailbox_open(&hub->mailbox, MAIL_IN_A_TURN, hub->now);
        list_init(&turn);
        list_splice(&turn, &hub->due);
        if ((link = list_shift(&hub->slow)))
            list_append(&turn, link);
        while ((link = list_shift(&turn))) {
            struct chore *chore = CONTAINER_OF(link, struct chore, link);

            chore->run(chore);
        }
    }
    evg_contexts_free(&hub->contexts);
    return NULL;
}

int evg_hub_start(struct hub *hub, struct evgpu *gpu)
{
    *hub = (struct hub){.gpu = gpu, .mailbox.bell.fd = -1, .poller = epoll_create1(EPOLL_CLOEXEC)};
    list_init(&hub->due);
    list_init(&hub->slow);
    list_init(&hub->contexts);

    int error = hub->poller < 0 ? errno : evg_doorbell_open(&hub->mailbox.bell);

    /* Each write is an edge, so the descriptor need never be read. */
    if (!error)
        error = evg_hub_watch(hub, NULL, hub->mailbox.bell.fd, EPOLLIN | EPOLLET);
    if (!error)
        error = evg_thread_start(&hub->thread, "evgpu-peers", &gpu->affinity, run, hub);
    if (error) {
        evg_hub_free(hub);
        return error;
    }
    evg_workers_init(&hub->lookups, "evgpu-lookup", MAX_LOOKUPS);
    hub->lookups.affinity = gpu->affinity;
    return 0;
}

static void open_stop(struct mail *mail)
{
    struct hub *hub = CONTAINER_OF(mail, struct hub, stop);

    evg_workers_flush(&hub->lookups); /* a lookup that has begun cannot be stopped */
    hub->stopping = true;
}

void evg_hub_stop(struct hub *hub)
{
    post_to_hub(hub, &hub->stop, open_stop);
    pthread_join(hub->thread, NULL);
    evg_workers_stop(&hub->lookups);
}

void evg_hub_free(struct hub *hub)
{
    evg_doorbell_close(&hub->mailbox.bell);
    if (hub->poller >= 0)
        close(hub->poller);
}
