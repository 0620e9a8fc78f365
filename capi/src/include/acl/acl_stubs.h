/* Virtual memory, which programs such as hccl_test refer to. These calls return ACL_ERROR_RT_FEATURE_NOT_SUPPORT. */
#ifndef AICPU_ACL_STUBS_H
#define AICPU_ACL_STUBS_H

#include "acl_rt.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef void *aclrtDrvMemHandle;
typedef enum { ACL_MEM_HANDLE_TYPE_NONE } aclrtMemHandleType;
typedef enum { ACL_MEM_ALLOCATION_TYPE_PINNED } aclrtMemAllocationType;
typedef enum { ACL_MEM_LOCATION_TYPE_HOST, ACL_MEM_LOCATION_TYPE_DEVICE } aclrtMemLocationType;
typedef enum { ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM, ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED } aclrtMemGranularityOptions;
typedef struct { uint32_t id; aclrtMemLocationType type; } aclrtMemLocation;
typedef struct {
    aclrtMemHandleType handleType;
    aclrtMemAllocationType allocationType;
    aclrtMemAttr memAttr;
    aclrtMemLocation location;
    uint64_t reserve;
} aclrtPhysicalMemProp;

aclError aclrtReserveMemAddress(void **address, size_t bytes, size_t alignment, void *wanted, uint64_t flags);
aclError aclrtReleaseMemAddress(void *address);
aclError aclrtMallocPhysical(aclrtDrvMemHandle *memory, size_t bytes, const aclrtPhysicalMemProp *kind, uint64_t flags);
aclError aclrtFreePhysical(aclrtDrvMemHandle memory);
aclError aclrtMapMem(void *address, size_t bytes, size_t offset, aclrtDrvMemHandle memory, uint64_t flags);
aclError aclrtUnmapMem(void *address);
aclError aclrtMemGetAllocationGranularity(aclrtPhysicalMemProp *kind, aclrtMemGranularityOptions option, size_t *bytes);

#ifdef __cplusplus
}
#endif
#endif
