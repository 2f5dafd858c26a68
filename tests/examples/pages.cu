/* The kernel of the manual's paged cache: the last page's first word becomes one more than the sum
 * of the first words of all the sequence's pages. */
#include <stdint.h>

struct sequence {
    uint32_t count, pages[8];
};

extern "C" __global__ void attend(uint32_t *cache, struct sequence sequence)
{
    uint32_t sum = 1;

    if (threadIdx.x)
        return;
    for (uint32_t i = 0; i < sequence.count; i++)
        sum += cache[sequence.pages[i] * 64];
    cache[sequence.pages[sequence.count - 1] * 64] = sum;
}
