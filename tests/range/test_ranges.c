/* The range allocator beside a model: a sorted array of every piece, taken or free. */
#include "support/test.h"

#include "base/meta.h"
#include "range/range.h"

#include <string.h>

enum {
    SPANS = 4,
    MOST_PIECES = 4096,
    STEPS = 12000,
    FEW = 200 /* pieces that overfill no sorted bin */
};

typedef struct {
    uintptr_t start;
    size_t size;
    size_t span;
    mr_range *taken; /* NULL if free */
} piece;

typedef struct {
    size_t ordered_from;
    size_t span_size;
    unsigned size_bits; /* requests have up to this many bits of granules */
    size_t crowd;       /* the number of pieces to hover around */
} plan;

static struct {
    plan plan;
    mr_ranges ranges;
    piece pieces[MOST_PIECES];
    size_t count;
    size_t most_large; /* free ranges at once that belong in the ordered list */
    size_t first_fits;
    size_t best_fits;
    size_t refusals;
    uint64_t seed;
} m;

static void insert(size_t index, piece fresh)
{
    assert_true(m.count < MOST_PIECES);
    memmove(&m.pieces[index + 1], &m.pieces[index], (m.count++ - index) * sizeof(piece));
    m.pieces[index] = fresh;
}

static void cut(size_t index, size_t size)
{
    piece *old = &m.pieces[index];
    insert(index + 1, (piece){old->start + size, old->size - size, old->span, NULL});
    old->size = size;
}

static void absorb_next(size_t index)
{
    m.pieces[index].size += m.pieces[index + 1].size;
    memmove(&m.pieces[index + 1], &m.pieces[index + 2], (--m.count - index - 1) * sizeof(piece));
}

static bool next_is(size_t index, bool taken)
{
    return index + 1 < m.count && m.pieces[index + 1].span == m.pieces[index].span &&
           (m.pieces[index + 1].taken != NULL) == taken;
}

static size_t index_of_free(const mr_range *range)
{
    size_t low = 0;
    for (size_t high = m.count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        *(m.pieces[middle].start <= range->start ? &low : &high) = middle;
    }
    assert_null(m.pieces[low].taken);
    assert_int_equal(m.pieces[low].start, range->start);
    assert_int_equal(m.pieces[low].size, range->size);
    return low;
}

static void compare(void)
{
    size_t least = test_below(&m.seed, 2) * m.pieces[test_below(&m.seed, m.count)].size;
    size_t unlisted = 0;
    size_t large = 0;
    assert_true(mr_ranges_valid(&m.ranges));
    for (const piece *p = m.pieces; p < m.pieces + m.count; p++) {
        if (p->taken != NULL)
            assert_true(!mr_range_is_free(p->taken) && p->taken->start == p->start &&
                        p->taken->size == p->size);
        unlisted += p->taken == NULL && p->size >= least;
        large += p->taken == NULL && p->size >= m.plan.ordered_from;
    }
    for (mr_range *r = NULL; (r = mr_ranges_next_free(&m.ranges, r, least)) != NULL; unlisted--)
        assert_true(m.pieces[index_of_free(r)].size >= least);
    assert_int_equal(unlisted, 0);
    m.most_large = mr_max(m.most_large, large);
}

static void take_at(mr_range *range, uintptr_t start, size_t size)
{
    size_t index = index_of_free(range);
    assert_true(start >= range->start && start - range->start + size <= range->size);
    if (start != range->start)
        cut(index++, start - range->start);
    if (m.pieces[index].size != size)
        cut(index, size);
    m.pieces[index].taken = mr_ranges_take_at(&m.ranges, range, start, size);
}

static void give(size_t index)
{
    const mr_range *merged = mr_ranges_give(&m.ranges, m.pieces[index].taken);
    m.pieces[index].taken = NULL;
    if (next_is(index, false))
        absorb_next(index);
    if (index > 0 && m.pieces[index - 1].taken == NULL && next_is(index - 1, false))
        absorb_next(--index);
    assert_int_equal(index_of_free(merged), index);
}

static const piece *first_fit(size_t size, size_t alignment)
{
    for (const piece *p = m.pieces; p < m.pieces + m.count; p++) {
        if (p->taken == NULL && -p->start % alignment + size <= p->size)
            return p;
    }
    return NULL;
}

static size_t smallest_free(size_t least)
{
    size_t best = SIZE_MAX;
    for (const piece *p = m.pieces; p < m.pieces + m.count; p++) {
        if (p->taken == NULL && p->size >= least)
            best = mr_min(best, p->size);
    }
    return best;
}

static const piece *best_fit(size_t size)
{
    const piece *best = NULL;
    const piece *at_frontier = NULL;
    for (const piece *p = m.pieces; p < m.pieces + m.count; p++) {
        if (p->taken != NULL || p->size < size)
            continue;
        if (p->start + p->size == m.ranges.frontier)
            at_frontier = p;
        else if (best == NULL || p->size < best->size)
            best = p;
    }
    return best != NULL ? best : at_frontier;
}

