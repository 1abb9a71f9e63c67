/* A program that is linked to HIP's runtime, under the preload. The model's streams run only when
 * somebody waits, so it sees any block that is reused too soon. Each test has a process of its own,
 * once on HIP 6 and once on HIP 7. */
#include "base/threads.h"
#include "base/util.h"
#include "hip/stand_in/inside.h"
#include "preload/preloaded.h"

#include <moorage/client.h>

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

#define CAPACITY (8 * MR_GIB)

#define OK(call) assert_int_equal(call, MR_HIP_SUCCESS)
#define FAILS(call, error)                                                                         \
    do {                                                                                           \
        assert_int_equal(call, error);                                                             \
        assert_int_equal(hipGetLastError(), error);                                                \
    } while (0)
#define REFUSED(call) FAILS(call, MR_HIP_INVALID_VALUE)

static int version;

static stand_in_driver *runtime(void)
{
    return dlsym(RTLD_DEFAULT, STAND_IN_SYMBOL);
}

static hip_quirks *controls(void)
{
    return runtime()->vendor->controls;
}

static void start_on(int devices)
{
    mr_sim_options options = {.devices = devices, .capacity = CAPACITY, .busy = true};
    runtime()->vendor->shape(&options);
    assert_ok(mr_sim_open(&options, &sim));
    runtime()->attach(sim);
    controls()->version = version;
    controls()->calls_itself = true;
}

static int start(void **state)
{
    (void)state;
    start_on(2);
    return 0;
}

static bool served(const void *pointer)
{
    moor_context *context;
    moor_info info = MOOR_INFO_INIT;
    return SHARED(moor_context_default)(&context) == MOOR_OK &&
           SHARED(moor_lookup)(context, pointer, 1, &info) == MOOR_OK;
}

static char *plain(size_t size)
{
    void *pointer = NULL;
    OK(hipMalloc(&pointer, size));
    return pointer;
}

static char *pinned(size_t size)
{
    void *pointer = NULL;
    OK(hipHostMalloc(&pointer, size, MR_HIP_HOST_PORTABLE));
    return pointer;
}

static mr_hip_stream new_stream(void)
{
    mr_hip_stream stream;
    OK(hipStreamCreateWithFlags(&stream, MR_HIP_STREAM_NON_BLOCKING));
    return stream;
}

static size_t free_bytes(void)
{
    size_t available;
    size_t capacity;
    OK(hipMemGetInfo(&available, &capacity));
    return available;
}

static uint64_t calls_of(mr_sim_op op)
{
    return mr_sim_count(sim).calls_of[op];
}

/* ---- Allocating and freeing ---- */

static void every_form_is_served_in_whole_pages(void **state)
{
    (void)state;
    void *blocks[8];
    size_t pitches[2];
    OK(hipMalloc(&blocks[0], 1));
    OK(hipMalloc(&blocks[1], 1));
    OK(hipMallocPitch(&blocks[2], &pitches[0], 257, 3));
    OK(hipMemAllocPitch(&blocks[3], &pitches[1], 256, 3, 4));
    OK(hipHostMalloc(&blocks[4], 1, MR_HIP_HOST_COHERENT));
    OK(hipHostAlloc(&blocks[5], 1, MR_HIP_HOST_MAPPED));
    OK(hipMallocHost(&blocks[6], 1));
    OK(hipMemAllocHost(&blocks[7], 1));
    assert_int_equal(pitches[0], 512);
    assert_int_equal(pitches[1], 256);
    for (size_t i = 0; i < MR_COUNT(blocks); i++) {
        assert_true(served(blocks[i]));
        assert_int_equal((uintptr_t)blocks[i] % 4096, 0);
        assert_int_equal(mr_sim_peek_pointer(sim, (uintptr_t)blocks[i]).kind,
                         i < 4 ? MOOR_DEVICE : MOOR_PINNED_COHERENT);
    }
    __typeof__(hipFree) *const frees[] = {hipFree, hipHostFree, hipFreeHost};
    for (size_t i = 0; i < MR_COUNT(blocks); i++) {
        OK(frees[i % MR_COUNT(frees)](blocks[i]));
        assert_false(served(blocks[i]));
    }
    uint64_t allocations = calls_of(MR_SIM_OP_ALLOC);
    for (int i = 0; i < 100; i++) {
        OK(hipFree(plain(100)));
        OK(hipHostFree(pinned(100)));
    }
    assert_int_equal(calls_of(MR_SIM_OP_ALLOC), allocations);
}

