/* Channels. A channel gives access to one peer's HCCL buffer and registered memory, and has notifies at both ends. */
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
    /* These are ignored, because two ranks have only one link. */
    EndpointDesc localEndpoint, remoteEndpoint;
    /* The number of notifies, at most 64. A channel has at least 4, and keeps the most that it was asked for. */
    uint32_t notifyNum;
    /* Handles from HcclCommMemReg. The peer may access these parts of this rank's memory. */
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

/* There is one channel to each peer for the CPU engines, and one on each link for the AICPU engines. localEndpoint
 * chooses the link, and without it the lowest layer's is taken. Acquiring a channel again returns the same handle. */
HcclResult HcclChannelAcquire(HcclComm comm, CommEngine engine, const HcclChannelDesc *descs, uint32_t count,
                              ChannelHandle *channels);
/* Returns the peer's HCCL buffer, at the address that this rank's tasks must use. */
HcclResult HcclChannelGetHcclBuffer(HcclComm comm, ChannelHandle channel, void **buffer, uint64_t *bytes);
/* Returns the peer's HCCL buffer under the tag "HcclBuffer", followed by the memory that the peer listed in
 * memHandles. It blocks until the peer has acquired the channel as many times as this rank. The arrays are valid
 * until the next call for this channel. */
HcclResult HcclChannelGetRemoteMems(HcclComm comm, ChannelHandle channel, uint32_t *count, CommMem **memories,
                                    char ***tags);

#ifdef __cplusplus
}
#endif
#endif
