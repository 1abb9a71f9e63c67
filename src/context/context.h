/* A context: the pools' allocator, and what only the public calls need. */
#ifndef MR_CONTEXT_CONTEXT_H
#define MR_CONTEXT_CONTEXT_H

#include "base/kind.h"
#include "base/status.h"
#include "copy/blocks.h"
#include "copy/copier.h"
#include "heap/query.h"
#include "pin/holds.h"
#include "rdma/nic.h"
#include "share/broker.h"
#include "share/imports.h"
#include "top/responder.h"

#include <moorage/client.h>

struct moor_context {
    mr_allocator allocator;
    bool owns_backend;
    bool is_default;
    moor_context *next; /* in the process; see process.c */
    /* Guards the making of default pools, which are read without it. Outermost. */
    mr_mutex defaults_lock;
    moor_pool *defaults[MR_KINDS][MR_MAX_DEVICES + 1]; /* MOOR_NO_DEVICE first */
    /* Guards writing to the holds. Taken before the tracker's lock and the pin table's, and not
     * held while the host waits for a device. */
    mr_mutex holds_lock;
    mr_holds holds;
    mr_copier copier;
    mr_skip_reports skip_reports;
    bool changing_sleep; /* a sleep or wake is under way */
    /* Guards adding to the clients, which are read without it. Innermost. */
    mr_mutex clients_lock;
    struct moor_client *clients; /* oldest first */
    mr_broker broker;
    mr_imports imports;
    mr_nic_list nic_list;
    mr_top_subject top;
};

static inline moor_context *mr_pool_context(const moor_pool *pool)
{
    return MR_CONTAINER(mr_pool_allocator(pool), moor_context, allocator);
}

/* A pinned pool that was made on MOOR_NO_DEVICE may have been bound to a device since. */
static inline bool mr_pool_is_default(const moor_pool *pool)
{
    moor_pool_info info = mr_heap_info(pool->heap);
    moor_pool **slots = mr_pool_context(pool)->defaults[info.kind];
    return MR_LOAD(slots[0]) == pool || MR_LOAD(slots[info.device + 1]) == pool;
}

/* In a child of fork, these return from a public call on the parent's allocator: the first with
 * MOOR_ERR_FORKED, and the second, for whatever frees, with MOOR_OK. They come before any lock. */
#define MR_REFUSE_FORKED(allocator)                                                                \
    do {                                                                                           \
        if (MR_UNLIKELY((allocator)->forked))                                                      \
            return mr_context_forked();                                                            \
    } while (0)
#define MR_SKIP_FORKED(allocator)                                                                  \
    do {                                                                                           \
        if (MR_UNLIKELY((allocator)->forked))                                                      \
            return MOOR_OK;                                                                        \
    } while (0)

/* How most calls begin. */
#define MR_REQUIRE_CONTEXT(context)                                                                \
    do {                                                                                           \
        MR_REQUIRE(context);                                                                       \
        MR_REFUSE_FORKED(&(context)->allocator);                                                   \
    } while (0)
#define MR_REQUIRE_POOL(pool)                                                                      \
    do {                                                                                           \
        MR_REQUIRE(pool);                                                                          \
        MR_REFUSE_FORKED(mr_pool_allocator(pool));                                                 \
    } while (0)

/* For the calls that act on a whole heap, which a private pool only shares. */
#define MR_REQUIRE_PARENT(pool)                                                                    \
    do {                                                                                           \
        MR_REQUIRE(pool);                                                                          \
        if (mr_pool_is_private(pool))                                                              \
            return mr_fail(MOOR_ERR_INVALID, "%s takes a private pool's parent", __func__);        \
    } while (0)

static inline moor_status mr_context_forked(void)
{
    return mr_fail(MOOR_ERR_FORKED, "the context was opened before fork, and only the parent can "
                                    "use it; start this process with spawn or exec instead");
}

/* process.c. A context is listed while it is whole, so that a child of fork can mark it. */
moor_status mr_process_ready(void);
void mr_process_list(moor_context *context);
void mr_process_unlist(moor_context *context);
void mr_process_note_sleep(void);
/* Refuses memory that is asleep in another context, which a copy would take for pageable. */
moor_status mr_process_check_awake(const moor_context *asking, const moor_transfer *transfers,
                                   size_t count);

/* clients.c */
void mr_context_forget_clients(moor_context *context);
/* An `unasked` walk is the library's own, and calls only the updates that allow it. */
void mr_context_walk_clients(moor_context *context, bool unasked, moor_client_fn *visit,
                             void *user);

/* reporter.c. Under `moorage run --report`, has the context's events recorded for that. */
void mr_context_join_reporter(moor_context *context);

/* top.c. A context that is offered shows in `moorage top` from its first pool that needs a device's
 * driver. So a process that uses no device gets no thread. */
void mr_context_offer_to_top(moor_context *context);
void mr_context_note_pool(moor_context *context, moor_kind kind);

/* host.c */

/* Releases all holds, or those of one device, and adds their number to `count`. */
moor_status mr_context_release_holds(moor_context *context, const int *device, size_t *count);

/* The devices that its holds concern. */
uint64_t mr_context_held_devices(moor_context *context);

/* For closing, once the devices are quiet. Goes on past a failure. */
moor_status mr_context_abandon_holds(moor_context *context);

/* Of the holds for `device` on memory that the tracker does not count. */
size_t mr_context_held_bytes(moor_context *context, int device);

/* host_lookup.c */

/* For what the tracker lacks: holds and aliases. Leaves the message alone if it is neither. */
moor_status mr_context_lookup_host(moor_context *context, const void *pointer, size_t length,
                                   moor_info *info);

/* If `pointer` is a device's own address for pinned memory, replaces it by the host's. */
moor_status mr_context_unalias(moor_context *context, const void **pointer, size_t length);

#endif
