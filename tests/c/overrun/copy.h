/* One copy, on a kernel's thread or the host's. */
#include <hccl/hcomm_primitives.h>

struct Copy {
    ThreadHandle thread, host;
    /* 0 for a copy within the device. */
    ChannelHandle channel;
    void *to, *from;
    uint64_t bytes;
};

static inline int32_t copy(const struct Copy *call) {
    return call->channel ? HcommWriteOnThread(call->thread, call->channel, call->to, call->from, call->bytes)
                         : HcommLocalCopyOnThread(call->thread, call->to, call->from, call->bytes);
}
