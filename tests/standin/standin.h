/* Controls of the stand-in CUDA driver, a strict libcuda.so.1 for machines without a GPU.
 * Needs neither cuda.h nor linking: standin() finds whichever driver the loader would.
 *
 * Options are "name=value,name=value". They come from $EVGPU_STANDIN, from set(), and from
 * lines written to the control pipe. CALLS is "all", "none", or names joined by '+', without
 * their _v2. Sizes take K, M or G.
 *
 * The machine; set before cuInit:
 *   gpus=1 peer=1 memory=4G   0 to 8 devices; whether they reach each other; bytes in each
 *   version=13000             an older driver lacks the newer calls: cuMemcpyBatchAsync_v2 below
 *                             13000 and its first form below 12080
 *   capability=86             kernels take over 4 KiB of parameters from 70 and version 12010 on.
 *                             Clusters of 8, or 16 if allowed, and early launches come with 90
 *   cooperative=1             whether it has cooperative launches, of 2048 threads or 32 blocks
 *   compiled_for=0            unless 0, kernels claim this architecture in place of their PTX's
 *   max_pitch=2147483647      of a 2-D copy
 *   any_pitch=0               0: cuMemcpy2DAsync within a device wants multiples of 512
 *   host_pointers=1           0: registered memory has another address on the device, as on WSL2:
 *                             the attribute says so, and a batch copy of it faults the device
 *   pci=0000:E0:00.0          the bus id; by default its own for each device
 *   init_error=0              what cuInit returns
 *   control=PATH              makes a named pipe there and reads options from it
 *   report=PATH               writes every count there at exit, as a JSON object
 * How work runs:
 *   order=prompt              streams run side by side, as soon as they can
 *        =late                only when waited for or after 2 ms, in an order drawn from seed=1
 *        =eager               work ends before the call that queued it returns
 *        =fifo                a device's streams share one hardware queue
 *   depth=1024                operations in a stream before the next call blocks
 *   blocking_records=56       the same for records of events that have CU_EVENT_BLOCKING_SYNC
 *   upload_us= download_us= kernel_us=   each sleeps this long; one engine of each kind
 *   copy_mbps=                uploads and downloads also take their size over this rate
 *   pause=upload+download+copy+fill+kernel, all or none: these do not start until it is lifted.
 *                             A graph counts as a kernel
 *   races=copies              aborts on unordered copies or fills of the same bytes
 *        =kernels, =none      ... also counting the first byte behind each kernel pointer
 * As real hardware is documented or reported to behave. hardware=1 sets these four to 1, 8, 1 and
 * 10000, and hardware=0 to their defaults:
 *   free_waits=0              1: allocating, freeing, pinning and loading wait for the device
 *   queues=0                  a new context deals its streams in turn to so many hardware queues,
 *                             or to $CUDA_DEVICE_MAX_CONNECTIONS; 0: each has its own
 *   sticky_copies=0           1: one upload and one download run at a time, and each engine stays
 *                             with a stream whose next copy is ready
 *   start_us=0                cuInit takes half of it, and making a context half
 * Trouble:
 *   stall_us=0 stall_on=all   these calls sleep first
 *   hold=none                 these calls block until it is lifted
 *   fail_at=N fail_on=all     the Nth of these calls from now fails (0: none) ...
 *   fail_with=2 fail_for_good=0   ... with this code, and so do all later ones. A failed wait
 *                             or query faults its device, as does any call that gives 700; a
 *                             failed free still frees
 *   pin_limit=0               most bytes of pinned memory (0: any); memory= may also be lowered
 *   fault=N, all or none      faults device N now; none mends them all, which no real driver does
 *   fault_after=N             the Nth kernel to start from now faults its device
 *   fault_with=719            what the calls of a faulted device return
 *   wake=1                    0: a fault leaves sleeping waiters asleep until wake=1
 * What evgpu counts on no driver to do, so that the GPU kit's probes can be seen to notice:
 *   early=word+event, all or none   these pass at once, ahead of their stream
 *   fault_drops=1             0: the copies, fills and words that are queued run despite a fault
 *   waiters_sleep=1           0: a wait for an event spins, whatever its flags
 *
 * Undefined behaviour aborts with a line that starts "stand-in driver:". */
#ifndef STANDIN_H
#define STANDIN_H

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

struct standin_controls {
    /* Aborts on an option that it does not know. Any thread, any time. */
    void (*set)(const char *options);
    /* By name; aborts on one that it does not know.
     *   Totals: a call such as "cuLaunchKernel"; "calls"; "failures" (injected); "kernels_run";
     *     "waits_repeated" (for a point that the stream had waited for), "waits_on_self";
     *     "queue_full" (calls that blocked on it); "pageable_copies"; "peer_direct", "peer_staged";
     *     "device_waits" (calls that free_waits made wait); "false_waits" (operations held up
     *     by another stream in their hardware queue);
     *     "clusters_run" (not their kernels); "cooperative_run" and "early_run" (kernels);
     *     "misses" (kernels and parameters asked for in vain: errors, to compute-sanitizer);
     *     "lazy_loads" (launches without cuFuncLoad); "cold_graphs" (without cuGraphUpload);
     *     "captures_ruined"; "pinned_peak" (bytes).
     *   Now: "live", the sum of "contexts" (retains), "streams", "events", "modules",
     *     "graphs" (executable ones too), "allocations" and "pins"; "device_bytes",
     *     "pinned_bytes"; "queued" (operations not ended), "running" (of those, started); "held"
     *     and "sleepers" (threads). */
    uint64_t (*count)(const char *name);
    /* Calls made by this thread: of one name, or "calls". */
    uint64_t (*count_here)(const char *name);
    /* Where a device address's bytes really are. Not ordered with anything. */
    void *(*peek)(uint64_t device_address);
};

/* NULL if there is no libcuda.so.1, or it is not the stand-in. Makes no driver call. */
static inline const struct standin_controls *standin(void)
{
    static const struct standin_controls *found;
    const struct standin_controls *controls = __atomic_load_n(&found, __ATOMIC_ACQUIRE);

    if (!controls) {
        void *driver = dlopen("libcuda.so.1", RTLD_NOW);

        if (driver)
            controls = (const struct standin_controls *)dlsym(driver, "standin_controls");
        __atomic_store_n(&found, controls, __ATOMIC_RELEASE);
    }
    return controls;
}

#endif
