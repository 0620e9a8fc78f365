/* Runs a collective turn by turn, and compares it with a plain computation. A turn's input is there only from just
 * before its commit until its finish, so a server that reads it at any other time gets junk. */

typedef struct {
    Request request;
    Kernel *kernel;
    Client *client;
    Handle *handle;
    uint32_t salt, checked;
    /* The largest block, the size of an element and the size of each buffer. */
    size_t block, size, bytes;
    char *wanted;
} Operation;

/* The elements that one rank sends to another in a repeat, and where they land. */
typedef struct {
    size_t count, from, to;
} Piece;

/* The values are so small that every type holds their sums exactly. */
static int value(uint32_t salt, uint32_t rank, size_t index) {
    uint32_t mixed = ((uint32_t)index + salt * 7919 + rank * 104729) * 2654435761u;
    return (int)(((mixed ^ mixed >> 15) * 2246822519u >> 16) % 31) - 15;
}

static void encode(char *to, size_t size, uint32_t data_type, int number) {
    union { float real; uint32_t bits; } single = {number};
    uint32_t bits = data_type == FP32 ? single.bits : data_type == BF16 ? single.bits >> 16 : (uint32_t)number;
    if (data_type == FP16 && number) bits = (single.bits >> 16 & 0x8000) | (((single.bits << 1) >> 14) - (112 << 10));
    memcpy(to, &bits, size);
}

/* An AlltoAllV with a block size of 0 has the counts of trace T2. Any other has uneven counts, some of them 0. */
static size_t varied_count(const Operation *op, uint32_t from, uint32_t to) {
    return op->block ? (from + 2 * to + op->salt) % 3 * op->block / 2 : to + 1;
}

static Piece piece(const Operation *op, uint32_t from, uint32_t to, uint32_t repeat) {
    Request r = op->request;
    if (r.type == ALL_TO_ALL_V) {
        size_t count = varied_count(op, from, to), gap = from + 1 == op->client->ranks ? 4 : 0;
        Piece p = {count, repeat * count, repeat * count + gap};
        for (uint32_t rank = 0; rank < to; rank++) p.from += r.repeats * varied_count(op, from, rank);
        for (uint32_t rank = 0; rank < from; rank++) p.to += r.repeats * varied_count(op, rank, to);
        return p;
    }
    size_t stride = r.stride ? r.stride : chip == A5 && r.type != ALL_TO_ALL ? r.repeats * r.count : r.count;
    bool scatters = r.type == REDUCE_SCATTER || r.type == ALL_TO_ALL, gathers = r.reduction == NO_REDUCTION;
    return (Piece){r.count, repeat * r.count + scatters * to * stride, repeat * r.count + gathers * from * stride};
}

/* Makes an operation's buffers. For AlltoAllV, the request's count is the largest block. */
static Operation describe(Kernel *k, Client *c, Request r) {
    size_t size = r.data_type == INT8 ? 1 : r.data_type == INT32 || r.data_type == FP32 ? 4 : 2;
    size_t lane = r.stride + r.repeats * (r.count ? r.count : c->ranks), bytes = (c->ranks * lane + 4) * size;
    Operation op = {r, k, c, NULL, k->salt++, 0, r.count, size, bytes, memset(malloc(bytes), JUNK, bytes)};
    op.request.send = take(k, bytes), op.request.receive = take(k, bytes);
    if (r.type != ALL_TO_ALL_V) return op;
    Extension *e = op.request.extension = memset(malloc(sizeof *e), c->filler, sizeof *e);
    op.request.count = 0;
    for (uint32_t peer = 0; peer < c->ranks; peer++) {
        Piece out = piece(&op, c->rank, peer, 0), in = piece(&op, peer, c->rank, 0);
        e->send_counts[peer] = out.count, e->send_offsets[peer] = out.from;
        e->receive_counts[peer] = in.count, e->receive_offsets[peer] = in.to;
    }
    return op;
}

static Operation begin(Kernel *k, Client *c, Request r) {
    Operation op = describe(k, c, r);
    op.handle = prepare(c, op.request);
    return op;
}

/* A step is one peer's share of a repeat. A turn is either one step or all of a repeat's. */
static uint32_t steps(const Operation *op, uint32_t turns) {
    return turns * op->request.repeats * op->client->ranks / op->handle->turns;
}

