#include "heap/program.h"

#include "heap/validator.h"

enum {
    STEPS = 500,
    STEPS_A_CHECK = 10,
    STEPS_A_ROUND = 250,
    BLOCKS = 48,
    FAMILIES = 3,
    GRAPHS = 3,
    CAPTURED = 6,
    ADDRESSES = 8,
    NO_LANE = -1
};

/* The calls that give nothing back, so that their failure excuses no leak. */
#define FALLIBLE                                                                                   \
    (MR_SIM_ONLY(MR_SIM_OP_ALLOC) | MR_SIM_ONLY(MR_SIM_OP_RESERVE) |                               \
     MR_SIM_ONLY(MR_SIM_OP_PAGE_CREATE) | MR_SIM_ONLY(MR_SIM_OP_MAP) |                             \
     MR_SIM_ONLY(MR_SIM_OP_SET_ACCESS) | MR_SIM_ONLY(MR_SIM_OP_STREAM_WAIT) |                      \
     MR_SIM_ONLY(MR_SIM_OP_EVENT_RECORD) | MR_SIM_ONLY(MR_SIM_OP_EVENT_RECORD_DEVICE) |            \
     MR_SIM_ONLY(MR_SIM_OP_EVENT_CREATE) | MR_SIM_ONLY(MR_SIM_OP_EVENT_DONE))

typedef struct slot {
    lane lane;
    bool open;
    bool blocking;
    bool capturing;
} slot;

typedef struct item {
    block block;
    int writer;  /* NO_LANE once it has had its last check */
    bool shared; /* another lane has read it */
} item;

/* Graphs that share a private pool, or one captured on an unannounced handle. They are replayed on
 * a stream of which the library never hears. */
typedef struct family {
    bool open;
    moor_pool *pool;
    lane replay;
    size_t count;
    mr_sim_graph *graphs[GRAPHS];
} family;

typedef struct capture {
    family *family; /* NULL while there is none */
    int lanes[2];   /* the origin, and one that has joined or the origin again */
    bool reads_older;
    size_t count;
    item items[CAPTURED];
} capture;

typedef struct program {
    program_options options;
    uint64_t random;
    moor_pool *neighbour; /* competes for the device's memory */
    slot slots[PROGRAM_LANES];
    size_t count;
    item items[BLOCKS];
    block freed[ADDRESSES];
    family families[FAMILIES];
    capture capture;
    bool captured_raw;
} program;

static size_t below(program *run, size_t bound)
{
    return test_below(&run->random, bound);
}

static bool one_in(program *run, size_t odds)
{
    return below(run, odds) == 0;
}

/* Pages go back only in an arena that keeps its stream and its size for a whole round. */
static bool keeps_steady(program *run)
{
    return run->options.rounds != 0 && !one_in(run, 16);
}

static lane lane_at(const program *run, int index)
{
    return run->slots[index].lane;
}

/* Whether a call may need the whole device just now. */
static bool may_reach_the_device(const program *run)
{
    return RIG_SYNCS_BESIDE_CAPTURES || run->capture.family == NULL ||
           run->capture.family->pool != NULL;
}

/* ---- Lanes ---- */

static bool is_default(lane on)
{
    return on.native == MR_NATIVE_LEGACY || on.native == MR_NATIVE_PER_THREAD;
}

static bool is_open(const program *run, lane on)
{
    for (size_t i = 0; i < PROGRAM_LANES; i++) {
        if (run->slots[i].open && run->slots[i].lane.native == on.native)
            return true;
    }
    return false;
}

static void open_lane(program *run, int index)
{
    slot made = {.open = true};
    size_t type = below(run, 10);
    if (type == 0 && !is_open(run, LEGACY_LANE)) {
        made.lane = LEGACY_LANE;
    } else if (type == 1 && !is_open(run, PER_THREAD_LANE) && RIG_HAS_THREAD_STREAMS) {
        made.lane = PER_THREAD_LANE;
        made.blocking = true;
    } else if (type == 2) {
        made.blocking = true;
        assert_ok(mr_sim_stream_create_blocking(world.sim, 0, &made.lane.native));
        assert_ok(moor_stream_attach(world.context, 0, made.lane.native, &made.lane.stream));
    } else if (type == 3 || type == 4) {
        made.lane = lane_raw();
    } else {
        made.lane = lane_attached(type == 5 && index != 0);
    }
    run->slots[index] = made;
}

