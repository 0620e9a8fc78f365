/* The primitives, which queue tasks on threads. A kernel links them from libccl_kernel, and the host from libhcomm.
 * Each returns an HcclResult. Timeouts are in seconds, and 0 means no limit. */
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

/* These copy or reduce within this device. A reduce computes to[i] = op(to[i], from[i]). It supports the sum, maximum
 * and minimum of INT8, INT16, INT32, FP16, BFP16 and FP32. */
int32_t HcommLocalCopyOnThread(ThreadHandle thread, void *to, const void *from, uint64_t bytes);
int32_t HcommLocalReduceOnThread(ThreadHandle thread, void *to, const void *from, uint64_t count, HcommDataType type,
                                 HcommReduceOp op);

/* A write's destination and a read's source must lie in the peer's HCCL buffer or registered memory. */
int32_t HcommWriteOnThread(ThreadHandle thread, ChannelHandle channel, void *to, const void *from, uint64_t bytes);
int32_t HcommReadOnThread(ThreadHandle thread, ChannelHandle channel, void *to, const void *from, uint64_t bytes);
int32_t HcommWriteReduceOnThread(ThreadHandle thread, ChannelHandle channel, void *to, const void *from, uint64_t count,
                                 HcommDataType type, HcommReduceOp op);
int32_t HcommReadReduceOnThread(ThreadHandle thread, ChannelHandle channel, void *to, const void *from, uint64_t count,
                                HcommDataType type, HcommReduceOp op);
/* Makes the thread's earlier transfers on the channel finish before its later ones start. */
int32_t HcommChannelFenceOnThread(ThreadHandle thread, ChannelHandle channel);
/* Stalls the thread until its earlier writes on the channel are in the peer's memory. It is for kernels, and needs UB. */
int32_t HcommChannelDrainOnThread(ThreadHandle thread, ChannelHandle channel);

/* A record sets a notify of the target thread or of the peer. A wait stalls the thread until a notify on its own side
 * is set, and then clears that notify. */
int32_t HcommThreadNotifyRecordOnThread(ThreadHandle thread, ThreadHandle target, uint32_t notify);
int32_t HcommThreadNotifyWaitOnThread(ThreadHandle thread, uint32_t notify, uint32_t timeout);
int32_t HcommChannelNotifyRecordOnThread(ThreadHandle thread, ChannelHandle channel, uint32_t notify);
int32_t HcommChannelNotifyWaitOnThread(ThreadHandle thread, ChannelHandle channel, uint32_t notify, uint32_t timeout);
int32_t HcommSetNotifyWaitTimeOut(float timeout);
int32_t HcommThreadNotifyWaitOnThreadWithDefaultTimeout(ThreadHandle thread, uint32_t notify);

/* Between these two calls, a kernel's tasks are collected and submitted together. Batches cannot be nested. */
int32_t HcommBatchModeStart(const char *tag);
int32_t HcommBatchModeEnd(const char *tag);

/* Only kernels can call the functions below. */

/* These lock and unlock the communicator called `name`, so that no other kernel uses it in between. */
int32_t HcommAcquireComm(const char *name);
int32_t HcommReleaseComm(const char *name);
/* Sets how long to wait for room in a full queue. Call it before a batch's first task. */
int32_t HcommThreadResAcquireTimeOut(float timeout);
int32_t HcommChannelNotifyWaitOnThreadWithDefaultTimeout(ThreadHandle thread, ChannelHandle channel, uint32_t notify);
/* Blocks the kernel until the thread's tasks have run. For this call, a timeout of 0 means 1 s. */
int32_t HcommThreadJoin(ThreadHandle thread, uint32_t timeout);

/* These queue a write, and then a record of the peer's notify. */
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

/* Queues the transfers in order. If any is invalid, none is queued. */
int32_t HcommBatchTransferOnThread(ThreadHandle thread, ChannelHandle channel, const HcommBatchTransferDesc *transfers,
                                   uint32_t count);

#ifdef __cplusplus
}
#endif
#endif
