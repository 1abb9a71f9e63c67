/* The tracker as a table: its edges, the walk, the printout and the reset of a device. */
#include "support/scene.h"

#include <inttypes.h>

typedef struct {
    size_t visits;
    size_t stop_at;
    char *doomed; /* freed during the first visit */
} visitor;

static int count_visit(void *user, const moor_info *info)
{
    visitor *v = user;
    assert_int_equal(info->struct_size, sizeof *info);
    return ++v->visits == v->stop_at;
}

static size_t entries(void)
{
    visitor v = {0};
    assert_ok(moor_walk(ctx, count_visit, &v));
    return v.visits;
}

static void name(const void *pointer, const char *text)
{
    moor_label label = {0};
    memcpy(label.name, text, strlen(text) + 1);
    assert_ok(moor_annotate(ctx, pointer, &label, MOOR_LABEL_NAME));
}

static const char *printed(const void *address)
{
    static char text[4096];
    FILE *out = fmemopen(text, sizeof text, "w");
    assert_non_null(out);
    assert_ok(moor_print(ctx, address, out));
    assert_int_equal(fclose(out), 0);
    return text;
}

/* The names that appear in `text`, in their order. Each is one letter between < and >. */
static const char *names_in(const char *text)
{
    static char letters[64];
    size_t count = 0;
    while ((text = strchr(text, '<')) != NULL)
        letters[count++] = *++text;
    letters[count] = '\0';
    return letters;
}

TEST(the_ends_of_the_address_space_can_be_tracked)
{
    track((void *)1, 1, 0);
    track((void *)(UINTPTR_MAX - 8), 8, 0);
    assert_int_equal(info_of((void *)1).size, 1);
    assert_int_equal(info_of((void *)(UINTPTR_MAX - 1)).offset, 7);
    assert_status(look_up(NULL, 0), MOOR_ERR_UNKNOWN_POINTER);
    assert_status(look_up((void *)UINTPTR_MAX, 1), MOOR_ERR_UNKNOWN_POINTER);
}

TEST(regions_that_share_their_low_address_bits_stay_apart)
{
    char *bases[] = {ELSEWHERE, ELSEWHERE + ((size_t)1 << 48)};
    moor_pool *first = pool_with((moor_pool_options){.base = bases[0], .size = MR_GIB});
    moor_pool *second = pool_with((moor_pool_options){.base = bases[1], .size = MR_GIB});
    assert_ptr_equal(info_of(take(first, 100)).pool, first);
    assert_status(look_up(bases[1], 1), MOOR_ERR_UNKNOWN_POINTER);
    assert_ptr_equal(info_of(take(second, 100)).pool, second);
    assert_ok(moor_pool_destroy(first, MOOR_DESTROY_FORCE));
    assert_status(look_up(bases[0], 1), MOOR_ERR_UNKNOWN_POINTER);
    give(bases[1]);
}

TEST(a_range_with_no_label_does_not_hide_the_pool_inside_it)
{
    track(ELSEWHERE, MR_MIB, 0);
    moor_pool *pool = pool_with((moor_pool_options){.base = ELSEWHERE, .size = MR_MIB});
    assert_ptr_equal(info_of(take(pool, 100)).pool, pool);
}

TEST(a_block_of_many_gib_is_found_from_its_far_end)
{
    size_t size = 40 * MR_GIB + 1;
    moor_pool *pool = pool_bounded(41 * MR_GIB);
    take(pool, 100);
    char *block = take(pool, size);
    assert_int_equal(info_of(block + size - 1).offset, size - 1);
    assert_status(look_up(block + size - 1, 2), MOOR_ERR_OUT_OF_RANGE);
}

TEST(sequence_numbers_stay_unique_over_millions_of_blocks)
{
    moor_pool *busy = pool_of(MOOR_POLICY_PAGED);
    uint64_t last = info_of(take(busy, 1)).sequence;
    uint64_t other = info_of(take(pool_of(MOOR_POLICY_PAGED), 1)).sequence;
    for (size_t i = 0; i < (1 << 20) + 16; i++) {
        char *block = take(busy, 1);
        uint64_t sequence = info_of(block).sequence;
        assert_true(sequence > last && sequence != other);
        last = sequence;
        give(block);
    }
}

