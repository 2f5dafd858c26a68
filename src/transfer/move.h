/* The host's part of a copy: moving bytes between memory, evbuffers' segments and files. */
#ifndef EVG_MOVE_H
#define EVG_MOVE_H

#include "transfer/cut.h"

/* Where a file buffer's bytes are. */
struct file {
    int fd;
    uint64_t offset;
};

/* What to use in place of a copy's own arguments. Any of these may be NULL. */
struct ends {
    char *to; /* this and from hold the spans packed end to end */
    const char *from;
    const struct file *target, *source;
};

/* With EVGPU_EIO, a result's code is an errno value or one of these. */
enum { FILE_ENDED = -1, FILE_APPENDS = -2 };

/* Runs on a worker. With EVGPU_EIO, *failed_at is the offset in the file. */
struct be_result evg_move(const struct be_command *copy, struct stretch piece, struct ends ends,
                          uint64_t *failed_at);
/* The error message for such a failure. */
void evg_explain_file_error(bool writing, int code, uint64_t failed_at, struct why *why);

#endif
