/* Cutting a copy into pieces. A flat copy is taken as a list of one span. Any thread. */
#ifndef EVG_CUT_H
#define EVG_CUT_H

#include "backend/backend.h"

/* A stretch of a copy: size bytes, starting at offset in span number span.
 *
 * For a graph it is size commands, starting with command number span. A copy list in a graph that
 * is too long for one piece is sliced, and offset is then the number of the slice's first span. */
struct stretch {
    size_t span, offset, size;
};

/* The commands that do one piece, and what they point to. */
struct piece_commands {
    const struct be_command *commands;
    size_t count;
    struct be_command copy;
    struct be_arg where[2];
    void *args[2];
    struct be_spans spans;
    struct evgpu_span list[MAX_BATCH_SPANS];
};

/* How many entries the command takes in the driver's queue. */
uint64_t evg_command_weight(const struct be_device *dev, const struct be_command *command);
struct stretch evg_whole_stretch(const struct be_command *command);
/* Takes a piece of at most max_size bytes off the front of rest, such that dev can queue it. */
struct stretch evg_cut(const struct be_device *dev, const struct be_command *command,
                       struct stretch *rest, size_t max_size);
/* Takes the first span off a stretch of a copy, which is not empty. */
struct evgpu_span evg_take_span(const struct be_command *copy, struct stretch *stretch);
/* If chunk is not NULL it stands in for argument number side, with the spans packed end to end. */
void evg_piece_commands(const struct be_device *dev, const struct be_command *command,
                        struct stretch piece, const struct be_arg *chunk, int side,
                        struct piece_commands *out);

#endif
