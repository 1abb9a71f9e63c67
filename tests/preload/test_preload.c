/* A program that is linked to the driver, under the preload. The model's streams run only when
 * somebody waits, so it sees any block that is reused or unmapped too soon. The preload's state is
 * the process's, so each test has a process of its own. */
#include "backend/stand_in/inside.h"
#include "base/threads.h"
#include "base/util.h"
#include "preload/preloaded.h"

#include <moorage/client.h>
#include <moorage/pool.h>
#include <moorage/sleep.h>
#include <moorage/tracker.h>

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

#define CAPACITY (8 * MR_GIB)

#define OK(call) assert_int_equal(call, MR_CU_SUCCESS)
#define REFUSED(call) assert_int_equal(call, MR_CU_INVALID_VALUE)

static mr_cu_context primary;

static void start_on(mr_sim_options options)
{
    assert_ok(mr_sim_open(&options, &sim));
    ((stand_in_driver *)dlsym(RTLD_DEFAULT, STAND_IN_SYMBOL))->attach(sim);
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuCtxPushCurrent_v2(primary));
}

static int start(void **state)
{
    (void)state;
    start_on((mr_sim_options){.capacity = CAPACITY, .busy = true});
    return 0;
}

static stand_in_controls *controls(void)
{
    return ((stand_in_driver *)dlsym(RTLD_DEFAULT, STAND_IN_SYMBOL))->vendor->controls;
}

static moor_context *heap(void)
{
    moor_context *context;
    assert_ok(SHARED(moor_context_default)(&context));
    return context;
}

static bool served(mr_cu_address address)
{
    moor_info info = MOOR_INFO_INIT;
    return SHARED(moor_lookup)(heap(), (void *)address, 1, &info) == MOOR_OK;
}

static mr_cu_address plain(size_t size)
{
    mr_cu_address address = 0;
    OK(cuMemAlloc_v2(&address, size));
    return address;
}

static mr_cu_address ordered(size_t size, mr_cu_stream stream)
{
    mr_cu_address address = 0;
    OK(cuMemAllocAsync(&address, size, stream));
    return address;
}

static mr_cu_address pinned(size_t size)
{
    void *pointer = NULL;
    OK(cuMemHostAlloc(&pointer, size, MR_CU_HOST_PORTABLE));
    return (uintptr_t)pointer;
}

static mr_cu_stream new_stream(void)
{
    mr_cu_stream stream;
    OK(cuStreamCreate(&stream, MR_CU_STREAM_NON_BLOCKING));
    return stream;
}

static uint64_t attribute(mr_cu_pointer_attribute which, mr_cu_address address)
{
    uint64_t value = 0;
    OK(cuPointerGetAttribute(&value, which, address));
    return value;
}

static size_t free_bytes(void)
{
    size_t available;
    size_t capacity;
    OK(cuMemGetInfo_v2(&available, &capacity));
    return available;
}

/* The model shares device memory only within a process, so the handle is made to look foreign. */
static void disguise(mr_cu_ipc_handle *handle)
{
    handle->bytes[4] ^= 1;
}

static size_t physical(void)
{
    return mr_sim_count(sim).physical[0];
}

/* ---- Allocating and freeing ---- */

static void blocks_are_aligned_and_rounded_as_the_drivers(void **state)
{
    (void)state;
    moor_pool *pool;
    void *odd;
    mr_cu_address pitched;
    size_t pitch;
    assert_ok(SHARED(moor_pool_default)(heap(), MOOR_DEVICE, 0, &pool));
    assert_ok(SHARED(moor_alloc)(pool, 1, NULL, &odd));
    assert_int_equal(ordered(1, NULL) % 512, 0);
    assert_int_equal(plain(300 * MR_KIB) % 512, 0);
    mr_cu_address large = plain(MR_MIB + 1);
    assert_int_equal(large % (2 * MR_MIB), 0);
    assert_true(plain(300 * MR_KIB) - large >= 2 * MR_MIB);
    assert_true(served(pinned(1)));
    assert_int_equal(pinned(4096) % 4096, 0);
    OK(cuMemAllocPitch_v2(&pitched, &pitch, 513, 3, 4));
    assert_true(served(pitched));
    assert_int_equal(pitch, 1024);
    assert_int_equal(attribute(MR_CU_POINTER_SIZE, pitched), 3072);
    assert_int_equal(mr_sim_count(sim).calls_of[MR_SIM_OP_ALLOC], 0);
}

static void a_free_waits_and_an_ordered_one_does_not(void **state)
{
    (void)state;
    mr_cu_stream stream = new_stream();
    mr_cu_address block = plain(MR_MIB);
    assert_ok(mr_sim_write(sim, 0, stream, block, MR_MIB, 1));
    OK(cuMemFree_v2(block));
    assert_int_equal(plain(MR_MIB), block);
    mr_sim_host_write(sim, block, MR_MIB, 2);

    block = pinned(100);
    assert_ok(mr_sim_write(sim, 0, stream, block, 100, 3));
    OK(cuMemFreeHost((void *)block));
    mr_sim_host_write(sim, pinned(100), 100, 4);

    assert_ok(mr_sim_stall(sim, 0, stream));
    block = ordered(100, stream);
    OK(cuMemFreeAsync(block, stream));
    assert_int_equal(ordered(100, stream), block);
    OK(cuMemFree_v2(block));
    mr_sim_resume_all(sim);
}

static void a_new_stream_with_an_old_handle_is_another_stream(void **state)
{
    (void)state;
    mr_cu_stream stream = new_stream();
    mr_cu_address block = ordered(100, stream);
    assert_ok(mr_sim_write(sim, 0, stream, block, 100, 1));
    OK(cuMemFreeAsync(block, stream));
    OK(cuStreamDestroy_v2(stream));
    assert_ptr_equal(new_stream(), stream);
    assert_ok(mr_sim_write(sim, 0, stream, ordered(100, stream), 100, 2));
}

static void many_blocks_are_all_found_again(void **state)
{
    (void)state;
    static mr_cu_address blocks[20000];
    for (size_t i = 0; i < MR_COUNT(blocks); i++)
        blocks[i] = ordered(i % 700 + 1, NULL);
    for (size_t i = 0; i < MR_COUNT(blocks); i++) {
        assert_int_equal(attribute(MR_CU_POINTER_SIZE, blocks[i]), i % 700 + 1);
        OK(cuMemFreeAsync(blocks[i], NULL));
    }
}

