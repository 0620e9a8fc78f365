/* HCCL's operators. Link with -lhccl.
 * Each only queues work. Buffers are device memory; counts and offsets are in elements, and a list
 * of them is a uint64_t for each rank, in host memory. */
#ifndef AICPU_HCCL_H
#define AICPU_HCCL_H

#include "hccl_comm.h"

#ifdef __cplusplus
extern "C" {
#endif

HcclResult HcclAllReduce(void *input, void *output, uint64_t count, HcclDataType type, HcclReduceOp op,
                         HcclComm comm, aclrtStream stream);
HcclResult HcclReduce(void *input, void *output, uint64_t count, HcclDataType type, HcclReduceOp op,
                      uint32_t root, HcclComm comm, aclrtStream stream);
HcclResult HcclBroadcast(void *data, uint64_t count, HcclDataType type, uint32_t root,
                         HcclComm comm, aclrtStream stream);

/* One buffer has a block for each rank, and `count` is the size of the other. */
HcclResult HcclReduceScatter(void *input, void *output, uint64_t count, HcclDataType type, HcclReduceOp op,
                             HcclComm comm, aclrtStream stream);
HcclResult HcclReduceScatterV(void *input, const void *counts, const void *offsets, void *output, uint64_t count,
                              HcclDataType type, HcclReduceOp op, HcclComm comm, aclrtStream stream);
HcclResult HcclScatter(void *input, void *output, uint64_t count, HcclDataType type, uint32_t root,
                       HcclComm comm, aclrtStream stream);
HcclResult HcclAllGather(void *input, void *output, uint64_t count, HcclDataType type,
                         HcclComm comm, aclrtStream stream);
HcclResult HcclAllGatherV(void *input, uint64_t count, void *output, const void *counts, const void *offsets,
                          HcclDataType type, HcclComm comm, aclrtStream stream);

/* Counts are for each peer. The output is written, though it is const, and the two types must be equal. */
HcclResult HcclAlltoAll(const void *input, uint64_t input_count, HcclDataType input_type,
                        const void *output, uint64_t output_count, HcclDataType output_type,
                        HcclComm comm, aclrtStream stream);
HcclResult HcclAlltoAllV(const void *input, const void *input_counts, const void *input_offsets,
                         HcclDataType input_type,
                         const void *output, const void *output_counts, const void *output_offsets,
                         HcclDataType output_type, HcclComm comm, aclrtStream stream);
/* Rank i sends counts[i * ranks + j] to rank j, and the blocks are packed. */
HcclResult HcclAlltoAllVC(const void *input, const void *counts, HcclDataType input_type,
                          const void *output, HcclDataType output_type, HcclComm comm, aclrtStream stream);

HcclResult HcclSend(void *data, uint64_t count, HcclDataType type, uint32_t peer, HcclComm comm, aclrtStream stream);
HcclResult HcclRecv(void *data, uint64_t count, HcclDataType type, uint32_t peer, HcclComm comm, aclrtStream stream);
HcclResult HcclBatchSendRecv(HcclSendRecvItem *items, uint32_t count, HcclComm comm, aclrtStream stream);

#ifdef __cplusplus
}
#endif
#endif
