/* Short ways to make buffers, test data and chains on the fixture's device. */
#include <stdlib.h>
#include <string.h>

#include "harness.h"

struct evgpu_buf *pool_buf(unsigned flags, size_t size)
{
    struct evgpu_buf *buf = NULL;

    gives(evgpu_buf_new(dev, flags, size, &buf), 0);
    return keep(buf);
}

struct evgpu_buf *device_buf(size_t size)
{
    return pool_buf(EVGPU_BUF_DEVICE, size);
}

struct evgpu_buf *host_buf(size_t size)
{
    return pool_buf(EVGPU_BUF_HOST, size);
}

struct evgpu_buf *host_words(size_t size, uint32_t value)
{
    struct evgpu_buf *buf = host_buf(size);
    uint32_t *words = evgpu_buf_data(buf);

    for (size_t i = 0; i < size / sizeof(*words); i++)
        words[i] = value;
    return buf;
}

struct evgpu_buf *device_words(size_t size, uint32_t value)
{
    struct evgpu_buf *buf = device_buf(size), *source = host_words(size, value);

    run(step_copy(chain_new(), buf, source));
    drop(source);
    return buf;
}

struct evgpu_buf *wrap(unsigned flags, void *memory, size_t size, struct outcome *release)
{
    struct evgpu_buf *buf = NULL;

    gives(evgpu_buf_wrap(dev, flags, memory, size, release ? record : NULL, release, &buf), 0);
    return keep(buf);
}

void *fetch(struct evgpu_buf *buf)
{
    struct evgpu_buf *copy = host_buf(evgpu_buf_size(buf));

    run(step_copy(chain_new(), copy, buf));
    return evgpu_buf_data(copy);
}

void pattern_write(void *memory, size_t size, uint64_t seed)
{
    uint64_t bits;
    size_t at = 0;

    for (; bits = random_next(&seed), size - at >= sizeof(bits); at += sizeof(bits))
        memcpy((char *)memory + at, &bits, sizeof(bits));
    if (at < size)
        memcpy((char *)memory + at, &bits, size - at);
}

bool pattern_found(const void *memory, size_t size, uint64_t seed)
{
    uint64_t bits, found;
    size_t at = 0;

    for (; bits = random_next(&seed), size - at >= sizeof(bits); at += sizeof(bits)) {
        memcpy(&found, (const char *)memory + at, sizeof(found));
        if (found != bits)
            return false;
    }
    return at == size || memcmp((const char *)memory + at, &bits, size - at) == 0;
}

struct evgpu_chain *chain_new(void)
{
    return evgpu_chain_new(dev);
}

struct evgpu_chain *chain_on(unsigned n)
{
    struct evgpu_chain *chain = chain_new();

    evgpu_chain_set_stream(chain, EVGPU_STEP_COMPUTE, stream(n));
    return chain;
}

struct evgpu_chain *chain_all_on(unsigned n)
{
    struct evgpu_chain *chain = chain_on(n);

    evgpu_chain_set_stream(chain, EVGPU_STEP_UPLOAD | EVGPU_STEP_DOWNLOAD, stream(n));
    return chain;
}

struct evgpu_chain *step_empty(struct evgpu_chain *chain)
{
    test_launch_empty(chain, module());
    return chain;
}

struct evgpu_chain *step_gate(struct evgpu_chain *chain, struct gate *gate)
{
    test_launch_gate(chain, module(), gate, NULL, 0);
    return chain;
}

struct evgpu_chain *step_hold(struct evgpu_chain *chain, struct evgpu_arg held, struct gate *gate)
{
    test_launch_gate(chain, module(), gate, &held, 1);
    return chain;
}

struct evgpu_chain *step_set(struct evgpu_chain *chain, struct evgpu_buf *out, uint32_t value,
                             struct gate *gate)
{
    test_launch_set(chain, module(), out, value, gate);
    return chain;
}

struct evgpu_chain *step_add(struct evgpu_chain *chain, struct evgpu_buf *out, struct evgpu_buf *in,
                             uint32_t value, struct gate *gate)
{
    test_launch_add(chain, module(), out, in, value, gate);
    return chain;
}

struct evgpu_chain *step_mix(struct evgpu_chain *chain, struct evgpu_buf *out, struct evgpu_buf *in,
                             uint32_t value, struct gate *gate)
{
    test_launch_mix(chain, module(), out, in, value, gate);
    return chain;
}

struct evgpu_chain *step_fault(struct evgpu_chain *chain, struct gate *gate)
{
    cr_assert_null(getenv("EVGPU_TEST_NO_FAULTS"),
                   "call needs_faults() in this test, so that the GPU kit runs it last and alone");
    test_launch_fault(chain, module(), gate);
    return chain;
}

struct evgpu_chain *step_copy(struct evgpu_chain *chain, struct evgpu_buf *dst,
                              struct evgpu_buf *src)
{
    evgpu_copy(chain, dst, src);
    return chain;
}

struct evgpu_chain *step_host_gate(struct evgpu_chain *chain, struct gate *gate)
{
    evgpu_offload(chain, NULL, 0, gate_step, gate);
    return chain;
}

static int return_value(void *const *args, void *arg)
{
    (void)arg;
    return *(const int *)args[0];
}

struct evgpu_chain *step_return(struct evgpu_chain *chain, int status)
{
    evgpu_call(chain, &EVGPU_VALUE(status), 1, return_value, NULL);
    return chain;
}
