/* Starting and stopping a submitter, and its wait for work. */
#include "exec/submitter.h"

#include <errno.h>
#include <stdlib.h>

void evg_submitter_idle(struct submitter *submitter, bool (*has_work)(void *arg), void *arg)
{
    if (evg_spin(&submitter->idling, has_work, arg))
        return;

    unsigned ticket = eventcount_prepare(&submitter->wake);

    if (!has_work(arg) && !atomic_load(&submitter->stopping))
        evg_eventcount_wait(&submitter->wake, ticket);
}

int evg_submitter_new(struct engine *engine, const char *name, void *(*serve)(void *arg), void *arg,
                      struct submitter **out)
{
    struct submitter *submitter = *out = malloc(sizeof *submitter);

    if (!submitter)
        return ENOMEM;
    *submitter = (struct submitter){
        .engine = engine, .idling.policy = engine->policy, .waiting.policy = engine->policy};

    int error = evg_thread_start(&submitter->thread, name, &engine->affinity, serve, arg);

    if (error) {
        free(submitter);
        *out = NULL;
    }
    return error;
}

void evg_submitter_stop(struct submitter *submitter)
{
    atomic_store(&submitter->stopping, true);
    eventcount_wake(&submitter->wake);
    pthread_join(submitter->thread, NULL);
}
