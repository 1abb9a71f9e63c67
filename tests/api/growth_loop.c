/* Sets up N pages, streams, pools or leases, and then makes calls that should not cost more for
 * them. test_growth.sh counts what the library does within `measured`.
 * Usage: growth_loop CASE N. Prints the number of steps. */
#include "api/must.h"

#include <moorage/pool.h>
#include <moorage/rdma.h>
#include <moorage/share.h>
#include <moorage/sleep.h>
#include <moorage/stream.h>
#include <moorage/tracker.h>

#include <string.h>
#include <sys/mman.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

enum {
    MOST = 12000,
    STEPS = 1000,
    MISSES = 200,
    FEW_STEPS = 50,
    SPARE_ENTRIES = 4
};

static size_t count;
static moor_context *context;
static moor_pool *pool;
static void *blocks[MOST];
static moor_stream *streams[MOST];
static moor_pool *private_pools[MOST];
static moor_nic *nic;
static char *foreign;

static void make_pool(moor_pool_options options)
{
    options.struct_size = sizeof options;
    must(moor_pool_create(context, &options, &pool));
}

static void pair(moor_pool *from, size_t size, moor_stream *stream)
{
    void *block;
    must(moor_alloc(from, size, stream, &block));
    must(moor_free(context, block, stream));
}

/* ---- A cap on the cache that partly used pages keep the pool above ---- */

static void fragment(size_t cache_limit)
{
    void *survivor;
    make_pool((moor_pool_options){.kind = MOOR_DEVICE, .cache_limit = cache_limit});
    for (size_t i = 0; i < count; i++)
        must(moor_alloc(pool, 3 * MIB, NULL, &blocks[i]));
    for (size_t i = 0; i < count; i += 2)
        must(moor_free(context, blocks[i], NULL));
    must(moor_alloc(pool, 512, NULL, &survivor));
}

static void fragment_uncapped(void)
{
    fragment(0);
}

static void fragment_capped(void)
{
    fragment(MIB);
}

static void small_pair(size_t step)
{
    (void)step;
    pair(pool, 512, NULL);
}

static void fill_capped(void)
{
    fragment_capped();
    for (size_t i = 0; i < count; i += 2)
        must(moor_alloc(pool, 3 * MIB, NULL, &blocks[i]));
}

static void free_in_turn(size_t step)
{
    size_t half = count / 2;
    must(moor_free(context, blocks[step < half ? 2 * step : 2 * (step - half) + 1], NULL));
}

/* ---- Pages, and free ranges between live blocks ---- */

static void plain_pool(void)
{
    make_pool((moor_pool_options){.kind = MOOR_DEVICE});
}

static void take(size_t size, void **block)
{
    must(moor_alloc(pool, size, NULL, block));
}

static void trim(size_t step)
{
    (void)step;
    must(moor_pool_trim(pool, 0));
}

static void take_pages(void)
{
    for (size_t i = 0; i < count; i++)
        must(moor_alloc_with(
            pool, 2 * MIB, NULL,
            &(moor_alloc_options){sizeof(moor_alloc_options), .flags = MOOR_ALLOC_OWN_PAGES},
            &blocks[i]));
}

static void fill_pages(void)
{
    plain_pool();
    take_pages();
}

static void free_every_other(void)
{
    for (size_t i = 0; i < count; i += 2)
        must(moor_free(context, blocks[i], NULL));
}

static void miss(size_t step)
{
    void *block;
    (void)step;
    take(16 * MIB, &block);
}

/* Hardly any holds a whole page. */
static void leave_small_ranges(void)
{
    void *survivor;
    plain_pool();
    for (size_t i = 0; i < count; i++) {
        take(2 * MIB, &blocks[i]);
        take(256 * KIB, &survivor);
    }
    for (size_t i = 0; i < count; i++)
        must(moor_free(context, blocks[i], NULL));
    trim(0);
}

static void fill_and_miss(void)
{
    fill_pages();
    miss(0);
}

static void free_every_other_page(void)
{
    fill_pages();
    free_every_other();
    miss(0);
}

static void small_miss(size_t step)
{
    void *block;
    (void)step;
    take(4 * MIB, &block);
}

static void read_stats(size_t step)
{
    moor_stats stats = MOOR_STATS_INIT;
    (void)step;
    must(moor_pool_stats(pool, &stats));
}

