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
    struct mailbox mailbox; /* as the loop's, but this thread opens the mail */
    struct workers lookups; /* of names */
    int poller;
    pthread_t thread;
    struct mail stop;
    /* The thread's own. */
    struct list due, slow;
    struct tree timers;
    uint64_t now;
    bool stopping; /* every timer is due */
    struct list contexts;
};

/* Loop. The first gives 0 or an errno value. The second blocks, and follows the mail that closes
 * all that the hub serves. The third comes once no other thread can be posting to it. */
int evg_hub_start(struct hub *hub, struct evgpu *gpu);
void evg_hub_stop(struct hub *hub);
void evg_hub_free(struct hub *hub);

/* Has the chore run while fd has one of the events. 0 or an errno value. */
int evg_hub_watch(struct hub *hub, struct chore *chore, int fd, uint32_t events);
void evg_hub_unwatch(struct hub *hub, int fd);
/* Replaces the chore's timer. NEVER removes it. */
void evg_hub_set_timer(struct hub *hub, struct chore *chore, uint64_t time);
/* It will not run again, unless it is still watching. */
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

/* For one that takes milliseconds: all that is due gets a turn between two of those. */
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
