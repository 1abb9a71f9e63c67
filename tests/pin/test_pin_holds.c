/* Registering and adopting the caller's memory. */
#include "pin/pins.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#define READ_ONLY REGISTERING(.flags = MOOR_REGISTER_READ_ONLY)

static size_t foreign_bytes(int device)
{
    moor_usage usage = MOOR_USAGE_INIT;
    assert_ok(moor_device_usage(ctx, device, &usage));
    return usage.foreign;
}

/* The digits of `order`, in falling radix, pick which hold goes next. */
static void release_in_order(size_t order)
{
    moor_piece holds[] = {{own, 8 * MIB},
                          {own, 8 * MIB},
                          {own + 4 * MIB, 8 * MIB},
                          {own + 16 * MIB + 100, 100},
                          {own + 16 * MIB + 1000, 100}};
    for (size_t i = 0; i < MR_COUNT(holds); i++)
        hold(holds[i].base, holds[i].size);
    for (size_t left = MR_COUNT(holds); left > 0; order /= left--) {
        for (size_t i = 0; i < left; i++)
            assert_pinned(holds[i].base, holds[i].size);
        let_go(holds[order % left].base, holds[order % left].size);
        holds[order % left] = holds[left - 1];
    }
    assert_int_equal(registered(), 0);
}

TEST(bytes_stay_pinned_until_their_last_holder_leaves)
{
    for (size_t order = 0; order < 120; order++)
        release_in_order(order);
}

/* The inner hold keeps the whole piece, of which the first half is nobody's then. */
static void leave_a_piece_to_an_inner_hold(void)
{
    hold(own, 4 * MIB);
    hold(own + 3 * MIB, MIB);
    let_go(own, 4 * MIB);
}

static void map_anew(char *base, size_t size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    assert_ptr_equal(mmap(base, size, PROT_READ | PROT_WRITE, flags, -1, 0), base);
}

TEST(new_memory_never_passes_for_the_pinned_memory_that_it_replaced)
{
    leave_a_piece_to_an_inner_hold();
    map_anew(own + MIB, SMALL_PAGE);
    assert_status(moor_host_register(ctx, own + MIB, 1, 0, NULL), MOOR_ERR_BUSY);
    assert_message_has("unregister");
    assert_status(moor_host_register(ctx, own, 4 * MIB, 0, NULL), MOOR_ERR_BUSY);
    moor_foreign range = {sizeof range, own + MIB, SMALL_PAGE, .kind = MOOR_HOST};
    assert_ok(moor_track(ctx, &range));
    assert_status(try_alias(own + MIB, 1, 0), MOOR_ERR_UNKNOWN_POINTER);
    hold(own + 3 * MIB + 8, 100);
    let_go(own + 3 * MIB + 8, 100);
    let_go(own + 3 * MIB, MIB);
    uint64_t before = calls_of(MR_SIM_OP_HOST_REGISTER);
    hold(own + MIB, 1);
    assert_int_equal(calls_of(MR_SIM_OP_HOST_REGISTER), before + 1);
}

TEST(released_memory_that_is_still_there_can_be_held_again)
{
    skip_unless(!EMULATED);
    leave_a_piece_to_an_inner_hold();
    hold(own, 4 * MIB);
    let_go(own, 4 * MIB);
    map_anew(own, SMALL_PAGE);
    hold(own + SMALL_PAGE, 5 * MIB);
    assert_pinned(own + SMALL_PAGE, 5 * MIB);
    let_go(own + SMALL_PAGE, 5 * MIB);
    assert_status(moor_host_register(ctx, own, 1, 0, NULL), MOOR_ERR_BUSY);
}

static moor_status (*drivers_copy)(mr_backend *, int, void *, mr_route, moor_transfer);

/* A driver would use the pages that it pinned, and not those that are there now. */
static moor_status copy_unless_stale(mr_backend *backend, int device, void *stream, mr_route route,
                                     moor_transfer transfer)
{
    const char *host = route.direction == MR_TO_HOST ? transfer.to : transfer.from;
    if (host < own + 2 * MIB && host + transfer.size > own)
        return MOOR_ERR_DRIVER;
    return drivers_copy(backend, device, stream, route, transfer);
}

