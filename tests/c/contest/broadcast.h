/* A Broadcast that is put together as other people's operator libraries are. `host.c` is its libhccl.so, and
 * `kernel.c` its libhccl_device.so, which links `fallbacks.c`. All three are also compiled as C++.
 *
 * The root stages the data. Each peer reads one half over its lowest layer's link, and the other over its highest's. */
#include <hccl/hccl_types.h>
#include <hcomm/hcomm_primitives.h>

#ifdef __cplusplus
#define EXPORT extern "C"
#else
#define EXPORT
#endif

#define TRY(call) do { int status = (call); if (status) return (HcclResult)status; } while (0)

enum { MAX_RANKS = 16, CHANNEL_NOTIFIES = 64, READY = 63, DONE = 4 };

typedef struct {
    /* The operator's name, and what rank 1's kernel should do wrong. */
    char tag[32], fault[16];
    uint32_t rank, ranks, root;
    char *buffer, *staging, *roots_staging[2];
    uint64_t bytes;
    ThreadHandle threads[2], host;
    ChannelHandle channels[MAX_RANKS][2];
} Call;

/* Each library defines this, as it would an inline variable of C++, and a device must have only one. */
__attribute__((weak)) uint32_t first_rank = UINT32_MAX;

/* From fallbacks.c. */
EXPORT int device_has(const char *function);
EXPORT int is_only_rank(uint32_t rank);
EXPORT int32_t set_timeout(float seconds);
