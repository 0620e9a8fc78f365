/* `program CHIP SCENARIO` on servers of three and two devices. With RANK set it is that rank, and else all, as threads. */
#include "../rig.h"

#include <hccl/hccl_res_expt.h>
#include <unistd.h>

#include "gather.h"
#include "graph.h"

static const struct Chip *chip;
static const char *scenario;

static HcclChannelDesc describe_link(Rank me, uint32_t peer) {
    uint32_t *layers, layer_count, count = 0;
    CommLink *link = NULL;
    OK(HcclRankGraphGetLayers(me.comm, &layers, &layer_count));
    for (uint32_t index = 0; index < layer_count && !count; index++) {
        OK(HcclRankGraphGetLinks(me.comm, layers[index], me.rank, peer, &link, &count));
    }
    HcclChannelDesc wanted;
    OK(HcclChannelDescInit(&wanted, 1));
    wanted.remoteRank = peer, wanted.channelProtocol = link->linkAttr.linkProtocol, wanted.notifyNum = 2;
    wanted.localEndpoint = link->srcEndpointDesc, wanted.remoteEndpoint = link->dstEndpointDesc;
    return wanted;
}

/* Acquires every channel with one more memory, and finds the peer's of that tag at `place` in its list. */
static void exchange(Rank me, struct Call *call, CommEngine engine, HcclMemHandle memory, const char *tag, uint32_t place) {
    EACH_PEER(number) {
        HcclChannelDesc wanted = describe_link(me, number);
        wanted.memHandles = &memory, wanted.memHandleNum = 1;
        OK(HcclChannelAcquire(me.comm, engine, &wanted, 1, &call->peers[number].channel));
    }
    EACH_PEER(number) {
        struct Peer *peer = &call->peers[number];
        uint32_t count;
        CommMem *memories, staging;
        char **tags;
        OK(HcclChannelGetRemoteMems(me.comm, peer->channel, &count, &memories, &tags));
        OK(HcclChannelGetHcclBuffer(me.comm, peer->channel, &staging.addr, &staging.size));
        EXPECT(place + 1, count);
        OK(strcmp(tags[0], "HcclBuffer") || strcmp(tags[place], tag) || memories[0].addr != staging.addr);
        EXPECT(place == 1 ? BYTES : RANKS * BYTES, memories[place].size);
        *(place == 1 ? &peer->input : &peer->output) = memories[place].addr;
    }
}

static void launch(Rank me, struct Call call, aclrtFuncHandle kernel) {
    aclrtArgsHandle arguments;
    aclrtParamHandle parameter;
    OK(HcclDfxRegOpInfoByCommId(call.name, &(HcclDfxOpInfo){.opType = HCCL_CMD_ALLGATHER}));
    OK(HcommThreadNotifyRecordOnThread(call.host, call.thread, 0));
    OK(aclrtKernelArgsInit(kernel, &arguments));
    OK(aclrtKernelArgsAppend(arguments, &call, sizeof call, &parameter));
    OK(aclrtKernelArgsFinalize(arguments));
    OK(aclrtLaunchKernelWithConfig(kernel, 1, me.stream, NULL, arguments, NULL));
    OK(HcommThreadNotifyWaitOnThread(call.host, 0, call.timeout));
}

static aclrtFuncHandle load_kernel(void) {
    aclrtBinaryLoadOption mode = {ACL_RT_BINARY_LOAD_OPT_CPU_KERNEL_MODE, {.cpuKernelMode = 0}};
    aclrtBinHandle library;
    aclrtFuncHandle kernel;
    OK(aclrtBinaryLoadFromFile("libgather.json", &(aclrtBinaryLoadOptions){&mode, 1}, &library));
    OK(aclrtBinaryGetFunction(library, "Gather", &kernel));
    return kernel;
}

int32_t HcommCcuKernelLaunch(void), HcommMemReg(void);

