/* Blocks sent over a caller's socket, with real bytes on the host backend. */
#include "sharing.h"

#include "context/context.h"
#include "share/wire.h"

#include <moorage/host.h>

#include <fcntl.h>
#include <sys/prctl.h>

#define NOBODY 65534

static int ends[2]; /* the importer's, and the exporter's */
static size_t descriptors_before;
static moor_pool_options sent_from;

static const moor_pool_options sources[] = {
    {.policy = MOOR_POLICY_PAGED, .limit = SMALL_PAGES_LIMIT},
    {.kind = MOOR_PINNED, .flags = MOOR_POOL_SHAREABLE},
    {.kind = MOOR_HOST, .device = MOOR_NO_DEVICE, .flags = MOOR_POOL_SHAREABLE},
    {.kind = MOOR_HOST, .device = MOOR_NO_DEVICE, .flags = MOOR_POOL_SHAREABLE, .size = 2 * LARGE},
};

static void connect_anew(int type)
{
    (void)close(ends[0]);
    (void)close(ends[1]);
    assert_int_equal(socketpair(AF_UNIX, type, 0, ends), 0);
}

static int set_up(void **state)
{
    (void)state;
    descriptors_before = descriptors();
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    scene_open_named("host");
    return 0;
}

static int tear_down(void **state)
{
    (void)scene_tear_down(state);
    (void)close(ends[0]);
    (void)close(ends[1]);
    assert_int_equal(descriptors(), descriptors_before);
    return 0;
}

/* Whether each word of a LARGE block was its place plus `number`; or else makes it so. */
static bool numbered(void *block, uint64_t number, bool write)
{
    uint64_t *words = block;
    for (size_t i = 0; i < LARGE / sizeof *words; i++) {
        if (write)
            words[i] = i + number;
        else if (words[i] != i + number)
            return false;
    }
    return true;
}

static void *export_one(void)
{
    moor_pool *pool;
    void *block;
    sent_from.struct_size = sizeof sent_from;
    /* Now no process without privileges may trace this one. */
    must(close(ends[0]) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0);
    must_do(moor_open(&(moor_options){sizeof(moor_options), .backend = "host"}, &ctx));
    must_do(moor_pool_create(ctx, &sent_from, &pool));
    must_do(moor_alloc(pool, PAGE / 2 + 256, NULL, &block));
    must_do(moor_alloc(pool, LARGE, NULL, &block));
    (void)numbered(block, 1, true);
    must(write(ends[1], "<", 1) == 1);
    must_do(moor_export_to(ctx, (char *)block + 5, ends[1]));
    must(write(ends[1], ">", 1) == 1);
    return block;
}

static void export_and_check(void)
{
    char byte;
    void *block = export_one();
    must(read(ends[1], &byte, 1) == 1 && numbered(block, 2, false));
}

static void export_and_die(void)
{
    (void)export_one();
    (void)raise(SIGKILL);
}

static char *receive(int device)
{
    char before = 0;
    char after = 0;
    void *view = NULL;
    size_t size = 0;
    size_t open = descriptors();
    assert_int_equal(read(ends[0], &before, 1), 1);
    assert_ok(moor_import_from(ctx, ends[0], device, &view, &size));
    assert_int_equal(read(ends[0], &after, 1), 1);
    assert_true(before == '<' && after == '>' && size == LARGE && descriptors() == open);
    assert_true(numbered(view, 1, false));
    return view;
}

/* Scenario 27. */
TEST(every_byte_goes_both_ways_between_the_callers_own_messages)
{
    for (size_t i = 0; i < MR_COUNT(sources); i++) {
        connect_anew(i % 2 == 0 ? SOCK_STREAM : SOCK_SEQPACKET);
        sent_from = sources[i];
        pid_t exporter = child_start(export_and_check);
        char *view = receive(sent_from.device);
        assert_int_equal(info_of(view).kind, sent_from.kind);
        assert_true(info_of(view).traits & MOOR_TRAIT_IMPORTED);
        (void)numbered(view, 2, true);
        assert_ok(moor_unimport(ctx, view));
        assert_int_equal(write(ends[0], "", 1), 1);
        assert_int_equal(child_finish(exporter), 0);
    }
}

