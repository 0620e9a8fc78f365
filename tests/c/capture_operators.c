/* Two ranks capture HCCL's operators. The arguments are a scenario, `threads` or `processes`, and a number of replays. */
#include "pair.h"

enum { COUNT = 5 };
#define INT32 HCCL_DATA_TYPE_INT32

static const char *scenario;
static int replays;

static bool is(const char *name) { return !strcmp(scenario, name); }

static int32_t input_of(uint32_t rank, int step, int index) { return (int32_t)(rank + 1) * 100000 + step * 7 + index; }

/* An all-reduce, an all-gather on a second stream, and an exchange. None has been called before. */
static void replay_with_changing_data(Rank me) {
    struct { int32_t sum[COUNT], gathered[2][COUNT], received[COUNT]; } wanted = {0}, *output = upload(&wanted, sizeof wanted);
    int32_t own[COUNT] = {0}, *input = upload(own, sizeof own);
    aclrtStream captured, side;
    aclrtEvent event;
    aclmdlRI graph;
    OK(aclrtCreateStream(&captured) || aclrtCreateStream(&side) || aclrtCreateEventExWithFlag(&event, ACL_EVENT_SYNC));
    OK(aclmdlRICaptureBegin(captured, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
    OK(aclrtRecordEvent(event, captured) || aclrtStreamWaitEvent(side, event));
    OK(HcclAllReduce(input, output->sum, COUNT, INT32, HCCL_REDUCE_SUM, me.comm, captured));
    OK(HcclAllGather(input, output->gathered, COUNT, INT32, me.comm, side));
    OK(aclrtRecordEvent(event, side) || aclrtStreamWaitEvent(captured, event));
    OK(HcclGroupStart() || HcclSend(input, COUNT, INT32, !me.rank, me.comm, captured));
    OK(HcclRecv(output->received, COUNT, INT32, !me.rank, me.comm, captured) || HcclGroupEnd());
    OK(aclmdlRICaptureEnd(captured, &graph));
    EXPECT(true, holds(captured, output, &wanted, sizeof wanted));
    OK(aclrtDestroyStream(captured) || aclrtDestroyStream(side) || aclrtDestroyEvent(event));

    for (int step = 0; step < replays; step++) {
        for (int index = 0; index < COUNT; index++) {
            own[index] = input_of(me.rank, step, index);
            wanted.sum[index] = input_of(0, step, index) + input_of(1, step, index);
            wanted.gathered[0][index] = input_of(0, step, index), wanted.gathered[1][index] = input_of(1, step, index);
            wanted.received[index] = input_of(!me.rank, step, index);
        }
        OK(aclrtMemcpy(input, sizeof own, own, sizeof own, ACL_MEMCPY_HOST_TO_DEVICE));
        OK(aclmdlRIExecuteAsync(graph, me.stream));
        if (step % 50 == 0) check_sum(me);
        EXPECT(true, holds(me.stream, output, &wanted, sizeof wanted));
    }
    OK(aclmdlRIDestroy(graph));
    check_sum(me);
}

/* Captures a sum of each rank's number plus 1, on the stream of a warm-up. */
static aclmdlRI capture_sum(Rank me, void **sum, useconds_t pause) {
    const int32_t own = (int32_t)me.rank + 1;
    void *input = upload(&own, 4);
    aclmdlRI graph;
    *sum = upload(&own, 4);
    check_sum(me);
    OK(aclmdlRICaptureBegin(me.stream, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
    OK(HcclAllReduce(input, *sum, 1, INT32, HCCL_REDUCE_SUM, me.comm, me.stream));
    usleep(pause);
    OK(aclmdlRICaptureEnd(me.stream, &graph) || aclmdlRIExecuteAsync(graph, me.stream));
    EXPECT(true, holds(me.stream, *sum, &(int32_t){3}, 4));
    return graph;
}

static void run(Rank me) {
    void *sum;
    if (is("replay")) {
        replay_with_changing_data(me);
        /* The watchdog polls during this capture, and finds the warm-up's work on its stream. */
        OK(aclmdlRIDestroy(capture_sum(me, &sum, 700000)));
        check_sum(me);
    } else {
        aclmdlRI graph = capture_sum(me, &sum, 0);
        aclrtStream unknown_to_hccl;
        HcclResult status;
        meet(4);
        if (me.rank == 0) {
            OK(aclrtCreateStream(&unknown_to_hccl));
            for (int step = 0; step < replays; step++) OK(aclmdlRIExecuteAsync(graph, unknown_to_hccl));
            EXPECT(ACL_ERROR_RT_MODEL_ABORT_NORMAL, aclrtSynchronizeStream(unknown_to_hccl));
            puts(aclGetRecentErrMsg());
            OK(HcclGetCommAsyncError(me.comm, &status));
            EXPECT(HCCL_E_REMOTE, status);
            OK(aclrtDestroyStream(unknown_to_hccl));
        }
        /* Otherwise rank 1 closes the communicator. */
        if (is("silent")) meet(6);
        OK(aclmdlRIDestroy(graph));
    }
    OK(HcclCommDestroy(me.comm) || aclrtDestroyStream(me.stream));
}

static void run_rank_of_pair(uint32_t rank) { run(join_pair(rank, (int32_t)rank)); }

static void *run_thread(void *rank) { return run_rank_of_pair((uint32_t)(uintptr_t)rank), NULL; }

int main(int count, char **arguments) {
    EXPECT(4, count);
    scenario = arguments[1], replays = atoi(arguments[3]);
    if (!strcmp(arguments[2], "processes")) return fork_pair(run_rank_of_pair), 0;
    pthread_t other;
    alarm(HANG_SECONDS);
    board = calloc(1, sizeof *board);
    OK(pthread_create(&other, NULL, run_thread, (void *)1));
    run_rank_of_pair(0);
    OK(pthread_join(other, NULL));
    return aclFinalize();
}
