/* Starting and stopping a submitter, and its wait for tasks. */
#include "exec/ring.h"

#include <errno.h>
#include <stdlib.h>

static bool has_news(void *arg)
{
    return submitter_has_news(arg);
}

bool evg_submitter_spin(struct submitter *submitter)
{
    return evg_spin(&submitter->idling, has_news, submitter);
}

void evg_submitter_sleep(struct submitter *submitter, uint64_t limit)
{
    unsigned ticket = eventcount_prepare(&submitter->wake);

    if (!submitter_has_news(submitter))
        evg_eventcount_wait(&submitter->wake, ticket, limit);
}

int evg_submitter_new(struct engine *engine, uint64_t ordinary, uint64_t urgent,
                      void *(*serve)(void *submitter), struct submitter **out)
{
    uint64_t sizes[] = {power_of_two_at_least(ordinary), power_of_two_at_least(urgent)};
    struct submitter *submitter = malloc(sizeof *submitter);
    struct task **tasks = calloc(sizes[0] + sizes[1], sizeof(struct task *));
    int error = ENOMEM;

    if (submitter && tasks) {
        *submitter = (struct submitter){.engine = engine,
                                        .ordinary = {.tasks = tasks, .mask = sizes[0] - 1},
                                        .urgent = {.tasks = tasks + sizes[0], .mask = sizes[1] - 1},
                                        .idling.policy = engine->policy,
                                        .waiting.policy = engine->policy};
        error = evg_thread_start(&submitter->thread, "evgpu-submit", &engine->affinity, serve,
                                 submitter);
    }
    if (error) {
        free(tasks);
        free(submitter);
        return error;
    }
    *out = submitter;
    return 0;
}

void evg_submitter_free(struct submitter *submitter)
{
    atomic_store(&submitter->stopping, true);
    eventcount_wake(&submitter->wake);
    pthread_join(submitter->thread, NULL);
    free(submitter->ordinary.tasks);
    free(submitter);
}
