/* Launches the kernel of a custom Send or Recv. */
#ifndef AICPU_HCCL_HCCL_LAUNCH_H
#define AICPU_HCCL_HCCL_LAUNCH_H

#include "hccl_res.h"

#ifdef __cplusplus
extern "C" {
#endif

#define P2P_MAX_ARG_SIZE 8192u

/* The kernel's argument. */
typedef struct { ThreadHandle sendRecvThread; uint8_t opParams[P2P_MAX_ARG_SIZE]; } HcclP2pKernelParam;

/* No field of these two has an effect. */
typedef struct {
    void *buffer;
    uint8_t reserved[8];
    HcclCMDType cmdType;
    HcclDataType dataType;
    uint64_t count;
    uint32_t remoteRank;
    void *unfoldStream;
} HcclOpP2pDesc;
typedef struct {
    CommAbiHeader header;
    uint32_t opDescType;
    char opName[256];
    __extension__ union { uint8_t raws[76]; HcclOpP2pDesc p2p; };
} HcclOpDesc;

/* kernelFuncName names a kernel of a description that the program has loaded. */
typedef struct { char kernelSoName[256], kernelFuncName[256]; void *args; uint32_t argSize; } HcclKernelFuncInfo;
/* timeOut is in seconds. */
typedef struct { CommAbiHeader header; uint64_t timeOut; uint8_t reserved[104]; } HcclKernelLaunchCfg;

/* The tasks that the kernel queues on `thread` run in order with `stream`. This uses the thread's last notify, and is
 * refused inside a group. */
HcclResult HcclAicpuKernelLaunch(HcclComm comm, const HcclOpDesc *description, const HcclKernelFuncInfo *function,
                                 ThreadHandle thread, aclrtStream stream, const HcclKernelLaunchCfg *config);

#ifdef __cplusplus
}
#endif
#endif
