/* The launches that shapes.c makes, with their right answers worked out in plain C. */
#ifndef TESTS_COMPILE_REFERENCES_H
#define TESTS_COMPILE_REFERENCES_H

#include <evgpu/evgpu.h>
#include <stdbool.h>

enum { INPUT_WORDS = 1 << 14, WAYS_TO_GO_WRONG = 9 /* of edges.cu */ };

/* The kernel takes a zeroed output, the input, and then whatever `values` has. */
struct shape {
    const char *kernel;
    struct evgpu_grid grid;
    size_t output_words;
    void (*answer)(const struct shape *shape, void *out, const void *in);
    uint32_t values[3], value_count;
    bool real;      /* floats, with inputs from -8 to 8; else any words */
    bool two_sided; /* takes the input twice, and all values as one */
};

extern const struct shape shapes[];
extern const size_t shape_count;

void make_input(uint32_t words[INPUT_WORDS], bool real);
/* Prints the first difference, as a TAP comment. */
bool agree(const struct shape *shape, const char *what, const void *got, const void *wanted);

#endif
