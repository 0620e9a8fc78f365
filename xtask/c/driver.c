/* A driver whose queues drain at once. It is a library of its own, so no call is inlined. */
#include "driver.h"

static uint64_t rings[QUEUES][DEPTH][8] __attribute__((aligned(64)));
static uint32_t tails[QUEUES];
static uint64_t entries;

int32_t drvGetLocalDevIDByHostDevID(uint32_t physical, uint32_t *local) { *local = physical; return 0; }
int32_t halResourceIdCheck(void *key) { (void)key; return 0; }
int32_t halResourceIdInfoGet(const uint32_t *key, uint32_t what, uint64_t *address) { (void)what; *address = 0x10000 + 4 * key[3]; return 0; }
int32_t halCqReportRecv(uint32_t device, void *request) { (void)device; (void)request; return 16; }

int32_t halSqCqQuery(uint32_t device, struct queue_info *info) {
    (void)device;
    uint64_t value = info->property == BASE ? (uintptr_t)rings[info->sq_id] : info->property == SLOTS ? DEPTH : tails[info->sq_id];
    info->value[0] = (uint32_t)value;
    info->value[1] = (uint32_t)(value >> 32);
    return 0;
}

int32_t halSqCqConfig(uint32_t device, struct queue_info *info) {
    (void)device;
    entries += (info->value[0] - tails[info->sq_id]) % DEPTH;
    tails[info->sq_id] = info->value[0];
    return 0;
}

/* How many entries the doorbells have announced, which shows that the work was done. */
uint64_t announced_entries(void) { return entries; }
