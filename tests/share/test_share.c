/* Export and import between two contexts on one model, which judges order and leaks. */
#include "sharing.h"

#include "backend/stand_in/controls.h"
#include "base/meta.h"
#include "heap/heap.h"

#include <moorage/host.h>
#include <moorage/sleep.h>

#include <pthread.h>

static moor_context *other;
static size_t descriptors_before;

static void open_both(const mr_sim_options *model)
{
    assert_ok(moor_close(other));
    scene_open(model, NULL);
    assert_ok(mr_open_on(rig.backend, NULL, &other));
}

static int set_up(void **state)
{
    descriptors_before = descriptors();
    scene_set_up(state);
    open_both(NULL);
    return 0;
}

static int tear_down(void **state)
{
    moor_status closed = moor_close(other);
    other = NULL;
    scene_tear_down(state);
    assert_ok(closed);
    assert_int_equal(descriptors(), descriptors_before);
    return 0;
}

static size_t exported_in(moor_pool *pool)
{
    size_t count = 0;
    for (const mr_arena *arena = pool->heap->arenas; arena != NULL; arena = arena->next)
        count += arena->table.exported;
    return count;
}

/* A block that begins in the middle of a page or segment. */
static char *interior_block(moor_pool *pool, size_t size)
{
    give(take(pool, size + 3 * PAGE));
    take(pool, PAGE + PAGE / 2 + 256);
    return take(pool, size);
}

TEST(both_sides_see_each_others_writes)
{
    char *block = interior_block(pool_bounded(SMALL_PAGES_LIMIT), LARGE);
    assert_int_not_equal((uintptr_t)block % PAGE, 0);
    for (size_t at = 0; at < LARGE; at += MR_MIB)
        stamp(NULL, block + at, mr_min(MR_MIB, LARGE - at), at + 1);
    size_t before = physical(0);
    moor_ticket ticket = ticket_for(block + LARGE / 2);
    char *view = imported(other, &ticket, LARGE);
    assert_ptr_not_equal(view, block);
    assert_int_equal(physical(0), before);
    for (size_t at = 0; at < LARGE; at += MR_MIB)
        expect(NULL, view + at, mr_min(MR_MIB, LARGE - at), at + 1);
    stamp(NULL, view, LARGE, 9);
    assert_ok(moor_unimport(other, view));
    expect(NULL, block, LARGE, 9);
}

TEST(imports_are_counted_and_tracked)
{
    moor_info info = MOOR_INFO_INIT;
    moor_pool *pool = pool_of(policy);
    char *blocks[] = {take(pool, 1000), take(pool, 1000)};
    moor_ticket tickets[] = {ticket_for(blocks[0]), ticket_for(blocks[0] + 9),
                             ticket_for(blocks[1])};
    assert_memory_equal(&tickets[0], &tickets[1], sizeof *tickets);
    assert_int_equal(exported_in(pool), 2);
    char *view = imported(other, &tickets[0], 1000);
    char *neighbour = imported(other, &tickets[2], 1000);
    assert_ptr_equal(imported(other, &tickets[1], 1000), view);
    assert_ok(moor_lookup(other, view + 10, 990, &info));
    assert_true(info.base == view && info.pool == NULL && info.kind == MOOR_DEVICE);
    assert_status(moor_unimport(other, view + 1), MOOR_ERR_INTERIOR_POINTER);
    assert_status(moor_untrack(other, view), MOOR_ERR_WRONG_ORIGIN);
    assert_status(moor_free(other, view, NULL), MOOR_ERR_WRONG_ORIGIN);
    assert_status(moor_export(other, view, &tickets[1]), MOOR_ERR_WRONG_ORIGIN);
    assert_ok(moor_unimport(other, view));
    stamp(NULL, view, 1000, 1);
    assert_ok(moor_unimport(other, view));
    assert_status(moor_unimport(other, view), MOOR_ERR_UNKNOWN_POINTER);
    assert_status(moor_lookup(other, view, 1, &info), MOOR_ERR_UNKNOWN_POINTER);
    stamp(NULL, neighbour, 1000, 2);
    expect(NULL, blocks[1], 1000, 2);
    size_t removed = 0;
    assert_ok(moor_device_reset(other, 0, &removed));
    assert_int_equal(removed, 1);
    assert_status(moor_unimport(other, neighbour), MOOR_ERR_UNKNOWN_POINTER);
}

