/* Runs the scenario that its argument names on three ranks, each an OS thread. */
#include <acl/acl.h>
#include <hccl/hccl.h>
#include <hccl/hccl_rank_graph.h>
#include <hccl/hccl_res_expt.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "operator.h"

enum { RANKS = 3, COUNT = 1001 };
#define MUST(call) do { int status_ = (call); if (status_) printf("%s gave %d\n", #call, status_), exit(1); } while (0)

struct Rank {
    uint32_t number;
    HcclComm comm;
    aclrtStream stream;
    aclrtFuncHandle kernel;
    int32_t *input, *output;
};

static const char *scenario;
static ThreadHandle stale;
static pthread_barrier_t all_ranks;

const char *side(void) { return "host"; }

static bool is(const char *name) { return !strcmp(scenario, name); }

static ChannelHandle connect_to(const struct Rank *rank, CommEngine engine, uint32_t peer, int32_t **buffer) {
    CommLink *links;
    uint32_t count;
    MUST(HcclRankGraphGetLinks(rank->comm, 0, rank->number, peer, &links, &count));
    MUST(count != 1 || links->dstEndpointDesc.commAddr.id != peer);
    MUST(links->linkAttr.linkProtocol != (strstr(aclrtGetSocName(), "950") ? COMM_PROTOCOL_UB_CTP : COMM_PROTOCOL_HCCS));
    HcclChannelDesc description;
    MUST(HcclChannelDescInit(&description, 1));
    description.remoteRank = peer, description.channelProtocol = links->linkAttr.linkProtocol, description.notifyNum = 2;
    ChannelHandle channel;
    uint64_t bytes;
    MUST(HcclChannelAcquire(rank->comm, engine, &description, 1, &channel));
    MUST(HcclChannelGetHcclBuffer(rank->comm, channel, (void **)buffer, &bytes));
    return channel;
}

/* Acquired at the first call, and kept in the engine's memory with a copy for the host. */
static const struct Resources *resources(const struct Rank *rank, CommEngine engine, const struct Resources **copy) {
    const char *copy_tag = engine == COMM_ENGINE_CPU_TS ? "add on the host" : "add";
    void *kept;
    uint64_t bytes = sizeof(struct Resources);
    if (HcclEngineCtxGet(rank->comm, "add", engine, &kept, &bytes) == HCCL_E_NOT_FOUND) {
        struct Resources own, *host;
        ThreadHandle threads[2];
        MUST(HcclThreadAcquire(rank->comm, engine, 2, 2, threads));
        own.main = threads[0], own.helper = threads[1];
        own.next = connect_to(rank, engine, (rank->number + 1) % RANKS, &own.next_buffer);
        own.previous = connect_to(rank, engine, (rank->number + RANKS - 1) % RANKS, &own.previous_buffer);
        MUST(HcclGetHcclBuffer(rank->comm, (void **)&own.buffer, &own.buffer_bytes));
        MUST(HcclEngineCtxCreate(rank->comm, "add", engine, bytes, &kept));
        MUST(HcclEngineCtxCopy(rank->comm, engine, "add", &own, bytes, 0));
        MUST(HcclEngineCtxCreate(rank->comm, copy_tag, COMM_ENGINE_CPU, bytes, (void **)&host));
        *host = own;
    }
    MUST(HcclEngineCtxGet(rank->comm, copy_tag, COMM_ENGINE_CPU, (void **)copy, &bytes));
    return kept;
}

static ThreadHandle host_thread(const struct Rank *rank) {
    ThreadHandle thread;
    MUST(HcclThreadAcquireWithStream(rank->comm, COMM_ENGINE_CPU_TS, rank->stream, 1, &thread));
    return thread;
}

static void launch(const struct Rank *rank, struct Call call) {
    const struct Resources *own;
    ThreadHandle host = host_thread(rank), main;
    call.resources = resources(rank, COMM_ENGINE_AICPU_TS, &own);
    call.input = rank->input, call.output = rank->output, call.count = COUNT, call.stale = stale;
    call.slice = call.slice ? call.slice : 400;
    MUST(HcclGetCommName(rank->comm, call.name));
    MUST(HcclThreadExportToCommEngine(rank->comm, 1, &host, COMM_ENGINE_AICPU_TS, &call.host));
    MUST(HcclThreadExportToCommEngine(rank->comm, 1, &own->main, COMM_ENGINE_CPU_TS, &main));

    aclrtArgsHandle arguments;
    aclrtParamHandle parameter;
    MUST(HcommThreadNotifyRecordOnThread(host, main, 0));
    MUST(aclrtKernelArgsInit(rank->kernel, &arguments));
    MUST(aclrtKernelArgsAppend(arguments, &call, sizeof call, &parameter));
    MUST(aclrtKernelArgsFinalize(arguments));
    MUST(aclrtLaunchKernelWithConfig(rank->kernel, 1, rank->stream, NULL, arguments, NULL));
    MUST(HcommThreadNotifyWaitOnThread(host, 0, call.timeout));
}

