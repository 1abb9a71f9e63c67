/* Pools over the caller's own allocator. */
#include "support/scene.h"

enum {
    MOST_LOANS = 256,
    FLAGS = 0x42,
    REFUSAL = 719,
    ALLOC_STYLES = 5,
    FREE_STYLES = 3
};

typedef struct {
    char *base;
    size_t size;
} loan;

/* Lends addresses that nothing backs, so the library cannot touch them unnoticed. */
static struct {
    loan loans[MOST_LOANS];
    size_t made;
    size_t lent;
    size_t skew; /* from a multiple of 4096 */
    size_t alignment;
    bool refuse;
    bool refuse_frees;
} bank;

static void *lend(size_t size)
{
    if (bank.refuse || bank.made == MOST_LOANS)
        return NULL;
    bank.loans[bank.made] = (loan){ELSEWHERE + bank.made * MR_GIB + bank.skew, size};
    bank.lent += size;
    return bank.loans[bank.made++].base;
}

static int lend_status(void **pointer, size_t size)
{
    void *lent = lend(size);
    /* What a failing allocator leaves in its output means nothing. */
    *pointer = lent != NULL ? lent : &bank;
    return lent != NULL ? 0 : REFUSAL;
}

static int lend_aligned(void **pointer, size_t alignment, size_t size)
{
    bank.alignment = alignment;
    return lend_status(pointer, size);
}

static int lend_flags(void **pointer, size_t size, unsigned flags)
{
    assert_int_equal(flags, FLAGS);
    return lend_status(pointer, size);
}

static int lend_user(void *user, void **pointer, size_t size)
{
    assert_ptr_equal(user, &bank);
    return lend_status(pointer, size);
}

static loan *loan_at(const void *pointer)
{
    return &bank.loans[((uintptr_t)pointer - (uintptr_t)ELSEWHERE) / MR_GIB];
}

static void repay(void *pointer)
{
    loan *l = loan_at(pointer);
    assert_ptr_equal(pointer, l->base);
    /* The lender may use the memory at once, so queued work on it would be a race. */
    mr_sim_host_write(rig.sim, (uintptr_t)pointer, l->size, 0xdead);
    bank.lent -= l->size;
    *l = (loan){0};
}

static int repay_status(void *pointer)
{
    repay(pointer);
    return bank.refuse_frees ? REFUSAL : 0;
}

static int repay_user(void *user, void *pointer, size_t size)
{
    assert_ptr_equal(user, &bank);
    assert_int_equal(size, loan_at(pointer)->size);
    return repay_status(pointer);
}

static moor_source source_in_style(size_t alloc, size_t release)
{
    memset(&bank, 0, sizeof bank);
    return (moor_source){sizeof(moor_source),
                         .user = &bank,
                         .flags = FLAGS,
                         .alloc_plain = alloc == 0 ? lend : NULL,
                         .alloc_aligned = alloc == 1 ? lend_aligned : NULL,
                         .alloc_status = alloc == 2 ? lend_status : NULL,
                         .alloc_flags = alloc == 3 ? lend_flags : NULL,
                         .alloc_user = alloc == 4 ? lend_user : NULL,
                         .free_plain = release == 0 ? repay : NULL,
                         .free_status = release == 1 ? repay_status : NULL,
                         .free_user = release == 2 ? repay_user : NULL};
}

static void use_and_destroy(moor_pool *pool)
{
    char *blocks[12];
    for (size_t i = 0; i < MR_COUNT(blocks); i++) {
        size_t size = (size_t)2 << (2 * i);
        blocks[i] = take(pool, size);
        const loan *l = loan_at(blocks[i]);
        assert_int_equal((uintptr_t)blocks[i] % MOOR_MIN_ALIGNMENT, 0);
        assert_true(blocks[i] >= l->base && blocks[i] + size <= l->base + l->size);
        stamp(NULL, blocks[i], size, i + 1);
    }
    assert_int_equal(stats_of(pool).reserved, bank.lent);
    for (size_t i = 1; i < MR_COUNT(blocks); i++)
        give(blocks[i]);
    assert_ok(moor_pool_trim(pool, 0));
    assert_int_equal(stats_of(pool).reserved, bank.lent);
    expect(NULL, blocks[0], 2, 1);
    assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
    assert_int_equal(bank.lent, 0);
}

