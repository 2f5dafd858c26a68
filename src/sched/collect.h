/* Retiring the steps that streams have finished, and refilling the streams. */
#ifndef EVG_COLLECT_H
#define EVG_COLLECT_H

#include "object/handle.h"

/* One turn of retiring, for each stream. Returns NEVER if nothing is left. Otherwise it returns a
 * time such that every step that had finished by then has been retired. */
uint64_t evg_collect(struct evgpu *gpu);
/* One turn of giving streams' room to the chains that wait for it, in order of rank. */
void evg_refill(struct evgpu *gpu);
bool evg_streams_have_news(const struct evgpu *gpu);

#endif
