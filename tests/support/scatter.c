/* The reference for copies of rows and lists. */
#include "scatter.h"

#include <string.h>

static char *give_bytes(struct evgpu_buf *buf)
{
    static uint64_t seed;
    size_t size = evgpu_buf_size(buf);
    char *bytes = memory_new(size);

    pattern_write(bytes, size, ++seed);
    if (evgpu_buf_data(buf))
        memcpy(evgpu_buf_data(buf), bytes, size);
    else
        run(step_copy(chain_new(), buf, wrap(EVGPU_BUF_HOST, bytes, size, NULL)));
    return bytes;
}

struct scatter scatter_new(struct evgpu_buf *dst, struct evgpu_buf *src)
{
    char *target = give_bytes(dst);

    return (struct scatter){dst, src, target, src == dst ? target : give_bytes(src)};
}

struct evgpu_chain *scatter_rows(struct evgpu_chain *chain, const struct scatter *scatter,
                                 size_t dst_pitch, size_t src_pitch, struct evgpu_span first_row,
                                 size_t rows)
{
    for (size_t row = 0; row < rows; row++)
        memcpy(scatter->target + first_row.dst_offset + row * dst_pitch,
               scatter->source + first_row.src_offset + row * src_pitch, first_row.size);
    evgpu_copy_2d(chain, scatter->dst, dst_pitch, scatter->src, src_pitch, &first_row, rows);
    return chain;
}

struct evgpu_chain *scatter_list(struct evgpu_chain *chain, const struct scatter *scatter,
                                 size_t count)
{
    struct evgpu_span *spans = memory_new(count * sizeof *spans);
    uint64_t seed = count;

    for (size_t i = 0; i < count; i++) {
        spans[i].dst_offset = 32 * i + random_next(&seed) % 16;
        spans[i].src_offset = 32 * (count - 1 - i) + random_next(&seed) % 16;
        spans[i].size = 1 + random_next(&seed) % 15;
        memcpy(scatter->target + spans[i].dst_offset, scatter->source + spans[i].src_offset,
               spans[i].size);
    }
    evgpu_copy_list(chain, scatter->dst, scatter->src, spans, count);
    return chain;
}

void scatter_check(const struct scatter *scatter)
{
    const char *found = evgpu_buf_data(scatter->dst);

    if (!found)
        found = fetch(scatter->dst);
    cr_assert(memcmp(found, scatter->target, evgpu_buf_size(scatter->dst)) == 0,
              "the copy's target has wrong bytes");
}
