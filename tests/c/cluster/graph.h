/* What the rank graph must say of servers with three and two devices. */
#include <hccl/hccl_rank_graph.h>

aclError aclrtGetPhyDevIdByUserDevId(int32_t device, int32_t *physical);

static uint32_t server_of(uint32_t rank) { return rank >= 3; }
static uint32_t device_of(uint32_t rank) { return rank % 3; }

#define EXPECT_LIST(call, ...) do { \
    const uint32_t wanted[] = {__VA_ARGS__}; \
    uint32_t *list, count; \
    OK(call); \
    EXPECT(sizeof wanted / sizeof *wanted, count); \
    OK(memcmp(list, wanted, sizeof wanted)); \
} while (0)

struct Chip {
    const char *name;
    CommTopo server, mesh;
    CommProtocol protocols[2];
    /* The default bandwidth of the network over that of the mesh. */
    uint32_t ports;
};

static const struct Chip CHIPS[] = {
    {"a2", COMM_TOPO_1DMESH, COMM_TOPO_1DMESH, {COMM_PROTOCOL_HCCS, COMM_PROTOCOL_ROCE}, 1},
    {"a3", COMM_TOPO_910_93, COMM_TOPO_910_93, {COMM_PROTOCOL_HCCS, COMM_PROTOCOL_HCCS}, 11},
    {"a5", COMM_TOPO_CUSTOM, COMM_TOPO_1DMESH, {COMM_PROTOCOL_UB_CTP, COMM_PROTOCOL_UB_CTP}, 3},
};

static void check_groups(Rank me, const struct Chip *chip) {
    EXPECT_LIST(HcclRankGraphGetLayers(me.comm, &list, &count), 0, 1);
    EXPECT_LIST(HcclRankGraphGetInstSizeListByLayer(me.comm, 0, &list, &count), 3, 2);
    EXPECT_LIST(HcclRankGraphGetInstSizeListByLayer(me.comm, 1, &list, &count), 5);
    EXPECT_LIST(HcclRankGraphGetRanksByLayer(me.comm, 1, &list, &count), 0, 1, 2, 3, 4);
    EXPECT_LIST(HcclRankGraphGetRanksByTopoInst(me.comm, 1, 0, &list, &count), 0, 1, 2, 3, 4);
    if (server_of(me.rank)) EXPECT_LIST(HcclRankGraphGetRanksByLayer(me.comm, 0, &list, &count), 3, 4);
    else EXPECT_LIST(HcclRankGraphGetRanksByTopoInst(me.comm, 0, 0, &list, &count), 0, 1, 2);

    CommTopo shape;
    uint32_t size, *none;
    for (uint32_t layer = 0; layer < 2; layer++) {
        EXPECT_LIST(HcclRankGraphGetTopoInstsByLayer(me.comm, layer, &list, &count), 0);
        OK(HcclRankGraphGetRankSizeByLayer(me.comm, layer, &size));
        EXPECT(layer ? 5 : 3 - server_of(me.rank), size);
        OK(HcclRankGraphGetTopoTypeByLayer(me.comm, layer, &shape));
        EXPECT(layer ? COMM_TOPO_CLOS : chip->server, shape);
        OK(HcclRankGraphGetTopoType(me.comm, layer, 0, &shape));
        EXPECT(layer ? COMM_TOPO_CLOS : chip->mesh, shape);
    }
    HcclHeterogMode mode;
    OK(HcclGetHeterogMode(me.comm, &mode));
    EXPECT(HCCL_HETEROG_MODE_HOMOGENEOUS, mode);
    EXPECT(HCCL_E_PARA, HcclRankGraphGetRanksByLayer(me.comm, 2, &none, &size));
    EXPECT(HCCL_E_PARA, HcclRankGraphGetTopoType(me.comm, 0, 1, &shape));
    EXPECT(HCCL_E_PTR, HcclRankGraphGetLayers(me.comm, NULL, &size));
}

static void check_end(Rank me, const struct Chip *chip, uint32_t layer, uint32_t rank, const EndpointDesc *end) {
    uint32_t ports;
    int32_t physical;
    OK(aclrtGetPhyDevIdByUserDevId(0, &physical));
    EXPECT(chip->protocols[layer], end->protocol);
    EXPECT(ENDPOINT_LOC_TYPE_DEVICE, end->loc.locType);
    EXPECT(physical + device_of(rank), end->loc.device.devPhyId);
    EXPECT(server_of(rank), end->loc.device.serverIdx);
    OK(HcclRankGraphGetEndpointInfo(me.comm, rank, end, ENDPOINT_ATTR_BW_COEFF, sizeof ports, &ports));
    EXPECT(layer ? chip->ports : 1, ports);
}

static void check_links(Rank me, const struct Chip *chip) {
    CommLink *links;
    uint32_t count, value;
    for (uint32_t layer = 0; layer < 2; layer++) {
        EndpointDesc own;
        OK(HcclRankGraphGetEndpointNum(me.comm, layer, 0, &count));
        EXPECT(1, count);
        OK(HcclRankGraphGetEndpointDesc(me.comm, layer, 0, &count, &own));
        EXPECT(HCCL_E_PARA, HcclRankGraphGetEndpointDesc(me.comm, layer, 0, &(uint32_t){0}, &own));
        EXPECT(HCCL_E_PARA, HcclRankGraphGetEndpointInfo(me.comm, me.rank, &own, ENDPOINT_ATTR_DIE_ID, 2, &value));
        EXPECT(HCCL_E_NOT_FOUND, HcclRankGraphGetEndpointInfo(me.comm, (me.rank + 1) % 5, &own, ENDPOINT_ATTR_DIE_ID, 4, &value));
        for (uint32_t pair = 0; pair < 25; pair++) {
            const uint32_t from = pair / 5, to = pair % 5;
            if (from == to) continue;
            OK(HcclRankGraphGetLinks(me.comm, layer, from, to, &links, &count));
            /* The switches of an A3 or an A5 also join the devices of one server. */
            const bool switched = chip->protocols[1] != COMM_PROTOCOL_ROCE;
            EXPECT(server_of(from) != server_of(to) ? layer == 1 : layer == 0 || switched, count);
            if (!count) continue;
            EXPECT(chip->protocols[layer], links->linkAttr.linkProtocol);
            check_end(me, chip, layer, from, &links->srcEndpointDesc);
            check_end(me, chip, layer, to, &links->dstEndpointDesc);
            EXPECT(from == me.rank, !memcmp(&own, &links->srcEndpointDesc, sizeof own));
        }
    }
}
