/* A NIC keeps the pages that it was given, whatever is mapped at their address later. Each test
 * puts new pages at an old address twice: under a naive cache, which must lose the peer's write,
 * and under Moorage's, which must not. A transport in user space cannot show this, so it needs
 * verbs. */
#include "transport/wire.h"

#include <moorage/sleep.h>

#include <infiniband/verbs.h>

/* Gives CHUNK bytes at `memory` other pages. */
typedef void replace_fn(char *memory);

static port *via;
static moor_pool *pool;

/* The naive cache knows a registration by its address, and never forgets it. */
static fate under_naive_cache(char *memory, replace_fn *replace)
{
    held any = hold(via, peer.bytes, 8);
    struct ibv_pd *domain = ((struct ibv_mr *)any.key.handle)->pd;
    let_go(any);
    assert_ok(moor_rdma_invalidate(via->nic, peer.bytes, 8));

    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    struct ibv_mr *cached = ibv_reg_mr(domain, memory, CHUNK, access);
    assert_non_null(cached);
    moor_key key = {.remote_address = (uintptr_t)memory, .remote_key = cached->rkey};
    assert_int_equal(peer_writes(via, key, memory, CHUNK), ARRIVED);
    replace(memory);
    fate result = peer_writes(via, key, memory, CHUNK);
    assert_int_equal(ibv_dereg_mr(cached), 0);
    return result;
}

static fate write_through_cache(char *memory, moor_key *key)
{
    held lease = hold(via, memory, CHUNK);
    fate result = peer_writes(via, lease.key, memory, CHUNK);
    let_go(lease);
    *key = lease.key;
    return result;
}

typedef enum caching {
    DROPPED,
    KEPT
} caching;

/* `expected` makes sure that the cache had an entry that could go stale. */
static void compare_caches(char *memory, replace_fn *replace, caching expected)
{
    assert_int_equal(under_naive_cache(memory, replace), LOST);

    moor_key first, again, fresh;
    assert_int_equal(write_through_cache(memory, &first), ARRIVED);
    assert_int_equal(write_through_cache(memory, &again), ARRIVED);
    assert_int_equal(again.generation == first.generation, expected == KEPT);
    assert_int_equal(pinned() != 0, expected == KEPT);
    replace(memory);
    assert_int_equal(write_through_cache(memory, &fresh), ARRIVED);
    assert_int_not_equal(fresh.generation, again.generation);
    assert_int_equal(peer_writes(via, again, memory, CHUNK), DENIED);
}

/* ---- Moorage's own memory ---- */

#define BLOCK (2 * MIB)

static void take_again(char *memory)
{
    assert_ptr_equal(take_with(pool, BLOCK, NULL, (moor_alloc_options){.address = memory}), memory);
}

static void trim(char *memory)
{
    give(memory);
    assert_ok(moor_pool_trim(pool, 0));
    assert_int_equal(stats_of(pool).reserved, 0);
    take_again(memory);
}

static void compare_on_pool(moor_pool_options options, replace_fn *replace)
{
    via = PLAIN_PORT;
    pool = pool_with(options);
    compare_caches(take(pool, BLOCK), replace, KEPT);
}

TEST(a_paged_pool_is_trimmed)
{
    compare_on_pool((moor_pool_options){.policy = MOOR_POLICY_PAGED}, trim);
}

/* Segments come back at the same address only because the kernel fills the same hole again. */
TEST(a_segmented_pool_is_trimmed)
{
    compare_on_pool((moor_pool_options){.policy = MOOR_POLICY_SEGMENTED}, trim);
}

TEST(a_pinned_pool_is_trimmed)
{
    compare_on_pool((moor_pool_options){.kind = MOOR_PINNED}, trim);
}

static void make_pool_anew(char *memory)
{
    assert_ok(moor_pool_destroy(pool, MOOR_DESTROY_FORCE));
    pool = pool_with((moor_pool_options){.size = BLOCK});
    take_again(memory);
}

