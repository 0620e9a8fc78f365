/* HCCL's operators. Link with -lhccl. Each call queues work on the stream, and returns before that work has run.
 * Buffers are in device memory. Counts and offsets are in elements. A list of counts or offsets is in host memory,
 * and has one uint64_t for each rank. */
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

/* In these calls, one buffer has a block for each rank. `count` is the length of the other buffer. */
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

/* Each count is the number of elements for one peer. The output is written even though it is declared const. The two
 * types must be equal. */
HcclResult HcclAlltoAll(const void *input, uint64_t input_count, HcclDataType input_type,
                        const void *output, uint64_t output_count, HcclDataType output_type,
                        HcclComm comm, aclrtStream stream);
HcclResult HcclAlltoAllV(const void *input, const void *input_counts, const void *input_offsets,
                         HcclDataType input_type,
                         const void *output, const void *output_counts, const void *output_offsets,
                         HcclDataType output_type, HcclComm comm, aclrtStream stream);
/* Rank i sends counts[i * ranks + j] elements to rank j. There are no gaps between the blocks. */
HcclResult HcclAlltoAllVC(const void *input, const void *counts, HcclDataType input_type,
                          const void *output, HcclDataType output_type, HcclComm comm, aclrtStream stream);

HcclResult HcclSend(void *data, uint64_t count, HcclDataType type, uint32_t peer, HcclComm comm, aclrtStream stream);
HcclResult HcclRecv(void *data, uint64_t count, HcclDataType type, uint32_t peer, HcclComm comm, aclrtStream stream);
HcclResult HcclBatchSendRecv(HcclSendRecvItem *items, uint32_t count, HcclComm comm, aclrtStream stream);

#ifdef __cplusplus
}
#endif
#endif
