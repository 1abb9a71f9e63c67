/* Checks of memory that others reach: the host, a peer, an importer and a NIC. */
#include "selftest/checks.h"

#include <moorage/copy.h>
#include <moorage/host.h>
#include <moorage/rdma.h>
#include <moorage/share.h>
#include <moorage/stream.h>

#include <string.h>
#include <unistd.h>

#define SIZE ((size_t)65536)

static void write_pattern(char *bytes)
{
    for (size_t i = 0; i < SIZE; i++)
        bytes[i] = (char)(i ^ i >> 8);
}

moor_status selftest_registration(selftest_run *run)
{
    moor_pool *pool;
    void *alias;
    char *out = run->scratch + 3;
    char *back = out + SIZE;
    selftest_block block = {.size = SIZE};
    write_pattern(out);
    memset(back, 0, SIZE);
    STEP(moor_stream_create, run->context, run->device, &block.stream);
    STEP(moor_pool_default, run->context, MOOR_DEVICE, run->device, &pool);
    MR_TRY(selftest_alloc(run, pool, &block));
    STEP(moor_host_register, run->context, out, SIZE + 100, run->device, NULL);
    STEP(moor_host_register, run->context, back, SIZE, run->device, NULL);
    STEP(moor_host_device_pointer, run->context, out + 5, 100, run->device, &alias);
    STEP(moor_copy_async, run->context, block.bytes, out, SIZE, block.stream);
    STEP(moor_copy_async, run->context, back, block.bytes, SIZE, block.stream);
    STEP(moor_stream_sync, block.stream);
    EXPECT(memcmp(out, back, SIZE) == 0);
    STEP(moor_host_unregister_all, run->context, NULL);
    return MOOR_OK;
}

/* Reverses the order of the parts. */
static moor_status copy_in_parts(selftest_run *run, char *to, const char *from, moor_stream *stream)
{
    moor_transfer parts[8];
    size_t part = SIZE / MR_COUNT(parts);
    for (size_t i = 0; i < MR_COUNT(parts); i++)
        parts[i] = (moor_transfer){to + SIZE - (i + 1) * part, from + i * part, part};
    /* One that failed may have queued some, and those write the same bytes. */
    moor_status status;
    while (selftest_repeats(
        run, status = moor_copy_batch(run->context, parts, MR_COUNT(parts), stream, NULL),
        "moor_copy_batch"))
        continue;
    return status;
}

moor_status selftest_batch(selftest_run *run)
{
    moor_pool *pool;
    void *pinned = NULL;
    selftest_block block = {.size = SIZE};
    STEP(moor_stream_create, run->context, run->device, &block.stream);
    STEP(moor_pool_default, run->context, MOOR_DEVICE, run->device, &pool);
    MR_TRY(selftest_alloc(run, pool, &block));
    MR_TRY(selftest_pool(run, (moor_pool_options){.kind = MOOR_PINNED, .size = 2 * SIZE}, &pool));
    STEP(moor_alloc, pool, 2 * SIZE, block.stream, &pinned);
    char *out = pinned;
    write_pattern(out);
    memset(out + SIZE, 0, SIZE);
    MR_TRY(copy_in_parts(run, block.bytes, out, block.stream));
    MR_TRY(copy_in_parts(run, out + SIZE, block.bytes, block.stream));
    STEP(moor_stream_sync, block.stream);
    EXPECT(memcmp(out, out + SIZE, SIZE) == 0);
    return MOOR_OK;
}

static moor_status grant_if_peer(selftest_run *run, moor_pool *pool, int peer)
{
    moor_status status = moor_pool_grant(pool, peer);
    return status == MOOR_ERR_NOT_PEER ? selftest_skip(run, "the next device is no peer") : status;
}

moor_status selftest_peers(selftest_run *run)
{
    int count = moor_device_count(run->context);
    int peer = (run->device + 1) % count;
    moor_pool *near;
    moor_pool *far;
    selftest_block source = {.size = SIZE, .mark = 3};
    selftest_block target = {.size = SIZE, .mark = 4};
    if (count == 1)
        return selftest_skip(run, "there is one device");
    STEP(moor_pool_default, run->context, MOOR_DEVICE, run->device, &near);
    STEP(moor_pool_default, run->context, MOOR_DEVICE, peer, &far);
    STEP(grant_if_peer, run, near, peer);
    if (run->skipped != NULL)
        return MOOR_OK;
    STEP(moor_stream_create, run->context, peer, &target.stream);
    MR_TRY(selftest_alloc(run, near, &source));
    MR_TRY(selftest_alloc(run, far, &target));
    MR_TRY(selftest_verify(run, source));
    STEP(moor_copy_async, run->context, target.bytes, source.bytes, SIZE, target.stream);
    target.mark = source.mark;
    MR_TRY(selftest_free(run, target));
    STEP(moor_pool_revoke, near, peer);
    STEP(moor_grant, run->context, source.bytes, &peer, 1);
    STEP(moor_revoke, run->context, source.bytes, &peer, 1);
    return selftest_free(run, source);
}