static void bad_calls_are_refused_and_change_nothing(void **state)
{
    (void)state;
    static char bytes[1001];
    mr_cu_address none;
    size_t pitch;
    mr_cu_address block = plain(1000);
    mr_cu_address host = pinned(1000);
    REFUSED(cuMemAlloc_v2(&none, 0));
    REFUSED(cuMemAlloc_v2(NULL, 1));
    REFUSED(cuMemAllocPitch_v2(&none, &pitch, 8, 8, 3));
    assert_int_equal(cuMemAlloc_v2(&none, 2 * CAPACITY), MR_CU_OUT_OF_MEMORY);
    REFUSED(cuMemFree_v2(block + 8));
    REFUSED(cuMemFreeAsync(block + 8, NULL));
    REFUSED(cuMemFree_v2(host));
    REFUSED(cuMemFreeHost((void *)block));
    REFUSED(cuMemHostUnregister((void *)host));
    REFUSED(cuIpcCloseMemHandle(block));
    REFUSED(cuMemcpyHtoD_v2(block, bytes, 1001));
    REFUSED(cuMemcpyDtoHAsync_v2(bytes, block + 1, 1000, NULL));
    REFUSED(cuMemsetD8Async(host, 0, 1001, NULL));
    OK(cuMemcpyHtoD_v2(block, bytes, 1000));
    OK(cuMemFree_v2(block));
    OK(cuMemFreeHost((void *)host));
    REFUSED(cuMemFree_v2(block));
    REFUSED(cuMemsetD8Async(block, 0, 1, NULL));
    REFUSED(cuMemFreeHost((void *)host));
}

static void queries_speak_of_blocks(void **state)
{
    (void)state;
    mr_cu_pool pool;
    mr_cu_address base;
    size_t size;
    unsigned flags;
    const unsigned yes = 1;
    mr_cu_address blocks[] = {plain(1000), plain(1000), ordered(1000, NULL), pinned(1000)};
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    for (size_t i = 0; i < MR_COUNT(blocks); i++) {
        OK(cuMemGetAddressRange_v2(&base, &size, blocks[i] + 999));
        assert_int_equal(base, blocks[i]);
        assert_int_equal(size, 1000);
        assert_int_equal(attribute(MR_CU_POINTER_BASE, blocks[i] + 5), blocks[i]);
        assert_int_equal(attribute(MR_CU_POINTER_IPC, blocks[i]), i < 2);
        assert_int_equal(attribute(MR_CU_POINTER_POOL, blocks[i]), i == 2 ? (uintptr_t)pool : 0);
        assert_int_equal(cuMemGetAddressRange_v2(&base, &size, blocks[i] + 1000), MR_CU_NOT_FOUND);
    }
    OK(cuMemHostGetFlags(&flags, (void *)blocks[3]));
    assert_int_equal(flags, MR_CU_HOST_PORTABLE | MR_CU_HOST_MAPPED);
    OK(cuPointerSetAttribute(&yes, MR_CU_POINTER_SYNC_MEMOPS, blocks[0]));
    OK(cuCtxGetFlags(&flags));
    assert_int_equal(flags, MR_CU_CONTEXT_SYNC_MEMOPS);
    assert_int_equal(attribute(MR_CU_POINTER_SYNC_MEMOPS, blocks[0]), 1);
    uint64_t id = attribute(MR_CU_POINTER_BUFFER_ID, blocks[0]);
    OK(cuMemFree_v2(blocks[0]));
    assert_int_equal(cuMemGetAddressRange_v2(&base, &size, blocks[0]), MR_CU_NOT_FOUND);
    assert_int_equal(plain(1000), blocks[0]);
    assert_int_not_equal(attribute(MR_CU_POINTER_BUFFER_ID, blocks[0]), id);
}

static void only_the_default_pool_is_served_and_it_counts_the_blocks(void **state)
{
    (void)state;
    mr_cu_pool pool;
    mr_cu_pool own = (mr_cu_pool)&pool;
    mr_cu_address block;
    uint64_t bytes;
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    OK(cuMemAllocFromPoolAsync(&block, 64 * MR_MIB, pool, NULL));
    assert_true(served(ordered(1000, NULL)));
    OK(cuMemFreeAsync(block, NULL));
    OK(cuMemPoolGetAttribute(pool, MR_CU_POOL_USED, &bytes));
    assert_int_equal(bytes, 1000);
    OK(cuMemPoolGetAttribute(pool, MR_CU_POOL_USED_PEAK, &bytes));
    assert_int_equal(bytes, 64 * MR_MIB + 1000);
    OK(cuMemPoolTrimTo(pool, 0));
    assert_true(physical() <= 4 * MR_MIB);
    OK(cuMemAllocFromPoolAsync(&block, 100, own, NULL));
    assert_false(served(block));
    OK(cuMemFreeAsync(block, NULL));
    OK(cuDeviceSetMemPool(0, own));
    assert_false(served(ordered(100, NULL)));
    OK(cuDeviceSetMemPool(0, pool));
    assert_true(served(ordered(100, NULL)));
}

/* ---- Zeros ---- */

static void soil(mr_cu_address block, size_t size)
{
    if (attribute(MR_CU_POINTER_TYPE, block) == MR_CU_MEMORY_DEVICE)
        OK(cuMemsetD8Async(block, 0xab, size, NULL));
    else
        memset((void *)block, 0xab, size);
    OK(cuCtxSynchronize());
}

static mr_cu_address zeroed(mr_cu_address block, size_t size)
{
    static char bytes[3 * MR_MIB];
    static const char zeros[sizeof bytes];
    if (attribute(MR_CU_POINTER_TYPE, block) == MR_CU_MEMORY_DEVICE)
        OK(cuMemcpyDtoH_v2(bytes, block, size));
    else
        memcpy(bytes, (void *)block, size);
    assert_int_equal(memcmp(bytes, zeros, size), 0);
    return block;
}

/* Enough of them that addresses are used again. */
static void use_blocks_of_many_sizes(mr_cu_address (*make)(size_t), mr_cu_result (*end)(uintptr_t))
{
    mr_cu_address first = 0;
    bool again = false;
    for (size_t i = 0; i < 200; i++) {
        size_t size = i % 4 == 3 ? 3 * MR_MIB - i : (size_t)1000 << i % 4;
        mr_cu_address block = zeroed(make(size), size);
        again |= block == first;
        first = i == 0 ? block : first;
        soil(block, size);
        OK(end(block));
    }
    assert_true(again);
}

static mr_cu_result free_plain(uintptr_t block)
{
    return cuMemFree_v2(block);
}

static mr_cu_result free_in_order(uintptr_t block)
{
    return cuMemFreeAsync(block, NULL) ?: cuCtxSynchronize();
}

static mr_cu_result free_pinned(uintptr_t block)
{
    return cuMemFreeHost((void *)block);
}

static void no_block_shows_what_an_earlier_one_left(void **state)
{
    (void)state;
    use_blocks_of_many_sizes(pinned, free_pinned);
    use_blocks_of_many_sizes(plain, free_plain);
    use_blocks_of_many_sizes(plain, free_in_order);
}

