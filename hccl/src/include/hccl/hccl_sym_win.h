/* Symmetric windows and zero-copy ranges, which programs such as hccl_test refer to. None can be registered. */
#ifndef AICPU_HCCL_HCCL_SYM_WIN_H
#define AICPU_HCCL_HCCL_SYM_WIN_H

#include "../acl/acl.h"
#include "hccl_types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef void *HcclCommSymWindow;

/* This always finds the null window. The others return HCCL_E_NOT_SUPPORT. */
HcclResult HcclCommSymWinGet(HcclComm comm, void *address, size_t bytes, HcclCommSymWindow *window, size_t *offset);
HcclResult HcclCommSymWinRegister(HcclComm comm, void *address, uint64_t bytes, HcclCommSymWindow *window, uint32_t flags);
HcclResult HcclCommSymWinDeregister(HcclCommSymWindow window);

HcclResult HcclCommSetMemoryRange(HcclComm comm, void *base, size_t bytes, size_t alignment, uint64_t flags);
HcclResult HcclCommUnsetMemoryRange(HcclComm comm, void *base);
HcclResult HcclCommActivateCommMemory(HcclComm comm, void *address, size_t bytes, size_t offset, aclrtDrvMemHandle memory,
                                      uint64_t flags);
HcclResult HcclCommDeactivateCommMemory(HcclComm comm, void *address);

#ifdef __cplusplus
}
#endif
#endif
