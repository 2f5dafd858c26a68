/* ChaCha20 (RFC 8439), one 64-byte block to a thread, for every kind of device. As in OpenSSL,
 * the block counter carries into the first word of the nonce. Assumes a little-endian device. */
#include "chacha20.h"

#define ROTATE(x, bits) ((x) << (bits) | (x) >> (32 - (bits)))
#define MIX(a, b, d, bits) ((a) += (b), (d) ^= (a), (d) = ROTATE(d, bits))
#define QUARTER_ROUND(a, b, c, d) \
    (MIX(a, b, d, 16), MIX(c, d, b, 12), MIX(a, b, d, 8), MIX(c, d, b, 7))

extern "C" __global__ void chacha20(uint32_t *data, uint32_t blocks, struct chacha20_state start)
{
    uint32_t block = blockIdx.x * blockDim.x + threadIdx.x;
    uint32_t input[16], x[16];

    if (block >= blocks)
        return;
    for (int i = 0; i < 16; i++)
        input[i] = start.word[i];
    input[12] += block;
    input[13] += input[12] < block;

    for (int i = 0; i < 16; i++)
        x[i] = input[i];
    for (int round = 0; round < 20; round += 2) {
        QUARTER_ROUND(x[0], x[4], x[8], x[12]);
        QUARTER_ROUND(x[1], x[5], x[9], x[13]);
        QUARTER_ROUND(x[2], x[6], x[10], x[14]);
        QUARTER_ROUND(x[3], x[7], x[11], x[15]);
        QUARTER_ROUND(x[0], x[5], x[10], x[15]);
        QUARTER_ROUND(x[1], x[6], x[11], x[12]);
        QUARTER_ROUND(x[2], x[7], x[8], x[13]);
        QUARTER_ROUND(x[3], x[4], x[9], x[14]);
    }
    data += (size_t)block * 16;
    for (int i = 0; i < 16; i++)
        data[i] ^= x[i] + input[i];
}