TEST(copies_keep_released_memory_from_the_driver)
{
    static mr_backend_ops watched;
    const mr_backend_ops *plain = rig.backend->ops;
    char *block = take(default_pool(MOOR_DEVICE, 0), 4 * MIB);
    leave_a_piece_to_an_inner_hold();
    map_anew(own, 2 * MIB);
    watched = *plain;
    drivers_copy = plain->copy;
    watched.copy = copy_unless_stale;
    rig.backend->ops = &watched;
    for (size_t size = 64; size <= 4 * MIB; size *= 256) {
        memset(own, 7, size);
        assert_ok(moor_copy(ctx, block, own, size));
        memset(own, 0, size);
        assert_ok(moor_copy(ctx, own, block, size));
        assert_true(own[0] == 7 && memcmp(own, own + 1, size - 1) == 0);
    }
    uint64_t waits = mr_sim_count(rig.sim).host_waits;
    assert_ok(moor_copy_async(ctx, own + 3 * MIB, block, MIB, NULL));
    assert_int_equal(mr_sim_count(rig.sim).host_waits, waits);
    rig.backend->ops = plain;
}

TEST(a_hold_can_be_looked_up)
{
    hold(own + 3, 1000);
    hold(own + 500, 2000);
    moor_info info = info_of(own + 600);
    assert_true(info.base == own + 500 && info.size == 2000 && info.offset == 100);
    assert_true(info.kind == MOOR_PINNED && info.device == 0 && info.pool == NULL);
    assert_ptr_equal(info_of(own + 499).base, own + 3);
    assert_status(look_up(own + 499, 505), MOOR_ERR_OUT_OF_RANGE);
    assert_status(look_up(own + 2, 1), MOOR_ERR_UNKNOWN_POINTER);
    assert_int_equal(foreign_bytes(0), 3000);
    assert_int_not_equal(moor_free(ctx, own + 3, NULL), MOOR_OK);
    assert_pinned(own + 3, 2497);
}

TEST(unregister_takes_the_latest_hold_of_that_range)
{
    hold(own, 100);
    hold(own, 200);
    assert_ok(moor_host_register(ctx, own, 100, 1, NULL));
    assert_int_not_equal(moor_host_unregister(ctx, own, 150), MOOR_OK);
    assert_int_not_equal(moor_host_unregister(ctx, own + 1, 0), MOOR_OK);
    let_go(own, 100);
    assert_int_equal(foreign_bytes(1), 0);
    let_go(own, 0);
    assert_int_equal(info_of(own).size, 100);
    let_go(own, 0);
    assert_status(moor_host_unregister(ctx, own, 0), MOOR_ERR_UNKNOWN_POINTER);
}

TEST(device_pointers_are_per_device_and_cost_no_driver_call)
{
    model_with(.devices = 3, .distinct_aliases = true);
    assert_ok(moor_host_register(ctx, own + 7, MIB, 2, REGISTERING(.more_devices = 1)));
    uintptr_t expected[] = {true_alias(own + 99, 0), true_alias(own + 99, 2)};
    uint64_t calls = mr_sim_count(rig.sim).calls;
    assert_int_equal(alias_of(own + 99, MIB - 92, 0), expected[0]);
    assert_int_equal(alias_of(own + 99, 0, 2), expected[1]);
    assert_status(try_alias(own + 99, MIB - 91, 0), MOOR_ERR_OUT_OF_RANGE);
    assert_status(try_alias(own + 99, SIZE_MAX, 0), MOOR_ERR_OUT_OF_RANGE);
    assert_status(try_alias(own + 99, 1, 1), MOOR_ERR_NOT_PEER);
    assert_status(try_alias(own + 6, 1, 0), MOOR_ERR_UNKNOWN_POINTER);
    assert_status(try_alias(own + 7 + MIB, 1, 0), MOOR_ERR_UNKNOWN_POINTER);
    assert_int_equal(mr_sim_count(rig.sim).calls, calls);
    assert_int_equal(mr_sim_count(rig.sim).opened, 5);
}

TEST(pieces_are_listed_by_address_and_cut_to_the_range)
{
    moor_piece pieces[3] = {0};
    size_t count = 0;
    assert_ok(
        moor_host_register(ctx, own + 8 * MIB, 4 * MIB, 0, REGISTERING(.piece_size = 2 * MIB)));
    hold(own, MIB);
    assert_ok(moor_host_pieces(ctx, own + 10, 11 * MIB, pieces, 2, &count));
    assert_int_equal(count, 3);
    assert_true(pieces[0].base == own + 10 && pieces[0].size == MIB - 10);
    assert_true(pieces[1].base == own + 8 * MIB && pieces[1].size == 2 * MIB);
    assert_null(pieces[2].base);
    assert_ok(moor_host_pieces(ctx, own + 10, 11 * MIB, pieces, 3, &count));
    assert_true(pieces[2].base == own + 10 * MIB && pieces[2].size == MIB + 10);
    assert_int_equal(piece_count(own + MIB, 7 * MIB), 0);
    assert_int_equal(piece_count(own + 5, 0), 0);
}

