/* Channels: a way to one peer's HCCL buffer, with notifies at both ends. */
#ifndef AICPU_HCCL_HCCL_CHANNEL_H
#define AICPU_HCCL_HCCL_CHANNEL_H

#include "hccl_types.h"
#include "hcomm_res_defs.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef void *HcclMemHandle;

typedef struct {
    CommAbiHeader header;
    uint32_t remoteRank;
    CommProtocol channelProtocol;
    /* Not used: two ranks have one link. */
    EndpointDesc localEndpoint, remoteEndpoint;
    /* At most 4. */
    uint32_t notifyNum;
    /* There must be none. */
    HcclMemHandle *memHandles;
    uint32_t memHandleNum;
    uint8_t raws[128];
} HcclChannelDesc;

/* Call this first, and then set remoteRank, channelProtocol and notifyNum. */
static inline HcclResult HcclChannelDescInit(HcclChannelDesc *descs, uint32_t count) {
    const CommAbiHeader header = {1, 0x0f0f0f0f, sizeof(HcclChannelDesc), 0};
    if (!descs) return HCCL_E_PTR;
    memset(descs, 0xFF, count * sizeof *descs);
    while (count--) {
        descs[count].header = header;
        descs[count].notifyNum = descs[count].memHandleNum = 0;
        descs[count].memHandles = NULL;
    }
    return HCCL_SUCCESS;
}

/* A peer has one channel for the CPU engines and one for the AICPU engines; asking again gives the same. */
HcclResult HcclChannelAcquire(HcclComm comm, CommEngine engine, const HcclChannelDesc *descs, uint32_t count,
                              ChannelHandle *channels);
/* The peer's HCCL buffer, at the address that this rank's tasks use. */
HcclResult HcclChannelGetHcclBuffer(HcclComm comm, ChannelHandle channel, void **buffer, uint64_t *bytes);

#ifdef __cplusplus
}
#endif
#endif
