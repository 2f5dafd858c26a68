/* The doorbell (src/base/doorbell.*) as evg_dispatch() in src/api/dispatch.c uses it: news that
 * any thread publishes is taken by a loop that dispatches only when its poller wakes it.
 *
 * Each statement is one sequentially consistent access, as each is in the code. The poller is
 * edge-triggered; a level-triggered one wakes whenever this one does. */

#define PUBLISHERS (2 + LONG)
#define NEWS 2      /* from each */
#define OWN_MOVES 2 /* dispatches that nothing asked for, and work made due between dispatches */

bool armed = true;
bool readable, edge; /* the eventfd's counter is not 0; the poller has yet to report a write */
bool published[PUBLISHERS];
bool has_work;
bool backlog; /* news that take_news() has put off, and that has_news() may no longer show */

inline doorbell_write() {
    d_step { readable = true; edge = true }
}

inline doorbell_ring() {
    if
    :: armed ->
        if
        :: d_step { armed; armed = false }; doorbell_write()
        :: !armed
        fi
    :: else
    fi
}

inline doorbell_arm() {
#ifdef FAULT_DRAIN_AFTER_ARMING
    armed = true; readable = false
#else
    readable = false; armed = true
#endif
}

/* One source after another, as the real has_news() does. */
inline look_for_news(found) {
    for (i : 0 .. PUBLISHERS - 1) {
        found = found || published[i]
    }
    i = 0
}

inline dispatch() {
    if
    :: armed -> armed = false
    :: else
    fi;
    do
    :: d_step { has_work = has_work || backlog; backlog = false };
        for (i : 0 .. PUBLISHERS - 1) {
            if
            :: d_step { has_work = has_work || published[i]; published[i] = false }
            :: d_step { published[i]; published[i] = false; backlog = true }
            fi
        }
        if
        :: has_work = false
        :: skip /* a turn need not do all of it */
        fi;
        unfinished = has_work;
        look_for_news(unfinished);
        if
        :: unfinished || backlog
        :: break /* with nothing left, or out of time */
        fi
    od;
#ifndef FAULT_BACKLOG_FORGOTTEN_WHEN_LATE
    unfinished = unfinished || backlog;
#endif
    if
    :: unfinished ->
#ifndef FAULT_NO_WRITE_WHEN_OUT_OF_TIME
        doorbell_write()
#else
        skip
#endif
    :: else ->
        doorbell_arm();
#ifndef FAULT_NO_LOOK_AFTER_ARMING
        look_for_news(unfinished);
#endif
        if
        :: unfinished -> doorbell_ring()
        :: else
        fi
    fi;
    unfinished = false
}

active [PUBLISHERS] proctype publisher() {
    byte n;

    for (n : 1 .. NEWS) {
#ifdef FAULT_RING_OVERTAKES_STORE
        doorbell_ring(); published[_pid] = true
#else
        published[_pid] = true; doorbell_ring()
#endif
    }
}

active proctype loop() {
    byte i, moves;
    bool unfinished;

    do
    :: if
        :: d_step { edge && readable; edge = false }
        :: d_step { moves < OWN_MOVES; moves++ }
        fi;
        dispatch()
    :: d_step { moves < OWN_MOVES; moves++; has_work = true };
        doorbell_ring() /* loop_wake() */
    :: d_step { moves < OWN_MOVES; moves = OWN_MOVES }
    :: timeout -> break
    od;
    look_for_news(unfinished);
    assert(!unfinished && !has_work && !backlog)
}
