/* A user's own libhccl.so, on top of our libhcomm. */
#include "rig.h"

HcclResult HcclBroadcast(void *data, uint64_t count, HcclDataType type, uint32_t root, HcclComm comm,
                         aclrtStream stream) {
    uint32_t ranks;
    (void)data, (void)count, (void)type, (void)root;
    OK(HcclGetRankSize(comm, &ranks));
    printf("my own broadcast to %u ranks\n", ranks);
    return HcclBarrier(comm, stream);
}