static void reset_peaks(size_t step)
{
    (void)step;
    must(moor_pool_reset_peaks(pool));
}

/* ---- Compact arenas and segments ---- */

static void compact_holes(void)
{
    fill_pages();
    free_every_other();
    must(moor_pool_set_limit(pool, 64 * KIB * MIB));
    trim(0);
    miss(0);
}

/* Each miss must move pages. */
static void compact_at_limit(void)
{
    fill_pages();
    free_every_other();
    must(moor_pool_set_limit(pool, count * 2 * MIB));
    small_miss(0);
}

static void fail(size_t step)
{
    void *block;
    (void)step;
    if (moor_alloc(pool, 8 * MIB, NULL, &block) != MOOR_ERR_OUT_OF_MEMORY)
        exit(EXIT_FAILURE);
}

static void fill_to_limit(void)
{
    fill_pages();
    must(moor_pool_set_limit(pool, count * 2 * MIB));
    fail(0);
}

static void place_and_miss(size_t step)
{
    pair(pool, MIB, NULL);
    miss(step);
}

static void idle_segments(void)
{
    make_pool((moor_pool_options){.kind = MOOR_DEVICE, .policy = MOOR_POLICY_SEGMENTED});
    take_pages();
    free_every_other();
    miss(0);
}

static void segment_miss(size_t step)
{
    void *block;
    (void)step;
    take(32 * MIB, &block);
}

/* ---- Pools and tracked ranges ---- */

static void make_pools(void)
{
    for (size_t i = 0; i < count; i++) {
        plain_pool();
        private_pools[i] = pool;
    }
}

static void destroy_oldest_pool(size_t step)
{
    must(moor_pool_destroy(private_pools[step], 0));
}

static void export_block(size_t step)
{
    moor_ticket ticket;
    (void)step;
    must(moor_export(context, blocks[0], &ticket));
}

static void export_from_oldest_pool(void)
{
    make_pools();
    must(moor_alloc(private_pools[0], MIB, NULL, &blocks[0]));
    export_block(0);
}

static void track_ranges(void)
{
    moor_foreign range = MOOR_FOREIGN_INIT;
    foreign = (char *)((uintptr_t)1 << 54);
    range.size = KIB;
    for (size_t i = 0; i < count; i++) {
        range.base = foreign + i * KIB;
        must(moor_track(context, &range));
    }
}

static void look_up_range(size_t step)
{
    moor_info info = MOOR_INFO_INIT;
    must(moor_lookup(context, foreign + step % count * KIB, 1, &info));
}

static void read_usage(size_t step)
{
    moor_usage usage = MOOR_USAGE_INIT;
    (void)step;
    must(moor_device_usage(context, 0, &usage));
}

/* ---- Private pools ---- */

/* Each has a wholly free page, which it lends to nobody. */
static void use_new_private_pool(size_t step)
{
    must(moor_private_pool_create(pool, &private_pools[step]));
    pair(private_pools[step], MIB, NULL);
}

static void make_private_pools(void)
{
    plain_pool();
    for (size_t i = 0; i < count; i++)
        use_new_private_pool(i);
}

static void private_pair(size_t step)
{
    pair(private_pools[step % count], MIB, NULL);
}

static void private_stats(size_t step)
{
    moor_stats stats = MOOR_STATS_INIT;
    must(moor_pool_stats(private_pools[step % count], &stats));
}

static void release_private_pools(void)
{
    must(moor_set_captures_announced(context, 1));
    make_private_pools();
    for (size_t i = 0; i < count; i++)
        must(moor_private_pool_release(private_pools[i]));
}

static void tag_private_pools(void)
{
    make_private_pools();
    for (size_t i = 0; i < count; i++)
        must(moor_pool_tag(private_pools[i], i % 2 == 0 ? "even" : "odd"));
}

static int pass_over(void *user, const moor_tag_use *use)
{
    (void)user;
    (void)use;
    return 0;
}

/* Once, so that a step is one pool's share. */
static void walk_tags(size_t step)
{
    if (step == 0)
        must(moor_tag_walk(context, pass_over, NULL));
}

/* ---- Streams ---- */

static void use_new_stream(size_t step)
{
    must(moor_stream_create(context, 0, &streams[step]));
    pair(pool, KIB, streams[step]);
}

