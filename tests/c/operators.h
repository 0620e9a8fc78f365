/* Every operator against a plain computation, for two ranks or more. */
#include "rig.h"

enum { BLOCK = 5, LEN = 128, UNTOUCHED = -7 };
static const HcclDataType I32 = HCCL_DATA_TYPE_INT32;

static int32_t value(uint32_t rank, uint64_t index) { return (int32_t)((rank + 3) * (index + 11) * 7919 % 1009); }

static int32_t sum(Rank me, uint64_t index) {
    int32_t total = 0;
    for (uint32_t rank = 0; rank < me.ranks; rank++) total += value(rank, index);
    return total;
}

/* The elements that one rank has for another, which are none for some pairs. */
static uint64_t share(uint32_t from, uint32_t to) { return (2 * from + 3 * to + 1) % 5; }

typedef struct {
    int32_t *input, *output, wanted[LEN];
} Case;

static Case begin(Rank me) {
    Case c;
    int32_t input[LEN];
    for (int i = 0; i < LEN; i++) input[i] = value(me.rank, i), c.wanted[i] = UNTOUCHED;
    c.input = (int32_t *)upload(input, sizeof input);
    c.output = (int32_t *)upload(c.wanted, sizeof c.wanted);
    return c;
}

static void want(Case *c, uint64_t at, uint64_t count, uint32_t rank, uint64_t from) {
    for (uint64_t i = 0; i < count; i++) c->wanted[at + i] = value(rank, from + i);
}

static void want_sum(Case *c, Rank me, uint64_t count, uint64_t from) {
    for (uint64_t i = 0; i < count; i++) c->wanted[i] = sum(me, from + i);
}

/* Checks all of the output, and starts the next case. */
#define CHECK(call)                                                      \
    do {                                                                 \
        OK(call);                                                        \
        EXPECT(true, holds(me.stream, c.output, c.wanted, sizeof c.wanted)); \
        OK(aclrtFree(c.input));                                          \
        OK(aclrtFree(c.output));                                         \
        c = begin(me);                                                   \
    } while (0)

static void even_collectives(Rank me) {
    const uint32_t root = me.ranks - 1;
    Case c = begin(me);
    want_sum(&c, me, LEN - 1, 0);
    CHECK(HcclAllReduce(c.input, c.output, LEN - 1, I32, HCCL_REDUCE_SUM, me.comm, me.stream));

    if (me.rank == root) want_sum(&c, me, BLOCK, 0);
    CHECK(HcclReduce(c.input, me.rank ? c.output : NULL, BLOCK, I32, HCCL_REDUCE_SUM, root, me.comm, me.stream));

    want_sum(&c, me, BLOCK, me.rank * BLOCK);
    CHECK(HcclReduceScatter(c.input, c.output, BLOCK, I32, HCCL_REDUCE_SUM, me.comm, me.stream));

    if (me.rank != root) want(&c, 0, BLOCK, root, 0);
    CHECK(HcclBroadcast(me.rank == root ? c.input : c.output, BLOCK, I32, root, me.comm, me.stream));

    want(&c, 0, BLOCK, root, me.rank * BLOCK);
    CHECK(HcclScatter(me.rank == root ? c.input : NULL, c.output, BLOCK, I32, root, me.comm, me.stream));

    for (uint32_t rank = 0; rank < me.ranks; rank++) want(&c, rank * BLOCK, BLOCK, rank, 0);
    CHECK(HcclAllGather(c.input, c.output, BLOCK, I32, me.comm, me.stream));

    /* In place, and as a type that is only moved. */
    int32_t *own = c.output + me.rank * BLOCK;
    OK(aclrtMemcpyAsync(own, 4 * BLOCK, c.input, 4 * BLOCK, ACL_MEMCPY_DEVICE_TO_DEVICE, me.stream));
    for (uint32_t rank = 0; rank < me.ranks; rank++) want(&c, rank * BLOCK, BLOCK, rank, 0);
    CHECK(HcclAllGather(own, c.output, 4 * BLOCK, HCCL_DATA_TYPE_FP8E5M2, me.comm, me.stream));

    for (uint32_t rank = 0; rank < me.ranks; rank++) want(&c, rank * BLOCK, BLOCK, rank, me.rank * BLOCK);
    CHECK(HcclAlltoAll(c.input, BLOCK, I32, c.output, BLOCK, I32, me.comm, me.stream));

    CHECK(HcclAllReduce(NULL, NULL, 0, I32, HCCL_REDUCE_SUM, me.comm, me.stream));
    CHECK(HcclBarrier(me.comm, me.stream));
}

