/* The text of statuses and error messages. Any thread. */
#include "base/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_REASON 1024

static _Thread_local char **reason_here;

const char *evgpu_strerror(int status)
{
    switch (status) {
    case 0:
        return "success";
    case EVGPU_EINVAL:
        return "invalid argument";
    case EVGPU_ENOMEM:
        return "out of memory";
    case EVGPU_EAGAIN:
        return "no room now";
    case EVGPU_EBUSY:
        return "still in use";
    case EVGPU_ENODEV:
        return "no such device";
    case EVGPU_ENOTSUP:
        return "not supported on this device";
    case EVGPU_ENOENT:
        return "nothing pending has this id";
    case EVGPU_ECANCELED:
        return "cancelled";
    case EVGPU_ETIMEDOUT:
        return "timed out";
    case EVGPU_EDEPEND:
        return "an input is spoiled";
    case EVGPU_EDRIVER:
        return "the driver refused";
    case EVGPU_ELOST:
        return "the device is lost";
    case EVGPU_ECLOSED:
        return "the handle is closed";
    case EVGPU_EIO:
        return "a file could not be read or written";
    case EVGPU_EPEER:
        return "the peer cannot be reached";
    default:
        return "a step of the caller's own failed";
    }
}

struct why *evg_thread_error(void)
{
    static _Thread_local struct why thread_error;

    return &thread_error;
}

int evg_fail(struct why *why, int status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    (void)vsnprintf(why->text, sizeof why->text, format, args);
    va_end(args);
    return status;
}

int evg_fail_system(struct why *why, const char *what, int code)
{
    errno = code;
    return evg_fail(why, EVGPU_ENOMEM, "%s: %m", what);
}

char **evg_listen_for_reason(char **reason)
{
    char **before = reason_here;

    reason_here = reason;
    return before;
}

void evg_forget_reason(void)
{
    if (!reason_here)
        return;
    free(*reason_here);
    *reason_here = NULL;
}

int evgpu_fail(int status, const char *why)
{
    evg_forget_reason();
    if (reason_here && why)
        *reason_here = strndup(why, evg_text_length(why, MAX_REASON));
    return status;
}

size_t evg_text_length(const char *text, size_t limit)
{
    size_t length = strnlen(text, limit);

    while (length && ((unsigned char)text[length] & 0xc0) == 0x80)
        length--;
    return length;
}
