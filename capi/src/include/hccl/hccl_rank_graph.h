/* What joins the ranks. */
#ifndef AICPU_HCCL_HCCL_RANK_GRAPH_H
#define AICPU_HCCL_HCCL_RANK_GRAPH_H

#include "hccl_res.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    CommAbiHeader header;
    EndpointDesc srcEndpointDesc, dstEndpointDesc;
    union {
        uint8_t raws[128];
        __extension__ struct {
            CommProtocol linkProtocol;
            uint8_t hop;
        };
    } linkAttr;
} CommLink;

/* Layer 0 is the inside of a server. The communicator keeps the links. */
HcclResult HcclRankGraphGetLinks(HcclComm comm, uint32_t layer, uint32_t source, uint32_t destination, CommLink **links,
                                 uint32_t *count);

#ifdef __cplusplus
}
#endif
#endif
