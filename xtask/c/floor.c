/* The least that the workloads can cost: the bytes of A5 entries and the doorbells, with no checks. */
#include "driver.h"

struct ring {
    volatile uint64_t (*slots)[8];
    uint32_t tail, id;
};

enum { JETTY_BLOCKS = 32768 };

static inline struct ring open_ring(void) {
    struct queue_info info = {.property = BASE};
    halSqCqQuery(0, &info);
    return (struct ring){(void *)(info.value[0] | (uint64_t)info.value[1] << 32), 0, 0x80000000};
}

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
    struct ring ring = open_ring();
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

/* Each write is a WQE in a jetty, and an entry that rings it. `peer` has the words that name the peer. */
void floor_ub_writes(uint32_t is_batch, uint32_t iterations, const uint64_t *peer, uint64_t source, uint64_t destination) {
    static volatile uint64_t jetty[JETTY_BLOCKS][8];
    struct ring ring = open_ring();
    uint16_t pi = 0;
    while (iterations--) {
        for (int write = 1; write <= 1024; write++) {
            volatile uint64_t *block = jetty[pi++ % JETTY_BLOCKS];
            block[0] = 0x00000300303E0000, block[1] = peer[0], block[2] = peer[1], block[3] = peer[2], block[4] = peer[3];
            block[5] = destination, block[6] = 1024, block[7] = source;
            put(&ring, 9, 0x00FE000000000003, 5312 | (uint64_t)pi << 32, 0, 0, 0, 0);
            if (!is_batch || write % 128 == 0) doorbell(&ring);
        }
    }
}