static void uneven_collectives(Rank me) {
    /* The blocks lie backwards, with gaps. */
    uint64_t counts[MAX_RANKS], offsets[MAX_RANKS], sent[MAX_RANKS], received[MAX_RANKS], places[MAX_RANKS];
    uint64_t matrix[MAX_RANKS * MAX_RANKS];
    for (uint32_t rank = 0; rank < me.ranks; rank++) {
        counts[rank] = share(1, rank), offsets[rank] = (me.ranks - rank) * 7;
        sent[rank] = share(me.rank, rank), received[rank] = share(rank, me.rank), places[rank] = rank * 6;
        for (uint32_t to = 0; to < me.ranks; to++) matrix[rank * me.ranks + to] = share(rank, to);
    }
    Case c = begin(me);
    want_sum(&c, me, counts[me.rank], offsets[me.rank]);
    CHECK(HcclReduceScatterV(c.input, counts, offsets, c.output, counts[me.rank], I32, HCCL_REDUCE_SUM, me.comm, me.stream));

    for (uint32_t rank = 0; rank < me.ranks; rank++) want(&c, offsets[rank], counts[rank], rank, 0);
    CHECK(HcclAllGatherV(c.input, counts[me.rank], c.output, counts, offsets, I32, me.comm, me.stream));

    for (uint32_t rank = 0; rank < me.ranks; rank++) want(&c, places[rank], received[rank], rank, offsets[me.rank]);
    CHECK(HcclAlltoAllV(c.input, sent, offsets, I32, c.output, received, places, I32, me.comm, me.stream));

    for (uint32_t rank = 0, at = 0; rank < me.ranks; at += received[rank++]) {
        uint64_t from = 0;
        for (uint32_t to = 0; to < me.rank; to++) from += share(rank, to);
        want(&c, at, received[rank], rank, from);
    }
    CHECK(HcclAlltoAllVC(c.input, matrix, I32, c.output, I32, me.comm, me.stream));
}

static void messages(Rank me) {
    const uint32_t next = (me.rank + 1) % me.ranks, previous = (me.rank + me.ranks - 1) % me.ranks;
    Case c = begin(me);
    /* What is only moved need not be aligned. */
    if (me.rank == 0) OK(HcclSend(c.input, BLOCK, I32, 1, me.comm, me.stream));
    if (me.rank == 1) {
        int32_t message[BLOCK];
        for (int i = 0; i < BLOCK; i++) message[i] = value(0, i);
        memcpy((char *)c.wanted + 1, message, sizeof message);
    }
    CHECK(me.rank == 1 ? HcclRecv((char *)c.output + 1, BLOCK, I32, 0, me.comm, me.stream) : HCCL_SUCCESS);

    HcclSendRecvItem items[] = {
        {HCCL_SEND, c.input, BLOCK, I32, next},
        {HCCL_RECV, c.output, BLOCK, I32, previous},
        {HCCL_SEND, c.input + 9, 2, I32, me.rank},
        {HCCL_RECV, c.output + BLOCK, 2, I32, me.rank},
    };
    want(&c, 0, BLOCK, previous, 0), want(&c, BLOCK, 2, me.rank, 9);
    CHECK(HcclBatchSendRecv(items, 4, me.comm, me.stream));

    /* Every rank sends first, which only a group allows. It nests, and spans two streams. */
    aclrtStream other;
    OK(aclrtCreateStream(&other));
    OK(HcclGroupStart());
    OK(HcclGroupStart());
    OK(HcclSend(c.input, BLOCK, I32, next, me.comm, other));
    OK(HcclGroupEnd());
    OK(HcclRecv(c.output, BLOCK, I32, previous, me.comm, me.stream));
    want(&c, 0, BLOCK, previous, 0);
    CHECK(HcclGroupEnd());
    OK(aclrtDestroyStream(other));
}

/* Small enough that every type holds each result exactly. */
static int small(uint32_t rank, int index) { return rank < 3 ? 1 + (int)(rank * 2 + index) % 4 : 1; }

static uint16_t bfloat16(float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return (uint16_t)(bits >> 16);
}

#define REDUCE_AS(T, type, convert)                                               \
    do {                                                                          \
        T input[BLOCK], wanted[BLOCK];                                            \
        for (int i = 0; i < BLOCK; i++) input[i] = convert(small(me.rank, i)), wanted[i] = convert(results[i]); \
        void *data = upload(input, sizeof input);                                 \
        OK(HcclAllReduce(data, data, BLOCK, HCCL_DATA_TYPE_##type, op, me.comm, me.stream)); \
        EXPECT(true, holds(me.stream, data, wanted, sizeof wanted));              \
        OK(aclrtFree(data));                                                      \
    } while (0)

static void every_type(Rank me, HcclReduceOp op) {
    int results[BLOCK];
    for (int i = 0; i < BLOCK; i++) {
        results[i] = small(0, i);
        for (uint32_t rank = 1; rank < me.ranks; rank++) {
            int a = results[i], b = small(rank, i);
            results[i] = op == HCCL_REDUCE_SUM ? a + b : op == HCCL_REDUCE_PROD ? a * b
                       : (op == HCCL_REDUCE_MAX) == (a > b) ? a : b;
        }
    }
    REDUCE_AS(int8_t, INT8, (int8_t));
    REDUCE_AS(int16_t, INT16, (int16_t));
    REDUCE_AS(int32_t, INT32, (int32_t));
    REDUCE_AS(int64_t, INT64, (int64_t));
    REDUCE_AS(uint8_t, UINT8, (uint8_t));
    REDUCE_AS(uint16_t, UINT16, (uint16_t));
    REDUCE_AS(uint32_t, UINT32, (uint32_t));
    REDUCE_AS(uint64_t, UINT64, (uint64_t));
    REDUCE_AS(aclFloat16, FP16, aclFloatToFloat16);
    REDUCE_AS(uint16_t, BFP16, bfloat16);
    REDUCE_AS(float, FP32, (float));
    REDUCE_AS(double, FP64, (double));
}

static void every_operator(Rank me) {
    even_collectives(me);
    uneven_collectives(me);
    messages(me);
    every_type(me, HCCL_REDUCE_SUM);
    every_type(me, HCCL_REDUCE_PROD);
    every_type(me, HCCL_REDUCE_MAX);
    every_type(me, HCCL_REDUCE_MIN);
    printf("rank %u of %u is right\n", me.rank, me.ranks);
}