/* Only pages can be imported by the process that exported them. */
static moor_status share_from(selftest_run *run, moor_pool_options options, uint64_t *seen)
{
    moor_pool *pool;
    moor_ticket ticket;
    moor_info info = MOOR_INFO_INIT;
    selftest_block block = {.size = 3 * MR_MIB, .mark = 5};
    MR_TRY(selftest_pool(run, options, &pool));
    MR_TRY(selftest_alloc(run, pool, &block));
    MR_TRY(selftest_verify(run, block));
    STEP(moor_lookup, run->context, block.bytes, 1, &info);
    *seen |= info.traits;
    if (info.traits & MOOR_TRAIT_DMABUF) {
        int fd;
        uint64_t offset;
        STEP(moor_export_dmabuf, run->context, block.bytes, block.size, &fd, &offset);
        EXPECT(close(fd) == 0);
    }
    if (info.traits & MOOR_TRAIT_EXPORT)
        STEP(moor_export, run->context, block.bytes, &ticket);
    if ((info.traits & MOOR_TRAIT_EXPORT) && !(info.traits & MOOR_TRAIT_CLASSIC_IPC)) {
        void *view = NULL;
        STEP(moor_import, run->context, &ticket, run->device, &view, NULL);
        MR_TRY(selftest_verify(run, (selftest_block){view, block.size, .mark = block.mark}));
    }
    return selftest_verify(run, block);
}

moor_status selftest_sharing(selftest_run *run)
{
    uint64_t seen = 0;
    moor_pool *paged;
    moor_pool_options options = {sizeof options, .device = run->device,
                                 .policy = MOOR_POLICY_PAGED};
    /* Where pools are paged only on request, the default would not try pages. */
    if (moor_pool_create(run->context, &options, &paged) == MOOR_OK)
        MR_TRY(share_from(run, (moor_pool_options){.policy = MOOR_POLICY_PAGED}, &seen));
    MR_TRY(share_from(run, (moor_pool_options){.policy = MOOR_POLICY_SEGMENTED}, &seen));
    return seen & MOOR_TRAIT_EXPORT ? MOOR_OK : selftest_skip(run, "the driver shares no memory");
}

/* The count outlasts the context, whose close deregisters. */
static int register_range(void *count, moor_registration *registration)
{
    registration->remote_key = ++*(uint64_t *)count;
    return 0;
}

static int deregister_range(void *count, const moor_registration *registration)
{
    (void)registration;
    --*(uint64_t *)count;
    return 0;
}

moor_status selftest_rdma(selftest_run *run)
{
    uint64_t *registered = memset(run->scratch, 0, sizeof *registered);
    moor_nic_options callbacks = {sizeof callbacks, .register_memory = register_range,
                                  .deregister_memory = deregister_range, .user = registered,
                                  .max_region = 2 * MR_MIB};
    moor_nic *nic;
    moor_pool *pool;
    moor_lease *lease;
    moor_key key = MOOR_KEY_INIT;
    selftest_block block = {.size = SIZE, .mark = 6};
    STEP(moor_nic_open, run->context, &callbacks, &nic);
    MR_TRY(selftest_pool(run, (moor_pool_options){.flags = MOOR_POOL_RDMA, .size = 4 * MR_MIB},
                         &pool));
    STEP(moor_rdma_attach, pool, &nic, 1, MOOR_ACCESS_READ_WRITE, 0);
    MR_TRY(selftest_alloc(run, pool, &block));
    STEP(moor_rdma_key, nic, block.bytes + 7, 100, &key);
    EXPECT(*registered == 2 && key.remote_address == (uintptr_t)block.bytes + 7);
    MR_TRY(selftest_free(run, block));
    STEP(moor_rdma_detach, pool);

    STEP(moor_pool_default, run->context, MOOR_DEVICE, run->device, &pool);
    MR_TRY(selftest_alloc(run, pool, &block));
    STEP(moor_rdma_acquire, nic, block.bytes, SIZE, MOOR_ACCESS_READ_WRITE, &key, &lease);
    STEP(moor_rdma_release, lease);
    EXPECT(*registered == 1);
    return selftest_free(run, block);
}
