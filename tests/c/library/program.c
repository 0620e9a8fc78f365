/* The calls that an operator library finds with dlsym, and then counts on. Two ranks make each of them. */
#include <acl/acl_prof.h>
#include <hccl/hccl_diag.h>
#include <hccl/hccl_res_expt.h>

#include "../rig.h"
#include "message.h"

HcclResult HcclAllReduceInner(void *, void *, uint64_t, HcclDataType, HcclReduceOp, HcclComm, aclrtStream);

static ChannelHandle acquire(Rank me, CommEngine engine, uint32_t notifies) {
    HcclChannelDesc wanted;
    ChannelHandle channel;
    OK(HcclChannelDescInit(&wanted, 1));
    wanted.remoteRank = !me.rank, wanted.channelProtocol = COMM_PROTOCOL_HCCS, wanted.notifyNum = notifies;
    OK(HcclChannelAcquire(me.comm, engine, &wanted, 1, &channel));
    return channel;
}

static void settings(Rank me) {
    int32_t version;
    aclmdlRICaptureStatus capture = ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE;
    char text[1600] = "?";
    HcclOpExpansionMode mode = HCCL_OP_EXPANSION_MODE_INVALID;
    OK(aclsysGetVersionNum("hcomm", &version));
    EXPECT(9 * 10000000 + 2 * 100000, version);
    OK(aclmdlRICaptureGetInfo(me.stream, &capture, NULL));
    EXPECT(0, capture);
    OK(HcclConfigGetInfo(me.comm, HCCL_CONFIG_TYPE_OP_EXPANSION_MODE, sizeof mode, &mode));
    EXPECT(HCCL_OP_EXPANSION_MODE_AI_CPU, mode);
    OK(HcclConfigGetInfo(me.comm, HCCL_CONFIG_TYPE_HCCL_ALGO, sizeof text, text));
    EXPECT(0, text[0]);
    EXPECT(HCCL_E_PARA, HcclConfigGetInfo(me.comm, HCCL_CONFIG_TYPE_HCCL_ALGO, 1599, text));
}

static void exchange(Rank me) {
    uint32_t own, theirs, found;
    /* One rank may be a whole acquisition ahead, and each must still get the bytes of the matching one. */
    for (uint32_t round = 1; round <= 20; round++) {
        own = 100 * round + me.rank;
        OK(HcclCommAddExchangeInfo(me.comm, &own, sizeof own));
        acquire(me, COMM_ENGINE_AICPU_TS, 2);
        if (round == 1) EXPECT(HCCL_E_PARA, HcclCommGetExchangeInfo(me.comm, !me.rank, 2, &theirs, &found));
        OK(HcclCommGetExchangeInfo(me.comm, !me.rank, sizeof theirs, &theirs, &found));
        EXPECT(sizeof theirs, found);
        EXPECT(100 * round + !me.rank, theirs);
    }
    OK(HcclCommGetExchangeInfo(me.comm, !me.rank, sizeof theirs, &theirs, &found));
    EXPECT(0, found);
    OK(HcclCommAddExchangeInfo(me.comm, &own, sizeof own));
    OK(HcclCommResetExchangeInfo(me.comm));
    acquire(me, COMM_ENGINE_AICPU_TS, 2);
    OK(HcclCommGetExchangeInfo(me.comm, !me.rank, sizeof theirs, &theirs, &found));
    EXPECT(0, found);
    EXPECT(HCCL_E_PARA, HcclCommAddExchangeInfo(me.comm, &own, 2049));
}

