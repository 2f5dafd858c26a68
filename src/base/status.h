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

static inline int refuse_null(const char *what)
{
    evg_fail(evg_thread_error(), EVGPU_EINVAL, "%s is NULL", what);
    return EVGPU_EINVAL;
}

#endif
