/* Two ranks time copies between events, inside a device and to each other, and print the microseconds. */
#include "rig.h"

#include <hccl/hccl_rank_graph.h>
#include <hccl/hcomm_primitives.h>
#include <threads.h>

enum { COPIES = 3, BYTES = 1000000 };

static void run(Rank me) {
    uint32_t count;
    CommLink *link;
    HcclChannelDesc wanted;
    ChannelHandle channel;
    ThreadHandle thread;
    OK(HcclRankGraphGetLinks(me.comm, 1, me.rank, 1 - me.rank, &link, &count));
    OK(HcclChannelDescInit(&wanted, 1));
    wanted.remoteRank = 1 - me.rank, wanted.channelProtocol = link->linkAttr.linkProtocol;
    OK(HcclChannelAcquire(me.comm, COMM_ENGINE_CPU_TS, &wanted, 1, &channel));
    OK(HcclThreadAcquireWithStream(me.comm, COMM_ENGINE_CPU_TS, me.stream, 1, &thread));

    void *from, *near, *far;
    uint64_t bytes;
    OK(aclrtMalloc(&from, BYTES, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(aclrtMemset(from, BYTES, 1, BYTES));
    OK(aclrtMalloc(&near, BYTES, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(HcclChannelGetHcclBuffer(me.comm, channel, &far, &bytes));

    aclrtEvent start, end;
    float millis;
    OK(aclrtCreateEvent(&start));
    OK(aclrtCreateEvent(&end));
    EXPECT(true, aclrtEventElapsedTime(&millis, start, end) != 0);
    for (int crosses = 0; crosses < 2; crosses++) {
        /* Rank 1 comes late, by the real clock and by the model's, and rank 0 must not be charged for that. */
        if (crosses && me.rank == 1) {
            OK(thrd_sleep(&(struct timespec){0, 700000000}, NULL));
            OK(HcommLocalCopyOnThread(thread, near, from, BYTES));
        }
        OK(aclrtRecordEvent(start, me.stream));
        if (crosses) {
            OK(HcommChannelNotifyRecordOnThread(thread, channel, 0));
            OK(HcommChannelNotifyWaitOnThread(thread, channel, 0, 60));
        }
        for (int copy = 0; copy < COPIES; copy++) {
            OK(crosses ? HcommWriteOnThread(thread, channel, far, from, BYTES)
                       : aclrtMemcpyAsync(near, BYTES, from, BYTES, ACL_MEMCPY_DEVICE_TO_DEVICE, me.stream));
        }
        OK(aclrtRecordEvent(end, me.stream));
        OK(aclrtSynchronizeStream(me.stream));
        OK(aclrtEventElapsedTime(&millis, start, end));
        printf("%s %.2f\n", crosses ? "network" : "copy", millis * 1000);
    }
    /* No rank may free its buffer while the other still writes to it. */
    OK(HcclBarrier(me.comm, me.stream));
}

int main(void) {
    run_ranks(2, NULL, run);
    return aclFinalize();
}
