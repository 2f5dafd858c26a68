/* A handle's thread for peers. It alone enters UCX and reads the sockets, and sleeps in epoll. */
#ifndef EVG_UCX_HUB_H
#define EVG_UCX_HUB_H

#include "api/hook.h"

/* Something that the thread runs when a descriptor is ready, at a time, or when asked to. */
struct chore {
    void (*run)(struct chore *chore);
    struct list link;
    struct tree_node timer;
};

struct hub {
    struct evgpu *gpu;
    struct mailbox mailbox; /* like the loop's, but the hub's thread opens the mail */
    struct workers lookups; /* of names */
    int poller;
    pthread_t thread;
    struct mail stop;
    /* The thread's own. */
    struct list due, slow;
    struct tree timers;
    uint64_t now;
    bool stopping; /* if set, every timer counts as due */
    struct list contexts;
};

/* Loop. evg_hub_start() gives 0 or an errno value. evg_hub_stop() blocks; post close to every
 * connection and acceptor first. Call evg_hub_free() once no other thread can be posting to the
 * hub. */
int evg_hub_start(struct hub *hub, struct evgpu *gpu);
void evg_hub_stop(struct hub *hub);
void evg_hub_free(struct hub *hub);

/* Has the chore run while fd has one of the events. 0 or an errno value. */
int evg_hub_watch(struct hub *hub, struct chore *chore, int fd, uint32_t events);
void evg_hub_unwatch(struct hub *hub, int fd);
/* Replaces the chore's timer. NEVER removes it. */
void evg_hub_set_timer(struct hub *hub, struct chore *chore, uint64_t time);
/* Cancels the chore's timer and any run that is due. A descriptor that it watches can still run
 * it. */
void evg_hub_forget(struct hub *hub, struct chore *chore);

static inline void chore_init(struct chore *chore, void (*run)(struct chore *chore))
{
    *chore = (struct chore){.run = run};
    list_init(&chore->link);
}

static inline void hub_run_soon(struct hub *hub, struct chore *chore)
{
    if (list_empty(&chore->link))
        list_append(&hub->due, &chore->link);
}

/* For a chore that takes milliseconds. Only one of those runs in each turn, after all that is
 * due. */
static inline void hub_run_slow(struct hub *hub, struct chore *chore)
{
    list_append(&hub->slow, &chore->link);
}

/* Any thread. open runs on the hub's thread. */
static inline void post_to_hub(struct hub *hub, struct mail *mail, void (*open)(struct mail *mail))
{
    mail->open = open;
    mailbox_post(&hub->mailbox, mail);
}

static inline void post_to_loop(struct hub *hub, struct mail *mail)
{
    mailbox_post(&hub->gpu->loop.mailbox, mail);
}

#endif