TEST(unregister_waits_for_every_device_that_may_use_the_piece)
{
    model_with(.busy = true);
    hold(own, MIB);
    assert_ok(moor_host_register(ctx, own + 100, 100, 1, NULL));
    assert_ok(mr_sim_write(rig.sim, 1, MR_NATIVE_PER_THREAD, (uintptr_t)own + 100, 100, 1));
    stamp(new_stream(0), own + 200, 100, 2);
    let_go(own + 100, 100);
    assert_int_equal(mr_sim_count(rig.sim).host_waits, 0);
    let_go(own, MIB);
    assert_int_equal(registered(), 0);
}

TEST(registering_is_legal_during_a_capture)
{
    mr_sim_graph *graph = NULL;
    assert_ok(mr_sim_capture_begin(rig.sim, 0, MR_NATIVE_PER_THREAD));
    hold(own, MIB);
    mr_sim_fail_all(rig.sim, MR_SIM_ONLY(MR_SIM_OP_HOST_ALIAS), MOOR_ERR_DRIVER);
    assert_status(moor_host_register(ctx, own, 2 * MIB, 0, NULL), MOOR_ERR_DRIVER);
    assert_ok(mr_sim_capture_end(rig.sim, 0, MR_NATIVE_PER_THREAD, &graph));
}

TEST(unregister_all_spares_pools_and_a_reset_spares_other_devices)
{
    size_t count = 0;
    char *block = take(pinned_pool(1, 2 * MIB, PLAIN), 100);
    hold(own, 100);
    hold(own, 100);
    assert_ok(moor_host_register(ctx, own + 1000, 100, 0, REGISTERING(.more_devices = 2)));
    assert_ok(moor_host_register(ctx, block, 100, 1, NULL));
    assert_ok(moor_device_reset(ctx, 0, &count));
    assert_int_equal(count, 2);
    assert_not_pinned(own, 100);
    assert_pinned(own + 1000, 100);
    assert_ok(moor_host_unregister_all(ctx, &count));
    assert_int_equal(count, 2);
    assert_int_equal(registered(), 2 * MIB);
    assert_int_equal(foreign_bytes(0) + foreign_bytes(1), 0);
    assert_ok(moor_host_unregister_all(ctx, NULL));
    give(block);
}

TEST(registering_is_all_or_nothing)
{
    model_with(.register_call_cap = 16 * MIB, .register_total_cap = 40 * MIB);
    hold(own + 8 * MIB, MIB);
    assert_status(moor_host_register(ctx, own, 64 * MIB, 0, NULL), MOOR_ERR_OUT_OF_MEMORY);
    assert_int_equal(registered(), MIB);
    assert_status(look_up(own, 1), MOOR_ERR_UNKNOWN_POINTER);
    hold(own + 1, 39 * MIB);
    assert_pinned(own + 1, 39 * MIB);
}

/* ---- Kinds of mapping ---- */

static int file_on_disk(bool *really)
{
    struct statfs system;
    char name[] = "hold-XXXXXX";
    int file = mkstemp(name);
    assert_true(file >= 0 && unlink(name) == 0 && ftruncate(file, MIB) == 0);
    assert_int_equal(pwrite(file, "bytes", 6, 5000), 6);
    assert_int_equal(fstatfs(file, &system), 0);
    *really = system.f_type != TMPFS_MAGIC;
    return file;
}

static void expect_read_only_works(int protection, int flags, int file, bool needed)
{
    char back[6] = "";
    moor_stream *stream = new_stream(0);
    char *device = take_on(default_pool(MOOR_DEVICE, 0), 6, stream);
    char *memory = map_with(MIB, protection, flags, file);
    if (needed) {
        assert_int_not_equal(moor_host_register(ctx, memory, MIB, 0, NULL), MOOR_OK);
        assert_message_has("MOOR_REGISTER_READ_ONLY");
    }
    assert_ok(moor_host_register(ctx, memory + 1, MIB - 1, 0, READ_ONLY));
    assert_pinned(memory + 1, MIB - 1);
    assert_int_equal(machine_has_flag(memory, "wr"), (protection & PROT_WRITE) != 0);
    raw_copy(stream, device, memory + 5000, 6);
    assert_ok(rig.backend->ops->copy(rig.backend, 0, moor_stream_native(stream),
                                     (mr_route){.direction = MR_TO_HOST},
                                     (moor_transfer){back, device, 6}));
    assert_string_equal(back, file >= 0 ? "bytes" : "");
    let_go(memory + 1, 0);
    unmap(memory, MIB);
}