TEST(nesting_too_deep_is_refused)
{
    moor_pool_options options = {sizeof options, .base = ELSEWHERE, .size = 4096};
    moor_pool *pool = NULL;
    size_t depth = 0;
    moor_status status;
    for (; (status = moor_pool_create(ctx, &options, &pool)) == MOOR_OK && depth < 100; depth++)
        assert_int_equal(info_of(take(pool, 4096)).depth, depth);
    assert_status(status, MOOR_ERR_UNSUPPORTED);
    assert_in_range(depth, 2, 99);
    assert_int_equal(entries(), depth);
}

TEST(a_walk_stops_when_told)
{
    assert_int_equal(entries(), 0);
    char *outer = take(pool_of(MOOR_POLICY_PAGED), 4096);
    take(pool_with((moor_pool_options){.base = outer, .size = 4096}), 1);
    track(ELSEWHERE, 1, 0);
    for (size_t stop = 1; stop <= 4; stop++) {
        visitor v = {.stop_at = stop};
        assert_ok(moor_walk(ctx, count_visit, &v));
        assert_int_equal(v.visits, mr_min(stop, 3));
    }
}

static int remove_visited(void *user, const moor_info *info)
{
    visitor *v = user;
    v->visits++;
    give(v->doomed);
    v->doomed = NULL;
    assert_ok(info->pool != NULL ? moor_free(ctx, info->base, NULL)
                                 : moor_untrack(ctx, info->base));
    return 0;
}

TEST(a_walk_may_free_what_it_visits_and_what_lies_ahead)
{
    moor_pool *pool = pool_of(policy);
    visitor v = {0};
    for (size_t i = 0; i < 100; i++) {
        v.doomed = take(pool, 1000);
        track(ELSEWHERE + i, 1, 0);
    }
    assert_ok(moor_walk(ctx, remove_visited, &v));
    assert_int_equal(v.visits, 199);
    assert_int_equal(entries(), 0);
}

TEST(the_table_has_a_row_for_each_entry)
{
    moor_label label = {.id = -4242, .flags = 0xbeef, .pointer = (void *)0xc0ffee};
    char base[32];
    track(ELSEWHERE, 54321, 1);
    char *block = take(pool_of(MOOR_POLICY_PAGED), 12345);
    assert_ok(moor_annotate(ctx, block, &label, MOOR_LABEL_ALL));
    name(block, "<a>%s");
    name(ELSEWHERE, "<b>\n\033[2J");
    (void)snprintf(base, sizeof base, "0x%" PRIxPTR, (uintptr_t)block);
    const char *text = printed(NULL);
    const char *parts[] = {base, "12345", "-4242", "beef", "c0ffee", "%s", "54321", "<b>??[2J"};
    for (size_t i = 0; i < MR_COUNT(parts); i++)
        assert_contains(text, parts[i]);
    assert_string_equal(names_in(text), "ab");
}

TEST(an_address_is_printed_with_its_holders_and_nearest_neighbours)
{
    const char *names[] = {"<a>", "<b>", "<c>", "<d>", "<e>"};
    for (size_t i = 0; i < MR_COUNT(names); i++) {
        track(ELSEWHERE + i * 8192, 4096, 0);
        name(ELSEWHERE + i * 8192, names[i]);
    }
    char *middle = ELSEWHERE + 2 * 8192;
    assert_string_equal(names_in(printed(middle)), "bcd");
    assert_string_equal(names_in(printed(middle + 4095)), "bcd");
    assert_string_equal(names_in(printed(middle + 4096)), "cd");
    assert_contains(printed(middle + 4096), "in no live block");
    assert_string_equal(names_in(printed(ELSEWHERE - 1)), "a");
    assert_string_equal(names_in(printed(ELSEWHERE + MR_GIB)), "e");

    name(take(pool_with((moor_pool_options){.base = middle, .size = 4096}), 100), "<x>");
    assert_string_equal(names_in(printed(middle + 99)), "bxcd");
    assert_contains(printed(middle + 99), "offset 99 of 100");
    assert_contains(printed(middle + 100), "padding");
}

TEST(a_file_that_cannot_be_written_is_reported)
{
    char little[8];
    FILE *out = fmemopen(little, sizeof little, "w");
    assert_non_null(out);
    assert_status(moor_print(ctx, NULL, out), MOOR_ERR_INVALID);
    (void)fclose(out);
}

