/* An all-gather without staging: a rank writes into its peers' registered outputs, or reads their registered inputs. */
#include <hccl/hccl_diag.h>
#include <hccl/hcomm_primitives.h>

enum { RANKS = 5, COUNT = 3000, BYTES = COUNT * sizeof(int32_t) };
enum Way { WRITE, READ, DESCRIPTORS, WAYS, OUT_OF_BOUNDS = WAYS };
/* Notifies of a channel. */
enum { READY, DONE };

struct Peer {
    ChannelHandle channel;
    int32_t *input, *output;
};

struct Call {
    char name[128];
    ThreadHandle thread, host;
    uint32_t rank, timeout;
    enum Way way;
    /* This rank's own place has its own buffers. */
    struct Peer peers[RANKS];
};

#define TRY(call) do { int status_ = (call); if (status_) return status_; } while (0)
#define EACH_PEER(peer) for (uint32_t peer = 0; peer < RANKS; peer++) if (peer != call->rank)

static inline int meet(const struct Call *call, uint32_t notify) {
    EACH_PEER(peer) TRY(HcommChannelNotifyRecordOnThread(call->thread, call->peers[peer].channel, notify));
    EACH_PEER(peer) TRY(HcommChannelNotifyWaitOnThread(call->thread, call->peers[peer].channel, notify, call->timeout));
    return 0;
}

/* Each range leaves what the channel reaches: by one element, or by being another peer's. */
static inline int is_refused(const struct Call *call) {
    const struct Peer *own = &call->peers[call->rank], *next = &call->peers[(call->rank + 1) % RANKS],
                      *other = &call->peers[(call->rank + 2) % RANKS];
    return HcommWriteOnThread(call->thread, next->channel, next->output + 1, own->output, RANKS * BYTES) == HCCL_E_PARA &&
           HcommReadOnThread(call->thread, next->channel, own->output, next->input - 1, BYTES) == HCCL_E_PARA &&
           HcommWriteOnThread(call->thread, next->channel, other->output, own->input, BYTES) == HCCL_E_PARA;
}

/* On a kernel's thread or the host's. */
static inline int gather(const struct Call *call) {
    const struct Peer *own = &call->peers[call->rank];
    const uint32_t place = call->rank * COUNT;
    if (call->way == OUT_OF_BOUNDS) TRY(!is_refused(call));
    TRY(HcommLocalCopyOnThread(call->thread, own->output + place, own->input, BYTES));
    TRY(meet(call, READY));
    EACH_PEER(number) {
        const struct Peer *peer = &call->peers[number];
        HcommBatchTransferDesc step = {HCOMM_TRANSFER_TYPE_WRITE, {0}, {.write = {BYTES, peer->output + place, own->input}}};
        TRY(call->way == READ          ? HcommReadOnThread(call->thread, peer->channel, own->output + number * COUNT, peer->input, BYTES)
            : call->way == DESCRIPTORS ? HcommBatchTransferOnThread(call->thread, peer->channel, &step, 1)
                                       : HcommWriteOnThread(call->thread, peer->channel, peer->output + place, own->input, BYTES));
    }
    return meet(call, DONE);
}
