/* Each mistake has its own status, a message, and no effect. */
#include "support/scene.h"

#include "base/status.h"

#include <pthread.h>

typedef struct {
    moor_stats stats;
    uint64_t table;
    size_t held;
} snapshot;

static moor_pool *pool;
/* Outputs, which no refused call may write. */
static struct {
    void *block;
    moor_pool *pool;
    moor_stream *stream;
    size_t size;
    moor_info info;
    moor_usage usage;
} out;

static int digest(void *user, const moor_info *info)
{
    uint64_t *sum = user;
    *sum ^= (uintptr_t)info->base + info->size + info->sequence + (uint64_t)info->label.id;
    *sum = test_random(sum);
    return 0;
}

static snapshot observe(void)
{
    snapshot now = {stats_of(pool), 0, mr_sim_leaks(rig.sim).total};
    assert_ok(moor_walk(ctx, digest, &now.table));
    return now;
}

static snapshot before;
static unsigned char outputs_before[sizeof out];

static void prepare(void)
{
    memset(&out, 0x5a, sizeof out);
    out.info.struct_size = sizeof out.info;
    out.usage.struct_size = sizeof out.usage;
    memcpy(outputs_before, &out, sizeof out);
    before = observe();
    mr_set_message("%s", "");
}

static void verify(const char *call, moor_status got, moor_status expected)
{
    if (got != expected || *moor_error_message() == '\0')
        fail_msg("%s gave %s: \"%s\"", call, moor_status_name(got), moor_error_message());
    snapshot after = observe();
    assert_memory_equal(&before, &after, sizeof after);
    assert_memory_equal(outputs_before, &out, sizeof out);
}

#define refused(call, status) (prepare(), verify(#call, call, MOOR_ERR_##status))
#define ALLOC(size, ...)                                                                           \
    moor_alloc_with(pool, size, NULL,                                                              \
                    &(moor_alloc_options){sizeof(moor_alloc_options), __VA_ARGS__}, &out.block)
#define CREATE(...)                                                                                \
    moor_pool_create(ctx, &(moor_pool_options){sizeof(moor_pool_options), __VA_ARGS__}, &out.pool)
#define TRACK(...) moor_track(ctx, &(moor_foreign){sizeof(moor_foreign), __VA_ARGS__})

/* Gives a live block, in a pool whose fast paths are open. */
static char *warm_up(void)
{
    pool = pool_of(policy);
    give(take(pool, MR_MIB));
    return take(pool, 1000);
}

TEST(a_double_free_is_refused)
{
    const size_t sizes[] = {1, 64 * MR_KIB, 8 * MR_MIB};
    moor_stream *other = new_stream(0);
    warm_up();
    assert_ok(mr_sim_stall(rig.sim, 0, moor_stream_native(other)));
    for (size_t i = 0; i < 2 * MR_COUNT(sizes); i++) {
        char *block = take(pool, sizes[i / 2]);
        /* On the stalled stream, the block is still pending at the second free. */
        give_on(block, i % 2 ? other : NULL);
        refused(moor_free(ctx, block, NULL), DOUBLE_FREE);
        refused(moor_free(ctx, block, MOOR_STREAM_IDLE), DOUBLE_FREE);
        refused(moor_use(ctx, block, other), UNKNOWN_POINTER);
        refused(moor_lookup(ctx, block, 1, &out.info), UNKNOWN_POINTER);
    }
    mr_sim_resume_all(rig.sim);
}

TEST(only_a_blocks_base_is_freed)
{
    char *block = warm_up();
    char *large = take(pool, 8 * MR_MIB);
    track(ELSEWHERE, 100, 0);
    refused(moor_free(ctx, block + 1, NULL), INTERIOR_POINTER);
    refused(moor_free(ctx, block + 256, NULL), INTERIOR_POINTER);
    refused(moor_free(ctx, block + 1023, NULL), INTERIOR_POINTER);
    refused(moor_free(ctx, large + 4 * MR_MIB, NULL), INTERIOR_POINTER);
    refused(moor_free(ctx, &pool, NULL), UNKNOWN_POINTER);
    refused(moor_free(ctx, (void *)UINTPTR_MAX, NULL), UNKNOWN_POINTER);
    refused(moor_free(ctx, block + ((size_t)1 << 48), NULL), UNKNOWN_POINTER);
    refused(moor_free(ctx, ELSEWHERE, NULL), WRONG_ORIGIN);
    refused(moor_untrack(ctx, block), WRONG_ORIGIN);
    refused(moor_untrack(ctx, ELSEWHERE + 100), UNKNOWN_POINTER);
    refused(moor_lookup(ctx, block + 1, 1000, &out.info), OUT_OF_RANGE);
    give(block);
}

