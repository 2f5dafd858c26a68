/* The hand-written way to run OpenCL work from a loop: clSetEventCallback() on a job's last
 * command, and an eventfd. It allocates once, maps its host memory, and uses several queues. */
#include "device/runtime.h"
#include "device/work.h"
#include "peers/inbox.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdlib.h>

/* clang-format off */
#define CALLS(X)                                                                                 \
    X(clGetPlatformIDs) X(clGetDeviceIDs) X(clCreateContext) X(clReleaseContext)                 \
    X(clCreateCommandQueue) X(clReleaseCommandQueue) X(clCreateProgramWithSource)                \
    X(clBuildProgram) X(clReleaseProgram) X(clCreateKernel) X(clReleaseKernel) X(clSetKernelArg) \
    X(clCreateBuffer) X(clReleaseMemObject) X(clEnqueueMapBuffer) X(clEnqueueUnmapMemObject)     \
    X(clEnqueueWriteBuffer) X(clEnqueueReadBuffer) X(clEnqueueNDRangeKernel)                     \
    X(clSetEventCallback) X(clReleaseEvent) X(clFlush) X(clFinish)
/* clang-format on */
#define FIND(name) runtime_find(library, RUNTIME_STRING(name), &api.name);
#define CALL(name, ...) check(api.name(__VA_ARGS__), #name)

enum { MOST_QUEUES = 4, MOST_PLATFORMS = 16, MOST_DEVICES = 64 };

struct slot {
    cl_command_queue queue;
    cl_mem memory;
};

static struct {
    CALLS(RUNTIME_DECLARE)
} api;

static struct {
    struct trial trial;
    cl_context context;
    cl_program program;
    cl_kernel kernel;
    size_t global_size, local_size;
    cl_command_queue queues[MOST_QUEUES];
    unsigned queue_count;
    struct slot *slots;
    cl_mem counter, pinned;
    uint32_t *mapped;
    _Alignas(64) struct inbox inbox;
} self;

static void check(cl_int status, const char *call)
{
    if (status != CL_SUCCESS)
        trial_fail("%s gave OpenCL error %d", call, status);
}

/* Numbered as evgpu numbers them: every platform's GPUs, then the other devices. */
static cl_device_id find_device(unsigned ordinal)
{
    static const cl_device_type types[] = {CL_DEVICE_TYPE_GPU,
                                           CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_ACCELERATOR};
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count = 0;

    CALL(clGetPlatformIDs, MOST_PLATFORMS, platforms, &platform_count);
    for (size_t type = 0; type < COUNT_OF(types); type++) {
        for (cl_uint i = 0; i < platform_count && i < MOST_PLATFORMS; i++) {
            cl_device_id devices[MOST_DEVICES];
            cl_uint count = 0;

            if (api.clGetDeviceIDs(platforms[i], types[type], MOST_DEVICES, devices, &count))
                continue;
            if (ordinal < count && ordinal < MOST_DEVICES)
                return devices[ordinal];
            ordinal -= count;
        }
    }
    trial_fail("no such OpenCL device");
}

static void open_device(const struct trial *trial)
{
    void *library = runtime_open("libOpenCL.so.1");
    struct evgpu_module_desc desc = kernels_module;
    cl_device_id device;
    cl_int status = 0;

    CALLS(FIND)
    device = find_device(device_ordinal(trial->device));
    self.context = api.clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    check(status, "clCreateContext");
    self.program =
        api.clCreateProgramWithSource(self.context, 1, &desc.opencl_source, NULL, &status);
    check(status, "clCreateProgramWithSource");
    CALL(clBuildProgram, self.program, 1, &device, "", NULL, NULL);
    self.kernel = api.clCreateKernel(self.program, desc.kernels[work_kernel(trial)].name, &status);
    check(status, "clCreateKernel");
    self.queue_count = trial->workload == TRACKED ? 1 : MOST_QUEUES;
    for (unsigned i = 0; i < self.queue_count; i++) {
        self.queues[i] = api.clCreateCommandQueue(self.context, device, 0, &status);
        check(status, "clCreateCommandQueue");
    }
}

static cl_mem make_buffer(cl_mem_flags flags, size_t size, void *contents)
{
    cl_int status = 0;
    cl_mem buffer = api.clCreateBuffer(self.context, flags, size, contents, &status);

    check(status, "clCreateBuffer");
    return buffer;
}

