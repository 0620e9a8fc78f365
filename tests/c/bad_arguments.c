/* What is refused, with which code, and that nothing is the worse for it. */
#include "rig.h"

/* Our headers leave out what is not supported. */
HcclResult HcclCommSymWinDeregister(void *window);
HcclResult HcclKfcAllocOpArgs(void **arguments);

static const HcclDataType F32 = HCCL_DATA_TYPE_FP32;
static const HcclReduceOp SUM = HCCL_REDUCE_SUM;

static void creation(void) {
    HcclRootInfo root, junk;
    HcclComm comm, pair[2];
    HcclCommConfig config;
    int32_t twice[] = {1, 1}, absent[] = {0, -1};
    memset(&junk, 'x', sizeof junk);
    EXPECT(HCCL_E_PTR, HcclGetRootInfo(NULL));
    OK(HcclGetRootInfo(&root));
    EXPECT(HCCL_E_RUNTIME, HcclCommInitRootInfo(1, &root, 0, &comm));
    OK(aclrtSetDevice(0));
    EXPECT(HCCL_E_PTR, HcclCommInitRootInfo(1, NULL, 0, &comm));
    EXPECT(HCCL_E_PTR, HcclCommInitRootInfo(1, &root, 0, NULL));
    EXPECT(HCCL_E_PARA, HcclCommInitRootInfo(1, &junk, 0, &comm));
    EXPECT(HCCL_E_PARA, HcclCommInitRootInfo(2, &root, 2, &comm));
    EXPECT(HCCL_E_PTR, HcclCommInitClusterInfo(NULL, 0, &comm));
    EXPECT(HCCL_E_PARA, HcclCommInitClusterInfo("no-such-table.json", 0, &comm));
    EXPECT(HCCL_E_PTR, HcclCommInitAll(2, NULL, pair));
    EXPECT(HCCL_E_PARA, HcclCommInitAll(0, twice, pair));
    EXPECT(HCCL_E_PARA, HcclCommInitAll(2, twice, pair));
    EXPECT(HCCL_E_PARA, HcclCommInitAll(2, absent, pair));

    EXPECT(HCCL_E_PTR, HcclCommInitRootInfoConfig(1, &root, 0, NULL, &comm));
    for (int fault = 0; fault < 6; fault++) {
        HcclCommConfigInit(&config);
        if (fault == 0) memset(&config, 0, sizeof config);
        if (fault == 1) config.hcclBufferSize = 0;
        if (fault == 2) config.hcclDeterministic = 3;
        if (fault == 3) config.hcclOpExpansionMode = 7;
        if (fault == 4) config.hcclExecTimeOut = -2;
        if (fault == 5) memset(config.hcclCommName, 'n', sizeof config.hcclCommName);
        EXPECT(HCCL_E_PARA, HcclCommInitRootInfoConfig(1, &root, 0, &config, &comm));
    }
    HcclCommConfigInit(&config);
    config.hcclOpExpansionMode = 4;
    EXPECT(HCCL_E_NOT_SUPPORT, HcclCommInitRootInfoConfig(1, &root, 0, &config, &comm));
    config.hcclOpExpansionMode = 6;
    config.hcclBufferSize = 1 << 20;
    EXPECT(HCCL_E_OOM, HcclCommInitRootInfoConfig(1, &root, 0, &config, &comm));

    OK(HcclCommInitAll(1, twice, &comm));
    OK(HcclCommDestroy(comm));
    uint32_t rank = 77;
    EXPECT(HCCL_E_PARA, HcclGetRankId(comm, &rank));
    EXPECT(HCCL_E_PARA, HcclGetRankId(&config, &rank));
    EXPECT(77, rank);
    EXPECT(HCCL_E_PARA, HcclCommDestroy(comm));
    EXPECT(HCCL_E_PTR, HcclCommDestroy(NULL));
    EXPECT(HCCL_E_NOT_FOUND, HcclCommGetHandleWithName("nobody", &comm));
    EXPECT(HCCL_E_NOT_SUPPORT, HcclCommSymWinDeregister(NULL));
    EXPECT(HCCL_E_NOT_SUPPORT, HcclKfcAllocOpArgs(NULL));
    OK(strcmp(HcclGetErrorString(HCCL_E_PTR), "a pointer is null"));
    OK(strcmp(HcclGetErrorString((HcclResult)999), "an unknown result"));
}