static void try_bad_arguments(Rank me, CommMem memory) {
    HcclMemHandle handle;
    EXPECT(HCCL_E_PARA, HcclCommMemReg(me.comm, "input", &memory, &handle));
    EXPECT(HCCL_E_PARA, HcclCommMemReg(me.comm, "", &memory, &handle));
    EXPECT(HCCL_E_PTR, HcclCommMemReg(me.comm, "new", NULL, &handle));
    EXPECT(HCCL_E_PARA, HcclCommMemReg(me.comm, "new", &(CommMem){COMM_MEM_TYPE_DEVICE, memory.addr, 0}, &handle));
    EXPECT(HCCL_E_PARA, HcclCommMemReg(me.comm, "new", &(CommMem){COMM_MEM_TYPE_DEVICE, memory.addr, ~0ull}, &handle));
    EXPECT(HCCL_E_PARA, HcclCommMemReg(me.comm, "new", &(CommMem){COMM_MEM_TYPE_DEVICE, &handle, 8}, &handle));
    EXPECT(HCCL_E_NOT_SUPPORT, HcclCommMemReg(me.comm, "new", &(CommMem){COMM_MEM_TYPE_HOST, &handle, 8}, &handle));

    ThreadHandle thread;
    ChannelHandle channel;
    void *context;
    HcclChannelDesc wanted = describe_link(me, 4);
    EXPECT(HCCL_E_NOT_SUPPORT, HcclChannelAcquire(me.comm, COMM_ENGINE_CCU, &wanted, 1, &channel));
    EXPECT(HCCL_E_NOT_SUPPORT, HcclThreadAcquire(me.comm, COMM_ENGINE_AIV, 1, 1, &thread));
    handle = &handle, wanted.memHandles = &handle, wanted.memHandleNum = 1;
    EXPECT(HCCL_E_NOT_FOUND, HcclChannelAcquire(me.comm, COMM_ENGINE_AICPU, &wanted, 1, &channel));
    EXPECT(HCCL_E_NOT_FOUND, HcclDfxRegOpInfoByCommId("no such name", &(HcclDfxOpInfo){0}));
    OK(HcclEngineCtxCreate(me.comm, "", COMM_ENGINE_AICPU, 8, &context));
    OK(HcclEngineCtxDestroy(me.comm, NULL, COMM_ENGINE_AICPU));
    EXPECT(HCCL_E_PARA, HcclEngineCtxDestroy(me.comm, NULL, COMM_ENGINE_AICPU));
    EXPECT(HCCL_E_NOT_SUPPORT, HcommCcuKernelLaunch());
    EXPECT(HCCL_E_NOT_SUPPORT, HcommMemReg());
}

/* The other ranks leave without acquiring their channels. */
static void ask_a_rank_that_has_left(Rank me) {
    if (me.rank != 0) return;
    HcclChannelDesc wanted = describe_link(me, 4);
    ChannelHandle channel;
    OK(HcclChannelAcquire(me.comm, COMM_ENGINE_AICPU, &wanted, 1, &channel));
    EXPECT(HCCL_E_TIMEOUT, HcclChannelGetRemoteMems(me.comm, channel, &(uint32_t){0}, &(CommMem *){0}, &(char **){0}));
}

