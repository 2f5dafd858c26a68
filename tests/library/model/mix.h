/* The one computation of the model check: digest the inputs, then write outputs that depend on
 * the digest. It compiles as C, CUDA and OpenCL C, and serves host steps and the reference too. */
#ifndef MODEL_MIX_H
#define MODEL_MIX_H

#if defined(__OPENCL_VERSION__)
#define MIX_FN static
#define MIX_SPACE __global
#define MIX_TICK(clock) atomic_inc(clock)
#elif defined(__CUDA_ARCH__) && !defined(__EVGPU_CPU__)
#define MIX_FN static __device__
#define MIX_SPACE
#define MIX_TICK(clock) atomicAdd_system(clock, 1U)
#else
#include <unistd.h>
#define MIX_ON_HOST
#define MIX_FN static inline
#define MIX_SPACE
/* Relaxed, so that the clock gives ThreadSanitizer no order that the library did not. */
#define MIX_TICK(clock) __atomic_fetch_add(clock, 1U, __ATOMIC_RELAXED)
#endif

enum { MIX_BUFFERS = 3, MIX_BLOCKS = 4 };

/* What one block saw, and when. */
struct mix_witness {
    unsigned runs, digest, start, end;
};

/* The witnesses and the clock go by address and not as buffers, so that watching a step
 * changes nothing in how it is ordered. Both are 0 where kernels cannot reach host memory. */
struct mix_job {
    unsigned long witness, clock;
    unsigned read[MIX_BUFFERS], write[MIX_BUFFERS]; /* bytes */
    unsigned offset[MIX_BUFFERS];                   /* from the address that is passed */
    unsigned salt, blocks, dawdle_us;
};

typedef MIX_SPACE unsigned char *mix_bytes;

/* A block takes every blocks-th byte. */
/* NOLINTBEGIN(clang-analyzer-core.NullDereference): the job gives a missing buffer no bytes */
MIX_FN unsigned mix_block(const struct mix_job *job, const mix_bytes *buffer, unsigned block)
{
    unsigned digest = job->salt + block;

    for (int b = 0; b < MIX_BUFFERS; b++)
        for (unsigned i = block; i < job->read[b]; i += job->blocks)
            digest = digest * 0x01000193U + buffer[b][job->offset[b] + i] + 1;
    unsigned noise = digest;
    for (int b = 0; b < MIX_BUFFERS; b++)
        for (unsigned i = block; i < job->write[b]; i += job->blocks) {
            noise = noise * 1664525U + 1013904223U;
            buffer[b][job->offset[b] + i] = (unsigned char)(noise >> 24);
        }
    return digest;
}
/* NOLINTEND(clang-analyzer-core.NullDereference) */

/* Widens the window in which a step that should have waited can overtake this one. */
MIX_FN void mix_dawdle(unsigned microseconds)
{
#ifdef MIX_ON_HOST
    if (microseconds)
        usleep(microseconds);
#else
    for (volatile unsigned i = 0; i < microseconds * 300; i = i + 1) {
    }
#endif
}

MIX_FN void mix_run(const struct mix_job *job, mix_bytes x, mix_bytes y, mix_bytes z,
                    unsigned block)
{
    MIX_SPACE struct mix_witness *witness = (MIX_SPACE struct mix_witness *)job->witness;
    MIX_SPACE unsigned *clock = (MIX_SPACE unsigned *)job->clock;
    const mix_bytes buffer[MIX_BUFFERS] = {x, y, z};
    unsigned start = job->witness ? MIX_TICK(clock) : 0;

    mix_dawdle(job->dawdle_us);
    unsigned digest = mix_block(job, buffer, block);
    if (job->witness) {
        witness[block].runs++;
        witness[block].digest = digest;
        witness[block].start = start;
        witness[block].end = MIX_TICK(clock);
    }
}

#endif