static uint64_t calls_of(mr_sim_op op)
{
    return mr_sim_count(rig.sim).calls_of[op];
}

TEST(a_page_is_fetched_once_for_all_its_blocks)
{
    enum {
        COUNT = 31,
        STRIDE = 7
    };
    uint64_t seed = 1;
    char *blocks[COUNT], *views[COUNT];
    size_t sizes[COUNT];
    moor_ticket tickets[COUNT];
    moor_pool *pool = pool_bounded(SMALL_PAGES_LIMIT);
    for (size_t i = 0; i < COUNT; i++) {
        sizes[i] = 1 + test_below(&seed, i % 3 == 0 ? 3 * PAGE : 4096);
        blocks[i] = take(pool, sizes[i]);
        stamp(NULL, blocks[i], sizes[i], i + 1);
        tickets[i] = ticket_for(blocks[i]);
    }
    /* One trial for the small blocks' space, and one for that of the large. */
    assert_int_equal(calls_of(MR_SIM_OP_PAGE_EXPORT), 2);
    size_t open = descriptors();
    uint64_t before = calls_of(MR_SIM_OP_MAP);
    for (size_t n = 0, i = 0; n < COUNT; n++, i = (i + STRIDE) % COUNT)
        views[i] = imported(other, &tickets[i], sizes[i]);
    uint64_t mapped = calls_of(MR_SIM_OP_MAP) - before;
    assert_in_range(mapped, 2, physical(0) / PAGE);
    assert_in_range(calls_of(MR_SIM_OP_PAGE_EXPORT), 2, 2 + mapped);
    assert_ok(moor_unimport(other, imported(other, &tickets[0], sizes[0])));
    assert_int_equal(descriptors(), open + rig.backend->first_export_is_slow);
    for (size_t i = 0; i < COUNT; i++) {
        expect(NULL, views[i], sizes[i], i + 1);
        assert_ok(moor_unimport(other, views[i]));
        give(blocks[i]);
    }
    assert_int_equal(descriptors(), open);
    assert_ok(moor_pool_trim(pool, 0));
    assert_int_equal(physical(0), 0);
}

TEST(an_importers_child_inherits_no_descriptor_of_a_page)
{
    size_t inherited[2];
    moor_ticket ticket = ticket_for(take(pool_of(policy), 1000));
    for (size_t i = 0; i < MR_COUNT(inherited); i++) {
        pid_t child = child_fork();
        if (child == 0)
            _exit((int)descriptors());
        inherited[i] = (size_t)WEXITSTATUS(child_finish(child));
        imported(other, &ticket, 1000);
        /* The broker has closed its own descriptor of the page when it answers again. */
        imported(other, &ticket, 1000);
    }
    assert_int_equal(inherited[1], inherited[0]);
}

TEST(imports_show_their_own_blocks_while_the_exporter_frees_moves_and_trims)
{
    struct {
        char *block, *view;
        size_t size;
        uint64_t tag;
    } slots[24] = {0};
    uint64_t seed = 1;
    moor_stats stats = MOOR_STATS_INIT;
    moor_pool *pool = pool_of(policy);
    for (uint64_t step = 1; step <= 1500; step++) {
        __typeof__(&slots[0]) slot = &slots[test_below(&seed, MR_COUNT(slots))];
        if (slot->view != NULL)
            expect(NULL, slot->view, slot->size, slot->tag);
        if (slot->block != NULL && (slot->view == NULL || test_below(&seed, 2) == 0)) {
            give(slot->block);
            slot->block = NULL;
        } else if (slot->view != NULL) {
            assert_ok(moor_unimport(other, slot->view));
            slot->view = NULL;
        } else {
            slot->size = 1 + test_below(&seed, step % 4 == 0   ? 4096
                                               : step % 7 == 0 ? 16 * PAGE
                                                               : 3 * PAGE);
            slot->block = take(pool, slot->size);
            stamp(NULL, slot->block, slot->size, slot->tag = step);
            moor_ticket ticket = ticket_for(slot->block);
            slot->view = imported(other, &ticket, slot->size);
            expect(NULL, slot->view, slot->size, step);
        }
        if (step % 300 == 0)
            assert_ok(moor_pool_trim(pool, 0));
    }
    assert_ok(moor_pool_stats(pool, &stats));
    assert_int_not_equal(stats.pages_moved, 0);
}