TEST(a_block_whose_exporter_is_dead_can_be_received_and_stays)
{
    for (size_t i = 0; i < 2; i++) {
        sent_from = sources[i];
        assert_int_equal(child_finish(child_start(export_and_die)), SIGKILL);
        (void)numbered(receive(0), 2, true);
    }
}

/* ---- Messages that are damaged on their way ---- */

typedef struct caught {
    mr_wire_frame frame;
    mr_parcel parcel;
} caught;

/* The two frames of a large block. */
static void catch_frames(caught frames[2])
{
    unsigned lost = 0;
    assert_ok(moor_export_to(ctx, take(pool_with(sources[0]), LARGE), ends[1]));
    for (size_t i = 0; i < 2; i++) {
        frames[i].parcel.fd_count = 0;
        assert_int_equal(mr_wire_read(ends[0], &frames[i].frame, sizeof(mr_wire_frame),
                                      &frames[i].parcel, 0, &lost),
                         sizeof(mr_wire_frame));
    }
    assert_true(frames[0].frame.last == 0 && frames[1].frame.last == 1);
}

static void pass_on(const caught *one, size_t length)
{
    if (length != 0)
        assert_int_equal(mr_wire_write(ends[1], &one->frame, length, &one->parcel, 0), length);
}

/* What comes of the bytes that were passed on, once the sender has hung up. */
static moor_status outcome(void)
{
    void *view = NULL;
    assert_int_equal(shutdown(ends[1], SHUT_WR), 0);
    size_t open = descriptors();
    moor_status status = moor_import_from(ctx, ends[0], 0, &view, NULL);
    assert_true((status == MOOR_OK) == (view != NULL) && descriptors() == open);
    assert_ok(moor_unimport(ctx, view));
    connect_anew(SOCK_STREAM);
    return status;
}

TEST(a_message_cut_off_or_changed_anywhere_is_an_error_and_leaks_nothing)
{
    caught frames[2];
    size_t whole = sizeof(mr_wire_frame);
    catch_frames(frames);
    for (size_t length = 0; length <= 2 * whole; length += length < whole ? 1 : 17) {
        pass_on(&frames[0], mr_min(length, whole));
        pass_on(&frames[1], length - mr_min(length, whole));
        assert_status(outcome(), length == 2 * whole ? MOOR_OK : MOOR_ERR_DISCONNECTED);
    }
    for (size_t at = 0; at < 2 * whole; at += at < whole ? 1 : 17) {
        caught changed[] = {frames[0], frames[1]};
        ((unsigned char *)&changed[at / whole].frame)[at % whole] ^= 1U << at % 8;
        pass_on(&changed[0], whole);
        pass_on(&changed[1], whole);
        assert_int_not_equal(outcome(), MOOR_OK);
    }
    mr_parcel_empty(&frames[0].parcel);
    mr_parcel_empty(&frames[1].parcel);
}

TEST(missing_or_other_descriptors_and_frames_out_of_order_are_errors)
{
    caught frames[2];
    int stranger = open("/dev/zero", O_RDWR | O_CLOEXEC);
    catch_frames(frames);
    for (int way = 0; way < 4; way++) {
        caught first = frames[way == 3];
        if (way < 2)
            first.parcel.fd_count = way == 0 ? 0 : first.parcel.fd_count - 1;
        if (way == 2)
            first.parcel.fds[3] = stranger;
        pass_on(&first, sizeof first.frame);
        pass_on(&frames[way != 3], sizeof first.frame);
        assert_status(outcome(), MOOR_ERR_INVALID);
    }
    assert_int_equal(close(stranger), 0);
    mr_parcel_empty(&frames[0].parcel);
    mr_parcel_empty(&frames[1].parcel);
}

