/* The race between a cancel and a chain's steps (src/exec/task.*, src/exec/async/issue.c,
 * src/sched/deliver.c, src/steps/worker.c). The chain has a function of the caller's, either an
 * offload or an enqueue, and then a kernel; a later chain reads what the kernel writes.
 *
 * Whenever the cancel comes, and even if the device hangs: done is called, and only when the
 * function is not running and never will; no step both runs and counts as skipped; nothing runs
 * after a step that did not succeed; and the reader fails exactly when the kernel was skipped.
 * Each statement is one sequentially consistent access. */

#define FUNCTION 0
#define KERNEL 1
#define CANCELLED 1
#define FAILED 2

bool offload; /* or else an enqueue, on the submitter */

/* Shared with the runners. */
byte halt;
bool calling, spoiled, queued, kernel_handed, finished;
bool nudged, nudge_mail, ended_mail;
byte result[2];

/* The loop's. */
bool verdict, woken, due, lingering, ended, done;

/* Only for the assertions. */
bool ran[2], concluded[2], in_function;

inline chain_halt(status) {
    d_step { halt = (halt -> halt : status) }
}

inline task_conclude(step, status) {
    assert(!concluded[step]);
    if
    :: status ->
        result[step] = status;
        chain_halt(status);
#ifndef FAULT_SPOIL_MARK_LOST
        spoiled = spoiled || step == KERNEL
#endif
    :: else
    fi;
    concluded[step] = true
}

inline call_function() {
#ifdef FAULT_HALT_LOADED_BEFORE_CALLING_IS_SET
    status = halt; calling = true;
#else
    calling = true; status = halt;
#endif
    if
    :: !status ->
        d_step { assert(!done); in_function = true; ran[FUNCTION] = true };
        if
        :: status = FAILED
        :: skip
        fi;
        in_function = false
    :: else
    fi;
#ifdef FAULT_HALT_LOADED_BEFORE_CALLING_IS_CLEARED
    halted = halt != 0; calling = false
#else
    calling = false; halted = halt != 0
#endif
}

proctype worker() {
    byte status;
    bool halted;

end:
    d_step { queued; queued = false };
    status = halt;
    if
    :: !status -> call_function()
    :: else
    fi;
    task_conclude(FUNCTION, status);
    ended_mail = true
}

proctype submitter() {
    byte status;
    bool halted;

    if
    :: !offload ->
        call_function();
        if
        :: d_step { halted && !nudged; nudged = true }; nudge_mail = true
        :: !halted || nudged
        fi;
        task_conclude(FUNCTION, status)
    :: else
    fi;
end:
    kernel_handed;
    status = halt;
    ran[KERNEL] = !status;
    task_conclude(KERNEL, status);
    if
    :: finished = true
    :: skip /* the device hangs */
    fi
}

proctype reader() {
    concluded[KERNEL];
    assert(spoiled == !ran[KERNEL])
}

/* The chain is parked on its offload, and looks at its kernel in a later turn. */
inline retire_offload() {
    woken = true; due = due || verdict
}

inline advance() {
    woken = false;
    status = halt;
    if
    :: status -> task_conclude(KERNEL, status); ended = true; due = true
    :: else -> kernel_handed = true
    fi
}

#ifdef FAULT_RECALLED_THOUGH_TAKEN
#define recallable (offload && !concluded[FUNCTION])
#else
#define recallable queued
#endif

#ifdef FAULT_DONE_DOES_NOT_WAIT
#define must_linger false
#else
#define must_linger calling
#endif

inline cancel() {
    verdict = true;
    chain_halt(CANCELLED);
    due = true;
    if
    :: d_step { recallable; queued = false };
        status = halt;
        task_conclude(FUNCTION, status);
        retire_offload()
    :: !recallable
    fi
}

inline deliver() {
    due = false;
    if
    :: !done && (ended || (verdict && !must_linger)) -> d_step { assert(!in_function); done = true }
    :: else -> lingering = verdict
    fi
}

active proctype loop() {
    byte status;

    if
    :: offload = true; queued = true
    :: kernel_handed = true
    fi;
    atomic { run worker(); run submitter(); run reader() };
    do
    :: !verdict && !done -> cancel()
    :: due -> deliver()
    :: ended_mail -> ended_mail = false; retire_offload()
    :: woken -> advance()
    :: nudge_mail -> nudge_mail = false; nudged = false; due = due || lingering
    :: finished && !ended -> ended = true; due = true
    :: timeout -> break
    od;
    assert(done);
    assert(ran[FUNCTION] == (result[FUNCTION] != CANCELLED));
    assert(ran[KERNEL] == !result[KERNEL]);
    assert(!ran[KERNEL] || !result[FUNCTION])
}