/* Whether work can be queued there without joining or ruining the capture. */
static bool usable(const program *run, int index)
{
    if (lane_at(run, index).native != MR_NATIVE_LEGACY)
        return !run->slots[index].capturing;
    for (size_t i = 0; i < PROGRAM_LANES; i++) {
        if (run->slots[i].capturing && run->slots[i].blocking)
            return false;
    }
    return true;
}

static int pick_lane(program *run)
{
    int index = (int)below(run, run->options.lanes);
    if (!run->slots[index].open)
        open_lane(run, index);
    return usable(run, index) ? index : NO_LANE;
}

/* Its blocks stay live, and its handle goes to the next stream made. */
static void close_lane(program *run, int index)
{
    for (size_t i = 0; i < run->count; i++) {
        if (run->items[i].writer == index) {
            block_check(run->items[i].block, lane_at(run, index));
            run->items[i].writer = NO_LANE;
        }
    }
    if (!is_default(lane_at(run, index)))
        lane_destroy(lane_at(run, index));
    run->slots[index].open = false;
}

/* ---- Blocks ---- */

static size_t pick_size(program *run)
{
    size_t most = run->options.largest;
    /* Or the heap would soon have a free range for every block, and no page would move. */
    if (run->options.rounds != 0 && one_in(run, 24))
        return (4 + below(run, 8)) * most;
    if (one_in(run, 4))
        return (1 + below(run, most / MR_SIM_GRANULARITY)) * MR_SIM_GRANULARITY;
    return 1 + below(run, most >> (one_in(run, 2) ? below(run, 3) : below(run, 16)));
}

static bool allocate(program *run, moor_pool *pool, moor_stream *stream, block *made)
{
    moor_alloc_options options = MOOR_ALLOC_OPTIONS_INIT;
    *made = (block){.size = pick_size(run)};
    if (one_in(run, 8))
        options.alignment = (size_t)256 << below(run, 16);
    if (run->options.addresses && one_in(run, 4)) {
        block former = run->freed[below(run, ADDRESSES)];
        options.address = former.pointer;
        options.flags = former.pointer != NULL && one_in(run, 3) ? MOOR_ALLOC_REQUIRE_ADDRESS : 0;
        if (former.size != 0 && one_in(run, 2))
            made->size = former.size;
    }
    if (options.address == NULL && run->options.spills && pool == world.pool && one_in(run, 4))
        options.flags = one_in(run, 2) ? MOOR_ALLOC_IN_RAM : MOOR_ALLOC_TENTATIVE;
    moor_status status = options.alignment == 0 && options.address == NULL && options.flags == 0
                             ? moor_alloc(pool, made->size, stream, &made->pointer)
                             : moor_alloc_with(pool, made->size, stream, &options, &made->pointer);
    /* Where mapping waits, a wait that is made to fail is one that did not end. */
    if ((status == MOOR_ERR_OUT_OF_MEMORY && !run->options.roomy) ||
        (status == MOOR_ERR_BUSY && run->options.faults && rig_on("hip")) ||
        (status == MOOR_ERR_ADDRESS_TAKEN && options.flags != 0))
        return false;
    assert_ok(status);
    assert_int_equal((uintptr_t)made->pointer % mr_max(options.alignment, MOOR_MIN_ALIGNMENT), 0);
    if (options.flags == MOOR_ALLOC_REQUIRE_ADDRESS)
        assert_ptr_equal(made->pointer, options.address);
    if (pool == world.pool && run->options.world.kind != MOOR_DEVICE)
        block_host_write(made);
    return true;
}

static void release(program *run, block held, moor_stream *stream)
{
    assert_ok(moor_free(world.context, held.pointer, stream));
    run->freed[below(run, ADDRESSES)] = held;
}

static void add_block(program *run, int index)
{
    lane on = lane_at(run, index);
    moor_pool *pool = one_in(run, 12) ? run->neighbour : world.pool;
    bool of_device = pool != world.pool || run->options.world.kind == MOOR_DEVICE;
    moor_stream *stream = on.stream;
    item made = {.writer = index};
    if ((on.device != 0 && of_device) || (one_in(run, 12) && !keeps_steady(run)))
        stream = one_in(run, 2) ? MOOR_STREAM_IDLE : MOOR_STREAM_UNKNOWN;
    if (run->count == BLOCKS || !allocate(run, pool, stream, &made.block))
        return;
    if (stream != on.stream) {
        block_host_write(&made.block);
        assert_ok(moor_use(world.context, made.block.pointer, on.stream));
    }
    block_write(&made.block, on);
    run->items[run->count++] = made;
}