static void write_input(Operation *op, uint32_t first_turn, uint32_t end_turn, bool junk) {
    Client *c = op->client;
    for (uint32_t step = steps(op, first_turn); step < steps(op, end_turn); step++) {
        Piece p = piece(op, c->rank, (c->rank + step) % c->ranks, step / c->ranks);
        char *data = memset(malloc(p.count * op->size + 1), JUNK, p.count * op->size);
        for (size_t i = 0; !junk && i < p.count; i++)
            encode(data + i * op->size, op->size, op->request.data_type, value(op->salt, c->rank, p.from + i));
        put(c->core, op->request.send + p.from * op->size, data, p.count * op->size);
        free(data);
    }
}

/* The ranks take different times to compute, so that each is sometimes the last. */
static void produce(Operation *op) {
    Client *c = op->client;
    Handle *h = op->handle;
    spend(c->core, 20 + 40 * ((c->rank + op->salt + h->committed) % c->ranks));
    EXPECT(true, query(c, h) <= h->committed);
    write_input(op, h->committed, h->committed + h->step, false);
    commit(c, h);
}

static void expect_bytes(Core *core, uint64_t device, const void *wanted, size_t bytes) {
    char *found = malloc(bytes + 1);
    get(core, found, device, bytes);
    if (memcmp(found, wanted, bytes)) {
        size_t right_bytes = 0;
        while (found[right_bytes] == ((const char *)wanted)[right_bytes]) right_bytes++;
        EXPECT(bytes, right_bytes);
    }
    free(found);
}

static int result(const Operation *op, uint32_t source, size_t index) {
    uint32_t reduction = op->request.reduction;
    int total = value(op->salt, source, index);
    for (uint32_t rank = 0; reduction != NO_REDUCTION && rank < op->client->ranks; rank++) {
        int next = value(op->salt, rank, index);
        if (reduction == SUM) total += rank == source ? 0 : next;
        else if (reduction == MAX ? next > total : next < total) total = next;
    }
    return total;
}

/* Checks the output of the turns that have been awaited since the last call. */
static void check(Operation *op) {
    Client *c = op->client;
    for (uint32_t step = steps(op, op->checked); step < steps(op, op->handle->awaited); step++) {
        uint32_t source = (c->rank + c->ranks - step % c->ranks) % c->ranks;
        bool reduces = op->request.reduction != NO_REDUCTION, skips = chip == A2 && op->kernel->plan.skip_own;
        if (source == c->rank ? skips && !reduces : reduces) continue;
        Piece p = piece(op, source, c->rank, step / c->ranks);
        char *wanted = op->wanted + p.to * op->size;
        for (size_t i = 0; i < p.count; i++)
            encode(wanted + i * op->size, op->size, op->request.data_type, result(op, source, p.from + i));
        expect_bytes(c->core, op->request.receive + p.to * op->size, wanted, p.count * op->size);
    }
    write_input(op, op->checked, op->handle->awaited, true);
    op->checked = op->handle->awaited;
}

static void consume(Operation *op) {
    OK(wait_for(op->client, op->handle));
    check(op);
}

/* Runs the turns that are left, and checks that nothing was written between the blocks. */
static void complete(Operation op) {
    while (op.handle->awaited < op.handle->turns) {
        if (op.handle->committed == op.handle->awaited) produce(&op);
        consume(&op);
    }
    EXPECT(op.handle->turns, query(op.client, op.handle));
    expect_bytes(op.client->core, op.request.receive, op.wanted, op.bytes);
    free(op.wanted);
    free(op.request.extension);
}

static Request request(uint32_t type, uint32_t data_type, uint64_t count, uint64_t stride, uint8_t repeats) {
    uint32_t reduction = type == ALL_REDUCE || type == REDUCE_SCATTER ? SUM : NO_REDUCTION;
    return (Request){type, data_type, reduction, count, stride, repeats, 0, 0, NULL};
}

/* No rank gets past an AllReduce before all have reached it. */
static void meet(Kernel *k, Client *c) { complete(begin(k, c, request(ALL_REDUCE, INT32, 4, 0, 1))); }
