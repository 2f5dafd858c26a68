/* A worker sets up a lookout for the caller's stream or event, and the lookout's waiter tells the
 * loop. A cuStreamWaitEvent() on one of the device's streams would hold up other chains, and could
 * not be cancelled. */
#include "steps/foreign_wait.h"

#include "sched/retire.h"
#include "steps/add.h"

struct foreign_wait {
    struct step step;
    struct foreign foreign;
    struct listener listener;
    struct interval ran;
    struct job job;
    struct mail ended;
};

/* On the worker or the waiter. The loop may free the step before this returns. */
static void conclude(struct foreign_wait *wait, struct be_result result)
{
    wait->ran.end = clock_now();
    task_conclude(&wait->step.task, result);
    mailbox_post(&device_loop(wait->step.dev)->mailbox, &wait->ended);
}

/* On the waiter. The event may belong to another GPU that has faulted. Our marker would not show
 * that, so the event itself is queried. */
static void hear(struct listener *listener)
{
    struct foreign_wait *wait = CONTAINER_OF(listener, struct foreign_wait, listener);
    struct be_result result = listener->heard.result;

    if (!result.status && !wait->foreign.is_stream)
        result = evg_foreign_query(&wait->step.dev->engine, wait->foreign);
    conclude(wait, result.status < 0 ? result : BE_OK);
}

/* On the worker. */
static void set_up(struct job *job)
{
    struct foreign_wait *wait = CONTAINER_OF(job, struct foreign_wait, job);
    struct evgpu_device *dev = wait->step.dev;
    struct be_result result = task_admit(&wait->step.task);
    struct be_visit visit;

    if (!result.status) {
        result = engine_note(&dev->engine, be_enter(dev->be, &visit));
        if (!result.status)
            result = evg_foreign_listen(&dev->engine, wait->foreign, &wait->listener);
        be_leave(dev->be, &visit);
        if (result.status == FOREIGN_LISTENING)
            return;
        if (result.status == BE_PENDING) {
            evg_workers_post(&dev->foreign_waits, job,
                             clock_now() + clock_backoff(clock_now() - wait->ran.start));
            return;
        }
    }
    conclude(wait, result);
}

static void open_ended(struct mail *mail)
{
    struct foreign_wait *wait = CONTAINER_OF(mail, struct foreign_wait, ended);

    wait->step.dev->gpu->schedule.worker_steps--;
    evg_step_return(&wait->step, wait->ran);
}

static void start(struct step *step)
{
    struct foreign_wait *wait = CONTAINER_OF(step, struct foreign_wait, step);

    wait->listener = (struct listener){.ended = hear, .halt = &step->task.chain->halt};
    wait->ran.start = loop_now(device_loop(step->dev));
    wait->job = (struct job){.run = set_up};
    wait->ended.open = open_ended;
    step->dev->gpu->schedule.worker_steps++;
    if (evg_workers_post(&step->dev->foreign_waits, &wait->job, 0))
        conclude(wait, be_status(EVGPU_ENOMEM));
}

static void recall(struct step *step)
{
    struct foreign_wait *wait = CONTAINER_OF(step, struct foreign_wait, step);

    if (evg_workers_cancel(&step->dev->foreign_waits, &wait->job) ||
        evg_listener_leave(&wait->listener))
        conclude(wait, task_admit(&step->task));
}

void evg_foreign_wait_add(struct evgpu_chain *chain, struct foreign foreign)
{
    static const struct step_type types[] = {
        {.name = "wait_event", .start = start, .recall = recall},
        {.name = "wait_stream", .start = start, .recall = recall}};
    struct step *step = step_add(chain, &(struct step_shape){.place = ON_HOST,
                                                             .type = &types[foreign.is_stream],
                                                             .size = sizeof(struct foreign_wait)});

    if (step)
        CONTAINER_OF(step, struct foreign_wait, step)->foreign = foreign;
}