TEST(a_reset_empties_one_device_and_leaves_the_others)
{
    moor_pool *pools[2][3];
    char *blocks[2][3];
    moor_usage usage = MOOR_USAGE_INIT;
    size_t count = 0;
    scene_open(&(mr_sim_options){.busy = true}, NULL);
    char *nobodys = take(default_pool(MOOR_HOST, MOOR_NO_DEVICE), 7);
    for (int device = 0; device < 2; device++) {
        track(ELSEWHERE + device, 1, device);
        for (int kind = 0; kind < 3; kind++) {
            pools[device][kind] = default_pool((moor_kind)kind, device);
            blocks[device][kind] = take(pools[device][kind], MR_MIB);
        }
    }
    moor_stream *stream = new_stream(0);
    char *freed = take_on(pools[0][0], 8 * MR_MIB, stream);
    stamp(NULL, blocks[0][0], MR_MIB, 1);
    stamp(stream, freed, 8 * MR_MIB, 2);
    give(freed);

    assert_ok(moor_device_reset(ctx, 0, &count));
    assert_int_equal(count, 4);
    assert_int_equal(physical(0), 0);
    assert_int_equal(entries(), 5);
    assert_int_equal(info_of(nobodys).device, MOOR_NO_DEVICE);
    assert_ok(moor_device_usage(ctx, 0, &usage));
    assert_int_equal(usage.device + usage.host + usage.foreign, 0);
    for (int kind = 0; kind < 3; kind++) {
        assert_int_equal(stats_of(pools[0][kind]).reserved, 0);
        assert_status(look_up(blocks[0][kind], 1), MOOR_ERR_UNKNOWN_POINTER);
        assert_ptr_equal(info_of(blocks[1][kind]).pool, pools[1][kind]);
    }
    for (int kind = 0; kind < 3; kind++)
        stamp(stream, take_on(pools[0][kind], MR_MIB, stream), MR_MIB, 3);
    assert_ok(moor_device_reset(ctx, MOOR_NO_DEVICE, NULL));
    assert_status(look_up(nobodys, 1), MOOR_ERR_UNKNOWN_POINTER);
}

TEST(a_reset_that_is_refused_removes_nothing)
{
    moor_pool *pool = default_pool(MOOR_DEVICE, 0);
    moor_pool *graphs = NULL;
    size_t count = 77;
    char *bases[] = {take(pool, 4096), ELSEWHERE};
    track(ELSEWHERE, 4096, 0);
    for (size_t i = 0; i < MR_COUNT(bases); i++) {
        moor_pool *inner = pool_with((moor_pool_options){.base = bases[i], .size = 4096});
        assert_status(moor_device_reset(ctx, 0, &count), MOOR_ERR_BUSY);
        assert_ok(moor_device_reset(ctx, 1, NULL));
        assert_ok(moor_pool_destroy(inner, 0));
    }
    assert_ok(moor_private_pool_create(pool, &graphs));
    take(graphs, 1);
    assert_status(moor_device_reset(ctx, 0, &count), MOOR_ERR_BUSY);
    assert_int_equal(count, 77);
    assert_ok(moor_private_pool_release(graphs));
    assert_ok(moor_device_reset(ctx, 0, &count));
    assert_int_equal(count, 3);
    assert_int_equal(physical(0), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(the_ends_of_the_address_space_can_be_tracked),
        SCENE(regions_that_share_their_low_address_bits_stay_apart),
        SCENE(a_range_with_no_label_does_not_hide_the_pool_inside_it),
        ON_EACH_POLICY(a_block_of_many_gib_is_found_from_its_far_end),
        SCENE(sequence_numbers_stay_unique_over_millions_of_blocks),
        SCENE(nesting_too_deep_is_refused),
        SCENE(a_walk_stops_when_told),
        ON_EACH_POLICY(a_walk_may_free_what_it_visits_and_what_lies_ahead),
        SCENE(the_table_has_a_row_for_each_entry),
        SCENE(an_address_is_printed_with_its_holders_and_nearest_neighbours),
        SCENE(a_file_that_cannot_be_written_is_reported),
        SCENE(a_reset_empties_one_device_and_leaves_the_others),
        SCENE(a_reset_that_is_refused_removes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
