/* A freed block is kept for as long as an importer has it. The importers are real processes on the
 * host backend. Each pool has room for one block, so an allocation tells whether that is kept. */
#include "sharing.h"

#include "context/context.h"

#include <pthread.h>
#include <sys/socket.h>

#define SIZE (2 * PAGE)

static const moor_pool_options sources[] = {
    {.policy = MOOR_POLICY_PAGED, .limit = SIZE},
    {.kind = MOOR_PINNED, .flags = MOOR_POOL_SHAREABLE, .limit = SIZE},
    {.kind = MOOR_HOST, .device = MOOR_NO_DEVICE, .flags = MOOR_POOL_SHAREABLE, .limit = SIZE},
    {.kind = MOOR_HOST, .device = MOOR_NO_DEVICE, .flags = MOOR_POOL_SHAREABLE, .size = SIZE},
};

enum {
    BY_TICKET,
    BY_SOCKET,
    UNIMPORT,
    CLOSE,
    FORK
};

static int line[2];    /* ours, and the importer's */
static int leash[2];   /* idle children end when this pipe is closed */
static int running[2]; /* and this one closes when they all have */
static size_t descriptors_before;

static int set_up(void **state)
{
    (void)state;
    descriptors_before = descriptors();
    scene_open_named("host");
    return 0;
}

static int tear_down(void **state)
{
    scene_tear_down(state);
    assert_int_equal(descriptors(), descriptors_before);
    return 0;
}

static moor_context *another_context(void)
{
    moor_context *context;
    must_do(moor_open(&(moor_options){sizeof(moor_options), .backend = "host"}, &context));
    return context;
}

static bool is_kept(moor_pool *pool)
{
    void *block = NULL;
    moor_status status = moor_alloc(pool, SIZE, NULL, &block);
    assert_true(status == MOOR_OK || status == MOOR_ERR_OUT_OF_MEMORY);
    give_on(block, MOOR_STREAM_IDLE);
    return status != MOOR_OK;
}

/* Returns once the child is past its handlers. */
static pid_t fork_idler(void)
{
    char byte = 0;
    pid_t child = fork();
    if (child == 0) {
        must(close(leash[1]) == 0 && write(running[1], &byte, 1) == 1);
        _exit(read(leash[0], &byte, 1) != 0);
    }
    must(child > 0 && read(running[0], &byte, 1) == 1);
    return child;
}

static void allow_idlers(void)
{
    assert_true(pipe(leash) == 0 && pipe(running) == 0);
}

static void end_idlers(void)
{
    char byte;
    assert_true(close(leash[1]) == 0 && close(running[1]) == 0);
    assert_int_equal(read(running[0], &byte, 1), 0);
    assert_true(close(leash[0]) == 0 && close(running[0]) == 0);
}

static void obey(void)
{
    moor_context *own = another_context();
    moor_ticket ticket;
    void *view = NULL;
    must(close(line[0]) == 0);
    for (char what; read(line[1], &what, 1) == 1; must(write(line[1], &what, 1) == 1)) {
        if (what == BY_TICKET) {
            must(read(line[1], &ticket, sizeof ticket) == sizeof ticket);
            must_do(moor_import(own, &ticket, 0, &view, NULL));
        } else if (what == BY_SOCKET) {
            must_do(moor_import_from(own, line[1], 0, &view, NULL));
        } else if (what == UNIMPORT) {
            must(*(char *)view == 7);
            must_do(moor_unimport(own, view));
        } else if (what == CLOSE) {
            must_do(moor_close(own));
        } else {
            (void)fork_idler();
        }
    }
}

static pid_t start_importer(void)
{
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, line), 0);
    pid_t importer = child_start(obey);
    assert_int_equal(close(line[1]), 0);
    return importer;
}

static void kill_importer(pid_t importer)
{
    assert_int_equal(kill(importer, SIGKILL), 0);
    assert_int_equal(child_finish(importer), SIGKILL);
    assert_int_equal(close(line[0]), 0);
}

/* `block` is for the two ways of importing. */
static void tell(char what, const void *block)
{
    assert_int_equal(write(line[0], &what, 1), 1);
    if (what == BY_TICKET) {
        moor_ticket ticket = ticket_for(block);
        assert_int_equal(write(line[0], &ticket, sizeof ticket), sizeof ticket);
    } else if (what == BY_SOCKET) {
        assert_ok(moor_export_to(ctx, block, line[0]));
    }
    assert_int_equal(read(line[0], &what, 1), 1);
}

