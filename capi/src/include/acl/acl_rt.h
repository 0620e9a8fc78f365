/* The runtime calls that the virtual NPU implements. Link with -lascendcl or -lacl_rt. Each call acts on the calling
 * thread's current device, and a null stream is that device's default stream. */
#ifndef AICPU_ACL_RT_H
#define AICPU_ACL_RT_H

#include "acl_base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The process and its devices. */

typedef enum { ACL_DEVICE, ACL_HOST } aclrtRunMode;
typedef enum { ACL_RT_OVERFLOW_MODE_SATURATION, ACL_RT_OVERFLOW_MODE_INFNAN } aclrtFloatOverflowMode;

aclError aclInit(const char *ignored);
aclError aclFinalize(void);
/* Returns the reason for this thread's last failed call, or null if there has been none. */
const char *aclGetRecentErrMsg(void);
aclError aclrtGetRunMode(aclrtRunMode *mode);
/* Counts the devices that ASCEND_RT_VISIBLE_DEVICES leaves. The calls below number them from 0. */
aclError aclrtGetDeviceCount(uint32_t *count);
aclError aclrtSetDevice(int32_t device);
aclError aclrtGetDevice(int32_t *device);
aclError aclrtResetDevice(int32_t device);
aclError aclrtSynchronizeDevice(void);
aclError aclrtSetDeviceSatMode(aclrtFloatOverflowMode mode);
aclError aclrtGetDeviceSatMode(aclrtFloatOverflowMode *mode);
aclError aclrtCreateContext(aclrtContext *context, int32_t device);
aclError aclrtDestroyContext(aclrtContext context);
aclError aclrtGetCurrentContext(aclrtContext *context);
aclError aclrtSetCurrentContext(aclrtContext context);

/* Memory. `capacity` is the size of the destination in bytes. */

typedef enum {
    ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY, ACL_MEM_MALLOC_NORMAL_ONLY,
    ACL_MEM_MALLOC_HUGE_FIRST_P2P, ACL_MEM_MALLOC_HUGE_ONLY_P2P, ACL_MEM_MALLOC_NORMAL_ONLY_P2P
} aclrtMemMallocPolicy;

typedef enum {
    ACL_DDR_MEM, ACL_HBM_MEM, ACL_DDR_MEM_HUGE, ACL_DDR_MEM_NORMAL, ACL_HBM_MEM_HUGE, ACL_HBM_MEM_NORMAL
} aclrtMemAttr;

typedef enum {
    ACL_MEMCPY_HOST_TO_HOST, ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST,
    ACL_MEMCPY_DEVICE_TO_DEVICE, ACL_MEMCPY_DEFAULT, ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE,
    ACL_MEMCPY_INNER_DEVICE_TO_DEVICE, ACL_MEMCPY_INTER_DEVICE_TO_DEVICE
} aclrtMemcpyKind;

typedef enum {
    ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM = 10, ACL_RT_MEMCPY_SDMA_AUTOMATIC_MAX, ACL_RT_MEMCPY_SDMA_AUTOMATIC_MIN
} aclrtReduceKind;

aclError aclrtMalloc(void **memory, size_t bytes, aclrtMemMallocPolicy policy);
aclError aclrtMallocAlign32(void **memory, size_t bytes, aclrtMemMallocPolicy policy);
aclError aclrtFree(void *memory);
aclError aclrtMallocHost(void **memory, size_t bytes);
aclError aclrtFreeHost(void *memory);
aclError aclrtGetMemInfo(aclrtMemAttr kind, size_t *free_bytes, size_t *total_bytes);
aclError aclrtMemcpy(void *to, size_t capacity, const void *from, size_t bytes, aclrtMemcpyKind kind);
aclError aclrtMemcpyAsync(void *to, size_t capacity, const void *from, size_t bytes, aclrtMemcpyKind kind,
                          aclrtStream stream);
