/* HCCL's types, with the values and layouts that HCCL programs are compiled for. */
#ifndef AICPU_HCCL_TYPES_H
#define AICPU_HCCL_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef void *HcclComm;

typedef enum {
    HCCL_SUCCESS = 0, HCCL_E_PARA, HCCL_E_PTR, HCCL_E_MEMORY, HCCL_E_INTERNAL,
    HCCL_E_NOT_SUPPORT = 5, HCCL_E_NOT_FOUND, HCCL_E_UNAVAIL, HCCL_E_SYSCALL, HCCL_E_TIMEOUT,
    HCCL_E_OPEN_FILE_FAILURE = 10, HCCL_E_TCP_CONNECT, HCCL_E_ROCE_CONNECT, HCCL_E_TCP_TRANSFER, HCCL_E_ROCE_TRANSFER,
    HCCL_E_RUNTIME = 15, HCCL_E_DRV, HCCL_E_PROFILING, HCCL_E_CCE, HCCL_E_NETWORK,
    HCCL_E_AGAIN = 20, HCCL_E_REMOTE, HCCL_E_SUSPENDING, HCCL_E_OPRETRY_FAIL, HCCL_E_OOM,
    HCCL_E_IN_STATUS = 1041, HCCL_E_RESERVED
} HcclResult;

typedef enum {
    HCCL_DATA_TYPE_INT8 = 0, HCCL_DATA_TYPE_INT16 = 1, HCCL_DATA_TYPE_INT32 = 2, HCCL_DATA_TYPE_INT64 = 5,
    HCCL_DATA_TYPE_UINT8 = 7, HCCL_DATA_TYPE_UINT16 = 8, HCCL_DATA_TYPE_UINT32 = 9, HCCL_DATA_TYPE_UINT64 = 6,
    HCCL_DATA_TYPE_FP16 = 3, HCCL_DATA_TYPE_BFP16 = 11, HCCL_DATA_TYPE_FP32 = 4, HCCL_DATA_TYPE_FP64 = 10,
    /* These can be copied, but not reduced. */
    HCCL_DATA_TYPE_HIF8 = 14, HCCL_DATA_TYPE_FP8E4M3, HCCL_DATA_TYPE_FP8E5M2, HCCL_DATA_TYPE_FP8E8M0,
    /* These are refused. */
    HCCL_DATA_TYPE_INT128 = 12, HCCL_DATA_TYPE_RESERVED = 255
} HcclDataType;

typedef enum {
    HCCL_REDUCE_SUM, HCCL_REDUCE_PROD, HCCL_REDUCE_MAX, HCCL_REDUCE_MIN, HCCL_REDUCE_RESERVED = 255
} HcclReduceOp;

typedef enum {
    HCCL_CMD_INVALID = 0, HCCL_CMD_BROADCAST, HCCL_CMD_ALLREDUCE, HCCL_CMD_REDUCE, HCCL_CMD_SEND,
    HCCL_CMD_RECEIVE = 5, HCCL_CMD_ALLGATHER, HCCL_CMD_REDUCE_SCATTER, HCCL_CMD_ALLTOALLV, HCCL_CMD_ALLTOALLVC,
    HCCL_CMD_ALLTOALL = 10, HCCL_CMD_GATHER, HCCL_CMD_SCATTER, HCCL_CMD_BATCH_SEND_RECV, HCCL_CMD_BATCH_PUT,
    HCCL_CMD_BATCH_GET = 15, HCCL_CMD_ALLGATHER_V, HCCL_CMD_REDUCE_SCATTER_V
} HcclCMDType;

typedef enum { HCCL_SEND, HCCL_RECV, HCCL_SEND_RECV_RESERVED } HcclSendRecvType;

typedef struct HcclSendRecvItemDef {
    HcclSendRecvType sendRecvType;
    void *buf;
    uint64_t count;
    HcclDataType dataType;
    uint32_t remoteRank;
} HcclSendRecvItem;

#define HCCL_ROOT_INFO_BYTES 4108u
#define COMM_NAME_MAX_LENGTH 128u

/* Copy these bytes to every rank. Any process that has them can join the communicator. */
typedef struct HcclRootInfoDef { char internal[HCCL_ROOT_INFO_BYTES]; } HcclRootInfo;

/* Initialise this with HcclCommConfigInit. Only the fields that have a comment have an effect. */
typedef struct HcclCommConfigDef {
    char reserved[24];
    uint32_t hcclBufferSize;                 /* In MiB. It overrides HCCL_BUFFSIZE. */
    uint32_t hcclDeterministic;              /* 2 reduces in rank order. 0 and 1 behave the same. */
    char hcclCommName[COMM_NAME_MAX_LENGTH]; /* It must be unique on its device. If empty, it is generated. */
    char hcclUdi[128];
    uint32_t hcclOpExpansionMode, hcclRdmaTrafficClass, hcclRdmaServiceLevel, hcclWorldRankID;
    uint64_t hcclJobID;
    uint8_t aclGraphZeroCopyEnable;
    int32_t hcclExecTimeOut;                 /* In seconds, or 0 for no limit. It overrides HCCL_EXEC_TIMEOUT. */
    char hcclAlgo[1600], hcclRetryEnable[50], hcclRetryParams[128], hcclBufferName[128];
    uint32_t hcclQos;
    uint64_t hcclSymWinMaxMemSizePerRank;
    uint32_t hcclChannelSqDepth;
} HcclCommConfig;

typedef enum {
    HCCL_COMM_CONFIG_BUFFER_SIZE, HCCL_COMM_CONFIG_DETERMINISTIC, HCCL_COMM_CONFIG_COMM_NAME,
    HCCL_COMM_CONFIG_OP_EXPANSION_MODE, HCCL_COMM_CONFIG_SUPPORT_INIT_BY_ENV, HCCL_COMM_CONFIG_WORLD_RANKID,
    HCCL_COMM_CONFIG_JOBID, HCCL_COMM_CONFIG_ACLGRAPH_ZEROCOPY_ENABLE, HCCL_COMM_CONFIG_EXEC_TIMEOUT,
    HCCL_COMM_CONFIG_ALGO, HCCL_COMM_CONFIG_RETRY, HCCL_COMM_CONFIG_BUFFER_NAME, HCCL_COMM_CONFIG_RESERVED
} HcclCommConfigCapability;

typedef enum { HCCL_DETERMINISTIC, HCCL_CONFIG_RESERVED } HcclConfig;
typedef union HcclConfigValue { int32_t value; } HcclConfigValue;

typedef enum {
    HCCL_COMM_STATUS_READY, HCCL_COMM_STATUS_SUSPENDING, HCCL_COMM_STATUS_INVALID = 254, HCCL_COMM_STATUS_RESERVED
} HcclCommStatus;

#endif
