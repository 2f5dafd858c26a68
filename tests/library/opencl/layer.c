/* An OpenCL layer that counts what the library asks of the runtime and makes commands fail, which
 * no kernel can do on a CPU. A doomed command waits for a user event that ends in an error. */
#include "layer.h"

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_layer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const cl_icd_dispatch *next;
static cl_icd_dispatch ours;
static _Atomic(cl_event) fuse, doomed;
static atomic_bool fail_next;
static _Atomic(char *) pinned_start, pinned_end; /* the last such buffer that was mapped */

static void fail(void)
{
    cl_event event = atomic_exchange(&fuse, NULL);

    next->clSetUserEventStatus(event, CL_OUT_OF_RESOURCES);
}

static struct layer layer = {.fail = fail};
struct layer *const layer_controls = &layer;

static void *made(void *object)
{
    layer.references += object != NULL;
    return object;
}

static cl_int queued(cl_int code, const cl_event *event)
{
    layer.commands += code == CL_SUCCESS;
    layer.references += code == CL_SUCCESS && event;
    return code;
}

static void note_use(cl_mem buffer)
{
    cl_mem parent = NULL;

    next->clGetMemObjectInfo(buffer, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof parent, &parent, NULL);
    layer.whole_buffer_commands += !parent && !layer.pose_as_nvidia;
}

static void note_transfer(cl_mem buffer, const char *host)
{
    note_use(buffer);
    layer.unpinned_transfers += host < pinned_start || host >= pinned_end;
}

#define COUNTING(name, type, change)   \
    static cl_int name##_(type object) \
    {                                  \
        layer.references += change;    \
        return next->name(object);     \
    }

COUNTING(clRetainEvent, cl_event, 1)
COUNTING(clRetainMemObject, cl_mem, 1)
COUNTING(clReleaseEvent, cl_event, -1)
COUNTING(clReleaseMemObject, cl_mem, -1)
COUNTING(clReleaseKernel, cl_kernel, -1)
COUNTING(clReleaseProgram, cl_program, -1)
COUNTING(clReleaseCommandQueue, cl_command_queue, -1)
COUNTING(clReleaseContext, cl_context, -1)

static cl_int clGetDeviceInfo_(cl_device_id device, cl_device_info name, size_t size, void *answer,
                               size_t *needed)
{
    cl_int code = next->clGetDeviceInfo(device, name, size, answer, needed);

    if (name == CL_DEVICE_TYPE && answer && layer.pose_as_gpu)
        *(cl_device_type *)answer = CL_DEVICE_TYPE_GPU;
    if (name == CL_DEVICE_HOST_UNIFIED_MEMORY && answer && layer.pose_as_gpu)
        *(cl_bool *)answer = CL_FALSE;
    return code;
}

static cl_int clGetPlatformInfo_(cl_platform_id platform, cl_platform_info name, size_t size,
                                 void *answer, size_t *needed)
{
    cl_int code = next->clGetPlatformInfo(platform, name, size, answer, needed);

    if (name == CL_PLATFORM_NAME && answer && layer.pose_as_nvidia)
        (void)snprintf(answer, size, "NVIDIA CUDA");
    return code;
}

static void *clSVMAlloc_(cl_context context, cl_svm_mem_flags flags, size_t size, cl_uint alignment)
{
    return made(next->clSVMAlloc(context, flags, size, alignment));
}

static void clSVMFree_(cl_context context, void *memory)
{
    layer.references--;
    next->clSVMFree(context, memory);
}

static cl_context clCreateContext_(const cl_context_properties *properties, cl_uint count,
                                   const cl_device_id *devices,
                                   void (*notify)(const char *, const void *, size_t, void *),
                                   void *arg, cl_int *code)
{
    return made(next->clCreateContext(properties, count, devices, notify, arg, code));
}

static cl_command_queue clCreateCommandQueue_(cl_context context, cl_device_id device,
                                              cl_command_queue_properties properties, cl_int *code)
{
    return made(next->clCreateCommandQueue(context, device, properties, code));
}

static cl_program clCreateProgramWithSource_(cl_context context, cl_uint count, const char **texts,
                                             const size_t *lengths, cl_int *code)
{
    return made(next->clCreateProgramWithSource(context, count, texts, lengths, code));
}

static cl_kernel clCreateKernel_(cl_program program, const char *name, cl_int *code)
{
    return made(next->clCreateKernel(program, name, code));
}

static cl_event clCreateUserEvent_(cl_context context, cl_int *code)
{
    layer.user_events++;
    return made(next->clCreateUserEvent(context, code));
}