static void no_block_shows_what_an_earlier_one_left(void **state)
{
    (void)state;
    char *first = plain(1000);
    char *block = first;
    do {
        OK(hipMemsetAsync(block, 0xab, 1000, NULL));
        OK(hipFree(block));
        block = plain(1000);
    } while (block != first);
    char byte = 1;
    OK(hipMemcpy(&byte, block + 999, 1, MR_HIP_TO_HOST));
    assert_int_equal(byte, 0);
}

static void a_free_waits_for_every_device_in_use(void **state)
{
    (void)state;
    int current;
    mr_hip_stream stream = new_stream();
    char *block = plain(MR_MIB);
    assert_ok(mr_sim_write(sim, 0, stream, (uintptr_t)block, MR_MIB, 1));
    OK(hipFree(block));
    assert_ptr_equal(plain(MR_MIB), block);
    mr_sim_host_write(sim, (uintptr_t)block, MR_MIB, 2);
    assert_ok(mr_sim_write(sim, 0, stream, (uintptr_t)block, MR_MIB, 3));
    OK(hipFreeAsync(block, NULL));
    mr_sim_host_write(sim, (uintptr_t)plain(MR_MIB), MR_MIB, 4);
    assert_int_equal(mr_sim_count(sim).opened, 1);

    char *host = pinned(100);
    OK(hipSetDevice(1));
    stream = new_stream();
    OK(hipDeviceEnablePeerAccess(0, 0));
    assert_ok(mr_sim_write(sim, 1, stream, (uintptr_t)block, MR_MIB, 5));
    OK(hipFree(block));
    OK(hipGetDevice(&current));
    assert_int_equal(current, 1);
    mr_sim_host_write(sim, (uintptr_t)block, MR_MIB, 6);
    assert_ok(mr_sim_write(sim, 1, stream, (uintptr_t)host, 100, 7));
    OK(hipSetDevice(0));
    OK(hipHostFree(host));
    mr_sim_host_write(sim, (uintptr_t)host, 100, 8);
}

static void bad_calls_are_refused_and_change_nothing(void **state)
{
    (void)state;
    void *out = &out;
    size_t pitch;
    char bytes[101];
    char *first = plain(100);
    char *block = plain(100);
    char *host = pinned(100);
    OK(hipMalloc(&out, 0));
    assert_null(out);
    OK(hipFree(NULL));
    REFUSED(hipMalloc(NULL, 1));
    FAILS(hipMalloc(&out, SIZE_MAX), MR_HIP_OUT_OF_MEMORY);
    FAILS(hipMalloc(&out, CAPACITY + 1), MR_HIP_OUT_OF_MEMORY);
    REFUSED(hipMallocPitch(&out, &pitch, SIZE_MAX, 1));
    REFUSED(hipMemAllocPitch(&out, &pitch, 1, 1, 3));
    REFUSED(hipHostAlloc(&out, 1, MR_HIP_HOST_COHERENT));
    OK(hipFree(first));
    REFUSED(hipFree(first));
    REFUSED(hipFreeAsync(first, NULL));
    REFUSED(hipFree(block + 1));
    REFUSED(hipHostRegister(host, 100, 0));
    REFUSED(hipHostUnregister(host));
    REFUSED(hipMemGetHandleForAddressRange(&out, block, 100, 1, 0));
    REFUSED(hipMemcpy(bytes, block, 101, MR_HIP_TO_HOST));
    REFUSED(hipMemcpyAsync(block + 1, host, 100, MR_HIP_BY_ADDRESS, NULL));
    REFUSED(hipMemsetAsync(block, 0, 101, NULL));
    OK(hipMemsetAsync(block, 7, 100, NULL));
    OK(hipMemcpy(bytes, block, 100, MR_HIP_TO_HOST));
    assert_int_equal(bytes[99], 7);
    OK(hipFree(block));
    OK(hipHostFree(host));
}

