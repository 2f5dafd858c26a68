/* Situations that several files of the suite set up. */
#ifndef TESTS_SUITE_COMMON_H
#define TESTS_SUITE_COMMON_H

#include "support/harness.h"

#define SMALL ((size_t)1024)
/* What a step of the test's own fails with. */
#define OWN_ERROR 42

#define needs_faults() skip_unless(!target_is_opencl(), "an OpenCL kernel cannot fault")
#define needs_addresses() skip_unless(!target_is_opencl(), "OpenCL has no device addresses")

#define needs_kernels_that_sleep() \
    skip_unless(!on_other_opencl(), "in OpenCL C, test_sleep() sleeps only on PoCL")

/* Whether dev belongs to an OpenCL runtime other than PoCL. */
bool on_other_opencl(void);

/* A new chain whose steps wait in the library, cancellable, until the gate opens. What holds it
 * up is another chain's offload. */
struct evgpu_chain *chain_behind(struct gate *gate);
/* Submits a kernel that runs until the gate that this returns is opened, and reaches it. */
struct gate *occupy(struct evgpu_chain *chain);
/* Submits, and waits for the end without dispatching. Only on a handle that has run nothing yet,
 * where nothing else makes the descriptor readable. */
struct outcome *ends_unseen(struct evgpu_chain *chain);
/* Spoils buf with a chain that fails before its write. */
void spoil(struct evgpu_buf *buf);
/* Faults dev and runs until that chain has ended. */
void lose_device(void);

/* Host steps that do nothing but count in *(unsigned *)arg, or fill *(size_t *)args[1] bytes of
 * args[0] with the word *(uint32_t *)args[2] after passing the gate arg, if there is one. */
int count_step(void *const *args, void *arg);
int write_step(void *const *args, void *arg);
struct evgpu_chain *step_host_write(struct evgpu_chain *chain, struct evgpu_buf *out,
                                    uint32_t value, struct gate *gate);

/* For more callbacks than deserve an outcome each. */
struct tally {
    size_t calls, failures;
    int last_failure;
};
void count_call(int status, void *tally);
evgpu_id submit_counted(struct evgpu_chain *chain, struct tally *tally);

#endif
