/* The submitter and the library thread (src/exec/async/async_engine.c). Timeline 0 has a function,
 * and goes to the library thread for it. Timeline 1 waits for that function's marker, and stays
 * with the submitter. Each thread sleeps on an eventcount, which eventcount.pml shows to be sound,
 * and which is here a flag that any wake after the prepare clears. */

bool prepared[2], arrived, held_up, marked, issued;

#define SUBMITTER 0
#define LIBRARY 1

inline sleep_unless(who, news) {
    prepared[who] = true;
    if
    :: news
    :: else -> !prepared[who]
    fi
}

active proctype submitter() {
    arrived = true;
    prepared[LIBRARY] = false;
    do
    :: marked -> issued = true; break
    :: else ->
#ifdef FAULT_HELD_UP_STORED_LATE
        prepared[SUBMITTER] = true;
        if
        :: marked
        :: else -> held_up = true; !prepared[SUBMITTER]
        fi
#else
        held_up = true;
        sleep_unless(SUBMITTER, marked)
#endif
    od
}

active proctype library() {
    do
    :: arrived -> break
    :: else -> sleep_unless(LIBRARY, arrived)
    od;
#ifndef FAULT_MARKED_AFTER_THE_LOOK
    marked = true;
#endif
    if
    :: held_up -> prepared[SUBMITTER] = false
    :: else
    fi;
    marked = true
}
