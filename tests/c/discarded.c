/* Rank 0 queues an all-reduce that rank 1 never calls. The work is discarded in the way that
 * argv[1] names, and whoever waits for it must get an error. */
#include "rig.h"

#include <glob.h>
#include <threads.h>

static HcclComm comms[2];
static aclrtStream stream, follower;
static aclrtEvent event;
static int32_t *data;

static void pause_for(long millis) { OK(thrd_sleep(&(struct timespec){0, millis * 1000000}, NULL)); }

static HcclResult all_reduce(int rank, void *buffer, aclrtStream on) {
    return HcclAllReduce(buffer, buffer, 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, comms[rank], on);
}

/* Creates both ranks with no timeout, and leaves device 0 current. */
static void join(void) {
    HcclRootInfo root;
    HcclCommConfig config;
    OK(HcclGetRootInfo(&root));
    HcclCommConfigInit(&config);
    config.hcclExecTimeOut = 0;
    OK(HcclGroupStart());
    for (int rank = 1; rank >= 0; rank--) {
        OK(aclrtSetDevice(rank));
        OK(HcclCommInitRootInfoConfig(2, &root, rank, &config, &comms[rank]));
    }
    OK(HcclGroupEnd());
}

static void destroy_both(void) {
    OK(HcclCommDestroy(comms[1]));
    OK(HcclCommDestroy(comms[0]));
}

/* Returns once rank 0's communicator has failed. This call does not ask the device. */
static void await_failure(void) {
    char name[128];
    OK(HcclGetCommName(comms[0], name));
    for (HcclCommStatus status = HCCL_COMM_STATUS_READY; status == HCCL_COMM_STATUS_READY; pause_for(5))
        OK(HcclCommGetStatus(name, &status));
}

/* Counts this process's watchdog threads. */
static int watchdogs(void) {
    glob_t names;
    int count = 0;
    OK(glob("/proc/self/task/*/comm", 0, NULL, &names));
    for (size_t index = 0; index < names.gl_pathc; index++) {
        char name[32];
        FILE *file = fopen(names.gl_pathv[index], "r");
        if (!file) continue;
        count += fgets(name, sizeof name, file) && strcmp(name, "aicpu-watchdog\n") == 0;
        fclose(file);
    }
    globfree(&names);
    return count;
}

static void follow(void) {
    OK(aclrtRecordEvent(event, stream));
    OK(aclrtStreamWaitEvent(follower, event));
}

static void *wait_on_thread(void *result) {
    OK(aclrtSetDevice(0));
    *(aclError *)result = aclrtSynchronizeStream(stream);
    return NULL;
}

static void *resume_rank_1(void *unused) {
    OK(HcclCommResume(comms[1]));
    return unused;
}

static void suspend_and_resume(void) {
    pthread_t other;
    OK(HcclCommSuspend(comms[0]));
    OK(HcclCommSuspend(comms[1]));
    OK(pthread_create(&other, NULL, resume_rank_1, NULL));
    OK(HcclCommResume(comms[0]));
    OK(pthread_join(other, NULL));
}

/* Runs an all-reduce of both ranks, with rank 0 on the stream whose work was discarded. */
static void check_sum(void) {
    aclrtStream second;
    int32_t one = 1, two = 2;
    OK(aclrtMemcpyAsync(data, 4, &one, 4, ACL_MEMCPY_HOST_TO_DEVICE, stream));
    OK(all_reduce(0, data, stream));
    OK(aclrtSetDevice(1));
    OK(aclrtCreateStream(&second));
    OK(all_reduce(1, upload(&one, 4), second));
    OK(aclrtDestroyStream(second));
    OK(aclrtSetDevice(0));
    EXPECT(true, holds(stream, data, &two, 4));
}

#define WAY(name) else if (strcmp(argv[argc - 1], name) == 0)
#define FAILS(call) (EXPECT(ACL_ERROR_RT_TS_ERROR, call), puts(aclGetRecentErrMsg()))
#define ABORTED(call) EXPECT(ACL_ERROR_RT_STREAM_ABORT, call)