static cl_mem clCreateBuffer_(cl_context context, cl_mem_flags flags, size_t size, void *host,
                              cl_int *code)
{
    return made(next->clCreateBuffer(context, flags, size, host, code));
}

static cl_mem clCreateSubBuffer_(cl_mem buffer, cl_mem_flags flags, cl_buffer_create_type type,
                                 const void *region, cl_int *code)
{
    layer.sub_buffers++;
    return made(next->clCreateSubBuffer(buffer, flags, type, region, code));
}

#define TAIL cl_uint wait_count, const cl_event *waits, cl_event *event
#define FORWARD(name, ...) queued(next->name(__VA_ARGS__, wait_count, waits, event), event)
#define FORWARD_COPY(...) \
    (layer.refuse_copy && --layer.refuse_copy == 0 ? CL_OUT_OF_RESOURCES : FORWARD(__VA_ARGS__))

static void *clEnqueueMapBuffer_(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                 cl_map_flags flags, size_t offset, size_t size, TAIL, cl_int *code)
{
    void *address = next->clEnqueueMapBuffer(queue, buffer, blocking, flags, offset, size,
                                             wait_count, waits, event, code);
    cl_mem_flags kind = 0;

    next->clGetMemObjectInfo(buffer, CL_MEM_FLAGS, sizeof kind, &kind, NULL);
    if (address && kind & CL_MEM_ALLOC_HOST_PTR) {
        pinned_start = address;
        pinned_end = (char *)address + size;
    }
    layer.mapped += address != NULL;
    return address;
}

static cl_int clEnqueueUnmapMemObject_(cl_command_queue queue, cl_mem buffer, void *address, TAIL)
{
    cl_int code = FORWARD(clEnqueueUnmapMemObject, queue, buffer, address);

    layer.mapped -= code == CL_SUCCESS;
    return code;
}

static cl_int clEnqueueReadBuffer_(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                   size_t offset, size_t size, void *host, TAIL)
{
    note_transfer(buffer, host);
    return FORWARD_COPY(clEnqueueReadBuffer, queue, buffer, blocking, offset, size, host);
}

static cl_int clEnqueueWriteBuffer_(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                    size_t offset, size_t size, const void *host, TAIL)
{
    note_transfer(buffer, host);
    return FORWARD_COPY(clEnqueueWriteBuffer, queue, buffer, blocking, offset, size, host);
}

static cl_int clEnqueueCopyBuffer_(cl_command_queue queue, cl_mem src, cl_mem dst, size_t from,
                                   size_t to, size_t size, TAIL)
{
    note_use(src);
    note_use(dst);
    return FORWARD_COPY(clEnqueueCopyBuffer, queue, src, dst, from, to, size);
}

#define RECT                                                                              \
    const size_t *a, const size_t *b, const size_t *region, size_t a_row, size_t a_slice, \
        size_t b_row, size_t b_slice
#define RECT_ARGS a, b, region, a_row, a_slice, b_row, b_slice

static cl_int clEnqueueReadBufferRect_(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                       RECT, void *host, TAIL)
{
    layer.rect_commands++;
    note_transfer(buffer, host);
    return FORWARD_COPY(clEnqueueReadBufferRect, queue, buffer, blocking, RECT_ARGS, host);
}

static cl_int clEnqueueWriteBufferRect_(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                        RECT, const void *host, TAIL)
{
    layer.rect_commands++;
    note_transfer(buffer, host);
    return FORWARD_COPY(clEnqueueWriteBufferRect, queue, buffer, blocking, RECT_ARGS, host);
}

/* Its buffers are not noted, since PoCL before 7 has to be given whole ones. */
static cl_int clEnqueueCopyBufferRect_(cl_command_queue queue, cl_mem src, cl_mem dst, RECT, TAIL)
{
    layer.rect_commands++;
    return FORWARD_COPY(clEnqueueCopyBufferRect, queue, src, dst, RECT_ARGS);
}

/* Intel's CPU runtime drops a doomed command, calls it complete, and runs those that follow. */
static cl_int clGetEventInfo_(cl_event event, cl_event_info name, size_t size, void *answer,
                              size_t *needed)
{
    cl_int code = next->clGetEventInfo(event, name, size, answer, needed);

    if (name == CL_EVENT_COMMAND_EXECUTION_STATUS && event == doomed &&
        *(cl_int *)answer == CL_COMPLETE)
        *(cl_int *)answer = CL_OUT_OF_RESOURCES;
    return code;
}

