/* Pools on a file that several processes share. */
#include "pin/pins.h"

#include <fcntl.h>
#include <sys/stat.h>

#define SIZE (8 * MIB)
#define ON_FILE(descriptor) HOST(.flags = MOOR_HOST_SHARED_FILE, .fd = (descriptor))

static int file;
static size_t offset; /* of the block that the first process allocated */

static size_t length_of(int descriptor)
{
    struct stat props;
    assert_int_equal(fstat(descriptor, &props), 0);
    return (size_t)props.st_size;
}

static void second_rank(void)
{
    /* A context does not cross a fork. */
    ctx = NULL;
    rig = (test_rig){0};
    scene_open(NULL, NULL);
    moor_pool *pool = pinned_pool(1, SIZE, ON_FILE(file));
    char *block = base_of(pool) + offset;
    assert_in_one_piece(block, MIB);
    assert_string_equal(block, "from the first");
    memcpy(block + 100, "from the second", 16);
    destroy(pool);
}

TEST(two_processes_share_one_pools_bytes)
{
    file = memfd_create("pool", 0);
    moor_pool *pool = pinned_pool(0, SIZE, ON_FILE(file));
    take(pool, 1000);
    char *block = take(pool, MIB);
    offset = block - base_of(pool);
    memcpy(block, "from the first", 15);
    machine_join(machine_fork(second_rank));
    assert_string_equal(block + 100, "from the second");
    assert_int_equal(close(file), 0);
}

TEST(the_file_keeps_its_contents_and_only_grows)
{
    char text[5] = "";
    file = memfd_create("pool", 0);
    assert_int_equal(pwrite(file, "kept", 5, 4096), 5);
    int copy = dup(file);
    moor_pool *large = pinned_pool(0, SIZE, ON_FILE(copy));
    assert_int_equal(close(copy), 0);
    moor_host_options background = ON_FILE(file);
    background.flags |= MOOR_HOST_BACKGROUND;
    moor_pool *small = pinned_pool(0, MIB + 1, background);
    assert_ok(moor_pool_wait(small, MOOR_FOREVER));
    assert_int_equal(length_of(file), SIZE);
    assert_string_equal(base_of(large) + 4096, "kept");
    assert_string_equal(base_of(small) + 4096, "kept");
    assert_int_equal(take(large, 100) - base_of(large), take(small, 100) - base_of(small));
    assert_ok(moor_pool_trim(large, 0));
    destroy(large);
    destroy(small);
    assert_int_equal(pread(file, text, 5, 4096), 5);
    assert_string_equal(text, "kept");
    assert_int_equal(close(file), 0);
}

static void expect_unfit(int descriptor)
{
    moor_pool *pool;
    size_t mapped = machine_mapped();
    assert_true(descriptor >= 0);
    assert_int_not_equal(try_pool(0, SIZE, ON_FILE(descriptor), &pool), MOOR_OK);
    assert_int_equal(machine_mapped(), mapped);
    assert_int_equal(close(descriptor), 0);
}

TEST(unfit_files_are_refused)
{
    int ends[2];
    char path[64];
    take(default_pool(MOOR_PINNED, 0), 1);
    assert_int_equal(pipe(ends), 0);
    expect_unfit(ends[0]);
    expect_unfit(ends[1]);
    expect_unfit(open(".", O_RDONLY));
    file = memfd_create("pool", MFD_ALLOW_SEALING);
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    expect_unfit(open(path, O_RDONLY));
    assert_int_equal(fcntl(file, F_ADD_SEALS, F_SEAL_GROW), 0);
    expect_unfit(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PINS(two_processes_share_one_pools_bytes),
        PINS(the_file_keeps_its_contents_and_only_grows),
        PINS(unfit_files_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
