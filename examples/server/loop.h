/* One thread of the server: an event base, an evgpu handle and a listening socket. */
#ifndef LOOP_H
#define LOOP_H

#include "server.h"

#include <pthread.h>

enum phase {
    SERVING,
    GRACE,     /* /healthz fails, so that balancers stop sending */
    DRAINING,  /* nothing new is accepted */
    ABANDONING /* time is up for what is left */
};

/* All that the threads share. */
struct server {
    const struct app *app;
    struct options options;
    struct loop **loops;
    pthread_mutex_t tour_lock; /* for each loop's visitors and stopped */
    struct metrics *metrics;
    atomic_int phase;    /* main writes it, then calls loop_wake() */
    atomic_bool reload;  /* likewise; loop 0 clears it */
    atomic_uint hung;    /* loops that find their device hung */
    atomic_bool lost;    /* a loop sets it, then writes to news */
    atomic_uint running; /* loops; each counts itself out, then writes to news */
    int news;            /* an eventfd that main sleeps on */
};

/* Opens the device, so it blocks. Takes listener. Prints why if it returns NULL. */
struct loop *loop_new(struct server *server, size_t index, int listener);
/* A thread's function. Returns when the loop has drained and the device has let go. */
void *loop_run(void *loop);
/* Any thread: has the loop act on server->phase and server->reload. */
void loop_wake(struct loop *loop);
void loop_free(struct loop *loop);

#endif
