/* Rows chosen by indexes: the same bytes by every way, and nothing through a bad index. */
#include "copy/calls.h"
#include "copy/world.h"

#include <moorage/sleep.h>

#define ROWS ((size_t)40)
#define ROW ((size_t)1000)
#define ALL (ROWS * ROW)

static moor_index index_of(const void *items, size_t item_size)
{
    return (moor_index){sizeof(moor_index), ROWS, items, item_size, 0};
}

static void *on_device(const void *bytes, size_t size)
{
    char *block = device_block(0, size);
    assert_ok(moor_copy(ctx, block, bytes, size));
    return block;
}

static moor_status copy_rows(char *to, const char *from, moor_index to_index, moor_index from_index,
                             size_t count, moor_stream *stream)
{
    return moor_copy_blocks(ctx, &(moor_plane){to, from, ROW, ROW, ROW}, 1, &to_index, &from_index,
                            count, stream, NULL);
}

static char *device_filled(int byte)
{
    char *block = device_block(0, ALL);
    assert_ok(moor_fill(ctx, block, byte, ALL));
    return block;
}

/* ---- Random copies ---- */

typedef struct {
    char *model;
    char *memory;
    size_t size;
    size_t stride;
    size_t between_planes;
    int64_t rows[ROWS];
    char items[ROWS * 3 * sizeof(int64_t)] __attribute__((aligned(8)));
    moor_index index;
} array;

static void choose_rows(array *a, uint64_t *seed)
{
    size_t kind = test_below(seed, 5);
    size_t item_size = kind % 2 ? sizeof(int32_t) : sizeof(int64_t);
    a->index = index_of(kind != 4 ? a->items : NULL, item_size);
    a->index.step = item_size * (1 + test_below(seed, 3));
    for (size_t i = 0; i < ROWS; i++) {
        size_t other = kind != 4 ? test_below(seed, i + 1) : i;
        a->rows[i] = a->rows[other];
        a->rows[other] = (int64_t)i;
    }
    for (size_t i = 0; i < ROWS; i++)
        memcpy(a->items + i * a->index.step, &a->rows[i], item_size);
    if (kind < 2)
        a->index.items = on_device(a->items, sizeof a->items);
}

/* Its planes lie within each row, or one after another. */
static void make_array(array *a, size_t planes, size_t size, uint64_t *seed)
{
    bool interleaved = test_below(seed, 2) != 0;
    size_t padded = size + test_below(seed, 20);
    size_t kind = test_below(seed, 5);
    a->stride = interleaved ? padded * planes : padded;
    a->between_planes = interleaved ? padded : padded * ROWS;
    a->size = padded * planes * ROWS;
    a->model = malloc(a->size);
    for (size_t i = 0; i < a->size; i++)
        a->model[i] = (char)test_random(seed);
    a->memory = kind == 0  ? mapped(a->size, 0)
                : kind < 3 ? pinned_block(a->size, 0)
                           : device_block(0, a->size);
    assert_ok(moor_copy(ctx, a->memory, a->model, a->size));
    choose_rows(a, seed);
}

static void judge_array(array *a)
{
    char *found = malloc(a->size);
    assert_ok(moor_copy(ctx, found, a->memory, a->size));
    assert_memory_equal(found, a->model, a->size);
    free(found);
    free(a->model);
}

static void copy_at_random(uint64_t *seed, size_t plane_count, size_t size, moor_stream *stream)
{
    array to = {0};
    array from = {0};
    size_t count = 1 + test_below(seed, ROWS);
    moor_plane *planes = calloc(plane_count, sizeof *planes);
    moor_batch_options options = {sizeof options,
                                  test_below(seed, 4) ? MOOR_BATCH_DEFAULT : MOOR_BATCH_DRIVER, 0};
    make_array(&to, plane_count, size, seed);
    make_array(&from, plane_count, size, seed);
    for (size_t p = 0; p < plane_count; p++) {
        planes[p] =
            (moor_plane){to.memory + p * to.between_planes, from.memory + p * from.between_planes,
                         to.stride, from.stride, p == 2 ? size / 2 + 1 : size};
        for (size_t i = 0; i < count; i++)
            memcpy(to.model + p * to.between_planes + (size_t)to.rows[i] * to.stride,
                   from.model + p * from.between_planes + (size_t)from.rows[i] * from.stride,
                   planes[p].size);
    }
    assert_ok(moor_copy_blocks(ctx, planes, plane_count, &to.index, &from.index, count, stream,
                               &options));
    finish_work();
    assert_ok(moor_copy_blocks_check(ctx));
    judge_array(&to);
    judge_array(&from);
    free(planes);
}

