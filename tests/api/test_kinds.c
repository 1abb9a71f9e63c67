/* The kinds of memory that only some backends have, and pools of the current device. */
#include "support/scene.h"

#include "sim/stand_in.h"

#include <moorage/client.h>
#include <moorage/copy.h>
#include <moorage/host.h>
#include <moorage/metrics.h>
#include <moorage/sleep.h>

#define SIZE ((size_t)5000)

static bool has(moor_kind kind)
{
    return (moor_backend_kinds(ctx) >> kind & 1) != 0;
}

/* Steps to the backend's next kind. Start from MOOR_HOST for the further ones. */
static bool next_kind(moor_kind *kind)
{
    while (++*kind < MR_KINDS && !has(*kind))
        continue;
    return *kind < MR_KINDS;
}

static moor_pool_info about(moor_pool *pool)
{
    moor_pool_info info = MOOR_POOL_INFO_INIT;
    assert_ok(moor_pool_query(pool, &info));
    return info;
}

TEST(each_kind_comes_from_the_driver_and_is_told_by_lookup)
{
    assert_true(has(MOOR_MANAGED));
    for (moor_kind kind = MOOR_HOST; next_kind(&kind);) {
        moor_pool *pools[] = {default_pool(kind, 1), pool_with((moor_pool_options){
                                                         .kind = kind, .device = 1, .size = PAGE})};
        for (size_t i = 0; i < MR_COUNT(pools); i++) {
            char *block = take(pools[i], SIZE);
            moor_pool_info info = about(pools[i]);
            assert_true(info.kind == kind && info.device == 1 && info.devices == 2);
            assert_int_equal(info.policy, i == 0 ? MOOR_POLICY_SEGMENTED : MOOR_POLICY_FIXED);
            assert_int_equal(info_of(block + 1).kind, kind);
            assert_int_equal(mr_sim_peek_pointer(rig.sim, (uintptr_t)block).kind, kind);
            assert_int_equal(stats_of(pools[i]).requested, SIZE);
            assert_status(moor_pool_tag(pools[i], "weights"), MOOR_ERR_UNSUPPORTED);
            give(block);
        }
        assert_ok(moor_pool_destroy(pools[1], 0));
        assert_ok(moor_pool_trim(pools[0], 0));
        assert_int_equal(mr_sim_leaks(rig.sim).allocations, 0);
        assert_status(moor_pool_default(ctx, kind, MOOR_NO_DEVICE, pools), MOOR_ERR_BAD_DEVICE);
    }
}

TEST(a_kind_that_the_backend_lacks_is_refused_by_name)
{
    moor_pool *pool = NULL;
    moor_client *client = NULL;
    rig.backend->kinds = MR_COMMON_KINDS | MR_KIND_BIT(MOOR_MANAGED);
    assert_int_equal(moor_backend_kinds(ctx), 0xf);
    assert_status(moor_pool_default(ctx, MOOR_UNCACHED, 0, &pool), MOOR_ERR_UNSUPPORTED);
    assert_contains(moor_error_message(),
                    "has no uncached memory; its kinds are device, pinned, host, managed");
    moor_pool_options options = {sizeof options, .kind = MOOR_FINE_GRAINED};
    assert_status(moor_pool_create(ctx, &options, &pool), MOOR_ERR_UNSUPPORTED);
    assert_ok(moor_client_get(ctx, "one", &client));
    assert_status(moor_client_count(client, MOOR_UNCACHED, 0, 1), MOOR_ERR_UNSUPPORTED);
    assert_status(moor_client_count(client, MOOR_MANAGED, MOOR_NO_DEVICE, 1), MOOR_ERR_BAD_DEVICE);
    assert_ok(moor_client_count(client, MOOR_MANAGED, 0, 1));
    assert_null(pool);
    assert_string_equal(moor_kind_name(MOOR_WRITE_COMBINED), "write_combined");
    assert_string_equal(moor_kind_name((moor_kind)MR_KINDS), "unknown");
}

TEST(what_the_host_can_touch_is_reused_only_once_its_work_has_finished)
{
    scene_open(&(mr_sim_options){.busy = true}, NULL);
    moor_stream *stream = new_stream(0);
    for (moor_kind kind = MOOR_HOST; next_kind(&kind);) {
        moor_pool *pool = default_pool(kind, 0);
        char *first = take_on(pool, SIZE, stream);
        stamp(stream, first, SIZE, 1);
        give_on(first, stream);
        char *second = take_on(pool, SIZE, stream);
        assert_int_equal(second == first, mr_kind_on_device(kind));
        if (!mr_kind_on_device(kind))
            mr_sim_host_write(rig.sim, (uintptr_t)second, SIZE, 2);
    }
}

