/* Channels: a way to one peer's HCCL buffer and registered memory, with notifies at both ends. */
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
    /* From HcclCommMemReg: what the peer may reach of this rank's memory. */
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
/* The same under the tag "HcclBuffer", and then what the peer has put in memHandles. It waits until the peer has
 * acquired the channel as often as this rank. The arrays last until the next call for this channel. */
HcclResult HcclChannelGetRemoteMems(HcclComm comm, ChannelHandle channel, uint32_t *count, CommMem **memories,
                                    char ***tags);

#ifdef __cplusplus
}
#endif
#endif
