/* One thread drives three devices. With `all`, it reduces on them all, and then sends between two. With `pair` it only
 * sends, so nothing tells the virtual NPU who drives the third. */
#include "rig.h"

enum { RANKS = 3 };

int main(int count, char **arguments) {
    HcclComm comms[RANKS];
    aclrtStream streams[RANKS];
    void *data[RANKS];
    EXPECT(2, count);
    const bool all = !strcmp(arguments[1], "all");
    OK(HcclCommInitAll(RANKS, (int32_t[]){0, 1, 2}, comms));
    for (int32_t rank = 0; rank < RANKS; rank++) {
        OK(aclrtSetDevice(rank));
        OK(aclrtCreateStream(&streams[rank]));
        data[rank] = upload(&(int32_t){rank + 1}, 4);
        if (all) OK(HcclAllReduce(data[rank], data[rank], 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, comms[rank], streams[rank]));
    }
    OK(aclrtSynchronizeStream(streams[2]));
    OK(aclrtSetDevice(0));
    OK(HcclSend(data[0], 1, HCCL_DATA_TYPE_INT32, 1, comms[0], streams[0]));
    OK(aclrtSetDevice(1));
    OK(HcclRecv(data[1], 1, HCCL_DATA_TYPE_INT32, 0, comms[1], streams[1]));
    EXPECT(true, holds(streams[1], data[1], &(int32_t){all ? 6 : 1}, 4));
    for (int rank = 0; rank < RANKS; rank++) OK(HcclCommDestroy(comms[rank]));
    int32_t current;
    OK(aclrtGetDevice(&current));
    EXPECT(1, current);
    return aclFinalize();
}
