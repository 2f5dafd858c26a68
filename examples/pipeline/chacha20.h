/* What the kernel of chacha20.cu takes from the host. */
#ifndef PIPELINE_CHACHA20_H
#define PIPELINE_CHACHA20_H

#include <stdint.h>

/* The cipher's input: constants, key, counter and nonce. */
struct chacha20_state {
    uint32_t word[16];
};

#endif
