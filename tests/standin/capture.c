/* Stream capture. Streams that join through events are branches, and all have to lead back to the
 * first. The graph runs their nodes in the order in which they were captured. */
#include <stdlib.h>

#include "driver.h"

struct capture {
    struct capture *next;
    uint64_t id;
    CUstream streams[MAX_BRANCHES]; /* the first began it */
    size_t stream_count;
    CUgraph graph;
    pthread_t thread;
    CUstreamCaptureMode mode;
    bool ruined;
};

static struct capture *captures;
static __thread CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult capture_ruin(struct capture *capture)
{
    counts[COUNT_captures_ruined] += !capture->ruined;
    capture->ruined = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

static bool forbids_this_thread(const struct capture *capture)
{
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (pthread_equal(capture->thread, pthread_self()))
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_check_unsafe(void)
{
    CUresult status = CUDA_SUCCESS;

    for (struct capture *capture = captures; capture; capture = capture->next)
        if (forbids_this_thread(capture))
            status = capture_ruin(capture);
    return status;
}

/* Whether work may go into the stream. */
CUresult capture_check_stream(CUstream stream)
{
    if (stream->capture && stream->capture->ruined)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    for (struct capture *capture = captures; capture; capture = capture->next) {
        CUstream first = capture->streams[0];

        if (stream == first->object.context->legacy && first->queue->blocking) {
            capture_ruin(capture);
            return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
        }
    }
    return CUDA_SUCCESS;
}

void capture_add(CUstream stream, struct op *op)
{
    if (op->kind >= OP_RECORD) {
        op_free(op);
        return;
    }
    stream->captured.after[stream->branch]++;
    graph_append(stream->capture->graph, stream->object.context, op);
}

static void add_branch(struct capture *capture, CUstream stream)
{
    if (capture->stream_count == MAX_BRANCHES)
        undefined("a capture of more than %d streams is not modelled", MAX_BRANCHES);
    stream->capture = capture;
    stream->branch = capture->stream_count++;
    stream->captured = (struct capture_point){.capture = capture->id};
    capture->streams[stream->branch] = stream;
}

CUresult capture_join(CUstream stream, const struct capture_point *point)
{
    struct capture *capture = captures;

    while (capture && capture->id != point->capture)
        capture = capture->next;
    if (!capture)
        return CUDA_ERROR_INVALID_VALUE;
    if (capture->ruined)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (stream == stream->object.context->legacy)
        return capture_ruin(capture);
    if (stream->capture && stream->capture != capture) {
        capture_ruin(capture);
        capture_ruin(stream->capture);
        return CUDA_ERROR_STREAM_CAPTURE_MERGE;
    }
    if (!stream->capture)
        add_branch(capture, stream);
    for (size_t i = 0; i < MAX_BRANCHES; i++)
        if (stream->captured.after[i] < point->after[i])
            stream->captured.after[i] = point->after[i];
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode before = thread_mode;

    CALL(cuThreadExchangeStreamCaptureMode);
    if (*mode > CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_ERROR_INVALID_VALUE;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    static uint64_t last_id;
    struct capture *capture;

    CALL(cuStreamBeginCapture);
    stream = stream_resolve(stream);
    if (mode > CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_ERROR_INVALID_VALUE;
    if (stream == stream->object.context->legacy)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    capture = zeroed(sizeof *capture);
    *capture = (struct capture){.next = captures,
                                .id = ++last_id,
                                .graph = graph_new(),
                                .thread = pthread_self(),
                                .mode = mode};
    add_branch(capture, stream);
    captures = capture;
    return CUDA_SUCCESS;
}

/* Each branch leaves it. */
static CUresult finish(struct capture *capture)
{
    CUresult status = capture->ruined ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    struct capture **link = &captures;

    for (size_t i = 0; i < capture->stream_count; i++) {
        if (!status &&
            capture->streams[0]->captured.after[i] < capture->streams[i]->captured.after[i])
            status = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
        capture->streams[i]->capture = NULL;
    }
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    return status;
}

/* It ends the capture even if it fails for another cause, such as a fault. */
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    struct capture *capture;
    CUresult ended;

    CALL(cuStreamEndCapture);
    stream = stream_resolve(stream);
    capture = stream->capture;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (stream->branch) {
        capture_ruin(capture);
        return CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
    }
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(capture->thread, pthread_self()))
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    ended = finish(capture);
    status = status ? status : ended;
    *graph = status ? NULL : capture->graph;
    if (status)
        graph_destroy(capture->graph);
    free(capture);
    return status;
}

static CUstreamCaptureStatus status_of(const struct capture *capture)
{
    return !capture          ? CU_STREAM_CAPTURE_STATUS_NONE
           : capture->ruined ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                             : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *out)
{
    CALL(cuStreamIsCapturing);
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    *out = status_of(stream_resolve(stream)->capture);
    return CUDA_SUCCESS;
}

/* Newer headers declare only a later form. */
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *out, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **after, size_t *after_count);
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *out, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **after, size_t *after_count)
{
    const struct capture *capture;

    CALL(cuStreamGetCaptureInfo);
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    if (after || after_count)
        undefined("a capture's dependencies are not modelled");
    capture = stream_resolve(stream)->capture;
    *out = status_of(capture);
    if (*out == CU_STREAM_CAPTURE_STATUS_ACTIVE && id)
        *id = capture->id;
    if (*out == CU_STREAM_CAPTURE_STATUS_ACTIVE && graph)
        *graph = capture->graph;
    return CUDA_SUCCESS;
}