TEST(an_overlap_is_refused)
{
    char *block = warm_up();
    char *base = ELSEWHERE + 4096;
    track(base, 4096, 0);
    refused(TRACK(base, .size = 4096), OVERLAP);
    refused(TRACK(base - 1, .size = 2), OVERLAP);
    refused(TRACK(base + 4095, .size = 2), OVERLAP);
    refused(TRACK(base + 1, .size = 1), OVERLAP);
    refused(TRACK(base - 1, .size = MR_MIB), OVERLAP);
    refused(TRACK(block, .size = 1), OVERLAP);
    refused(TRACK(block + 4096, .size = 1), OVERLAP);
    refused(CREATE(.base = base - 2048, .size = 4096), OVERLAP);
    refused(CREATE(.base = base + 2048, .size = 4096), OVERLAP);
    refused(CREATE(.base = block, .size = 2048), OVERLAP);
    refused(CREATE(.base = block + 4096, .size = 2048), OVERLAP);
    moor_pool *inner = pool_with((moor_pool_options){.base = base, .size = 2048});
    refused(CREATE(.base = base + 1024, .size = 2048), OVERLAP);
    assert_ok(moor_pool_destroy(inner, 0));
    assert_ok(moor_untrack(ctx, base));
}

TEST(a_bad_device_is_refused)
{
    const int devices[] = {2, -2, 64, INT32_MAX, INT32_MIN};
    moor_stream *far = new_stream(1);
    warm_up();
    for (size_t i = 0; i < MR_COUNT(devices); i++) {
        int device = devices[i];
        refused(moor_pool_default(ctx, MOOR_HOST, device, &out.pool), BAD_DEVICE);
        refused(CREATE(.device = device), BAD_DEVICE);
        refused(TRACK(ELSEWHERE, 1, .device = device), BAD_DEVICE);
        refused(moor_stream_create(ctx, device, &out.stream), BAD_DEVICE);
        refused(moor_pool_grant(pool, device), BAD_DEVICE);
        refused(moor_device_usage(ctx, device, &out.usage), BAD_DEVICE);
        refused(moor_device_reset(ctx, device, &out.size), BAD_DEVICE);
    }
    refused(moor_pool_default(ctx, MOOR_DEVICE, MOOR_NO_DEVICE, &out.pool), BAD_DEVICE);
    refused(moor_pool_grant(pool, MOOR_NO_DEVICE), BAD_DEVICE);
    refused(moor_alloc(pool, 1, far, &out.block), BAD_DEVICE);
}

TEST(a_bad_alignment_or_size_is_refused)
{
    const size_t alignments[] = {3, 257, 768, 2 * MOOR_MAX_ALIGNMENT, SIZE_MAX / 2 + 1, SIZE_MAX};
    const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 31, SIZE_MAX - 255, SIZE_MAX - PAGE,
                            SIZE_MAX / 2 + 1};
    warm_up();
    for (size_t i = 0; i < MR_COUNT(alignments); i++)
        refused(ALLOC(1, .alignment = alignments[i]), BAD_ALIGNMENT);
    for (size_t i = 0; i < MR_COUNT(sizes); i++) {
        refused(moor_alloc(pool, sizes[i], NULL, &out.block), TOO_LARGE);
        refused(ALLOC(sizes[i], .alignment = MOOR_MAX_ALIGNMENT, .padding = 32), TOO_LARGE);
        refused(ALLOC(1, .padding = sizes[i]), TOO_LARGE);
        refused(CREATE(.size = sizes[i]), TOO_LARGE);
        refused(CREATE(.padding = sizes[i]), TOO_LARGE);
        refused(TRACK(ELSEWHERE, .size = sizes[i]), TOO_LARGE);
    }
    refused(TRACK((void *)(UINTPTR_MAX - 8), .size = 100), TOO_LARGE);
    refused(CREATE(.base = (void *)(UINTPTR_MAX - 8), .size = 4096), TOO_LARGE);
}