/* ---- Sockets ---- */

TEST(an_unfit_silent_or_closed_socket_says_so)
{
    void *view;
    char *block = take(default_pool(MOOR_DEVICE, 0), 100);
    assert_status(moor_export_to(ctx, block, -1), MOOR_ERR_INVALID);
    connect_anew(SOCK_DGRAM);
    assert_status(moor_import_from(ctx, ends[0], 0, &view, NULL), MOOR_ERR_INVALID);
    connect_anew(SOCK_STREAM | SOCK_NONBLOCK);
    assert_status(moor_import_from(ctx, ends[0], 0, &view, NULL), MOOR_ERR_BUSY);
    ctx->imports.timeout_ms = 5;
    assert_int_equal(write(ends[1], "MO", 2), 2);
    assert_status(moor_import_from(ctx, ends[0], 0, &view, NULL), MOOR_ERR_DISCONNECTED);
    assert_int_equal(shutdown(ends[0], SHUT_RDWR), 0);
    assert_status(moor_export_to(ctx, block, ends[1]), MOOR_ERR_DISCONNECTED);
}

/* Both ends of a pair are those of the user who made it. */
static void be_another_user(void)
{
    moor_pool *pool;
    void *block;
    must(setuid(NOBODY) == 0);
    must_do(moor_open(&(moor_options){sizeof(moor_options), .backend = "host"}, &ctx));
    must_do(moor_pool_default(ctx, MOOR_DEVICE, 0, &pool));
    must_do(moor_alloc(pool, 100, NULL, &block));
    must_give(moor_export_to(ctx, block, ends[0]), MOOR_ERR_INVALID);
    must_give(moor_import_from(ctx, ends[0], 0, &block, NULL), MOOR_ERR_INVALID);
    must(strstr(moor_error_message(), "another user") != NULL);
}

TEST(another_user_can_neither_import_nor_export)
{
    skip_unless(geteuid() == 0);
    assert_ok(moor_export_to(ctx, take(default_pool(MOOR_DEVICE, 0), 100), ends[1]));
    assert_int_equal(child_finish(child_start(be_another_user)), 0);
}

/* ---- What else an importer sees ---- */

static bool page_has(const char *inside, size_t page, char byte)
{
    return memchr((void *)mr_align_down((uintptr_t)inside, page), byte, page) != NULL;
}

TEST(a_block_with_its_own_pages_shows_nothing_of_others)
{
    for (size_t i = 0; i < 3; i++) {
        size_t page = i == 0 ? PAGE : (size_t)getpagesize();
        moor_pool *pool = pool_with(sources[i]);
        char *former = take(pool, 8 * PAGE);
        memset(former, 'x', 8 * PAGE);
        give(former);
        char *blocks[] = {
            take(pool, 100),
            take_with(pool, 100, NULL, (moor_alloc_options){.flags = MOOR_ALLOC_OWN_PAGES})};
        for (int neighbour = 0; neighbour < 50; neighbour++)
            memset(take(pool, 100), 'x', 100);
        for (int alone = 0; alone < 2; alone++) {
            void *view = NULL;
            memset(blocks[alone], 0, 100);
            assert_ok(moor_export_to(ctx, blocks[alone], ends[1]));
            assert_ok(moor_import_from(ctx, ends[0], 0, &view, NULL));
            assert_int_equal(page_has(view, page, 'x'), !alone);
            assert_ok(moor_unimport(ctx, view));
        }
    }
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(every_byte_goes_both_ways_between_the_callers_own_messages),
        CASE(a_block_whose_exporter_is_dead_can_be_received_and_stays),
        CASE(a_message_cut_off_or_changed_anywhere_is_an_error_and_leaks_nothing),
        CASE(missing_or_other_descriptors_and_frames_out_of_order_are_errors),
        CASE(an_unfit_silent_or_closed_socket_says_so),
        CASE(another_user_can_neither_import_nor_export),
        CASE(a_block_with_its_own_pages_shows_nothing_of_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
