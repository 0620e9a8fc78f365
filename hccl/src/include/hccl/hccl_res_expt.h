/* Synchronisation between host threads and a kernel's threads, and between ranks that acquire a channel. */
#ifndef AICPU_HCCL_HCCL_RES_EXPT_H
#define AICPU_HCCL_HCCL_RES_EXPT_H

#include "hccl_res.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Returns the handles through which threads of `engine` can record the notifies of these threads. It takes at most 40
 * threads. */
HcclResult HcclThreadExportToCommEngine(HcclComm comm, uint32_t count, const ThreadHandle *threads, CommEngine engine,
                                        ThreadHandle *exported);

/* The next HcclChannelAcquire offers these bytes, at most 2048, to each of its peers. */
HcclResult HcclCommAddExchangeInfo(HcclComm comm, const void *data, uint32_t bytes);
HcclResult HcclCommResetExchangeInfo(HcclComm comm);
/* Waits until `peer` has acquired the last channel to it too, and returns what it offered. That can be read once.
 * `*found` is then `bytes`, or 0 if there is nothing. */
HcclResult HcclCommGetExchangeInfo(HcclComm comm, uint32_t peer, uint32_t bytes, void *data, uint32_t *found);

#ifdef __cplusplus
}
#endif
#endif