/* Prints the output, and clears it for the next call. */
static void show(const struct Rank *rank, const char *label) {
    int32_t values[COUNT];
    MUST(aclrtSynchronizeStream(rank->stream));
    MUST(aclrtMemcpy(values, sizeof values, rank->output, sizeof values, ACL_MEMCPY_DEVICE_TO_HOST));
    flockfile(stdout);
    printf("%s %u", label, rank->number);
    for (int index = 0; index < COUNT; index++) printf(" %d", values[index]);
    printf("\n");
    funlockfile(stdout);
    memset(values, 0, sizeof values);
    MUST(aclrtMemcpy(rank->output, sizeof values, values, sizeof values, ACL_MEMCPY_HOST_TO_DEVICE));
}

static void try_bad_arguments(const struct Rank *rank) {
    const struct Resources *own, *kernels;
    resources(rank, COMM_ENGINE_CPU_TS, &own), resources(rank, COMM_ENGINE_AICPU_TS, &kernels);
    ThreadHandle host = host_thread(rank), thread;
    MUST(HcommBatchModeStart("add"));
    EXPECT_REFUSALS(own, host, stale, rank->input);
    MUST(HcommBatchModeEnd("add"));
    EXPECT(HCCL_E_NOT_SUPPORT, HcommThreadNotifyWaitOnThread(kernels->main, 0, 1));
    EXPECT(HCCL_E_NOT_FOUND, HcommChannelNotifyRecordOnThread(host, kernels->next, 0));

    HcclComm comm = rank->comm;
    ThreadConfig config = {0};
    EXPECT(HCCL_E_PTR, HcclThreadAcquire(NULL, COMM_ENGINE_AICPU, 1, 1, &thread));
    EXPECT(HCCL_E_PTR, HcclThreadAcquire(comm, COMM_ENGINE_AICPU, 1, 1, NULL));
    EXPECT(HCCL_E_PARA, HcclThreadAcquire(comm, 6, 1, 1, &thread));
    EXPECT(HCCL_E_UNAVAIL, HcclThreadAcquire(comm, COMM_ENGINE_AICPU, ~0u, 1, &thread));
    EXPECT(HCCL_E_PARA, HcclThreadAcquireWithStream(comm, COMM_ENGINE_AICPU, rank->stream, 1, &thread));
    EXPECT(HCCL_E_PARA, HcclThreadAcquireWithConfig(comm, COMM_ENGINE_AICPU, 1, THREAD_TYPE_TS, &config, &thread));
    MUST(ThreadConfigInit(&config, 1));
    EXPECT(HCCL_SUCCESS, HcclThreadAcquireWithConfig(comm, COMM_ENGINE_AICPU, 1, THREAD_TYPE_TS, &config, &thread));
    EXPECT(HCCL_E_PARA, HcclThreadExportToCommEngine(comm, 1, &stale, COMM_ENGINE_CPU, &thread));

    void *context;
    uint64_t bytes;
    char long_tag[HCCL_RES_TAG_MAX_LEN + 2] = {0};
    memset(long_tag, 't', HCCL_RES_TAG_MAX_LEN + 1);
    EXPECT(HCCL_E_PARA, HcclEngineCtxCreate(comm, long_tag, COMM_ENGINE_CPU, 8, &context));
    EXPECT(HCCL_E_PARA, HcclEngineCtxCreate(comm, "new", COMM_ENGINE_CPU, 0, &context));
    EXPECT(HCCL_E_OOM, HcclEngineCtxCreate(comm, "new", COMM_ENGINE_CPU, ~0ull, &context));
    EXPECT(HCCL_SUCCESS, HcclEngineCtxCreate(comm, "new", COMM_ENGINE_AICPU, 8, &context));
    EXPECT(HCCL_E_PARA, HcclEngineCtxCreate(comm, "new", COMM_ENGINE_AICPU, 8, &context));
    EXPECT(HCCL_E_NOT_FOUND, HcclEngineCtxGet(comm, "new", COMM_ENGINE_AICPU_TS, &context, &bytes));
    EXPECT(HCCL_E_PARA, HcclEngineCtxCopy(comm, COMM_ENGINE_AICPU, "new", &bytes, 8, 1));
    EXPECT(HCCL_SUCCESS, HcclEngineCtxDestroy(comm, "new", COMM_ENGINE_AICPU));
    EXPECT(HCCL_E_NOT_FOUND, HcclEngineCtxCopy(comm, COMM_ENGINE_AICPU, "new", &bytes, 8, 0));

    HcclChannelDesc wanted = {0};
    ChannelHandle channel;
#define ACQUIRE(change) (change, HcclChannelAcquire(comm, COMM_ENGINE_AICPU, &wanted, 1, &channel))
    EXPECT(HCCL_E_PARA, ACQUIRE(wanted.remoteRank = 1));
    MUST(HcclChannelDescInit(&wanted, 1));
    EXPECT(HCCL_E_PARA, ACQUIRE(wanted.remoteRank = 1));
    EXPECT(HCCL_E_NOT_SUPPORT, ACQUIRE(wanted.channelProtocol = COMM_PROTOCOL_ROCE));
    EXPECT(HCCL_SUCCESS, ACQUIRE(wanted.channelProtocol = COMM_PROTOCOL_HCCS));
    EXPECT(HCCL_E_PARA, ACQUIRE(wanted.remoteRank = RANKS));
    EXPECT(HCCL_E_PARA, ACQUIRE(wanted.remoteRank = rank->number));
    EXPECT(HCCL_E_PARA, ACQUIRE(wanted.notifyNum = 65));
    CommLink *links;
    uint32_t count;
    EXPECT(HCCL_E_PARA, HcclRankGraphGetLinks(comm, 0, 0, RANKS, &links, &count));
}

