/* The resources that a custom operator acquires from its communicator. Destroying the communicator frees them. */
#ifndef AICPU_HCCL_HCCL_RES_H
#define AICPU_HCCL_HCCL_RES_H

#include "../acl/acl_rt.h"
#include "hccl_channel.h"

#ifdef __cplusplus
extern "C" {
#endif

#define HCCL_RES_TAG_MAX_LEN 255u

/* Returns this rank's staging buffer, which peers can access. The built-in operators use it too. */
HcclResult HcclGetHcclBuffer(HcclComm comm, void **buffer, uint64_t *bytes);

/* On A5, every call returns the first `count` threads of one pool. On A2 and A3, every call returns new threads. */
HcclResult HcclThreadAcquire(HcclComm comm, CommEngine engine, uint32_t count, uint32_t notifiesEach,
                             ThreadHandle *threads);
/* Takes one config for each thread. The engine must be CPU or AICPU. */
HcclResult HcclThreadAcquireWithConfig(HcclComm comm, CommEngine engine, uint32_t count, ThreadType type,
                                       const ThreadConfig *configs, ThreadHandle *threads);
/* Returns the host thread that queues its tasks on `stream`. */
HcclResult HcclThreadAcquireWithStream(HcclComm comm, CommEngine engine, aclrtStream stream, uint32_t notifies,
                                       ThreadHandle *thread);

typedef enum {
    HCCL_DED_THREAD_TYPE_INVALID = -1, HCCL_DED_THREAD_TYPE_AICPU_LAUNCH, HCCL_DED_THREAD_TYPE_AICPU_LAUNCH_GE,
    HCCL_DED_THREAD_TYPE_AICPU_ORDER_LAUNCH_OPBASE, HCCL_DED_THREAD_TYPE_AICPU_ORDER_LAUNCH_ACLGRAPH,
    HCCL_DED_THREAD_TYPE_AICPU_ORDER_LAUNCH_GE, HCCL_DED_THREAD_TYPE_AICPU_ORDER_LAUNCH_DEVICE
} HcclDedicatedThreadType;
/* AICPU_LAUNCH returns the communicator's host thread for launches. The other types return 0, which says that no such
 * thread is needed. */
HcclResult HcclDedicatedThreadAcquire(HcclComm comm, HcclDedicatedThreadType type, uint32_t notifies,
                                      ThreadHandle *thread);

typedef enum { THREAD_RES_TYPE_INVALID = -1, THREAD_RES_TYPE_STREAM } ThreadResType;
/* These return the aclrtStream of a host thread. `bytes` is its size. */
HcclResult HcclThreadResGetInfo(HcclComm comm, ThreadHandle thread, ThreadResType type, uint32_t bytes, void **stream);
HcommResult HcommThreadResGetInfo(ThreadHandle thread, ThreadResType type, uint32_t bytes, void **stream);

/* A context is memory that is kept under a tag and an engine. It is host memory for the engines CPU and CPU_TS, and
 * device memory for the others. A null tag stands for the empty tag. */
HcclResult HcclEngineCtxCreate(HcclComm comm, const char *tag, CommEngine engine, uint64_t bytes, void **context);
/* If there is no such context, this returns HCCL_E_NOT_FOUND and does not change the outputs. */
HcclResult HcclEngineCtxGet(HcclComm comm, const char *tag, CommEngine engine, void **context, uint64_t *bytes);
HcclResult HcclEngineCtxCopy(HcclComm comm, CommEngine engine, const char *tag, const void *source, uint64_t bytes,
                             uint64_t offset);
/* Call this only when no queued kernel needs the context. */
HcclResult HcclEngineCtxDestroy(HcclComm comm, const char *tag, CommEngine engine);

/* Registers memory under a new tag. It must lie within one allocation on this rank's device, and must not be freed
 * while peers may use it. */
HcclResult HcclCommMemReg(HcclComm comm, const char *tag, const CommMem *memory, HcclMemHandle *handle);

#ifdef __cplusplus
}
#endif
#endif
