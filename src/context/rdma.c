/* The public calls on NICs. */
#include "context/context.h"

#include "base/args.h"
#include "rdma/lease.h"

/* Far above any address, and far enough below the end for rounding not to wrap. */
#define ADDRESS_LIMIT ((uintptr_t)1 << 60)

moor_status moor_nic_open(moor_context *context, const moor_nic_options *options, moor_nic **nic)
{
    moor_nic_options given;
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(options);
    MR_REQUIRE(nic);
    MR_TRY(mr_struct_read(&given, sizeof given, options));
    return mr_nic_open(&context->nic_list, &given, nic);
}

moor_status moor_nic_close(moor_nic *nic)
{
    if (nic == NULL)
        return MOOR_OK;
    MR_SKIP_FORKED(nic->allocator);
    return mr_nic_close(nic);
}

moor_status moor_nic_get_stats(moor_nic *nic, moor_nic_stats *stats)
{
    moor_nic_stats own;
    MR_REQUIRE(nic);
    MR_REFUSE_FORKED(nic->allocator);
    MR_REQUIRE(stats);
    mr_nic_read_stats(nic, &own);
    return mr_struct_write(stats, &own, sizeof own);
}

static moor_status read_rights(uint64_t access, uint64_t *rights)
{
    if (access > MR_RIGHTS)
        return mr_fail(MOOR_ERR_INVALID, "unknown access rights %#llx", (unsigned long long)access);
    bool written = (access & (MOOR_ACCESS_REMOTE_WRITE | MOOR_ACCESS_REMOTE_ATOMIC)) != 0;
    *rights = access | (written ? MOOR_ACCESS_LOCAL_WRITE : 0);
    return MOOR_OK;
}

MR_INLINE bool within_reach(const void *pointer, size_t length)
{
    return ((uintptr_t)pointer | length) < ADDRESS_LIMIT;
}

static moor_status check_range(const void *pointer, size_t length)
{
    if (!within_reach(pointer, length))
        return mr_fail(MOOR_ERR_TOO_LARGE, "%zu bytes at %p are out of reach", length, pointer);
    return MOOR_OK;
}

static moor_status check_fixed(const moor_pool *pool)
{
    if (mr_pool_is_private(pool) || mr_heap_region(pool->heap) == NULL)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "only a fixed pool can be attached; use moor_rdma_acquire for any other");
    return MOOR_OK;
}

static moor_status check_nics(const mr_allocator *allocator, moor_nic *const *nics, size_t count)
{
    if (count == 0)
        return mr_fail(MOOR_ERR_INVALID, "a pool must be attached to at least one NIC");
    for (size_t i = 0; i < count; i++) {
        if (nics[i] == NULL || nics[i]->allocator != allocator)
            return mr_fail(MOOR_ERR_INVALID, "nics[%zu] is no NIC of the pool's context", i);
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (nics[earlier] == nics[i])
                return mr_fail(MOOR_ERR_INVALID, "nics[%zu] is listed twice", i);
        }
    }
    return MOOR_OK;
}

moor_status moor_rdma_attach(moor_pool *pool, moor_nic *const *nics, size_t count, uint64_t access,
                             uint64_t flags)
{
    uint64_t rights;
    MR_REQUIRE_POOL(pool);
    MR_REQUIRE(nics);
    if ((flags & ~(uint64_t)MOOR_ATTACH_FORCE) != 0)
        return mr_fail(MOOR_ERR_INVALID, "unknown flags for moor_rdma_attach");
    MR_TRY(read_rights(access, &rights));
    MR_TRY(check_nics(mr_pool_allocator(pool), nics, count));
    MR_TRY(check_fixed(pool));
    return mr_attach(pool->heap, nics, count, rights, flags != 0);
}

moor_status moor_rdma_detach(moor_pool *pool)
{
    MR_REQUIRE(pool);
    MR_SKIP_FORKED(mr_pool_allocator(pool));
    MR_TRY(check_fixed(pool));
    return mr_heap_detach(pool->heap);
}

moor_status moor_rdma_key(moor_nic *nic, const void *pointer, size_t length, moor_key *key)
{
    moor_key found = MOOR_KEY_INIT;
    MR_REQUIRE(nic);
    MR_REFUSE_FORKED(nic->allocator);
    MR_REQUIRE(key);
    MR_TRY(check_range(pointer, length));
    uintptr_t start = (uintptr_t)pointer;
    MR_TRY(mr_part_key(nic, (mr_want){start, start + mr_max(length, 1), 0}, &found));
    if (key->struct_size != sizeof found)
        return mr_struct_write(key, &found, sizeof found);
    *key = found;
    return MOOR_OK;
}

/* Out of line, so that a hit needs no stack frame for it. */
static MR_NOINLINE moor_status acquire_general(moor_nic *nic, const void *pointer, size_t length,
                                               uint64_t access, moor_key *key, moor_lease **lease)
{
    mr_want want = {(uintptr_t)pointer, (uintptr_t)pointer + length, 0};
    moor_key found = MOOR_KEY_INIT;
    moor_lease *got;
    if (nic == NULL || pointer == NULL || length == 0 || key == NULL || lease == NULL)
        return mr_fail(MOOR_ERR_INVALID, "moor_rdma_acquire takes no NULL, and no length of 0");
    MR_REFUSE_FORKED(nic->allocator);
    MR_TRY(read_rights(access, &want.rights));
    MR_TRY(check_range(pointer, length));
    MR_TRY(mr_struct_check(key));
    MR_TRY(mr_acquire(nic, want, &found, &got));
    *lease = got;
    return mr_struct_write(key, &found, sizeof found);
}

moor_status moor_rdma_acquire(moor_nic *nic, const void *pointer, size_t length, uint64_t access,
                              moor_key *key, moor_lease **lease)
{
    if (MR_LIKELY(nic != NULL && key != NULL && lease != NULL && length != 0 &&
                  access <= MR_RIGHTS && within_reach(pointer, length) &&
                  key->struct_size == sizeof *key && !nic->allocator->forked)) {
        /* An entry that has a right has those that it implies. */
        mr_want want = {(uintptr_t)pointer, (uintptr_t)pointer + length, access};
        moor_lease *hit = mr_acquire_hit(nic, want, key);
        if (MR_LIKELY(hit != NULL)) {
            *lease = hit;
            return MOOR_OK;
        }
    }
    return acquire_general(nic, pointer, length, access, key, lease);
}

moor_status moor_rdma_release(moor_lease *lease)
{
    return lease != NULL ? mr_lease_release(lease) : MOOR_OK;
}

moor_status moor_rdma_invalidate(moor_nic *nic, const void *pointer, size_t length)
{
    uintptr_t start = (uintptr_t)pointer;
    MR_REQUIRE(nic);
    MR_SKIP_FORKED(nic->allocator);
    mr_mutex_lock(&nic->lock);
    uint64_t failures = nic->stats.failed_deregistrations;
    if (length != 0)
        mr_nic_invalidate(nic, start, start + mr_min(length, UINTPTR_MAX - start), 0);
    return mr_nic_unlock_and_report(nic, failures);
}
