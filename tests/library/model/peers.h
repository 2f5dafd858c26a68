/* The model check of peers: seeded random transfers between two handles, judged by a serial
 * reference. A broken promise prints the program and ends the process with status 1. */
#ifndef MODEL_PEERS_H
#define MODEL_PEERS_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_MOVES = 400 };

struct peer_episode {
    uint64_t seed; /* it also chooses between TCP and shared memory */
    const char *devices[2];
    unsigned moves;
    /* Calls are being made to fail: any step may end for want of memory, driver, device or peer. */
    bool faulty;
};

struct peer_tally {
    uint64_t transfers, succeeded, devices_lost;
};

void run_peer_episode(const struct peer_episode *episode, struct peer_tally *tally);

#endif
