/* Processes that fork after they have used the libraries. */
#include "pair.h"

static uint32_t victim;

/* The child of the killed rank lives until the survivor has its error, so its end cannot be the cause. */
static void killed(uint32_t rank) {
    Rank me = join_pair(rank, (int32_t)rank);
    check_sum(me);
    meet(4);
    if (rank == victim) {
        if (fork() == 0) alarm(HANG_SECONDS), meet(6), _Exit(0);
        raise(SIGKILL);
    }
    EXPECT(true, HcclBarrier(me.comm, me.stream) || aclrtSynchronizeStream(me.stream));
    meet(6);
}

/* A child can neither use its parent's communicator nor harm it. */
static void inherited(uint32_t rank) {
    Rank me = join_pair(rank, (int32_t)rank);
    int status;
    check_sum(me);
    if (fork() == 0) {
        alarm(HANG_SECONDS);
        EXPECT(HCCL_E_PARA, HcclBarrier(me.comm, me.stream));
        OK(HcclCommDestroy(me.comm) || aclFinalize());
        _Exit(0);
    }
    wait(&status);
    OK(status);
    check_sum(me);
    OK(HcclCommDestroy(me.comm));
}

/* Parent and child make calls at the same time, and neither may get the other's replies. */
static void calls(void) {
    const int32_t values[2] = {5, 6};
    aclrtStream stream;
    int status;
    OK(aclrtSetDevice(0) || aclrtCreateStream(&stream));
    int32_t *data = upload(values, sizeof values);
    int is_child = fork() == 0;
    alarm(HANG_SECONDS);
    if (is_child && aclrtSynchronizeStream(stream) != 0) printf("refused: %s\n", aclGetRecentErrMsg()), exit(0);
    for (int round = 0; round < 100; round++) EXPECT(true, holds(stream, data + is_child, values + is_child, 4));
    if (is_child) puts("served"), exit(0);
    wait(&status);
    OK(status);
}

int main(int count, char **arguments) {
    if (count == 3) victim = (uint32_t)atoi(arguments[2]), fork_pair(killed);
    else if (count == 2) fork_pair(inherited);
    else calls();
    return 0;
}
