/* Names a custom operator in failure diagnoses, and reports it to the profiler. */
#ifndef AICPU_HCCL_HCCL_DIAG_H
#define AICPU_HCCL_HCCL_DIAG_H

#include "hccl_types.h"
#include "hcomm_res_defs.h"

#ifdef __cplusplus
extern "C" {
#define AICPU_INITIALLY(value) = value
#else
#define AICPU_INITIALLY(value)
#endif

#define HCOMM_ALG_TAG_LENGTH 288u

/* Only opType has an effect. It is an HcclCMDType. */
typedef struct HcclDfxOpInfo {
    CommAbiHeader header;
    uint64_t beginTime, endTime;
    uint32_t opMode, opType AICPU_INITIALLY(0), reduceOp, dataType, outputType;
    uint64_t dataCount;
    uint32_t root;
    char algTag[HCOMM_ALG_TAG_LENGTH];
    CommEngine engine;
    uint64_t cpuTsThread;
    uint32_t cpuWaitAicpuNotifyIdx, cpuWaitAicpuNotifyId;
    uint64_t inputMemAddr, inputMemSize, outputMemAddr, outputMemSize;
    int8_t reserve[96];
} HcclDfxOpInfo;
#undef AICPU_INITIALLY

/* On the host, this names the next custom operator of the communicator called `name`. `info` points to an
 * HcclDfxOpInfo. In a kernel, the call only checks its arguments. */
HcclResult HcclDfxRegOpInfoByCommId(char *name, void *info);

/* While profiling is on, these report the host's time since `begin`, which HcommGetProfilingSysCycleTime gave. */
uint64_t HcommGetProfilingSysCycleTime(void);
HcclResult HcclProfilingReportOp(HcclComm comm, uint64_t begin);
HcclResult HcclReportAicpuKernel(HcclComm comm, uint64_t begin, char *name);

#ifdef __cplusplus
}
#endif
#endif
