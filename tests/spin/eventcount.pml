/* The eventcount (src/base/eventcount.*) in both of its uses in src/exec/: a submitter sleeps until
 * the loop hands it a task or stops it, and other submitters sleep until it has finished a point.
 * One that dozes sleeps for a limited time, and the loop need not wake it.
 * A lost wake-up leaves a thread asleep for ever, which spin reports as an invalid end state.
 *
 * Each statement is one sequentially consistent access, as each is in the code. */

#define TASKS 2
#define WAKE 0     /* the submitter's own */
#define PROGRESS 1 /* its timeline's */

byte word[2];
byte asleep[2];         /* the kernel's queue: a bit for each thread */
byte interrupts = LONG; /* futex waits that may yet return for no reason */
byte tail, finished;
byte dozes; /* that the submitter may yet take */
bool stopping, dozing;

#define me (1 << _pid)

inline eventcount_prepare(count) {
    d_step { word[count] = word[count] | 1; ticket = word[count] }
}

inline eventcount_wait(count, limited) {
    d_step { asleep[count] = (word[count] == ticket -> asleep[count] | me : asleep[count]) };
    d_step {
        !(asleep[count] & me) || limited || interrupts;
        interrupts = (asleep[count] & me && !limited -> interrupts - 1 : interrupts);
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

inline sleep_unless(count, news, limited) {
#ifdef FAULT_NO_LOOK_AFTER_PREPARING
    eventcount_prepare(count); eventcount_wait(count, limited)
#else
    eventcount_prepare(count);
    if
    :: news
    :: else -> eventcount_wait(count, limited)
    fi
#endif
}

/* Whether a submitter is in demand depends on the clock, so here it may be at any time. */
inline idle() {
    if
    :: sleep_unless(WAKE, tail != head || stopping, false)
    :: d_step { dozes; dozes-- };
        dozing = true;
        sleep_unless(WAKE, tail != head || stopping, true);
#ifndef FAULT_STILL_DOZING_WHEN_ASLEEP
        dozing = false
#endif
    fi
}

proctype submitter() {
    byte head, ticket, seen;

    do
    :: stopping -> break
    :: else ->
        if
        :: tail == head -> idle()
        :: else ->
            head++;
            finished = head;
            eventcount_wake(PROGRESS)
        fi
    od
}

proctype follower() {
    byte point, ticket;

    select (point : 1 .. TASKS);
    do
    :: finished >= point -> break
    :: else -> sleep_unless(PROGRESS, finished >= point, false)
    od
}

inline submitter_flush() {
#ifdef FAULT_WAKE_OVERTAKES_STORE
    eventcount_wake(WAKE); tail++
#else
    tail++;
    if
    :: dozing /* and must_wake is false */
    :: eventcount_wake(WAKE)
    fi
#endif
}

/* Dozing and followers touch different eventcounts, so they are searched apart. */
active proctype loop() {
    byte seen;

    if
    :: dozes = 2; run submitter()
    :: atomic { run submitter(); run follower(); run follower() }
    fi;
    do
    :: tail < TASKS -> submitter_flush()
    :: finished == TASKS -> break
    od;
    stopping = true;
    eventcount_wake(WAKE)
}
