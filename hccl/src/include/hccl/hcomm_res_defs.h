/* The types that the resource calls and the primitives share. */
#ifndef AICPU_HCCL_HCOMM_RES_DEFS_H
#define AICPU_HCCL_HCOMM_RES_DEFS_H

#include <arpa/inet.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Operators count on CANN's headers to include this. */
#if __has_include(<securec.h>)
#include <securec.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The values of HcclResult. */
typedef int32_t HcommResult;
/* A handle is valid as long as its communicator exists. 0 is never a valid handle. */
typedef uint64_t ThreadHandle;
typedef uint64_t ChannelHandle;

/* The engine says who queues a thread's tasks: a kernel for the two AICPU engines, and the host for the two CPU
 * engines. AIV and CCU are not supported. */
typedef enum {
    COMM_ENGINE_RESERVED = -1,
    COMM_ENGINE_CPU,
    COMM_ENGINE_CPU_TS,
    COMM_ENGINE_AICPU,
    COMM_ENGINE_AICPU_TS,
    COMM_ENGINE_AIV,
    COMM_ENGINE_CCU
} CommEngine;

typedef enum {
    COMM_PROTOCOL_RESERVED = -1,
    COMM_PROTOCOL_HCCS,
    COMM_PROTOCOL_ROCE,
    COMM_PROTOCOL_PCIE,
    COMM_PROTOCOL_SIO,
    COMM_PROTOCOL_UB_CTP,
    COMM_PROTOCOL_UBC_TP,
    COMM_PROTOCOL_UB_MEM,
    COMM_PROTOCOL_UBOE,
    COMM_PROTOCOL_HCCS_ONLY,
    COMM_PROTOCOL_UB_RTP,
    COMM_PROTOCOL_UBC_CTP = COMM_PROTOCOL_UB_CTP
} CommProtocol;

typedef enum { THREAD_TYPE_INVALID = -1, THREAD_TYPE_TS } ThreadType;

typedef enum {
    COMM_ADDR_TYPE_RESERVED = -1,
    COMM_ADDR_TYPE_IP_V4,
    COMM_ADDR_TYPE_IP_V6,
    COMM_ADDR_TYPE_ID,
    COMM_ADDR_TYPE_EID
} CommAddrType;

typedef enum { ENDPOINT_LOC_TYPE_RESERVED = -1, ENDPOINT_LOC_TYPE_DEVICE, ENDPOINT_LOC_TYPE_HOST } EndpointLocType;

typedef enum { COMM_MEM_TYPE_INVALID = -1, COMM_MEM_TYPE_DEVICE, COMM_MEM_TYPE_HOST } CommMemType;

typedef struct {
    CommMemType type;
    void *addr;
    uint64_t size;
} CommMem;

/* The first field of each struct that later versions may extend. The struct's Init function fills it. */
typedef struct {
    uint32_t version, magicWord, size, reserved;
} CommAbiHeader;

typedef struct {
    CommAbiHeader header;
    uint16_t notifyNumPerThread;
    uint8_t reserved[14];
} ThreadConfig;

typedef struct {
    CommAddrType type;
    union {
        uint8_t raws[36];
        struct in_addr addr;
        struct in6_addr addr6;
        uint32_t id;
        uint8_t eid[16];
    };
} CommAddr;

typedef struct {
    EndpointLocType locType;
    union {
        uint8_t raws[60];
        struct { uint32_t devPhyId, superDevId, serverIdx, superPodIdx; } device;
        struct { uint32_t id; } host;
    };
} EndpointLoc;

typedef struct {
    CommProtocol protocol;
    CommAddr commAddr;
    EndpointLoc loc;
    uint8_t raws[52];
} EndpointDesc;

static inline HcommResult ThreadConfigInit(ThreadConfig *configs, uint32_t count) {
    const ThreadConfig blank = {{1, 0x0f0f0f2f, sizeof(ThreadConfig), 0}, 0, {0}};
    if (!configs) return 2;
    while (count--) configs[count] = blank;
    return 0;
}

/* Marks every enum in the endpoints as unset, by setting it to -1. */
static inline HcommResult EndpointDescInit(EndpointDesc *endpoints, uint32_t count) {
    if (!endpoints) return 2;
    memset(endpoints, 0xFF, count * sizeof *endpoints);
    return 0;
}

#ifdef __cplusplus
}
#endif
#endif