TEST(managed_memory_is_outside_the_devices_limit_and_counted_apart)
{
    void *block = NULL;
    char text[4096];
    size_t length;
    moor_usage usage = MOOR_USAGE_INIT;
    scene_open(&(mr_sim_options){.capacity = 8 * PAGE},
               &(moor_options){sizeof(moor_options), .limit = 2 * PAGE});
    take(default_pool(MOOR_MANAGED, 0), 9 * PAGE);
    take(default_pool(MOOR_DEVICE, 0), PAGE);
    assert_ok(moor_device_usage(ctx, 0, &usage));
    assert_true(usage.managed == 9 * PAGE && usage.device == PAGE && usage.host == 0);
    assert_ok(moor_metrics(ctx, MOOR_METRICS_JSON, text, sizeof text, &length));
    assert_contains(text, "\"pool\": \"default\", \"kind\": \"managed\", \"device\": 0");
    for (moor_kind kind = MOOR_HOST; next_kind(&kind);)
        assert_int_equal(stats_of(default_pool(kind, 0)).limit,
                         mr_kind_on_device(kind) ? 2 * PAGE : 0);
    assert_ok(moor_pool_set_limit(default_pool(MOOR_MANAGED, 0), 10 * PAGE));
    assert_status(moor_alloc(default_pool(MOOR_MANAGED, 0), 2 * PAGE, NULL, &block),
                  MOOR_ERR_OUT_OF_MEMORY);
    assert_contains(moor_error_message(), "of managed memory");
}

TEST(kinds_of_device_memory_make_room_for_each_other)
{
    scene_open(&(mr_sim_options){.capacity = 8 * PAGE}, NULL);
    if (!has(MOOR_FINE_GRAINED))
        skip();
    for (int round = 0; round < 3; round++)
        give(take(default_pool(round == 1 ? MOOR_FINE_GRAINED : MOOR_DEVICE, 0), 6 * PAGE));
}

/* Through every other kind, by each way of copying, and back to pageable memory. */
static void copy_through_all(moor_stream *stream, int device)
{
    static char bytes[2][SIZE];
    for (size_t i = 0; i < SIZE; i++)
        bytes[0][i] = (char)(i < 100 ? 7 : i % 251);
    for (unsigned pair = 0; pair < MR_KINDS * MR_KINDS; pair++) {
        moor_kind kinds[] = {pair / MR_KINDS, pair % MR_KINDS};
        if (!has(kinds[0]) || !has(kinds[1]))
            continue;
        char *from =
            take_on(default_pool(kinds[0], kinds[0] == MOOR_MANAGED ? 0 : device), SIZE, stream);
        char *to =
            take_on(default_pool(kinds[1], kinds[1] == MOOR_MANAGED ? 0 : device), SIZE, stream);
        moor_transfer parts[8];
        for (size_t i = 0; i < MR_COUNT(parts); i++)
            parts[i] = (moor_transfer){to + 200 + i * 600, from + 200 + i * 600, 600};
        assert_ok(moor_copy_async(ctx, from, bytes[0], SIZE, stream));
        assert_ok(moor_fill_async(ctx, to, 7, 100, stream));
        assert_ok(moor_copy_async(ctx, to + 100, from + 100, 100, stream));
        assert_ok(moor_copy_batch(ctx, parts, MR_COUNT(parts), stream, NULL));
        memset(bytes[1], 0, SIZE);
        assert_ok(moor_copy_async(ctx, bytes[1], to, SIZE, stream));
        assert_memory_equal(bytes[0], bytes[1], SIZE);
        assert_status(moor_copy(ctx, to + 1, from, SIZE), MOOR_ERR_OUT_OF_RANGE);
    }
}

TEST(every_kind_is_copied_and_filled)
{
    scene_open(&(mr_sim_options){.distinct_aliases = true}, NULL);
    copy_through_all(new_stream(1), 1);
    scene_open_named("host");
    copy_through_all(new_stream(0), 0);
}

TEST(work_on_managed_memory_is_queued_and_not_waited_for)
{
    uintptr_t foreign = 0;
    scene_open(&(mr_sim_options){.busy = true}, NULL);
    moor_stream *stream = new_stream(0);
    char *block = take_on(default_pool(MOOR_MANAGED, 0), SIZE, stream);
    assert_ok(
        rig.backend->ops->alloc(rig.backend, 0, (mr_memory){.kind = MOOR_MANAGED}, SIZE, &foreign));
    assert_ok(moor_fill_async(ctx, (void *)foreign, 9, SIZE, stream));
    assert_ok(moor_copy_async(ctx, block, (void *)foreign, SIZE, stream));
    assert_int_equal(mr_sim_count(rig.sim).host_waits, 0);
    assert_ok(moor_stream_sync(stream));
    assert_int_equal(block[SIZE - 1], 9);
    assert_status(moor_host_register(ctx, block, SIZE, 0, NULL), MOOR_ERR_INVALID);
    assert_ok(rig.backend->ops->free(rig.backend, 0, MOOR_MANAGED, foreign, SIZE));
}

