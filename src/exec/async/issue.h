/* Giving one task to an asynchronous device. Runs on the submitter, inside the device's context. */
#ifndef EVG_ISSUE_H
#define EVG_ISSUE_H

#include "exec/ring.h"

/* Returns whether the task's end is awaited. The loop may free the task before this returns. */
bool evg_issue(struct submitter *submitter, struct task *task);

#endif
