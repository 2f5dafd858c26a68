/* A sentence on what went wrong, for whoever can put it right. */
#ifndef WHY_H
#define WHY_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>

struct why {
    char text[1024];
};

__attribute__((format(printf, 2, 3))) static inline void explain(struct why *why,
                                                                 const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(why->text, sizeof(why->text), format, args);
    va_end(args);
}

#define FAIL(why, ...) (explain(why, __VA_ARGS__), false)

#endif
