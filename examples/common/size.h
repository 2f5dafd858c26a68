/* Sizes on a command line, for every program here. */
#ifndef SIZE_H
#define SIZE_H

#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SIZE_HELP "A size may end in K, M, G or T, for 1024 and its powers: 4096, 4k, 4KiB, 1.5M."

/* Reads a number as strtod() does, and then a unit: none, B, or K, Ki or KiB and so on, in either
 * case. Returns NULL, or what is wrong as the end of a sentence that starts with the text. */
static inline const char *parse_size(const char *text, uint64_t *size)
{
    static const char prefixes[] = "KMGT";
    char *unit;
    double value = strtod(text, &unit);

    if (unit == text || !(value >= 0))
        return "is not a size, such as 4096, 4k or 4KiB";
    unit += unit[0] == ' ' && unit[1];
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) {
        value *= (double)(UINT64_C(1024) << (10 * (prefix - prefixes)));
        unit++;
    }
    bool bytes = strcasecmp(unit, "B") == 0;
    bool binary = strcasecmp(unit, "i") == 0 || strcasecmp(unit, "iB") == 0;
    if (prefix && bytes)
        return "could mean powers of 1000 or of 1024; write K or KiB, M or MiB, and so on";
    if (*unit && !(prefix ? binary : bytes))
        return "has an unknown unit; there are K, M, G and T";
    if (value >= 0x1p53) /* where a double starts to round */
        return "is too large";
    *size = (uint64_t)value;
    return (double)*size == value ? NULL : "is not a whole number";
}

#endif
