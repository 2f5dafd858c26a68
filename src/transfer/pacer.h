/* The pacer: a device's flows, and the thread that feeds their pieces to its streams. */
#ifndef EVG_PACER_H
#define EVG_PACER_H

#include "transfer/flow.h"

void evg_pacer_init(struct pacer *pacer, struct engine *engine);
/* Loop. Starts its thread, if that has not been done. 0 or an errno value. */
int evg_pacer_start(struct pacer *pacer);
/* Loop. Its device is lost, and the waiters may never wake. */
void evg_pacer_see_loss(struct pacer *pacer);
/* Once all flows have ended. Blocks. */
void evg_pacer_stop(struct pacer *pacer);
/* beside: see struct channel. */
void evg_channel_init(struct channel *channel, struct pacer *pacer, struct timeline *timeline,
                      const atomic_uint *beside);

#endif