static void the_rest_goes_to_the_runtime(void **state)
{
    (void)state;
    void *blocks[3];
    (void)plain(1);
    OK(hipMallocAsync(&blocks[0], 100, NULL));
    OK(hipMallocManaged(&blocks[1], 100, MR_HIP_ATTACH_GLOBAL));
    OK(hipHostMalloc(&blocks[2], 100, MR_HIP_HOST_PORTABLE | MR_HIP_HOST_NONCOHERENT));
    for (size_t i = 0; i < MR_COUNT(blocks); i++)
        assert_false(served(blocks[i]));
    uint64_t frees = calls_of(MR_SIM_OP_FREE);
    OK(hipFreeAsync(blocks[0], NULL));
    OK(hipFree(blocks[1]));
    OK(hipHostFree(blocks[2]));
    assert_int_equal(calls_of(MR_SIM_OP_FREE), frees + 3);
}

static void hip_5_is_left_alone(void **state)
{
    (void)state;
    controls()->version = MR_HIP_VERSION(5, 7);
    char *block = plain(100);
    assert_int_equal(mr_sim_count(sim).physical[0], mr_sim_size_at(sim, (uintptr_t)block));
    assert_false(served(block));
    OK(hipFree(block));
    assert_int_equal(mr_sim_count(sim).physical[0], 0);
}

static void queries_speak_of_blocks(void **state)
{
    (void)state;
    void *base;
    size_t size;
    unsigned flags;
    mr_hip_pointer found;
    char *first = plain(100);
    char *block = plain(1000);
    OK(hipMemGetAddressRange(&base, &size, block + 999));
    assert_ptr_equal(base, block);
    assert_int_equal(size, 1000);
    OK(hipMemPtrGetInfo(first, &size));
    assert_int_equal(size, 100);
    FAILS(hipMemGetAddressRange(&base, &size, block + 1000), MR_HIP_NOT_FOUND);

    uint64_t values[3] = {0, UINT64_MAX, 0};
    uint64_t other_id = 0;
    mr_hip_pointer_attribute which[] = {MR_HIP_POINTER_BASE, MR_HIP_POINTER_SIZE,
                                        MR_HIP_POINTER_BUFFER_ID};
    OK(hipDrvPointerGetAttributes(3, which, (void *[]){values, values + 1, values + 2}, block + 8));
    assert_int_equal(values[0], (uintptr_t)block);
    assert_int_equal(values[1], (uint64_t)UINT32_MAX << 32 | 1000);
    OK(hipPointerGetAttribute(&other_id, MR_HIP_POINTER_BUFFER_ID, first));
    assert_int_not_equal(other_id, values[2]);
    controls()->wide_attributes = true;
    OK(hipPointerGetAttribute(&size, MR_HIP_POINTER_SIZE, plain(5 * MR_GIB + 1)));
    assert_int_equal(size, 5 * MR_GIB + 1);

    bool on[2];
    OK(hipPointerSetAttribute(&(unsigned){1}, MR_HIP_POINTER_SYNC_MEMOPS, block));
    OK(hipPointerSetAttribute(&(unsigned){0}, MR_HIP_POINTER_SYNC_MEMOPS, first));
    OK(hipPointerGetAttribute(&on[0], MR_HIP_POINTER_SYNC_MEMOPS, block));
    OK(hipPointerGetAttribute(&on[1], MR_HIP_POINTER_SYNC_MEMOPS, first));
    assert_true(on[0] && !on[1]);

    char *host = pinned(100);
    OK(hipHostGetFlags(&flags, host));
    assert_int_equal(flags, MR_HIP_HOST_PORTABLE);
    REFUSED(hipHostGetFlags(&flags, block));
    OK(hipPointerGetAttributes(&found, host + 1));
    assert_true(found.type == MR_HIP_MEMORY_HOST && found.flags == MR_HIP_HOST_PORTABLE);
    OK(hipFree(block));
    OK(hipPointerGetAttributes(&found, block));
    assert_int_equal(found.type, MR_HIP_MEMORY_UNKNOWN);
}

/* ---- The cache ---- */

