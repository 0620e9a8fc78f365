/* Calls one operator, of whichever libhccl.so is found. */
#include "rig.h"

static void broadcast(Rank me) {
    void *data = upload(&me.rank, 4);
    OK(HcclBroadcast(data, 1, HCCL_DATA_TYPE_UINT32, 0, me.comm, me.stream));
    if (!holds(me.stream, data, &me.rank, 4)) puts("the data has moved");
}

int main(void) {
    OK(aclInit(NULL));
    run_ranks(2, NULL, broadcast);
    return aclFinalize();
}