static void nor_what_another_user_of_the_heap_left(void **state)
{
    assert_int_equal(setenv("MOORAGE_LIMIT", "64MiB", 1), 0);
    (void)start(state);
    mr_cu_address block = ordered(64 * MR_MIB, NULL);
    soil(block, 64 * MR_MIB);
    OK(free_in_order(block));
    assert_true(served(zeroed(plain(2 * MR_MIB), 2 * MR_MIB)));
}

static void *find_only_zeros(void *kind)
{
    for (size_t round = 0; round < 150; round++) {
        size_t size = (1 + round * 7 % 40) * MR_MIB;
        unsigned char byte = 0;
        mr_cu_address block = 0;
        must(cuCtxPushCurrent_v2(primary) == 0);
        if (kind == pinned) {
            unsigned char *bytes = NULL;
            must(cuMemHostAlloc((void **)&bytes, size, MR_CU_HOST_PORTABLE) == 0 && *bytes == 0);
            *bytes = 1;
            must(cuMemFreeHost(bytes) == 0);
        } else {
            must(cuMemAlloc_v2(&block, size) == 0 && cuMemcpyDtoH_v2(&byte, block, 1) == 0);
            must(byte == 0 && cuMemcpyHtoD_v2(block, "x", 1) == 0 && cuMemFree_v2(block) == 0);
        }
        must(cuCtxPopCurrent_v2(&(mr_cu_context){0}) == 0);
    }
    return NULL;
}

