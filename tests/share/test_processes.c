/* Real bytes between two processes, on the host backend. The exporter is a child. */
#include "sharing.h"

#include "context/context.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

typedef enum {
    CHECK_REWRITTEN,
    RATION,
    FREE,
    CLOSE
} order;

static int line[2]; /* ours, and the exporter's */
static pid_t exporter;
static moor_ticket ticket;
static size_t descriptors_before;

/* Whether the block had the pattern of `seed`; or else writes that. */
static bool pattern(char *block, uint64_t seed, bool write)
{
    static uint64_t words[8192];
    for (size_t i = 0; i < MR_COUNT(words); i++)
        words[i] = test_random(&seed);
    for (size_t at = 0; at < LARGE; at += sizeof words) {
        size_t size = mr_min(sizeof words, LARGE - at);
        words[0] = test_random(&seed); /* so that no two parts are alike */
        if (write)
            memcpy(block + at, words, size);
        else if (memcmp(block + at, words, size) != 0)
            return false;
    }
    return true;
}

#define write_pattern(block, seed) ((void)pattern(block, seed, true))
#define has_pattern(block, seed) pattern(block, seed, false)

/* Lets the process open only so many more descriptors. Gives the former limit. */
static struct rlimit ration(int more)
{
    struct rlimit former;
    must(getrlimit(RLIMIT_NOFILE, &former) == 0);
    int fd = 0;
    for (; more > 0; fd++)
        more -= fcntl(fd, F_GETFD) < 0;
    must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)fd, former.rlim_max}) == 0);
    return former;
}

static void export_and_obey(void)
{
    moor_pool_options options = {sizeof options, .limit = SMALL_PAGES_LIMIT};
    moor_pool *pool;
    void *block;
    size_t before = descriptors();
    /* Now no process without privileges may trace this one. */
    must(close(line[0]) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0);
    must_do(moor_open(&(moor_options){sizeof(moor_options), .backend = "host"}, &ctx));
    must_do(moor_pool_create(ctx, &options, &pool));
    must_do(moor_alloc(pool, PAGE + PAGE / 2 + 256, NULL, &block));
    must_do(moor_alloc(pool, LARGE, NULL, &block));
    must((uintptr_t)block % PAGE != 0);
    write_pattern(block, 1);
    must_do(moor_export(ctx, block, &ticket));
    must(write(line[1], &ticket, sizeof ticket) == sizeof ticket);
    for (char what; read(line[1], &what, 1) == 1; must(write(line[1], &what, 1) == 1)) {
        if (what == CHECK_REWRITTEN)
            must(has_pattern(block, 2));
        else if (what == RATION)
            ration(3);
        else if (what == FREE)
            must_do(moor_free(ctx, block, NULL));
        else
            must(moor_close(ctx) == MOOR_OK && descriptors() == before - 1);
    }
}

static void tell(order what)
{
    char byte = (char)what;
    assert_int_equal(write(line[0], &byte, 1), 1);
    assert_int_equal(read(line[0], &byte, 1), 1);
}

static int set_up(void **state)
{
    (void)state;
    descriptors_before = descriptors();
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, line), 0);
    exporter = child_start(export_and_obey);
    assert_int_equal(close(line[1]), 0);
    assert_int_equal(read(line[0], &ticket, sizeof ticket), sizeof ticket);
    scene_open_named("host");
    return 0;
}

static int tear_down(void **state)
{
    scene_tear_down(state);
    assert_int_equal(close(line[0]), 0);
    if (exporter != 0)
        assert_int_equal(child_finish(exporter), 0);
    assert_int_equal(descriptors(), descriptors_before);
    return 0;
}

TEST(every_byte_goes_both_ways)
{
    size_t before = descriptors();
    char *view = imported(ctx, &ticket, LARGE);
    assert_int_equal(descriptors(), before);
    assert_true(has_pattern(view, 1));
    write_pattern(view, 2);
    assert_ok(moor_unimport(ctx, view));
    tell(CHECK_REWRITTEN);
    tell(CLOSE);
}

TEST(an_exporter_with_few_descriptors_sends_many_pages)
{
    tell(RATION);
    assert_true(has_pattern(imported(ctx, &ticket, LARGE), 1));
    tell(CLOSE);
}

TEST(an_importer_with_few_descriptors_gets_many_pages)
{
    void *view = NULL;
    for (int more = 0; more < 6; more++) {
        struct rlimit former = ration(more);
        moor_status status = moor_import(ctx, &ticket, 0, &view, NULL);
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &former), 0);
        assert_status(status, more < 2 ? MOOR_ERR_OUT_OF_MEMORY : MOOR_OK);
        assert_true(view == NULL || has_pattern(view, 1));
        assert_ok(moor_unimport(ctx, view));
    }
}

TEST(a_freed_block_and_a_closed_context_are_told_apart)
{
    imported(ctx, &ticket, LARGE);
    tell(FREE);
    assert_refused(ctx, &ticket, MOOR_ERR_UNKNOWN_POINTER, "has been freed");
    tell(CLOSE);
    assert_refused(ctx, &ticket, MOOR_ERR_UNKNOWN_POINTER, "closed its context");
}

TEST(a_mapping_outlives_a_killed_exporter)
{
    char *view = imported(ctx, &ticket, LARGE);
    assert_int_equal(kill(exporter, SIGKILL), 0);
    assert_int_equal(child_finish(exporter), SIGKILL);
    exporter = 0;
    assert_refused(ctx, &ticket, MOOR_ERR_UNKNOWN_POINTER, "is gone");
    assert_true(has_pattern(view, 1));
}

TEST(a_stopped_exporter_is_given_up_on)
{
    void *view;
    unsigned timeout = ctx->imports.timeout_ms;
    assert_int_equal(kill(exporter, SIGSTOP), 0);
    assert_int_equal(waitpid(exporter, NULL, WUNTRACED), exporter);
    ctx->imports.timeout_ms = 20;
    moor_status status = moor_import(ctx, &ticket, 0, &view, NULL);
    ctx->imports.timeout_ms = timeout;
    assert_int_equal(kill(exporter, SIGCONT), 0);
    assert_status(status, MOOR_ERR_BUSY);
    imported(ctx, &ticket, LARGE);
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(every_byte_goes_both_ways),
        CASE(an_exporter_with_few_descriptors_sends_many_pages),
        CASE(an_importer_with_few_descriptors_gets_many_pages),
        CASE(a_freed_block_and_a_closed_context_are_told_apart),
        CASE(a_mapping_outlives_a_killed_exporter),
        CASE(a_stopped_exporter_is_given_up_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
