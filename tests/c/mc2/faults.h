/* Scenarios in which rank 1 does something wrong in message 1, after a good message 0. The other ranks behave. */

typedef enum {
    NO_FAULT, TORN, MENDED, TORN_COUNTS, MENDED_COUNTS, UNKNOWN_TYPE, BAD_DATA_TYPE, OUTSIDE, NO_COMMIT, NO_FINALIZE,
    OWN_GROUP, STEPPED_ALL_TO_ALL, STRIDED_ALL_TO_ALL_V
} Fault;

static Fault fault;

static void misbehave(Kernel *k, Client *c) {
    Fault own = c->rank == 1 ? fault : NO_FAULT;
    meet(k, c);
    Operation op = describe(k, c, request(k->plan.types[0], INT32, 8, 0, 3));
    if (own == TORN || own == MENDED) c->tear = TORN_MESSAGE;
    if (own == TORN_COUNTS || own == MENDED_COUNTS) c->tear = TORN_EXTENSION;
    if (own == UNKNOWN_TYPE) op.request.type = 77;
    if (own == BAD_DATA_TYPE) op.request.data_type = 99;
    /* The first two repeats just fit. */
    if (own == OUTSIDE) op.request.receive = k->end - (c->ranks + 1) * 8 * op.size;
    if (own == STRIDED_ALL_TO_ALL_V) op.request.stride = 8;
    if (own == OWN_GROUP) group_sync(c, 0, 0);
    op.handle = prepare(c, op.request);
    produce(&op);
    if (own == MENDED || own == MENDED_COUNTS) {
        spend(c->core, 500);
        EXPECT(0, query(c, op.handle));
        put(c->core, c->torn_address, &c->torn_value, sizeof c->torn_value);
    }
    if (own != NO_COMMIT) complete(op);
    if (own != NO_FINALIZE) finalize(c);
}

static void faulty(Rank me) {
    bool varied = fault == TORN_COUNTS || fault == MENDED_COUNTS || fault == STRIDED_ALL_TO_ALL_V;
    Plan plan = {.types = {varied ? ALL_TO_ALL_V : ALL_TO_ALL, ALL_REDUCE}};
    plan.step = fault == STEPPED_ALL_TO_ALL && me.rank == 1;
    launch(me, plan, misbehave);
}
