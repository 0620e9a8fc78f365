/* What a custom operator takes from its communicator, which frees all of it. */
#ifndef AICPU_HCCL_HCCL_RES_H
#define AICPU_HCCL_HCCL_RES_H

#include "../acl/acl_rt.h"
#include "hccl_channel.h"

#ifdef __cplusplus
extern "C" {
#endif

#define HCCL_RES_TAG_MAX_LEN 255u

/* This rank's staging buffer, which peers can reach. The built-in operators use it too. */
HcclResult HcclGetHcclBuffer(HcclComm comm, void **buffer, uint64_t *bytes);

/* On A5 each call gives the first threads of one pool; on A2 and A3, new ones. */
HcclResult HcclThreadAcquire(HcclComm comm, CommEngine engine, uint32_t count, uint32_t notifiesEach,
                             ThreadHandle *threads);
/* For the engines CPU and AICPU, with a config for each thread. */
HcclResult HcclThreadAcquireWithConfig(HcclComm comm, CommEngine engine, uint32_t count, ThreadType type,
                                       const ThreadConfig *configs, ThreadHandle *threads);
/* The host thread whose queue is the stream. */
HcclResult HcclThreadAcquireWithStream(HcclComm comm, CommEngine engine, aclrtStream stream, uint32_t notifies,
                                       ThreadHandle *thread);

/* Memory kept under a tag and an engine: the host's for CPU and CPU_TS, and else the device's.
 * A null tag is the empty one. */
HcclResult HcclEngineCtxCreate(HcclComm comm, const char *tag, CommEngine engine, uint64_t bytes, void **context);
/* HCCL_E_NOT_FOUND leaves the outputs as they are. */
HcclResult HcclEngineCtxGet(HcclComm comm, const char *tag, CommEngine engine, void **context, uint64_t *bytes);
HcclResult HcclEngineCtxCopy(HcclComm comm, CommEngine engine, const char *tag, const void *source, uint64_t bytes,
                             uint64_t offset);
/* No queued kernel may still need it. */
HcclResult HcclEngineCtxDestroy(HcclComm comm, const char *tag, CommEngine engine);

/* Part of one allocation of this rank's device, under a new tag. Keep it while peers may use it. */
HcclResult HcclCommMemReg(HcclComm comm, const char *tag, const CommMem *memory, HcclMemHandle *handle);

#ifdef __cplusplus
}
#endif
#endif
