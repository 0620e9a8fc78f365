/* Scenarios that write into peers' windows, either directly or with BatchWrite. A window has a lane for each rank. */

enum { LANE = 4096, WINDOW = MAX_RANKS * LANE };

static int mark(Window kind, uint32_t from, uint32_t to) { return 1 + (kind * MAX_RANKS + from) * MAX_RANKS + to; }

static void expect_lane(Client *c, uint64_t address, int byte) {
    char wanted[LANE];
    expect_bytes(c->core, address, memset(wanted, byte, LANE), LANE);
}

static uint64_t lane(Client *c, Window kind, uint32_t owner, uint32_t index) {
    return window(c, kind, owner) + index * LANE;
}

/* A core reaches only the devices of its own machine. The tests' machines have two devices if there are several. */
static bool reaches(Client *c, uint32_t peer) {
    return c->chip != A2 || !load(c->core, c->context + A2_SEVERAL_MACHINES, 1) || peer / 2 == c->rank / 2;
}

static void write_directly(Kernel *k, Client *c) {
    EXPECT(WINDOW, load(c->core, c->context + WINDOW_BYTES, 8));
    if (chip == A3) EXPECT(A3_TABLE, load(c->core, c->context + A3_TABLE_OFFSET, 4));
    for (Window kind = INPUT; kind <= EXTRA; kind++)
        for (uint32_t peer = 0; peer < c->ranks; peer++)
            if (reaches(c, peer)) fill(c->core, lane(c, kind, peer, c->rank), mark(kind, c->rank, peer), LANE);
    meet(k, c);
    for (Window kind = INPUT; kind <= EXTRA; kind++)
        for (uint32_t peer = 0; peer < c->ranks; peer++)
            if (reaches(c, peer)) expect_lane(c, lane(c, kind, c->rank, peer), mark(kind, peer, c->rank));
    meet(k, c);

    /* A message may name the windows, although they are not among the launch's buffers. */
    Operation op = describe(k, c, request(ALL_GATHER, INT32, 8, 16, 2));
    op.request.send = window(c, INPUT, c->rank), op.request.receive = window(c, OUTPUT, c->rank);
    fill(c->core, op.request.receive, JUNK, op.bytes);
    op.handle = prepare(c, op.request);
    complete(op);
    finalize(c);
}

static void windows(Rank me) {
    launch(me, (Plan){.types = {ALL_REDUCE, ALL_GATHER}, .window_bytes = WINDOW}, write_directly);
}

static void clear_input(Kernel *k, Client *c) {
    fill(c->core, window(c, INPUT, c->rank), 0, WINDOW);
    meet(k, c);
    finalize(c);
}

/* As in MoE dispatch, a receiver knows from a lane's last word that the whole lane has arrived. */
static void write_between_machines(Kernel *k, Client *c) {
    A2Item items[MAX_RANKS];
    uint64_t list = take(k, sizeof items);
    EXPECT(1, load(c->core, c->context + A2_SEVERAL_MACHINES, 1));
    spend(c->core, 50 * c->rank);
    for (uint32_t peer = 0; peer < c->ranks; peer++) {
        items[peer] = (A2Item){lane(c, OUTPUT, c->rank, peer), lane(c, INPUT, peer, c->rank), LANE / 2, FP16, peer};
        fill(c->core, items[peer].source, mark(INPUT, c->rank, peer), LANE);
    }
    put(c->core, list, items, c->ranks * sizeof *items);
    Handle *h = batch_write(c, list, c->ranks, 0);
    for (uint32_t peer = 0; peer < c->ranks; peer++) {
        uint64_t own = lane(c, INPUT, c->rank, peer);
        if (peer != c->rank) AWAIT(c->core, own + LANE - 4, 4, word != 0);
        if (peer != c->rank) expect_lane(c, own, mark(INPUT, peer, c->rank));
    }
    OK(wait_for(c, h));
    expect_lane(c, lane(c, INPUT, c->rank, c->rank), 0);
    finalize(c);
}

/* Copies `count` lanes, each with an item of its own, on one of the two cores' four queues. */
static void copy_lanes(Kernel *k, Client *cores, uint32_t queue, uint64_t from, const uint64_t *to, uint32_t count) {
    uint64_t list = take(k, count * sizeof(A3Item));
    for (uint32_t i = 0; i < count; i++) {
        A3Item item = {.bytes = LANE, .source = from + i * LANE, .destination = to[i]};
        put(&k->core, list + i * sizeof item, &item, sizeof item);
    }
    batch_write(&cores[queue / 2], list, count, queue % 2);
}

/* The data makes three hops, on queues 3, 1 and 0. The hops are posted last first, so only barriers put them right. */
static void write_on_queues(Kernel *k, Client *c) {
    Client cores[2] = {*c, *c};
    uint64_t start = take(k, WINDOW), middle = take(k, WINDOW), hops[3][MAX_RANKS];
    cores[1].core_index = 1, cores[1].sequence = &k->sequences[1];
    for (uint32_t peer = 0; peer < c->ranks; peer++) {
        fill(c->core, start + peer * LANE, mark(INPUT, c->rank, peer), LANE);
        hops[0][peer] = middle + peer * LANE;
        hops[1][peer] = lane(c, OUTPUT, c->rank, peer);
        hops[2][peer] = lane(c, INPUT, peer, c->rank);
    }
    for (uint32_t queue = 0; queue < 4; queue++) {
        if (queue == 3) copy_lanes(k, cores, queue, start, hops[0], c->ranks);
        queue_barrier(&cores[queue / 2], queue % 2);
        if (queue == 1) copy_lanes(k, cores, queue, middle, hops[1], c->ranks);
        queue_barrier(&cores[queue / 2], queue % 2);
        if (queue == 0) copy_lanes(k, cores, queue, hops[1][0], hops[2], c->ranks);
        spend(c->core, 100);
    }
    for (int core = 0; core < 2; core++) finalize_without_blocking(&cores[core]);
}

static void check_input(Kernel *k, Client *c) {
    meet(k, c);
    for (uint32_t peer = 0; peer < c->ranks; peer++)
        expect_lane(c, lane(c, INPUT, c->rank, peer), mark(INPUT, peer, c->rank));
    finalize(c);
}

static void batches(Rank me) {
    Plan plain = {.types = {ALL_REDUCE}, .window_bytes = WINDOW}, batch = plain;
    batch.types[0] = BATCH_WRITE;
    if (chip == A3) batch.queues = batch.cores = 2, batch.filler = 0xA7;
    launch(me, plain, clear_input);
    launch(me, batch, chip == A2 ? write_between_machines : write_on_queues);
    if (chip == A3) launch(me, plain, check_input);
}