/* The second reading finds that no arena has changed. */
static void busy_streams(void)
{
    plain_pool();
    for (size_t i = 0; i < count; i++) {
        must(moor_stream_create(context, 0, &streams[i]));
        must(moor_alloc(pool, KIB, streams[i], &blocks[i]));
    }
    trim(0);
    read_stats(0);
}

static void pair_and_stats(size_t step)
{
    pair(pool, KIB, streams[step % count]);
    read_stats(step);
}

static void pair_and_reset(size_t step)
{
    pair(pool, KIB, streams[step % count]);
    reset_peaks(step);
}

static void detach_and_create(size_t step)
{
    must(moor_stream_detach(streams[step]));
    must(moor_stream_create(context, 0, &streams[step]));
}

static void raw_pair(size_t step)
{
    pair(pool, KIB, moor_stream_raw(moor_stream_native(streams[step % count])));
}

static void raw_streams(void)
{
    plain_pool();
    for (size_t i = 0; i < count; i++) {
        must(moor_stream_create(context, 0, &streams[i]));
        must(moor_alloc(pool, KIB, moor_stream_raw(moor_stream_native(streams[i])), &blocks[i]));
    }
}

/* Most streams get no page of their own, and borrow. */
static void crowd_streams(void)
{
    make_pool((moor_pool_options){.kind = MOOR_DEVICE, .limit = 16 * MIB});
    for (size_t i = 0; i < count; i++) {
        must(moor_stream_create(context, 0, &streams[i]));
        must(moor_alloc(pool, KIB, streams[i], &blocks[i]));
    }
}

static void stream_pair(size_t step)
{
    pair(pool, KIB, streams[count - 1 - step % (count / 2)]);
}

static void pool_of_one_page(void)
{
    make_pool((moor_pool_options){.kind = MOOR_DEVICE, .limit = 2 * MIB});
}

/* The page moves to a new stream, and the default stream borrows from that. */
static void borrow_from_new_stream(size_t step)
{
    must(moor_stream_create(context, 0, &streams[step]));
    must(moor_alloc(pool, KIB, streams[step], &blocks[step]));
    pair(pool, KIB, NULL);
    must(moor_free(context, blocks[step], streams[step]));
}

/* ---- A full registration cache, nearly all of it leased ---- */

static int pretend_to_register(void *user, moor_registration *registration)
{
    (void)user, (void)registration;
    return 0;
}

static int pretend_to_deregister(void *user, const moor_registration *registration)
{
    (void)user, (void)registration;
    return 0;
}

static moor_lease *lease(size_t index)
{
    moor_key key = MOOR_KEY_INIT;
    moor_lease *made;
    must(moor_rdma_acquire(nic, foreign + index * 16 * KIB, KIB, MOOR_ACCESS_REMOTE_READ, &key,
                           &made));
    return made;
}

static void hold_leases(void)
{
    moor_nic_options options = MOOR_NIC_OPTIONS_INIT;
    options.register_memory = pretend_to_register;
    options.deregister_memory = pretend_to_deregister;
    options.flags = MOOR_NIC_KEEP_FOREIGN;
    options.max_entries = count + SPARE_ENTRIES;
    must(moor_nic_open(context, &options, &nic));
    foreign = mmap(NULL, 2 * count * 16 * KIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 0; i < count; i++)
        (void)lease(i);
}

static void evicting_lease(size_t step)
{
    must(moor_rdma_release(lease(count + step)));
}

static void nic_stats(size_t step)
{
    moor_nic_stats stats = MOOR_NIC_STATS_INIT;
    (void)step;
    must(moor_nic_get_stats(nic, &stats));
}

/* ---- Blocks that spill ---- */

static void spill_one(size_t step)
{
    void *block;
    (void)step;
    must(moor_alloc(pool, 2 * MIB, NULL, &block));
}

static void spill_many(void)
{
    make_pool((moor_pool_options){.kind = MOOR_DEVICE, .limit = 2 * MIB, .spill = SIZE_MAX});
    for (size_t i = 0; i < count; i++)
        spill_one(i);
}

/* The device has a page of small blocks and `count` of large ones. As many lie in RAM, of which
 * seven in eight are free. */
