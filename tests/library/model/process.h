/* What the model check and the fault sweeps both do around their episodes. */
#ifndef MODEL_PROCESS_H
#define MODEL_PROCESS_H

#include "model.h"

enum { SKIPPED = 77 };

/* Runs run(state) in a child process and copies state back, however the child ends: by a crash,
 * a hang or a sanitizer too. Returns 0, SKIPPED or 1. */
int run_in_child(int (*run)(void *state), void *state, size_t size);
/* Returns 0, SKIPPED if one is missing, or 1. Has drivers open what they keep for good. */
int check_devices(const struct episode *episode);
/* NULL unless $EVGPU_STANDIN is set. Only the first call enters the loader. */
const struct standin_controls *find_standin(void);
/* An episode with a time limit, after which no descriptor or object of the stand-in's is left. */
void run_and_look_for_leaks(const struct episode *episode, struct tally *tally);
void print_replay(const char *command, const struct episode *episode);
bool parse_number(const char *text, uint64_t *number);

#endif
