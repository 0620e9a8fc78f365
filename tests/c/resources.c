/* What the libraries say when a call fails, and what they hold when none does. */
#include "pair.h"

#include <dirent.h>

/* Only the last call may print. */
static void probes(void) {
    int32_t device;
    aclrtContext context;
    aclrtNotify never;
    OK(aclInit(NULL));
    EXPECT(ACL_ERROR_REPEAT_INITIALIZE, aclInit(NULL));
    EXPECT(ACL_ERROR_RT_CONTEXT_NULL, aclrtGetDevice(&device));
    EXPECT(ACL_ERROR_RT_CONTEXT_NULL, aclrtGetCurrentContext(&context));
    OK(aclrtSetDevice(0) || aclrtCreateNotify(&never, ACL_NOTIFY_DEFAULT) || aclrtWaitAndResetNotify(never, NULL, 0));
    EXPECT(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, aclrtSynchronizeStreamWithTimeout(NULL, 1));
    EXPECT(ACL_ERROR_RT_INVALID_DEVICEID, aclrtSetDevice(8));
    puts(aclGetRecentErrMsg());
}

static int entries(const char *path) {
    DIR *folder = opendir(path);
    int count = 0;
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

/* Unused root info takes no more threads or sockets, and any of it can still be used, once. */
static void root_infos(void) {
    static HcclRootInfo roots[200];
    HcclComm comm;
    OK(HcclGetRootInfo(&roots[0]));
    int threads = entries("/proc/self/task"), files = entries("/proc/self/fd");
    for (int index = 1; index < 200; index++) OK(HcclGetRootInfo(&roots[index]));
    EXPECT(threads, entries("/proc/self/task"));
    EXPECT(files, entries("/proc/self/fd"));
    OK(aclrtSetDevice(0));
    for (int index = 0; index < 200; index += 99) {
        OK(HcclCommInitRootInfo(1, &roots[index], 0, &comm) || HcclCommDestroy(comm));
        EXPECT(HCCL_E_TCP_CONNECT, HcclCommInitRootInfo(1, &roots[index], 0, &comm));
    }
}

/* Rank 0 gives up, and then rank 1 comes. */
static void late(void) {
    HcclRootInfo root;
    HcclComm comm;
    OK(aclrtSetDevice(0) || HcclGetRootInfo(&root));
    for (uint32_t rank = 0; rank < 2; rank++) {
        EXPECT(true, HcclCommInitRootInfo(2, &root, rank, &comm) != 0);
        puts(aclGetRecentErrMsg());
    }
}

/* The first process takes 1000 streams of device 0. The second has a communicator, and takes the rest. */
static void exhaust(uint32_t rank) {
    aclrtStream stream;
    aclrtNotify notify;
    HcclComm comm;
    int32_t device = 0;
    OK(setenv("RANK", rank ? "1" : "0", 1) || setenv("WORLD_SIZE", "2", 1) || aclrtSetDevice(device));
    for (int index = 0; index < 1000 && rank == 0; index++) OK(aclrtCreateStream(&stream));
    meet(2);
    if (rank == 1) {
        OK(HcclCommInitAll(1, &device, &comm));
        while (aclrtCreateStream(&stream) == 0) continue;
        EXPECT(HCCL_E_UNAVAIL, HcclCommInitAll(1, &device, &comm));
        while (aclrtCreateNotify(&notify, ACL_NOTIFY_DEFAULT) == 0) continue;
    }
    meet(4);
}

int main(int count, char **arguments) {
    EXPECT(2, count);
    if (strcmp(arguments[1], "probes") == 0) probes();
    if (strcmp(arguments[1], "root-infos") == 0) root_infos();
    if (strcmp(arguments[1], "late") == 0) late();
    if (strcmp(arguments[1], "exhaust") == 0) fork_pair(exhaust);
    return 0;
}
