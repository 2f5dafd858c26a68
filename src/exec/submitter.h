/* Starting and stopping a submitter, and its wait for work. */
#ifndef EVG_SUBMITTER_H
#define EVG_SUBMITTER_H

#include "exec/timeline.h"

/* Sets *out, and starts a thread that runs serve(arg). 0 or an errno value. */
int evg_submitter_new(struct engine *engine, const char *name, void *(*serve)(void *arg), void *arg,
                      struct submitter **out);
/* Ends its thread. The caller then frees it with free(). */
void evg_submitter_stop(struct submitter *submitter);
/* On the submitter. Spins or sleeps until has_work(arg) may be true, or the submitter is stopping.
 * A thread that makes has_work() true wakes submitter->wake afterwards. */
void evg_submitter_idle(struct submitter *submitter, bool (*has_work)(void *arg), void *arg);

#endif
