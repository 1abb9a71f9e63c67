/* The C examples of the README and the manual run here, as they are printed, on the model. Each
 * test sets up what its page takes for granted. A page with examples and no test does not compile.
 */
#include "share/sharing.h"

#include <moorage/copy.h>
#include <moorage/host.h>
#include <moorage/metrics.h>
#include <moorage/rdma.h>
#include <moorage/sleep.h>

#include <sys/socket.h>

#define cudaStreamBeginCapture(native, mode) assert_ok(mr_sim_capture_begin(rig.sim, 0, native))
#define cudaStreamEndCapture(native, graph) assert_ok(mr_sim_capture_end(rig.sim, 0, native, graph))
#define cudaMemcpyAsync(to, from, size, kind, native)                                              \
    assert_ok(moor_copy_async(ctx, to, from, size, moor_stream_raw(native)))

enum {
    PAGES = 4
};

static char buffer[65536];
static size_t size = sizeof buffer;
static size_t page_size = 4096;
static size_t count = PAGES;
static moor_transfer list[PAGES];
static void *device_page[PAGES];
static moor_pool *pool;
static moor_stream *stream;
static void *native;
static void *p;

static int set_up(void **state)
{
    int result = scene_set_up(state);
    rig.backend->pins_lazily = true;
    pool = default_pool(MOOR_DEVICE, 0);
    stream = new_stream(0);
    native = moor_stream_native(stream);
    for (size_t i = 0; i < PAGES; i++)
        device_page[i] = take_on(pool, page_size, stream);
    return result;
}

TEST(page_README)
{
    assert_int_equal(setenv("MOORAGE_BACKEND", "sim", 1), 0);
#include "README.inc"
}

TEST(page_guide)
{
    moor_stream *compute = stream;
    moor_stream *comms = new_stream(0);
    moor_pool *graph_pool;
    mr_sim_graph *graph = NULL;
#include "guide.inc"
    mr_sim_graph_destroy(rig.sim, graph);
}

TEST(page_kv_offload)
{
    moor_pool *offload = NULL;
    void *slot = NULL;
    unsigned char last = 0;
    assert_ok(moor_fill_async(ctx, device_page[PAGES - 1], 7, page_size, stream));
#include "kv_offload.inc"
    assert_ok(moor_copy_async(ctx, &last, device_page[PAGES - 1], 1, stream));
    assert_true(last == 7 && stats_of(offload).blocks == 0);
}

TEST(page_pinned)
{
    void *on_device = take_on(pool, size, stream);
    void *for_kernels = NULL;
    void *theirs = ELSEWHERE;
    size_t offset = 100;
    size_t length = 8;
    int device = 0;
#include "pinned.inc"
    assert_ptr_equal(for_kernels, buffer + offset);
}

TEST(page_copies)
{
    void *host_page[PAGES];
    for (size_t i = 0; i < PAGES; i++)
        host_page[i] = take_on(default_pool(MOOR_PINNED, 0), page_size, stream);
    enum {
        layers = 2,
        slot_count = PAGES,
        page_count = PAGES
    };
    moor_plane planes[layers];
    char *slots = take_on(default_pool(MOOR_PINNED, 0), page_size * layers * slot_count, stream);
    char *layer[] = {take_on(pool, page_count * page_size, stream),
                     take_on(pool, page_count * page_size, stream)};
    int32_t slot_ids[PAGES];
    int64_t page_ids[PAGES];
    for (int i = 0; i < PAGES; i++)
        page_ids[i] = slot_ids[i] = PAGES - 1 - i;
#include "copies.inc"
}

TEST(page_sleep)
{
    moor_pool *device_pool = pool;
    moor_pool *weights;
    moor_sparse *cache;
    moor_sparse_info info = MOOR_SPARSE_INFO_INIT;
    size_t used = 3 * PAGE;
    size_t from = 0;
    assert_ok(moor_pool_tag(pool_of(MOOR_POLICY_PAGED), "cache"));
#include "sleep.inc"
    assert_non_null(info.base);
}

TEST(page_sharing)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    int ours = ends[0];
    int theirs = ends[1];
    void *block = device_page[0];
    void *pointer;
    size_t size = 0;
#include "sharing.inc"
    assert_true(size == page_size && close(ours) == 0 && close(theirs) == 0);
}

static int accept_all(void *user, moor_registration *registration)
{
    (void)user, (void)registration;
    return 0;
}

static int release_all(void *user, const moor_registration *registration)
{
    (void)user, (void)registration;
    return 0;
}

/* tests/transport has real protection domains. */
static moor_status open_without_a_nic(moor_nic_options options, moor_nic **nic)
{
    assert_non_null(options.verbs);
    options.verbs = NULL;
    options.register_memory = accept_all;
    options.deregister_memory = release_all;
    return moor_nic_open(ctx, &options, nic);
}

TEST(page_rdma)
{
    struct ibv_pd *pd = (struct ibv_pd *)buffer;
    moor_nic *nic = NULL;
#define moor_nic_open(context, options, nic) open_without_a_nic(*(options), nic)
#include "rdma.inc"
}

TEST(page_diagnosing)
{
#include "diagnosing.inc"
}

#define PAGE_OF_THE_MANUAL(name)                                                                   \
    cmocka_unit_test_setup_teardown(page_##name, set_up, scene_tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
#include "pages.inc"
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