TEST(every_pair_of_styles_serves_aligned_blocks_from_misaligned_memory)
{
    scene_open(&(mr_sim_options){.busy = true}, NULL);
    assert_ok(moor_stream_detach(new_stream(0)));
    for (size_t i = 0; i < ALLOC_STYLES * FREE_STYLES * 2; i++) {
        moor_source source = source_in_style(i % ALLOC_STYLES, i % FREE_STYLES);
        bank.skew = source.alloc_aligned != NULL ? 0 : i * 37 % 256;
        moor_pool *pool =
            pool_with((moor_pool_options){.source = &source, .size = i % 2 * 32 * MR_MIB});
        memset(&source, 0xff, sizeof source);
        use_and_destroy(pool);
    }
}

TEST(malloc_and_posix_memalign_fit_as_they_are)
{
    const moor_source sources[] = {
        {sizeof(moor_source), .alloc_plain = malloc, .free_plain = free},
        {sizeof(moor_source), .alloc_aligned = posix_memalign, .free_plain = free},
    };
    for (size_t i = 0; i < MR_COUNT(sources); i++) {
        moor_pool *pool = pool_with((moor_pool_options){
            .kind = MOOR_HOST, .device = MOOR_NO_DEVICE, .source = &sources[i]});
        char *block = take(pool, 4 * MR_MIB);
        memset(block, 1, 4 * MR_MIB);
        assert_int_equal(info_of(block).kind, MOOR_HOST);
        give(block);
        assert_ok(moor_pool_trim(pool, 0));
        assert_int_equal(stats_of(pool).reserved, 0);
    }
}

TEST(a_promised_alignment_saves_the_extra_bytes_and_is_checked)
{
    for (size_t style = 0; style < ALLOC_STYLES; style++) {
        moor_source source = source_in_style(style, 0);
        void *block = NULL;
        source.alignment = 4096;
        moor_pool *pool = pool_with((moor_pool_options){.source = &source});
        take(pool, 8 * MR_MIB);
        assert_int_equal(bank.alignment, source.alloc_aligned != NULL ? 4096 : 0);
        bank.skew = 16;
        assert_status(moor_alloc(pool, 8 * MR_MIB, NULL, &block), MOOR_ERR_BAD_ALIGNMENT);
        assert_int_equal(bank.lent, 8 * MR_MIB);
        assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
    }
}

TEST(a_refusal_is_out_of_memory_and_names_the_source)
{
    for (size_t style = 0; style < ALLOC_STYLES; style++) {
        moor_source source = source_in_style(style, 0);
        moor_pool_options fixed = {sizeof fixed, .source = &source, .size = MR_MIB};
        moor_pool *pool = pool_with(
            (moor_pool_options){.kind = MOOR_HOST, .device = MOOR_NO_DEVICE, .source = &source});
        void *block = NULL;
        bank.refuse = true;
        assert_status(moor_pool_create(ctx, &fixed, &pool), MOOR_ERR_OUT_OF_MEMORY);
        assert_status(moor_alloc(pool, 12345, NULL, &block), MOOR_ERR_OUT_OF_MEMORY);
        assert_contains(moor_error_message(), "12345 bytes");
        assert_contains(moor_error_message(), "source refused");
        if (source.alloc_plain == NULL)
            assert_contains(moor_error_message(), "719");
        assert_int_equal(stats_of(pool).reserved, 0);
        bank.refuse = false;
        give(take(pool, 12345));
        assert_ok(moor_pool_destroy(pool, 0));
    }
}

TEST(a_failing_free_is_reported_and_not_repeated)
{
    moor_source source = source_in_style(2, 1);
    moor_pool *pool = pool_with((moor_pool_options){.source = &source});
    give(take(pool, 1));
    bank.refuse_frees = true;
    assert_status(moor_pool_trim(pool, 0), MOOR_ERR_DRIVER);
    assert_contains(moor_error_message(), "719");
    bank.refuse_frees = false;
    give(take(pool, 1));
    assert_ok(moor_pool_destroy(pool, 0));
    assert_int_equal(bank.lent, 0);
}

