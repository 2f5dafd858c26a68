/* What the manual's decoding loop shares with its kernel. */
#ifndef TESTS_EXAMPLES_DECODE_H
#define TESTS_EXAMPLES_DECODE_H

#include <stdint.h>

enum { PAGE_TOKENS = 4, PAGE = 256, MAX_PAGES = 8, MAX_SEQUENCES = 16 };

struct row {
    int64_t id;
    uint32_t sequence, position, token;
    uint32_t pages[MAX_PAGES];
};

#endif