TEST(options_that_mean_nothing_are_refused)
{
    moor_label endless = {.id = 1};
    char *block = warm_up();
    memset(endless.name, 'x', sizeof endless.name);
    refused(ALLOC(1, .flags = (uint64_t)1 << 40), INVALID);
    refused(moor_pool_default(ctx, (moor_kind)MR_KINDS, 0, &out.pool), INVALID);
    refused(moor_pool_default(ctx, (moor_kind)-1, 0, &out.pool), INVALID);
    refused(CREATE(.policy = (moor_policy)4), INVALID);
    refused(CREATE(.flags = 1), INVALID);
    refused(CREATE(.policy = MOOR_POLICY_FIXED), INVALID);
    refused(CREATE(.policy = MOOR_POLICY_PAGED, .size = PAGE), INVALID);
    refused(CREATE(.base = ELSEWHERE), INVALID);
    refused(CREATE(.base = ELSEWHERE + 1, .size = 510), INVALID);
    refused(CREATE(.policy = MOOR_POLICY_PAGED, .kind = MOOR_HOST), UNSUPPORTED);
    refused(moor_pool_region(pool, &out.block, &out.size), UNSUPPORTED);
    refused(moor_pool_destroy(pool, 2), INVALID);
    refused(moor_private_pool_release(pool), INVALID);
    refused(TRACK(NULL, .size = 1), INVALID);
    refused(TRACK(ELSEWHERE, .size = 0), INVALID);
    refused(TRACK(ELSEWHERE, 1, .label = endless), INVALID);
    refused(moor_annotate(ctx, block, &endless, MOOR_LABEL_ALL), INVALID);
    refused(moor_annotate(ctx, block, &endless, 0x11), INVALID);
    refused(moor_annotate(ctx, ELSEWHERE, &endless, MOOR_LABEL_ID), UNKNOWN_POINTER);
}

