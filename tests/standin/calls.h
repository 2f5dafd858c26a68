/* Every entry point of the stand-in driver with the rules that it falls under, and every
 * other thing that the driver counts. */
#ifndef STANDIN_CALLS_H
#define STANDIN_CALLS_H

enum {
    EARLY = 1 << 0,  /* works before cuInit */
    BOUND = 1 << 1,  /* needs a current context, and reports its fault */
    UNSAFE = 1 << 2, /* ruins a capture. NVIDIA publishes no list, so this one is wide */
    FREES = 1 << 3,  /* takes effect even when it returns an error */
    WAITS = 1 << 4,  /* any error from it means a fault */
    SYNCS = 1 << 5   /* may wait for the whole device */
};

#define EACH_CALL(X)                                       \
    X(cuInit, EARLY)                                       \
    X(cuDriverGetVersion, EARLY)                           \
    X(cuGetErrorName, EARLY)                               \
    X(cuGetErrorString, EARLY)                             \
    X(cuDeviceGet, 0)                                      \
    X(cuDeviceGetCount, 0)                                 \
    X(cuDeviceGetUuid, 0)                                  \
    X(cuDeviceGetName, 0)                                  \
    X(cuDeviceGetAttribute, 0)                             \
    X(cuDeviceGetPCIBusId, 0)                              \
    X(cuDeviceTotalMem, 0)                                 \
    X(cuDeviceCanAccessPeer, 0)                            \
    X(cuDevicePrimaryCtxRetain, 0)                         \
    X(cuDevicePrimaryCtxRelease, FREES)                    \
    X(cuCtxSetCurrent, 0)                                  \
    X(cuCtxGetCurrent, 0)                                  \
    X(cuCtxPushCurrent, 0)                                 \
    X(cuCtxPopCurrent, FREES)                              \
    X(cuCtxGetDevice, BOUND)                               \
    X(cuCtxGetStreamPriorityRange, BOUND)                  \
    X(cuCtxEnablePeerAccess, BOUND | UNSAFE)               \
    X(cuThreadExchangeStreamCaptureMode, 0)                \
    X(cuStreamBeginCapture, BOUND)                         \
    X(cuStreamEndCapture, BOUND | FREES)                   \
    X(cuStreamIsCapturing, BOUND)                          \
    X(cuStreamGetCaptureInfo, BOUND)                       \
    X(cuGraphGetNodes, 0)                                  \
    X(cuGraphCreate, 0)                                    \
    X(cuGraphAddKernelNode, BOUND)                         \
    X(cuGraphKernelNodeSetAttribute, BOUND)                \
    X(cuGraphAddMemcpyNode, BOUND)                         \
    X(cuGraphAddMemsetNode, BOUND)                         \
    X(cuGraphInstantiateWithFlags, BOUND | UNSAFE | SYNCS) \
    X(cuGraphUpload, BOUND)                                \
    X(cuGraphLaunch, BOUND)                                \
    X(cuGraphExecDestroy, BOUND | UNSAFE | FREES)          \
    X(cuGraphDestroy, FREES)                               \
    X(cuStreamCreate, BOUND | UNSAFE)                      \
    X(cuStreamCreateWithPriority, BOUND | UNSAFE)          \
    X(cuStreamDestroy, BOUND | UNSAFE | FREES)             \
    X(cuStreamQuery, BOUND | UNSAFE | WAITS)               \
    X(cuStreamSynchronize, BOUND | UNSAFE | WAITS)         \
    X(cuStreamWaitEvent, BOUND)                            \
    X(cuStreamWriteValue32, BOUND)                         \
    X(cuStreamGetCtx, 0)                                   \
    X(cuStreamGetPriority, BOUND)                          \
    X(cuEventCreate, BOUND | UNSAFE)                       \
    X(cuEventDestroy, BOUND | UNSAFE | FREES)              \
    X(cuEventRecord, BOUND)                                \
    X(cuEventQuery, BOUND | UNSAFE | WAITS)                \
    X(cuEventSynchronize, BOUND | UNSAFE | WAITS)          \
    X(cuEventElapsedTime, BOUND | UNSAFE)                  \
    X(cuMemGetInfo, BOUND)                                 \
    X(cuMemAlloc, BOUND | UNSAFE | SYNCS)                  \
    X(cuMemFree, BOUND | UNSAFE | FREES)                   \
    X(cuMemHostAlloc, BOUND | UNSAFE | SYNCS)              \
    X(cuMemFreeHost, BOUND | UNSAFE | FREES)               \
    X(cuMemHostRegister, BOUND | UNSAFE | SYNCS)           \
    X(cuMemHostUnregister, BOUND | UNSAFE | FREES)         \
    X(cuMemHostGetDevicePointer, BOUND)                    \
    X(cuMemcpyHtoDAsync, BOUND)                            \
    X(cuMemcpyDtoHAsync, BOUND)                            \
    X(cuMemcpyDtoDAsync, BOUND)                            \
    X(cuMemcpyPeerAsync, BOUND)                            \
    X(cuMemcpy2DAsync, BOUND)                              \
    X(cuMemcpy3DAsync, BOUND)                              \
    X(cuMemcpyBatchAsync, BOUND)                           \
    X(cuMemsetD8Async, BOUND)                              \
    X(cuModuleLoadData, BOUND | UNSAFE | SYNCS)            \
    X(cuModuleLoadDataEx, BOUND | UNSAFE | SYNCS)          \
    X(cuModuleUnload, BOUND | UNSAFE | FREES)              \
    X(cuModuleGetFunction, BOUND | UNSAFE | SYNCS)         \
    X(cuModuleGetFunctionCount, BOUND)                     \
    X(cuModuleEnumerateFunctions, BOUND)                   \
    X(cuModuleGetGlobal, BOUND | UNSAFE | SYNCS)           \
    X(cuFuncGetName, BOUND)                                \
    X(cuFuncGetAttribute, BOUND)                           \
    X(cuFuncSetAttribute, BOUND)                           \
    X(cuFuncLoad, BOUND | UNSAFE | SYNCS)                  \
    X(cuFuncGetParamCount, BOUND)                          \
    X(cuFuncGetParamInfo, BOUND)                           \
    X(cuLaunchKernel, BOUND)                               \
    X(cuLaunchKernelEx, BOUND)                             \
    X(cuLaunchHostFunc, BOUND)

#define EACH_COUNTER(X) \
    X(calls)            \
    X(failures)         \
    X(misses)           \
    X(kernels_run)      \
    X(clusters_run)     \
    X(cooperative_run)  \
    X(early_run)        \
    X(lazy_loads)       \
    X(cold_graphs)      \
    X(waits_repeated)   \
    X(waits_on_self)    \
    X(false_waits)      \
    X(device_waits)     \
    X(queue_full)       \
    X(pageable_copies)  \
    X(peer_direct)      \
    X(peer_staged)      \
    X(captures_ruined)  \
    X(pinned_peak)      \
    X(live)             \
    X(contexts)         \
    X(streams)          \
    X(events)           \
    X(modules)          \
    X(graphs)           \
    X(allocations)      \
    X(pins)             \
    X(device_bytes)     \
    X(pinned_bytes)     \
    X(queued)           \
    X(running)          \
    X(held)             \
    X(sleepers)

#define AS_CALL(name, rules) CALL_##name,
enum call { EACH_CALL(AS_CALL) CALLS };

#define AS_COUNTER(name) COUNT_##name,
enum counter { EACH_COUNTER(AS_COUNTER) COUNTERS };

#endif