static char *marked_block(moor_pool *pool)
{
    char *block = take(pool, SIZE);
    *block = 7;
    return block;
}

TEST(a_block_comes_back_when_its_importer_lets_go_closes_or_dies)
{
    for (size_t i = 0; i < MR_COUNT(sources) * 2 * 2 * 3; i++) {
        size_t ending = i / 16;
        moor_pool *pool = pool_with(sources[i % 4]);
        pid_t importer = start_importer();
        char *block = marked_block(pool);
        tell(i / 4 % 2 == 0 ? BY_TICKET : BY_SOCKET, block);
        give_on(block, i / 8 % 2 == 0 ? NULL : MOOR_STREAM_IDLE);
        assert_ok(moor_pool_trim(pool, 0));
        assert_true(is_kept(pool));
        if (ending < 2) {
            tell(ending == 0 ? UNIMPORT : CLOSE, NULL);
            assert_false(is_kept(pool));
        }
        kill_importer(importer);
        assert_false(is_kept(pool));
        assert_ok(moor_pool_destroy(pool, 0));
    }
}

TEST(a_block_waits_for_its_last_import)
{
    moor_pool *pool = pool_with(sources[0]);
    pid_t importer = start_importer();
    char *block = marked_block(pool);
    moor_ticket ticket = ticket_for(block);
    char *view = imported(ctx, &ticket, SIZE);
    tell(BY_TICKET, block);
    tell(BY_SOCKET, block);
    give(block);
    assert_ok(moor_unimport(ctx, view));
    tell(UNIMPORT, NULL);
    assert_true(is_kept(pool));
    tell(UNIMPORT, NULL);
    assert_ok(moor_pool_trim(pool, 0));
    assert_int_equal(stats_of(pool).reserved, 0);
    kill_importer(importer);
}

TEST(a_message_counts_until_it_is_read_or_its_socket_closes)
{
    size_t threads = entries_of("/proc/self/task");
    for (size_t i = 0; i < MR_COUNT(sources) * 2; i++) {
        moor_pool *pool = pool_with(sources[i / 2]);
        char *block = marked_block(pool);
        void *view = NULL;
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, line), 0);
        assert_ok(moor_export_to(ctx, block, line[0]));
        give_on(block, MOOR_STREAM_IDLE);
        assert_int_equal(close(line[0]), 0);
        assert_true(is_kept(pool));
        if (i % 2 == 0) {
            assert_ok(moor_import_from(ctx, line[1], 0, &view, NULL));
            assert_int_equal(*(char *)view, 7);
        }
        assert_int_equal(close(line[1]), 0);
        assert_int_equal(is_kept(pool), view != NULL);
        assert_ok(moor_unimport(ctx, view));
        assert_false(is_kept(pool));
    }
    assert_int_equal(entries_of("/proc/self/task"), threads);
}

TEST(an_importers_child_counts_only_if_it_can_use_the_memory)
{
    for (size_t i = 0; i < MR_COUNT(sources); i++) {
        moor_pool *pool = pool_with(sources[i]);
        char *block = marked_block(pool);
        moor_ticket ticket = ticket_for(block);
        char *view = imported(ctx, &ticket, SIZE);
        give(block);
        allow_idlers();
        pid_t child = fork_idler();
        assert_true(is_kept(pool));
        assert_ok(moor_unimport(ctx, view));
        assert_int_equal(is_kept(pool), sources[i].kind != MOOR_DEVICE);
        end_idlers();
        assert_int_equal(child_finish(child), 0);
        assert_false(is_kept(pool));
    }
}

TEST(an_importer_that_dies_leaves_nothing_to_its_child)
{
    moor_pool *pool = pool_with(sources[0]);
    allow_idlers();
    pid_t importer = start_importer();
    char *block = marked_block(pool);
    tell(BY_SOCKET, block);
    tell(FORK, NULL);
    give(block);
    assert_true(is_kept(pool));
    kill_importer(importer);
    assert_false(is_kept(pool));
    end_idlers();
}

static void *send_block(void *block)
{
    must_do(moor_export_to(ctx, block, line[0]));
    return NULL;
}

