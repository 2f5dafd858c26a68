/* Stream capture, as far as other threads can ruin it. The graph that comes out is empty and
 * cannot be launched. */
#include <stdlib.h>

#include "driver.h"

struct capture {
    struct capture *next;
    CUstream stream;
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
        if (stream == capture->stream->object.context->legacy && capture->stream->queue->blocking) {
            capture_ruin(capture);
            return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
        }
    }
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
    CALL(cuStreamBeginCapture);
    stream = stream_resolve(stream);
    if (stream == stream->object.context->legacy)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = zeroed(sizeof *stream->capture);
    *stream->capture = (struct capture){captures, stream, pthread_self(), mode, false};
    captures = stream->capture;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    struct capture *capture, **link = &captures;

    CALL(cuStreamEndCapture);
    capture = stream_resolve(stream)->capture;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(capture->thread, pthread_self()))
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    capture->stream->capture = NULL;
    *graph = capture->ruined ? NULL : graph_new(true);
    free(capture);
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}