static void make_buffers(const struct bench *bench)
{
    const struct trial *trial = bench->trial;
    size_t stride = (trial->size + 255) / 256 * 256;
    size_t bytes = stride * trial->depth * (trial->workload == TRANSFER ? 2 : 1);
    cl_int status = 0;
    uint32_t *host;

    self.pinned = make_buffer(CL_MEM_ALLOC_HOST_PTR, bytes, NULL);
    self.mapped =
        api.clEnqueueMapBuffer(self.queues[0], self.pinned, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                               bytes, 0, NULL, NULL, &status);
    check(status, "clEnqueueMapBuffer");
    host = self.mapped;
    work_pattern(host, work_words(trial));
    for (unsigned i = 0; i < trial->depth; i++) {
        self.slots[i].memory = make_buffer(CL_MEM_COPY_HOST_PTR, trial->size, self.mapped);
        if (work_uploads(trial)) {
            bench->jobs[i].in = host;
            host += stride / sizeof *host;
        }
        if (work_downloads(trial)) {
            bench->jobs[i].out = host;
            host += stride / sizeof *host;
        }
    }
}

static void *peer_open(const struct bench *bench)
{
    const struct trial *trial = bench->trial;
    struct evgpu_grid grid = work_grid(trial);

    self.trial = *trial;
    self.local_size = grid.threads[0];
    self.global_size = self.local_size * grid.blocks[0];
    open_device(trial);
    self.slots = must_calloc(trial->depth, sizeof *self.slots);
    for (unsigned i = 0; i < trial->depth; i++) {
        self.slots[i].queue = self.queues[i % self.queue_count];
        bench->jobs[i].own = &self.slots[i];
    }
    if (trial->size)
        make_buffers(bench);
    if (trial->workload == TRANSFER)
        CALL(clSetKernelArg, self.kernel, 1, sizeof(uint32_t), &(uint32_t){work_words(trial)});
    if (trial->workload == TRACKED) {
        self.counter = make_buffer(CL_MEM_COPY_HOST_PTR, sizeof(uint32_t), &(uint32_t){0});
        CALL(clSetKernelArg, self.kernel, 0, sizeof(cl_mem), &self.counter);
    }
    inbox_attach(&self.inbox, bench->loop);
    return NULL;
}

static void CL_CALLBACK on_ended(cl_event event, cl_int status, void *job)
{
    (void)event;
    check(status, "a command");
    inbox_post(&self.inbox, job);
}

static void peer_submit(void *unused, struct job *job)
{
    const struct trial *trial = &self.trial;
    const struct slot *slot = job->own;
    cl_event last = NULL;

    (void)unused;
    if (work_uploads(trial))
        CALL(clEnqueueWriteBuffer, slot->queue, slot->memory, CL_FALSE, 0, trial->size, job->in, 0,
             NULL, trial->workload == UPLOAD ? &last : NULL);
    if (trial->workload == TRANSFER)
        CALL(clSetKernelArg, self.kernel, 0, sizeof(cl_mem), &slot->memory);
    if (trial->workload != UPLOAD && trial->workload != DOWNLOAD)
        CALL(clEnqueueNDRangeKernel, slot->queue, self.kernel, 1, NULL, &self.global_size,
             &self.local_size, 0, NULL, trial->workload == TRANSFER ? NULL : &last);
    if (work_downloads(trial))
        CALL(clEnqueueReadBuffer, slot->queue, slot->memory, CL_FALSE, 0, trial->size, job->out, 0,
             NULL, &last);
    CALL(clSetEventCallback, last, CL_COMPLETE, on_ended, job);
    CALL(clReleaseEvent, last);
    CALL(clFlush, slot->queue);
}

static void peer_fetch(void *unused, struct job *job, void *into)
{
    (void)unused;
    CALL(clEnqueueReadBuffer, self.queues[0],
         job ? ((struct slot *)job->own)->memory : self.counter, CL_TRUE, 0,
         job ? self.trial.size : sizeof(uint32_t), into, 0, NULL, NULL);
}

static void peer_close(void *unused)
{
    (void)unused;
    if (self.pinned)
        CALL(clEnqueueUnmapMemObject, self.queues[0], self.pinned, self.mapped, 0, NULL, NULL);
    for (unsigned i = 0; i < self.queue_count; i++) {
        CALL(clFinish, self.queues[i]);
        CALL(clReleaseCommandQueue, self.queues[i]);
    }
    for (unsigned i = 0; self.pinned && i < self.trial.depth; i++)
        CALL(clReleaseMemObject, self.slots[i].memory);
    if (self.pinned)
        CALL(clReleaseMemObject, self.pinned);
    if (self.counter)
        CALL(clReleaseMemObject, self.counter);
    CALL(clReleaseKernel, self.kernel);
    CALL(clReleaseProgram, self.program);
    CALL(clReleaseContext, self.context);
    free(self.slots);
}

const struct peer_ops opencl_callback_peer = {NULL, peer_open, peer_submit, peer_fetch, peer_close};