TEST(a_new_pools_pages_are_not_taken_for_the_old_ones)
{
    char *views[3];
    for (size_t i = 0; i < MR_COUNT(views); i++) {
        moor_pool *pool = pool_of(policy);
        char *block = take(pool, 1000);
        moor_ticket ticket = ticket_for(block);
        stamp(NULL, block, 1000, i + 1);
        views[i] = imported(other, &ticket, 1000);
        assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
    }
    for (size_t i = 0; i < MR_COUNT(views); i++)
        expect(NULL, views[i], 1000, i + 1);
}

TEST(a_peer_imports)
{
    char *block = take(pool_of(policy), 1000);
    moor_ticket ticket = ticket_for(block);
    void *view;
    assert_status(moor_import(other, &ticket, 2, &view, NULL), MOOR_ERR_BAD_DEVICE);
    assert_ok(moor_import(other, &ticket, 1, &view, NULL));
    assert_ok(mr_sim_write(rig.sim, 1, NULL, (uintptr_t)view, 1000, 3));
    assert_ok(moor_unimport(other, view));
    expect(NULL, block, 1000, 3);
}

static void open_three_devices(uint64_t isolated)
{
    open_both(&(mr_sim_options){.devices = 3, .isolated = isolated, .busy = true});
}

static bool reaches(int device, const void *pointer)
{
    return mr_sim_may_use(rig.sim, device, (uintptr_t)pointer);
}

TEST(an_import_is_granted_and_revoked_like_a_block)
{
    for (int importer = 0; importer < 2; importer++) {
        void *view = NULL;
        const int peers[] = {2, importer};
        open_three_devices(0);
        moor_ticket ticket = ticket_for(interior_block(pool_bounded(SMALL_PAGES_LIMIT), LARGE));
        assert_ok(moor_import(other, &ticket, importer, &view, NULL));
        assert_false(reaches(2, view));
        assert_ok(moor_grant(other, (char *)view + 5, peers, 2));
        assert_ok(mr_sim_write(rig.sim, 2, NULL, (uintptr_t)view, LARGE, 1));
        assert_ok(moor_revoke(other, view, peers, 2));
        assert_true(reaches(importer, view));
        /* Ascend can only cut the link between two devices. */
        assert_true(!reaches(2, view) || rig_on("ascend"));
        assert_ok(moor_grant(other, view, (int[]){0, 1, 2}, 3));
        assert_ok(moor_revoke(other, view, (int[]){0, 1}, 2));
        assert_ok(mr_sim_write(rig.sim, 2, NULL, (uintptr_t)view, LARGE, 2));
        assert_ok(moor_unimport(other, view));
    }
}

TEST(a_page_is_granted_for_as_long_as_an_import_in_it_is)
{
    char *views[3];
    open_three_devices(0);
    moor_pool *pool = pool_of(policy);
    for (size_t i = 0; i < MR_COUNT(views); i++) {
        moor_ticket ticket = ticket_for(take(pool, 1000));
        views[i] = imported(other, &ticket, 1000);
        assert_ok(moor_grant(other, views[i], (int[]){2}, 1));
    }
    assert_ok(moor_revoke(other, views[0], (int[]){2}, 1));
    assert_ok(moor_unimport(other, views[1]));
    assert_true(reaches(2, views[2]));
    assert_ok(moor_revoke(other, views[2], (int[]){2}, 1));
    assert_true(!reaches(2, views[2]) || rig_on("ascend"));
    assert_ok(moor_grant(other, views[2], (int[]){2}, 1));
    assert_ok(moor_unimport(other, views[2]));
    assert_true(reaches(0, views[0]));
    assert_true(!reaches(2, views[0]) || rig_on("ascend"));
}

