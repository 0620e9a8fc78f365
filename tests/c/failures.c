/* Rank 0 receives what rank 1 never sends, and waits for it in the way that argv[1] names. */
#include "rig.h"

static bool is(const char *way, const char *name) { return strcmp(way, name) == 0; }

static aclError wait_for(const char *way, HcclComm comm, aclrtStream stream) {
    aclrtEvent event;
    aclrtStream follower;
    aclError error = 0;
    OK(aclrtCreateEvent(&event));
    OK(aclrtRecordEvent(event, stream));
    if (is(way, "event")) return aclrtSynchronizeEvent(event);
    if (is(way, "device")) return aclrtSynchronizeDevice();
    if (is(way, "follower")) {
        OK(aclrtCreateStream(&follower));
        OK(aclrtStreamWaitEvent(follower, event));
        return aclrtSynchronizeStream(follower);
    }
    if (is(way, "query")) {
        aclrtStreamStatus status = ACL_STREAM_STATUS_NOT_READY;
        while (!error && status == ACL_STREAM_STATUS_NOT_READY) error = aclrtStreamQuery(stream, &status);
        return error;
    }
    if (is(way, "full")) {
        while (!error) error = aclrtRecordEvent(event, stream);
        return error;
    }
    for (HcclResult seen = HCCL_SUCCESS; is(way, "async") && seen == HCCL_SUCCESS;) OK(HcclGetCommAsyncError(comm, &seen));
    return aclrtSynchronizeStream(stream);
}

int main(int argc, char **argv) {
    const char *way = argv[argc - 1];
    HcclRootInfo root;
    HcclCommConfig config;
    HcclComm comms[2];
    aclrtStream stream;
    OK(aclInit(NULL));
    OK(HcclGetRootInfo(&root));
    HcclCommConfigInit(&config);
    /* With no limit at all, only a poll can end the wait. */
    config.hcclExecTimeOut = is(way, "timeout") ? 1 : 0;
    OK(HcclGroupStart());
    for (int rank = 1; rank >= 0; rank--) {
        OK(aclrtSetDevice(rank));
        OK(HcclCommInitRootInfoConfig(2, &root, rank, &config, &comms[rank]));
    }
    OK(HcclGroupEnd());

    int32_t word = 0;
    OK(aclrtCreateStream(&stream));
    OK(HcclRecv(upload(&word, 4), 1, HCCL_DATA_TYPE_INT32, 1, comms[0], stream));
    if (!is(way, "timeout")) {
        EXPECT(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, aclrtSynchronizeStreamWithTimeout(stream, 1));
        OK(HcclCommDestroy(comms[1]));
    }
    EXPECT(ACL_ERROR_RT_TS_ERROR, wait_for(way, comms[0], stream));
    puts(aclGetRecentErrMsg());

    HcclResult seen;
    OK(HcclGetCommAsyncError(comms[0], &seen));
    EXPECT(HCCL_E_REMOTE, seen);
    EXPECT(true, HcclBarrier(comms[0], stream) != HCCL_SUCCESS);
    OK(HcclCommDestroy(comms[0]));
    return aclFinalize();
}
