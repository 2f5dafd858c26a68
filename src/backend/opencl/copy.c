/* Queues copies and fills, on sub-buffers of slabs. Runs on the thread that feeds the stream. */
#include "backend/opencl/copy.h"

#include "backend/opencl/context.h"
#include "backend/opencl/memory.h"

static bool overlap(struct be_arg a, struct be_arg b)
{
    return a.offset < b.offset + b.size && b.offset < a.offset + a.size;
}

static cl_int copy_on_device(const struct be_arg *dst, const struct be_arg *src,
                             struct enqueue_args *call)
{
    struct be_arg to = evg_opencl_viewable(dst), from = evg_opencl_viewable(src);
    size_t end = max_u64(to.offset + to.size, from.offset + from.size);
    size_t start = min_u64(to.offset, from.offset);
    cl_mem to_view, from_view;

    /* Copying between sub-buffers that overlap is undefined, so such neighbours share one. */
    if (to.slab == from.slab && overlap(to, from))
        to = from = (struct be_arg){to.slab, start, end - start};

    cl_int code = evg_opencl_view(&to, &to_view);

    if (code)
        return code;
    code = evg_opencl_view(&from, &from_view);
    if (code == CL_SUCCESS) {
        code = evg_cl.EnqueueCopyBuffer(call->queue, from_view, to_view, src->offset - from.offset,
                                        dst->offset - to.offset, dst->size, ENQUEUE_TAIL(call));
        evg_cl.ReleaseMemObject(from_view);
    }
    evg_cl.ReleaseMemObject(to_view);
    return code;
}

cl_int evg_opencl_copy(const struct be_command *command, struct enqueue_args *call)
{
    const struct be_arg *dst = &command->where[0], *src = &command->where[1];

    if (!dst->slab->host && !src->slab->host)
        return copy_on_device(dst, src, call);

    struct be_arg range = evg_opencl_viewable(src->slab->host ? dst : src);
    cl_mem view;
    cl_int code = evg_opencl_view(&range, &view);

    if (code)
        return code;
    if (src->slab->host)
        code = evg_cl.EnqueueWriteBuffer(call->queue, view, CL_FALSE, dst->offset - range.offset,
                                         dst->size, command->args[1], ENQUEUE_TAIL(call));
    else
        code = evg_cl.EnqueueReadBuffer(call->queue, view, CL_FALSE, src->offset - range.offset,
                                        src->size, command->args[0], ENQUEUE_TAIL(call));
    evg_cl.ReleaseMemObject(view);
    return code;
}

/* From the first byte of the first row to the last of the last, on side 0 or 1 of command. */
static struct be_arg extent_of_rows(const struct be_command *command, int side)
{
    const struct be_spans *rows = command->spans;
    size_t first = side ? rows->first_row.src_offset : rows->first_row.dst_offset;
    size_t pitch = side ? rows->src_pitch : rows->dst_pitch;

    return (struct be_arg){command->where[side].slab, command->where[side].offset + first,
                           (rows->count - 1) * pitch + rows->first_row.size};
}

/* Rows that are interleaved with their targets would need two sub-buffers that overlap, or one
 * with two pitches. OpenCL allows neither. */
bool evg_opencl_takes_rows(const struct be_device *dev, const struct be_command *command)
{
    if (!be_takes_rows(dev, command->spans))
        return false;

    struct be_arg dst = extent_of_rows(command, 0), src = extent_of_rows(command, 1);

    if (dst.slab != src.slab)
        return true;
    /* Within one buffer, PoCL before 7 refuses two pitches and reports overlaps that are not
     * there. */
    return !opencl_device(dev)->rect_copies_need_parents &&
           !overlap(evg_opencl_viewable(&dst), evg_opencl_viewable(&src));
}

/* One side of a Rect call. */
struct rows_side {
    cl_mem view; /* NULL for host memory */
    size_t origin[3];
};

static cl_int open_side(const struct be_command *command, int side, struct rows_side *out)
{
    struct be_arg extent = extent_of_rows(command, side);

    if (extent.slab->host)
        return CL_SUCCESS;
    if (!command->where[!side].slab->host &&
        opencl_device(extent.slab->owner)->rect_copies_need_parents) {
        *out = (struct rows_side){evg_opencl_parent(extent.slab), {extent.offset}};
        return CL_SUCCESS;
    }

    struct be_arg range = evg_opencl_viewable(&extent);

    out->origin[0] = extent.offset - range.offset;
    return evg_opencl_view(&range, &out->view);
}

static cl_int enqueue_rect(const struct be_command *command, const struct rows_side *to,
                           const struct rows_side *from, struct enqueue_args *call)
{
    const struct be_spans *rows = command->spans;
    const size_t region[3] = {rows->first_row.size, rows->count, 1};

    if (!from->view)
        return evg_cl.EnqueueWriteBufferRect(
            call->queue, to->view, CL_FALSE, to->origin, from->origin, region, rows->dst_pitch, 0,
            rows->src_pitch, 0, (char *)command->args[1] + rows->first_row.src_offset,
            ENQUEUE_TAIL(call));
    if (!to->view)
        return evg_cl.EnqueueReadBufferRect(
            call->queue, from->view, CL_FALSE, from->origin, to->origin, region, rows->src_pitch, 0,
            rows->dst_pitch, 0, (char *)command->args[0] + rows->first_row.dst_offset,
            ENQUEUE_TAIL(call));
    return evg_cl.EnqueueCopyBufferRect(call->queue, from->view, to->view, from->origin, to->origin,
                                        region, rows->src_pitch, 0, rows->dst_pitch, 0,
                                        ENQUEUE_TAIL(call));
}

cl_int evg_opencl_copy_rows(const struct be_command *command, struct enqueue_args *call)
{
    struct rows_side to = {0}, from = {0};
    cl_int code = open_side(command, 0, &to);

    if (code == CL_SUCCESS)
        code = open_side(command, 1, &from);
    if (code == CL_SUCCESS)
        code = enqueue_rect(command, &to, &from, call);
    if (from.view)
        evg_cl.ReleaseMemObject(from.view);
    if (to.view)
        evg_cl.ReleaseMemObject(to.view);
    return code;
}

cl_int evg_opencl_fill(const struct be_command *command, struct enqueue_args *call)
{
    const struct be_arg *dst = &command->where[0];
    struct be_arg range = evg_opencl_viewable(dst);
    cl_mem view;
    cl_int code = evg_opencl_view(&range, &view);

    if (code)
        return code;
    code = evg_cl.EnqueueFillBuffer(call->queue, view, &command->byte, 1,
                                    dst->offset - range.offset, dst->size, ENQUEUE_TAIL(call));
    evg_cl.ReleaseMemObject(view);
    return code;
}