TEST(an_imports_grant_that_fails_at_a_later_page_leaves_no_access)
{
    open_three_devices(0);
    moor_ticket ticket = ticket_for(take(pool_bounded(SMALL_PAGES_LIMIT), LARGE));
    char *view = imported(other, &ticket, LARGE);
    mr_sim_fail_nth(rig.sim, MR_SIM_ONLY(MR_SIM_OP_SET_ACCESS), 3, MOOR_ERR_DRIVER);
    moor_status status = moor_grant(other, view, (int[]){2}, 1);
    mr_sim_fail_nth(rig.sim, 0, 0, MOOR_ERR_DRIVER);
    assert_true((status == MOOR_ERR_DRIVER && !reaches(2, view)) || rig_on("ascend"));
    assert_true(reaches(0, view));
}

TEST(an_imports_grant_is_all_or_nothing)
{
    open_three_devices(1U << 2);
    moor_ticket ticket = ticket_for(take(pool_of(policy), 1000));
    char *view = imported(other, &ticket, 1000);
    assert_status(moor_grant(other, view, (int[]){1, 2}, 2), MOOR_ERR_NOT_PEER);
    assert_false(reaches(1, view));
}

TEST(a_pools_revoke_leaves_the_switch_that_an_import_needs)
{
    moor_pool *pool = pool_of(policy);
    moor_ticket ticket = ticket_for(take(pool, 1000));
    char *view = imported(other, &ticket, 1000);
    assert_ok(moor_pool_grant(pool, 1));
    assert_ok(moor_grant(other, view, (int[]){1}, 1));
    assert_ok(moor_pool_revoke(pool, 1));
    assert_true(reaches(1, view));
}

TEST(a_pool_inside_an_import_is_granted)
{
    moor_ticket ticket = ticket_for(take(pool_of(policy), PAGE));
    char *view = imported(ctx, &ticket, PAGE);
    moor_pool *inner = pool_with((moor_pool_options){.base = view, .size = PAGE});
    assert_ok(moor_pool_grant(inner, 1));
    assert_true(reaches(1, take(inner, 100)));
    assert_ok(moor_pool_destroy(inner, MOOR_DESTROY_FORCE));
}

TEST(a_pinned_import_learns_a_further_devices_address)
{
    void *alias;
    moor_pool *pool =
        pool_with((moor_pool_options){.kind = MOOR_PINNED, .flags = MOOR_POOL_SHAREABLE});
    moor_ticket ticket = ticket_for(take(pool, 1000));
    char *view = imported(other, &ticket, 1000);
    assert_status(moor_host_device_pointer(other, view, 1000, 1, &alias), MOOR_ERR_NOT_PEER);
    assert_ok(moor_grant(other, view, (int[]){1}, 1));
    assert_ok(moor_host_device_pointer(other, view, 1000, 1, &alias));
    assert_status(moor_revoke(other, view, (int[]){1}, 1), MOOR_ERR_UNSUPPORTED);
}

TEST(an_unimport_during_a_capture_unmaps_later)
{
    for (int ending = 0; ending < 3; ending++) {
        mr_sim_graph *graph;
        open_three_devices(0);
        moor_pool *pool = pool_of(policy);
        void *native = moor_stream_native(new_stream(0));
        char *block = take(pool, 1000);
        moor_ticket tickets[] = {ticket_for(block), ticket_for(take(pool, 1000))};
        char *views[] = {imported(other, &tickets[0], 1000), imported(other, &tickets[1], 1000)};
        stamp(NULL, views[0], 1000, 1);
        give_on(block, MOOR_STREAM_IDLE);
        assert_ok(moor_device_capture_begin(other, 0));
        assert_ok(mr_sim_capture_begin(rig.sim, 0, native));
        assert_ok(moor_unimport(other, views[0]));
        assert_status(moor_unimport(other, views[0]), MOOR_ERR_UNKNOWN_POINTER);
        assert_ok(mr_sim_capture_end(rig.sim, 0, native, &graph));
        mr_sim_graph_destroy(rig.sim, graph);
        assert_ok(moor_device_capture_end(other, 0));
        if (ending != 0)
            assert_ok(ending == 2 ? moor_device_reset(other, 0, NULL)
                                  : moor_unimport(other, views[1]));
        take(pool, FIXED_SIZE / 2);
        assert_int_equal(stats_of(pool).pending, 0);
    }
}

