/* Queueing tasks on threads. A kernel takes these from libccl_kernel, and the host from libhcomm.
 * Each gives an HcclResult. Timeouts are in seconds, and 0 is never. */
#ifndef AICPU_HCCL_HCOMM_PRIMITIVES_H
#define AICPU_HCCL_HCOMM_PRIMITIVES_H

#include "hcomm_res_defs.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    HCOMM_REDUCE_SUM,
    HCOMM_REDUCE_PROD,
    HCOMM_REDUCE_MAX,
    HCOMM_REDUCE_MIN,
    HCOMM_REDUCE_RESERVED = 255
} HcommReduceOp;

typedef enum {
    HCOMM_DATA_TYPE_INT8,
    HCOMM_DATA_TYPE_INT16,
    HCOMM_DATA_TYPE_INT32,
    HCOMM_DATA_TYPE_FP16,
    HCOMM_DATA_TYPE_FP32,
    HCOMM_DATA_TYPE_INT64,
    HCOMM_DATA_TYPE_UINT64,
    HCOMM_DATA_TYPE_UINT8,
    HCOMM_DATA_TYPE_UINT16,
    HCOMM_DATA_TYPE_UINT32,
    HCOMM_DATA_TYPE_FP64,
    HCOMM_DATA_TYPE_BFP16,
    HCOMM_DATA_TYPE_INT128,
    HCOMM_DATA_TYPE_HIF8 = 14,
    HCOMM_DATA_TYPE_FP8E4M3,
    HCOMM_DATA_TYPE_FP8E5M2,
    HCOMM_DATA_TYPE_FP8E8M0,
    HCOMM_DATA_TYPE_RESERVED = 255
} HcommDataType;

/* Within this device. A reduce is to[i] = op(to[i], from[i]): the sum, maximum or minimum of INT8,
 * INT16, INT32, FP16, BFP16 or FP32. */
int32_t HcommLocalCopyOnThread(ThreadHandle thread, void *to, const void *from, uint64_t bytes);
int32_t HcommLocalReduceOnThread(ThreadHandle thread, void *to, const void *from, uint64_t count, HcommDataType type,
                                 HcommReduceOp op);

/* A write's destination and a read's source lie in the peer's HCCL buffer. */
int32_t HcommWriteOnThread(ThreadHandle thread, ChannelHandle channel, void *to, const void *from, uint64_t bytes);
int32_t HcommReadOnThread(ThreadHandle thread, ChannelHandle channel, void *to, const void *from, uint64_t bytes);
int32_t HcommWriteReduceOnThread(ThreadHandle thread, ChannelHandle channel, void *to, const void *from, uint64_t count,
                                 HcommDataType type, HcommReduceOp op);
int32_t HcommReadReduceOnThread(ThreadHandle thread, ChannelHandle channel, void *to, const void *from, uint64_t count,
                                HcommDataType type, HcommReduceOp op);
/* The thread's earlier transfers on the channel finish before its later ones. */
int32_t HcommChannelFenceOnThread(ThreadHandle thread, ChannelHandle channel);

/* A record sets a notify of the target or the peer. A wait stalls the thread on its own, and clears it. */
int32_t HcommThreadNotifyRecordOnThread(ThreadHandle thread, ThreadHandle target, uint32_t notify);
int32_t HcommThreadNotifyWaitOnThread(ThreadHandle thread, uint32_t notify, uint32_t timeout);
int32_t HcommChannelNotifyRecordOnThread(ThreadHandle thread, ChannelHandle channel, uint32_t notify);
int32_t HcommChannelNotifyWaitOnThread(ThreadHandle thread, ChannelHandle channel, uint32_t notify, uint32_t timeout);
int32_t HcommSetNotifyWaitTimeOut(float timeout);
int32_t HcommThreadNotifyWaitOnThreadWithDefaultTimeout(ThreadHandle thread, uint32_t notify);

/* A kernel's tasks gather between these two. Batches do not nest. */
int32_t HcommBatchModeStart(const char *tag);
int32_t HcommBatchModeEnd(const char *tag);

/* The rest is for kernels only. */

/* Keeps other kernels off the communicator with this name. */
int32_t HcommAcquireComm(const char *name);
int32_t HcommReleaseComm(const char *name);
/* How long a full queue is waited for. Call it before a batch's first task. */
int32_t HcommThreadResAcquireTimeOut(float timeout);
int32_t HcommChannelNotifyWaitOnThreadWithDefaultTimeout(ThreadHandle thread, ChannelHandle channel, uint32_t notify);
/* Blocks the kernel until the thread's tasks have run. Here a timeout of 0 is 1 s. */
int32_t HcommThreadJoin(ThreadHandle thread, uint32_t timeout);

/* A write, and then a record of the peer's notify. */
int32_t HcommWriteWithNotifyOnThread(ThreadHandle thread, ChannelHandle channel, void *to, const void *from,
                                     uint64_t bytes, uint32_t notify);
int32_t HcommWriteReduceWithNotifyOnThread(ThreadHandle thread, ChannelHandle channel, void *to, const void *from,
                                           uint64_t count, HcommDataType type, HcommReduceOp op, uint32_t notify);

typedef enum {
    HCOMM_TRANSFER_TYPE_INVALID = -1,
    HCOMM_TRANSFER_TYPE_WRITE,
    HCOMM_TRANSFER_TYPE_WRITE_REDUCE,
    HCOMM_TRANSFER_TYPE_WRITE_WITH_NOTIFY,
    HCOMM_TRANSFER_TYPE_WRITE_REDUCE_WITH_NOTIFY,
    HCOMM_TRANSFER_TYPE_READ,
    HCOMM_TRANSFER_TYPE_READ_REDUCE,
    HCOMM_TRANSFER_TYPE_NOTIFY_RECORD
} HcommTransferType;

typedef struct {
    HcommTransferType transType;
    uint8_t reserved[4];
    union {
        uint8_t raws[56];
        struct { uint64_t len; void *dst, *src; } write, read;
        struct { uint64_t len; void *dst, *src; uint32_t notifyIdx; } writeWithNotify;
        struct { uint64_t count; void *dst, *src; HcommReduceOp reduceOp; HcommDataType dataType; } reduce;
        struct {
            uint64_t count; void *dst, *src; HcommReduceOp reduceOp; HcommDataType dataType; uint32_t notifyIdx;
        } writeReduceWithNotify;
        struct { uint32_t notifyIdx; } notifyRecord;
    } transferInfo;
} HcommBatchTransferDesc;

/* Queues them in order, or none if one is invalid. */
int32_t HcommBatchTransferOnThread(ThreadHandle thread, ChannelHandle channel, const HcommBatchTransferDesc *transfers,
                                   uint32_t count);

#ifdef __cplusplus
}
#endif
#endif