static void add_in_every_way(const struct Rank *rank) {
    for (int way = 0; way < WAYS; way++) {
        for (int style = 0; style < 4; style++) {
            launch(rank, (struct Call){.way = way, .batch = style & 1, .acquire = style & 2});
            show(rank, "pair");
        }
    }
    /* More tasks than a queue holds, and then a built-in operator through the same buffer and channels. */
    launch(rank, (struct Call){.way = WRITE, .batch = true, .slice = 1});
    MUST(HcclAllReduce(rank->output, rank->output, COUNT, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, rank->comm, rank->stream));
    show(rank, "total");

    const struct Resources *copy, *own = resources(rank, COMM_ENGINE_CPU_TS, &copy);
    const enum Way on_host[] = {WRITE, WRITE_REDUCE, READ, READ_REDUCE};
    for (int index = 0; index < 4; index++) {
        MUST(add_slice(own, host_thread(rank), on_host[index], rank->input, rank->output, COUNT, 60));
        show(rank, "pair");
    }
}

/* An internal call of CANN's, with which the vendor's operators capture their host threads. */
aclError rtStreamAddToModel(aclrtStream stream, aclmdlRI graph);

/* Captures a first call, which runs in a kernel or on a host thread of the communicator's. */
static aclmdlRI capture(const struct Rank *rank, bool on_host, enum Way way) {
    aclmdlRI graph;
    MUST(aclmdlRICaptureBegin(rank->stream, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
    if (on_host) {
        const struct Resources *copy, *own = resources(rank, COMM_ENGINE_CPU_TS, &copy);
        aclrtStream helper;
        MUST(aclmdlRICaptureGetInfo(rank->stream, NULL, &graph));
        MUST(HcclThreadResGetInfo(rank->comm, own->helper, THREAD_RES_TYPE_STREAM, sizeof helper, &helper));
        MUST(rtStreamAddToModel(helper, graph));
        /* Outside a capture, a stream of the communicator's gets an event after this many tasks. */
        for (int done = 0; done < COUNT; done += 77) {
            MUST(add_slice(own, own->helper, way, rank->input + done, rank->output + done, 77, 60));
        }
    } else {
        launch(rank, (struct Call){.way = way, .batch = true, .acquire = true, .slice = COUNT});
    }
    MUST(aclmdlRICaptureEnd(rank->stream, &graph));
    return graph;
}

static void replay_with_changing_data(const struct Rank *rank, aclmdlRI graph) {
    const int replays = atoi(getenv("REPLAYS")), own = rank->number, previous = (own + RANKS - 1) % RANKS;
    int32_t values[COUNT];
    for (int step = 0; step < replays; step++) {
        for (int index = 0; index < COUNT; index++) values[index] = (own + 1) * step + index;
        MUST(aclrtMemcpy(rank->input, sizeof values, values, sizeof values, ACL_MEMCPY_HOST_TO_DEVICE));
        MUST(aclmdlRIExecuteAsync(graph, rank->stream) || aclrtSynchronizeStream(rank->stream));
        MUST(aclrtMemcpy(values, sizeof values, rank->output, sizeof values, ACL_MEMCPY_DEVICE_TO_HOST));
        for (int index = 0; index < COUNT; index++) MUST(values[index] != (own + previous + 2) * step + 2 * index);
    }
    MUST(aclmdlRIDestroy(graph));
    printf("%d replays are right\n", replays);
}

static void go_wrong(const struct Rank *rank) {
    struct Call call = {.batch = true, .acquire = true};
    launch(rank, call);
    MUST(aclrtSynchronizeStream(rank->stream));
    /* Once one rank has seen the failure, every call of a slower rank gives it too. */
    pthread_barrier_wait(&all_ranks);
    if (is("absent")) call.timeout = 1;
    if (is("deadlock")) call.way = WAIT_FIRST;
    if (is("race")) call.way = NO_HANDSHAKE;
    if (is("early") && rank->number == 1) call.way = RETURN_EARLY;
    if (is("unreleased") && rank->number == 1) call.way = FORGET_RELEASE;
    if (!is("absent") || rank->number != 2) launch(rank, call);
    if (is("unreleased")) {
        MUST(HcclAllReduce(rank->input, rank->output, COUNT, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, rank->comm, rank->stream));
    }
    pthread_barrier_wait(&all_ranks);
    printf("rank %u %s\n", rank->number, aclrtSynchronizeStream(rank->stream) ? "failed" : "finished");
}

static void *run(void *argument) {
    struct Rank *rank = argument;
    int32_t values[COUNT];
    for (int index = 0; index < COUNT; index++) values[index] = (rank->number + 1) * 10000 + index;
    MUST(aclrtSetDevice(rank->number));
    MUST(aclrtCreateStream(&rank->stream));
    MUST(aclrtMalloc((void **)&rank->input, sizeof values, ACL_MEM_MALLOC_HUGE_FIRST));
    MUST(aclrtMalloc((void **)&rank->output, sizeof values, ACL_MEM_MALLOC_HUGE_FIRST));
    MUST(aclrtMemcpy(rank->input, sizeof values, values, sizeof values, ACL_MEMCPY_HOST_TO_DEVICE));

    char path[4096];
    snprintf(path, sizeof path, "%s/opp/vendors/cust/aicpu/config/libadd_previous.json", getenv("ASCEND_HOME_PATH"));
    aclrtBinaryLoadOption mode = {ACL_RT_BINARY_LOAD_OPT_CPU_KERNEL_MODE, {.cpuKernelMode = 0}};
    aclrtBinHandle library;
    MUST(aclrtBinaryLoadFromFile(path, &(aclrtBinaryLoadOptions){&mode, 1}, &library));
    MUST(aclrtBinaryGetFunction(library, "AddPrevious", &rank->kernel));

    if (is("add")) {
        add_in_every_way(rank);
    } else if (is("graph")) {
        for (int on_host = 0; on_host < 2; on_host++) replay_with_changing_data(rank, capture(rank, on_host, WRITE));
    } else if (is("graph-early")) {
        aclmdlRI graph = capture(rank, false, rank->number == 1 ? RETURN_EARLY : WRITE);
        pthread_barrier_wait(&all_ranks);
        MUST(aclmdlRIExecuteAsync(graph, rank->stream));
        printf("rank %u %s\n", rank->number, aclrtSynchronizeStream(rank->stream) ? "failed" : "finished");
        MUST(aclmdlRIDestroy(graph));
    } else if (is("once") || is("refusals")) {
        const bool bad = is("refusals") && rank->number == 0;
        if (bad) try_bad_arguments(rank);
        launch(rank, (struct Call){.way = bad ? BAD_ARGUMENTS : WRITE, .batch = true});
        show(rank, "pair");
    } else {
        go_wrong(rank);
    }
    pthread_barrier_wait(&all_ranks);
    if (rank->number == 0 && is("once")) MUST(HcclThreadAcquire(rank->comm, COMM_ENGINE_AICPU, 1, 1, &stale));
    MUST(HcclCommDestroy(rank->comm));
    MUST(aclrtDestroyStream(rank->stream));
    return NULL;
}

/* Each argument is a scenario, which has a communicator of its own. */
int main(int count, char **arguments) {
    MUST(aclInit(NULL));
    pthread_barrier_init(&all_ranks, NULL, RANKS);
    for (int index = 1; index < count; index++) {
        scenario = arguments[index];
        HcclComm comms[RANKS];
        struct Rank ranks[RANKS];
        pthread_t threads[RANKS];
        MUST(HcclCommInitAll(RANKS, (int32_t[]){0, 1, 2}, comms));
        for (uint32_t number = 0; number < RANKS; number++) {
            ranks[number] = (struct Rank){.number = number, .comm = comms[number]};
            MUST(pthread_create(&threads[number], NULL, run, &ranks[number]));
        }
        for (int number = 0; number < RANKS; number++) pthread_join(threads[number], NULL);
    }
    return aclFinalize();
}