static item *pick_item(program *run)
{
    item *picked = run->count != 0 ? &run->items[below(run, run->count)] : NULL;
    return picked != NULL && (picked->writer == NO_LANE || usable(run, picked->writer)) ? picked
                                                                                        : NULL;
}

static void read_on(program *run, item *held, int index)
{
    if (held->writer == NO_LANE)
        return;
    lane_follow(lane_at(run, index), lane_at(run, held->writer));
    block_check(held->block, lane_at(run, index));
    held->shared |= index != held->writer;
}

static void use_block(program *run, item *held, int index)
{
    lane on = lane_at(run, index);
    read_on(run, held, index);
    assert_ok(moor_use(world.context, (char *)held->block.pointer + below(run, held->block.size),
                       on.device == 0 && one_in(run, 16) ? MOOR_STREAM_UNKNOWN : on.stream));
}

static void free_block(program *run, item *held, int index)
{
    moor_stream *stream = lane_at(run, index).stream;
    size_t way = below(run, 16);
    if (held->writer != NO_LANE)
        block_check(held->block, lane_at(run, held->writer));
    if (way < 3) {
        read_on(run, held, index);
    } else if (way == 3 && lane_at(run, index).device == 0 && may_reach_the_device(run)) {
        read_on(run, held, index);
        stream = MOOR_STREAM_UNKNOWN;
    } else if (way == 4 && held->writer != NO_LANE && !held->shared) {
        lane writer = lane_at(run, held->writer);
        mr_sim_resume_all(world.sim);
        assert_ok(mr_sim_sync(world.sim, writer.device, writer.native));
        stream = MOOR_STREAM_IDLE;
    } else if (way > 6 && held->writer != NO_LANE) {
        stream = lane_at(run, held->writer).stream;
    }
    release(run, held->block, stream);
    *held = run->items[--run->count];
}

/* ---- Graphs ---- */

static void capture_block(program *run, int index)
{
    capture *now = &run->capture;
    item made = {.writer = index};
    if (now->count < CAPTURED &&
        allocate(run, world.pool, lane_at(run, index).stream, &made.block)) {
        block_write(&made.block, lane_at(run, index));
        now->items[now->count++] = made;
    }
}

static void begin_capture(program *run, int origin)
{
    family *into = &run->families[below(run, FAMILIES)];
    lane on = lane_at(run, origin);
    bool unannounced = lane_is_raw(on) || (!run->options.world.announced && one_in(run, 3));
    int joined = pick_lane(run);
    if (on.device != 0 || on.native == MR_NATIVE_LEGACY || (unannounced && !RIG_WATCHES_GRAPHS) ||
        (into->open && (unannounced || into->pool == NULL || into->count == GRAPHS)))
        return;
    if (joined == NO_LANE || lane_at(run, joined).device != 0 || is_default(lane_at(run, joined)) ||
        (lane_is_raw(lane_at(run, joined)) ? !unannounced
                                           : unannounced && run->options.world.announced))
        joined = origin;
    if (!into->open) {
        *into = (family){.open = true, .replay = lane_raw()};
        if (!unannounced)
            assert_ok(moor_private_pool_create(world.pool, &into->pool));
    }
    if (!unannounced && joined != origin)
        assert_ok(moor_capture_begin(lane_at(run, joined).stream, into->pool));
    capture_begin(on, into->pool);
    lane_follow(lane_at(run, joined), on);
    run->slots[origin].capturing = run->slots[joined].capturing = true;
    run->capture = (capture){.family = into, .lanes = {origin, joined}};
    run->captured_raw |= unannounced;
    /* The library learns of such a capture only from a call on its handle. */
    capture_block(run, origin);
}

static void free_older_block(program *run, int index)
{
    for (size_t i = 0; i < run->count; i++) {
        item *held = &run->items[i];
        if (held->writer != run->capture.lanes[0])
            continue;
        block_check(held->block, lane_at(run, index));
        release(run, held->block, lane_at(run, index).stream);
        *held = run->items[--run->count];
        run->capture.reads_older = true;
        return;
    }
}