static void find(size_t size)
{
    mr_range *range = mr_ranges_find(&m.ranges, size);
    if (m.plan.ordered_from == MR_BEST_FIT) {
        const piece *best = best_fit(size);
        if (m.plan.crowd <= FEW) {
            assert_int_equal(range != NULL ? range->start : 0, best != NULL ? best->start : 0);
            m.best_fits += best != NULL;
        }
    } else if (size >= m.plan.ordered_from && m.most_large < MR_ORDERED_MAX) {
        const piece *first = first_fit(size, MR_GRANULE);
        assert_int_equal(range != NULL ? range->start : 0, first != NULL ? first->start : 0);
        m.first_fits += first != NULL;
    }
    /* Good fit may pass over the request's own bin, and over nothing else. */
    size_t sure = smallest_free(size + size / 32);
    if (m.plan.ordered_from == MR_GOOD_FIT && sure != SIZE_MAX)
        assert_in_range(range != NULL ? range->size : 0, size, sure + sure / 32);
    if (range != NULL)
        take_at(range, range->start, size);
}

static void search(size_t size, size_t alignment, bool keep)
{
    mr_range *range = mr_ranges_search(&m.ranges, size, alignment);
    assert_int_equal(range != NULL, first_fit(size, alignment) != NULL);
    m.refusals += range == NULL;
    if (range == NULL)
        return;
    assert_true(-range->start % alignment + size <= range->size);
    if (keep)
        take_at(range, mr_align_up(range->start, alignment), size);
}

static size_t granules_below(size_t bytes)
{
    return test_below(&m.seed, bytes / MR_GRANULE) * MR_GRANULE;
}

static void take_inside(const piece *p, size_t size)
{
    uintptr_t start = p->start + granules_below(p->size);
    size_t left = p->start + p->size - start;
    assert_null(mr_ranges_around(&m.ranges, start, left + MR_GRANULE));
    mr_range *range = mr_ranges_around(&m.ranges, start, mr_min(size, left));
    assert_int_equal(range != NULL, p->taken == NULL);
    if (range != NULL)
        take_at(range, start, mr_min(size, left));
}

static void split_or_join(size_t index)
{
    piece *p = &m.pieces[index];
    size_t size = granules_below(p->size);
    if (next_is(index, true) && test_below(&m.seed, 2) == 0) {
        mr_ranges_join(&m.ranges, p->taken);
        absorb_next(index);
    } else if (size != 0) {
        cut(index, size);
        p[1].taken = mr_ranges_split(&m.ranges, p->taken, size);
    }
}

static void step(void)
{
    size_t index = test_below(&m.seed, m.count);
    const piece *p = &m.pieces[index];
    size_t size = MR_GRANULE + granules_below(MR_GRANULE << test_below(&m.seed, m.plan.size_bits));
    size_t alignment = MR_GRANULE << test_below(&m.seed, 23);
    size_t choice = m.count > m.plan.crowd ? 0 : test_below(&m.seed, 8);
    assert_ok(mr_ranges_reserve(&m.ranges));
    if (choice <= 1 && p->taken != NULL)
        give(index);
    else if (choice == 2 && p->taken != NULL)
        split_or_join(index);
    else if (choice == 3 || choice == 4)
        take_inside(p, size);
    else if (choice == 5)
        search(size, alignment, true);
    else if (choice > 5)
        find(size);
    /* The size of a present piece is the hardest to serve: often that piece alone will do. */
    search(m.pieces[test_below(&m.seed, m.count)].size, choice % 2 ? MR_GRANULE : alignment, false);
}

static bool refuse(size_t size)
{
    (void)size;
    return false;
}

static void run(plan chosen, uint64_t seed)
{
    m.plan = chosen;
    m.seed = seed;
    m.count = m.most_large = m.first_fits = m.best_fits = m.refusals = 0;
    mr_ranges_reset(&m.ranges, chosen.ordered_from);
    /* The spans touch, and must not merge for all that. */
    for (size_t span = 0; span < SPANS; span++) {
        uintptr_t start = ((uintptr_t)1 << 63) + 3 * MR_GRANULE + span * chosen.span_size;
        assert_ok(mr_ranges_reserve(&m.ranges));
        insert(span, (piece){start, chosen.span_size, span,
                             mr_ranges_add_span(&m.ranges, start, chosen.span_size)});
        if (chosen.ordered_from == MR_BEST_FIT)
            mr_ranges_set_frontier(&m.ranges, start + chosen.span_size);
        give(span);
    }
    for (int i = 0; i < STEPS; i++) {
        step();
        compare();
    }
    assert_true(m.refusals > 0);

    mr_meta_gate = refuse;
    while (m.count > SPANS) {
        size_t index = test_below(&m.seed, m.count);
        if (m.pieces[index].taken != NULL)
            give(index);
    }
    mr_meta_gate = NULL;
    compare();
    for (piece *p = m.pieces; p < m.pieces + SPANS; p++) {
        assert_ok(mr_ranges_reserve(&m.ranges));
        if (p->taken == NULL)
            take_at(mr_ranges_around(&m.ranges, p->start, chosen.span_size), p->start, p->size);
        mr_ranges_remove_span(&m.ranges, p->taken);
    }
    assert_null(mr_ranges_next_free(&m.ranges, NULL, 0));
    assert_true(mr_ranges_valid(&m.ranges));
}