TEST(a_pool_is_destroyed_and_another_takes_its_address)
{
    compare_on_pool((moor_pool_options){.size = BLOCK}, make_pool_anew);
}

static void sleep_and_wake(__attribute__((unused)) char *memory)
{
    assert_ok(moor_pool_tag(pool, "weights"));
    assert_ok(moor_sleep(ctx, "weights", 0));
    assert_ok(moor_wake(ctx, "weights"));
}

TEST(a_pool_sleeps_and_wakes)
{
    compare_on_pool((moor_pool_options){.policy = MOOR_POLICY_PAGED}, sleep_and_wake);
}

/* The freed page moves behind a live block to be part of a larger one, which then stays. */
static void move_page_away(char *memory)
{
    uint64_t moved = stats_of(pool).pages_moved;
    (void)take(pool, BLOCK);
    give(memory);
    (void)take(pool, 2 * BLOCK);
    assert_true(stats_of(pool).pages_moved > moved);
    take_again(memory);
}

TEST(a_page_moves_and_another_takes_its_place)
{
    compare_on_pool((moor_pool_options){.policy = MOOR_POLICY_PAGED}, move_page_away);
}

/* ---- Other memory ---- */

static void unmap_and_map(char *memory)
{
    unmap(memory, CHUNK);
    (void)map_at(memory, CHUNK);
}

static void compare_on_mapping(uint64_t flags, replace_fn *replace)
{
    via = PORT(.flags = flags);
    char *memory = map_at(NULL, CHUNK);
    compare_caches(memory, replace, flags != 0 ? KEPT : DROPPED);
    assert_ok(moor_rdma_invalidate(via->nic, memory, CHUNK));
    assert_int_equal(pinned(), 0);
    unmap(memory, CHUNK);
}

TEST(foreign_memory_is_remapped)
{
    compare_on_mapping(0, unmap_and_map);
}

static void invalidate_and_remap(char *memory)
{
    assert_ok(moor_rdma_invalidate(via->nic, memory + CHUNK - 1, 1));
    unmap_and_map(memory);
}

TEST(kept_memory_is_invalidated_and_remapped)
{
    compare_on_mapping(MOOR_NIC_KEEP_FOREIGN, invalidate_and_remap);
}

static void map_over_one_page(char *memory)
{
    (void)map_at(memory + CHUNK / 2, mr_system_page());
}

static void discard(char *memory)
{
    assert_int_equal(madvise(memory, CHUNK, MADV_DONTNEED), 0);
}

static void move_another_in(char *memory)
{
    char *other = map_at(NULL, CHUNK);
    assert_ptr_equal(mremap(other, CHUNK, CHUNK, MREMAP_MAYMOVE | MREMAP_FIXED, memory), memory);
}

/* The old address stays mapped, and is empty. */
static void move_pages_out(char *memory)
{
    char *moved = mremap(memory, CHUNK, CHUNK, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
    assert_true(moved != MAP_FAILED);
    unmap(moved, CHUNK);
}

static void watched(void **state)
{
    compare_on_mapping(MOOR_NIC_WATCH_FOREIGN, *(replace_fn **)*state);
}

#define WATCHED(replace)                                                                           \
    {                                                                                              \
        "watched_memory: " #replace, watched, wire_set_up, wire_tear_down,                         \
            (replace_fn *[]){replace},                                                             \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        WIRE(a_paged_pool_is_trimmed),
        WIRE(a_segmented_pool_is_trimmed),
        WIRE(a_pinned_pool_is_trimmed),
        WIRE(a_pool_is_destroyed_and_another_takes_its_address),
        WIRE(a_pool_sleeps_and_wakes),
        WIRE(a_page_moves_and_another_takes_its_place),
        WIRE(foreign_memory_is_remapped),
        WIRE(kept_memory_is_invalidated_and_remapped),
        WATCHED(unmap_and_map),
        WATCHED(map_over_one_page),
        WATCHED(discard),
        WATCHED(move_another_in),
        WATCHED(move_pages_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