TEST(files_and_read_only_mappings_can_be_held)
{
    bool on_disk;
    int file = file_on_disk(&on_disk);
    expect_read_only_works(PROT_READ, MAP_SHARED, file, true);
    expect_read_only_works(PROT_READ, MAP_PRIVATE, file, true);
    expect_read_only_works(PROT_READ, MAP_PRIVATE, -1, true);
    expect_read_only_works(PROT_READ | PROT_WRITE, MAP_SHARED, file, on_disk);
    expect_read_only_works(PROT_READ | PROT_WRITE, MAP_PRIVATE, file, false);
    assert_int_equal(close(file), 0);
}

TEST(one_hold_may_span_unlike_mappings)
{
    bool on_disk;
    int file = file_on_disk(&on_disk);
    assert_ptr_equal(mmap(own + MIB, MIB, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0), own + MIB);
    assert_int_equal(mprotect(own + 2 * MIB, MIB, PROT_READ), 0);
    assert_ok(moor_host_register(ctx, own + 1, 4 * MIB, 0, READ_ONLY));
    assert_pinned(own + 1, 4 * MIB);
    assert_true(machine_has_flag(own, "wr") && machine_has_flag(own + 3 * MIB, "wr"));
    assert_false(machine_has_flag(own + 2 * MIB, "wr"));
    assert_int_equal(close(file), 0);
}

TEST(a_hold_for_writing_never_rests_on_a_read_only_piece)
{
    char *shared = map_with(MIB, PROT_READ | PROT_WRITE, MAP_SHARED, -1);
    assert_ok(moor_host_register(ctx, shared, MIB, 0, READ_ONLY));
    if (moor_host_register(ctx, shared, MIB, 0, NULL) == MOOR_OK)
        stamp(new_stream(0), shared, MIB, 1);
    assert_ok(moor_host_unregister_all(ctx, NULL));
    unmap(shared, MIB);
}

TEST(memory_that_is_not_there_is_refused)
{
    assert_int_equal(mprotect(own + MIB, MIB, PROT_NONE), 0);
    assert_int_not_equal(moor_host_register(ctx, own, 3 * MIB, 0, NULL), MOOR_OK);
    assert_int_not_equal(moor_host_register(ctx, own, 3 * MIB, 0, READ_ONLY), MOOR_OK);
    assert_int_not_equal(moor_host_register(ctx, (void *)4096, 10, 0, NULL), MOOR_OK);
    char *device = take(default_pool(MOOR_DEVICE, 0), 100);
    assert_int_not_equal(moor_host_register(ctx, device, 100, 0, NULL), MOOR_OK);
    assert_int_equal(registered(), 0);
    assert_false(machine_has_flag(own + MIB, "rd"));
    give(device);
}

/* ---- Other libraries ---- */

TEST(what_somebody_else_pinned_is_used_and_left_alone)
{
    model_with(.distinct_aliases = true);
    char *theirs[] = {own + MIB, own + 3 * MIB + 5, own + 5 * MIB - 1};
    uintptr_t alias = pin_as_another_library(theirs[0], MIB);
    pin_as_another_library(theirs[1], 10);
    pin_as_another_library(theirs[2], MIB);
    hold(theirs[0] + 10, 10);
    assert_int_equal(registered(), 0);
    hold(own, 5 * MIB);
    assert_pinned(own, 5 * MIB);
    assert_int_equal(piece_count(own, 5 * MIB), pins_in(own, 5 * MIB).count);
    assert_int_equal(alias_of(theirs[0] + 5, 100, 0), alias + 5);
    assert_ok(moor_host_unregister_all(ctx, NULL));
    assert_int_equal(registered(), 0);
    assert_int_equal(pins_in(own, 8 * MIB).bytes, 2 * MIB + 10);

    unpin_as_another_library(theirs[0], MIB);
    hold(theirs[0], MIB);
    assert_int_equal(registered(), MIB);
}

