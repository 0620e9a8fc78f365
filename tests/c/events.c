/* Events that are destroyed while they are queued, and plain events that only order work. */
#include "pair.h"

/* One stream is held at a notify. Behind that it fills a buffer, and hands it to a second stream. */
static void destroy_early(uint32_t flags) {
    const char zeros[4] = {0}, sevens[4] = {7, 7, 7, 7};
    void *first = upload(zeros, 4), *second = upload(zeros, 4);
    aclrtStream producer, consumer, releaser;
    aclrtNotify go;
    aclrtEvent filled, unawaited;
    aclrtStreamStatus status;
    OK(aclrtCreateStream(&producer) || aclrtCreateStream(&consumer) || aclrtCreateStream(&releaser));
    OK(aclrtCreateNotify(&go, ACL_NOTIFY_DEFAULT));
    OK(aclrtCreateEventWithFlag(&filled, flags) || aclrtCreateEventWithFlag(&unawaited, flags));
    OK(aclrtWaitAndResetNotify(go, producer, 0));
    OK(aclrtMemsetAsync(first, 4, 7, 4, producer));
    OK(aclrtRecordEvent(filled, producer) || aclrtRecordEvent(unawaited, producer));
    OK(aclrtStreamWaitEvent(consumer, filled));
    OK(aclrtMemcpyAsync(second, 4, first, 4, ACL_MEMCPY_DEVICE_TO_DEVICE, consumer));

    for (int which = 0; which < 2; which++) {
        aclrtEvent event = which ? filled : unawaited;
        OK(aclrtDestroyEvent(event));
        EXPECT(ACL_ERROR_RT_INVALID_HANDLE, aclrtDestroyEvent(event));
        EXPECT(ACL_ERROR_RT_INVALID_HANDLE, aclrtRecordEvent(event, releaser));
        EXPECT(ACL_ERROR_RT_INVALID_HANDLE, aclrtSynchronizeEvent(event));
    }
    OK(aclrtStreamQuery(consumer, &status));
    EXPECT(ACL_STREAM_STATUS_NOT_READY, status);
    OK(aclrtRecordNotify(go, releaser));
    EXPECT(true, holds(consumer, second, sevens, 4));
    OK(aclrtSynchronizeDevice());
}

/* Only rank 0 records. Were each record to wait for rank 1, these steps would outlast HANG_SECONDS. */
static void each_step(uint32_t rank) {
    Rank me = join_pair(rank, (int32_t)rank);
    unsigned char wanted = 0;
    void *data = upload(&wanted, 1);
    aclrtStream compute;
    aclrtEvent ready;
    OK(aclrtCreateStream(&compute) || aclrtCreateEvent(&ready));
    for (int step = 0; step < 1000; step++) {
        wanted = (unsigned char)step;
        if (rank == 0) {
            OK(aclrtMemsetAsync(data, 1, wanted, 1, compute) || aclrtRecordEvent(ready, compute));
            OK(step % 2 ? aclrtSynchronizeEvent(ready) : aclrtStreamWaitEvent(me.stream, ready));
        }
        OK(HcclBroadcast(data, 1, HCCL_DATA_TYPE_UINT8, 0, me.comm, me.stream));
        EXPECT(true, holds(me.stream, data, &wanted, 1));
    }
    OK(HcclCommDestroy(me.comm));
}

int main(int count, char **arguments) {
    if (count > 1 && strcmp(arguments[1], "each-step") == 0) return fork_pair(each_step), 0;
    alarm(HANG_SECONDS);
    OK(aclrtSetDevice(0));
    destroy_early(ACL_EVENT_SYNC);
    destroy_early(ACL_EVENT_SYNC | ACL_EVENT_TIME_LINE);
    return aclFinalize();
}
