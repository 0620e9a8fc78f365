/* The topology of a communicator. Layer 0 is the mesh inside a server, and layer 1 is the switched network between
 * servers. The communicator owns the lists and links that these calls return. */
#ifndef AICPU_HCCL_HCCL_RANK_GRAPH_H
#define AICPU_HCCL_HCCL_RANK_GRAPH_H

#include "hccl_res.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    COMM_TOPO_RESERVED = -1,
    COMM_TOPO_CLOS,
    COMM_TOPO_1DMESH,
    COMM_TOPO_910_93,
    COMM_TOPO_310P,
    COMM_TOPO_A2AXSERVER,
    COMM_TOPO_CUSTOM
} CommTopo;

typedef enum {
    ENDPOINT_ATTR_INVALID = -1,
    ENDPOINT_ATTR_BW_COEFF,
    ENDPOINT_ATTR_DIE_ID,
    ENDPOINT_ATTR_LOCATION
} EndpointAttr;
typedef uint32_t EndpointAttrBwCoeff, EndpointAttrDieId, EndpointAttrLocation;

typedef enum {
    HCCL_HETEROG_MODE_INVALID = -1,
    HCCL_HETEROG_MODE_HOMOGENEOUS,
    HCCL_HETEROG_MODE_MIX_A2_A3
} HcclHeterogMode;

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

HcclResult HcclRankGraphGetLayers(HcclComm comm, uint32_t **layers, uint32_t *count);
/* Returns this rank's group in the layer: the ranks of its server in layer 0, and all ranks in layer 1. */
HcclResult HcclRankGraphGetRanksByLayer(HcclComm comm, uint32_t layer, uint32_t **ranks, uint32_t *count);
HcclResult HcclRankGraphGetRankSizeByLayer(HcclComm comm, uint32_t layer, uint32_t *count);
/* Returns the size of every group in the layer. */
HcclResult HcclRankGraphGetInstSizeListByLayer(HcclComm comm, uint32_t layer, uint32_t **sizes, uint32_t *count);
HcclResult HcclRankGraphGetTopoTypeByLayer(HcclComm comm, uint32_t layer, CommTopo *type);
/* Two ranks have one link. It is in layer 0 if they share a server, and otherwise in layer 1. For the other layer,
 * count is 0. */
HcclResult HcclRankGraphGetLinks(HcclComm comm, uint32_t layer, uint32_t source, uint32_t destination, CommLink **links,
                                 uint32_t *count);

/* A layer has one instance, number 0, which is this rank's group. */
HcclResult HcclRankGraphGetTopoInstsByLayer(HcclComm comm, uint32_t layer, uint32_t **instances, uint32_t *count);
HcclResult HcclRankGraphGetTopoType(HcclComm comm, uint32_t layer, uint32_t instance, CommTopo *type);
HcclResult HcclRankGraphGetRanksByTopoInst(HcclComm comm, uint32_t layer, uint32_t instance, uint32_t **ranks,
                                           uint32_t *count);

/* These return this rank's endpoints in the layer. Before calling HcclRankGraphGetEndpointDesc, set count to the
 * capacity of `endpoints`. */
HcclResult HcclRankGraphGetEndpointNum(HcclComm comm, uint32_t layer, uint32_t instance, uint32_t *count);
HcclResult HcclRankGraphGetEndpointDesc(HcclComm comm, uint32_t layer, uint32_t instance, uint32_t *count,
                                        EndpointDesc *endpoints);
/* Every attribute is a uint32_t. */
HcclResult HcclRankGraphGetEndpointInfo(HcclComm comm, uint32_t rank, const EndpointDesc *endpoint,
                                        EndpointAttr attribute, uint32_t bytes, void *value);

HcclResult HcclGetHeterogMode(HcclComm comm, HcclHeterogMode *mode);

#ifdef __cplusplus
}
#endif
#endif