static void host_threads(Rank me) {
    ThreadHandle thread, again;
    void *stream;
    OK(HcclDedicatedThreadAcquire(me.comm, HCCL_DED_THREAD_TYPE_AICPU_ORDER_LAUNCH_OPBASE, 1, &thread));
    EXPECT(0, thread);
    OK(HcclDedicatedThreadAcquire(me.comm, HCCL_DED_THREAD_TYPE_AICPU_LAUNCH, 1, &thread));
    OK(HcclDedicatedThreadAcquire(me.comm, HCCL_DED_THREAD_TYPE_AICPU_LAUNCH, 3, &again));
    EXPECT(thread, again);
    OK(HcommThreadNotifyRecordOnThread(thread, thread, 2));
    OK(HcommThreadNotifyWaitOnThread(thread, 2, 60));

    const ChannelHandle channel = acquire(me, COMM_ENGINE_CPU_TS, 5);
    OK(HcommChannelNotifyRecordOnThread(thread, channel, 4));
    OK(HcommChannelNotifyWaitOnThread(thread, channel, 4, 60));
    EXPECT(HCCL_E_PARA, HcommChannelNotifyRecordOnThread(thread, channel, 5));
    OK(HcclThreadResGetInfo(me.comm, thread, THREAD_RES_TYPE_STREAM, sizeof stream, &stream));
    OK(aclrtSynchronizeStream(stream));

    OK(HcclThreadAcquireWithStream(me.comm, COMM_ENGINE_CPU_TS, me.stream, 1, &thread));
    OK(HcommThreadResGetInfo(thread, THREAD_RES_TYPE_STREAM, sizeof stream, &stream));
    EXPECT(me.stream, stream);
}

static void send_and_sum(Rank me) {
    const int32_t sent[] = {3, 4}, zeros[] = {0, 0}, doubled[] = {6, 8};
    Message message = {acquire(me, COMM_ENGINE_AICPU_TS, 8), upload(me.rank ? zeros : sent, 8), NULL, 8, me.rank == 0};
    uint64_t bytes, begin = HcommGetProfilingSysCycleTime();
    OK(message.sends ? HcclChannelGetHcclBuffer(me.comm, message.channel, &message.staging, &bytes)
                     : HcclGetHcclBuffer(me.comm, &message.staging, &bytes));
    ThreadHandle thread;
    OK(HcclThreadAcquire(me.comm, COMM_ENGINE_AICPU_TS, 1, 1, &thread));
    HcclKernelFuncInfo function = {"libmessage.so", "Message", &message, sizeof message};
    if (me.rank) strcpy(function.kernelFuncName, "Other");
    OK(HcclAicpuKernelLaunch(me.comm, &(HcclOpDesc){0}, &function, thread, me.stream, &(HcclKernelLaunchCfg){.timeOut = 60}));
    OK(HcclReportAicpuKernel(me.comm, begin, function.kernelFuncName));
    OK(HcclProfilingReportOp(me.comm, begin));
    EXPECT(true, holds(me.stream, message.buffer, sent, 8));
    OK(HcclAllReduceInner(message.buffer, message.buffer, 2, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, me.comm, me.stream));
    EXPECT(true, holds(me.stream, message.buffer, doubled, 8));
    OK(aclrtFree(message.buffer));
}

static HcclResult print_phase(HcclComm comm, HcclCommStatePhase phase, void *label) {
    (void)comm;
    printf("%s %d\n", (char *)label, phase);
    return HCCL_SUCCESS;
}

static void every_call(Rank me) {
    settings(me);
    exchange(me);
    host_threads(me);
    OK(HcclCommSuspend(me.comm));
    OK(HcclCommResume(me.comm));
    send_and_sum(me);
}

int main(void) {
    aclrtBinaryLoadOption mode = {ACL_RT_BINARY_LOAD_OPT_CPU_KERNEL_MODE, {.cpuKernelMode = 0}};
    aclrtBinHandle binary;
    OK(HcclCommRegCommStateCallback("test", print_phase, "replaced"));
    OK(HcclCommRegCommStateCallback("test", print_phase, "phase"));
    OK(aclInit(NULL));
    OK(aclrtSetDevice(0));
    OK(aclrtBinaryLoadFromFile("libmessage.json", &(aclrtBinaryLoadOptions){&mode, 1}, &binary));
    OK(aclprofInit("profile", strlen("profile")));
    aclprofConfig *config = aclprofCreateConfig(&(uint32_t){0}, 1, ACL_AICORE_NONE, NULL, ACL_PROF_TASK_TIME_L0);
    OK(aclprofStart(config));
    run_ranks(2, NULL, every_call);
    OK(aclprofFinalize());
    OK(aclprofDestroyConfig(config));
    OK(aclrtBinaryUnLoad(binary));
    return aclFinalize();
}