static void cached_memory_counts_as_free_and_can_be_had(void **state)
{
    (void)state;
    void *all;
    OK(hipFree(plain(100 * MR_MIB)));
    assert_true(mr_sim_count(sim).physical[0] >= 100 * MR_MIB);
    assert_int_equal(free_bytes(), CAPACITY);
    OK(hipExtMallocWithFlags(&all, CAPACITY, MR_HIP_FINE_GRAINED));
    OK(hipGetLastError());
    OK(hipFree(all));
    OK(hipFree(plain(100 * MR_MIB)));
    OK(hipMallocAsync(&all, CAPACITY, NULL));
    OK(hipFree(all));
    OK(hipFree(plain(MR_GIB)));
    assert_true(mr_sim_count(sim).physical[0] <= CAPACITY / 32);
}

static void the_limit_holds(void **state)
{
    (void)state;
    void *refused = &refused;
    assert_int_equal(setenv("MOORAGE_LIMIT", "1G", 1), 0);
    assert_int_equal(free_bytes(), MR_GIB);
    (void)plain(768 * MR_MIB);
    assert_int_equal(free_bytes(), 256 * MR_MIB);
    FAILS(hipMalloc(&refused, 512 * MR_MIB), MR_HIP_OUT_OF_MEMORY);
    assert_null(refused);
}

/* ---- The last error ---- */

/* After an error that the program has not read. */
#define LEAVES_THE_LAST_ERROR(call)                                                                \
    do {                                                                                           \
        mr_hip_result expected = version >= MR_HIP_VERSION(7, 0) ? MR_HIP_INVALID_DEVICE : 0;      \
        assert_int_equal(hipSetDevice(-1), MR_HIP_INVALID_DEVICE);                                 \
        OK(call);                                                                                  \
        assert_int_equal(hipPeekAtLastError(), expected);                                          \
        assert_int_equal(hipGetLastError(), expected);                                             \
        OK(hipGetLastError());                                                                     \
    } while (0)

static void only_the_programs_failures_are_its_last_error(void **state)
{
    (void)state;
    void *block;
    size_t available;
    const size_t size = 5 * MR_MIB;
    char *bytes = calloc(1, size);
    mr_sim_fail_nth(sim, MR_SIM_ONLY(MR_SIM_OP_ALLOC), 1, MOOR_ERR_OUT_OF_MEMORY);
    LEAVES_THE_LAST_ERROR(hipMalloc(&block, size));
    LEAVES_THE_LAST_ERROR(hipMemcpy(block, bytes, size, MR_HIP_TO_DEVICE));
    LEAVES_THE_LAST_ERROR(hipMemGetInfo(&available, &available));
    LEAVES_THE_LAST_ERROR(hipFree(block));
    LEAVES_THE_LAST_ERROR(hipExtMallocWithFlags(&block, CAPACITY, MR_HIP_FINE_GRAINED));
    OK(hipFree(block));
    assert_int_equal(hipSetDevice(-1), MR_HIP_INVALID_DEVICE);
    block = plain(1);
    REFUSED(hipFree((char *)block + 1));
    OK(hipGetLastError());
    free(bytes);
}

/* ---- Captures and resets ---- */

static void a_capture_is_spared_where_the_runtime_would_spare_it(void **state)
{
    (void)state;
    mr_hip_graph graph;
    mr_hip_capture_mode mode = MR_HIP_MODE_RELAXED;
    mr_hip_stream stream = new_stream();
    mr_hip_stream other = new_stream();
    char *kept = plain(100);
    char *blocks[] = {plain(100), plain(100)};
    OK(hipStreamBeginCapture(stream, MR_HIP_MODE_GLOBAL));
    REFUSED(hipFreeAsync(kept, stream));
    OK(hipFreeAsync(blocks[0], other));
    OK(hipThreadExchangeStreamCaptureMode(&mode));
    assert_ok(mr_sim_write(sim, 0, other, (uintptr_t)blocks[1], 100, 1));
    OK(hipFree(blocks[1]));
    mr_sim_host_write(sim, (uintptr_t)blocks[1], 100, 2);
    assert_true(served(plain(64 * MR_MIB)));
    OK(hipThreadExchangeStreamCaptureMode(&mode));
    OK(hipStreamEndCapture(stream, &graph));
    uint64_t allocations = calls_of(MR_SIM_OP_ALLOC);
    OK(hipFree(plain(100)));
    assert_int_equal(calls_of(MR_SIM_OP_ALLOC), allocations);
}

