/* Small pageable copies, which go on a stream through slots of pinned memory. */
#ifndef EVG_SLOTS_H
#define EVG_SLOTS_H

#include "sched/step.h"

/* Puts staging slots in place of a small copy's pageable side. False if there are none. */
bool evg_take_slots(struct step *step);
/* The copy has ended. Frees its staging slots, after copying out a download that succeeded. */
void evg_give_back_slots(struct step *step);

#endif
