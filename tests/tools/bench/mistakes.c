/* Linked between evgpu-bench and the library, this makes the mistake that $MISTAKE names, so that
 * the tests can see the tool notice it. */
#include "main.c"

#include <evgpu/evgpu.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__typeof__(evgpu_copy) __real_evgpu_copy, __wrap_evgpu_copy;
__typeof__(evgpu_copy_range) __real_evgpu_copy_range, __wrap_evgpu_copy_range;
__typeof__(evgpu_copy_list) __real_evgpu_copy_list, __wrap_evgpu_copy_list;
__typeof__(evgpu_launch) __real_evgpu_launch, __wrap_evgpu_launch;
__typeof__(evgpu_submit) __real_evgpu_submit, __wrap_evgpu_submit;

static unsigned submitted;

static bool making(const char *mistake)
{
    const char *chosen = getenv("MISTAKE");

    return chosen && !strcmp(chosen, mistake);
}

void __wrap_evgpu_copy(struct evgpu_chain *chain, struct evgpu_buf *dst, struct evgpu_buf *src)
{
    size_t size = evgpu_buf_size(dst);

    if (making("no-download") && evgpu_buf_data(dst) && submitted >= 2)
        dst = evgpu_scratch(chain, EVGPU_BUF_HOST, size);
    __real_evgpu_copy(chain, dst, src);
    if (making("one-byte") && size > 4)
        evgpu_fill(chain, dst, size / 2, 1, 0xa5);
}

void __wrap_evgpu_copy_range(struct evgpu_chain *chain, struct evgpu_buf *dst, size_t dst_offset,
                             struct evgpu_buf *src, size_t src_offset, size_t size)
{
    if (making("short-copy") && size > 4096)
        size -= 4096;
    __real_evgpu_copy_range(chain, dst, dst_offset, src, src_offset, size);
}

void __wrap_evgpu_copy_list(struct evgpu_chain *chain, struct evgpu_buf *dst, struct evgpu_buf *src,
                            const struct evgpu_span *spans, size_t count)
{
    __real_evgpu_copy_list(chain, dst, src, spans, count);
    if (making("short-copy"))
        evgpu_fill(chain, dst, spans[count - 1].dst_offset, spans[count - 1].size, 0);
}

void __wrap_evgpu_launch(struct evgpu_chain *chain, struct evgpu_kernel *kernel,
                         const struct evgpu_grid *grid, const struct evgpu_arg *args, size_t count)
{
    static unsigned launched;

    if (!making("lost-launch") || launched++ != 2)
        __real_evgpu_launch(chain, kernel, grid, args, count);
}

static int fail(void *const *args, void *arg)
{
    (void)args;
    (void)arg;
    return EVGPU_EDRIVER;
}

static void *waste(void *arg)
{
    for (int i = 0; i < 100; i++) {
        void *volatile memory = malloc(16);

        free(memory);
        getppid();
    }
    return arg;
}

evgpu_id __wrap_evgpu_submit(struct evgpu_chain *chain, evgpu_cb done, void *arg)
{
    pthread_t thread;

    if (making("failure") && submitted == 2)
        evgpu_call(chain, NULL, 0, fail, NULL);
    if (making("crash") && submitted == 2)
        abort();
    if (making("slow"))
        usleep(20000);
    if (making("waste") && !pthread_create(&thread, NULL, waste, NULL))
        pthread_join(thread, NULL);
    submitted++;
    return __real_evgpu_submit(chain, done, arg);
}