TEST(any_layout_memory_and_index_gives_the_models_bytes)
{
    uint64_t seed = 1;
    shrink_tuning(ctx);
    moor_stream *streams[] = {NULL, new_stream(0)};
    for (size_t round = 0; round < 40; round++)
        copy_at_random(&seed, 1 + test_below(&seed, 4), any_size(&seed, 11), streams[round % 2]);
    assert_int_equal(calls_of(MR_SIM_OP_GATHER_BLOCKS) > 10, RIG_GATHERS);
}

/* ---- The kernel ---- */

TEST(hundreds_of_planes_take_few_launches_and_no_wait)
{
    skip_unless(RIG_GATHERS);
    moor_plane planes[ROW / 2];
    int32_t items[] = {3, 1};
    char *host = pinned_block(ALL, 0);
    char *block = device_filled(7);
    moor_index index = index_of(on_device(items, sizeof items), sizeof *items);
    moor_stream *stream = new_stream(0);
    assert_ok(copy_rows(block, block, index, index, 1, stream));
    for (size_t p = 0; p < MR_COUNT(planes); p++)
        planes[p] = (moor_plane){host + 2 * p, block + 2 * p, ROW, ROW, 2};
    uint64_t queued = work_queued();
    uint64_t waits = mr_sim_count(rig.sim).driver_waits + calls_of(MR_SIM_OP_STREAM_SYNC);
    assert_ok(moor_copy_blocks(ctx, planes, MR_COUNT(planes), &index, &index, 2, stream, NULL));
    assert_int_equal(work_queued() - queued, 3);
    assert_int_equal(mr_sim_count(rig.sim).driver_waits + calls_of(MR_SIM_OP_STREAM_SYNC), waits);
    for (size_t row = 0; row < 5; row++)
        assert_all(host + row * ROW, ROW, row % 2 ? 7 : 0);
}

TEST(a_long_index_on_the_host_takes_few_launches)
{
    skip_unless(RIG_GATHERS);
    enum {
        COUNT = 1000
    };
    int32_t items[COUNT];
    unsigned char *host = (unsigned char *)pinned_block(COUNT, 0);
    unsigned char *back = (unsigned char *)pinned_block(COUNT, 0);
    char *block = take_on(default_pool(MOOR_DEVICE, 0), COUNT, NULL);
    moor_index in_order = {.struct_size = sizeof in_order, .rows = COUNT};
    moor_index shuffled = {sizeof shuffled, COUNT, items, sizeof *items, 0};
    for (size_t i = 0; i < COUNT; i++) {
        items[i] = (int32_t)(i * 7 % COUNT);
        host[i] = (unsigned char)(i % 251);
    }
    shrink_tuning(ctx);
    assert_ok(moor_copy_blocks(ctx, &(moor_plane){block, host, 1, 1, 1}, 1, &shuffled, &in_order,
                               COUNT, NULL, NULL));
    /* The short tables alone would take 42. */
    assert_in_range(calls_of(MR_SIM_OP_GATHER_BLOCKS), 2, 30);
    assert_ok(moor_copy(ctx, back, block, COUNT));
    for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(back[items[i]], host[i]);
}

TEST(the_arrays_and_the_index_may_be_freed_at_once)
{
    int64_t items[] = {5, 6, 7, 8, 9};
    moor_pool *pool = default_pool(MOOR_DEVICE, 0);
    moor_stream *owner = new_stream(0);
    char *host = pinned_block(ALL, 0);
    char *block = take_on(pool, ALL, owner);
    char *index = take_on(pool, sizeof items, owner);
    assert_ok(moor_fill(ctx, block, 7, ALL));
    assert_ok(moor_copy(ctx, index, items, sizeof items));
    assert_ok(copy_rows(host, block, index_of(NULL, 0), index_of(index, 8), 5, new_stream(0)));
    give_on(block, owner);
    give_on(index, owner);
    assert_ok(moor_fill_async(ctx, take_on(pool, ALL, owner), 1, ALL, owner));
    assert_ok(moor_fill_async(ctx, take_on(pool, sizeof items, owner), 1, sizeof items, owner));
    assert_all(host, 5 * ROW, 7);
}

