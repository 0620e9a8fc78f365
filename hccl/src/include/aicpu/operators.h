/* The operators that aicpu's libhccl.so has beside HCCL's. Every rank makes each call at the same place among its
 * collectives. A device pointer may be null if its buffer is empty. */
#ifndef AICPU_OPERATORS_H
#define AICPU_OPERATORS_H

#include <stdint.h>

#include "hccl/hccl.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Sends each of tokenCount rows of `hidden` elements to the ranks of its topK experts, whose ids are in `routing`.
 * An id of -1 sends nothing. `rows` has room for maxRows, and gets the rows of this rank's experts in the order of
 * expert, source rank, token and place in the routing. `counts` gets the number of rows of each of those experts.
 * All four pointers are device memory. */
HcclResult AicpuDispatch(const void *tokens, const int32_t *routing, uint64_t tokenCount, void *rows, uint64_t maxRows,
                         int32_t *counts, uint64_t hidden, HcclDataType dataType, uint32_t experts, uint32_t topK,
                         HcclComm comm, aclrtStream stream);

/* The reverse of AicpuDispatch with the same routing. `output` gets topK rows for each token, and zeros for a -1. */
HcclResult AicpuCombine(const void *rows, uint64_t maxRows, const int32_t *routing, uint64_t tokenCount, void *output,
                        uint64_t hidden, HcclDataType dataType, uint32_t experts, uint32_t topK, HcclComm comm,
                        aclrtStream stream);

/* Gives the device address of the context that an Ascend C kernel passes to Hccl::Init. The first call creates it, and
 * it lasts as long as the communicator. Unless windowBytes is 0 or the chip is an A5, every rank gets an input and an
 * output window of that size and an extra one of 1 MiB, all zeros, and that first call waits for all ranks. */
HcclResult AicpuMc2GetContext(uint64_t windowBytes, void **context, HcclComm comm, aclrtStream stream);

/* A range of device memory. */
typedef struct {
    const void *address;
    uint64_t bytes;
} AicpuBuffer;

/* Launches the MC2 server of 1 to 3 groups, and calls queueKernel(stream, argument), which must queue the compute
 * kernel on that stream and return 0. The stream's later work waits for both.
 *
 * `tiling` is host memory that starts with the init block, or has 0 bytes. Messages may name only the memory in
 * `buffers` and the groups' windows. A kernel that calls SetCcTiling, and not SetCcTilingV2, names the device's copy of
 * the tiling too. */
HcclResult AicpuMc2Launch(const HcclComm *groups, uint32_t groupCount, const void *tiling, uint64_t tilingBytes,
                          const AicpuBuffer *buffers, uint32_t bufferCount, int (*queueKernel)(aclrtStream, void *),
                          void *argument, aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif
