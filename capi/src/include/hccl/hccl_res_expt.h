/* Handing over between the host and a kernel. */
#ifndef AICPU_HCCL_HCCL_RES_EXPT_H
#define AICPU_HCCL_HCCL_RES_EXPT_H

#include "hccl_res.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Gives the handles through which threads of the engine can record these threads' notifies. At most 40. */
HcclResult HcclThreadExportToCommEngine(HcclComm comm, uint32_t count, const ThreadHandle *threads, CommEngine engine,
                                        ThreadHandle *exported);

#ifdef __cplusplus
}
#endif
#endif
