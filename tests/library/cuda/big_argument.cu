/* A kernel with the most parameters that CUDA takes. Toolkit 12.0 would refuse it, so this is only
 * its CPU form, and modules.c has its PTX. */
#include <stdint.h>

struct big {
    uint32_t words[8189];
};

extern "C" __global__ void last_word(uint32_t *out, struct big big)
{
    *out = big.words[8188];
}
