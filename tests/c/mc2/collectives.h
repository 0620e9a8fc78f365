/* Scenarios in which one group runs collectives. */

static void reduce_each_type(Kernel *k, Client *c) {
    static const uint32_t data_types[] = {INT8, INT16, INT32, FP16, FP32, BF16}, reductions[] = {SUM, MAX, MIN};
    for (int i = 0; i < 18; i++) {
        Request r = request(k->plan.types[0], data_types[i / 3], 1 + 7 * i, 0, 1);
        r.reduction = reductions[i % 3];
        complete(begin(k, c, r));
    }
    finalize(c);
}

static void reductions(Rank me) {
    launch(me, (Plan){.types = {ALL_REDUCE}}, reduce_each_type);
    launch(me, (Plan){.types = {REDUCE_SCATTER}}, reduce_each_type);
}

/* The strides are the usual one, one that leaves gaps, and 0, which makes repeats overlap on some chips. */
static void use_each_stride(Kernel *k, Client *c) {
    for (int i = 0; i < 2; i++) {
        uint32_t type = k->plan.types[i], strided = type != ALL_REDUCE;
        complete(begin(k, c, request(type, FP16, 5, strided * 15, 3)));
        complete(begin(k, c, request(type, INT8, 33, strided * 71, 2)));
        complete(begin(k, c, request(type, INT32, 6, 0, 2)));
    }
    finalize(c);
}

static void versions(Rank me) {
    for (int form = CURRENT; form <= (chip == A5 ? CURRENT : VERSION_1); form++) {
        launch(me, (Plan){.types = {ALL_REDUCE, ALL_GATHER}, .form = form}, use_each_stride);
        launch(me, (Plan){.types = {REDUCE_SCATTER, ALL_TO_ALL}, .form = form}, use_each_stride);
    }
}

static void garbage(Rank me) {
    launch(me, (Plan){.types = {ALL_REDUCE, ALL_GATHER}, .filler = 0xA7, .form = VERSION_0}, use_each_stride);
    launch(me, (Plan){.types = {REDUCE_SCATTER, ALL_TO_ALL}, .filler = 0x01}, use_each_stride);
}

/* Only A2 leaves the block out. The other chips must ignore the flag. */
static void skip_own(Rank me) {
    launch(me, (Plan){.types = {ALL_GATHER, ALL_TO_ALL}, .skip_own = true}, use_each_stride);
}

static void move_large_blocks(Kernel *k, Client *c) {
    uint32_t type = k->plan.types[0], count = (1 << 18) + 3, strided = type != ALL_REDUCE && type != ALL_TO_ALL_V;
    complete(begin(k, c, request(type, FP32, count, strided * (2 * count + 1), 2)));
    finalize(c);
}

static void large(Rank me) {
    static const uint32_t types[] = {ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, ALL_TO_ALL_V};
    Plan plan = {.memory_bytes = (9 * me.ranks) << 20};
    for (int i = 0; i < (chip == A2 ? 4 : 5); i++) plan.types[0] = types[i], launch(me, plan, move_large_blocks);
    plan.step = 1;
    if (chip == A3) launch(me, plan, move_large_blocks);
}

static void exchange_uneven_blocks(Kernel *k, Client *c) {
    for (int repeats = 1; repeats <= 3; repeats++) {
        Operation op = begin(k, c, request(ALL_TO_ALL_V, repeats == 2 ? INT8 : BF16, 10, 0, repeats));
        while (repeats == 2 && op.handle->committed < op.handle->turns) produce(&op);
        complete(op);
    }
    /* In blocks of one element, two pairs of ranks in three exchange nothing. */
    complete(begin(k, c, request(ALL_TO_ALL_V, INT32, 1, 0, 2)));
    complete(begin(k, c, request(ALL_TO_ALL, INT32, 3, 6, 2)));
    finalize(c);
}

static void all_to_all_v(Rank me) {
    Plan plan = {.types = {ALL_TO_ALL_V, ALL_TO_ALL}, .form = VERSION_0, .filler = 0xA7};
    launch(me, plan, exchange_uneven_blocks);
    for (plan.step = 0; chip == A3 && plan.step <= me.ranks; plan.step++) {
        plan.form = plan.step == 2 ? VERSION_1 : CURRENT;
        if (plan.step == 0 || me.ranks % plan.step == 0) launch(me, plan, exchange_uneven_blocks);
    }
}

/* The server runs handles in their order, so the commits of later ones must keep until it gets there. */
static void interleave_commits(Kernel *k, Client *c) {
    Operation ops[3];
    for (int i = 0; i < 3; i++) ops[i] = begin(k, c, request(k->plan.types[i % 2], FP32, 9, i % 2 * 27, 3));
    for (int i = 0; i < 9; i++) {
        produce(&ops[2 - (i + c->rank) % 3]);
        if (i == 5) consume(&ops[0]);
    }
    for (int i = 2; i >= 0; i--) complete(ops[i]);
    finalize(c);
}

static void interleaved(Rank me) { launch(me, (Plan){.types = {ALL_REDUCE, ALL_GATHER}}, interleave_commits); }

static void fill_the_ring(Kernel *k, Client *c) {
    Operation ops[SLOTS - 1];
    for (int i = 0; i < SLOTS - 1; i++) ops[i] = begin(k, c, request(k->plan.types[i % 2], INT16, 3, 0, 1));
    for (int i = 0; i < SLOTS - 1; i++) complete(ops[i]);
    finalize(c);
}

static void full_ring(Rank me) { launch(me, (Plan){.types = {ALL_TO_ALL, ALL_REDUCE}}, fill_the_ring); }

/* An odd variant leaves its finish counts behind, which must not release the next launch's waits. */
static void reduce_twice(Kernel *k, Client *c) {
    k->salt = k->plan.variant;
    complete(begin(k, c, request(ALL_REDUCE, INT32, 8, 0, 2)));
    if (k->plan.variant % 2) finalize_without_blocking(c);
    else finalize(c);
}

/* The host queues everything before it waits, with an ordinary collective after the third launch. */
static void relaunch(Rank me) {
    Kernel *kernels[5];
    int32_t own = me.rank + 1, sum = me.ranks * (me.ranks + 1) / 2;
    void *number = upload(&own, sizeof own);
    for (uint32_t i = 0; i < 5; i++) {
        kernels[i] = start(me, (Plan){.types = {ALL_REDUCE}, .variant = i}, reduce_twice);
        if (i == 2) OK(HcclAllReduce(number, number, 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, me.comm, me.stream));
    }
    for (uint32_t i = 0; i < 5; i++) finish(me, kernels[i]);
    EXPECT(true, holds(me.stream, number, &sum, sizeof sum));
    OK(aclrtFree(number));
}