static void run(Rank me) {
    if (!strcmp(scenario, "left")) {
        ask_a_rank_that_has_left(me);
        return;
    }
    check_groups(me, chip);
    check_links(me, chip);

    /* The input is the middle of an allocation, so the offset has to cross too. */
    int32_t all[RANKS * COUNT], zeros[RANKS * COUNT] = {0};
    for (int index = 0; index < RANKS * COUNT; index++) all[index] = 7 * index + 1;
    int32_t *input = (int32_t *)upload(zeros, 3 * BYTES) + COUNT, *output = upload(zeros, sizeof zeros);
    OK(aclrtMemcpy(input, BYTES, all + me.rank * COUNT, BYTES, ACL_MEMCPY_HOST_TO_DEVICE));
    const CommMem memories[] = {{COMM_MEM_TYPE_DEVICE, input, BYTES}, {COMM_MEM_TYPE_DEVICE, output, sizeof all}};
    HcclMemHandle handles[2];
    OK(HcclCommMemReg(me.comm, "input", &memories[0], &handles[0]));
    OK(HcclCommMemReg(me.comm, "output", &memories[1], &handles[1]));
    if (me.rank == 0) try_bad_arguments(me, memories[0]);

    struct Call call = {.rank = me.rank, .timeout = 60};
    call.peers[me.rank] = (struct Peer){0, input, output};
    ThreadConfig config;
    OK(ThreadConfigInit(&config, 1));
    config.notifyNumPerThread = 1;
    OK(HcclGetCommName(me.comm, call.name));
    OK(HcclThreadAcquireWithStream(me.comm, COMM_ENGINE_CPU_TS, me.stream, 1, &call.host));
    OK(HcclThreadExportToCommEngine(me.comm, 1, &call.host, COMM_ENGINE_AICPU_TS, &call.host));
    aclrtFuncHandle kernel = load_kernel();
    for (int on_host = 0; on_host < 2; on_host++) {
        const CommEngine engine = on_host ? COMM_ENGINE_CPU_TS : COMM_ENGINE_AICPU_TS;
        exchange(me, &call, engine, handles[0], "input", 1);
        exchange(me, &call, engine, handles[1], "output", 2);
        if (on_host) {
            call.thread = call.host;
        } else {
            OK(HcclThreadAcquireWithConfig(me.comm, COMM_ENGINE_AICPU, 1, THREAD_TYPE_TS, &config, &call.thread));
            OK(HcclThreadExportToCommEngine(me.comm, 1, &call.thread, COMM_ENGINE_CPU_TS, &call.thread));
        }
        if (!strcmp(scenario, "absent")) {
            call.timeout = 1;
            if (me.rank != 4) launch(me, call, kernel);
            EXPECT(me.rank != 4, aclrtSynchronizeStream(me.stream) != 0);
            return;
        }
        for (call.way = WRITE; call.way <= OUT_OF_BOUNDS; call.way++) {
            if (on_host && call.way == DESCRIPTORS) continue;
            if (on_host) OK(gather(&call));
            else launch(me, call, kernel);
            EXPECT(true, holds(me.stream, output, all, sizeof all));
            OK(aclrtMemcpy(output, sizeof zeros, zeros, sizeof zeros, ACL_MEMCPY_HOST_TO_DEVICE));
        }
    }
    printf("rank %u of %u is right\n", me.rank, me.ranks);
}

/* The root info goes through a file, which appears whole. */
static void run_as_process(uint32_t rank) {
    Rank me = {rank, RANKS, NULL, NULL};
    HcclRootInfo root;
    FILE *file;
    OK(aclrtSetDevice(device_of(rank)));
    if (rank == 0) {
        OK(HcclGetRootInfo(&root));
        file = fopen("root.new", "w");
        OK(fwrite(&root, sizeof root, 1, file) != 1 || fclose(file) || rename("root.new", "root"));
    } else {
        for (int tries = 0; !(file = fopen("root", "r")); tries++) OK(tries == 6000 || usleep(10000));
        OK(fread(&root, sizeof root, 1, file) != 1 || fclose(file));
    }
    OK(HcclCommInitRootInfo(RANKS, &root, rank, &me.comm));
    if (rank == 0) OK(remove("root"));
    OK(aclrtCreateStream(&me.stream));
    run(me);
    OK(aclrtDestroyStream(me.stream));
    OK(HcclCommDestroy(me.comm));
}

int main(int count, char **arguments) {
    EXPECT(3, count);
    for (chip = CHIPS; strcmp(chip->name, arguments[1]); chip++) {}
    scenario = arguments[2];
    const char *rank = getenv("RANK");
    if (rank) run_as_process(atoi(rank));
    else run_ranks(RANKS, NULL, run);
    return aclFinalize();
}
