#include <stdint.h>

enum { QUEUES = 64, DEPTH = 2048 };
enum { TAIL = 2, BASE = 6, SLOTS = 7 };

struct queue_info {
    uint32_t kind, ts_id, sq_id, cq_id, property, value[8];
};

int32_t halSqCqQuery(uint32_t device, struct queue_info *info);
int32_t halSqCqConfig(uint32_t device, struct queue_info *info);
