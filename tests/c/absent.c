/* Three ranks add up a number, and then the last one does not call again. With the argument `leaves` it destroys its
 * communicator. The others must get an error from CANN's own wait. */
#define _DEFAULT_SOURCE
#include "rig.h"

static pthread_barrier_t finished;
static bool leaves;
static HcclRootInfo root;

static HcclResult add(HcclComm comm, void *data, aclrtStream stream) {
    return HcclAllReduce(data, data, 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, comm, stream);
}

static void *run(void *number) {
    const uint32_t rank = (uint32_t)(uintptr_t)number;
    HcclComm comm;
    aclrtStream stream;
    OK(aclrtSetDevice((int32_t)rank));
    OK(HcclCommInitRootInfo(3, &root, rank, &comm));
    OK(aclrtCreateStream(&stream));
    void *data = upload(&(int32_t){1}, 4);
    OK(add(comm, data, stream));
    EXPECT(true, holds(stream, data, &(int32_t){3}, 4));
    pthread_barrier_wait(&finished);
    if (rank == 2 && leaves) OK(HcclCommDestroy(comm));
    if (rank != 2) {
        HcclResult seen;
        EXPECT(true, add(comm, data, stream) || aclrtSynchronizeStream(stream));
        OK(HcclGetCommAsyncError(comm, &seen));
        EXPECT(HCCL_E_REMOTE, seen);
        printf("rank %u has been told\n", rank);
    }
    pthread_barrier_wait(&finished);
    if (rank != 2 || !leaves) OK(HcclCommDestroy(comm));
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t threads[3];
    leaves = !strcmp(arguments[count - 1], "leaves");
    OK(HcclGetRootInfo(&root));
    OK(pthread_barrier_init(&finished, NULL, 3));
    for (uintptr_t rank = 0; rank < 3; rank++) OK(pthread_create(&threads[rank], NULL, run, (void *)rank));
    for (int rank = 0; rank < 3; rank++) OK(pthread_join(threads[rank], NULL));
    return 0;
}