static void end_capture(program *run)
{
    capture *now = &run->capture;
    family *into = now->family;
    lane origin = lane_at(run, now->lanes[0]);
    lane joined = lane_at(run, now->lanes[1]);
    for (size_t i = 0; i < now->count; i++) {
        item held = now->items[i];
        block_check(held.block, lane_at(run, held.writer));
        if (run->count < BLOCKS)
            run->items[run->count++] = (item){held.block, NO_LANE, true};
        else
            release(run, held.block, lane_at(run, held.writer).stream);
    }
    lane_follow(origin, joined);
    mr_sim_graph *graph = into->graphs[into->count++] =
        into->pool != NULL ? capture_end(origin) : capture_end_unannounced(origin);
    if (into->pool != NULL && joined.native != origin.native)
        assert_ok(moor_capture_end(joined.stream));
    if (now->reads_older)
        lane_follow(into->replay, origin);
    graph_launch(graph, into->replay);
    run->slots[now->lanes[0]].capturing = run->slots[now->lanes[1]].capturing = false;
    now->family = NULL;
}

static void step_in_capture(program *run)
{
    capture *now = &run->capture;
    int index = now->lanes[below(run, 2)];
    size_t way = below(run, 10);
    if (way < 4) {
        capture_block(run, index);
    } else if (way < 8 && now->count != 0) {
        item *held = &now->items[below(run, now->count)];
        read_on(run, held, index);
        if (one_in(run, 2)) {
            assert_ok(moor_use(world.context, held->block.pointer, lane_at(run, index).stream));
            index = held->writer;
        }
        release(run, held->block, lane_at(run, index).stream);
        *held = now->items[--now->count];
    } else if (way == 8) {
        free_older_block(run, index);
    } else if (way == 9) {
        end_capture(run);
    }
}

static void end_family(family *ended)
{
    for (size_t i = 0; i < ended->count; i++)
        mr_sim_graph_destroy(world.sim, ended->graphs[i]);
    if (ended->pool != NULL)
        assert_ok(moor_private_pool_release(ended->pool));
    lane_destroy(ended->replay);
    ended->open = false;
}

static void replay(program *run)
{
    family *picked = &run->families[below(run, FAMILIES)];
    if (!picked->open || picked->count == 0)
        return;
    graph_launch(picked->graphs[below(run, picked->count)], picked->replay);
    if (one_in(run, 3) && picked != run->capture.family && may_reach_the_device(run))
        end_family(picked);
}

/* ---- The program ---- */

/* The driver does not say whether the legacy stream is idle while a blocking one captures. */
static bool hides_legacy_stream(const program *run)
{
    const capture *now = &run->capture;
    return now->family != NULL && now->family->pool == NULL &&
           (run->slots[now->lanes[0]].blocking || run->slots[now->lanes[1]].blocking);
}

static void shrink(program *run)
{
    size_t limit = run->options.world.limit;
    moor_status status =
        limit != 0 && run->options.world.policy != MOOR_POLICY_FIXED && one_in(run, 2)
            ? moor_pool_set_limit(world.pool, limit >> below(run, 2))
            : moor_pool_trim(world.pool, below(run, 2) * run->options.largest);
    if (status != MOOR_ERR_BUSY ||
        !(run->options.stalls || run->options.faults || hides_legacy_stream(run)))
        assert_ok(status);
    if (stats_of(world.pool).spilled != 0 && run->capture.family == NULL && one_in(run, 2)) {
        status = moor_pool_unspill(world.pool);
        if (status != MOOR_ERR_OUT_OF_MEMORY && !(status == MOOR_ERR_BUSY && run->options.faults))
            assert_ok(status);
    }
}

static void disturb(program *run, int index)
{
    lane on = lane_at(run, index);
    size_t way = below(run, 12);
    if (way < 2) {
        close_lane(run, index);
    } else if (way == 2 && run->options.stalls) {
        lane_stall(on);
    } else if (way == 3) {
        mr_sim_resume_all(world.sim);
        if (one_in(run, 2))
            assert_ok(mr_sim_sync(world.sim, on.device, on.native));
    } else if (way == 4 && may_reach_the_device(run)) {
        shrink(run);
    } else if (way == 5 && run->options.captures && run->capture.family == NULL) {
        begin_capture(run, index);
    } else if (way < 9 && run->options.faults) {
        mr_sim_fail_nth(world.sim, FALLIBLE, 1 + below(run, 8), MOOR_ERR_OUT_OF_MEMORY);
    } else {
        replay(run);
    }
}