TEST(the_drivers_own_pinned_memory_can_be_held)
{
    uintptr_t address = 0;
    hold(own, 1);
    assert_ok(
        rig.backend->ops->alloc(rig.backend, 0, (mr_memory){.kind = MOOR_PINNED}, MIB, &address));
    hold((char *)address + 5, 100);
    assert_int_equal(alias_of((char *)address + 5, 100, 0), address + 5);
    let_go((char *)address + 5, 100);
    assert_ok(rig.backend->ops->free(rig.backend, 0, MOOR_PINNED, address, MIB));
}

TEST(an_adopted_mapping_is_never_undone)
{
    model_with(.distinct_aliases = true);
    char *alias = (char *)pin_as_another_library(own, MIB);
    assert_ok(moor_host_adopt(ctx, own, MIB, 0, alias));
    assert_ok(moor_host_adopt(ctx, own + 100, 100, 0, alias + 100));
    assert_status(moor_host_adopt(ctx, own + 100, 100, 0, alias), MOOR_ERR_OVERLAP);
    assert_int_equal(alias_of(own + 7, MIB - 7, 0), (uintptr_t)alias + 7);
    assert_status(try_alias(own, 1, 1), MOOR_ERR_NOT_PEER);
    assert_ok(moor_host_adopt(ctx, own, MIB, 1, ELSEWHERE));
    assert_int_equal(alias_of(own + 7, 1, 1), (uintptr_t)ELSEWHERE + 7);
    assert_int_equal(info_of(own).kind, MOOR_PINNED);
    assert_ok(moor_host_unregister_all(ctx, NULL));
    assert_status(try_alias(own, 1, 0), MOOR_ERR_UNKNOWN_POINTER);
    assert_pinned(own, MIB);
    assert_int_equal(calls_of(MR_SIM_OP_HOST_REGISTER) + calls_of(MR_SIM_OP_HOST_UNREGISTER), 0);
    assert_ok(moor_host_adopt(ctx, own, MIB, 0, ELSEWHERE));
    assert_int_equal(alias_of(own, 1, 0), (uintptr_t)ELSEWHERE);
}

TEST(a_hold_may_enclose_a_range_adopted_from_inside_a_page)
{
    model_with(.pin_unit = SMALL_PAGE);
    rig.backend->pin_unit = SMALL_PAGE;
    pin_as_another_library(own + MIB, SMALL_PAGE);
    assert_ok(moor_host_adopt(ctx, own + MIB + 100, 100, 0, own + MIB + 100));
    hold(own + 1, 2 * MIB);
    assert_pinned(own + 1, 2 * MIB);
}

TEST(what_moorage_registered_cannot_be_adopted)
{
    hold(own + 100, 100);
    assert_status(moor_host_adopt(ctx, own, 101, 0, own), MOOR_ERR_OVERLAP);
    char *block = take(default_pool(MOOR_PINNED, 0), 100);
    assert_status(moor_host_adopt(ctx, block, 100, 0, block), MOOR_ERR_OVERLAP);
    assert_status(look_up(own, 1), MOOR_ERR_UNKNOWN_POINTER);
    give(block);
}

/* ---- Pools' own blocks ---- */

static char *take_own_pages(moor_pool *pool, size_t size)
{
    return take_with(pool, size, NULL, (moor_alloc_options){.flags = MOOR_ALLOC_OWN_PAGES});
}

TEST(a_held_block_cannot_be_freed)
{
    moor_pool *pools[] = {pinned_pool(0, 0, PLAIN), pinned_pool(0, 2 * MIB, PLAIN),
                          pool_with((moor_pool_options){.kind = MOOR_HOST})};
    for (size_t i = 0; i < MR_COUNT(pools); i++) {
        char *block = take(pools[i], 1000);
        size_t before = registered();
        assert_ok(moor_host_register(ctx, block + 10, 100, 1, NULL));
        assert_pinned(block + 10, 100);
        assert_int_equal(alias_of(block + 10, 100, 1), true_alias(block + 10, 1));
        assert_ptr_equal(info_of(block + 10).pool, pools[i]);
        assert_status(moor_free(ctx, block, NULL), MOOR_ERR_BUSY);
        assert_status(moor_pool_destroy(pools[i], MOOR_DESTROY_FORCE), MOOR_ERR_BUSY);
        let_go(block + 10, 100);
        assert_int_equal(registered(), before);
        give(block);
    }
}

