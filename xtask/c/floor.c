/* The least that the workloads can cost: the bytes of A5 entries and the doorbells, with no checks. */
#include "driver.h"

struct ring {
    volatile uint64_t (*slots)[8];
    uint32_t tail, id;
};

static inline void put(struct ring *ring, uint64_t type, uint64_t w1, uint64_t w2, uint64_t w3, uint64_t w4, uint64_t w5, uint64_t w6) {
    volatile uint64_t *slot = ring->slots[ring->tail];
    slot[0] = type | (uint64_t)ring->id++ << 32;
    slot[1] = w1, slot[2] = w2, slot[3] = w3, slot[4] = w4, slot[5] = w5, slot[6] = w6, slot[7] = 0;
    ring->tail = (ring->tail + 1) % DEPTH;
}

static inline void doorbell(const struct ring *ring) {
    struct queue_info info = {.property = TAIL, .value = {ring->tail}};
    __atomic_thread_fence(__ATOMIC_RELEASE);
    halSqCqConfig(0, &info);
}

#define WAIT() put(&ring, 7, 0x00FF000180000000 | notify, 0, 1836, 0, 0, 0)
#define COPY() put(&ring, 11, 0x00FE000000000000, 0xF00, 0, source, destination, 1024)
#define RECORD() put(&ring, 6, 0x00FE000000000000 | notify, 0, 0, 0, 0, 0)

void floor_workload(uint32_t kind, uint32_t iterations, uint64_t notify, uint64_t source, uint64_t destination) {
    struct queue_info info = {.property = BASE};
    halSqCqQuery(0, &info);
    struct ring ring = {(void *)(info.value[0] | (uint64_t)info.value[1] << 32), 0, 0x80000000};
    while (iterations--) {
        if (kind == 0) {
            for (int turn = 1; turn <= 341; turn++) {
                WAIT(), COPY(), RECORD();
                if (turn % 43 == 0) doorbell(&ring);
            }
            WAIT(), doorbell(&ring);
        } else if (kind == 1) {
            WAIT(), COPY(), RECORD(), doorbell(&ring);
        } else {
            WAIT(), doorbell(&ring), COPY(), doorbell(&ring), RECORD(), doorbell(&ring);
        }
    }
}