static void nor_what_another_thread_left(void **state)
{
    (void)state;
    pthread_t threads[8];
    for (size_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(
            pthread_create(&threads[i], NULL, find_only_zeros, i < 5 ? (void *)pinned : NULL), 0);
    for (size_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
}

static void neighbours_are_zeroed_together_and_new_pages_not_at_all(void **state)
{
    (void)state;
    for (int i = 0; i < 15; i++)
        OK(cuMemFree_v2(plain(4 * MR_MIB)));
    assert_int_equal(mr_sim_count(sim).calls_of[MR_SIM_OP_FILL], 0);
    assert_int_equal(free_bytes(), CAPACITY);
    OK(cuMemFree_v2(plain(4 * MR_MIB)));
    assert_in_range(mr_sim_count(sim).calls_of[MR_SIM_OP_FILL], 1, 2);
}

static void blocks_that_await_zeroing_serve_a_shortage(void **state)
{
    (void)state;
    mr_cu_address block = plain(2 * MR_MIB);
    soil(block, 2 * MR_MIB);
    OK(cuMemFree_v2(block));
    assert_true(served(zeroed(plain(CAPACITY), 3 * MR_MIB)));
}

static void a_block_that_cannot_be_zeroed_is_not_handed_out(void **state)
{
    (void)state;
    mr_cu_address block = plain(2 * MR_MIB);
    soil(block, 2 * MR_MIB);
    mr_sim_fail_nth(sim, MR_SIM_ONLY(MR_SIM_OP_FILL), 1, MOOR_ERR_DRIVER);
    OK(cuMemFree_v2(block));
    mr_sim_fail_nth(sim, MR_SIM_ONLY(MR_SIM_OP_FILL), 1, MOOR_ERR_DRIVER);
    assert_false(served(plain(2 * MR_MIB)));
    assert_true(served(zeroed(plain(2 * MR_MIB), 2 * MR_MIB)));
}

static void an_importer_keeps_the_bytes_of_a_freed_block(void **state)
{
    (void)state;
    mr_cu_ipc_handle handle;
    mr_cu_address opened;
    unsigned char byte = 0;
    mr_cu_address block = plain(2 * MR_MIB);
    soil(block, 2 * MR_MIB);
    OK(cuIpcGetMemHandle(&handle, block));
    disguise(&handle);
    OK(cuIpcOpenMemHandle_v2(&opened, handle, MR_CU_IPC_LAZY_PEER));
    OK(cuMemFree_v2(block));
    (void)zeroed(plain(2 * MR_MIB), 2 * MR_MIB);
    OK(cuMemcpyDtoH_v2(&byte, opened, 1));
    assert_int_equal(byte, 0xab);
}

/* ---- The cache ---- */

static void cached_memory_counts_as_free_and_can_be_had(void **state)
{
    (void)state;
    mr_cu_page page;
    mr_cu_page_properties properties = {MR_CU_PAGE_RESIDENT, .location = {MR_CU_ON_DEVICE, 0}};
    OK(cuMemFree_v2(plain(100 * MR_MIB)));
    assert_true(physical() >= 100 * MR_MIB);
    assert_int_equal(free_bytes(), CAPACITY);
    OK(cuMemCreate(&page, CAPACITY, &properties, 0));
    assert_int_equal(free_bytes(), 0);
}

static void the_cache_is_bounded_until_a_loop_needs_it(void **state)
{
    (void)state;
    OK(cuMemFree_v2(plain(2 * MR_GIB)));
    assert_true(physical() <= CAPACITY / 32);
    OK(cuMemFreeAsync(ordered(2 * MR_GIB, NULL), NULL));
    OK(cuCtxSynchronize());
    assert_true(physical() <= CAPACITY / 16);
    for (int round = 0; round < 4; round++)
        OK(cuMemFree_v2(plain(2 * MR_GIB)));
    uint64_t pages = mr_sim_count(sim).calls_of[MR_SIM_OP_PAGE_CREATE];
    OK(cuMemFree_v2(plain(2 * MR_GIB)));
    assert_int_equal(mr_sim_count(sim).calls_of[MR_SIM_OP_PAGE_CREATE], pages);
}

static void the_limit_holds(void **state)
{
    mr_cu_address block;
    assert_int_equal(setenv("MOORAGE_LIMIT", "64MiB", 1), 0);
    (void)start(state);
    assert_int_equal(free_bytes(), 64 * MR_MIB);
    (void)plain(48 * MR_MIB);
    assert_int_equal(free_bytes(), 16 * MR_MIB);
    assert_int_equal(cuMemAlloc_v2(&block, 32 * MR_MIB), MR_CU_OUT_OF_MEMORY);
    assert_int_equal(cuMemAllocAsync(&block, 32 * MR_MIB, NULL), MR_CU_OUT_OF_MEMORY);
}

static void what_passes_the_limit_spills(void **state)
{
    mr_cu_address block;
    assert_int_equal(setenv("MOORAGE_LIMIT", "64MiB", 1) | setenv("MOORAGE_SPILL", "64MiB", 1), 0);
    (void)start(state);
    assert_true(served(plain(96 * MR_MIB)) && served(ordered(16 * MR_MIB, NULL)));
    assert_int_equal(mr_sim_count(sim).ram_pages, 48 * MR_MIB);
    assert_int_equal(cuMemAlloc_v2(&block, 32 * MR_MIB), MR_CU_OUT_OF_MEMORY);
}

static void *wait_at(void *barrier)
{
    (void)pthread_barrier_wait(barrier);
    return NULL;
}

static void a_block_returns_where_no_other_thread_could_use_it_and_ram_goes_back(void **state)
{
    pthread_t thread;
    pthread_barrier_t barrier;
    unsigned char byte = 0;
    assert_int_equal(setenv("MOORAGE_SPILL", "2GiB", 1), 0);
    (void)start(state);
#ifdef __SANITIZE_THREAD__
    skip(); /* It has a thread of its own. */
#endif
    mr_cu_address large = plain(CAPACITY);
    mr_cu_address kept = plain(MR_GIB);
    soil(kept, MR_GIB);
    assert_int_equal(pthread_barrier_init(&barrier, NULL, 2), 0);
    assert_int_equal(pthread_create(&thread, NULL, wait_at, &barrier), 0);
    OK(cuMemFree_v2(large));
    assert_int_equal(mr_sim_count(sim).ram_pages, MR_GIB);
    (void)wait_at(&barrier);
    assert_int_equal(pthread_join(thread, NULL), 0);
    for (int round = 0; round < 100; round++)
        OK(cuMemFree_v2(plain(100)));
    assert_int_equal(mr_sim_count(sim).ram_pages, 0);
    OK(cuMemcpyDtoH_v2(&byte, kept + MR_GIB - 1, 1));
    assert_int_equal(byte, 0xab);

    large = plain(CAPACITY);
    assert_int_not_equal(mr_sim_count(sim).ram_pages, 0);
    OK(cuMemFree_v2(large));
    assert_int_equal(mr_sim_count(sim).ram_pages, 0);
}

/* ---- Captures and contexts ---- */

static void during_a_capture_the_driver_decides(void **state)
{
    (void)state;
    mr_cu_graph graph;
    mr_cu_stream stream = new_stream();
    mr_cu_stream other = new_stream();
    mr_cu_address older = ordered(100, stream);
    mr_cu_address blocks[] = {plain(100), plain(100)};
    mr_cu_capture_mode mode = MR_CU_MODE_RELAXED;
    assert_int_equal(cuStreamBeginCapture_v2(NULL, MR_CU_MODE_GLOBAL), MR_CU_CAPTURE_UNSUPPORTED);
    assert_ok(mr_sim_write(sim, 0, other, blocks[0], 100, 1));
    OK(cuStreamBeginCapture_v2(stream, MR_CU_MODE_GLOBAL));
    assert_false(served(ordered(100, stream)));
    REFUSED(cuMemFreeAsync(older, stream));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    OK(cuMemFree_v2(blocks[0]));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    OK(cuStreamEndCapture(stream, &graph));
    assert_int_equal(plain(100), blocks[0]);
    mr_sim_host_write(sim, blocks[0], 100, 2);
    assert_string_equal(mr_sim_violations(sim).first, "");

    OK(cuStreamBeginCapture_v2(stream, MR_CU_MODE_GLOBAL));
    assert_int_equal(cuMemFree_v2(blocks[1]), MR_CU_CAPTURE_UNSUPPORTED);
    assert_int_not_equal(cuStreamEndCapture(stream, &graph), MR_CU_SUCCESS);
    mr_sim_clear_violations(sim);
    assert_true(served(blocks[1]));
    assert_true(served(plain(100)));
}

static void another_context_is_left_to_the_driver(void **state)
{
    (void)state;
    mr_cu_context own;
    mr_cu_address older = ordered(100, NULL);
    OK(cuCtxCreate_v2(&own, 0, 0));
    mr_cu_stream stream = new_stream();
    assert_false(served(plain(100)));
    assert_false(served(ordered(100, stream)));
    assert_ok(mr_sim_wait(sim, 0, stream, 0, NULL));
    assert_ok(mr_sim_write(sim, 0, stream, older, 100, 1));
    OK(cuMemFreeAsync(older, stream));
    OK(cuCtxPopCurrent_v2(&own));
    assert_int_equal(ordered(100, NULL), older);
    assert_ok(mr_sim_write(sim, 0, NULL, older, 100, 2));
}

static void a_second_device_reaches_every_plain_block_and_a_free_waits_for_it(void **state)
{
    (void)state;
    mr_cu_context peer;
    mr_cu_address older = plain(100);
    OK(cuDevicePrimaryCtxRetain(&peer, 1));
    assert_true(mr_sim_may_use(sim, 1, older));
    assert_false(served(plain(100)));
    OK(cuCtxEnablePeerAccess(peer, 0));
    OK(cuCtxPushCurrent_v2(peer));
    mr_cu_address newer = plain(100);
    assert_ok(mr_sim_write(sim, 0, NULL, newer, 100, 1));
    OK(cuMemFree_v2(newer));
    assert_int_equal(plain(100), newer);
    mr_sim_host_write(sim, newer, 100, 2);
}

static void a_pools_access_reaches_blocks_and_imports(void **state)
{
    (void)state;
    mr_cu_pool pool;
    mr_cu_ipc_handle handle;
    mr_cu_address opened;
    mr_cu_address older = ordered(100, NULL);
    OK(cuIpcGetMemHandle(&handle, plain(100)));
    disguise(&handle);
    OK(cuIpcOpenMemHandle_v2(&opened, handle, MR_CU_IPC_LAZY_PEER));
    assert_false(mr_sim_may_use(sim, 1, older));
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    OK(cuMemPoolSetAccess(pool, &(mr_cu_access){{MR_CU_ON_DEVICE, 1}, MR_CU_READ_WRITE}, 1));
    assert_true(mr_sim_may_use(sim, 1, older) && mr_sim_may_use(sim, 1, opened));
}

static void plain_blocks_are_the_drivers_beside_a_device_that_is_no_peer(void **state)
{
    (void)state;
    start_on((mr_sim_options){.isolated = 2});
    assert_false(served(plain(100)));
    assert_true(served(ordered(100, NULL)) && served(pinned(100)));
}

static void a_reset_frees_all_but_ordered_blocks_and_no_old_event_is_used(void **state)
{
    (void)state;
    mr_cu_stream streams[] = {new_stream(), NULL, PRE_STREAM_PER_THREAD};
    mr_cu_address kept[MR_COUNT(streams)];
    for (size_t i = 0; i < MR_COUNT(streams); i++) {
        kept[i] = ordered(64 * MR_MIB, streams[i]);
        assert_ok(mr_sim_write(sim, 0, streams[i], kept[i], 100, i + 1));
        OK(cuMemFreeAsync(ordered(64 * MR_MIB, streams[i]), streams[i]));
    }
    mr_cu_address gone[] = {plain(MR_GIB), pinned(100)};
    OK(cuDevicePrimaryCtxReset_v2(0));
    assert_false(served(gone[0]) || served(gone[1]));
    assert_int_equal(mr_sim_count(sim).registrations, 0);
    assert_true(physical() < MR_GIB / 2);
    assert_int_equal(controls()->retains[0], 1);

    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    for (size_t i = 0; i < MR_COUNT(streams); i++) {
        assert_ok(mr_sim_check(sim, 0, NULL, kept[i], 100, i + 1));
        OK(i == 0 ? cuMemFree_v2(kept[i]) : cuMemFreeAsync(kept[i], NULL));
    }
    assert_int_equal(physical(), 0);
    assert_false(served(plain(100)));
}

static void a_segmented_heap_holds_nothing_across_a_reset(void **state)
{
    assert_int_equal(setenv("MOORAGE_POLICY", "segmented", 1), 0);
    (void)start(state);
    mr_cu_address block = ordered(100, NULL);
    assert_false(served(block));
    OK(cuMemFreeAsync(block, NULL));
    assert_true(served(plain(100)));
    OK(cuDevicePrimaryCtxReset_v2(0));
    assert_int_equal(physical(), 0);
}

static void the_last_release_ends_the_context(void **state)
{
    (void)state;
    mr_cu_address block = plain(100);
    (void)pinned(100);
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuDevicePrimaryCtxRelease_v2(0));
    assert_true(served(block));
    OK(cuDevicePrimaryCtxRelease_v2(0));
    assert_int_equal(controls()->retains[0], 0);
    assert_int_equal(physical(), 0);
}

static void release_at_exit(void)
{
    must(cuDevicePrimaryCtxRelease_v2(0) == 0 && mr_sim_violations(sim).total == 0);
}

static void exit_with_a_kernel_running(void)
{
    mr_cu_address block;
    must(atexit(release_at_exit) == 0 && start(NULL) == 0 && cuMemAlloc_v2(&block, 1) == 0);
    must_do(mr_sim_stall(sim, 0, NULL));
    exit(0);
}

static void the_release_at_exit_waits_for_no_kernel(void **state)
{
    (void)state;
    assert_int_equal(child_finish(child_start(exit_with_a_kernel_running)), 0);
}

/* ---- Beside other users of Moorage ---- */

static int note_use(void *user, const moor_client_use *use)
{
    if (strcmp(use->name, "preload:test_preload") == 0)
        ((size_t *)user)[use->kind] = use->bytes;
    return 0;
}

static void an_adapter_shares_the_heap(void **state)
{
    (void)state;
    moor_pool *pool;
    moor_client *adapter;
    void *tensor;
    size_t bytes[2] = {0};
    (void)pinned(7);
    (void)plain(5);
    OK(cuMemFree_v2(plain(128 * MR_MIB)));
    size_t before = physical();
    assert_ok(SHARED(moor_client_get)(heap(), "adapter", &adapter));
    assert_ok(SHARED(moor_client_count)(adapter, MOOR_DEVICE, 0, 1));
    assert_ok(SHARED(moor_pool_default)(heap(), MOOR_DEVICE, 0, &pool));
    assert_ok(SHARED(moor_alloc)(pool, 64 * MR_MIB, NULL, &tensor));
    assert_int_equal(physical(), before);
    assert_int_equal(free_bytes(), CAPACITY - before);
    assert_ok(SHARED(moor_client_walk)(heap(), note_use, bytes));
    assert_int_equal(bytes[MOOR_DEVICE], 5);
    assert_int_equal(bytes[MOOR_PINNED], 7);
    assert_int_equal(attribute(MR_CU_POINTER_SIZE, (uintptr_t)tensor + 9), 64 * MR_MIB);
    REFUSED(cuMemFree_v2((uintptr_t)tensor));
    OK(cuDevicePrimaryCtxRelease_v2(0));
    assert_int_equal(controls()->retains[0], 1);
    assert_ok(SHARED(moor_free)(heap(), tensor, NULL));
}

static void nobody_takes_the_drivers_memory_away(void **state)
{
    (void)state;
    moor_pool *pool;
    mr_cu_address block = plain(100);
    assert_ok(SHARED(moor_pool_default)(heap(), MOOR_DEVICE, 0, &pool));
    assert_int_equal(SHARED(moor_pool_tag)(pool, "all"), MOOR_ERR_BUSY);
    assert_int_equal(SHARED(moor_device_reset)(heap(), 0, NULL), MOOR_ERR_BUSY);
    assert_true(served(block));
}

static void a_heap_that_may_sleep_serves_nothing(void **state)
{
    (void)state;
    moor_pool *pool;
    assert_ok(SHARED(moor_pool_default)(heap(), MOOR_DEVICE, 0, &pool));
    assert_ok(SHARED(moor_pool_tag)(pool, "all"));
    assert_false(served(plain(100)));
}

/* As PyTorch's memory fraction is, which programs set to leave room for NCCL. */
static void a_limit_that_an_adapter_sets_is_its_own(void **state)
{
    (void)state;
    moor_pool *pool;
    assert_ok(SHARED(moor_pool_default)(heap(), MOOR_DEVICE, 0, &pool));
    assert_ok(SHARED(moor_pool_set_limit)(pool, 8 * MR_MIB));
    assert_true(served(plain(4 * MR_MIB)));
    assert_false(served(plain(16 * MR_MIB)));
}

static void an_empty_variable_is_no_limit(void **state)
{
    assert_int_equal(setenv("MOORAGE_LIMIT", "", 1), 0);
    a_limit_that_an_adapter_sets_is_its_own(state);
}

static void nor_does_it_make_a_question_take_the_heap(void **state)
{
    assert_int_equal(setenv("MOORAGE_LIMIT", "", 1), 0);
    assert_int_equal(free_bytes(), CAPACITY);
    a_heap_that_may_sleep_serves_nothing(state);
}

static void ask_about_a_held_block(void *calls, const moor_event *event)
{
    mr_cu_address base;
    size_t size;
    (void)cuMemGetAddressRange_v2(&base, &size, (uintptr_t)event->pointer);
    ++*(size_t *)calls;
}

static void a_callback_of_the_heap_may_call_the_driver(void **state)
{
    (void)state;
    moor_pool *pool;
    size_t calls = 0;
    mr_cu_address blocks[] = {plain(100), plain(64 * MR_MIB)};
    assert_ok(SHARED(moor_pool_default)(heap(), MOOR_DEVICE, 0, &pool));
    assert_ok(SHARED(moor_pool_on_event)(pool, ask_about_a_held_block, &calls));
    OK(cuMemFree_v2(blocks[0]));
    OK(cuMemFree_v2(blocks[1]));
    assert_true(calls >= 2);
    assert_ok(SHARED(moor_pool_on_event)(pool, NULL, NULL));
}

static void an_adapters_block_has_a_handle_before_anything_is_served(void **state)
{
    (void)state;
    moor_pool *pool;
    void *tensor;
    mr_cu_ipc_handle handle;
    assert_ok(SHARED(moor_pool_default)(heap(), MOOR_DEVICE, 0, &pool));
    assert_ok(SHARED(moor_alloc)(pool, 100, NULL, &tensor));
    OK(cuIpcGetMemHandle(&handle, (uintptr_t)tensor));
}

/* Allocates through this program's own copy of the library. */
static moor_context *use_another_copy(moor_policy policy)
{
    moor_context *own;
    moor_pool *pool;
    void *block;
    moor_pool_options options = {sizeof options, .policy = policy};
    assert_ok(moor_open(NULL, &own));
    assert_ok(moor_pool_create(own, &options, &pool));
    assert_ok(moor_alloc(pool, 100, NULL, &block));
    assert_false(served((uintptr_t)block));
    return own;
}

static void another_copy_of_the_library_reaches_the_driver(void **state)
{
    (void)state;
    assert_ok(moor_close(use_another_copy(MOOR_POLICY_SEGMENTED)));
}

/* ---- Memory that the program creates itself ---- */

#define PAGE (2 * MR_MIB)

static size_t counted(void)
{
    size_t bytes[2] = {0};
    assert_ok(SHARED(moor_client_walk)(heap(), note_use, bytes));
    return bytes[MOOR_DEVICE];
}

static mr_cu_page create(size_t size)
{
    mr_cu_page page;
    mr_cu_page_properties properties = {MR_CU_PAGE_RESIDENT, MR_CU_HANDLE_FD,
                                        .location = {MR_CU_ON_DEVICE, 0}};
    OK(cuMemCreate(&page, size, &properties, 0));
    return page;
}

static mr_cu_address reserve(size_t size)
{
    mr_cu_address start;
    OK(cuMemAddressReserve(&start, size, 0, 0, 0));
    return start;
}

/* Each seed maps, retains, unmaps and releases in another order, until no reference is left. */
static void created_memory_counts_for_as_long_as_the_driver_has_it(void **state)
{
    (void)state;
    mr_cu_address start = reserve(3 * PAGE);
    for (uint64_t round = 1; round <= 200; round++) {
        uint64_t seed = round;
        mr_cu_page page = create(PAGE);
        unsigned handles = 1;
        unsigned mapped = 0;
        while (handles != 0 || mapped != 0) {
            assert_int_equal(counted(), PAGE);
            assert_int_equal(physical(), PAGE);
            unsigned slot = test_random(&seed) % 3;
            mr_cu_address at = start + slot * PAGE;
            bool is_mapped = (mapped >> slot & 1) != 0;
            uint64_t step = test_random(&seed) % 4;
            if (step == 0 && handles != 0) {
                OK(cuMemRelease(page));
                handles--;
            } else if (step == 1 && is_mapped && handles < 4) {
                OK(cuMemRetainAllocationHandle(&page, (char *)at + PAGE - 1));
                handles++;
            } else if (step >= 2 && (is_mapped || handles != 0)) {
                OK(is_mapped ? cuMemUnmap(at, PAGE) : cuMemMap(at, PAGE, 0, page, 0));
                mapped ^= 1U << slot;
            }
        }
        assert_int_equal(counted(), 0);
        assert_int_equal(physical(), 0);
    }
}

static void one_call_unmaps_several_and_a_refused_one_none(void **state)
{
    (void)state;
    mr_cu_context context;
    mr_cu_address start = reserve(4 * PAGE);
    controls()->quirks.unmaps_several = true;
    for (size_t i = 0; i < 4; i++) {
        mr_cu_page page = create(PAGE);
        OK(cuMemMap(start + i * PAGE, PAGE, 0, page, 0));
        OK(cuMemRelease(page));
    }
    mr_cu_page unmapped = create(PAGE);
    OK(cuCtxPopCurrent_v2(&context));
    assert_int_equal(cuMemUnmap(start, 4 * PAGE), MR_CU_INVALID_CONTEXT);
    assert_int_equal(cuMemRelease(unmapped), MR_CU_INVALID_CONTEXT);
    OK(cuCtxPushCurrent_v2(context));
    assert_int_equal(counted(), 5 * PAGE);
    OK(cuMemUnmap(start + PAGE, 2 * PAGE));
    OK(cuMemRelease(unmapped));
    assert_int_equal(counted(), 2 * PAGE);
}

static void *create_and_release(void *unused)
{
    OK(cuCtxPushCurrent_v2(primary));
    for (int i = 0; i < 2000; i++) {
        mr_cu_address start = reserve(PAGE);
        mr_cu_page page = create(PAGE);
        OK(cuMemMap(start, PAGE, 0, page, 0));
        OK(cuMemRelease(page));
        OK(cuMemUnmap(start, PAGE));
        OK(cuMemAddressFree(start, PAGE));
    }
    return unused;
}

static void created_memory_is_under_no_limit_and_threads_lose_no_count(void **state)
{
    (void)state;
    pthread_t thread;
    assert_int_equal(setenv("MOORAGE_LIMIT", "4MiB", 1), 0);
    start_on((mr_sim_options){.capacity = CAPACITY});
    (void)create(8 * PAGE);
    assert_true(served(plain(2 * PAGE)));
    assert_int_equal(pthread_create(&thread, NULL, create_and_release, NULL), 0);
    (void)create_and_release(NULL);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(counted(), 10 * PAGE);
}

static void imports_host_pages_and_moorages_pages_do_not_count(void **state)
{
    (void)state;
    int fd;
    mr_cu_page other;
    mr_cu_page_properties in_ram = {MR_CU_PAGE_RESIDENT, .location = {MR_CU_ON_NODE, 0}};
    mr_cu_page page = create(PAGE);
    OK(cuMemExportToShareableHandle(&fd, page, MR_CU_HANDLE_FD, 0));
    OK(cuMemImportFromShareableHandle(&other, (void *)(intptr_t)fd, MR_CU_HANDLE_FD));
    OK(cuMemMap(reserve(PAGE), PAGE, 0, other, 0));
    OK(cuMemRelease(other));
    assert_int_equal(counted(), PAGE);
    OK(cuMemRelease(page));
    OK(cuMemCreate(&other, PAGE, &in_ram, 0));
    assert_int_equal(counted(), 0);

    moor_context *own = use_another_copy(MOOR_POLICY_PAGED);
    (void)plain(5);
    assert_int_equal(counted(), 5);
    assert_ok(moor_close(own));
}

/* ---- Copies and other processes ---- */

static void large_pageable_copies_are_staged_after_64_mib(void **state)
{
    (void)state;
    const size_t size = 9 * MR_MIB + 3;
    uint64_t seed = 1;
    unsigned char *bytes = calloc(3, size);
    mr_cu_stream stream = new_stream();
    mr_cu_address block = plain(size);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (unsigned char)test_random(&seed);
    for (size_t i = 0; i < 7; i++)
        OK(cuMemcpyHtoD_v2(block, bytes + size, size));
    assert_int_equal(mr_sim_count(sim).calls_of[MR_SIM_OP_COPY], 7);
    OK(cuMemcpyHtoD_v2(block, bytes, size));
    OK(cuMemcpyDtoHAsync_v2(bytes + size, block, size, stream));
    assert_memory_equal(bytes, bytes + size, size);
    OK(cuMemcpyHtoDAsync_v2(block, bytes + 1, size, stream));
    memset(bytes, 0, size);
    OK(cuStreamSynchronize(stream));
    OK(cuMemcpyDtoH_v2(bytes + 2 * size, block, size));
    assert_memory_equal(bytes + size + 1, bytes + 2 * size, size - 1);
    OK(cuMemFree_v2(block));
    free(bytes);
    assert_int_equal(mr_sim_count(sim).calls_of[MR_SIM_OP_COPY] > 7 + 4, mr_cpu_allowance() > 1);
}

static void a_handle_opens_the_block_and_dies_with_it(void **state)
{
    (void)state;
    mr_cu_ipc_handle handle;
    mr_cu_address opened[2];
    (void)plain(100);
    mr_cu_address block = plain(1000);
    mr_sim_host_write(sim, block, 1000, 5);
    REFUSED(cuIpcGetMemHandle(&handle, ordered(100, NULL)));
    OK(cuIpcGetMemHandle(&handle, block + 8));
    assert_int_equal(cuIpcOpenMemHandle_v2(opened, handle, 1), MR_CU_INVALID_CONTEXT);
    disguise(&handle);
    for (size_t i = 0; i < 2; i++)
        OK(cuIpcOpenMemHandle_v2(&opened[i], handle, MR_CU_IPC_LAZY_PEER));
    assert_int_equal(opened[0], opened[1]);
    assert_int_equal(attribute(MR_CU_POINTER_BASE, opened[0] + 999), opened[0]);
    assert_int_equal(attribute(MR_CU_POINTER_SIZE, opened[0]), 1000);
    REFUSED(cuMemFree_v2(opened[0]));
    OK(cuIpcCloseMemHandle(opened[0]));
    assert_ok(mr_sim_check(sim, 0, NULL, opened[0], 1000, 5));
    OK(cuIpcCloseMemHandle(opened[0]));
    assert_false(served(opened[0]));
    OK(cuMemFree_v2(block));
    (void)plain(1000);
    assert_int_equal(cuIpcOpenMemHandle_v2(opened, handle, 1), MR_CU_INVALID_HANDLE);
}

static char *inherited;

static void write_to_inherited(void)
{
    must(*inherited == 1);
    *inherited = 2;
}

static void a_child_of_fork_shares_pinned_memory(void **state)
{
    (void)state;
    inherited = (char *)pinned(100);
    *inherited = 1;
    assert_int_equal(child_finish(child_start(write_to_inherited)), 0);
    assert_int_equal(*inherited, 2);
}

/* ---- What it says ---- */

static void serve_two_and_fall_back(void)
{
    void *combined;
    mr_cu_address block;
    must(start(NULL) == 0);
    must(cuMemAlloc_v2(&block, 0) != 0 && cuMemAlloc_v2(&block, 1) == 0);
    must(cuMemAllocAsync(&block, 1, NULL) == 0);
    must(cuMemHostAlloc(&combined, 1, MR_CU_HOST_PORTABLE | MR_CU_HOST_WRITE_COMBINED) == 0);
    exit(0);
}

static void one_line_says_what_was_served_and_strict_makes_a_fallback_fatal(void **state)
{
    (void)state;
    child_says(serve_two_and_fall_back, 0,
               "moorage: served 1 device, 1 stream-ordered and 0 pinned allocations for "
               "test_preload; 0 copies, 0 IPC imports; 1 went to the driver (it was "
               "write-combined)\n");
    assert_int_equal(setenv("MOORAGE_STRICT", "1", 1), 0);
    child_says(serve_two_and_fall_back, EX_UNAVAILABLE,
               "moorage: error: an allocation went to the driver under "
               "--strict: it was write-combined\n");
}

static FILE *data;

static void write_data_as_descriptor_2(void)
{
    must(dup2(fileno(data), STDERR_FILENO) >= 0);
    serve_two_and_fall_back();
}

static void the_line_goes_into_no_file_of_data_and_kills_no_program(void **state)
{
    (void)state;
    int ends[2];
    int own = dup(STDERR_FILENO);
    data = tmpfile();
    child_says(write_data_as_descriptor_2, 0, "");
    assert_int_equal(lseek(fileno(data), 0, SEEK_END), 0);
    assert_true(pipe(ends) == 0 && close(ends[0]) == 0 && dup2(ends[1], STDERR_FILENO) >= 0);
    int status = child_finish(child_start(serve_two_and_fall_back));
    assert_true(dup2(own, STDERR_FILENO) >= 0);
    assert_int_equal(status, 0);
}

static void run_out_twice(void)
{
    mr_cu_address block;
    size_t size = getenv("MOORAGE_LIMIT") != NULL ? CAPACITY : 2 * CAPACITY;
    must(start(NULL) == 0 && cuMemAlloc_v2(&block, size) == MR_CU_OUT_OF_MEMORY);
    must(cuMemAllocAsync(&block, size, NULL) != 0);
    exit(0);
}

static void the_first_failure_says_what_would_help(void **state)
{
    (void)state;
    char *said = child_words(run_out_twice, 0);
    assert_non_null(strstr(said, "the device has 8.00 GiB in all"));
    assert_ptr_equal(strchr(said, '\n'), strchr(strstr(said, "MOORAGE_SPILL"), '\0') - 1);
    assert_int_equal(setenv("MOORAGE_LIMIT", "1GiB", 1), 0);
    assert_non_null(strstr(child_words(run_out_twice, 0), "limit"));
}

/* ---- Seeded programs ---- */

#define SLOTS 24

typedef struct slot {
    mr_cu_address base;
    size_t size;
    size_t stream;
    uint64_t tag;
    enum {
        PLAIN,
        ORDERED,
        PINNED
    } kind;
} slot;

static void fill_slot(slot *block, mr_cu_stream *streams, uint64_t *seed)
{
    *block = (slot){.size = 1 + test_below(seed, (size_t)64 << test_below(seed, 20)),
                    .stream = test_below(seed, 4),
                    .tag = test_random(seed) | 1,
                    .kind = test_below(seed, 3)};
    mr_cu_stream stream = streams[block->stream];
    if (block->kind == PINNED) {
        block->size = block->size / 64 + 1;
        must(cuMemHostAlloc((void **)&block->base, block->size, 0) == 0);
    } else if (block->kind == PLAIN) {
        must(cuMemAlloc_v2(&block->base, block->size) == 0);
    } else if (stream == PRE_STREAM_PER_THREAD) {
        must(cuMemAllocAsync_ptsz(&block->base, block->size, NULL) == 0);
    } else {
        must(cuMemAllocAsync(&block->base, block->size, stream) == 0);
    }
    must_do(mr_sim_write(sim, 0, stream, block->base, block->size, block->tag));
}

static void empty_slot(slot *block, mr_cu_stream stream, bool in_order)
{
    must_do(mr_sim_check(sim, 0, stream, block->base, block->size, block->tag));
    if (block->kind == PINNED)
        must(cuMemFreeHost((void *)block->base) == 0);
    else if (block->kind == PLAIN && !in_order)
        must(cuMemFree_v2(block->base) == 0);
    else if (stream == PRE_STREAM_PER_THREAD)
        must(cuMemFreeAsync_ptsz(block->base, NULL) == 0);
    else
        must(cuMemFreeAsync(block->base, stream) == 0);
    block->base = 0;
}

static void hand_over(slot *block, mr_cu_stream *streams, size_t next)
{
    must_do(mr_sim_wait(sim, 0, streams[next], 0, streams[block->stream]));
    block->stream = next;
}

static void *run_program(void *first)
{
    uint64_t seed = (uintptr_t)first;
    slot slots[SLOTS] = {0};
    mr_cu_stream streams[4] = {NULL, PRE_STREAM_PER_THREAD};
    must(cuCtxPushCurrent_v2(primary) == 0 && cuStreamCreate(&streams[2], 0) == 0 &&
         cuStreamCreate(&streams[3], MR_CU_STREAM_NON_BLOCKING) == 0);
    for (int step = 0; step < 3000; step++) {
        slot *block = &slots[test_below(&seed, SLOTS)];
        size_t choice = test_below(&seed, 16);
        if (block->base == 0) {
            fill_slot(block, streams, &seed);
        } else if (choice < 10) {
            empty_slot(block, streams[block->stream], choice < 5);
        } else if (choice < 15) {
            hand_over(block, streams, test_below(&seed, 4));
        } else {
            for (size_t i = 0; i < SLOTS; i++) {
                if (slots[i].stream == 3)
                    hand_over(&slots[i], streams, 2);
            }
            must(cuStreamDestroy_v2(streams[3]) == 0 &&
                 cuStreamCreate(&streams[3], MR_CU_STREAM_NON_BLOCKING) == 0);
        }
    }
    return NULL;
}

static void seeded_programs_keep_their_bytes(void **state)
{
    (void)state;
    pthread_t threads[3];
    (void)run_program(NULL);
    for (uintptr_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_program, (void *)(i + 1)), 0);
    for (size_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(blocks_are_aligned_and_rounded_as_the_drivers),
        LIMITED(a_free_waits_and_an_ordered_one_does_not),
        TEST(a_new_stream_with_an_old_handle_is_another_stream),
        TEST(many_blocks_are_all_found_again),
        TEST(bad_calls_are_refused_and_change_nothing),
        LIMITED(queries_speak_of_blocks),
        TEST(only_the_default_pool_is_served_and_it_counts_the_blocks),
        TEST(no_block_shows_what_an_earlier_one_left),
        LIMITED(no_block_shows_what_an_earlier_one_left),
        cmocka_unit_test_teardown(nor_what_another_user_of_the_heap_left, judge),
        TEST(nor_what_another_thread_left),
        TEST(neighbours_are_zeroed_together_and_new_pages_not_at_all),
        TEST(blocks_that_await_zeroing_serve_a_shortage),
        LIMITED(a_block_that_cannot_be_zeroed_is_not_handed_out),
        LIMITED(an_importer_keeps_the_bytes_of_a_freed_block),
        TEST(cached_memory_counts_as_free_and_can_be_had),
        TEST(the_cache_is_bounded_until_a_loop_needs_it),
        cmocka_unit_test_teardown(the_limit_holds, judge),
        cmocka_unit_test_teardown(what_passes_the_limit_spills, judge),
        cmocka_unit_test_teardown(
            a_block_returns_where_no_other_thread_could_use_it_and_ram_goes_back, judge),
        LIMITED(during_a_capture_the_driver_decides),
        TEST(another_context_is_left_to_the_driver),
        LIMITED(a_second_device_reaches_every_plain_block_and_a_free_waits_for_it),
        TEST(a_pools_access_reaches_blocks_and_imports),
        cmocka_unit_test_teardown(plain_blocks_are_the_drivers_beside_a_device_that_is_no_peer,
                                  judge),
        TEST(a_reset_frees_all_but_ordered_blocks_and_no_old_event_is_used),
        cmocka_unit_test_teardown(a_segmented_heap_holds_nothing_across_a_reset, judge),
        TEST(the_last_release_ends_the_context),
        cmocka_unit_test(the_release_at_exit_waits_for_no_kernel),
        TEST(an_adapter_shares_the_heap),
        TEST(nobody_takes_the_drivers_memory_away),
        TEST(a_heap_that_may_sleep_serves_nothing),
        TEST(a_limit_that_an_adapter_sets_is_its_own),
        TEST(an_empty_variable_is_no_limit),
        TEST(nor_does_it_make_a_question_take_the_heap),
        TEST(a_callback_of_the_heap_may_call_the_driver),
        TEST(an_adapters_block_has_a_handle_before_anything_is_served),
        TEST(another_copy_of_the_library_reaches_the_driver),
        TEST(created_memory_counts_for_as_long_as_the_driver_has_it),
        cmocka_unit_test_setup(one_call_unmaps_several_and_a_refused_one_none, start),
        cmocka_unit_test_teardown(created_memory_is_under_no_limit_and_threads_lose_no_count,
                                  judge),
        TEST(imports_host_pages_and_moorages_pages_do_not_count),
        TEST(large_pageable_copies_are_staged_after_64_mib),
        TEST(a_handle_opens_the_block_and_dies_with_it),
        TEST(a_child_of_fork_shares_pinned_memory),
        cmocka_unit_test(one_line_says_what_was_served_and_strict_makes_a_fallback_fatal),
        cmocka_unit_test(the_line_goes_into_no_file_of_data_and_kills_no_program),
        cmocka_unit_test(the_first_failure_says_what_would_help),
        TEST(seeded_programs_keep_their_bytes),
    };
    int failed = 0;
    for (size_t i = 0; i < MR_COUNT(tests); i++)
        failed += !child_passes(tests[i]);
    return failed;
}
