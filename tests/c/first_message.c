/* Each of two ranks begins with a group that sends before it receives. It prints what its HcclSend returns. */
#include "rig.h"

static void swap(Rank me) {
    void *own = upload(&me.rank, 4), *other = upload(&me.rank, 4);
    OK(HcclGroupStart());
    HcclResult sent = HcclSend(own, 1, HCCL_DATA_TYPE_UINT32, !me.rank, me.comm, me.stream);
    EXPECT(sent, HcclRecv(other, 1, HCCL_DATA_TYPE_UINT32, !me.rank, me.comm, me.stream));
    OK(HcclGroupEnd());
    EXPECT(true, holds(me.stream, other, &(uint32_t){sent ? me.rank : !me.rank}, 4));
    printf("%d", sent);
}

int main(void) {
    run_ranks(2, NULL, swap);
    return 0;
}