static void a_capture_is_ruined_where_the_runtime_would_ruin_it(void **state)
{
    (void)state;
    void *refused;
    mr_hip_graph graph;
    mr_hip_stream stream = new_stream();
    char *block = plain(4 * MR_MIB);
    char *bytes = calloc(4, MR_MIB);
    for (int call = 0; call < 3; call++) {
        OK(hipStreamBeginCapture(stream, MR_HIP_MODE_GLOBAL));
        if (call == 0)
            FAILS(hipMalloc(&refused, 100), MR_HIP_CAPTURE_UNSUPPORTED);
        else if (call == 1)
            FAILS(hipFree(block), MR_HIP_CAPTURE_UNSUPPORTED);
        else
            FAILS(hipMemcpy(block, bytes, 4 * MR_MIB, MR_HIP_TO_DEVICE), MR_HIP_CAPTURE_IMPLICIT);
        assert_int_not_equal(hipStreamEndCapture(stream, &graph), MR_HIP_SUCCESS);
    }
    mr_sim_clear_violations(sim);
    OK(hipFree(block));
    free(bytes);
}

static void a_capture_on_the_threads_stream_is_followed_too(void **state)
{
    (void)state;
    mr_hip_graph graph;
    mr_hip_stream other = new_stream();
    char *block = plain(100);
    OK(hipStreamBeginCapture_spt(NULL, MR_HIP_MODE_GLOBAL));
    OK(hipFreeAsync(block, other));
    OK(hipStreamEndCapture(PRE_HIP_PER_THREAD, &graph));
    uint64_t allocations = calls_of(MR_SIM_OP_ALLOC);
    OK(hipFree(plain(100)));
    assert_int_equal(calls_of(MR_SIM_OP_ALLOC), allocations);
}

static void reset_beside(int devices)
{
    start_on(devices);
    char *host = pinned(100);
    char *block = plain(MR_MIB);
    assert_ok(mr_sim_write(sim, 0, new_stream(), (uintptr_t)block, MR_MIB, 1));
    OK(hipDeviceReset());
    assert_false(served(block));
    assert_int_equal(mr_sim_count(sim).physical[0], 0);
    assert_int_equal(served(host), devices > 1);
    assert_int_equal(mr_sim_count(sim).pinned != 0, devices > 1);
    if (devices > 1) {
        OK(hipHostFree(host));
        REFUSED(hipHostFree(host));
    }
    block = plain(MR_MIB);
    assert_false(served(block));
    assert_ok(mr_sim_write(sim, 0, NULL, (uintptr_t)block, MR_MIB, 2));
    OK(hipFree(block));
    assert_int_equal(free_bytes(), CAPACITY);
}

static void a_reset_of_the_only_device_frees_pinned_memory_too(void **state)
{
    (void)state;
    reset_beside(1);
}

static void a_reset_of_one_of_two_devices_spares_it(void **state)
{
    (void)state;
    reset_beside(2);
    OK(hipSetDevice(1));
    assert_true(served(plain(1)));
}

/* ---- Copies and other processes ---- */

static void large_pageable_copies_are_staged_after_64_mib(void **state)
{
    (void)state;
    const size_t size = 9 * MR_MIB + 3;
    uint64_t seed = 1;
    unsigned char *bytes = calloc(3, size);
    mr_hip_stream stream = new_stream();
    char *block = plain(size);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (unsigned char)test_random(&seed);
    for (size_t i = 0; i < 7; i++)
        OK(hipMemcpy(block, bytes + size, size, MR_HIP_TO_DEVICE));
    assert_int_equal(calls_of(MR_SIM_OP_COPY), 7);
    OK(hipMemcpy(block, bytes, size, MR_HIP_TO_DEVICE));
    OK(hipMemcpyDtoHAsync(bytes + size, block, size, stream));
    assert_memory_equal(bytes, bytes + size, size);
    OK(hipMemcpyAsync(block, bytes + 1, size, MR_HIP_BY_ADDRESS, stream));
    memset(bytes, 0, size);
    OK(hipStreamSynchronize(stream));
    OK(hipStreamDestroy(stream));
    OK(hipMemcpy_spt(bytes + 2 * size, block, size, MR_HIP_TO_HOST));
    assert_memory_equal(bytes + size + 1, bytes + 2 * size, size - 1);
    OK(hipFree(block));
    free(bytes);
    assert_int_equal(calls_of(MR_SIM_OP_COPY) > 7 + 4, mr_cpu_allowance() > 1);
    OK(hipDeviceReset());
}

