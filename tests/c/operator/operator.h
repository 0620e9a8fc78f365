/* A custom operator: each rank's output is its input plus the input of the rank before it. */
#include <hccl/hccl_types.h>
#include <hccl/hcomm_primitives.h>

/* How the data crosses, or what goes wrong. */
enum Way {
    WRITE, WRITE_WITH_NOTIFY, WRITE_REDUCE, WRITE_REDUCE_WITH_NOTIFY, READ, READ_REDUCE, DESCRIPTORS, WAYS,
    BAD_ARGUMENTS = WAYS, WAIT_FIRST, NO_HANDSHAKE, RETURN_EARLY, FORGET_RELEASE
};
/* Notifies of a channel. */
enum { READY, DONE };

struct Resources {
    ThreadHandle main, helper;
    ChannelHandle next, previous;
    int32_t *buffer, *next_buffer, *previous_buffer;
    uint64_t buffer_bytes;
};

struct Call {
    _Alignas(16) char name[128];
    const struct Resources *resources;
    ThreadHandle host, stale;
    int32_t *input, *output;
    uint64_t count, slice;
    enum Way way;
    uint32_t timeout;
    bool batch, acquire;
};

#define TRY(call) do { int status_ = (call); if (status_) return status_; } while (0)
#define EXPECT(code, call) printf("%s %d %d %s\n", side(), (code), (int)(call), #call)
#define SUM HCOMM_DATA_TYPE_INT32, HCOMM_REDUCE_SUM

/* Program and kernel each define this, and neither may get the other's. */
const char *side(void);

/* One slice, on a kernel's thread or the host's. Afterwards the output has the sum. */
static inline int add_slice(const struct Resources *own, ThreadHandle thread, enum Way way, int32_t *input,
                            int32_t *output, uint64_t count, uint32_t timeout) {
    const uint64_t bytes = count * sizeof *input;
    const bool reads = way == READ || way == READ_REDUCE;
    const bool reduces_there = way == WRITE_REDUCE || way == WRITE_REDUCE_WITH_NOTIFY;
    /* Whose buffer this rank uses, and who uses its own. */
    const ChannelHandle owner = reads ? own->previous : own->next, user = reads ? own->next : own->previous;

    if (reads || reduces_there) TRY(HcommLocalCopyOnThread(thread, own->buffer, input, bytes));
    if (way == WAIT_FIRST) TRY(HcommChannelNotifyWaitOnThread(thread, owner, READY, timeout));
    if (way != NO_HANDSHAKE) {
        TRY(HcommChannelNotifyRecordOnThread(thread, user, READY));
        TRY(HcommChannelNotifyWaitOnThread(thread, owner, READY, timeout));
    }
    HcommBatchTransferDesc steps[2] = {
        {HCOMM_TRANSFER_TYPE_WRITE, {0}, {.write = {bytes, own->next_buffer, input}}},
        {HCOMM_TRANSFER_TYPE_NOTIFY_RECORD, {0}, {.notifyRecord = {DONE}}},
    };
    switch (way) {
    case DESCRIPTORS: TRY(HcommBatchTransferOnThread(thread, owner, steps, 2)); break;
    case WRITE_WITH_NOTIFY: TRY(HcommWriteWithNotifyOnThread(thread, owner, own->next_buffer, input, bytes, DONE)); break;
    case WRITE_REDUCE_WITH_NOTIFY:
        TRY(HcommWriteReduceWithNotifyOnThread(thread, owner, own->next_buffer, input, count, SUM, DONE));
        break;
    default:
        if (way == READ_REDUCE) TRY(HcommLocalCopyOnThread(thread, output, input, bytes));
        TRY(way == READ           ? HcommReadOnThread(thread, owner, output, own->previous_buffer, bytes)
            : way == READ_REDUCE  ? HcommReadReduceOnThread(thread, owner, output, own->previous_buffer, count, SUM)
            : way == WRITE_REDUCE ? HcommWriteReduceOnThread(thread, owner, own->next_buffer, input, count, SUM)
                                  : HcommWriteOnThread(thread, owner, own->next_buffer, input, bytes));
        TRY(HcommChannelFenceOnThread(thread, owner));
        if (way != NO_HANDSHAKE) TRY(HcommChannelNotifyRecordOnThread(thread, owner, DONE));
    }
    if (way != NO_HANDSHAKE) TRY(HcommChannelNotifyWaitOnThread(thread, user, DONE, timeout));
    if (!reads) TRY(HcommLocalCopyOnThread(thread, output, own->buffer, bytes));
    return reduces_there || way == READ_REDUCE ? 0 : HcommLocalReduceOnThread(thread, output, input, count, SUM);
}