aclError aclrtMemset(void *to, size_t capacity, int32_t byte, size_t bytes);
aclError aclrtMemsetAsync(void *to, size_t capacity, int32_t byte, size_t bytes, aclrtStream stream);
aclError aclrtReduceAsync(void *to, const void *from, uint64_t bytes, aclrtReduceKind kind, aclDataType type,
                          aclrtStream stream, void *reserved);

/* Streams, events and notifies. A timeout of -1 milliseconds means no limit. */

#define ACL_STREAM_FAST_LAUNCH 0x1u
#define ACL_STREAM_FAST_SYNC 0x2u
#define ACL_STREAM_DEVICE_USE_ONLY 0x20u
#define ACL_CONTINUE_ON_FAILURE 0u
#define ACL_STOP_ON_FAILURE 1u
#define ACL_EVENT_SYNC 0x1u
#define ACL_EVENT_TIME_LINE 0x8u
#define ACL_NOTIFY_DEFAULT 0u
#define ACL_NOTIFY_DEVICE_USE_ONLY 1u

typedef enum { ACL_STREAM_STATUS_COMPLETE, ACL_STREAM_STATUS_NOT_READY } aclrtStreamStatus;
typedef enum { ACL_EVENT_RECORDED_STATUS_NOT_READY, ACL_EVENT_RECORDED_STATUS_COMPLETE } aclrtEventRecordedStatus;

aclError aclrtCreateStream(aclrtStream *stream);
aclError aclrtCreateStreamWithConfig(aclrtStream *stream, uint32_t priority, uint32_t flags);
aclError aclrtSetStreamFailureMode(aclrtStream stream, uint64_t mode);
aclError aclrtSynchronizeStream(aclrtStream stream);
aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t milliseconds);
aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus *status);
aclError aclrtStreamAbort(aclrtStream stream);
aclError aclrtDestroyStream(aclrtStream stream);
aclError aclrtDestroyStreamForce(aclrtStream stream);

typedef enum { ACL_RT_STREAM_STATE_CREATE_POST = 1, ACL_RT_STREAM_STATE_DESTROY_PRE } aclrtStreamState;
typedef void (*aclrtStreamStateCallback)(aclrtStream stream, aclrtStreamState state, void *argument);
/* Has `callback` called for each of the program's streams, by the thread that creates or destroys it. A name can be
 * registered once. A null callback removes it. */
aclError aclrtRegStreamStateCallback(const char *name, aclrtStreamStateCallback callback, void *argument);

aclError aclrtCreateEvent(aclrtEvent *event);
aclError aclrtCreateEventWithFlag(aclrtEvent *event, uint32_t flags);
aclError aclrtCreateEventExWithFlag(aclrtEvent *event, uint32_t flags);
aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);
aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event);
aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream);
aclError aclrtSynchronizeEvent(aclrtEvent event);
aclError aclrtSynchronizeEventWithTimeout(aclrtEvent event, int32_t milliseconds);
aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus *status);
/* Returns the modelled time between two events. Each must come from aclrtCreateEvent, or have the flag
 * ACL_EVENT_TIME_LINE. */
aclError aclrtEventElapsedTime(float *milliseconds, aclrtEvent start, aclrtEvent end);
/* It does not wait. Records and waits that are already queued still run. */
aclError aclrtDestroyEvent(aclrtEvent event);

aclError aclrtCreateNotify(aclrtNotify *notify, uint64_t flags);
aclError aclrtGetNotifyId(aclrtNotify notify, uint32_t *id);
aclError aclrtRecordNotify(aclrtNotify notify, aclrtStream stream);
aclError aclrtWaitAndResetNotify(aclrtNotify notify, aclrtStream stream, uint32_t seconds);
aclError aclrtDestroyNotify(aclrtNotify notify);

/* Graphs. Between the beginning and the end of a capture, a stream's tasks are recorded and do not run. */

typedef enum {
    ACL_MODEL_RI_CAPTURE_MODE_GLOBAL, ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL, ACL_MODEL_RI_CAPTURE_MODE_RELAXED
} aclmdlRICaptureMode;

