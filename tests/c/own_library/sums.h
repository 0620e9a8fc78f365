/* What the host part and the kernel of a ReduceScatter of 32-bit integers share. */
#include <hccl/hcomm_primitives.h>

enum { MAX_PEERS = 16 };
/* What the operator does wrong. */
enum Fault { NONE, WRONG_BLOCK, STALE_DATA, RACE };
/* Notifies of a channel. */
enum { READY, DONE };

/* The host copies this to the device at the first call. */
struct Context {
    uint32_t rank, ranks;
    ThreadHandle thread;
    ChannelHandle channels[MAX_PEERS];
    /* Each rank's HCCL buffer has a slot of this many elements for each rank. */
    uint64_t slot;
    int32_t *buffers[MAX_PEERS];
};

struct Call {
    const struct Context *context;
    ThreadHandle host;
    int32_t *input, *output;
    uint64_t count;
    enum Fault fault;
};

#define TRY(call) do { int status_ = (call); if (status_) return status_; } while (0)
