#include <hccl/hccl_comm.h>
#include <hccl/hccl_rank_graph.h>
#include <hccl_res_expt.h>
#include <pthread.h>

#include "broadcast.h"

/* One handle serves every device of the process. */
static aclrtBinHandle binary;
static aclError load_status;

static void load(void) {
    char path[4096];
    aclrtBinaryLoadOption mode;
    mode.type = ACL_RT_BINARY_LOAD_OPT_CPU_KERNEL_MODE, mode.value.cpuKernelMode = 0;
    aclrtBinaryLoadOptions options = {&mode, 1};
    sprintf_s(path, sizeof path, "%s/opp/vendors/cust/aicpu/config/aicpu_kernel.json", getenv("ASCEND_HOME_PATH"));
    if (getenv("UPLOAD")) strcpy_s(path, sizeof path, getenv("UPLOAD")), mode.value.cpuKernelMode = 1;
    load_status = aclrtBinaryLoadFromFile(path, &options, &binary);
}

static HcclResult connect_to(HcclComm comm, Call *call, uint32_t peer) {
    uint32_t *layers, layer_count, found = 0;
    HcclChannelDesc wanted[2];
    TRY(HcclChannelDescInit(wanted, 2));
    TRY(HcclRankGraphGetLayers(comm, &layers, &layer_count));
    for (uint32_t i = 0; i < layer_count; i++) {
        CommLink *link;
        uint32_t links;
        TRY(HcclRankGraphGetLinks(comm, layers[i], call->rank, peer, &link, &links));
        if (!links) continue;
        wanted[1].remoteRank = peer, wanted[1].notifyNum = CHANNEL_NOTIFIES;
        wanted[1].channelProtocol = link->linkAttr.linkProtocol;
        wanted[1].localEndpoint = link->srcEndpointDesc, wanted[1].remoteEndpoint = link->dstEndpointDesc;
        if (!found++) wanted[0] = wanted[1];
    }
    ChannelHandle *channels = call->channels[peer];
    TRY(HcclChannelAcquire(comm, COMM_ENGINE_AICPU_TS, wanted, 2, channels));
    /* Each link has a channel of its own. */
    if ((channels[0] != channels[1]) != (found == 2)) return HCCL_E_INTERNAL;
    for (int half = 0; half < 2 && peer == call->root; half++) {
        uint64_t bytes;
        TRY(HcclChannelGetHcclBuffer(comm, channels[half], (void **)&call->roots_staging[half], &bytes));
    }
    return HCCL_SUCCESS;
}

static HcclResult launch(Call *call, aclrtStream stream) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    aclrtFuncHandle function;
    aclrtArgsHandle arguments;
    aclrtParamHandle piece;
    pthread_once(&once, load);
    TRY(load_status);
    TRY(aclrtBinaryGetFunction(binary, "HcclAICPUKernel", &function));
    TRY(aclrtKernelArgsInit(function, &arguments));
    TRY(aclrtKernelArgsAppend(arguments, call, sizeof *call, &piece));
    TRY(aclrtKernelArgsFinalize(arguments));
    TRY(HcommThreadNotifyRecordOnThread(call->host, call->threads[0], 0));
    TRY(aclrtLaunchKernelWithConfig(function, 1, stream, NULL, arguments, NULL));
    return (HcclResult)HcommThreadNotifyWaitOnThread(call->host, 0, 60);
}

EXPORT HcclResult HcclBroadcast(void *buffer, uint64_t count, HcclDataType type, uint32_t root, HcclComm comm, aclrtStream stream) {
    Call call;
    uint64_t staging_bytes;
    TRY(memset_s(&call, sizeof call, 0, sizeof call));
    sprintf_s(call.tag, sizeof call.tag, "broadcast from %u", root);
    if (getenv("FAULT")) TRY(strcpy_s(call.fault, sizeof call.fault, getenv("FAULT")));
    call.buffer = (char *)buffer, call.bytes = 4 * count, call.root = root;
    TRY(HcclGetRankId(comm, &call.rank));
    TRY(HcclGetRankSize(comm, &call.ranks));
    TRY(HcclGetHcclBuffer(comm, (void **)&call.staging, &staging_bytes));
    if (type != HCCL_DATA_TYPE_FP32 || call.bytes > staging_bytes || call.ranks > MAX_RANKS) return HCCL_E_NOT_SUPPORT;

    TRY(HcclThreadAcquireWithStream(comm, COMM_ENGINE_CPU_TS, stream, 1, &call.host));
    TRY(HcclThreadAcquire(comm, COMM_ENGINE_AICPU_TS, 2, 2, call.threads));
    TRY(HcclThreadExportToCommEngine(comm, 1, &call.host, COMM_ENGINE_AICPU_TS, &call.host));
    TRY(HcclThreadExportToCommEngine(comm, 1, call.threads, COMM_ENGINE_CPU_TS, call.threads));
    for (uint32_t peer = 0; peer < call.ranks; peer++)
        if (peer != call.rank && (peer == root || call.rank == root)) TRY(connect_to(comm, &call, peer));
    return launch(&call, stream);
}