TEST(a_hold_on_a_pools_free_memory_does_not_dangle)
{
    moor_pool *pool = pinned_pool(0, 0, PLAIN);
    char *block = take(pool, 1000);
    bool past_the_block = moor_host_register(ctx, block, 8192, 0, NULL) == MOOR_OK;
    if (past_the_block)
        let_go(block, 8192);
    give(block);
    bool freed = moor_host_register(ctx, block, 1000, 0, NULL) == MOOR_OK;
    assert_ok(moor_pool_trim(pool, 0));
    assert_int_equal(is_mapped(block, 1000), freed);
}

TEST(a_block_with_its_own_pages_can_be_handed_to_another_library)
{
    model_with(.busy = true, .distinct_aliases = true, .pin_unit = SMALL_PAGE);
    moor_pool *pool = pinned_pool(0, 0, PLAIN);
    char *before = take(pool, 100);
    char *block = take_own_pages(pool, 5000);
    char *after = take(pool, 100);
    size_t pages = mr_align_up(5000, SMALL_PAGE);
    size_t locked = stats_of(pool).locked;
    assert_int_equal((uintptr_t)block % SMALL_PAGE, 0);
    assert_status(moor_host_unpin(ctx, before, 0), MOOR_ERR_BUSY);
    assert_message_has("MOOR_ALLOC_OWN_PAGES");
    block[9] = 9;
    stamp(new_stream(0), block, 5000, 1);

    assert_status(moor_host_unregister(ctx, block, 5000), MOOR_ERR_UNKNOWN_POINTER);
    assert_pinned(block, 5000);
    assert_ok(moor_host_unpin(ctx, block, 5000));
    assert_not_pinned(block, pages);
    assert_pinned(before, 100);
    assert_pinned(after, 100);
    assert_int_equal(info_of(block).kind, MOOR_HOST);
    assert_true(stats_of(pool).locked < locked && block[9] == 9);
    assert_status(try_alias(block, 1, 0), MOOR_ERR_UNKNOWN_POINTER);
    assert_int_not_equal(moor_host_unpin(ctx, block, 5000), MOOR_OK);

    char *alias = (char *)pin_as_another_library(block, pages);
    assert_ok(moor_host_adopt(ctx, block, 5000, 0, alias));
    assert_int_equal(alias_of(block + 9, 100, 0), (uintptr_t)alias + 9);
    assert_status(moor_free(ctx, block, NULL), MOOR_ERR_BUSY);
    let_go(block, 5000);
    unpin_as_another_library(block, pages);
    give_on(block, MOOR_STREAM_IDLE);
    for (int i = 0; i < 8; i++) {
        char *next = i % 2 == 0 ? take_own_pages(pool, 5000) : take(pool, 5000);
        assert_pinned(next, 5000);
    }
}

TEST(no_later_block_joins_one_with_its_own_pages)
{
    uint64_t seed = 3;
    moor_pool *pool = pinned_pool(0, 0, PLAIN);
    for (int i = 0; i < 40; i++) {
        size_t size = any_size(&seed, 22);
        char *block = take_own_pages(pool, size);
        char *other = take(pool, any_size(&seed, 16));
        if (i % 2 == 0) {
            assert_ok(moor_host_unpin(ctx, block, 0));
            assert_not_pinned(block, size);
        }
        assert_pinned(other, 1);
        give_on(block, MOOR_STREAM_IDLE);
    }
}

TEST(a_fixed_pools_whole_region_can_be_handed_over)
{
    moor_pool *pool = pinned_pool(0, 8 * MIB, HOST(.piece_size = 4 * MIB));
    char *base = base_of(pool);
    char *first = take(pool, 100);
    char *second = take(pool, 100);
    assert_status(moor_host_unpin(ctx, second, 100), MOOR_ERR_BUSY);
    assert_ok(moor_host_unpin(ctx, base, 8 * MIB));
    assert_int_equal(registered(), 0);
    assert_int_equal(stats_of(pool).locked, 0);
    assert_int_equal(info_of(first).kind, MOOR_HOST);
    assert_int_equal(info_of(take(pool, 100)).kind, MOOR_HOST);

    pin_as_another_library(base, 8 * MIB);
    assert_ok(moor_host_adopt(ctx, base, 8 * MIB, 0, ELSEWHERE));
    assert_int_equal(alias_of(second, 100, 0), (uintptr_t)ELSEWHERE + (second - base));
    assert_status(moor_pool_destroy(pool, MOOR_DESTROY_FORCE), MOOR_ERR_BUSY);
    let_go(base, 8 * MIB);
    unpin_as_another_library(base, 8 * MIB);
    destroy(pool);
}

