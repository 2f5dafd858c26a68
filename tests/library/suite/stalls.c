/* Pages that do not arrive, like those of a mapped file whose disk has stalled, hold up only their
 * own copies. files.c has the same for reads and writes. */
#include <signal.h>
#include <sys/mman.h>

#include "common.h"

#define SIZE (5 * MIB) /* even the CPU device copies that in pieces */

enum { STALLED = 5 };

static char *pages;
static struct gate *disk;

static void wait_for_the_disk(int number)
{
    (void)number;
    gate_step(NULL, disk);
    mprotect(pages, STALLED * SIZE, PROT_READ | PROT_WRITE);
}

static struct evgpu_chain *transfer(void *memory, bool up)
{
    struct evgpu_buf *host = wrap(EVGPU_BUF_HOST, memory, SIZE, NULL), *x = device_buf(SIZE);

    return step_copy(chain_new(), up ? x : host, up ? host : x);
}

static void others_pass(bool up)
{
    struct outcome *stalled[STALLED];

    skip_unless(!target_is_opencl(), "PoCL's own threads copy, and it has its own signal handlers");
    disk = gate_new();
    pages = mmap(NULL, STALLED * SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = wait_for_the_disk}, NULL);
    for (unsigned i = 0; i < STALLED; i++) {
        stalled[i] = submit(transfer(pages + i * SIZE, up));
        RUN_UNTIL(gate_entered(disk) == 2 * (i + 1));
    }
    run(transfer(memory_new(SIZE), true));
    run(transfer(memory_new(SIZE), false));
    gate_open(disk);
    for (unsigned i = 0; i < STALLED; i++)
        succeeds(stalled[i]);
    munmap(pages, STALLED * SIZE);
}

TEST(stalls, uploads_from_a_stalled_mapping_hold_up_no_other_copy)
{
    others_pass(true);
}

TEST(stalls, nor_do_downloads_into_one)
{
    others_pass(false);
}
