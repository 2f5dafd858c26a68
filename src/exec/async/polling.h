/* Polling mode, in which the submitter looks for completions itself. Runs on the submitter. */
#ifndef EVG_POLLING_H
#define EVG_POLLING_H

#include "exec/ring.h"

struct polling {
    struct submitter *submitter;
    uint32_t onset; /* outside the mode: awaited tasks since the submitter last had a pause */
    uint64_t since, ended; /* in it: when this period began, and the tasks seen to end in it */
    uint32_t issued;       /* since the last poll */
};

/* For each task: before anything is queued, and once it has been let go of. */
void evg_polling_before(struct polling *polling, const struct task *task);
void evg_polling_after(struct polling *polling, bool awaited);
/* In the mode, when there is no task. */
void evg_polling_idle(struct polling *polling);
void evg_polling_end(struct polling *polling);

#endif
