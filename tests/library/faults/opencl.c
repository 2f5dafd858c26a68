/* Makes the library's OpenCL calls fail, by changing its table of them, and counts the objects
 * that it holds. Any thread. */
#include "config.h"

#include "inject.h"

#ifdef HAVE_OPENCL
#include "backend/opencl/loader.h"

/* Every parameter of these calls is an integer or a pointer, and none has more than 14, so one
 * prototype serves them all. */
typedef intptr_t word;
#define PARAMETERS                                                                          \
    word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, \
        word l, word m, word n
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m, n
#define FORWARD(type, name) ((type(*)(PARAMETERS))(void (*)(void))real.name)(ARGUMENTS)

/* Each names the parameter that takes its new event or its error code, if it has one. */
#define EACH_CALL(MAKES, QUEUES, WAITS, COUNTS) \
    MAKES(CreateBuffer, e, 1)                   \
    MAKES(CreateCommandQueue, d, 1)             \
    MAKES(CreateContext, f, 1)                  \
    MAKES(CreateKernel, c, 1)                   \
    MAKES(CreateProgramWithSource, e, 1)        \
    MAKES(CreateSubBuffer, e, 1)                \
    MAKES(EnqueueMapBuffer, j, i != 0)          \
    QUEUES(BuildProgram, 0)                     \
    QUEUES(EnqueueCopyBuffer, i)                \
    QUEUES(EnqueueCopyBufferRect, m)            \
    QUEUES(EnqueueFillBuffer, i)                \
    QUEUES(EnqueueMarkerWithWaitList, d)        \
    QUEUES(EnqueueNDRangeKernel, i)             \
    QUEUES(EnqueueReadBuffer, i)                \
    QUEUES(EnqueueReadBufferRect, n)            \
    QUEUES(EnqueueWriteBuffer, i)               \
    QUEUES(EnqueueWriteBufferRect, n)           \
    QUEUES(GetDeviceInfo, 0)                    \
    QUEUES(GetEventInfo, 0)                     \
    QUEUES(GetEventProfilingInfo, 0)            \
    QUEUES(GetKernelArgInfo, 0)                 \
    QUEUES(GetKernelInfo, 0)                    \
    QUEUES(GetKernelWorkGroupInfo, 0)           \
    QUEUES(GetPlatformInfo, 0)                  \
    QUEUES(GetProgramBuildInfo, 0)              \
    QUEUES(SetKernelArg, 0)                     \
    WAITS(Finish)                               \
    WAITS(Flush)                                \
    WAITS(WaitForEvents)                        \
    COUNTS(EnqueueUnmapMemObject, f != 0)       \
    COUNTS(ReleaseCommandQueue, -1)             \
    COUNTS(ReleaseContext, -1)                  \
    COUNTS(ReleaseEvent, -1)                    \
    COUNTS(ReleaseKernel, -1)                   \
    COUNTS(ReleaseMemObject, -1)                \
    COUNTS(ReleaseProgram, -1)                  \
    COUNTS(RetainEvent, 1)                      \
    COUNTS(RetainMemObject, 1)

static struct opencl_calls real;
static atomic_long objects;

#define MAKES(name, error, count)                         \
    static void *wrap_##name(PARAMETERS)                  \
    {                                                     \
        if (inject_fails(RESOURCE_OPENCL)) {              \
            if (error)                                    \
                *(cl_int *)error = CL_OUT_OF_HOST_MEMORY; \
            return NULL;                                  \
        }                                                 \
        void *made = FORWARD(void *, name);               \
        objects += made && (count);                       \
        return made;                                      \
    }

#define QUEUES(name, event)                     \
    static cl_int wrap_##name(PARAMETERS)       \
    {                                           \
        if (inject_fails(RESOURCE_OPENCL))      \
            return CL_OUT_OF_HOST_MEMORY;       \
        cl_int code = FORWARD(cl_int, name);    \
        objects += code == CL_SUCCESS && event; \
        return code;                            \
    }

/* These do their work even when they fail: there would be no safe way on from one that did not. */
#define WAITS(name)                                                          \
    static cl_int wrap_##name(PARAMETERS)                                    \
    {                                                                        \
        cl_int code = FORWARD(cl_int, name);                                 \
        return inject_fails(RESOURCE_OPENCL) ? CL_OUT_OF_HOST_MEMORY : code; \
    }

#define COUNTS(name, change)              \
    static cl_int wrap_##name(PARAMETERS) \
    {                                     \
        objects += change;                \
        return FORWARD(cl_int, name);     \
    }

EACH_CALL(MAKES, QUEUES, WAITS, COUNTS)

void inject_into_opencl(void)
{
#define INSTALL(name, ...) evg_cl.name = (__typeof__(evg_cl.name))(void (*)(void))wrap_##name;
    real = evg_cl;
    EACH_CALL(INSTALL, INSTALL, INSTALL, INSTALL)
}

long inject_opencl_objects(void)
{
    return objects;
}
#else
void inject_into_opencl(void)
{
}

long inject_opencl_objects(void)
{
    return 0;
}
#endif
