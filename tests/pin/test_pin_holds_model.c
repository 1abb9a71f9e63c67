/* Random overlapping holds from two contexts, against a plain list and the driver's own view. */
#include "pin/pins.h"

#define FIELD (48 * SMALL_PAGE)
#define MOST_HOLDS 12
#define STEPS 600

typedef struct entry {
    moor_context *context;
    char *base;
    size_t size;
    uint64_t devices;
} entry;

static entry holds[MOST_HOLDS]; /* oldest first */
static size_t hold_count;
static moor_context *contexts[2];
static size_t unit;
static bool aliases_jump;
static uint64_t seed;

/* Another library's. */
#define THEIRS (own + 20 * SMALL_PAGE)
#define THEIR_SIZE (2 * SMALL_PAGE)

static size_t any_offset(size_t bound)
{
    size_t offset = test_below(&seed, bound);
    return test_below(&seed, 2) == 0 ? offset : mr_align_down(offset, SMALL_PAGE / 2);
}

static void add_hold(void)
{
    entry next = {contexts[test_below(&seed, 2)], own + any_offset(FIELD), 0,
                  1 + test_below(&seed, 3)};
    next.size = mr_max(1, any_offset(mr_min(own + FIELD - next.base, any_size(&seed, 17))));
    if (hold_count > 0 && test_below(&seed, 5) == 0) {
        const entry *old = &holds[test_below(&seed, hold_count)];
        next.base = old->base;
        next.size = test_below(&seed, 2) == 0 ? old->size : next.size % (FIELD / 4) + 1;
    }
    size_t piece = test_below(&seed, 4) == 0 ? 4 * SMALL_PAGE : 0;
    assert_ok(moor_host_register(next.context, next.base, next.size,
                                 (int)mr_lowest_bit(next.devices),
                                 REGISTERING(.more_devices = next.devices, .piece_size = piece)));
    holds[hold_count++] = next;
}

static void forget(size_t index)
{
    memmove(&holds[index], &holds[index + 1], (--hold_count - index) * sizeof *holds);
}

static void drop_hold(void)
{
    entry chosen = holds[test_below(&seed, hold_count)];
    size_t size = test_below(&seed, 3) == 0 ? 0 : chosen.size;
    size_t latest = hold_count - 1;
    while (holds[latest].context != chosen.context || holds[latest].base != chosen.base ||
           (size != 0 && holds[latest].size != size))
        latest--;
    assert_ok(moor_host_unregister(chosen.context, chosen.base, size));
    forget(latest);
}

static void drop_all_of(moor_context *context)
{
    size_t count = SIZE_MAX;
    size_t before = hold_count;
    assert_ok(moor_host_unregister_all(context, &count));
    for (size_t i = hold_count; i-- > 0;) {
        if (holds[i].context == context)
            forget(i);
    }
    assert_int_equal(count, before - hold_count);
}

/* Queues a read that no piece may be unregistered under. */
static void use_hold(void)
{
    const entry *chosen = &holds[test_below(&seed, hold_count)];
    assert_ok(mr_sim_check(rig.sim, (int)mr_highest_bit(chosen->devices), MR_NATIVE_PER_THREAD,
                           (uintptr_t)chosen->base, chosen->size, 0));
}

/* ---- Checks ---- */

static mr_pointer_props props_at(const char *pointer)
{
    mr_pointer_props props = {0};
    mr_backend *model = mr_sim_backend(rig.sim);
    assert_ok(model->ops->pointer_props(model, (uintptr_t)pointer, &props));
    return props;
}

