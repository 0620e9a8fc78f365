/* Gives every operator each kind of bad buffer in each position, and checks the reason. */
#include "rig.h"

enum { COUNT = 100, BLOCK = 4 * COUNT };
static const HcclDataType I32 = HCCL_DATA_TYPE_INT32;
static const HcclReduceOp SUM = HCCL_REDUCE_SUM;

/* Each operator's name for its input and its output on rank 1, and how many blocks each has. */
static const struct {
    const char *roles[2];
    int blocks[2];
} OPERATORS[] = {
    {{"input", "output"}, {1, 1}}, {{"input", "output"}, {1, 1}}, {{"input", "output"}, {2, 1}},
    {{"input", "output"}, {2, 1}}, {{"buffer", NULL}, {1, 0}},    {{"input", "output"}, {2, 1}},
    {{"input", "output"}, {1, 2}}, {{"input", "output"}, {1, 2}}, {{"input", "output"}, {2, 2}},
    {{"input", "output"}, {2, 2}}, {{"input", "output"}, {2, 2}},
    {{"input to rank 0", NULL}, {1, 0}}, {{NULL, "output from rank 0"}, {0, 1}},
    {{"input to rank 0", "output from rank 0"}, {1, 1}}, {{"input to rank 0", NULL}, {1, 0}},
};

static HcclResult call(size_t which, void *in, void *out, HcclComm comm, aclrtStream stream) {
    const uint64_t counts[4] = {COUNT, COUNT, COUNT, COUNT}, offsets[2] = {0, COUNT};
    HcclSendRecvItem items[2] = {{HCCL_SEND, in, COUNT, I32, 0}, {HCCL_RECV, out, COUNT, I32, 0}};
    switch (which) {
    case 0: return HcclAllReduce(in, out, COUNT, I32, SUM, comm, stream);
    case 1: return HcclReduce(in, out, COUNT, I32, SUM, 1, comm, stream);
    case 2: return HcclReduceScatter(in, out, COUNT, I32, SUM, comm, stream);
    case 3: return HcclReduceScatterV(in, counts, offsets, out, COUNT, I32, SUM, comm, stream);
    case 4: return HcclBroadcast(in, COUNT, I32, 0, comm, stream);
    case 5: return HcclScatter(in, out, COUNT, I32, 1, comm, stream);
    case 6: return HcclAllGather(in, out, COUNT, I32, comm, stream);
    case 7: return HcclAllGatherV(in, COUNT, out, counts, offsets, I32, comm, stream);
    case 8: return HcclAlltoAll(in, COUNT, I32, out, COUNT, I32, comm, stream);
    case 9: return HcclAlltoAllV(in, counts, offsets, I32, out, counts, offsets, I32, comm, stream);
    case 10: return HcclAlltoAllVC(in, counts, I32, out, I32, comm, stream);
    case 11: return HcclSend(in, COUNT, I32, 0, comm, stream);
    case 12: return HcclRecv(out, COUNT, I32, 0, comm, stream);
    case 13: return HcclBatchSendRecv(items, 2, comm, stream);
    }
    OK(HcclGroupStart());
    HcclResult result = HcclSend(in, COUNT, I32, 0, comm, stream);
    OK(HcclGroupEnd());
    return result;
}

static char *allocate(int32_t device, size_t bytes) {
    void *memory;
    OK(aclrtSetDevice(device) || aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST) || aclrtSetDevice(1));
    return memory;
}

static void refuse_all(Rank me) {
    char *good = allocate(1, 2 * BLOCK), *freed = allocate(1, 2 * BLOCK), on_stack[2 * BLOCK];
    void *pinned;
    OK(aclrtMallocHost(&pinned, 2 * BLOCK) || aclrtFree(freed));
    for (size_t which = 0; which < sizeof OPERATORS / sizeof *OPERATORS; which++) {
        for (int side = 0; side < 2; side++) {
            const char *role = OPERATORS[which].roles[side];
            if (role == NULL) continue;
            int bytes = OPERATORS[which].blocks[side] * BLOCK;
            char is_short[100], overruns[100], wanted[200];
            sprintf(is_short, "needs %d bytes, and its allocation has %d (", bytes, bytes - 4);
            sprintf(overruns, "needs %d bytes, and its allocation has %d left", bytes, bytes - 8);
            const struct { void *pointer; const char *reason; } faults[] = {
                {allocate(1, (size_t)bytes - 4), is_short}, {allocate(1, (size_t)bytes) + 8, overruns},
                {on_stack, "is not device memory"}, {pinned, "is not device memory"}, {freed, "has been freed"},
                {allocate(5, (size_t)bytes), "is memory of another device, physical device 5"},
            };
            for (size_t at = 0; at < sizeof faults / sizeof *faults; at++) {
                void *bad = faults[at].pointer;
                EXPECT(HCCL_E_PARA, call(which, side ? good : bad, side ? bad : good, me.comm, me.stream));
                sprintf(wanted, "rank 1's %s %s", role, faults[at].reason);
                EXPECT(true, strstr(aclGetRecentErrMsg(), wanted) != NULL);
            }
        }
    }
}

/* The communicator still works, on a buffer that ends where its allocation does. */
static void run(Rank me) {
    const int32_t ones[2] = {1, 1}, wanted[2] = {1, 2};
    if (me.rank == 1) refuse_all(me);
    int32_t *data = upload(ones, sizeof ones);
    OK(HcclAllReduce(data + 1, data + 1, 1, I32, SUM, me.comm, me.stream));
    EXPECT(true, holds(me.stream, data, wanted, sizeof wanted));
}

int main(void) {
    run_ranks(2, NULL, run);
    return aclFinalize();
}