/* What the primitives of both sides refuse. */
#define EXPECT_REFUSALS(own, thread, stale, data) do { \
    EXPECT(HCCL_E_PTR, HcommLocalCopyOnThread(0, data, data + 1, 4)); \
    EXPECT(HCCL_E_PTR, HcommLocalCopyOnThread(thread, NULL, data, 4)); \
    EXPECT(HCCL_E_NOT_FOUND, HcommLocalCopyOnThread(stale, data, data + 1, 4)); \
    EXPECT(HCCL_E_NOT_FOUND, HcommLocalCopyOnThread(~0ull, data, data + 1, 4)); \
    EXPECT(HCCL_E_NOT_FOUND, HcommLocalCopyOnThread(own->next, data, data + 1, 4)); \
    EXPECT(HCCL_E_PARA, HcommLocalReduceOnThread(thread, data, data + 1, 1, 13, HCOMM_REDUCE_SUM)); \
    EXPECT(HCCL_E_PARA, HcommLocalReduceOnThread(thread, data, data + 1, 1, HCOMM_DATA_TYPE_INT32, 256)); \
    EXPECT(HCCL_E_PARA, HcommLocalReduceOnThread(thread, data, data + 1, 1ull << 62, SUM)); \
    EXPECT(HCCL_E_NOT_SUPPORT, HcommLocalReduceOnThread(thread, data, data + 2, 1, HCOMM_DATA_TYPE_INT64, 0)); \
    EXPECT(HCCL_E_NOT_SUPPORT, HcommLocalReduceOnThread(thread, data, data + 1, 1, HCOMM_DATA_TYPE_HIF8, 0)); \
    EXPECT(HCCL_E_PTR, HcommThreadNotifyWaitOnThread(thread, 99, 1)); \
    EXPECT(HCCL_E_PTR, HcommThreadNotifyRecordOnThread(thread, thread, 99)); \
    EXPECT(HCCL_E_NOT_FOUND, HcommThreadNotifyRecordOnThread(thread, stale, 0)); \
    EXPECT(HCCL_E_PTR, HcommChannelNotifyRecordOnThread(thread, 0, 0)); \
    EXPECT(HCCL_E_NOT_FOUND, HcommChannelNotifyRecordOnThread(thread, thread, 0)); \
    EXPECT(HCCL_E_PARA, HcommChannelNotifyRecordOnThread(thread, own->next, 4)); \
    EXPECT(HCCL_E_PARA, HcommChannelNotifyWaitOnThread(thread, own->next, 4, 1)); \
    EXPECT(HCCL_E_PARA, HcommWriteOnThread(thread, own->next, data, data + 1, 4)); \
    EXPECT(HCCL_E_PARA, HcommReadOnThread(thread, own->next, data, own->next_buffer + 1, own->buffer_bytes)); \
    EXPECT(HCCL_E_PARA, HcommSetNotifyWaitTimeOut(-1)); \
    EXPECT(HCCL_E_PARA, HcommBatchModeEnd("another")); \
    EXPECT(HCCL_E_NOT_SUPPORT, HcommFenceOnThread(thread)); \
} while (0)

/* The headers leave out what is not supported. */
int32_t HcommFenceOnThread(ThreadHandle thread);
