/* Rank 0 copies 8192 bytes to the last 16 of a window. The arguments are the side that queues the
 * copy (host or kernel) and the window (own, peer or registered). */
#include "../rig.h"

#include <hccl/hccl_rank_graph.h>
#include <hccl/hccl_res_expt.h>

#include "copy.h"

enum { BYTES = 8192, REGISTERED_BYTES = 4096 };

static ChannelHandle connect_to(HcclComm comm, CommEngine engine, uint32_t peer) {
    static const char zeros[REGISTERED_BYTES];
    HcclMemHandle memory;
    HcclChannelDesc wanted;
    ChannelHandle channel;
    OK(aclrtSetDevice(!peer));
    OK(HcclCommMemReg(comm, "small", &(CommMem){COMM_MEM_TYPE_DEVICE, upload(zeros, sizeof zeros), sizeof zeros}, &memory));
    OK(HcclChannelDescInit(&wanted, 1));
    wanted.remoteRank = peer, wanted.channelProtocol = COMM_PROTOCOL_HCCS;
    wanted.memHandles = &memory, wanted.memHandleNum = 1;
    OK(HcclChannelAcquire(comm, engine, &wanted, 1, &channel));
    return channel;
}

static void launch(HcclComm comm, aclrtStream stream, struct Copy call) {
    ThreadHandle host = call.thread, main;
    aclrtBinaryLoadOption mode = {ACL_RT_BINARY_LOAD_OPT_CPU_KERNEL_MODE, {.cpuKernelMode = 0}};
    aclrtBinHandle library;
    aclrtFuncHandle kernel;
    aclrtArgsHandle arguments;
    aclrtParamHandle parameter;
    OK(aclrtBinaryLoadFromFile("cann/opp/vendors/cust/aicpu/config/liboverrun.json", &(aclrtBinaryLoadOptions){&mode, 1}, &library));
    OK(aclrtBinaryGetFunction(library, "Copy", &kernel));
    OK(HcclThreadAcquire(comm, COMM_ENGINE_AICPU_TS, 1, 1, &call.thread));
    OK(HcclThreadExportToCommEngine(comm, 1, &host, COMM_ENGINE_AICPU_TS, &call.host));
    OK(HcclThreadExportToCommEngine(comm, 1, &call.thread, COMM_ENGINE_CPU_TS, &main));
    OK(HcommThreadNotifyRecordOnThread(host, main, 0));
    OK(aclrtKernelArgsInit(kernel, &arguments));
    OK(aclrtKernelArgsAppend(arguments, &call, sizeof call, &parameter));
    OK(aclrtKernelArgsFinalize(arguments));
    OK(aclrtLaunchKernelWithConfig(kernel, 1, stream, NULL, arguments, NULL));
    OK(HcommThreadNotifyWaitOnThread(host, 0, 60));
}

int main(int count, char **arguments) {
    static const char zeros[BYTES];
    EXPECT(3, count);
    const bool on_host = !strcmp(arguments[1], "host");
    const CommEngine engine = on_host ? COMM_ENGINE_CPU_TS : COMM_ENGINE_AICPU_TS;
    HcclComm comms[2];
    aclrtStream stream;
    OK(HcclCommInitAll(2, (int32_t[]){0, 1}, comms));
    connect_to(comms[1], engine, 0);
    struct Copy call = {.channel = connect_to(comms[0], engine, 1), .bytes = BYTES};
    call.from = upload(zeros, BYTES);
    OK(aclrtCreateStream(&stream));
    OK(HcclThreadAcquireWithStream(comms[0], COMM_ENGINE_CPU_TS, stream, 1, &call.thread));

    CommMem *windows, window;
    char **tags;
    uint32_t number;
    OK(HcclChannelGetRemoteMems(comms[0], call.channel, &number, &windows, &tags));
    window = windows[!strcmp(arguments[2], "registered")];
    if (!strcmp(arguments[2], "own")) OK(HcclGetHcclBuffer(comms[0], &window.addr, &window.size)), call.channel = 0;
    call.to = (char *)window.addr + window.size - 16;

    if (on_host) return copy(&call) != HCCL_E_PARA;
    launch(comms[0], stream, call);
    return aclrtSynchronizeStream(stream) == 0;
}
