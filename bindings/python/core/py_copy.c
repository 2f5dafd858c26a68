/* A chain's copies, fills and discards. */
#include "core.h"

struct ends {
    struct evgpu_arg dst, src;
};

static bool take_end(struct job *job, PyObject *given, uint32_t kind, struct evgpu_arg *out)
{
    struct operand operand;

    if (!take_operand(job, array_of(given), kind, &operand))
        return false;
    *out = operand.arg;
    return true;
}

static bool take_ends(struct job *job, PyObject *dst, PyObject *src, struct ends *out)
{
    return take_end(job, dst, EVGPU_ARG_WRITE, &out->dst) &&
           take_end(job, src, EVGPU_ARG_READ, &out->src);
}

bool add_copy(struct job *job, PyObject *args, PyObject *keywords)
{
    PyObject *dst, *src;
    struct ends ends;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OO:copy", KEYWORDS("dst", "src"), &dst,
                                     &src) ||
        !take_ends(job, dst, src, &ends))
        return false;
    if (ends.dst.size != ends.src.size)
        return PyErr_Format(PyExc_ValueError, "the target has %zu bytes, and the source %zu",
                            ends.dst.size, ends.src.size);
    evgpu_copy_range(job->chain, ends.dst.buf, ends.dst.offset, ends.src.buf, ends.src.offset,
                     ends.src.size);
    return true;
}

static bool place_span(const struct ends *ends, struct evgpu_span *span)
{
    if (!check_within(&ends->dst, "target", span->dst_offset, span->size) ||
        !check_within(&ends->src, "source", span->src_offset, span->size))
        return false;
    span->dst_offset += ends->dst.offset;
    span->src_offset += ends->src.offset;
    return true;
}

bool add_copy_list(struct job *job, PyObject *args, PyObject *keywords)
{
    PyObject *dst, *src, *given;
    struct evgpu_span *spans;
    struct ends ends;
    size_t count;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OOO:copy_list",
                                     KEYWORDS("dst", "src", "spans"), &dst, &src, &given) ||
        !(spans = take_table(given, "a span", 3, &count)))
        return false;

    bool ok = take_ends(job, dst, src, &ends);

    for (size_t i = 0; ok && i < count; i++)
        ok = place_span(&ends, &spans[i]);
    if (ok)
        evgpu_copy_list(job->chain, ends.dst.buf, ends.src.buf, spans, count);
    PyMem_Free(spans);
    return ok;
}

static size_t last_row(size_t pitch, size_t rows)
{
    size_t offset;

    return __builtin_mul_overflow(pitch, rows - 1, &offset) ? SIZE_MAX : offset;
}

bool add_copy_2d(struct job *job, PyObject *args, PyObject *keywords)
{
    PyObject *dst, *src;
    size_t dst_pitch, src_pitch, row_bytes, rows;
    struct ends ends;

    if (!PyArg_ParseTupleAndKeywords(
            args, keywords, "OO&OO&O&O&:copy_2d",
            KEYWORDS("dst", "dst_pitch", "src", "src_pitch", "row_bytes", "rows"), &dst, to_size,
            &dst_pitch, &src, to_size, &src_pitch, to_size, &row_bytes, to_size, &rows) ||
        !take_ends(job, dst, src, &ends))
        return false;
    if (rows && !place_span(&ends, &(struct evgpu_span){last_row(dst_pitch, rows),
                                                        last_row(src_pitch, rows), row_bytes}))
        return false;
    evgpu_copy_2d(job->chain, ends.dst.buf, dst_pitch, ends.src.buf, src_pitch,
                  &(struct evgpu_span){ends.dst.offset, ends.src.offset, row_bytes}, rows);
    return true;
}

bool add_fill(struct job *job, PyObject *args, PyObject *keywords)
{
    PyObject *given;
    struct evgpu_arg dst;
    int byte;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OO&:fill", KEYWORDS("dst", "byte"), &given,
                                     to_int, &byte))
        return false;
    if (byte < 0 || byte > UINT8_MAX)
        return PyErr_Format(PyExc_ValueError, "a byte is from 0 to 255, not %d", byte);
    if (!take_end(job, given, EVGPU_ARG_WRITE, &dst))
        return false;
    evgpu_fill(job->chain, dst.buf, dst.offset, dst.size, (uint8_t)byte);
    return true;
}

/* evgpu_discard() could give the buffer other memory, and free what a function has exported. */
bool add_discard(struct job *job, PyObject *args, PyObject *keywords)
{
    PyObject *given;
    struct evgpu_arg parts;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O:discard", KEYWORDS("parts"), &given) ||
        !own_buffer(job->device, given) || !take_end(job, given, EVGPU_ARG_WRITE, &parts))
        return false;
    if (whole_of((struct buffer *)given)->partitioned)
        evgpu_discard_range(job->chain, parts.buf, parts.offset, parts.size);
    else
        evgpu_fill(job->chain, parts.buf, parts.offset, parts.size, 0);
    return true;
}