TEST(a_ticket_ends_with_its_block)
{
    moor_pool *pool = pool_of(policy);
    char *block = take(pool, 1000);
    moor_ticket old = ticket_for(block);
    give_on(block, MOOR_STREAM_IDLE);
    assert_int_equal(exported_in(pool), 0);
    assert_refused(other, &old, MOOR_ERR_UNKNOWN_POINTER, "freed");
    assert_ptr_equal(take(pool, 1000), block);
    assert_refused(other, &old, MOOR_ERR_UNKNOWN_POINTER, "freed");
    moor_ticket fresh = ticket_for(block);
    assert_refused(other, &old, MOOR_ERR_UNKNOWN_POINTER, "freed");
    assert_ok(moor_unimport(other, imported(other, &fresh, 1000)));
    assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
    assert_refused(other, &fresh, MOOR_ERR_UNKNOWN_POINTER, "freed");
    pool = pool_of(policy);
    take(pool, 1000);
    assert_int_equal(exported_in(pool), 0);
}

TEST(a_freed_block_is_reused_only_after_its_work_has_finished)
{
    size_t size = 4 * PAGE - rig.backend->tail;
    moor_pool *pool = pool_bounded(4 * PAGE);
    moor_stream *stream = new_stream(0);
    void *next;
    char *block = take_on(pool, size, stream);
    ticket_for(block);
    assert_ok(mr_sim_stall(rig.sim, 0, moor_stream_native(stream)));
    stamp(stream, block, size, 1);
    give_on(block, stream);
    assert_int_equal(exported_in(pool), 0);
    assert_int_equal(stats_of(pool).pending, 4 * PAGE);
    assert_status(moor_alloc(pool, size, stream, &next), MOOR_ERR_OUT_OF_MEMORY);
    mr_sim_resume_all(rig.sim);
    block = take_on(pool, size, stream);
    mr_sim_host_write(rig.sim, (uintptr_t)block, size, 2);
    give_on(block, stream);
    assert_int_equal(stats_of(pool).pending, 0);
}

TEST(what_cannot_be_shared_says_so_and_starts_no_broker)
{
    moor_ticket ticket = {0};
    char *outer = take(default_pool(MOOR_DEVICE, 0), PAGE);
    moor_pool *inner = pool_with((moor_pool_options){.base = outer, .size = PAGE});
    assert_status(moor_export(ctx, take(inner, 10), &ticket), MOOR_ERR_UNSUPPORTED);
    assert_status(moor_export(ctx, take(default_pool(MOOR_PINNED, 0), 10), &ticket),
                  MOOR_ERR_UNSUPPORTED);
    assert_status(moor_export(ctx, NULL, &ticket), MOOR_ERR_UNKNOWN_POINTER);
    assert_status(moor_export(ctx, outer, NULL), MOOR_ERR_INVALID);
    assert_refused(other, NULL, MOOR_ERR_INVALID, "NULL");
    assert_refused(other, &ticket, MOOR_ERR_INVALID, "not made by Moorage");
    assert_ok(moor_unimport(other, NULL));
    if (rig.stand_in != NULL) {
        open_both(NULL);
        rig.stand_in->quirks.refuse_descriptors = true;
        assert_status(moor_export(ctx, take(default_pool(MOOR_DEVICE, 0), 10), &ticket),
                      MOOR_ERR_UNSUPPORTED);
        assert_contains(moor_error_message(), "segmented");
    }
    assert_int_equal(descriptors(), descriptors_before);
}

