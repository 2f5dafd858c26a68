/* The stand-in driver itself: copies of rows, and batches. */
#include <dlfcn.h>

#include "mistakes.h"

static CUDA_MEMCPY2D upload_of_rows(size_t x, size_t width, size_t pitch, size_t rows)
{
    return (CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_HOST,
                           .srcHost = host,
                           .srcPitch = width,
                           .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                           .dstDevice = memory,
                           .dstXInBytes = x,
                           .dstPitch = pitch,
                           .WidthInBytes = width,
                           .Height = rows};
}

static CUresult upload_rows(CUstream stream, size_t x, size_t width, size_t pitch, size_t rows)
{
    const CUDA_MEMCPY2D copy = upload_of_rows(x, width, pitch, rows);

    return cuMemcpy2DAsync(&copy, stream);
}

ALLOWS(rows_that_interleave_and_leave_their_gaps_alone)
{
    const uint32_t *words = standin()->peek(memory);

    cu(upload_rows(one, 0, 4, 12, 2));
    cu(upload_rows(two, 4, 4, 12, 2));
    host[0] = 1;
    host[1] = 2;
    run_all();
    must(words[0] == 1 && words[1] == 1 && words[3] == 2 && words[4] == 2);
    must(words[2] == 0xa5a5a5a5);
}

CATCHES(rows_that_race_in_their_last_byte, "missing wait")
{
    cu(upload_rows(one, 0, 4, 12, 100));
    cuMemsetD8Async(memory + 99 * 12 + 3, 0, 1, two);
}

CATCHES(a_last_row_past_the_end, "not inside")
{
    cu(upload_rows(one, 0, 8, SIZE - 8, 2));
    upload_rows(one, 1, 8, SIZE - 8, 2);
}

CATCHES(rows_of_the_wrong_memory_type, "memory type")
{
    CUDA_MEMCPY2D copy = upload_of_rows(0, 4, 4, 1);

    copy.srcHost = (void *)raw_device(SIZE);
    cuMemcpy2DAsync(&copy, one);
}

CHILD_TEST(catches, pitches_that_the_driver_refuses, 0, "")
{
    CUDA_MEMCPY2D within = upload_of_rows(0, 4, 12, 2);

    cu_gives(upload_rows(one, 1, 8, 8, 2), CUDA_ERROR_INVALID_VALUE);
    cu_gives(upload_rows(one, 0, 8, 0, 2), CUDA_ERROR_INVALID_VALUE);
    standin()->set("max_pitch=1024");
    cu_gives(upload_rows(one, 0, 8, 1025, 2), CUDA_ERROR_INVALID_VALUE);
    cu(upload_rows(one, 0, 8, 1024, 2));

    within.srcMemoryType = CU_MEMORYTYPE_DEVICE;
    within.srcDevice = raw_device(SIZE);
    cu_gives(cuMemcpy2DAsync(&within, one), CUDA_ERROR_INVALID_VALUE);
    within.srcPitch = within.dstPitch = 512;
    cu(cuMemcpy2DAsync(&within, one));
}

#if CUDA_VERSION >= 13000

/* Two copies of size bytes each. */
static CUresult batch(CUstream stream, CUdeviceptr to[2], CUdeviceptr from[2], size_t size,
                      CUmemcpySrcAccessOrder order)
{
    __typeof__(&cuMemcpyBatchAsync) call = dlsym(RTLD_DEFAULT, "cuMemcpyBatchAsync_v2");

    return call(to, from, (size_t[]){size, size}, 2, &(CUmemcpyAttributes){.srcAccessOrder = order},
                &(size_t){0}, 1, stream);
}

#define PAIR(first, second) ((CUdeviceptr[]){(CUdeviceptr)(first), (CUdeviceptr)(second)})
#define IN_ORDER CU_MEMCPY_SRC_ACCESS_ORDER_STREAM

ALLOWS(a_batch_whose_sources_overlap)
{
    const uint32_t *words = standin()->peek(memory);

    cu(batch(one, PAIR(memory + 8, memory), PAIR(host, host), 4, IN_ORDER));
    host[0] = 7;
    run_all();
    must(words[0] == 7 && words[1] == 0xa5a5a5a5 && words[2] == 7);
}

CATCHES(a_batch_whose_targets_overlap, "overlaps itself")
{
    batch(one, PAIR(memory + 3, memory), PAIR(host, host), 4, IN_ORDER);
}

CATCHES(a_batch_that_reads_what_it_writes, "overlaps itself")
{
    batch(one, PAIR(memory + 8, memory + 16), PAIR(memory, memory + 8), 4, IN_ORDER);
}

CHILD_TEST(catches, batches_that_the_driver_refuses, 0, "")
{
    CUdeviceptr *to = PAIR(memory, memory + 8), *from = PAIR(host, host);

    cu_gives(batch(NULL, to, from, 4, IN_ORDER), CUDA_ERROR_INVALID_VALUE);
    cu_gives(batch(one, to, from, 0, IN_ORDER), CUDA_ERROR_INVALID_VALUE);
    cu_gives(batch(one, to, from, 4, CU_MEMCPY_SRC_ACCESS_ORDER_INVALID), CUDA_ERROR_INVALID_VALUE);
    cu_gives(batch(one, to, PAIR(host, host + SIZE / 4 - 1), 8, IN_ORDER),
             CUDA_ERROR_INVALID_VALUE);
    must(standin()->count("queued") == 0);
}

ALLOWS(older_drivers_to_lack_batches)
{
    standin()->set("version=12090");
    must(!dlsym(RTLD_DEFAULT, "cuMemcpyBatchAsync_v2") &&
         dlsym(RTLD_DEFAULT, "cuMemcpyBatchAsync"));
    standin()->set("version=12060");
    must(!dlsym(RTLD_DEFAULT, "cuMemcpyBatchAsync"));
}

#endif
