/* What a trial's process can run. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include "measure/trial.h"

/* The workloads of the command line, on any peer that suits. */
trial_fn harness_run, http_run;

/* The scenarios. Each is described where it is defined; the enums are values of trial->way. */
enum { SLEEPING, IDLE };
trial_fn bare_run, backlog_run, rest_run;

enum { BARRIER_LIFTS, WRITER_ENDS, OFFLOADS_END, TIME_RUNS_OUT, DEVICE_IS_LOST };
trial_fn all_due_run, idle_loss_run;

trial_fn deadline_run, urgent_run;
trial_fn pool_run, container_run, clearing_run;

enum { JEMALLOC_ARENA, RANGE_ALLOCATOR };
trial_fn pinned_run;

enum { STRIDED, LISTED, FLAT };
trial_fn frame_run, list_run;

trial_fn parts_run, weights_run, async_run, decoding_run;

enum { UPWARD, DOWNWARD };
trial_fn file_run;

enum { SHARED_MEMORY = 1 << 0, AT_REST = 1 << 1, WAITING = 1 << 2 };
trial_fn remote_run, transport_run;

/* These call the CUDA driver themselves, so a build without it has none of them. */
enum { OUR_KERNEL, CALLERS_STREAM, CALLERS_EVENT };
trial_fn waiting_run;
enum { PLAIN, RECORDED };
trial_fn library_run;
trial_fn big_copy_run, break_even_run, irregular_run, unattended_run, cancel_run;

#endif
