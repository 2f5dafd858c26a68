/* A trial is one timed run of one workload on one peer, in a process of its own, so that no
 * peer's threads, heap or driver state can touch another's figures. */
#ifndef BENCH_TRIAL_H
#define BENCH_TRIAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum { KIB = 1 << 10, MIB = 1 << 20 };

/* --workload chooses among the first WORKLOADS. OWN is the user's, from --work. A scenario is a
 * load of its own making, which the command line cannot ask for. */
enum workload { EMPTY, TRACKED, TRANSFER, UPLOAD, DOWNLOAD, HTTP, LONG, BATCHED, OWN, SCENARIO };
enum { WORKLOADS = OWN };
extern const char *const workload_names[SCENARIO + 1];

static inline bool workload_moves_data(enum workload workload)
{
    return workload >= TRANSFER && workload <= HTTP;
}

/* What measures the loop's stalls, every millisecond. */
enum tick { TICK_NONE, TICK_TIMERFD, TICK_LIBEVENT };

/* Where the host's side of a copy is. An evbuffer is only ever the source. */
enum memory { PINNED, PAGEABLE, EVBUFFER };

struct trial;
typedef void trial_fn(const struct trial *trial, double *figures);

struct trial {
    trial_fn *run; /* in the trial's process */
    const struct peer *peer;
    const char *device;           /* NULL: the library's choice */
    const char *stand_in;         /* a library to load in place of the CUDA driver */
    const char *stand_in_options; /* such as how long it takes over a copy */
    const char *baseline;         /* another build of libevgpu, to load in place of ours */
    /* The work. */
    enum workload workload;
    const char *work; /* the user's file, and the arguments for it */
    char *const *work_args;
    unsigned work_arg_count;
    enum memory memory;
    size_t size;
    unsigned steps;       /* launches in a long chain */
    unsigned kernel_us;   /* how long a launch sleeps */
    bool uneven;          /* each launch's time is drawn anew, with that mean */
    unsigned batch, keys; /* the most items in a batch; how many keys they have */
    unsigned way;         /* which of a scenario's cases */
    const char *words;    /* the same, for a script */
    /* The load. */
    unsigned depth;       /* chains in flight; in an open loop, the most */
    double rate;          /* arrivals a second; 0 for a closed loop */
    unsigned deadline_us; /* 0: none */
    bool from_socket;     /* each job is submitted from a socket's callback */
    double seconds, warmup;
    /* The conditions. */
    unsigned wait;            /* EVGPU_WAIT_* */
    uint64_t device_limit;    /* 0: evgpu's default */
    unsigned compute_streams; /* the same */
    unsigned cpus;            /* pin to this many; 0 for all */
    unsigned busy;            /* spinning processes to run beside */
    unsigned threads;         /* in a CPU peer's pool; 0 to suit the work */
    unsigned unused_streams;  /* made with evgpu_stream_new(), and given no work */
    bool one_stream;          /* put every step on one stream */
    bool count_calls;         /* count allocations and system calls, which slows both */
    bool count_threads;       /* count evgpu's, at the end of the timed part */
    enum tick tick;
};

/* Times are in microseconds. A figure that the trial did not take is NaN. */
enum figure {
    CHAINS,
    RATE,
    BYTES_RATE,
    P50,
    P99,
    P999,
    CPU_PER_CHAIN,
    CPU_PERCENT,
    STALL_P99,
    STALL_WORST,
    PEAK_BYTES,
    UNSERVED,
    BYTES_PER_CHAIN,
    NS_PER_CHAIN,
    MALLOCS,
    SYSCALLS_PER_CHAIN,
    DRIVER_CALLS_PER_CHAIN,
    CALLS_WITHOUT_QUERIES, /* to the driver, for each chain */
    EPOLL_CTLS,
    GOODPUT,
    SUBMIT_US,
    /* Each of the rest belongs to one scenario, which says what it is. */
    FIRST_OF_A_SCENARIO,
    IN_TIME = FIRST_OF_A_SCENARIO,
    PIECES_WAITED,
    PIECES_AFTER_CANCEL,
    RATE_KEPT,
    RATE_KEPT_BUSY,
    SHARE_OF_ALLOWED,
    DISPATCH_P999,
    NOTICE_MS,
    POOLED_MIB,
    ROOM_MIB,
    LIMITS_MIB,
    MEMORY_GROWTH,
    BYTES_PER_PART,
    WEIGHT_COPIES,
    NEW_THREADS,
    GRAPH_PAYS_FROM,
    EVGPU_THREADS,
    UNATTENDED,
    FIRST_UNATTENDED,
    RUN_AFTER_CANCEL,
    ITEMS_A_BATCH,
    IDLE_PERCENT,
    FIGURES
};

struct device_info {
    char name[32], description[256];
    bool stand_in;
    double start_seconds; /* that opening it took */
};

enum verdict { TRIAL_OK, TRIAL_UNAVAILABLE, TRIAL_FAILED };

struct outcome {
    enum verdict verdict;
    char why[1024];
    struct device_info device; /* from trial_found() */
    double figures[FIGURES];
};

/* Its workload's name, or that of the user's file. */
const char *trial_name(const struct trial *trial);
void trial_run(const struct trial *trial, struct outcome *outcome);
/* Starts a trial that calls trial_stay(), and waits for that. Gives -1 if it never did. */
pid_t trial_start(const struct trial *trial);
void trial_stop(pid_t child);
unsigned usable_cpus(void);

/* These end the trial's process, from any of its threads. */
_Noreturn void trial_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void trial_unavailable(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *must_calloc(size_t count, size_t size);

/* Also for a trial's process. */
void trial_found(const struct device_info *device);
_Noreturn void trial_stay(void);

#endif