static void step(program *run)
{
    if (run->capture.family != NULL && one_in(run, 2)) {
        step_in_capture(run);
        return;
    }
    int index = pick_lane(run);
    item *held = pick_item(run);
    size_t way = below(run, 100);
    if (index == NO_LANE)
        return;
    if (way < 16 && !keeps_steady(run))
        disturb(run, index);
    else if (way < 56 || held == NULL)
        add_block(run, index);
    else if (way < 62)
        use_block(run, held, index);
    else
        free_block(run, held, index);
}

static void drain(program *run)
{
    if (run->capture.family != NULL)
        end_capture(run);
    for (size_t kept = one_in(run, 4); run->count > kept;)
        free_block(run, pick_item(run), pick_lane(run));
}

static void wind_up(program *run)
{
    mr_sim_fail_nth(world.sim, 0, 0, MOOR_OK);
    if (run->capture.family != NULL)
        end_capture(run);
    while (run->count != 0)
        free_block(run, pick_item(run), pick_lane(run));
    for (size_t i = 0; i < FAMILIES; i++) {
        if (run->families[i].open)
            end_family(&run->families[i]);
    }
    for (int index = 0; index < PROGRAM_LANES; index++) {
        if (run->slots[index].open && one_in(run, 2))
            close_lane(run, index);
    }
    mr_sim_resume_all(world.sim);
    /* Only the driver can say that such a graph is gone, and only once it has run. */
    if (run->captured_raw)
        world_sync();
}

/* A wait for the whole device ends only when the stalls do. */
static void end_stalls(void *user, mr_sim_op op, int device)
{
    (void)device;
    if (op == MR_SIM_OP_DEVICE_SYNC || op == MR_SIM_OP_DEVICE_SYNC_BESIDE_CAPTURES)
        mr_sim_resume_all(user);
}

void program_run(const program_options *options)
{
    if (options->stalls)
        mr_sim_set_hook(world.sim, end_stalls, world.sim);
    program run = {.options = *options, .random = options->seed};
    assert_ok(moor_pool_default(world.context, MOOR_DEVICE, 0, &run.neighbour));
    assert_ok(moor_pool_grant(run.neighbour, 1));
    if (options->world.kind == MOOR_DEVICE)
        assert_ok(moor_pool_grant(world.pool, 1));
    for (size_t i = 0; i < STEPS + options->rounds * STEPS_A_ROUND; i++) {
        if (options->rounds != 0 && i % STEPS_A_ROUND == 0)
            drain(&run);
        step(&run);
        /* This takes each arena's lock, which most steps should go without. */
        if (options->seed % 3 == 0 && i % 128 == 127)
            crowd_arenas(world.pool);
        if (options->world.crowded && i % 8 == 0)
            (void)stats_of(world.pool);
        if (i % STEPS_A_CHECK == 0)
            assert_heap_valid(world.pool);
    }
    wind_up(&run);
}

program_options program_draw(uint64_t seed, moor_kind kind, moor_policy policy)
{
    static const size_t slacks[] = {0, 1, MOOR_SLACK_NEVER_WAIT};
    uint64_t random = ~seed;
    program_options drawn = {.world = {.sim = {.seed = seed}, .kind = kind, .policy = policy},
                             .seed = seed};
    drawn.world.sim.busy = test_below(&random, 2) == 0;
    drawn.world.slack = slacks[test_below(&random, MR_COUNT(slacks))];
    drawn.lanes = 1 + test_below(&random, PROGRAM_LANES);
    drawn.largest = (4 * MR_MIB) << test_below(&random, 6);
    drawn.captures = test_below(&random, 2) == 0;
    drawn.stalls = test_below(&random, 2) == 0 && RIG_NEVER_WAITS;
    drawn.addresses = test_below(&random, 2) == 0;
    drawn.faults = test_below(&random, 5) == 0;
    drawn.world.announced = test_below(&random, 2) == 0;
    size_t room = drawn.largest * (4 + test_below(&random, 12));
    size_t bound = test_below(&random, 4);
    if (policy == MOOR_POLICY_FIXED || bound < 2)
        drawn.world.limit = room;
    else if (bound == 2 && kind == MOOR_DEVICE)
        drawn.world.sim.capacity = room;
    else
        drawn.roomy = !drawn.faults;
    if (policy != MOOR_POLICY_FIXED && test_below(&random, 4) == 0)
        drawn.world.cache_limit = drawn.largest;
    drawn.world.crowded = test_below(&random, 4) == 0;
    return drawn;
}
