/* Two programs that rounds and proofs must leave right. The argument chooses one. */
#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "rig.h"

static pthread_barrier_t barrier;

/* Rank 0 waits with a limit, while the others have queued their part and wait where the virtual NPU cannot see them. */
static void timed_wait(Rank me) {
    const int32_t one = 1, sum = 9;
    void *data = upload(&one, 4);
    aclrtEvent event;
    OK(aclrtCreateEvent(&event));
    OK(HcclAllReduce(data, data, 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, me.comm, me.stream));
    OK(aclrtSynchronizeStream(me.stream));
    OK(aclrtRecordEvent(event, me.stream));
    OK(HcclAllReduce(data, data, 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, me.comm, me.stream));
    pthread_barrier_wait(&barrier);
    if (me.rank == 0) OK(aclrtSynchronizeStreamWithTimeout(me.stream, 4000));
    pthread_barrier_wait(&barrier);
    EXPECT(true, holds(me.stream, data, &sum, 4));

    /* A few queries are enough to show that a host is waiting. */
    aclrtEventRecordedStatus status = ACL_EVENT_RECORDED_STATUS_NOT_READY;
    OK(aclrtRecordEvent(event, me.stream));
    pthread_barrier_wait(&barrier);
    for (int query = 0; query < 50 && status != ACL_EVENT_RECORDED_STATUS_COMPLETE; query++) {
        OK(nanosleep(&(struct timespec){0, 50000000}, NULL));
        OK(aclrtQueryEventStatus(event, &status));
    }
    EXPECT(ACL_EVENT_RECORDED_STATUS_COMPLETE, status);
    OK(aclrtDestroyEvent(event));
    OK(aclrtFree(data));
}

/* Rank 0 sends the halves of a buffer to ranks 1 and 2, and at the same time the whole of it to rank 3. */
static void shared_input(Rank me) {
    const int32_t values[] = {5, 6}, zeros[] = {0, 0};
    const uint32_t starts[] = {0, 0, 1, 0}, counts[] = {0, 1, 1, 2};
    int32_t *data = upload(me.rank ? zeros : values, 8);
    OK(HcclGroupStart());
    for (uint32_t peer = 1; peer < 4 && me.rank == 0; peer++)
        OK(HcclSend(data + starts[peer], counts[peer], HCCL_DATA_TYPE_INT32, peer, me.comm, me.stream));
    if (me.rank) OK(HcclRecv(data, counts[me.rank], HCCL_DATA_TYPE_INT32, 0, me.comm, me.stream));
    OK(HcclGroupEnd());
    EXPECT(true, holds(me.stream, data, values + starts[me.rank], me.rank ? 4 * counts[me.rank] : 8));
    OK(aclrtFree(data));
}

int main(int count, char **words) {
    OK(aclInit(NULL));
    OK(pthread_barrier_init(&barrier, NULL, 3));
    if (strcmp(words[count - 1], "shared")) run_ranks(3, NULL, timed_wait);
    else run_ranks(4, NULL, shared_input);
    return aclFinalize();
}