/* Every held byte is pinned, the listed pieces are the driver's, and there are no others. */
static void check_pieces(void)
{
    uintptr_t needed[MOST_HOLDS * 64];
    size_t needed_count = 0;
    for (size_t h = 0; h < hold_count; h++) {
        moor_piece pieces[64];
        size_t count = 0;
        char *at = holds[h].base;
        char *end = at + holds[h].size;
        assert_ok(moor_host_pieces(holds[h].context, at, holds[h].size, pieces, 64, &count));
        assert_in_range(count, 1, 64);
        for (size_t p = 0; p < count; at += pieces[p++].size) {
            mr_pointer_props props = props_at(at);
            assert_int_equal(props.type, MR_MEMORY_PINNED);
            assert_ptr_equal(pieces[p].base, at);
            assert_int_equal(at + pieces[p].size, mr_min(props.base + props.size, (uintptr_t)end));
            bool known = props.base == (uintptr_t)THEIRS;
            for (size_t i = 0; i < needed_count; i++)
                known |= needed[i] == props.base;
            if (!known)
                needed[needed_count++] = props.base;
        }
        assert_ptr_equal(at, end);
    }
    assert_int_equal(mr_sim_count(rig.sim).registrations, needed_count);
}

/* How far the context's holds for any of `devices` reach from `pointer`, each taken alone. */
static size_t reach(const moor_context *context, const char *pointer, uint64_t devices)
{
    size_t furthest = 0;
    for (const entry *h = holds; h < holds + hold_count; h++) {
        if (h->context == context && (h->devices & devices) != 0 && h->base <= pointer &&
            pointer < h->base + h->size)
            furthest = mr_max(furthest, h->base + h->size - pointer);
    }
    return furthest;
}

static void check_pointer(void)
{
    moor_context *context = contexts[test_below(&seed, 2)];
    const char *pointer = own + any_offset(FIELD);
    size_t length = any_size(&seed, 15);
    int device = (int)test_below(&seed, 2);
    size_t any = reach(context, pointer, 3);
    size_t ours = reach(context, pointer, 1U << device);

    moor_info info = MOOR_INFO_INIT;
    assert_status(moor_lookup(context, pointer, 1, &info),
                  any != 0 ? MOOR_OK : MOOR_ERR_UNKNOWN_POINTER);
    assert_int_equal(info.size - info.offset, any);

    /* A piece that is shared with a hold for another device may serve this one too. */
    void *alias = NULL;
    bool linear = !aliases_jump || pins_in(pointer, length).count == 1;
    moor_status status = moor_host_device_pointer(context, pointer, length, device, &alias);
    if (any == 0)
        assert_int_equal(status, MOOR_ERR_UNKNOWN_POINTER);
    else if (ours != 0 && (length > any || !linear))
        assert_int_equal(status, MOOR_ERR_OUT_OF_RANGE);
    else if (length <= ours)
        assert_int_equal(status, MOOR_OK);
    if (status == MOOR_OK) {
        assert_true(length <= any && linear);
        assert_int_equal((uintptr_t)alias, true_alias(pointer, device));
    }
}

static void step(void)
{
    size_t dice = test_below(&seed, 100);
    if (dice == 0)
        drop_all_of(contexts[test_below(&seed, 2)]);
    else if (hold_count == 0 || (dice < 50 && hold_count < MOST_HOLDS))
        add_hold();
    else if (dice < 88)
        drop_hold();
    else
        use_hold();
    check_pieces();
    for (int i = 0; i < 8; i++)
        check_pointer();
}

static void run_seeds(void)
{
    for (uint64_t round = 0; round < 4; round++) {
        seed = round + unit;
        aliases_jump = round % 2 == 1;
        model_with(.seed = seed, .busy = true, .pin_unit = unit, .distinct_aliases = aliases_jump);
        /* The stand-in is CUDA whatever the model's unit. */
        rig.backend->pin_unit = unit;
        contexts[0] = ctx;
        assert_ok(mr_open_on(rig.backend, NULL, &contexts[1]));
        pin_as_another_library(THEIRS, THEIR_SIZE);
        hold_count = 0;
        for (int i = 0; i < STEPS; i++)
            step();
        assert_ok(moor_close(contexts[1]));
        assert_pinned(THEIRS, THEIR_SIZE);
    }
}

TEST(holds_follow_the_model_with_exact_registrations)
{
    unit = 1;
    run_seeds();
}

TEST(holds_follow_the_model_with_whole_pages)
{
    unit = SMALL_PAGE;
    run_seeds();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PINS(holds_follow_the_model_with_exact_registrations),
        PINS(holds_follow_the_model_with_whole_pages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
