/* What a newcomer writes first. */
#include "support/scene.h"

static void first_screen(const char *backend, bool real_bytes)
{
    moor_context *own = NULL;
    moor_pool *pool = NULL;
    void *p = NULL;
    moor_info info = MOOR_INFO_INIT;
    assert_int_equal(setenv("MOORAGE_BACKEND", backend, 1), 0);

    assert_ok(moor_open(NULL, &own));
    assert_ok(moor_pool_default(own, MOOR_DEVICE, 0, &pool));
    assert_ok(moor_alloc(pool, 1 << 20, NULL, &p));
    assert_ok(moor_lookup(own, (char *)p + 100, 8, &info));
    if (real_bytes && p != NULL)
        memset(p, 1, 1 << 20);
    assert_string_equal(moor_backend_name(own), backend);
    assert_status(look_up(p, 1), MOOR_ERR_UNKNOWN_POINTER);
    assert_ok(moor_free(own, p, NULL));
    assert_ok(moor_close(own));

    assert_ptr_equal(info.base, p);
    assert_int_equal(info.size, 1 << 20);
    assert_int_equal(info.offset, 100);
    assert_int_equal(info.kind, MOOR_DEVICE);
    assert_int_equal(info.device, 0);
}

TEST(the_first_screen_runs_without_a_gpu)
{
    first_screen("host", true);
    first_screen("sim", false);
}

static char *take_filled(moor_pool *pool, size_t size, char value)
{
    char *block = take(pool, size);
    memset(block, value, size);
    return block;
}

static void assert_filled(const char *block, size_t size, char value)
{
    assert_true(block[0] == value && memcmp(block, block + 1, size - 1) == 0);
}

TEST(every_kind_is_real_memory_on_the_host_backend)
{
    scene_open_named("host");
    for (int kind = 0; kind < 3; kind++) {
        moor_pool *pool = default_pool((moor_kind)kind, 0);
        char *first = take_filled(pool, 1000, 1);
        take_filled(pool, 1000, 2);
        assert_filled(first, 1000, 1);
        assert_int_equal(info_of(first).kind, kind);
        assert_ptr_equal(default_pool((moor_kind)kind, 0), pool);
    }
}

TEST(live_bytes_survive_while_free_pages_move)
{
    char *blocks[16] = {0};
    size_t sizes[16] = {0};
    uint64_t seed = 1;
    scene_open_named("host");
    moor_pool *pool = default_pool(MOOR_DEVICE, 0);
    for (size_t step = 0; step < 150; step++) {
        size_t i = test_below(&seed, MR_COUNT(blocks));
        if (blocks[i] != NULL)
            assert_filled(blocks[i], sizes[i], (char)(i + 1));
        give(blocks[i]);
        sizes[i] = 1 + test_below(&seed, i % 4 == 0 ? 4096 : 8 * MR_MIB);
        blocks[i] = take_filled(pool, sizes[i], (char)(i + 1));
        if (step % 50 == 49)
            assert_ok(moor_pool_trim(pool, 0));
    }
    assert_true(stats_of(pool).pages_moved > 0);
}

TEST(size_zero_gives_null_and_null_may_be_freed)
{
    moor_pool *pool = pool_of(policy);
    /* Cold, and then on the fast path. */
    for (size_t round = 0; round < 2; round++) {
        void *block = pool;
        assert_ok(moor_alloc(pool, 0, NULL, &block));
        assert_null(block);
        assert_null(take_with(pool, 0, NULL, (moor_alloc_options){.padding = 32}));
        give(NULL);
        assert_int_equal(stats_of(pool).allocations, round);
        give(take(pool, 1));
    }
}

TEST(the_library_names_itself_and_its_codes)
{
    char version[32];
    (void)snprintf(version, sizeof version, "%d.%d.%d", MOOR_VERSION_MAJOR, MOOR_VERSION_MINOR,
                   MOOR_VERSION_PATCH);
    assert_string_equal(moor_version(), version);
    assert_int_equal(moor_device_count(ctx), 2);
    assert_string_equal(moor_status_name(MOOR_ERR_BUSY), "MOOR_ERR_BUSY");
    for (int code = 0; code <= MOOR_ERR_DISCONNECTED; code++)
        assert_contains(moor_status_name((moor_status)code), "MOOR_");
    assert_contains(moor_status_name((moor_status)1000), "unknown");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(the_first_screen_runs_without_a_gpu),
        SCENE(every_kind_is_real_memory_on_the_host_backend),
        SCENE(live_bytes_survive_while_free_pages_move),
        ON_EACH_POLICY(size_zero_gives_null_and_null_may_be_freed),
        SCENE(the_library_names_itself_and_its_codes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