TEST(a_graph_reads_its_index_at_each_replay)
{
    skip_unless(RIG_GATHERS);
    int32_t row = 0;
    mr_sim_graph *graph;
    char *host = pinned_block(ALL, 0);
    char *block = device_filled(7);
    void *native = moor_stream_native(new_stream(0));
    void *item = on_device(&row, sizeof row);
    moor_index index = index_of(item, sizeof row);
    for (int warm = 0; warm < 2; warm++) {
        assert_ok(mr_sim_capture_begin(rig.sim, 0, native));
        assert_status(copy_rows(host, block, index, index, 1, moor_stream_raw(native)),
                      warm ? MOOR_OK : MOOR_ERR_BUSY);
        assert_ok(mr_sim_capture_end(rig.sim, 0, native, &graph));
        for (row = 1; row < 4 && warm; row += 2) {
            assert_ok(moor_copy(ctx, item, &row, sizeof row));
            assert_ok(mr_sim_graph_launch(rig.sim, graph, 0, native));
            finish_work();
        }
        mr_sim_graph_destroy(rig.sim, graph);
        assert_ok(copy_rows(block, block, index, index, 1, NULL));
    }
    for (size_t i = 0; i < 5; i++)
        assert_all(host + i * ROW, ROW, i % 2 ? 7 : 0);
}

/* ---- What is refused or skipped ---- */

TEST(a_bad_index_on_the_host_queues_nothing)
{
    char *host = pinned_block(ALL, 0);
    char *block = device_block(0, ALL);
    moor_index plain = index_of(NULL, 0);
    const int64_t bad[] = {ROWS, -1, (int64_t)1 << 32, INT64_MIN};
    for (size_t i = 0; i < MR_COUNT(bad); i++) {
        moor_index index = index_of((int64_t[]){0, 1, bad[i]}, 8);
        assert_status(copy_rows(host, block, index, plain, 3, NULL), MOOR_ERR_OUT_OF_RANGE);
        assert_status(copy_rows(host, block, plain, index, 3, NULL), MOOR_ERR_OUT_OF_RANGE);
        assert_contains(moor_error_message(), "pair 2 names row");
    }
    for (size_t at = 0; at < 2 * ROWS; at++) {
        int64_t wide[ROWS] = {0};
        int32_t narrow[ROWS] = {0};
        wide[at / 2] = bad[at % MR_COUNT(bad)];
        narrow[at / 2] = (int32_t)bad[at % 2];
        assert_status(copy_rows(host, block, plain, index_of(wide, 8), ROWS, NULL),
                      MOOR_ERR_OUT_OF_RANGE);
        assert_status(copy_rows(host, block, plain, index_of(narrow, 4), ROWS, NULL),
                      MOOR_ERR_OUT_OF_RANGE);
    }
    assert_status(copy_rows(host, block, plain, plain, ROWS + 1, NULL), MOOR_ERR_OUT_OF_RANGE);
    assert_int_equal(work_queued(), 0);
}

TEST(within_one_array_no_row_is_both_read_and_written)
{
    char *block = device_filled(1);
    moor_index to = index_of((int64_t[]){0, 9, 5}, 8);
    assert_ok(copy_rows(block, block, to, index_of((int64_t[]){1, 1, 5}, 8), 3, NULL));
    uint64_t queued = work_queued();
    assert_status(copy_rows(block, block, to, index_of((int64_t[]){9, 0}, 8), 2, NULL),
                  MOOR_ERR_OVERLAP);
    assert_contains(moor_error_message(), "pair 0 reads row 9");
    assert_int_equal(work_queued(), queued);
}

TEST(a_bad_index_on_the_device_is_skipped_and_reported_once)
{
    const int64_t bad[] = {ROWS, -1, (int64_t)1 << 32};
    moor_index plain = index_of(NULL, 0);
    char *block = device_filled(7);
    for (size_t i = 0; i < 4 * MR_COUNT(bad); i++) {
        char *host = i % 2 ? pinned_block(ALL, 0) : mapped(ALL, 0);
        moor_index index = index_of(on_device((int64_t[]){0, bad[i / 4], 2}, 24), 8);
        assert_ok(i % 4 < 2 ? copy_rows(host, block, index, plain, 3, NULL)
                            : copy_rows(host, block, plain, index, 3, NULL));
        finish_work();
        assert_status(i % 3 ? moor_copy_blocks_check(ctx)
                            : copy_rows(host, block, plain, plain, 5, NULL),
                      MOOR_ERR_OUT_OF_RANGE);
        assert_contains(moor_error_message(), "skipped pair 1");
        assert_ok(moor_copy_blocks_check(ctx));
        for (size_t row = 0; row < 5; row++)
            assert_all(host + row * ROW, ROW, row == 0 || row == 2 ? 7 : 0);
    }
}

