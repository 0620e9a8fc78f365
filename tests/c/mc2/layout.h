/* What an Ascend C kernel and the MC2 server share. These definitions were written without a look at the server's own,
 * so that a wrong offset there makes a test fail. */
#include <stddef.h>
#include <stdint.h>

typedef enum { A2, A3, A5 } Chip;

enum { ALL_REDUCE = 2, ALL_GATHER = 6, REDUCE_SCATTER = 7, ALL_TO_ALL_V = 8, ALL_TO_ALL = 10, BATCH_WRITE = 18 };
enum { FINALIZE = 100, GROUP_SYNC = 101, BARRIER = 103 };
enum { SUM = 0, MAX = 2, MIN = 3, NO_REDUCTION = 4 };
enum { INT8 = 0, INT16 = 1, INT32 = 2, FP16 = 3, FP32 = 4, BF16 = 11 };

enum { VALID = 0x5CDF123A, COMMIT_TAG = 987654321 };
static const uint64_t TAKEN = 0xA320EDC5, DONE = 1234567899999999999;

/* Offsets in the message area. Messages and counts each have a line to themselves. */
enum { SLOTS = 64, LINE = 64, RING = SLOTS * LINE, COMMITS = 0x4008, FINISHES = 0x5008 };
enum { EXTENSIONS = 0x106000, AREA_BYTES = 0x187FC0 };

/* The union's first form is that of version 0, and its second that of versions 1 to 3. */
typedef struct {
    uint32_t type, reduction;
    uint64_t send, receive, count, stride;
    union {
        struct {
            uint32_t data_type, unused, valid;
            uint8_t repeats, unused_flags[2], source_group, source_handle, handle, sequence, version;
            uint32_t check;
        } plain;
        struct {
            uint64_t tiling;
            uint32_t valid, data_type;
            uint8_t repeats, handle, sequence, version;
            uint32_t check;
        } tiled;
    };
} Message;

typedef struct {
    uint64_t send_counts[256], send_offsets[256], receive_counts[256], receive_offsets[256], unused[6], valid, check;
} Extension;

typedef struct {
    uint8_t skip_own, window_mode, step, version, unused[12];
    char group[128], algorithm[128];
    uint32_t type, reduction;
    uint8_t padding[232];
} Block;

typedef struct {
    uint32_t version, count, offsets[8];
    uint8_t debug_mode, unused;
    uint16_t queues, cores;
    uint8_t chip, padding[17];
    Block blocks[8];
} Tiling;

typedef struct {
    uint64_t source, destination, count;
    uint32_t data_type, rank;
} A2Item;

typedef struct {
    uint32_t header[7], bytes;
    uint64_t source, destination, padding[2];
} A3Item;

/* Offsets in the three forms of the context. A2 and A3 agree on the first four fields. */
enum { WORKSPACE = 0, RANK = 16, RANKS = 20, WINDOW_BYTES = 24 };
enum { A2_INPUTS = 32, A2_OUTPUTS = 288, A2_EXTRAS = 8616, A2_SEVERAL_MACHINES = 8872, A2_TABLE = 8880 };
enum { A3_INPUT = 32, A3_OUTPUT = 40, A3_EXTRA = 184, A3_TABLE_OFFSET = 192, A3_TABLE = 2984 };
enum { A5_WORKSPACE = 8, A5_RANK = 24, A5_RANKS = 32, A5_OPERATIONS = 40 };