/* The model shares device memory only within a process, so the handle is made to look foreign. */
static void disguise(mr_hip_ipc_handle *handle)
{
    handle->bytes[4] ^= 1;
}

static void a_handle_opens_the_block_and_dies_with_it(void **state)
{
    (void)state;
    mr_hip_ipc_handle handle;
    void *opened;
    void *base;
    size_t size;
    (void)plain(100);
    char *block = plain(1000);
    mr_sim_host_write(sim, (uintptr_t)block, 1000, 5);
    REFUSED(hipIpcGetMemHandle(&handle, pinned(100)));
    OK(hipIpcGetMemHandle(&handle, block));
    REFUSED(hipIpcOpenMemHandle(&opened, handle, MR_HIP_IPC_LAZY_PEER));
    disguise(&handle);
    OK(hipIpcOpenMemHandle(&opened, handle, MR_HIP_IPC_LAZY_PEER));
    assert_ok(mr_sim_check(sim, 0, NULL, (uintptr_t)opened, 1000, 5));
    OK(hipMemGetAddressRange(&base, &size, (char *)opened + 999));
    assert_ptr_equal(base, opened);
    assert_int_equal(size, 1000);
    REFUSED(hipFree(opened));
    OK(hipIpcCloseMemHandle(opened));
    OK(hipFree(block));
    (void)plain(1000);
    REFUSED(hipIpcOpenMemHandle(&opened, handle, MR_HIP_IPC_LAZY_PEER));
}

/* Moorage keeps the segment for the importer, but the reset frees it. */
static void a_segment_that_a_reset_took_is_never_freed_again(void **state)
{
    (void)state;
    mr_hip_ipc_handle handle;
    void *opened;
    char *block = plain(1000);
    OK(hipIpcGetMemHandle(&handle, block));
    disguise(&handle);
    OK(hipSetDevice(1));
    OK(hipIpcOpenMemHandle(&opened, handle, MR_HIP_IPC_LAZY_PEER));
    OK(hipSetDevice(0));
    OK(hipDeviceReset());
    OK(hipIpcCloseMemHandle(opened));
    mr_sim_clear_violations(sim);
    uint64_t frees = calls_of(MR_SIM_OP_FREE);
    OK(hipDeviceReset());
    assert_int_equal(calls_of(MR_SIM_OP_FREE), frees);
    /* The address may be the runtime's own by now. */
    uint64_t fills = calls_of(MR_SIM_OP_FILL);
    (void)hipMemsetAsync(block, 0, 1, NULL);
    assert_int_equal(calls_of(MR_SIM_OP_FILL), fills + 1);
    mr_sim_clear_violations(sim);
}

static void allocate_in_a_child(void)
{
    void *block;
    uint64_t allocations = calls_of(MR_SIM_OP_ALLOC);
    must(hipMalloc(&block, 100) == MR_HIP_SUCCESS && hipFree(block) == MR_HIP_SUCCESS);
    must(calls_of(MR_SIM_OP_ALLOC) == allocations + 1);
}

static void a_child_of_fork_is_left_to_the_runtime(void **state)
{
    (void)state;
    char *block = plain(100);
    assert_int_equal(child_finish(child_start(allocate_in_a_child)), 0);
    OK(hipFree(block));
}

/* ---- What it says ---- */

/* The runtime makes the pitched allocation by calling hipMallocPitch, which must not count again.
 */
static void serve_one_and_fall_back(void)
{
    void *block;
    size_t pitch;
    must(setenv("MOORAGE_POLICY", "paged", 1) == 0);
    start_on(2);
    must(hipMalloc(&block, 0) == 0 && hipMallocHost(&block, 1) == 0);
    must(hipMemAllocPitch(&block, &pitch, 1, 1, 4) == 0);
    exit(0);
}

