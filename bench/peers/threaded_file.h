/* The hand-written way to move a file to or from a device: threads that each take the next chunk.
 * On CUDA each has a stream and two pinned buffers, so that it reads one while the other is being
 * copied. On the CPU the device's memory is read and written directly. */
#ifndef BENCH_THREADED_FILE_H
#define BENCH_THREADED_FILE_H

#include "measure/trial.h"

/* With device memory of the trial's size, and its number of threads. */
void threaded_file_open(const struct trial *trial);
void threaded_file_copy(int fd, bool to_device); /* blocks */
void threaded_file_close(void);

/* All of the bytes, or the trial fails. */
void file_move(int fd, bool reading, void *memory, size_t size, size_t offset);

#endif