TEST(the_limit_counts_the_extra_bytes)
{
    moor_source source = source_in_style(0, 0);
    moor_pool *pool = pool_with((moor_pool_options){.source = &source, .limit = 3 * MR_MIB});
    void *block = NULL;
    while (moor_alloc(pool, 4096, NULL, &block) == MOOR_OK)
        assert_true(bank.lent <= 3 * MR_MIB);
    assert_int_equal(stats_of(pool).requested, 3 * MR_MIB - 4096);
}

TEST(a_source_that_is_not_one_pair_is_refused)
{
    moor_source sources[6];
    moor_pool *pool = NULL;
    for (size_t i = 0; i < MR_COUNT(sources); i++)
        sources[i] = source_in_style(0, 0);
    sources[0].alloc_plain = NULL;
    sources[1].free_plain = NULL;
    sources[2].alloc_status = lend_status;
    sources[3].free_user = repay_user;
    sources[4].flags = (uint64_t)1 << 32;
    sources[5].alignment = 48;
    for (size_t i = 0; i < MR_COUNT(sources); i++) {
        moor_pool_options options = {sizeof options, .source = &sources[i]};
        assert_status(moor_pool_create(ctx, &options, &pool),
                      i < 5 ? MOOR_ERR_INVALID : MOOR_ERR_BAD_ALIGNMENT);
    }
    moor_source good = source_in_style(0, 0);
    moor_pool_options both = {sizeof both, .source = &good, .base = ELSEWHERE, .size = MR_MIB};
    moor_pool_options paged = {sizeof paged, .source = &good, .policy = MOOR_POLICY_PAGED};
    assert_status(moor_pool_create(ctx, &both, &pool), MOOR_ERR_INVALID);
    assert_status(moor_pool_create(ctx, &paged, &pool), MOOR_ERR_UNSUPPORTED);
    assert_int_equal(bank.made, 0);
}

static int draw(void *user, void **pointer, size_t size)
{
    return (int)moor_alloc(user, size, MOOR_STREAM_IDLE, pointer);
}

static int put_back(void *user, void *pointer, size_t size)
{
    (void)user;
    (void)size;
    return (int)moor_free(ctx, pointer, MOOR_STREAM_IDLE);
}

TEST(a_source_may_draw_on_another_pool)
{
    moor_pool *outer = pool_bounded(64 * MR_MIB);
    for (size_t promise = 0; promise <= 256; promise += 256) {
        moor_source source = {sizeof source, .alloc_user = draw, .free_user = put_back,
                              .user = outer, .alignment = promise};
        moor_pool *inner = pool_with((moor_pool_options){.source = &source});
        void *block = take(inner, 8 * MR_MIB);
        moor_info info = info_of(block);
        assert_ptr_equal(info.pool, inner);
        assert_ok(moor_lookup_parent(ctx, &info, &info));
        assert_ptr_equal(info.pool, outer);
        assert_status(moor_pool_destroy(outer, MOOR_DESTROY_FORCE), MOOR_ERR_BUSY);
        assert_status(moor_alloc(inner, 60 * MR_MIB, NULL, &block), MOOR_ERR_OUT_OF_MEMORY);
        stamp(NULL, block, 8 * MR_MIB, 1);
        give(block);
        assert_ok(moor_pool_trim(inner, 0));
        assert_int_equal(stats_of(outer).blocks, promise != 0);
        /* Left for the close, which must take the inner pool down first. */
        take(inner, 100);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(every_pair_of_styles_serves_aligned_blocks_from_misaligned_memory),
        SCENE(malloc_and_posix_memalign_fit_as_they_are),
        SCENE(a_promised_alignment_saves_the_extra_bytes_and_is_checked),
        SCENE(a_refusal_is_out_of_memory_and_names_the_source),
        SCENE(a_failing_free_is_reported_and_not_repeated),
        SCENE(the_limit_counts_the_extra_bytes),
        SCENE(a_source_that_is_not_one_pair_is_refused),
        ON_EACH_POLICY(a_source_may_draw_on_another_pool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