TEST(a_freed_block_is_reused_only_after_its_importer_has_let_go)
{
    size_t size = 4 * PAGE - rig.backend->tail;
    moor_pool *pool = pool_bounded(4 * PAGE);
    moor_stream *own = new_stream(0);
    moor_stream *further = new_stream(0);
    moor_stream *const named[] = {own, further, NULL, MOOR_STREAM_IDLE, MOOR_STREAM_UNKNOWN};
    for (size_t i = 0; i < 2 * MR_COUNT(named); i++) {
        void *next;
        char *block = take_on(pool, size, own);
        moor_ticket ticket = ticket_for(block);
        char *view = imported(other, &ticket, size);
        if (i % 2 == 0)
            assert_ok(moor_use(ctx, block, further));
        stamp(NULL, view, size, i + 1);
        give_on(block, named[i / 2]);
        assert_ok(moor_pool_trim(pool, 0));
        assert_status(moor_alloc(pool, size, own, &next), MOOR_ERR_OUT_OF_MEMORY);
        assert_int_equal(stats_of(pool).pending, 4 * PAGE);
        expect(NULL, view, size, i + 1);
        assert_ok(moor_unimport(other, view));
    }
}

TEST(a_pool_is_destroyed_only_if_its_importers_keep_the_memory)
{
    moor_pool *pool = pool_of(policy);
    char *block = take(pool, 1000);
    moor_ticket ticket = ticket_for(block);
    char *view = imported(other, &ticket, 1000);
    stamp(NULL, view, 1000, 1);
    give(block);
    bool paged = policy == MOOR_POLICY_PAGED;
    assert_status(moor_pool_destroy(pool, 0), paged ? MOOR_OK : MOOR_ERR_BUSY);
    stamp(NULL, take(pool_of(policy), 1000), 1000, 2);
    expect(NULL, view, 1000, 1);
    assert_ok(moor_unimport(other, view));
    if (!paged)
        assert_ok(moor_pool_destroy(pool, 0));
}

TEST(imports_and_sleep_exclude_each_other)
{
    moor_pool *pool = pool_of(policy);
    char *block = take(pool, 1000);
    moor_ticket ticket = ticket_for(block);
    stamp(NULL, block, 1000, 1);
    assert_ok(moor_pool_tag(pool, "weights"));
    for (int round = 0; round < 2; round++) {
        assert_ok(moor_sleep(ctx, NULL, 0));
        assert_int_equal(physical(0), 0);
        assert_status(moor_export(ctx, block, &(moor_ticket){0}), MOOR_ERR_BUSY);
        assert_refused(other, &ticket, MOOR_ERR_BUSY, "asleep");
        assert_ok(moor_wake(ctx, NULL));
        char *view = imported(other, &ticket, 1000);
        if (round == 1)
            give(block);
        assert_status(moor_sleep(ctx, NULL, 0), MOOR_ERR_BUSY);
        char named[64];
        (void)snprintf(named, sizeof named, "1000 bytes at %p", (void *)block);
        assert_contains(moor_error_message(), round == 0 ? named : "was freed");
        expect(NULL, view, 1000, 1);
        assert_ok(moor_unimport(other, view));
    }
    assert_ok(moor_sleep(ctx, NULL, 0));
    assert_int_equal(physical(0), 0);
}

TEST(another_backend_is_refused)
{
    moor_ticket ticket = ticket_for(take(default_pool(MOOR_DEVICE, 0), 10));
    assert_ok(moor_close(other));
    assert_ok(moor_open(&(moor_options){sizeof(moor_options), .backend = "host"}, &other));
    assert_refused(other, &ticket, MOOR_ERR_UNSUPPORTED, "this context of host");
}

static uint64_t countdown;

static bool fail_once(size_t size)
{
    (void)size;
    return --countdown != 0;
}

TEST(an_import_that_fails_at_any_step_holds_nothing)
{
    uint64_t ops = MR_SIM_ANY & ~MR_SIM_ONLY(MR_SIM_OP_PAGE_RELEASE);
    moor_ticket ticket = ticket_for(interior_block(pool_bounded(SMALL_PAGES_LIMIT), LARGE));
    size_t held = mr_sim_leaks(rig.sim).total;
    size_t failures = 0;
    for (int of_driver = 0; of_driver < 2; of_driver++) {
        for (uint64_t nth = 1, struck = true; struck; nth++) {
            void *view = NULL;
            uint64_t faults = mr_sim_count(rig.sim).faults;
            countdown = of_driver ? UINT64_MAX : nth;
            mr_meta_gate = fail_once;
            mr_sim_fail_nth(rig.sim, ops, of_driver ? nth : 0, MOOR_ERR_DRIVER);
            failures += moor_import(other, &ticket, 0, &view, NULL) != MOOR_OK;
            mr_sim_fail_nth(rig.sim, ops, 0, MOOR_ERR_DRIVER);
            mr_meta_gate = NULL;
            struck = of_driver ? mr_sim_count(rig.sim).faults != faults : (int64_t)countdown <= 0;
            assert_ok(moor_unimport(other, view));
            assert_int_equal(mr_sim_leaks(rig.sim).total, held);
        }
    }
    assert_true(failures >= (policy == MOOR_POLICY_PAGED ? 40 : 4));
}

