#include <hccl/hccl_comm.h>
#include <hccl/hcomm_primitives.h>

/* `staging` is the receiver's. */
typedef struct { ChannelHandle channel; void *buffer, *staging; uint64_t bytes; bool sends; } Message;