TEST(the_drivers_pinned_kinds_have_an_address_on_each_granted_device)
{
    scene_open(&(mr_sim_options){.distinct_aliases = true}, NULL);
    for (moor_kind kind = MOOR_HOST; next_kind(&kind);) {
        void *alias = NULL;
        moor_pool *pool = default_pool(kind, 0);
        if (!mr_kind_pinned(kind))
            continue;
        char *blocks[2] = {take(pool, SIZE)};
        assert_status(moor_host_device_pointer(ctx, blocks[0], SIZE, 1, &alias), MOOR_ERR_NOT_PEER);
        assert_ok(moor_pool_grant(pool, 1));
        blocks[1] = take(pool, 2 * PAGE);
        for (int i = 0; i < 4; i++) {
            assert_ok(moor_host_device_pointer(ctx, blocks[i / 2] + 8, 8, i % 2, &alias));
            assert_ok(mr_sim_write(rig.sim, i % 2, NULL, (uintptr_t)alias, 8, 1));
            finish_work();
            assert_ptr_equal(info_of(alias).base, blocks[i / 2]);
            assert_int_equal(info_of(alias).offset, 8);
        }
        assert_ok(moor_host_register(ctx, blocks[1], SIZE, 0, NULL));
        assert_ok(moor_host_unregister(ctx, blocks[1], SIZE));
        give(blocks[1]);
        assert_ok(moor_pool_trim(pool, 0));
        assert_status(look_up(alias, 1), MOOR_ERR_UNKNOWN_POINTER);
    }
}

static int alloc_managed(void *user, void **pointer, size_t size)
{
    mr_backend *backend = user;
    return (int)backend->ops->alloc(backend, 0, (mr_memory){.kind = MOOR_MANAGED}, size,
                                    (uintptr_t *)pointer);
}

static int free_managed(void *user, void *pointer, size_t size)
{
    mr_backend *backend = user;
    return (int)backend->ops->free(backend, 0, MOOR_MANAGED, (uintptr_t)pointer, size);
}

TEST(the_callers_own_source_or_range_tells_that_it_is_managed)
{
    moor_source source = {sizeof source, .alloc_user = alloc_managed, .free_user = free_managed,
                          .user = rig.backend};
    new_stream(0);
    moor_pool *own = pool_with((moor_pool_options){.kind = MOOR_MANAGED, .source = &source});
    assert_int_equal(about(own).kind, MOOR_MANAGED);
    char *block = take(own, PAGE);
    assert_int_equal(info_of(block).kind, MOOR_MANAGED);
    moor_pool *inner =
        pool_with((moor_pool_options){.kind = MOOR_MANAGED, .base = block, .size = PAGE});
    assert_int_equal(info_of(take(inner, 1)).kind, MOOR_MANAGED);
}

TEST(the_current_device_is_the_calling_threads)
{
    moor_pool *pool = default_pool(MOOR_DEVICE, MOOR_CURRENT_DEVICE);
    assert_ptr_equal(pool, default_pool(MOOR_DEVICE, 0));
    rig_choose_device(&rig, 1);
    assert_ptr_equal(default_pool(MOOR_DEVICE, MOOR_CURRENT_DEVICE), default_pool(MOOR_DEVICE, 1));
    assert_int_equal(about(default_pool(MOOR_PINNED, MOOR_CURRENT_DEVICE)).device, 1);
    assert_int_equal(about(pool_with((moor_pool_options){.device = MOOR_CURRENT_DEVICE})).device,
                     1);
    assert_int_equal(info_of(take(pool, 1)).device, 0);
    rig_choose_device(&rig, MOOR_NO_DEVICE);
}

TEST(the_drivers_version_is_whole_or_refused)
{
    char text[MOOR_VERSION_SIZE] = "";
    assert_status(moor_driver_version(ctx, text, 2), MOOR_ERR_OUT_OF_RANGE);
    assert_status(moor_driver_version(ctx, NULL, 9), MOOR_ERR_INVALID);
    assert_string_equal(text, "");
    assert_ok(moor_driver_version(ctx, text, sizeof text));
    assert_int_equal(moor_version_compare(text, NULL), 1);
    if (strcmp(moor_backend_name(ctx), "cuda") == 0)
        assert_string_equal(text, "12.8");
    assert_int_equal(mr_sim_count(rig.sim).opened, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(each_kind_comes_from_the_driver_and_is_told_by_lookup),
        SCENE(a_kind_that_the_backend_lacks_is_refused_by_name),
        SCENE(what_the_host_can_touch_is_reused_only_once_its_work_has_finished),
        SCENE(managed_memory_is_outside_the_devices_limit_and_counted_apart),
        SCENE(kinds_of_device_memory_make_room_for_each_other),
        SCENE(every_kind_is_copied_and_filled),
        SCENE(work_on_managed_memory_is_queued_and_not_waited_for),
        SCENE(the_drivers_pinned_kinds_have_an_address_on_each_granted_device),
        SCENE(the_callers_own_source_or_range_tells_that_it_is_managed),
        SCENE(the_current_device_is_the_calling_threads),
        SCENE(the_drivers_version_is_whole_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