/* ---- Two contexts ---- */

/* On a backend of its own where the driver allows that. */
static moor_context *second_context(void)
{
    moor_context *other = NULL;
    moor_options options = {sizeof options, .backend = "cuda"};
    assert_ok(rig.stand_in != NULL ? moor_open(&options, &other)
                                   : mr_open_on(rig.backend, NULL, &other));
    return other;
}

TEST(a_piece_outlives_the_context_that_made_it)
{
    size_t count = 0;
    model_with(.busy = true);
    moor_context *other = second_context();
    assert_ok(moor_host_register(other, own, 2 * MIB, 1, NULL));
    assert_ok(moor_host_register(other, own + 8 * MIB, MIB, 1, NULL));
    assert_status(moor_host_unregister(ctx, own, 0), MOOR_ERR_UNKNOWN_POINTER);
    assert_status(moor_host_adopt(ctx, own, MIB, 0, own), MOOR_ERR_OVERLAP);
    hold(own + MIB, 2 * MIB);
    assert_ok(moor_close(other));
    assert_pinned(own + MIB, 2 * MIB);
    assert_not_pinned(own + 8 * MIB, MIB);
    stamp(new_stream(0), own + MIB, 2 * MIB, 1);
    assert_ok(moor_host_unregister_all(ctx, &count));
    assert_int_equal(count, 1);
    assert_int_equal(registered(), 0);
}

static moor_context *visitor;

/* Between the waits for the two devices, it holds the piece, queues work on it and lets go. */
static void visit(void *user, mr_sim_op op, int device)
{
    (void)user;
    if (op != MR_SIM_OP_DEVICE_SYNC || device != 1)
        return;
    mr_sim_set_hook(rig.sim, NULL, NULL);
    assert_ok(moor_host_register(visitor, own, 100, 0, NULL));
    assert_ok(mr_sim_write(rig.sim, 0, NULL, (uintptr_t)own, 100, 1));
    assert_ok(moor_host_unregister(visitor, own, 100));
}

TEST(the_last_holder_waits_for_one_that_left_during_its_wait)
{
    model_with(.busy = true);
    visitor = second_context();
    assert_ok(moor_host_register(ctx, own, 100, 0, REGISTERING(.more_devices = 2)));
    mr_sim_set_hook(rig.sim, visit, NULL);
    let_go(own, 100);
    assert_int_equal(registered(), 0);
    assert_ok(moor_close(visitor));
}

TEST(unregistering_all_waits_once_for_each_device)
{
    for (size_t i = 0; i < 20; i++)
        hold(own + i * 100, 250);
    assert_ok(moor_host_unregister_all(ctx, NULL));
    assert_int_equal(calls_of(MR_SIM_OP_DEVICE_SYNC_BESIDE_CAPTURES), 1);
}

TEST(a_context_can_hold_another_ones_block)
{
    moor_context *other = second_context();
    moor_pool *pool = pinned_pool(0, 0, PLAIN);
    char *block = take(pool, MIB);
    size_t before = registered();
    assert_ok(moor_host_register(other, block, MIB, 1, NULL));
    assert_int_equal(registered(), before);
    assert_ok(moor_close(other));
    assert_pinned(block, MIB);
    give(block);
    assert_ok(moor_pool_trim(pool, 0));
    assert_int_equal(registered(), 0);
}

/* ---- Bad input ---- */