TEST(null_arguments_are_refused)
{
    char *block = warm_up();
    moor_info info = info_of(block);
    moor_stats stats = MOOR_STATS_INIT;
    moor_stream *stream = new_stream(0);
    refused(moor_open(NULL, NULL), INVALID);
    refused(moor_pool_default(NULL, MOOR_DEVICE, 0, &out.pool), INVALID);
    refused(moor_pool_default(ctx, MOOR_DEVICE, 0, NULL), INVALID);
    refused(moor_alloc(NULL, 1, NULL, &out.block), INVALID);
    refused(moor_alloc(pool, 1, NULL, NULL), INVALID);
    refused(moor_alloc_with(NULL, 1, NULL, NULL, &out.block), INVALID);
    refused(moor_alloc_with(pool, 1, NULL, NULL, NULL), INVALID);
    refused(moor_use(NULL, block, NULL), INVALID);
    refused(moor_free(NULL, block, NULL), INVALID);
    refused(moor_lookup(NULL, block, 1, &out.info), INVALID);
    refused(moor_lookup(ctx, block, 1, NULL), INVALID);
    refused(moor_pool_stats(NULL, &stats), INVALID);
    refused(moor_pool_stats(pool, NULL), INVALID);
    refused(moor_pool_reset_peaks(NULL), INVALID);
    refused(moor_pool_set_limit(NULL, 1), INVALID);
    refused(moor_pool_set_spill(NULL, 1), INVALID);
    refused(moor_pool_unspill(NULL), INVALID);
    refused(moor_pool_capacity(NULL, &(size_t){0}), INVALID);
    refused(moor_pool_trim(NULL, 0), INVALID);
    refused(moor_pool_on_pressure(NULL, NULL, NULL), INVALID);
    refused(moor_pool_create(NULL, NULL, &out.pool), INVALID);
    refused(moor_pool_create(ctx, NULL, NULL), INVALID);
    refused(moor_pool_destroy(NULL, 0), INVALID);
    refused(moor_pool_region(NULL, &out.block, &out.size), INVALID);
    refused(moor_pool_region(pool, NULL, &out.size), INVALID);
    refused(moor_pool_region(pool, &out.block, NULL), INVALID);
    refused(moor_pool_grant(NULL, 0), INVALID);
    refused(moor_pool_exact_peaks(NULL), INVALID);
    refused(moor_pool_on_event(NULL, NULL, NULL), INVALID);
    refused(moor_stream_attach(NULL, 0, moor_stream_native(stream), &out.stream), INVALID);
    refused(moor_stream_attach(ctx, 0, NULL, &out.stream), INVALID);
    refused(moor_stream_attach(ctx, 0, moor_stream_native(stream), NULL), INVALID);
    refused(moor_stream_create(NULL, 0, &out.stream), INVALID);
    refused(moor_stream_create(ctx, 0, NULL), INVALID);
    refused(moor_stream_detach(NULL), INVALID);
    refused(moor_private_pool_create(NULL, &out.pool), INVALID);
    refused(moor_private_pool_create(pool, NULL), INVALID);
    refused(moor_private_pool_retain(NULL), INVALID);
    refused(moor_private_pool_release(NULL), INVALID);
    refused(moor_capture_begin(NULL, pool), INVALID);
    refused(moor_capture_begin(stream, NULL), INVALID);
    refused(moor_capture_end(NULL), INVALID);
    refused(moor_track(NULL, &(moor_foreign){sizeof(moor_foreign), ELSEWHERE, .size = 1}), INVALID);
    refused(moor_track(ctx, NULL), INVALID);
    refused(moor_untrack(NULL, block), INVALID);
    refused(moor_annotate(NULL, block, &info.label, 0), INVALID);
    refused(moor_annotate(ctx, block, NULL, 0), INVALID);
    refused(moor_lookup_parent(NULL, &info, &out.info), INVALID);
    refused(moor_lookup_parent(ctx, NULL, &out.info), INVALID);
    refused(moor_lookup_parent(ctx, &info, NULL), INVALID);
    refused(moor_device_usage(NULL, 0, &out.usage), INVALID);
    refused(moor_device_usage(ctx, 0, NULL), INVALID);
    refused(moor_walk(NULL, digest, NULL), INVALID);
    refused(moor_walk(ctx, NULL, NULL), INVALID);
    refused(moor_print(NULL, NULL, stdout), INVALID);
    refused(moor_print(ctx, NULL, NULL), INVALID);
    refused(moor_device_reset(NULL, 0, &out.size), INVALID);
    assert_ok(moor_close(NULL));
    assert_int_equal(moor_device_count(NULL), 0);
    assert_string_equal(moor_backend_name(NULL), "");
}

static void *fail_differently(void *user)
{
    (void)moor_pool_trim(NULL, 0);
    *(bool *)user = strstr(moor_error_message(), "NULL") != NULL;
    return NULL;
}

TEST(a_message_lasts_until_its_threads_next_failure)
{
    pthread_t thread;
    bool got_its_own = false;
    char *block = warm_up();
    assert_status(moor_free(ctx, block + 123, NULL), MOOR_ERR_INTERIOR_POINTER);
    const char *message = moor_error_message();
    assert_int_equal(pthread_create(&thread, NULL, fail_differently, &got_its_own), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_true(got_its_own);
    give(block);
    assert_contains(message, "123 bytes into");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_POLICY(a_double_free_is_refused),
        ON_EACH_POLICY(only_a_blocks_base_is_freed),
        ON_EACH_POLICY(an_overlap_is_refused),
        SCENE(a_bad_device_is_refused),
        ON_EACH_POLICY(a_bad_alignment_or_size_is_refused),
        SCENE(options_that_mean_nothing_are_refused),
        SCENE(null_arguments_are_refused),
        SCENE(a_message_lasts_until_its_threads_next_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