static void operators(Rank me) {
    const float ones[4] = {1, 1, 1, 1}, twos[4] = {2, 2, 2, 2};
    char *a = upload(ones, sizeof ones), *b = upload(ones, sizeof ones);
    const uint64_t one[2] = {1, 1}, same[2] = {0, 0}, huge[2] = {0, UINT64_MAX};
    HcclComm comm = me.comm;
    aclrtStream stream = me.stream, stale;
    OK(aclrtCreateStream(&stale));
    OK(HcclBarrier(comm, stale));
    OK(aclrtDestroyStream(stale));

    EXPECT(HCCL_E_PTR, HcclAllReduce(NULL, b, 4, F32, SUM, comm, stream));
    EXPECT(HCCL_E_PTR, HcclAllReduce(a, NULL, 4, F32, SUM, comm, stream));
    EXPECT(HCCL_E_PTR, HcclAllReduce(a, b, 4, F32, SUM, NULL, stream));
    EXPECT(HCCL_E_PTR, HcclAllReduce(a, b, 4, F32, SUM, comm, NULL));
    EXPECT(HCCL_E_PTR, HcclAllGatherV(a, 1, b, NULL, one, F32, comm, stream));
    EXPECT(HCCL_E_PTR, HcclAlltoAllVC(a, NULL, F32, b, F32, comm, stream));
    EXPECT(HCCL_E_PTR, HcclBatchSendRecv(NULL, 1, comm, stream));
    EXPECT(HCCL_E_PTR, HcclGetRankSize(comm, NULL));
    EXPECT(HCCL_E_PTR, HcclGetCommName(comm, NULL));

    EXPECT(HCCL_E_NOT_SUPPORT, HcclAllReduce(a, b, 4, (HcclDataType)13, SUM, comm, stream));
    EXPECT(HCCL_E_NOT_SUPPORT, HcclAllReduce(a, b, 4, (HcclDataType)(256 + F32), SUM, comm, stream));
    EXPECT(HCCL_E_NOT_SUPPORT, HcclAllReduce(a, b, 4, HCCL_DATA_TYPE_HIF8, SUM, comm, stream));
    EXPECT(HCCL_E_NOT_SUPPORT, HcclAllReduce(a, b, 4, F32, HCCL_REDUCE_RESERVED, comm, stream));
    EXPECT(HCCL_E_NOT_SUPPORT, HcclBroadcast(a, 1, HCCL_DATA_TYPE_INT128, 0, comm, stream));
    EXPECT(HCCL_E_NOT_SUPPORT, HcclSend(a, 4, F32, me.rank, comm, stream));

    HcclSendRecvItem item = {HCCL_SEND_RECV_RESERVED, a, 1, F32, 0};
    EXPECT(HCCL_E_PARA, HcclAllReduce(a, b, 4, F32, SUM, comm, stale));
    EXPECT(HCCL_E_PARA, HcclAllReduce(a + 1, b, 2, F32, SUM, comm, stream));
    EXPECT(HCCL_E_PARA, HcclAllReduce(a, b, 0x800000000, F32, SUM, comm, stream));
    EXPECT(HCCL_E_PARA, HcclAllGather(a, b, UINT64_MAX, F32, comm, stream));
    EXPECT(HCCL_E_PARA, HcclAllGatherV(a, 1, b, one, same, F32, comm, stream));
    EXPECT(HCCL_E_PARA, HcclAllGatherV(a, 1, b, one, huge, F32, comm, stream));
    EXPECT(HCCL_E_PARA, HcclBroadcast(a, 4, F32, 2, comm, stream));
    EXPECT(HCCL_E_PARA, HcclRecv(a, 4, F32, 2, comm, stream));
    EXPECT(HCCL_E_PARA, HcclAlltoAll(a, 1, F32, a, 1, F32, comm, stream));
    EXPECT(HCCL_E_PARA, HcclAlltoAll(a, 1, F32, b, 2, F32, comm, stream));
    EXPECT(HCCL_E_PARA, HcclAlltoAll(a, 1, F32, b, 1, HCCL_DATA_TYPE_INT32, comm, stream));
    EXPECT(HCCL_E_PARA, HcclBatchSendRecv(&item, 1, comm, stream));

    bool open = false;
    EXPECT(HCCL_E_NOT_SUPPORT, HcclGroupEnd());
    OK(HcclGroupStart());
    OK(HcclGroupStatusGet(&open));
    EXPECT(true, open);
    EXPECT(HCCL_E_PARA, HcclSend(a, 4, F32, 2, comm, stream));
    EXPECT(HCCL_E_NOT_SUPPORT, HcclBarrier(comm, stream));
    EXPECT(HCCL_E_NOT_SUPPORT, HcclBatchSendRecv(&item, 1, comm, stream));
    OK(HcclGroupEnd());

    OK(HcclAllReduce(a, b, 4, F32, SUM, comm, stream));
    EXPECT(true, holds(stream, b, twos, sizeof twos));
}

int main(void) {
    OK(aclInit(NULL));
    creation();
    run_ranks(2, NULL, operators);
    return aclFinalize();
}
