/* The eventcount (src/base/eventcount.*) and the hand-shakes of src/exec/ that rest on it. A
 * submitter sleeps until the loop flushes a task or stops it, and on the CPU other submitters sleep
 * until it has finished a point. The loop may withdraw the CPU's tasks. A GPU's submitter keeps a
 * timeline only while it has flushes to serve, and that may be freed afterwards.
 * A lost wake-up leaves a thread asleep for ever, which spin reports as an invalid end state.
 *
 * Each statement is one sequentially consistent access, as each is in the code. */

#define TASKS 2
#define WAKE 0     /* the submitter's own */
#define PROGRESS 1 /* its timeline's */

byte word[2];
byte asleep[2];         /* the kernel's queue: a bit for each thread */
byte interrupts = LONG; /* futex waits that may yet return for no reason */
byte flushed, finished, begun, flushes;
bool stopping, arrived, freed;

#define me (1 << _pid)

inline eventcount_prepare(count) {
    d_step { word[count] = word[count] | 1; ticket = word[count] }
}

inline eventcount_wait(count) {
    d_step { asleep[count] = (word[count] == ticket -> asleep[count] | me : asleep[count]) };
    d_step {
        !(asleep[count] & me) || interrupts;
        interrupts = (asleep[count] & me -> interrupts - 1 : interrupts);
        asleep[count] = asleep[count] & ~me
    };
    ticket = 0
}

#ifdef FAULT_WAKE_UPS_NOT_COUNTED
#define after(seen) (seen - 1)
#else
#define after(seen) (seen + 1)
#endif

#ifdef FAULT_ONLY_ONE_WOKEN
#define left_asleep(count) (asleep[count] & (asleep[count] - 1))
#else
#define left_asleep(count) 0
#endif

inline eventcount_wake(count) {
    seen = word[count];
    if
    :: d_step { seen & 1 && word[count] == seen; word[count] = after(seen) };
        asleep[count] = left_asleep(count)
    :: !(seen & 1) || word[count] != seen
    fi;
    seen = 0
}

inline sleep_unless(count, news) {
#ifdef FAULT_NO_LOOK_AFTER_PREPARING
    eventcount_prepare(count); eventcount_wait(count)
#else
    eventcount_prepare(count);
    if
    :: news
    :: else -> eventcount_wait(count)
    fi
#endif
}

proctype cpu_submitter() {
    byte ticket, seen;

    do
    :: stopping -> break
    :: else ->
        do
        :: finished < flushed ->
            begun = finished + 1;
            finished = begun;
            eventcount_wake(PROGRESS)
        :: else -> break
        od;
        sleep_unless(WAKE, finished < flushed || stopping)
    od
}

proctype follower() {
    byte point, ticket;

    select (point : 1 .. TASKS);
    do
    :: finished >= point -> break
    :: else -> sleep_unless(PROGRESS, finished >= point)
    od
}

proctype gpu_submitter() {
    byte ticket, served, until;
    bool has_it;

    do
    :: stopping -> break
    :: else ->
        if
        :: d_step { arrived; assert(!has_it); arrived = false; has_it = true }
        :: !arrived && has_it ->
#ifdef FAULT_FLUSHES_COUNTED_LATE
            until = flushed; served = flushes;
#else
            served = flushes; until = flushed;
#endif
            finished = until;
            d_step { assert(!freed); flushes = flushes - served; has_it = flushes > 0 }
        :: else -> sleep_unless(WAKE, arrived || stopping)
        fi
    od
}

inline cpu_flush() {
#ifdef FAULT_WAKE_OVERTAKES_STORE
    eventcount_wake(WAKE); flushed++
#else
    flushed++; eventcount_wake(WAKE)
#endif
}

inline gpu_flush() {
    flushed++;
    if
    :: d_step { flushes == 0; flushes++ }; arrived = true; eventcount_wake(WAKE)
    :: d_step { flushes > 0; flushes++ }
    fi
}

/* The loop then has the tasks after the first again, and none of them may ever begin. */
inline withdraw() {
    flushed = 1;
#ifdef FAULT_WITHDRAWN_UNSEEN
    assert(begun <= 1)
#else
    if
    :: finished < 1 -> assert(begun <= 1); finished == 1; assert(begun == 1)
    :: else -> flushed = TASKS; eventcount_wake(WAKE)
    fi
#endif
}

active proctype loop() {
    byte seen;
    bool on_gpu, may_withdraw;

    if
    :: on_gpu = true; run gpu_submitter()
    :: may_withdraw = true; run cpu_submitter()
    :: atomic { run cpu_submitter(); run follower(); run follower() }
    fi;
    do
    :: flushed < TASKS && on_gpu -> gpu_flush()
    :: flushed < TASKS && !on_gpu -> cpu_flush()
    :: flushed == TASKS && may_withdraw -> may_withdraw = false; withdraw()
    :: finished == TASKS -> break
    od;
#ifndef FAULT_FREED_UNDER_THE_SUBMITTER
    flushes == 0;
#endif
    freed = true;
    stopping = true;
    eventcount_wake(WAKE)
}
