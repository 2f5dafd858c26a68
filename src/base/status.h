/* The sentence that goes with a status. */
#ifndef EVG_STATUS_H
#define EVG_STATUS_H

#include "base/base.h"

struct why {
    char text[2048];
};

/* Writes the sentence, cut short if need be, and returns status. */
int evg_fail(struct why *why, int status, const char *format, ...) PRINTF_LIKE(3, 4);
/* Writes "<what>: <the text of errno value code>" and returns EVGPU_ENOMEM. */
int evg_fail_system(struct why *why, const char *what, int code);
/* This thread's sentence, for a call that has no handle to keep one. */
struct why *evg_thread_error(void);

/* The length of text, cut to at most limit bytes, but not inside a UTF-8 character. */
size_t evg_text_length(const char *text, size_t limit);

/* From now on evgpu_fail() on this thread puts its text, from malloc, in *reason, which is NULL to
 * begin with. With NULL it keeps nothing. Returns the place before, to be restored afterwards. */
char **evg_listen_for_reason(char **reason);
/* Drops what an earlier function has given, before the next of the same step is called. */
void evg_forget_reason(void);

static inline int refuse_null(const char *what)
{
    evg_fail(evg_thread_error(), EVGPU_EINVAL, "%s is NULL", what);
    return EVGPU_EINVAL;
}

#endif
