/* Configs, names, sub-communicators, suspending, and one thread that drives every rank. */
#include "rig.h"

_Static_assert(sizeof(HcclCommConfig) == 2248 && offsetof(HcclCommConfig, hcclExecTimeOut) == 316, "HCCL's layout");
_Static_assert(sizeof(HcclRootInfo) == 4108 && sizeof(HcclSendRecvItem) == 32, "HCCL's layout");

static void expect_sum(HcclComm comm, aclrtStream stream, int32_t own, int32_t total) {
    void *data = upload(&own, sizeof own);
    OK(HcclAllReduce(data, data, 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, comm, stream));
    EXPECT(true, holds(stream, data, &total, sizeof total));
    OK(aclrtFree(data));
}

static void expect_name(HcclComm comm, const char *wanted) {
    char name[COMM_NAME_MAX_LENGTH];
    HcclComm found;
    OK(HcclGetCommName(comm, name));
    OK(strcmp(name, wanted));
    OK(HcclCommGetHandleWithName(name, &found));
    EXPECT(true, found == comm);
}

static void split_and_suspend(Rank me) {
    HcclCommConfig config;
    HcclCommConfigInit(&config);
    HcclComm sub = NULL, again;
    uint32_t members[] = {2, 0}, place = me.rank == 0, number;
    expect_name(me.comm, "world");
    if (me.rank == 1) {
        OK(HcclCreateSubCommConfig(&me.comm, 0, NULL, 0xFFFFFFFF, 0, &config, &sub));
        EXPECT(true, sub == NULL);
    } else {
        EXPECT(HCCL_E_PARA, HcclCreateSubCommConfig(&me.comm, 2, members, 9, !place, &config, &sub));
        OK(HcclCreateSubCommConfig(&me.comm, 2, members, 9, place, &config, &sub));
        EXPECT(HCCL_E_PARA, HcclCreateSubCommConfig(&me.comm, 2, members, 9, place, &config, &again));
        expect_name(sub, "world_sub_9");
        OK(HcclGetRankId(sub, &number));
        EXPECT(place, number);
        OK(HcclGetRankSize(sub, &number));
        EXPECT(2, number);
        expect_sum(sub, me.stream, 1 << me.rank, 5);
        OK(HcclCommDestroy(sub));
    }

    HcclCommStatus status;
    OK(HcclCommSuspend(me.comm));
    OK(HcclCommGetStatus("world", &status));
    EXPECT(HCCL_COMM_STATUS_SUSPENDING, status);
    EXPECT(HCCL_E_SUSPENDING, HcclBarrier(me.comm, me.stream));
    OK(HcclCommResume(me.comm));
    OK(HcclCommGetStatus("world", &status));
    EXPECT(HCCL_COMM_STATUS_READY, status);
    expect_sum(me.comm, me.stream, 1 << me.rank, 7);
}

/* More than the 1 MiB that the config allows at a time. */
static void send_much(Rank me) {
    enum { COUNT = 800000 };
    int32_t *wanted = malloc(4 * COUNT);
    for (int i = 0; i < COUNT; i++) wanted[i] = me.rank ? 0 : i;
    void *data = upload(wanted, 4 * COUNT);
    OK(HcclBroadcast(data, COUNT, HCCL_DATA_TYPE_INT32, 0, me.comm, me.stream));
    for (int i = 0; i < COUNT; i++) wanted[i] = i;
    EXPECT(true, holds(me.stream, data, wanted, 4 * COUNT));
}

static void drive_both(HcclComm comms[2], const int32_t devices[2]) {
    aclrtStream streams[2];
    int32_t totals[2] = {0, 0};
    OK(HcclGroupStart());
    for (int32_t rank = 0; rank < 2; rank++) {
        int32_t own = 20 + rank;
        OK(aclrtSetDevice(devices[rank]));
        OK(aclrtCreateStream(&streams[rank]));
        void *data = upload(&own, 4);
        OK(HcclAllReduce(data, data, 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, comms[rank], streams[rank]));
        /* This must not wait, since the other rank has yet to call. */
        OK(aclrtMemcpyAsync(&totals[rank], 4, data, 4, ACL_MEMCPY_DEVICE_TO_HOST, streams[rank]));
    }
    OK(HcclGroupEnd());
    for (int rank = 0; rank < 2; rank++) {
        OK(aclrtSetDevice(devices[rank]));
        OK(aclrtSynchronizeStream(streams[rank]));
        EXPECT(41, totals[rank]);
    }
    for (int rank = 0; rank < 2; rank++) OK(HcclCommDestroy(comms[rank]));
}

int main(void) {
    OK(aclInit(NULL));
    HcclCommConfig config;
    HcclCommConfigInit(&config);
    strcpy(config.hcclCommName, "world");
    run_ranks(3, &config, split_and_suspend);

    /* An old caller's struct ends before the name, and what follows it is not read. */
    const uint64_t old_size = offsetof(HcclCommConfig, hcclCommName);
    memcpy(config.reserved, &old_size, sizeof old_size);
    memset((char *)&config + old_size, 0xEE, sizeof config - old_size);
    config.hcclBufferSize = 1;
    run_ranks(2, &config, send_much);

    HcclComm comms[2];
    int32_t devices[2] = {5, 3};
    OK(HcclCommInitAll(2, devices, comms));
    drive_both(comms, devices);

    HcclRootInfo root;
    OK(HcclGetRootInfo(&root));
    OK(HcclGroupStart());
    for (uint32_t rank = 0; rank < 2; rank++) {
        OK(aclrtSetDevice(devices[rank]));
        OK(HcclCommInitRootInfo(2, &root, rank, &comms[rank]));
    }
    OK(HcclGroupEnd());
    drive_both(comms, devices);

    HcclConfigValue level = {2};
    OK(HcclSetConfig(HCCL_DETERMINISTIC, level));
    level.value = 0;
    OK(HcclGetConfig(HCCL_DETERMINISTIC, &level));
    EXPECT(2, level.value);
    return aclFinalize();
}