TEST(a_fork_in_the_middle_of_an_export_keeps_nothing)
{
    pthread_t sender;
    void *view = NULL;
    size_t queued = 0;
    char byte = 0;
    moor_pool *pool = pool_with(sources[0]);
    char *block = marked_block(pool);
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, line), 0);
    while (send(line[0], &byte, 1, MSG_DONTWAIT) == 1)
        queued++;
    allow_idlers();
    assert_int_equal(pthread_create(&sender, NULL, send_block, block), 0);
    /* From then on, the sender has the lock's descriptor open and waits for room. */
    const mr_import_locks *locks = &ctx->allocator.tracker.import_locks;
    for (unsigned tries = 0;
         !MR_LOAD(locks->open) || !mr_import_lock_held(locks, info_of(block).sequence);)
        mr_backoff(&tries);
    pid_t child = fork_idler();
    for (; queued != 0; queued--)
        assert_int_equal(read(line[1], &byte, 1), 1);
    assert_ok(moor_import_from(ctx, line[1], 0, &view, NULL));
    assert_int_equal(pthread_join(sender, NULL), 0);
    give(block);
    assert_true(is_kept(pool));
    assert_ok(moor_unimport(ctx, view));
    assert_false(is_kept(pool));
    end_idlers();
    assert_true(child_finish(child) == 0 && close(line[0]) == 0 && close(line[1]) == 0);
}

TEST(thousands_of_imports_keep_no_descriptor_and_come_back_without_a_shortage)
{
    static char *views[3000];
    moor_pool *pool = default_pool(MOOR_DEVICE, 0);
    moor_context *other = another_context();
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, line), 0);
    size_t before = descriptors();
    for (size_t i = 0; i < MR_COUNT(views); i++) {
        size_t *block = (size_t *)take(pool, 4096);
        *block = i;
        assert_ok(moor_export_to(ctx, block, line[0]));
        give(block);
        assert_ok(moor_import_from(other, line[1], 0, (void **)&views[i], NULL));
    }
    assert_int_equal(descriptors(), before + 1);
    for (int miss = 0; miss < 64; miss++)
        take(pool, 32 * PAGE);
    for (size_t i = MR_COUNT(views); i-- != 0;) {
        assert_int_equal(*(size_t *)views[i], i);
        assert_ok(moor_unimport(other, views[i]));
    }
    assert_int_equal(stats_of(pool).pending, MR_COUNT(views) * 4096);
    for (int miss = 0; miss < 12; miss++)
        take(pool, 32 * PAGE);
    assert_int_equal(stats_of(pool).pending, 0);
    assert_true(moor_close(other) == MOOR_OK && close(line[0]) == 0 && close(line[1]) == 0);
}

TEST(an_import_keeps_its_contents_when_the_exporter_closes)
{
    moor_context *exporter = another_context();
    moor_pool *pool;
    moor_ticket ticket;
    char *block;
    char *view;
    assert_ok(moor_pool_default(exporter, MOOR_DEVICE, 0, &pool));
    assert_ok(moor_alloc(pool, SIZE, NULL, (void **)&block));
    block[SIZE - 1] = 7;
    assert_ok(moor_export(exporter, block, &ticket));
    assert_ok(moor_import(ctx, &ticket, 0, (void **)&view, NULL));
    assert_ok(moor_close(exporter));
    assert_int_equal(view[SIZE - 1], 7);
}

TEST(checking_leaves_an_imported_blocks_contents)
{
    assert_int_equal(setenv("MOORAGE_CHECK", "1", 1), 0);
    scene_open_named("host");
    assert_int_equal(unsetenv("MOORAGE_CHECK"), 0);
    char *block = marked_block(default_pool(MOOR_DEVICE, 0));
    moor_ticket ticket = ticket_for(block);
    char *view = imported(ctx, &ticket, SIZE);
    give(block);
    assert_int_equal(*view, 7);
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_block_comes_back_when_its_importer_lets_go_closes_or_dies),
        CASE(a_block_waits_for_its_last_import),
        CASE(a_message_counts_until_it_is_read_or_its_socket_closes),
        CASE(an_importers_child_counts_only_if_it_can_use_the_memory),
        CASE(an_importer_that_dies_leaves_nothing_to_its_child),
        CASE(a_fork_in_the_middle_of_an_export_keeps_nothing),
        CASE(thousands_of_imports_keep_no_descriptor_and_come_back_without_a_shortage),
        CASE(an_import_keeps_its_contents_when_the_exporter_closes),
        CASE(checking_leaves_an_imported_blocks_contents),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
