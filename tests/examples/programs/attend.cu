/* The kernel of the manual's decoding loop. A token depends on all of its sequence's earlier ones,
 * and on the place that it goes to, which has to read as zero. */
#include "decode.h"

extern "C" __global__ void attend(uint32_t *cache, struct row *rows)
{
    uint32_t token = rows[blockIdx.x].sequence + 1, at = 0;

    if (threadIdx.x)
        return;
    for (uint32_t i = 0; i <= rows[blockIdx.x].position; i++) {
        at = rows[blockIdx.x].pages[i / PAGE_TOKENS] * (PAGE / 4) + i % PAGE_TOKENS;
        token = token * 3 + cache[at];
    }
    cache[at] = token;
    rows[blockIdx.x].token = token;
}
