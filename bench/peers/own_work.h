/* The user's own work, from the shared object that --work names. */
#ifndef BENCH_OWN_WORK_H
#define BENCH_OWN_WORK_H

#include "peers/peer.h"

extern const struct peer_ops own_work_peer;

/* A whole trial: opens the work, and gives as CHAINS how many requests should keep it busy. */
void own_work_probe(const struct trial *trial, double *figures);

#endif
