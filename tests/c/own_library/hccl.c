/* A user's own libhccl.so, with a ReduceScatter that has its own kernel. FAULT makes it go wrong. */
#include <hccl/hccl_rank_graph.h>
#include <hccl/hccl_res_expt.h>

#include "../rig.h"
#include "sums.h"

static _Thread_local aclrtFuncHandle kernel;
static _Thread_local struct Context context;

static ChannelHandle connect_to(HcclComm comm, uint32_t peer) {
    CommLink *links;
    uint32_t count = 0;
    HcclChannelDesc wanted;
    ChannelHandle channel;
    for (uint32_t layer = 0; count == 0; layer++) OK(HcclRankGraphGetLinks(comm, layer, context.rank, peer, &links, &count));
    OK(HcclChannelDescInit(&wanted, 1));
    wanted.remoteRank = peer, wanted.channelProtocol = links->linkAttr.linkProtocol, wanted.notifyNum = 2;
    OK(HcclChannelAcquire(comm, COMM_ENGINE_AICPU_TS, &wanted, 1, &channel));
    return channel;
}

static void set_up(HcclComm comm) {
    uint64_t bytes;
    void *on_device;
    OK(HcclGetRankId(comm, &context.rank));
    OK(HcclGetRankSize(comm, &context.ranks));
    OK(HcclThreadAcquire(comm, COMM_ENGINE_AICPU_TS, 1, 1, &context.thread));
    for (uint32_t peer = 0; peer < context.ranks; peer++) {
        void **buffer = (void **)&context.buffers[peer];
        if (peer == context.rank) OK(HcclGetHcclBuffer(comm, buffer, &bytes));
        else OK(HcclChannelGetHcclBuffer(comm, context.channels[peer] = connect_to(comm, peer), buffer, &bytes));
    }
    context.slot = bytes / sizeof(int32_t) / context.ranks;
    OK(HcclEngineCtxCreate(comm, "sums", COMM_ENGINE_AICPU_TS, sizeof context, &on_device));
    OK(HcclEngineCtxCopy(comm, COMM_ENGINE_AICPU_TS, "sums", &context, sizeof context, 0));

    aclrtBinaryLoadOption mode = {ACL_RT_BINARY_LOAD_OPT_CPU_KERNEL_MODE, {.cpuKernelMode = 1}};
    aclrtBinHandle library;
    OK(aclrtBinaryLoadFromFile("libsums.json", &(aclrtBinaryLoadOptions){&mode, 1}, &library));
    OK(aclrtBinaryGetFunction(library, "ScatterSums", &kernel));
}

/* The same operator, under a name that HCCL does not have. */
HcclResult SumsCustom(void *input, void *output, uint64_t count, HcclComm comm, aclrtStream stream) {
    struct Call call = {.input = input, .output = output, .count = count, .fault = atoi(getenv("FAULT"))};
    uint64_t bytes;
    if (!kernel) {
        set_up(comm);
        /* The first call leaves the data that the later ones reuse. */
        if (call.fault == STALE_DATA) call.fault = NONE;
    }
    ThreadHandle host, main;
    aclrtArgsHandle arguments;
    aclrtParamHandle parameter;
    OK(HcclEngineCtxGet(comm, "sums", COMM_ENGINE_AICPU_TS, (void **)&call.context, &bytes));
    OK(HcclThreadAcquireWithStream(comm, COMM_ENGINE_CPU_TS, stream, 1, &host));
    OK(HcclThreadExportToCommEngine(comm, 1, &host, COMM_ENGINE_AICPU_TS, &call.host));
    OK(HcclThreadExportToCommEngine(comm, 1, &context.thread, COMM_ENGINE_CPU_TS, &main));
    OK(HcommThreadNotifyRecordOnThread(host, main, 0));
    OK(aclrtKernelArgsInit(kernel, &arguments));
    OK(aclrtKernelArgsAppend(arguments, &call, sizeof call, &parameter));
    OK(aclrtKernelArgsFinalize(arguments));
    OK(aclrtLaunchKernelWithConfig(kernel, 1, stream, NULL, arguments, NULL));
    return HcommThreadNotifyWaitOnThread(host, 0, 600);
}

HcclResult HcclReduceScatter(void *input, void *output, uint64_t count, HcclDataType type, HcclReduceOp op,
                             HcclComm comm, aclrtStream stream) {
    if (type != HCCL_DATA_TYPE_INT32 || op != HCCL_REDUCE_SUM) return HCCL_E_NOT_SUPPORT;
    return SumsCustom(input, output, count, comm, stream);
}