int main(int argc, char **argv) {
    int32_t word = 1;
    join();
    OK(aclrtCreateStream(&stream));
    OK(aclrtCreateStream(&follower));
    OK(aclrtCreateEventWithFlag(&event, ACL_EVENT_SYNC));
    data = upload(&word, 4);
    OK(all_reduce(0, data, stream));

    if (argc != 2) return 2;
    WAY("stream") {
        destroy_both();
        FAILS(aclrtSynchronizeStream(stream));
        join();
        check_sum();
    }
    WAY("device") {
        destroy_both();
        FAILS(aclrtSynchronizeDevice());
    }
    WAY("query") {
        aclrtStreamStatus status;
        destroy_both();
        FAILS(aclrtStreamQuery(stream, &status));
    }
    WAY("destroy-stream") {
        destroy_both();
        FAILS(aclrtDestroyStream(stream));
    }
    WAY("reset-device") {
        destroy_both();
        OK(aclrtResetDevice(0));
        OK(aclrtSetDevice(0));
        FAILS(aclrtSynchronizeStream(stream));
    }
    WAY("copy") {
        int32_t result = -1;
        OK(aclrtMemcpyAsync(&result, 4, data, 4, ACL_MEMCPY_DEVICE_TO_HOST, stream));
        destroy_both();
        FAILS(aclrtSynchronizeStream(stream));
        EXPECT(-1, result);
    }
    WAY("event") {
        aclrtEventRecordedStatus status;
        OK(aclrtRecordEvent(event, stream));
        destroy_both();
        FAILS(aclrtQueryEventStatus(event, &status));
        FAILS(aclrtSynchronizeEvent(event));
    }
    WAY("late-event") {
        destroy_both();
        OK(aclrtRecordEvent(event, stream));
        FAILS(aclrtSynchronizeEvent(event));
    }
    WAY("follower") {
        follow();
        destroy_both();
        FAILS(aclrtSynchronizeStream(follower));
        FAILS(aclrtSynchronizeStream(stream));
    }
    WAY("late-follower") {
        destroy_both();
        follow();
        FAILS(aclrtSynchronizeStream(follower));
    }
    WAY("two-threads") {
        pthread_t other;
        aclError theirs;
        OK(pthread_create(&other, NULL, wait_on_thread, &theirs));
        OK(HcclCommDestroy(comms[1]));
        FAILS(aclrtSynchronizeStream(stream));
        OK(pthread_join(other, NULL));
        EXPECT(ACL_ERROR_RT_TS_ERROR, theirs);
    }
    WAY("second-thread") {
        pthread_t other;
        aclError theirs;
        destroy_both();
        FAILS(aclrtSynchronizeStream(stream));
        OK(pthread_create(&other, NULL, wait_on_thread, &theirs));
        OK(pthread_join(other, NULL));
        EXPECT(ACL_ERROR_RT_TS_ERROR, theirs);
        OK(aclrtSynchronizeStream(stream));
    }
    WAY("watchdog-ends") {
        for (int tries = 0; watchdogs() != 1; pause_for(5)) EXPECT(true, ++tries < 2000);
        destroy_both();
        FAILS(aclrtSynchronizeStream(stream));
        for (int tries = 0; watchdogs() != 0; pause_for(5)) EXPECT(true, ++tries < 2000);
    }
    WAY("unwatched") {
        OK(HcclCommDestroy(comms[1]));
        await_failure();
        FAILS(aclrtSynchronizeStream(stream));
    }
    WAY("healthy-communicator") {
        destroy_both();
        join();
        EXPECT(HCCL_E_TIMEOUT, all_reduce(0, data, stream));
        FAILS(aclrtSynchronizeStream(stream));
        check_sum();
    }
    WAY("suspend") {
        suspend_and_resume();
        ABORTED(aclrtSynchronizeStream(stream));
        check_sum();
    }
    WAY("retry") {
        suspend_and_resume();
        check_sum();
    }
    WAY("abort") {
        follow();
        OK(aclrtStreamAbort(stream));
        EXPECT(HCCL_E_REMOTE, all_reduce(0, data, stream));
        FAILS(aclrtSynchronizeStream(stream));
        FAILS(aclrtSynchronizeStream(follower));
    }
    WAY("destroy-force") {
        follow();
        OK(aclrtDestroyStreamForce(stream));
        FAILS(aclrtSynchronizeEvent(event));
        FAILS(aclrtSynchronizeStream(follower));
        await_failure();
    }
    else return 2;
    return aclFinalize();
}
