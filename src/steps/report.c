/* evgpu_notify() and evgpu_on_release(): callbacks between steps, which hold none up. */
#include "steps/add.h"

static void add_report(struct evgpu_chain *chain, bool release, evgpu_cb cb, void *arg)
{
    const char *call = release ? "on_release" : "notify";

    if (!can_add(&(struct step_title){chain, call, NULL}))
        return;
    if (!cb) {
        evg_misuse(chain, EVGPU_EINVAL, call, "the callback is NULL");
        return;
    }

    struct extras *extras = evg_chain_extras(chain);
    struct report *report = extras ? chain_alloc(chain, sizeof *report) : NULL;

    if (!report)
        return;

    struct reports *reports = release ? &extras->releases : &extras->notices;

    *report = (struct report){NULL, cb, arg, chain->step_count, extras->report_count++};
    *(reports->first ? &reports->last->next : &reports->first) = report;
    reports->last = report;
    if (chain->last)
        chain->last->task.awaited = true;
}

void evgpu_notify(struct evgpu_chain *chain, evgpu_cb cb, void *arg)
{
    add_report(chain, false, cb, arg);
}

void evgpu_on_release(struct evgpu_chain *chain, evgpu_cb cb, void *arg)
{
    add_report(chain, true, cb, arg);
}
