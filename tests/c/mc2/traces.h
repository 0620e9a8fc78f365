/* Three exchanges and some single messages, whose bytes were recorded from Huawei's client as rank 1 of 4. */

static void expect_line(Core *core, uint64_t address, const char *hex) {
    uint8_t wanted[LINE];
    for (int i = 0, length; i < LINE; i++, hex += length) EXPECT(1, sscanf(hex, " %2hhx%n", &wanted[i], &length));
    expect_bytes(core, address, wanted, LINE);
}

static Request traced(int number) {
    if (number == 1) return request(ALL_GATHER, FP16, 4, 8, 2);
    return number == 2 ? request(ALL_TO_ALL_V, FP32, 0, 0, 2) : request(REDUCE_SCATTER, BF16, 4, 12, 3);
}

/* Gives a client that no server listens to. */
static Client unheard(Kernel *k, uint64_t area, uint8_t version) {
    Client c = {.core = &k->core, .area = area, .rank = 1, .ranks = 4, .version = version, .sequence = k->sequences};
    c.tilings[ALL_GATHER] = c.tilings[ALL_TO_ALL_V] = c.tilings[BATCH_WRITE] = 64;
    k->sequences[0] = 0;
    fill(c.core, area, 0, FINISHES);
    return c;
}

static void write_recorded_bytes(Kernel *k, Client *served) {
    static const char *const recorded[] = {
        "06000000 04000000 00000100 00000000 00000200 00000000 04000000 00000000"
        "08000000 00000000 40000000 00000000 3a12df5c 03000000 02000002 7512dc5e",
        "08000000 04000000 00000100 00000000 00000200 00000000 00000000 00000000"
        "00000000 00000000 40000000 00000000 3a12df5c 04000000 02000002 7012dc5e",
        "07000000 00000000 00000100 00000000 00000200 00000000 04000000 00000000"
        "0c000000 00000000 0b000000 00000000 3a12df5c 03000000 00000000 3d12dc5c"};
    uint64_t area = take(k, AREA_BYTES);
    Client c;
    for (int number = 1; number <= 3; number++) {
        c = unheard(k, area, number == 3 ? 0 : 2);
        Request r = describe(k, &c, traced(number)).request;
        r.send = 0x10000, r.receive = 0x20000;
        prepare(&c, r);
        finalize_without_blocking(&c);
        expect_line(c.core, area, recorded[number - 1]);
        expect_line(c.core, area + LINE, "64000000 00000000 00000000 00000000 00000000 00000000 00000000 00000000"
                                         "00000000 00000000 00000000 00000000 3a12df5c 00000000 00000000 5e12df5c");
    }
    EXPECT(0x5CDF122A, load(c.core, area + 0x106000 + 8248, 8));
    c = unheard(k, area, 2);
    group_sync(&c, 1, 2);
    expect_line(c.core, area, "65000000 00000000 00000000 00000000 00000000 00000000 00000000 00000000"
                              "00000000 00000000 00000000 00000000 3a12df5c 00000001 02000000 5d12df5d");
    c = unheard(k, area, 2);
    c.queues = 2, c.core_index = 1;
    batch_write(&c, 0x10000, 3, 1);
    expect_line(c.core, area + 0x3000, "12000000 03000000 00000100 00000000 00000100 00000000 03000000 00000000"
                                       "00000000 00000000 40000000 00000000 3a12df5c 01000000 01000002 6812df5e");
    finalize(served);
}

static void bytes(Rank me) { launch(me, (Plan){.types = {ALL_REDUCE}, .memory_bytes = 2 << 20}, write_recorded_bytes); }

static void follow_trace(Kernel *k, Client *c) {
    int number = k->plan.variant;
    Operation op = begin(k, c, traced(number));
    Handle *h = op.handle;
    uint32_t sources[2];
    if (number == 3) write_input(&op, 0, 3, false), commit_up_to(c, h, 3);
    AWAIT(c->core, c->area + 48, 4, word == TAKEN);
    if (number == 2) EXPECT(TAKEN, load(c->core, c->area + 0x106000 + 8240, 8));
    for (uint32_t turn = 0; number == 2 && turn < 8; turn += 2) {
        produce(&op);
        EXPECT(2, iterate(c, h, sources, 2));
        EXPECT(turn + 2, query(c, h));
        if (c->rank == 1) EXPECT(turn % 4 ? 32 : 10, 10 * sources[0] + sources[1]);
        check(&op);
    }
    if (number == 2) EXPECT(0, iterate(c, h, sources, 2));
    complete(op);
    EXPECT(-1, wait_for(c, h));
    finalize(c);
    EXPECT(TAKEN, load(c->core, c->area + LINE + 48, 4));
}

static void traces(Rank me) {
    launch(me, (Plan){.types = {ALL_GATHER}, .variant = 1}, follow_trace);
    if (chip == A3) launch(me, (Plan){.types = {ALL_TO_ALL_V}, .variant = 2, .step = 2}, follow_trace);
    launch(me, (Plan){.types = {REDUCE_SCATTER}, .variant = 3, .form = VERSION_0}, follow_trace);
}