typedef enum {
    ACL_MODEL_RI_CAPTURE_STATUS_NONE, ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE, ACL_MODEL_RI_CAPTURE_STATUS_INVALIDATED
} aclmdlRICaptureStatus;

typedef void (*aclrtCallback)(void *argument);

aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode mode);
aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI *graph);
/* One of the outputs may be null. */
aclError aclmdlRICaptureGetInfo(aclrtStream stream, aclmdlRICaptureStatus *status, aclmdlRI *graph);
/* Sets the calling thread's mode, and returns its previous one. */
aclError aclmdlRICaptureThreadExchangeMode(aclmdlRICaptureMode *mode);
aclError aclmdlRIExecuteAsync(aclmdlRI graph, aclrtStream stream);
/* Like CANN's, this refuses a captured graph. */
aclError aclmdlRIExecute(aclmdlRI graph, int32_t milliseconds);
/* Fails the replay that is running, if there is one. */
aclError aclmdlRIAbort(aclmdlRI graph);
/* Waits up to 10 s for the graph's replays. */
aclError aclmdlRIDestroy(aclmdlRI graph);
aclError aclmdlRIDestroyRegisterCallback(aclmdlRI graph, aclrtCallback callback, void *argument);
aclError aclmdlRIDestroyUnregisterCallback(aclmdlRI graph, aclrtCallback callback);

/* AICPU kernels. */

typedef enum { ACL_RT_BINARY_LOAD_OPT_CPU_KERNEL_MODE = 3 } aclrtBinaryLoadOptionType;
typedef union { int32_t cpuKernelMode; uint32_t rsv[4]; } aclrtBinaryLoadOptionValue;
typedef struct { aclrtBinaryLoadOptionType type; aclrtBinaryLoadOptionValue value; } aclrtBinaryLoadOption;
typedef struct { aclrtBinaryLoadOption *options; size_t numOpt; } aclrtBinaryLoadOptions;

/* The timeout is in seconds. */
typedef enum { ACL_RT_LAUNCH_KERNEL_ATTR_TIMEOUT = 7 } aclrtLaunchKernelAttrId;
typedef union { uint16_t timeout; uint32_t rsv[4]; } aclrtLaunchKernelAttrValue;
typedef struct { aclrtLaunchKernelAttrId id; aclrtLaunchKernelAttrValue value; } aclrtLaunchKernelAttr;
typedef struct { aclrtLaunchKernelAttr *attrs; size_t numAttrs; } aclrtLaunchKernelCfg;

/* A kernel that runs for this long kills the AICPU scheduler. The default is 28 s, or 60 s on A3. Creating a
 * communicator lifts the limit. */
aclError aclrtSetOpExecuteTimeOut(uint32_t seconds);
aclError aclrtBinaryLoadFromFile(const char *path, aclrtBinaryLoadOptions *options, aclrtBinHandle *binary);
aclError aclrtBinaryLoadFromData(const void *library, size_t bytes, const aclrtBinaryLoadOptions *options,
                                 aclrtBinHandle *binary);
aclError aclrtBinaryGetFunction(aclrtBinHandle binary, const char *name, aclrtFuncHandle *function);
aclError aclrtRegisterCpuFunc(aclrtBinHandle binary, const char *symbol, const char *name,
                              aclrtFuncHandle *function);
aclError aclrtBinaryUnLoad(aclrtBinHandle binary);
aclError aclrtKernelArgsInit(aclrtFuncHandle function, aclrtArgsHandle *arguments);
aclError aclrtKernelArgsAppend(aclrtArgsHandle arguments, void *value, size_t bytes, aclrtParamHandle *piece);
aclError aclrtKernelArgsFinalize(aclrtArgsHandle arguments);
aclError aclrtLaunchKernelWithConfig(aclrtFuncHandle function, uint32_t blocks, aclrtStream stream,
                                     aclrtLaunchKernelCfg *config, aclrtArgsHandle arguments, void *reserved);

#ifdef __cplusplus
}
#endif
#endif
