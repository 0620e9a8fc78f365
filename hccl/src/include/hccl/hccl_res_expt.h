/* Synchronisation between host threads and a kernel's threads. */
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

#ifdef __cplusplus
}
#endif
#endif
