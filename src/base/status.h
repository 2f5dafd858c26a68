/* The error message that goes with a status. */
#ifndef EVG_STATUS_H
#define EVG_STATUS_H

#include "base/base.h"

struct why {
    char text[2048];
};

/* Writes the error message, truncated if need be, and returns status. */
int evg_fail(struct why *why, int status, const char *format, ...) PRINTF_LIKE(3, 4);
/* Writes "<what>: <the text of errno value code>" and returns EVGPU_ENOMEM. */
int evg_fail_system(struct why *why, const char *what, int code);
/* This thread's error message, for a call that has no handle to keep one in. */
struct why *evg_thread_error(void);

/* The length of text, cut to at most limit bytes, but not inside a UTF-8 character. */
size_t evg_text_length(const char *text, size_t limit);

/* From now on, evgpu_fail() on this thread stores a malloc'd copy of its text in *reason, which
 * must start as NULL. If reason is NULL the text is dropped. Returns the previous reason pointer,
 * to be restored afterwards. */
char **evg_listen_for_reason(char **reason);
/* Drops the text from an earlier function's evgpu_fail(), before the step's next function runs. */
void evg_forget_reason(void);

static inline int refuse_null(const char *what)
{
    evg_fail(evg_thread_error(), EVGPU_EINVAL, "%s is NULL", what);
    return EVGPU_EINVAL;
}

#endif