TEST(bad_arguments_queue_nothing)
{
    int64_t items[2] = {0};
    char *host = pinned_block(ALL, 0);
    char *block = device_block(0, ALL);
    moor_index plain = index_of(NULL, 0);
    moor_index huge = {sizeof huge, .rows = (size_t)1 << 31};
    const struct {
        moor_plane plane;
        moor_status status;
    } cases[] = {
        {{host + 1, block, ROW, ROW, ROW}, MOOR_ERR_OUT_OF_RANGE},
        {{host, block, ROW, ROW + 1, ROW}, MOOR_ERR_OUT_OF_RANGE},
        {{host, block, ROW, SIZE_MAX / 2, ROW}, MOOR_ERR_TOO_LARGE},
        {{host, block, ROW - 1, ROW, ROW}, MOOR_ERR_OVERLAP},
        {{NULL, block, ROW, ROW, ROW}, MOOR_ERR_INVALID},
        {{host, block, ROW, ROW, 0}, MOOR_ERR_INVALID},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        moor_plane planes[] = {{host, block, ROW, ROW, 1}, cases[i].plane};
        assert_status(moor_copy_blocks(ctx, planes, 2, &plain, &plain, 9, NULL, NULL),
                      cases[i].status);
        assert_contains(moor_error_message(), "plane 1: ");
    }
    assert_status(moor_copy_blocks(ctx, NULL, 1, &plain, &plain, 1, NULL, NULL), MOOR_ERR_INVALID);
    assert_status(moor_copy_blocks(ctx, NULL, 0, NULL, &plain, 1, NULL, NULL), MOOR_ERR_INVALID);
    assert_status(moor_copy_blocks_check(NULL), MOOR_ERR_INVALID);
    assert_status(copy_rows(host, block, huge, plain, 1, NULL), MOOR_ERR_TOO_LARGE);
    assert_status(copy_rows(host, block, index_of(items, 2), plain, 1, NULL), MOOR_ERR_INVALID);
    assert_status(copy_rows(host, block, index_of((char *)items + 4, 8), plain, 1, NULL),
                  MOOR_ERR_INVALID);
    assert_status(copy_rows(host, block, index_of(device_block(0, 8), 8), plain, 2, NULL),
                  MOOR_ERR_OUT_OF_RANGE);
    assert_status(copy_rows(host, block, plain, plain, 9, MOOR_STREAM_IDLE), MOOR_ERR_INVALID);
    assert_status(copy_rows(host, block, plain, plain, 9, new_stream(1)), MOOR_ERR_BAD_DEVICE);
    assert_ok(copy_rows(NULL, NULL, plain, plain, 0, NULL));
    assert_int_equal(work_queued(), 0);
}

TEST(a_sparse_cache_need_be_committed_only_where_it_is_read)
{
    moor_sparse *sparse;
    moor_sparse_info info = MOOR_SPARSE_INFO_INIT;
    moor_index plain = index_of(NULL, 0);
    char *host = pinned_block(ALL, 0);
    assert_ok(moor_sparse_create(pool_of(MOOR_POLICY_PAGED), ROWS * PAGE, 0, &sparse));
    assert_ok(moor_sparse_query(sparse, &info));
    assert_ok(moor_sparse_commit(sparse, 3 * PAGE, PAGE));
    assert_ok(moor_fill(ctx, (char *)info.base + 3 * PAGE, 7, ROW));
    moor_plane plane = {host, info.base, ROW, PAGE, ROW};
    for (int32_t row = 2; row < 4; row++) {
        moor_index index = index_of(on_device(&row, sizeof row), sizeof row);
        assert_status(moor_copy_blocks(ctx, &plane, 1, &plain, &index, 1, NULL, NULL),
                      row == 3 ? MOOR_OK : MOOR_ERR_UNKNOWN_POINTER);
    }
    assert_all(host, ROW, 7);
    assert_ok(moor_sparse_destroy(sparse));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(any_layout_memory_and_index_gives_the_models_bytes),
        SCENE(hundreds_of_planes_take_few_launches_and_no_wait),
        SCENE(a_long_index_on_the_host_takes_few_launches),
        SCENE(the_arrays_and_the_index_may_be_freed_at_once),
        SCENE(a_graph_reads_its_index_at_each_replay),
        SCENE(a_bad_index_on_the_host_queues_nothing),
        SCENE(within_one_array_no_row_is_both_read_and_written),
        SCENE(a_bad_index_on_the_device_is_skipped_and_reported_once),
        SCENE(bad_arguments_queue_nothing),
        SCENE(a_sparse_cache_need_be_committed_only_where_it_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
