/* Two ranks in processes of their own, for `aicpu launch`. Include it before any other header. */
#define _DEFAULT_SOURCE
#include "rig.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* A process that hangs is ended after this long. */
enum { HANG_SECONDS = 120 };

static struct {
    HcclRootInfo root;
    atomic_int arrivals;
} *board;

/* Waits on the host until the two ranks have called this `calls` times in all. */
static inline void meet(int calls) {
    for (board->arrivals++; board->arrivals < calls;) usleep(1000);
}

/* Joins on the process's device `device`. It makes the first two calls of `meet`. */
static inline Rank join_pair(uint32_t rank, int32_t device) {
    Rank me = {rank, 2, NULL, NULL};
    OK(aclrtSetDevice(device));
    if (rank == 0) OK(HcclGetRootInfo(&board->root));
    meet(2);
    OK(HcclCommInitRootInfo(2, &board->root, rank, &me.comm));
    OK(aclrtCreateStream(&me.stream));
    return me;
}

/* Checks that an all-reduce of the two ranks' numbers works. */
static inline void check_sum(Rank me) {
    const int32_t own = (int32_t)me.rank + 1, sum = 3;
    void *data = upload(&own, sizeof own);
    OK(HcclAllReduce(data, data, 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, me.comm, me.stream));
    EXPECT(true, holds(me.stream, data, &sum, sizeof sum));
}

/* Runs `body` in a process for each rank. Each must exit with 0, or be killed by SIGKILL. */
static inline void fork_pair(void (*body)(uint32_t)) {
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (uint32_t rank = 0; rank < 2; rank++) {
        if (fork() == 0) alarm(HANG_SECONDS), body(rank), exit(0);
    }
    for (int status; wait(&status) > 0;) EXPECT(true, status == 0 || status == SIGKILL);
}