static cl_int clWaitForEvents_(cl_uint count, const cl_event *events)
{
    cl_int status = CL_COMPLETE;

    next->clGetEventInfo(*events, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
    layer.spinning_waits += status > CL_COMPLETE;
    return next->clWaitForEvents(count, events);
}

static cl_int clEnqueueFillBuffer_(cl_command_queue queue, cl_mem buffer, const void *pattern,
                                   size_t pattern_size, size_t offset, size_t size, TAIL)
{
    note_use(buffer);
    return FORWARD(clEnqueueFillBuffer, queue, buffer, pattern, pattern_size, offset, size);
}

static cl_int clEnqueueMarkerWithWaitList_(cl_command_queue queue, TAIL)
{
    return FORWARD(clEnqueueMarkerWithWaitList, queue);
}

static cl_int clEnqueueNDRangeKernel_(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                                      const size_t *offset, const size_t *global,
                                      const size_t *local, TAIL)
{
    if (global[1] / local[1] > UINT16_MAX) { /* it only primes PoCL, and is no step */
        cl_int primed = next->clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global,
                                                     local, wait_count, waits, event);

        layer.references += primed == CL_SUCCESS;
        layer.primings++;
        return primed;
    }

    cl_int code = atomic_exchange(&layer.refuse_with, CL_SUCCESS);
    int doom = layer.launches < layer.spared ? 0 : atomic_exchange(&layer.doom, 0);
    cl_event more[64];

    if (atomic_exchange(&fail_next, doom == DOOM_AT_NEXT_LAUNCH))
        fail();
    if (doom) {
        cl_context context;

        next->clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL);
        for (cl_uint i = 0; i < wait_count; i++)
            more[i] = waits[i];
        fuse = more[wait_count++] = next->clCreateUserEvent(context, NULL);
        waits = more;
    }
    if (code == CL_SUCCESS)
        code = FORWARD(clEnqueueNDRangeKernel, queue, kernel, dimensions, offset, global, local);
    if (doom && code == CL_SUCCESS) {
        next->clRetainEvent(*event);
        doomed = *event;
    }
    if (doom == DOOM_AT_ONCE)
        fail();
    layer.launches++;
    return code;
}

cl_int clGetLayerInfo(cl_layer_info name, size_t size, void *answer, size_t *needed)
{
    const cl_layer_api_version version = CL_LAYER_API_VERSION_100;

    if (name != CL_LAYER_API_VERSION || (answer && size < sizeof version))
        return CL_INVALID_VALUE;
    if (answer)
        memcpy(answer, &version, sizeof version);
    if (needed)
        *needed = sizeof version;
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch *target, cl_uint *our_entries,
                   const cl_icd_dispatch **table)
{
#define INTERCEPT(name) ours.name = name##_
    (void)entries;
    INTERCEPT(clRetainEvent);
    INTERCEPT(clRetainMemObject);
    INTERCEPT(clReleaseEvent);
    INTERCEPT(clReleaseMemObject);
    INTERCEPT(clReleaseKernel);
    INTERCEPT(clReleaseProgram);
    INTERCEPT(clReleaseCommandQueue);
    INTERCEPT(clReleaseContext);
    INTERCEPT(clGetDeviceInfo);
    INTERCEPT(clGetPlatformInfo);
    INTERCEPT(clSVMAlloc);
    INTERCEPT(clSVMFree);
    INTERCEPT(clCreateContext);
    INTERCEPT(clCreateCommandQueue);
    INTERCEPT(clCreateProgramWithSource);
    INTERCEPT(clCreateKernel);
    INTERCEPT(clCreateUserEvent);
    INTERCEPT(clCreateBuffer);
    INTERCEPT(clCreateSubBuffer);
    INTERCEPT(clEnqueueMapBuffer);
    INTERCEPT(clEnqueueUnmapMemObject);
    INTERCEPT(clEnqueueReadBuffer);
    INTERCEPT(clEnqueueWriteBuffer);
    INTERCEPT(clEnqueueCopyBuffer);
    INTERCEPT(clEnqueueReadBufferRect);
    INTERCEPT(clEnqueueWriteBufferRect);
    INTERCEPT(clEnqueueCopyBufferRect);
    INTERCEPT(clGetEventInfo);
    INTERCEPT(clWaitForEvents);
    INTERCEPT(clEnqueueFillBuffer);
    INTERCEPT(clEnqueueMarkerWithWaitList);
    INTERCEPT(clEnqueueNDRangeKernel);
    next = target;
    *table = &ours;
    *our_entries = sizeof ours / sizeof ours.clGetPlatformIDs;
    if (getenv("LAYER_POSE_AS_GPU"))
        layer.pose_as_gpu = true;
    layer.loaded = true;
    return CL_SUCCESS;
}
