/* A scene for tests of pinned memory. Its teardown also expects that nothing is left mapped. */
#ifndef TESTS_PIN_PINS_H
#define TESTS_PIN_PINS_H

#include "pin/machine.h"
#include "support/scene.h"

#include <moorage/copy.h>
#include <moorage/host.h>

#include <sys/mman.h>
#include <unistd.h>

#define MIB MR_MIB
#define SMALL_PAGE ((size_t)getpagesize())

#define OWN_SIZE (256 * MIB)
#define REGISTER MR_SIM_ONLY(MR_SIM_OP_HOST_REGISTER)

/* The caller's own memory: OWN_SIZE private bytes. The teardown expects them still mapped. */
static char *own;
static size_t mapped_at_start;

/* `file` may be -1. */
static inline char *map_with(size_t size, int protection, int flags, int file)
{
    void *memory = mmap(NULL, size, protection, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}

static inline void unmap(void *memory, size_t size)
{
    assert_int_equal(munmap(memory, size), 0);
}

static inline bool is_mapped(const void *pointer, size_t size)
{
    uintptr_t start = mr_align_down((uintptr_t)pointer, SMALL_PAGE);
    return msync((void *)start, (uintptr_t)pointer + size - start, MS_ASYNC) == 0;
}

static inline int pins_set_up(void **state)
{
    assert_int_equal(unsetenv("MOORAGE_HUGE_PAGES"), 0);
    own = map_with(OWN_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, -1);
    mapped_at_start = machine_mapped();
    return scene_set_up(state);
}

static inline int pins_tear_down(void **state)
{
    (void)state;
    machine_restore();
    scene_close();
    assert_int_equal(machine_mapped(), mapped_at_start);
    assert_true(is_mapped(own, OWN_SIZE));
    return munmap(own, OWN_SIZE);
}

#define PINS(test) cmocka_unit_test_setup_teardown(test, pins_set_up, pins_tear_down)

#define assert_message_has(part) assert_contains(moor_error_message(), part)

#define model_with(...) scene_open(&(mr_sim_options){__VA_ARGS__}, NULL)

/* From now on pools fault nothing in, for tests that would spend their time on that. */
static inline void spare_the_ram(void)
{
    rig.backend->pins_lazily = true;
}

/* ---- Pools ---- */

#define HOST(...) ((moor_host_options){.struct_size = sizeof(moor_host_options), __VA_ARGS__})
#define PLAIN HOST(.flags = 0)

/* A size of 0 makes a growing one. */
static inline moor_status try_pool(int device, size_t size, moor_host_options host,
                                   moor_pool **pool)
{
    moor_pool_options options = {sizeof options, MOOR_PINNED, device, .size = size, .host = &host};
    return moor_pool_create(ctx, &options, pool);
}

static inline moor_pool *pinned_pool(int device, size_t size, moor_host_options host)
{
    moor_pool *pool = NULL;
    assert_ok(try_pool(device, size, host, &pool));
    return pool;
}

static inline char *base_of(moor_pool *fixed)
{
    void *base = NULL;
    size_t size;
    assert_ok(moor_pool_region(fixed, &base, &size));
    return base;
}

static inline moor_status try_take(moor_pool *pool, size_t size)
{
    void *block;
    return moor_alloc(pool, size, NULL, &block);
}

static inline void destroy(moor_pool *pool)
{
    assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
}

static inline size_t registered(void)
{
    return mr_sim_count(rig.sim).registered;
}

/* Expects that a fixed pool cannot be made and leaves nothing, and keeps the message. */
static inline void expect_refusal(int device, size_t size, moor_host_options host,
                                  moor_status expected)
{
    moor_pool *pool = NULL;
    size_t before = registered();
    size_t mapped = machine_mapped();
    assert_status(try_pool(device, size, host, &pool), expected);
    assert_null(pool);
    assert_int_equal(registered(), before);
    assert_int_equal(machine_mapped(), mapped);
}

/* ---- Holds ---- */

#define hold(base, size) assert_ok(moor_host_register(ctx, base, size, 0, NULL))
#define let_go(base, size) assert_ok(moor_host_unregister(ctx, base, size))

#define REGISTERING(...)                                                                           \
    (&(moor_register_options){.struct_size = sizeof(moor_register_options), __VA_ARGS__})

static inline moor_status try_alias(const void *pointer, size_t length, int device)
{
    void *alias;
    return moor_host_device_pointer(ctx, pointer, length, device, &alias);
}

static inline uintptr_t alias_of(const void *pointer, size_t length, int device)
{
    void *alias = NULL;
    assert_ok(moor_host_device_pointer(ctx, pointer, length, device, &alias));
    return (uintptr_t)alias;
}

static inline size_t piece_count(const void *pointer, size_t length)
{
    size_t count = SIZE_MAX;
    assert_ok(moor_host_pieces(ctx, pointer, length, NULL, 0, &count));
    return count;
}

/* ---- The driver's own view ---- */

static inline mr_sim_pins pins_in(const void *pointer, size_t size)
{
    return mr_sim_pins_in(rig.sim, (uintptr_t)pointer, size);
}

#define assert_pinned(pointer, size) assert_int_equal(pins_in(pointer, size).bytes, size)
#define assert_not_pinned(pointer, size) assert_int_equal(pins_in(pointer, size).bytes, 0)
#define assert_in_one_piece(pointer, size)                                                         \
    do {                                                                                           \
        assert_pinned(pointer, size);                                                              \
        assert_int_equal(pins_in(pointer, size).count, 1);                                         \
    } while (0)

static inline uint64_t calls_of(mr_sim_op op)
{
    return mr_sim_count(rig.sim).calls_of[op];
}

static inline uintptr_t true_alias(const void *pointer, int device)
{
    uintptr_t alias = 0;
    mr_backend *model = mr_sim_backend(rig.sim);
    assert_ok(model->ops->host_alias(model, device, (uintptr_t)pointer, &alias));
    return alias;
}

/* The application's own asynchronous copy to device 0. */
static inline void raw_copy(moor_stream *stream, void *to, const void *from, size_t size)
{
    assert_ok(rig.backend->ops->copy(rig.backend, 0, moor_stream_native(stream),
                                     (mr_route){.direction = MR_TO_DEVICE},
                                     (moor_transfer){to, from, size}));
}

static inline uintptr_t pin_as_another_library(const void *base, size_t size)
{
    uintptr_t alias = 0;
    assert_ok(mr_sim_foreign_register(rig.sim, 0, (uintptr_t)base, size, &alias));
    return alias;
}

static inline void unpin_as_another_library(const void *base, size_t size)
{
    assert_ok(mr_sim_foreign_unregister(rig.sim, (uintptr_t)base, size));
}

#endif