static moor_ticket contested;
static atomic_bool imported_once;
static atomic_bool over;

static void *import_until_over(void *context)
{
    while (!over) {
        void *view = NULL;
        moor_status status = moor_import(context, &contested, 0, &view, NULL);
        /* The last: the model's descriptors keep no page alive. */
        must(status == MOOR_OK || status == MOOR_ERR_UNKNOWN_POINTER || status == MOOR_ERR_DRIVER);
        must_do(moor_unimport(context, view));
        if (status == MOOR_OK)
            imported_once = true;
    }
    return NULL;
}

TEST(imports_race_with_each_other_and_with_the_end_of_the_pool)
{
    for (int round = 0; round < 20; round++) {
        pthread_t threads[3];
        moor_pool *pool = pool_bounded(SMALL_PAGES_LIMIT);
        char *block = take(pool, LARGE);
        contested = ticket_for(block);
        imported_once = over = false;
        for (size_t i = 0; i < MR_COUNT(threads); i++)
            assert_int_equal(pthread_create(&threads[i], NULL, import_until_over, other), 0);
        for (unsigned tries = 0; !imported_once;)
            mr_backoff(&tries);
        if (round % 2 == 0) {
            give(block);
            assert_ok(moor_pool_trim(pool, 0));
        }
        assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
        over = true;
        for (size_t i = 0; i < MR_COUNT(threads); i++)
            assert_int_equal(pthread_join(threads[i], NULL), 0);
        assert_int_equal(physical(0), 0);
    }
}

#define ON(test, name)                                                                             \
    ((struct CMUnitTest){#test " " #name, test, set_up, tear_down, (void *)MOOR_POLICY_##name})
#define ON_EACH(test) ON(test, PAGED), ON(test, SEGMENTED), ON(test, FIXED)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH(both_sides_see_each_others_writes),
        ON_EACH(imports_are_counted_and_tracked),
        ON(a_page_is_fetched_once_for_all_its_blocks, PAGED),
        ON(an_importers_child_inherits_no_descriptor_of_a_page, PAGED),
        ON(imports_show_their_own_blocks_while_the_exporter_frees_moves_and_trims, PAGED),
        ON(a_new_pools_pages_are_not_taken_for_the_old_ones, PAGED),
        ON_EACH(a_peer_imports),
        ON(a_page_is_granted_for_as_long_as_an_import_in_it_is, PAGED),
        ON(an_imports_grant_that_fails_at_a_later_page_leaves_no_access, PAGED),
        ON_EACH(an_import_is_granted_and_revoked_like_a_block),
        ON_EACH(an_imports_grant_is_all_or_nothing),
        ON_EACH(a_pools_revoke_leaves_the_switch_that_an_import_needs),
        ON(a_pool_inside_an_import_is_granted, PAGED),
        ON(a_pinned_import_learns_a_further_devices_address, PAGED),
        ON_EACH(an_unimport_during_a_capture_unmaps_later),
        ON_EACH(a_ticket_ends_with_its_block),
        ON_EACH(a_freed_block_is_reused_only_after_its_work_has_finished),
        ON_EACH(a_freed_block_is_reused_only_after_its_importer_has_let_go),
        ON_EACH(a_pool_is_destroyed_only_if_its_importers_keep_the_memory),
        ON_EACH(an_import_that_fails_at_any_step_holds_nothing),
        ON(what_cannot_be_shared_says_so_and_starts_no_broker, PAGED),
        ON(imports_and_sleep_exclude_each_other, PAGED),
        ON(another_backend_is_refused, PAGED),
        ON(imports_race_with_each_other_and_with_the_end_of_the_pool, PAGED),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
