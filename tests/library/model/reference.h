/* The serial reference. It goes through a round's journal in order once all of it has ended, and
 * has three parts: the buffers' bytes, their spoil marks, and the times of their uses. */
#ifndef MODEL_REFERENCE_H
#define MODEL_REFERENCE_H

#include "world.h"

enum { MARK_SETS = 1 << ALL_PARTS, IMAGES = MAX_SLOTS + 1 };

/* The memory of one buffer, or of all the wraps of one store. Each array has an element for each
 * byte. An untouched byte is a cleared buffer's, and no step that may have run has written it. */
struct image {
    unsigned char *bytes, *known, *untouched;
    bool was_spoiled; /* one of those wraps may have been */
};

struct contents {
    struct shape shape;
    struct image *image;
};

struct candidates {
    uint32_t count;
    uint16_t marks[MARK_SETS]; /* each has a bit for every spoiled part */
    uint64_t listed[MARK_SETS / 64];
};

struct reference {
    struct contents slot[MAX_SLOTS + 1]; /* the last is for the scratch of graphs */
    struct image image[IMAGES];
    /* For each part, those that share bytes with it, and those that lie wholly in it. */
    uint32_t overlapping[ALL_PARTS], inside[ALL_PARTS];
    /* The parts that no write has reached since they were new or discarded. */
    uint32_t surely_unwritten, maybe_unwritten;
    uint32_t written_at[ALL_PARTS], read_at[ALL_PARTS];
    struct candidates candidates[2], *now, *next;
    uint32_t ended_at[MAX_DEVICES], barrier_at[MAX_DEVICES];
};

/* A chain's cut is how many of its steps, reports included, came before the first that did not
 * succeed. These are the bounds that the witnesses and the reports put on it. */
struct evidence {
    uint32_t least, most;
    uint32_t failure; /* the step that was seen to fail, or the count of steps */
    bool misread;     /* done(0) read other bytes than the reference has */
};

/* The parts that are spoiled in some candidate, and those that are in every one. */
struct doubts {
    uint32_t maybe, surely;
};

/* The parts themselves, and what the table has for each. */
static inline uint32_t widen(const uint32_t table[ALL_PARTS], uint32_t parts)
{
    for (uint32_t rest = parts; rest; rest &= rest - 1)
        parts |= table[__builtin_ctz(rest)];
    return parts;
}

static inline uint32_t parts_of(const struct reference *reference, const struct use *range)
{
    return parts_touched(&reference->slot[range->slot].shape, range);
}

static inline bool ran(const struct step *step)
{
    return step->watched && step->witness[0].runs;
}

static inline bool was_interrupted(const struct entry *entry)
{
    if (entry->chain.silent)
        return entry->cancelled_at || entry->timed || entry->world->closed;
    return interrupted(entry->status);
}

/* Nothing waits for what a lost device was still running, so such a step may see anything. */
static inline bool was_abandoned(const struct entry *entry)
{
    return (entry->status || entry->chain.silent) && any_device_lost(entry->world);
}

/* contents.c */
void renew(struct reference *reference, uint32_t slot, const struct shape *shape, uint32_t salt);
void refill(struct reference *reference, uint32_t slot, uint32_t salt);
void copy_contents(struct reference *reference, uint32_t to, uint32_t from);
/* Those parts may have missed writes that the reference has made. */
void distrust(struct reference *reference, uint32_t parts);
void replay_chain(struct entry *entry, const struct evidence *seen, struct doubts doubts);
/* Whether the loop's own reading of a range differs from the reference. */
bool misread(struct entry *entry, const struct use *range);
void judge_address(struct entry *entry);

/* marks.c */
void begin_marks(struct reference *reference);
struct doubts find_doubts(const struct world *world);
struct evidence gather_evidence(struct entry *entry);
void judge_marks(struct entry *entry, const struct evidence *seen);
void judge_status(struct entry *entry, uint32_t parts);
void mend_marks(struct reference *reference, uint32_t parts);
void doubt_marks(struct reference *reference, uint32_t parts);  /* they may now be spoiled */
void spread_marks(struct reference *reference, uint32_t parts); /* from any of them to all */
void adopt_marks(struct reference *reference, uint32_t slot);   /* from the first scratch buffer */

/* times.c */
void forget_times(struct reference *reference, uint32_t slot);
void judge_time(const struct entry *entry, const struct evidence *seen);

#endif