TEST(bad_arguments_change_nothing)
{
    size_t count;
    void *alias;
    assert_status(moor_host_register(NULL, own, 1, 0, NULL), MOOR_ERR_INVALID);
    assert_status(moor_host_register(ctx, NULL, 1, 0, NULL), MOOR_ERR_INVALID);
    assert_status(moor_host_register(ctx, own, 0, 0, NULL), MOOR_ERR_INVALID);
    assert_int_not_equal(moor_host_register(ctx, own, SIZE_MAX, 0, NULL), MOOR_OK);
    assert_status(moor_host_register(ctx, own, 1, 2, NULL), MOOR_ERR_BAD_DEVICE);
    assert_status(moor_host_register(ctx, own, 1, -2, NULL), MOOR_ERR_BAD_DEVICE);
    assert_status(moor_host_register(ctx, own, 1, MOOR_NO_DEVICE, NULL), MOOR_ERR_BAD_DEVICE);
    assert_status(moor_host_register(ctx, own, 1, 0, REGISTERING(.more_devices = 4)),
                  MOOR_ERR_BAD_DEVICE);
    assert_status(moor_host_register(ctx, own, 1, 0, REGISTERING(.flags = 2)), MOOR_ERR_INVALID);
    assert_status(moor_host_register(ctx, own, 1, 0, &(moor_register_options){0}),
                  MOOR_ERR_INVALID);
    assert_status(moor_host_adopt(NULL, own, 1, 0, own), MOOR_ERR_INVALID);
    assert_status(moor_host_adopt(ctx, own, 1, 0, NULL), MOOR_ERR_INVALID);
    assert_status(moor_host_adopt(ctx, own, 0, 0, own), MOOR_ERR_INVALID);
    assert_status(moor_host_adopt(ctx, own, 1, 64, own), MOOR_ERR_BAD_DEVICE);
    assert_int_not_equal(moor_host_adopt(ctx, own, 100, 0, (void *)(UINTPTR_MAX - 5)), MOOR_OK);
    assert_status(moor_host_unregister(NULL, own, 0), MOOR_ERR_INVALID);
    assert_int_not_equal(moor_host_unregister(ctx, NULL, 0), MOOR_OK);
    assert_status(moor_host_unregister_all(NULL, &count), MOOR_ERR_INVALID);
    assert_status(look_up(own, 1), MOOR_ERR_UNKNOWN_POINTER);
    assert_int_equal(calls_of(MR_SIM_OP_HOST_REGISTER), 0);

    hold(own, 100);
    assert_status(moor_host_device_pointer(NULL, own, 1, 0, &alias), MOOR_ERR_INVALID);
    assert_status(moor_host_device_pointer(ctx, own, 1, 0, NULL), MOOR_ERR_INVALID);
    assert_status(try_alias(own, 1, 64), MOOR_ERR_BAD_DEVICE);
    assert_status(try_alias(own, 1, -1), MOOR_ERR_BAD_DEVICE);
    assert_status(moor_host_pieces(NULL, own, 1, NULL, 0, &count), MOOR_ERR_INVALID);
    assert_status(moor_host_pieces(ctx, own, 1, NULL, 1, &count), MOOR_ERR_INVALID);
    assert_status(moor_host_pieces(ctx, own, 1, NULL, 0, NULL), MOOR_ERR_INVALID);
    assert_int_not_equal(moor_host_unregister(ctx, take(default_pool(MOOR_DEVICE, 0), 8), 0),
                         MOOR_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PINS(bytes_stay_pinned_until_their_last_holder_leaves),
        PINS(new_memory_never_passes_for_the_pinned_memory_that_it_replaced),
        PINS(released_memory_that_is_still_there_can_be_held_again),
        PINS(copies_keep_released_memory_from_the_driver),
        PINS(a_hold_can_be_looked_up),
        PINS(unregister_takes_the_latest_hold_of_that_range),
        PINS(device_pointers_are_per_device_and_cost_no_driver_call),
        PINS(pieces_are_listed_by_address_and_cut_to_the_range),
        PINS(unregister_waits_for_every_device_that_may_use_the_piece),
        PINS(registering_is_legal_during_a_capture),
        PINS(unregister_all_spares_pools_and_a_reset_spares_other_devices),
        PINS(registering_is_all_or_nothing),
        PINS(files_and_read_only_mappings_can_be_held),
        PINS(one_hold_may_span_unlike_mappings),
        PINS(a_hold_for_writing_never_rests_on_a_read_only_piece),
        PINS(memory_that_is_not_there_is_refused),
        PINS(what_somebody_else_pinned_is_used_and_left_alone),
        PINS(the_drivers_own_pinned_memory_can_be_held),
        PINS(an_adopted_mapping_is_never_undone),
        PINS(a_hold_may_enclose_a_range_adopted_from_inside_a_page),
        PINS(what_moorage_registered_cannot_be_adopted),
        PINS(a_held_block_cannot_be_freed),
        PINS(a_hold_on_a_pools_free_memory_does_not_dangle),
        PINS(a_block_with_its_own_pages_can_be_handed_to_another_library),
        PINS(no_later_block_joins_one_with_its_own_pages),
        PINS(a_fixed_pools_whole_region_can_be_handed_over),
        PINS(a_piece_outlives_the_context_that_made_it),
        PINS(the_last_holder_waits_for_one_that_left_during_its_wait),
        PINS(unregistering_all_waits_once_for_each_device),
        PINS(a_context_can_hold_another_ones_block),
        PINS(bad_arguments_change_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
