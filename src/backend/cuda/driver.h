/* The CUDA driver, loaded at run time. Each entry names an exact export and the version of its
 * prototype, so that neither a newer header nor a newer driver changes what is called. */
#ifndef EVG_CUDA_DRIVER_H
#define EVG_CUDA_DRIVER_H

#include "backend/cuda/codes.h"

#include <cudaTypedefs.h>

/* ENTRY(field, the export's name without its suffix, the suffix, the prototype's version) */
#define DRIVER_CALLS(ENTRY)                                                  \
    ENTRY(init, Init, "", 2000)                                              \
    ENTRY(driver_version, DriverGetVersion, "", 2020)                        \
    ENTRY(device_count, DeviceGetCount, "", 2000)                            \
    ENTRY(device_get, DeviceGet, "", 2000)                                   \
    ENTRY(device_name, DeviceGetName, "", 2000)                              \
    ENTRY(device_attribute, DeviceGetAttribute, "", 2000)                    \
    ENTRY(device_memory, DeviceTotalMem, "_v2", 3020)                        \
    ENTRY(device_bus_id, DeviceGetPCIBusId, "", 4010)                        \
    ENTRY(can_access_peer, DeviceCanAccessPeer, "", 4000)                    \
    ENTRY(enable_peer, CtxEnablePeerAccess, "", 4000)                        \
    ENTRY(context_retain, DevicePrimaryCtxRetain, "", 7000)                  \
    ENTRY(context_release, DevicePrimaryCtxRelease, "_v2", 11000)            \
    ENTRY(context_set, CtxSetCurrent, "", 4000)                              \
    ENTRY(context_push, CtxPushCurrent, "_v2", 4000)                         \
    ENTRY(context_pop, CtxPopCurrent, "_v2", 4000)                           \
    ENTRY(exchange_capture_mode, ThreadExchangeStreamCaptureMode, "", 10010) \
    ENTRY(priority_range, CtxGetStreamPriorityRange, "", 5050)               \
    ENTRY(stream_create, StreamCreateWithPriority, "", 5050)                 \
    ENTRY(stream_destroy, StreamDestroy, "_v2", 4000)                        \
    ENTRY(stream_query, StreamQuery, "", 2000)                               \
    ENTRY(stream_wait, StreamWaitEvent, "", 3020)                            \
    ENTRY(event_create, EventCreate, "", 2000)                               \
    ENTRY(event_destroy, EventDestroy, "_v2", 4000)                          \
    ENTRY(event_record, EventRecord, "", 2000)                               \
    ENTRY(event_query, EventQuery, "", 2000)                                 \
    ENTRY(event_sync, EventSynchronize, "", 2000)                            \
    ENTRY(event_elapsed, EventElapsedTime, "", 2000)                         \
    ENTRY(mem_info, MemGetInfo, "_v2", 3020)                                 \
    ENTRY(mem_alloc, MemAlloc, "_v2", 3020)                                  \
    ENTRY(mem_free, MemFree, "_v2", 3020)                                    \
    ENTRY(host_register, MemHostRegister, "_v2", 6050)                       \
    ENTRY(host_unregister, MemHostUnregister, "", 4000)                      \
    ENTRY(upload, MemcpyHtoDAsync, "_v2", 3020)                              \
    ENTRY(download, MemcpyDtoHAsync, "_v2", 3020)                            \
    ENTRY(copy, MemcpyDtoDAsync, "_v2", 3020)                                \
    ENTRY(copy_peer, MemcpyPeerAsync, "", 4000)                              \
    ENTRY(copy_2d, Memcpy2DAsync, "_v2", 3020)                               \
    ENTRY(copy_3d, Memcpy3DAsync, "_v2", 3020)                               \
    ENTRY(fill, MemsetD8Async, "", 3020)                                     \
    ENTRY(module_load, ModuleLoadDataEx, "", 2010)                           \
    ENTRY(module_unload, ModuleUnload, "", 2000)                             \
    ENTRY(module_function, ModuleGetFunction, "", 2000)                      \
    ENTRY(module_global, ModuleGetGlobal, "_v2", 3020)                       \
    ENTRY(function_attribute, FuncGetAttribute, "", 2020)                    \
    ENTRY(function_set_attribute, FuncSetAttribute, "", 9000)                \
    ENTRY(launch, LaunchKernel, "", 4000)                                    \
    ENTRY(capture_begin, StreamBeginCapture, "_v2", 10010)                   \
    ENTRY(capture_info, StreamGetCaptureInfo, "_v2", 11030)                  \
    ENTRY(capture_end, StreamEndCapture, "", 10000)                          \
    ENTRY(graph_nodes, GraphGetNodes, "", 10000)                             \
    ENTRY(launch_with, LaunchKernelEx, "", 11060)                            \
    ENTRY(graph_create, GraphCreate, "", 10000)                              \
    ENTRY(graph_add_kernel, GraphAddKernelNode, "_v2", 12000)                \
    ENTRY(graph_set_attribute, GraphKernelNodeSetAttribute, "", 11000)       \
    ENTRY(graph_add_copy, GraphAddMemcpyNode, "", 10000)                     \
    ENTRY(graph_add_fill, GraphAddMemsetNode, "", 10000)                     \
    ENTRY(graph_destroy, GraphDestroy, "", 10000)                            \
    ENTRY(graph_instantiate, GraphInstantiateWithFlags, "", 11040)           \
    ENTRY(graph_upload, GraphUpload, "", 11010)                              \
    ENTRY(graph_launch, GraphLaunch, "", 10000)                              \
    ENTRY(graph_exec_destroy, GraphExecDestroy, "", 10000)

/* CUmemcpyAttributes, which toolkits before 12.8 lack. */
struct batch_attributes {
    int source_order;
    CUmemLocation source_hint, target_hint;
    unsigned flags;
};

#define BATCH_IN_STREAM_ORDER 1

struct cuda_driver {
#define DRIVER_FIELD(field, name, suffix, version) PFN_cu##name##_v##version field;
    DRIVER_CALLS(DRIVER_FIELD)
    /* NULL before driver 12.4, and spelt out because older toolkits lack their types. */
    CUresult (*function_load)(CUfunction function);
    CUresult (*function_name)(const char **name, CUfunction function);
    CUresult (*module_function_count)(unsigned *count, CUmodule module);
    CUresult (*module_functions)(CUfunction *functions, unsigned count, CUmodule module);
    CUresult (*function_param)(CUfunction function, size_t index, size_t *offset, size_t *size);
    CUresult (*function_param_count)(CUfunction function, size_t *count); /* NULL before 13.2 */
    /* NULL before driver 12.8. This is cuMemcpyBatchAsync()'s first prototype, which later drivers
     * still export. */
    CUresult (*copy_batch)(CUdeviceptr *targets, CUdeviceptr *sources, size_t *sizes, size_t count,
                           struct batch_attributes *attributes, size_t *first_with_each,
                           size_t attribute_count, size_t *refused, CUstream stream);
};

/* Filled in once, by the first evg_cuda_load() that succeeds. */
extern struct cuda_driver evg_cu;

/* Loads and initialises the driver. A status, with an error message. */
int evg_cuda_load(int *version, bool *absent, struct why *why);

static inline CUdeviceptr device_pointer(const void *address)
{
    return (CUdeviceptr)(uintptr_t)address;
}

#endif
