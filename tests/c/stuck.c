/* Three ranks that wait for each other. The arguments are a scenario, and `threads` or `processes`. */
#define _DEFAULT_SOURCE
#include "rig.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 3 };

static struct {
    HcclRootInfo roots[RANKS];
    atomic_int ready[RANKS], arrived;
} *shared;
static const char *scenario;

static bool is(const char *name) { return !strcmp(scenario, name); }

static void meet(int round) {
    for (shared->arrived++; shared->arrived < round * RANKS;) usleep(1000);
}

static HcclComm join(int slot, uint32_t ranks, uint32_t rank) {
    HcclComm comm;
    if (rank == 0) OK(HcclGetRootInfo(&shared->roots[slot])), shared->ready[slot] = 1;
    while (!shared->ready[slot]) usleep(1000);
    OK(HcclCommInitRootInfo(ranks, &shared->roots[slot], rank, &comm));
    return comm;
}

static HcclResult add(HcclComm comm, void *data, aclrtStream stream) {
    return HcclAllReduce(data, data, 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, comm, stream);
}

/* In "crossed", all ranks share two communicators, and the last uses them in the other order. In
 * "ring", each pair of neighbours has one, so no rank belongs to all that are in the cycle. In
 * "chained", they are crossed as in a framework: each has a stream, and an event orders the two. */
static void deadlock(uint32_t rank, void *data, aclrtStream stream) {
    HcclComm comms[2];
    for (uint32_t slot = 0; slot < RANKS; slot++) {
        if (!is("ring") && slot < 2) comms[rank == RANKS - 1 ? !slot : slot] = join(slot, RANKS, rank);
        if (is("ring") && slot == rank) comms[0] = join(slot, 2, 0);
        if (is("ring") && (slot + 1) % RANKS == rank) comms[1] = join(slot, 2, 1);
    }
    aclrtStream second = stream;
    aclrtEvent event;
    if (is("chained")) OK(aclrtCreateStream(&second) || aclrtCreateEventWithFlag(&event, ACL_EVENT_SYNC));
    meet(1);
    EXPECT(true, add(comms[0], data, stream) ||
                     (is("chained") && (aclrtRecordEvent(event, stream) || aclrtStreamWaitEvent(second, event))) ||
                     add(comms[1], data, second) || aclrtSynchronizeStream(second));
    meet(2);
}

/* Rank 0 gives up in three ways before the last rank calls. The sum is right all the same. */
static void give_up(uint32_t rank, void *data, aclrtStream stream) {
    HcclComm comm = join(0, RANKS, rank);
    if (rank != RANKS - 1) OK(add(comm, data, stream));
    meet(1);
    if (rank == 0) {
        aclrtEvent event;
        aclrtStream follower;
        OK(aclrtCreateEventWithFlag(&event, ACL_EVENT_SYNC));
        OK(aclrtCreateStream(&follower));
        OK(aclrtRecordEvent(event, stream));
        OK(aclrtStreamWaitEvent(follower, event));
        EXPECT(true, aclrtSynchronizeStreamWithTimeout(stream, 300) != 0);
        printf("stream: %s\n", aclGetRecentErrMsg());
        EXPECT(true, aclrtSynchronizeEventWithTimeout(event, 20) != 0);
        printf("event: %s\n", aclGetRecentErrMsg());
        EXPECT(true, aclrtSynchronizeStreamWithTimeout(follower, 20) != 0);
        printf("follower: %s\n", aclGetRecentErrMsg());
        fflush(stdout);
    }
    meet(2);
    if (rank == RANKS - 1) OK(add(comm, data, stream));
    EXPECT(true, holds(stream, data, &(int32_t){RANKS}, 4));
    OK(HcclCommDestroy(comm));
}

static void *run(void *number) {
    const uint32_t rank = (uint32_t)(uintptr_t)number;
    aclrtStream stream;
    OK(aclrtSetDevice((int32_t)rank));
    OK(aclrtCreateStream(&stream));
    (is("impatient") ? give_up : deadlock)(rank, upload(&(int32_t){1}, 4), stream);
    return NULL;
}

int main(int count, char **arguments) {
    EXPECT(3, count);
    scenario = arguments[1];
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const bool forks = !strcmp(arguments[2], "processes");
    pthread_t threads[RANKS];
    for (uintptr_t rank = 0; rank < RANKS; rank++) {
        if (!forks) OK(pthread_create(&threads[rank], NULL, run, (void *)rank));
        else if (fork() == 0) alarm(120), run((void *)rank), exit(0);
    }
    for (int rank = 0, status = 0; rank < RANKS; rank++) {
        if (forks) wait(&status);
        else status = pthread_join(threads[rank], NULL);
        OK(status);
    }
    return 0;
}