static void free_pages_in_ram(size_t cache_limit)
{
    void *survivor;
    make_pool((moor_pool_options){.kind = MOOR_DEVICE,
                                  .limit = (count + 1) * 2 * MIB,
                                  .spill = SIZE_MAX,
                                  .cache_limit = cache_limit});
    take(512, &survivor);
    for (size_t i = 0; i < 2 * count; i++)
        take(2 * MIB, &blocks[i % count]);
    for (size_t i = 0; i < count; i++) {
        if (i % 8 != 0)
            must(moor_free(context, blocks[i], NULL));
    }
    spill_one(0);
}

static void free_ram_uncapped(void)
{
    free_pages_in_ram(0);
}

static void free_ram_capped(void)
{
    free_pages_in_ram(MIB);
}

static void spilled_pair(size_t step)
{
    (void)step;
    pair(pool, 2 * MIB, NULL);
}

typedef struct {
    const char *name;
    void (*set_up)(void);
    void (*step)(size_t step);
    size_t steps; /* 0 for N */
} growth_case;

static const growth_case cases[] = {
    {"uncapped_pair", fragment_uncapped, small_pair, STEPS},
    {"capped_pair", fragment_capped, small_pair, STEPS},
    {"capped_release", fill_capped, free_in_turn, 0},
    {"new_private_pool", plain_pool, use_new_private_pool, 0},
    {"private_pair", make_private_pools, private_pair, STEPS},
    {"private_pool_again", release_private_pools, use_new_private_pool, 0},
    {"tag_walk", tag_private_pools, walk_tags, 0},
    {"new_stream", plain_pool, use_new_stream, 0},
    {"borrowed_pair", crowd_streams, stream_pair, STEPS},
    {"new_host", pool_of_one_page, borrow_from_new_stream, 0},
    {"evicting_lease", hold_leases, evicting_lease, 0},
    {"spilled_block", spill_many, spill_one, 0},
    {"spill_among_free_ram", free_ram_uncapped, spilled_pair, FEW_STEPS},
    {"capped_among_free_ram", free_ram_capped, small_pair, FEW_STEPS},
    {"failure_among_pages", fill_to_limit, fail, FEW_STEPS},
    {"miss_among_pages", fill_and_miss, miss, 0},
    {"miss_among_ranges", leave_small_ranges, miss, FEW_STEPS},
    {"miss_among_free_pages", free_every_other_page, small_miss, FEW_STEPS},
    {"compact_among_holes", compact_holes, place_and_miss, FEW_STEPS},
    {"compact_miss_at_limit", compact_at_limit, small_miss, MISSES},
    {"segment_miss", idle_segments, segment_miss, MISSES},
    {"reset_peaks", busy_streams, pair_and_reset, STEPS},
    {"export", export_from_oldest_pool, export_block, FEW_STEPS},
    {"trim_among_ranges", leave_small_ranges, trim, FEW_STEPS},
    {"trim_among_streams", busy_streams, trim, FEW_STEPS},
    {"pool_stats", busy_streams, pair_and_stats, STEPS},
    {"private_stats", make_private_pools, private_stats, STEPS},
    {"nic_stats", hold_leases, nic_stats, FEW_STEPS},
    {"device_usage", track_ranges, read_usage, FEW_STEPS},
    {"lookup", track_ranges, look_up_range, STEPS},
    {"detach", busy_streams, detach_and_create, FEW_STEPS},
    {"raw_pair", raw_streams, raw_pair, STEPS},
    {"destroy_pool", make_pools, destroy_oldest_pool, FEW_STEPS},
};

/* Called through a pointer, so that it stays a function of its own. */
static void measured(void (*step)(size_t), size_t steps)
{
    for (size_t i = 0; i < steps; i++)
        step(i);
}

int main(int argc, char **argv)
{
    void (*volatile run)(void (*)(size_t), size_t) = measured;
    count = argc == 3 ? strtoul(argv[2], NULL, 10) : 0;
    for (size_t i = 0; count >= 2 && count <= MOST && i < sizeof cases / sizeof *cases; i++) {
        size_t steps = cases[i].steps != 0 ? cases[i].steps : count;
        if (strcmp(cases[i].name, argv[1]) != 0)
            continue;
        must(moor_open(&(moor_options){sizeof(moor_options), .backend = "sim"}, &context));
        cases[i].set_up();
        run(cases[i].step, steps);
        printf("%zu\n", steps);
        return EXIT_SUCCESS;
    }
    (void)fprintf(stderr, "usage: growth_loop CASE N, with N from 2 to %d\n", MOST);
    return EXIT_FAILURE;
}