static void good_fit_matches_the_model(void **state)
{
    (void)state;
    run((plan){MR_GOOD_FIT, 64 * MR_MIB, 14, 600}, 1);
    run((plan){MR_GOOD_FIT, 64 * MR_KIB, 6, 600}, 2);
}

static void first_fit_is_exact_while_the_list_has_room(void **state)
{
    (void)state;
    run((plan){4 * MR_KIB, 64 * MR_MIB, 16, 200}, 3);
    assert_true(m.most_large < MR_ORDERED_MAX);
    assert_true(m.first_fits > 500);
}

static void first_fit_overflows_into_the_bins(void **state)
{
    (void)state;
    run((plan){4 * MR_KIB, 256 * MR_MIB, 12, 1200}, 4);
    assert_true(m.most_large > 2 * MR_ORDERED_MAX);
}

static void ranges_that_overflowed_are_ordered_again_once_there_is_room(void **state)
{
    (void)state;
    mr_range *taken[4 * MR_ORDERED_MAX];
    mr_ranges_reset(&m.ranges, 4 * MR_KIB);
    assert_ok(mr_ranges_reserve(&m.ranges));
    mr_range *rest = mr_ranges_add_span(&m.ranges, MR_GIB, MR_GIB);
    for (size_t i = 0; i < MR_COUNT(taken); i++) {
        assert_ok(mr_ranges_reserve(&m.ranges));
        taken[i] = rest;
        rest = mr_ranges_split(&m.ranges, rest, 4 * MR_KIB);
    }
    /* The higher half fills the lists, and is taken again. */
    for (size_t i = MR_COUNT(taken); i != 0; i -= 2)
        (void)mr_ranges_give(&m.ranges, taken[i - 2]);
    for (size_t i = 0; i < MR_ORDERED_MAX; i++)
        (void)mr_ranges_take(&m.ranges, mr_ranges_find(&m.ranges, 4 * MR_KIB), 4 * MR_KIB);
    assert_int_equal(m.ranges.ordered_room, MR_ORDERED_MAX);
    mr_ranges_reorder(&m.ranges);
    assert_int_equal(m.ranges.ordered_room, 0);
    assert_true(mr_ranges_valid(&m.ranges));
    assert_int_equal(mr_ranges_find(&m.ranges, 4 * MR_KIB)->start, MR_GIB);
}

static void best_fit_is_exact_and_leaves_the_frontier_for_last(void **state)
{
    (void)state;
    run((plan){MR_BEST_FIT, 64 * MR_MIB, 16, FEW}, 7);
    assert_true(m.best_fits > 500);
}

static void best_fit_misses_nothing_in_crowded_bins(void **state)
{
    (void)state;
    run((plan){MR_BEST_FIT, 96 * MR_KIB, 2, 1200}, 8);
}

static void sizes_need_all_64_bits(void **state)
{
    (void)state;
    run((plan){MR_GOOD_FIT, MR_MAX_SIZE, 40, 300}, 5);
    run((plan){8 * MR_GIB, MR_MAX_SIZE, 40, 300}, 6);
}

static void the_validity_check_sees_damage(void **state)
{
    (void)state;
    mr_ranges_reset(&m.ranges, MR_GOOD_FIT);
    assert_ok(mr_ranges_reserve(&m.ranges));
    mr_range *range = mr_ranges_give(&m.ranges, mr_ranges_add_span(&m.ranges, MR_MIB, MR_MIB));
    assert_true(mr_ranges_valid(&m.ranges));
    range->size *= 2;
    assert_false(mr_ranges_valid(&m.ranges));
}

static void reserving_reports_a_lack_of_memory(void **state)
{
    (void)state;
    mr_ranges_reset(&m.ranges, MR_GOOD_FIT);
    mr_meta_gate = refuse;
    assert_status(mr_ranges_reserve(&m.ranges), MOOR_ERR_OUT_OF_MEMORY);
    mr_meta_gate = NULL;
    assert_ok(mr_ranges_reserve(&m.ranges));
}

static int tear_down(void **state)
{
    (void)state;
    mr_meta_gate = NULL;
    mr_ranges_destroy(&m.ranges);
    return 0;
}

int main(void)
{
#define TEST(name) cmocka_unit_test_teardown(name, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(good_fit_matches_the_model),
        TEST(first_fit_is_exact_while_the_list_has_room),
        TEST(first_fit_overflows_into_the_bins),
        TEST(ranges_that_overflowed_are_ordered_again_once_there_is_room),
        TEST(sizes_need_all_64_bits),
        TEST(best_fit_is_exact_and_leaves_the_frontier_for_last),
        TEST(best_fit_misses_nothing_in_crowded_bins),
        TEST(the_validity_check_sees_damage),
        TEST(reserving_reports_a_lack_of_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