static void one_line_says_what_was_served_and_strict_makes_a_fallback_fatal(void **state)
{
    (void)state;
    child_says(serve_one_and_fall_back, 0,
               "moorage: served 0 device, 0 stream-ordered and 1 pinned allocations "
               "for test_preload_hip; 0 copies, 0 IPC imports; 1 went to the driver "
               "(the heap is paged)\n");
    assert_int_equal(setenv("MOORAGE_STRICT", "1", 1), 0);
    child_says(serve_one_and_fall_back, EX_UNAVAILABLE,
               "moorage: error: an allocation went to the driver under "
               "--strict: the heap is paged\n");
}

/* ---- Seeded programs ---- */

static void *run_program(void *number)
{
    uint64_t seed = (uintptr_t)number + 1;
    int device = (int)(seed % 2);
    mr_hip_stream streams[2];
    struct {
        void *base;
        size_t size;
        uint64_t tag;
    } slots[16] = {{0}};
    must(hipSetDevice(device) == 0);
    for (size_t i = 0; i < MR_COUNT(streams); i++)
        must(hipStreamCreateWithFlags(&streams[i], MR_HIP_STREAM_NON_BLOCKING) == 0);
    for (uint64_t step = 1; step <= 1000; step++) {
        size_t index = test_below(&seed, MR_COUNT(slots));
        __typeof__(*slots) *slot = &slots[index];
        mr_hip_stream stream = streams[index % 2];
        if (slot->base != NULL) {
            must_do(
                mr_sim_check(sim, device, stream, (uintptr_t)slot->base, slot->size, slot->tag));
            must(hipFree(slot->base) == 0);
        }
        slot->size = 1 + test_below(&seed, (size_t)1 << test_below(&seed, 24));
        slot->tag = step << 8 | (uintptr_t)number;
        must((index < 4 ? hipMallocHost : hipMalloc)(&slot->base, slot->size) == 0);
        must(served(slot->base) && hipGetLastError() == 0);
        must_do(mr_sim_write(sim, device, stream, (uintptr_t)slot->base, slot->size, slot->tag));
    }
    return NULL;
}

static void seeded_programs_keep_their_bytes(void **state)
{
    (void)state;
    pthread_t threads[3];
    for (uintptr_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_program, (void *)i), 0);
    for (size_t i = 0; i < MR_COUNT(threads); i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LIMITED(every_form_is_served_in_whole_pages),
        TEST(no_block_shows_what_an_earlier_one_left),
        LIMITED(a_free_waits_for_every_device_in_use),
        TEST(bad_calls_are_refused_and_change_nothing),
        TEST(the_rest_goes_to_the_runtime),
        TEST(hip_5_is_left_alone),
        TEST(queries_speak_of_blocks),
        TEST(cached_memory_counts_as_free_and_can_be_had),
        TEST(the_limit_holds),
        TEST(only_the_programs_failures_are_its_last_error),
        TEST(a_capture_is_spared_where_the_runtime_would_spare_it),
        TEST(a_capture_is_ruined_where_the_runtime_would_ruin_it),
        TEST(a_capture_on_the_threads_stream_is_followed_too),
        cmocka_unit_test_teardown(a_reset_of_the_only_device_frees_pinned_memory_too, judge),
        cmocka_unit_test_teardown(a_reset_of_one_of_two_devices_spares_it, judge),
        TEST(large_pageable_copies_are_staged_after_64_mib),
        TEST(a_handle_opens_the_block_and_dies_with_it),
        TEST(a_segment_that_a_reset_took_is_never_freed_again),
        TEST(a_child_of_fork_is_left_to_the_runtime),
        cmocka_unit_test(one_line_says_what_was_served_and_strict_makes_a_fallback_fatal),
        TEST(seeded_programs_keep_their_bytes),
    };
    const int versions[] = {MR_HIP_VERSION(6, 4), MR_HIP_VERSION(7, 1)};
    int failed = 0;
    for (size_t i = 0; i < MR_COUNT(versions) * MR_COUNT(tests); i++) {
        version = versions[i / MR_COUNT(tests)];
        failed += !child_passes(tests[i % MR_COUNT(tests)]);
    }
    return failed;
}
