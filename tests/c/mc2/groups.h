/* Scenarios with several communicators in one launch. Group 1 pairs the ranks, and group 2 has all in reverse order. */

/* Gathers an earlier operation's output, and commits at once. So only a group sync keeps it from gathering junk. */
static Operation relay(Kernel *k, Client *c, const Operation *source) {
    Operation op = describe(k, c, request(ALL_GATHER, INT8, source->bytes, 0, 1));
    op.request.send = source->request.receive;
    op.handle = prepare(c, op.request);
    commit(c, op.handle);
    return op;
}

/* Each rank checks its own block, since that is the one which its own group sync guards. */
static void check_relay(Operation op, const Operation *source) {
    OK(wait_for(op.client, op.handle));
    get(op.client->core, op.wanted, source->request.receive, source->bytes);
    expect_bytes(op.client->core, op.request.receive + op.client->rank * source->bytes, op.wanted, source->bytes);
    free(op.wanted);
}

/* Group 1's handle 0 is in slot 1, behind its sync. */
static void post_syncs(Client *c) {
    group_sync(&c[2], 1, 0);
    group_sync(&c[1], 0, 1);
}

/* Variant 1 posts the syncs long before the handles that they name, so the server has to hold them. */
static void chain_groups(Kernel *k, Client *c) {
    if (k->plan.variant) post_syncs(c);
    complete(begin(k, c, request(ALL_GATHER, INT32, 2, 0, 1)));
    Operation source = begin(k, c, request(k->plan.types[0], INT32, 6, 0, 3));
    if (!k->plan.variant) post_syncs(c);
    Operation second = relay(k, &c[1], &source), third = relay(k, &c[2], &second);
    complete(source);
    check_relay(second, &source);
    check_relay(third, &second);
    for (int group = 2; group >= 0; group--) finalize(&c[group]);
}

/* The source's Finalize zeroes the count that both syncs wait for. Group 2 is waiting by then, but a turn of its own
 * holds up group 1 until afterwards. */
static void finalize_source_first(Kernel *k, Client *c) {
    Operation source = begin(k, c, request(ALL_REDUCE, INT32, 6, 0, 2));
    Operation obstacle = begin(k, &c[1], request(ALL_REDUCE, INT32, 6, 0, 1));
    for (int group = 1; group < 3; group++) group_sync(&c[group], 0, 0);
    Operation second = relay(k, &c[1], &source), third = relay(k, &c[2], &source);
    complete(source);
    finalize(c);
    complete(obstacle);
    check_relay(second, &source);
    check_relay(third, &source);
    for (int group = 1; group < 3; group++) finalize(&c[group]);
}

/* The group that was prepared last runs first, which works only if neither waits for the other. */
static void keep_groups_apart(Kernel *k, Client *c) {
    Operation first = begin(k, c, request(ALL_TO_ALL, FP16, 6, 12, 2));
    complete(begin(k, &c[1], request(ALL_TO_ALL, FP16, 5, 10, 2)));
    finalize(&c[1]);
    complete(first);
    finalize(c);
}

static void launch_groups(Rank me, uint32_t count, Plan plan, void (*body)(Kernel *, Client *)) {
    uint32_t pair[] = {me.rank & ~1u, me.rank | 1}, reversed[MAX_RANKS];
    HcclComm *more = plan.more_groups;
    HcclCommConfig config;
    HcclCommConfigInit(&config);
    for (uint32_t rank = 0; rank < me.ranks; rank++) reversed[rank] = me.ranks - 1 - rank;
    OK(HcclCreateSubCommConfig(&me.comm, 2, pair, 1 + me.rank / 2, me.rank % 2, &config, &more[0]));
    if (count == 3) OK(HcclCreateSubCommConfig(&me.comm, me.ranks, reversed, 9, reversed[me.rank], &config, &more[1]));
    for (int i = 0; i < 2 && !a_stream_failed; i++) launch(me, plan, body);
    for (uint32_t i = 0; i + 1 < count; i++) OK(HcclCommDestroy(more[i]));
}

static void two_groups(Rank me) { launch_groups(me, 2, (Plan){.types = {ALL_TO_ALL}}, keep_groups_apart); }

static void sync_groups(Rank me) { launch_groups(me, 3, (Plan){.types = {ALL_REDUCE, ALL_GATHER}}, chain_groups); }

/* A fine-grained source has more turns than repeats, and the sync must wait for the last. */
static void sync_on_steps(Rank me) {
    launch_groups(me, 3, (Plan){.types = {ALL_TO_ALL_V, ALL_GATHER}, .step = 1, .filler = 0xA7}, chain_groups);
}

static void sync_early(Rank me) {
    launch_groups(me, 3, (Plan){.types = {ALL_REDUCE, ALL_GATHER}, .variant = 1}, chain_groups);
}

static void source_first(Rank me) {
    launch_groups(me, 3, (Plan){.types = {ALL_REDUCE, ALL_GATHER}}, finalize_source_first);
}
