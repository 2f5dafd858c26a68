/* Waiting until nothing else is pending. */
#ifndef EVG_LOOP_WHEN_IDLE_H
#define EVG_LOOP_WHEN_IDLE_H

#include "loop/loop.h"

evgpu_id evg_wait_idle(struct loop *loop, evgpu_cb done, void *arg);

#endif
